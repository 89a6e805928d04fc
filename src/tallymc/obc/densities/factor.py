"""The predictive distribution of a fit whose covariance is diagonal plus low rank."""

from dataclasses import fields

import numpy as np
import xarray as xr

from tallymc.arrays import LARGEST_COUNT, FloatArray, IntArray
from tallymc.mp.data import Samples
from tallymc.mp.factor.prior import FactorPrior
from tallymc.mp.factor.variational import Moments
from tallymc.obc.densities.factor_density import FactorDensity

FAMILY = "factor"


def predictive_group(prior: FactorPrior, moments: Moments) -> xr.Dataset:
    density = FactorDensity.from_moments(prior, moments)
    return xr.Dataset(
        {
            "location": (("label", "gene"), density.location),
            "effect": (("covariate", "gene"), density.effect),
            "loadings": (("factor", "gene"), density.loadings),
            "variance": ("gene", density.variance),
            "loading_uncertainty": (
                "gene",
                prior.score_sd**2 @ moments.uncertainty[prior.loading_rows],
            ),
        },
        attrs={"family": FAMILY},
    )


class FactorPredictive:
    """See `Predictive`. Each draw has the mean loadings, and takes their spread as noise."""

    def __init__(self, idata: xr.DataTree) -> None:
        group, posterior = idata["predictive"], idata["posterior"]
        self._density = FactorDensity(
            *(group[field.name].to_numpy() for field in fields(FactorDensity))
        )
        self._loading_uncertainty = group["loading_uncertainty"].to_numpy()
        self._draws = {
            name: np.reshape(v.to_numpy(), (-1, *v.shape[2:])) for name, v in posterior.items()
        }

    def _parameters(
        self, draws: IntArray, label: int, like: Samples
    ) -> tuple[FloatArray, FloatArray]:
        """(draw, sample or 1, gene) locations and (draw, gene) residual variances."""
        location = self._draws["mu"][draws, label, None].astype(float)
        if "effect" in self._draws:
            location = location + like.covariates @ self._draws["effect"][draws]
        return location, self._draws["sigma"][draws] ** 2 + self._loading_uncertainty

    def log_density(self, samples: Samples, *, rough: bool = False) -> FloatArray:
        return self._density.log_density(samples)

    def draw_log_density(self, draws: IntArray, label: int, samples: Samples) -> FloatArray:
        columns = []
        for i in range(len(samples)):
            sample = samples.rows(slice(i, i + 1))
            if i == 0 or "effect" in self._draws:
                location, variance = self._parameters(draws, label, sample)
            columns.append(
                self._density.log_density_nearby(sample, label, location[:, 0], variance)
            )
        return np.column_stack(columns)

    def simulate(
        self, draws: IntArray, label: int, like: Samples, rng: np.random.Generator
    ) -> IntArray:
        location, variance = self._parameters(draws, label, like)
        loadings, shape = self._density.loadings, (len(draws), len(like))
        log_rate = location + np.log(like.depth)[:, None]
        log_rate += rng.standard_normal((*shape, len(loadings))) @ loadings
        log_rate += rng.standard_normal(log_rate.shape) * np.sqrt(variance)[:, None]
        return rng.poisson(np.exp(np.minimum(log_rate, np.log(LARGEST_COUNT))))
