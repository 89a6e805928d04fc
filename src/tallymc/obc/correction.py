"""Probabilities that allow for what the labels were used to choose.

A model of genes that were picked for separating the training samples believes that they always
will. A trace of one has a `folds` group, which records how the same procedure did on samples
that it had not seen.
"""

import numpy as np
import xarray as xr

from tallymc.arrays import FloatArray, IntArray
from tallymc.errors import InputError
from tallymc.mp.data import TrainingData
from tallymc.obc.decision import class_probabilities
from tallymc.obc.folds import ALWAYS_TRAINING
from tallymc.obc.margins import HeldOut, calibration
from tallymc.obc.trace import class_prior_of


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
