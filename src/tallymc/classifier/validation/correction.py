"""Probabilities and error rates that allow for what the labels were used to choose.

A model of genes that were picked for separating the training samples believes that they always
will. A trace of one has a `folds` group, which records how the same procedure did on samples
that it had not seen.
"""

import numpy as np
import pandas as pd
import xarray as xr

from tallymc.arrays import FloatArray, IntArray
from tallymc.classifier.posterior.decision import class_probabilities
from tallymc.classifier.posterior.error import ErrorEstimate
from tallymc.classifier.posterior.trace import class_prior_of, data_of
from tallymc.classifier.preprocessing.data import TrainingData
from tallymc.classifier.validation.folds import ALWAYS_TRAINING
from tallymc.classifier.validation.margins import HeldOut, calibration, class_error_draws
from tallymc.errors import InputError

ERROR_DRAWS = 4000


def tested_samples(folds: IntArray, log_density: FloatArray, label_index: IntArray) -> HeldOut:
    tested = folds != ALWAYS_TRAINING
    return HeldOut(log_density[tested], label_index[tested])


def folds_group(table: TrainingData, folds: IntArray, log_density: FloatArray) -> xr.Dataset:
    held = tested_samples(folds, log_density, table.label_index)
    if not len(held.label_index):
        raise InputError(
            "No sample can be held out to test the fit, because a class would vanish with it. "
            "Each class needs two samples, in different `groups`; or name the genes and use "
            'prior="paper".'
        )
    factors, atypical_share = calibration(held)
    return xr.Dataset(
        {
            "fold": ("obs", folds),
            "log_density": (("obs", "label"), log_density),
            "inverse_temperature": ("quantile", factors),
            "atypical_share": atypical_share,
        },
        {"obs": table.samples, "label": table.labels},
    )


def probabilities(idata: xr.DataTree, log_density: FloatArray) -> FloatArray:
    """(sample, class) probabilities from a fit's log densities, tempered if it has folds."""
    class_prior = class_prior_of(idata).mean
    if "folds" not in idata:
        return class_probabilities(log_density, class_prior)
    factors, atypical = (
        idata["folds"]["inverse_temperature"],
        idata["folds"]["atypical_share"].item(),
    )
    tempered = [
        class_probabilities(factor * log_density, class_prior) for factor in factors.to_numpy()
    ]
    # An atypical sample, such as a mislabelled one, has counts that say nothing of its class.
    return (1 - atypical) * np.mean(tempered, axis=0) + atypical * class_prior


def error_from_folds(idata: xr.DataTree, rng: np.random.Generator) -> ErrorEstimate:
    """The fit's own error, from its held-out margins."""
    folds = idata["folds"]
    held = tested_samples(
        folds["fold"].to_numpy(), folds["log_density"].to_numpy(), data_of(idata).label_index
    )
    bonus = np.log(class_prior_of(idata).mean) / np.median(folds["inverse_temperature"].to_numpy())
    rates = class_error_draws(held, bonus, ERROR_DRAWS, rng)
    return from_class_errors(idata, rates, "a model of the margins in", rng)


def from_class_errors(
    idata: xr.DataTree, rates: FloatArray, source: str, rng: np.random.Generator
) -> ErrorEstimate:
    """Weigh (draw, class) error rates, found by `source` the folds, by the class probabilities."""
    class_prior, labels = class_prior_of(idata), pd.Index(data_of(idata).labels, name="label")
    folds, by_class = idata["folds"]["fold"].to_numpy(), rates.mean(axis=0)
    draws = np.sum(class_prior.draw(len(rates), rng) * rates, axis=1)
    return ErrorEstimate(
        # A rate that no study could tell from zero counts as zero, so that an interval can hold it.
        draws=np.where(draws < 1e-3, 0, draws),
        by_class=pd.Series(by_class, labels, name="error"),
        class_prior=pd.Series(class_prior.mean, labels, name="class_prior"),
        mcse=float(draws.std() / np.sqrt(len(draws))),
        method=(
            f"{source} {len(set(folds) - {ALWAYS_TRAINING})} cross-validation folds, "
            "each repeating every step that saw the labels"
        ),
        source="folds",
    )
