"""What prediction, error estimates, checks and comparisons need from a fit, whatever its model."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
import xarray as xr

from tallymc.arrays import FloatArray, IntArray
from tallymc.classifier.posterior import factor_density
from tallymc.classifier.preprocessing.covariates import Spread
from tallymc.classifier.preprocessing.data import Samples
from tallymc.errors import InputError


class Densities(Protocol):
    """The classes' effective densities, p(x | class, training data), which need no draws."""

    @property
    def location(self) -> FloatArray:
        """(class, gene) mean log concentrations where every covariate is zero."""

    @property
    def effect(self) -> FloatArray:
        """(covariate, gene)"""

    @property
    def total_variance(self) -> FloatArray:
        """(gene,) of the log concentrations within a class."""

    def log_density(self, samples: Samples) -> FloatArray:
        """(sample, class)"""

    def discriminant(self, difference: FloatArray, noise: FloatArray) -> FloatArray:
        """(covariance + diag(noise))^-1 difference, with the covariance averaged over classes."""

    def marginal(self, genes: IntArray) -> "Densities":
        """On the genes at these increasing positions, with the others integrated out."""

    def shifted(self, shift: FloatArray) -> "Densities":
        """With (gene,) added to every class's log concentrations."""

    def widened(self, spread: Spread) -> "Densities":
        """With unknown covariates integrated over. Samples carry the training mean of those."""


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


def _family(idata: xr.DataTree) -> tuple[Callable[..., Predictive], Callable[..., Densities]]:
    family = idata["predictive"].attrs["family"]
    if family == factor_density.FAMILY:
        return factor_density.FactorPredictive, factor_density.FactorDensity.of
    # Only these densities need numba, which takes long to import.
    from tallymc.classifier.posterior import dense_density

    if family == dense_density.FAMILY:
        return dense_density.DensePredictive, dense_density.MixtureDensities.of
    raise InputError(f"This tallymc cannot predict from a {family!r} fit. Upgrade it.")


def predictive_of(idata: xr.DataTree) -> Predictive:
    return _family(idata)[0](idata)


def densities_of(idata: xr.DataTree) -> Densities:
    return _family(idata)[1](idata.children["predictive"])
