"""From a table to a trace: each family declares its PyMC model, samples it, and refits in folds."""

from tallymc.classifier.fitting.dense import DenseFamily
from tallymc.classifier.fitting.factor import FactorFamily
from tallymc.classifier.fitting.family import Family
from tallymc.classifier.model.priors import FactorPrior
from tallymc.classifier.settings import Settings


def family_of(settings: Settings) -> Family:
    is_factor = isinstance(settings.prior, FactorPrior) or settings.prior == "auto"
    return FactorFamily(settings) if is_factor else DenseFamily(settings)
