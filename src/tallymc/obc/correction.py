"""Probabilities and error estimates that allow for what the labels were used to choose.

A model of genes that were picked for separating the training samples believes that they always
will. A trace of one has a `folds` group, which records how the same procedure did on samples
that it had not seen.
"""

import numpy as np
import pandas as pd
import xarray as xr

from tallymc.arrays import FloatArray, IntArray
from tallymc.errors import InputError
from tallymc.mp.data import TrainingData
from tallymc.obc.decision import class_probabilities
from tallymc.obc.error import ErrorEstimate
from tallymc.obc.folds import ALWAYS_TRAINING
from tallymc.obc.margins import HeldOut, class_error_draws, inverse_temperatures
from tallymc.obc.trace import class_prior_of, data_of

ERROR_DRAWS = 4000


def _held_out(folds: IntArray, log_density: FloatArray, label_index: IntArray) -> HeldOut:
    tested = folds != ALWAYS_TRAINING
    return HeldOut(log_density[tested], label_index[tested])


def folds_group(table: TrainingData, folds: IntArray, log_density: FloatArray) -> xr.Dataset:
    held = _held_out(folds, log_density, table.label_index)
    if not len(held.label_index):
        raise InputError(
            "No sample can be held out to test the fit, because a class would vanish with it. "
            'Each class needs two samples, in different `groups`; or name the genes and use prior="paper".'
        )
    return xr.Dataset(
        {
            "fold": ("obs", folds),
            "log_density": (("obs", "label"), log_density),
            "inverse_temperature": ("quantile", inverse_temperatures(held)),
        },
        {"obs": table.samples, "label": table.labels},
    )


def probabilities(idata: xr.DataTree, log_density: FloatArray) -> FloatArray:
    """(sample, class) probabilities from a fit's log densities, tempered if it has folds."""
    factors = idata["folds"]["inverse_temperature"].values if "folds" in idata else np.ones(1)
    class_prior = class_prior_of(idata).mean
    return np.mean(
        [class_probabilities(factor * log_density, class_prior) for factor in factors], axis=0
    )


def cross_validated_error(idata: xr.DataTree, rng: np.random.Generator) -> ErrorEstimate:
    """The fit's own error, from its held-out margins."""
    folds = idata["folds"]
    held = _held_out(folds["fold"].values, folds["log_density"].values, data_of(idata).label_index)
    bonus = np.log(class_prior_of(idata).mean) / np.median(folds["inverse_temperature"].values)
    rates = class_error_draws(held, bonus, ERROR_DRAWS, rng)
    return estimate_from_rates(idata, rates, "a model of the margins in", rng)


def estimate_from_rates(
    idata: xr.DataTree, rates: FloatArray, source: str, rng: np.random.Generator
) -> ErrorEstimate:
    """Weigh (draw, class) error rates, found by `source` the folds, by the class probabilities."""
    class_prior, labels = class_prior_of(idata), pd.Index(data_of(idata).labels, name="label")
    folds, by_class = idata["folds"]["fold"].values, rates.mean(axis=0)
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
    )
