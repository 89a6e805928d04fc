"""Flagging a new sample that fits no class."""

import numpy as np
import xarray as xr
from scipy import special

from tallymc.arrays import BoolArray, FloatArray
from tallymc.classifier.posterior.factor_density import FactorDensity
from tallymc.classifier.posterior.trace import data_of, gene_choice, groups_of, settings_of
from tallymc.classifier.preprocessing.data import Samples, TrainingData
from tallymc.classifier.preprocessing.empirical_bayes import learn
from tallymc.classifier.preprocessing.screening import choose_genes
from tallymc.classifier.preprocessing.variational import approximate
from tallymc.classifier.validation.folds import assign_folds, held_out, on_genes
from tallymc.errors import InputError
from tallymc.sampling.threads import one_blas_thread

_FALSE_ALARMS = 0.001
_FOLDS = 5


def _distance(misfit: FloatArray) -> FloatArray:
    """From the nearest class. The cube root makes a chi-squared variable nearly normal."""
    return np.cbrt(misfit.min(axis=1))


def _yardstick(data: TrainingData) -> FactorDensity:
    _, learnt = learn(data, "all")
    return FactorDensity.from_moments(data, learnt, approximate(learnt.regressions(data))[0])


class Novelty:
    """Compares a sample's misfit with that of training samples when they were held out.

    The yardstick is the default model on the fit's genes, whatever the fit's prior: a density
    falls as depth rises, but this model's deviance does not.
    """

    @one_blas_thread()
    def __init__(self, idata: xr.DataTree) -> None:
        table, settings = data_of(idata, all_genes=True), settings_of(idata)
        choice = gene_choice(idata)

        def misfit(part: TrainingData, new: Samples) -> FloatArray:
            chosen = choose_genes(part, choice)
            return _yardstick(chosen).misfit(on_genes(new, part, chosen))

        folds = assign_folds(table, groups_of(idata), _FOLDS, settings.rng("folds"))
        usual = _distance(held_out(table, folds, misfit, threaded=True))
        usual = usual[~np.isnan(usual)]
        if len(usual) < 2:
            raise InputError("Too few training samples can be held out to say what is unusual.")
        reach = special.stdtrit(len(usual) - 1, 1 - _FALSE_ALARMS) * np.sqrt(1 + 1 / len(usual))
        self._limit = max(usual.mean() + reach * usual.std(ddof=1), np.quantile(usual, 0.98))
        self._density = _yardstick(data_of(idata))

    def flags(self, samples: Samples) -> BoolArray:
        return _distance(self._density.misfit(samples)) > self._limit
