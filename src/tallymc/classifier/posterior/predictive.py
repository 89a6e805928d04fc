"""What prediction, error estimates, checks and comparisons need from a fit, whatever its model."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
import xarray as xr

from tallymc.arrays import FloatArray, IntArray
from tallymc.classifier.posterior import dense_density, factor_density
from tallymc.classifier.preprocessing.data import Samples
from tallymc.errors import InputError


class Predictive(Protocol):
    """Samples are on the fit's genes. Draws are numbered through the chains, one after another."""

    def log_density(self, samples: Samples, *, rough: bool = False) -> FloatArray:
        """(sample, class) log p(x | y, training data). `rough` allows a quick approximation."""

    def likelihood_draws(self, affordable: int) -> int:
        """How many draws the pointwise log likelihood is found for."""

    def discriminant(self, difference: FloatArray, noise: FloatArray) -> FloatArray:
        """(covariance + diag(noise))^-1 difference, with the covariance averaged over classes."""

    def draw_log_density(self, draws: IntArray, label: int, samples: Samples) -> FloatArray:
        """(draw, sample) log p(x | one class's parameters), with the log rates integrated out."""

    def simulate(
        self, draws: IntArray, label: int, like: Samples, rng: np.random.Generator
    ) -> IntArray:
        """(draw, sample, gene) new counts of one class, at the depths and covariates of `like`."""


_FAMILIES: dict[str, Callable[[xr.DataTree], Predictive]] = {
    dense_density.FAMILY: dense_density.DensePredictive,
    factor_density.FAMILY: factor_density.FactorPredictive,
}


def predictive_of(idata: xr.DataTree) -> Predictive:
    family = idata["predictive"].attrs["family"]
    if family not in _FAMILIES:
        raise InputError(f"This tallymc cannot predict from a {family!r} fit. Upgrade it.")
    return _FAMILIES[family](idata)
