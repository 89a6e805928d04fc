"""The predictive distribution of a fit with a full covariance matrix."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
import xarray as xr

from tallymc.arrays import LARGEST_COUNT, FloatArray, IntArray
from tallymc.mp.data import Samples
from tallymc.mp.dense.sampling import Conditional
from tallymc.obc.densities.mixture import Components, LatentMixture

FAMILY = "dense"
# With more genes a few draws dominate the average, and its noise exceeds the error of pooling them.
MOST_MIXTURE_GENES = 12
_MOST_COMPONENTS = 4096


def _normal_components(posterior: xr.Dataset, label: int) -> Components:
    """One class's latent distribution under each draw."""

    def draws(name: str) -> FloatArray:
        values = posterior[name].isel(label=label, missing_dims="ignore").values
        return values.reshape(-1, *values.shape[2:])

    mu, cov = draws("mu"), draws("cov")
    if "log_depth_sd" in posterior:
        # An error in depth moves all of a sample's genes together.
        cov = cov + draws("log_depth_sd")[:, None, None] ** 2
    normals = Components.normal(mu, cov)
    return normals._replace(effect=draws("effect")) if "effect" in posterior else normals


def _integrate_covariance(normals: Components, dof: FloatArray, scale: FloatArray) -> Components:
    """The Student-ts that normals become when each one's covariance is this inverse Wishart."""
    dof = dof.ravel() - normals.location.shape[1] + 1
    return normals._replace(scale=scale.reshape(normals.scale.shape) / dof[:, None, None], dof=dof)


def _condense(components: Components) -> Components:
    """The components that a class's density is averaged over."""
    size, genes = components.location.shape
    if genes > MOST_MIXTURE_GENES:
        return components.pooled()
    return components.take(np.linspace(0, size, min(size, _MOST_COMPONENTS), False).astype(int))


def class_components(posterior: xr.Dataset, conditional: Conditional | None) -> list[Components]:
    """The mixture that a new sample's log concentrations follow, for each class.

    Where the covariance is an inverse Wishart given the rest of a draw, it is integrated out.
    That makes each component a Student-t and removes most of the Monte Carlo noise.
    """
    by_class = []
    for label in range(posterior.sizes["label"]):
        components = _normal_components(posterior, label)
        if conditional is not None:
            dof, scale = (array[:, :, min(label, array.shape[2] - 1)] for array in conditional)
            components = _integrate_covariance(components, dof, scale)
        by_class.append(_condense(components))
    return by_class


def predictive_group(posterior: xr.Dataset, conditional: Conditional | None) -> xr.Dataset:
    by_class = class_components(posterior, conditional)
    location, scale, dof, effect = map(np.array, zip(*by_class, strict=True))
    first = ("label", "component")
    return xr.Dataset(
        {
            "location": ((*first, "gene"), location),
            "scale": ((*first, "gene", "gene_other"), scale),
            "dof": (first, dof),
            "effect": ((*first, "covariate", "gene"), effect),
        },
        attrs={"family": FAMILY},
    )


class MixtureDensities:
    """The effective densities of classes that each have a mixture of latent Student-ts."""

    def __init__(self, by_class: Iterable[Components]) -> None:
        self._mixtures = [LatentMixture(components.balanced()) for components in by_class]

    def log_density(self, samples: Samples, *, rough: bool = False) -> FloatArray:
        return np.column_stack([mix.log_density(samples, rough=rough) for mix in self._mixtures])


class DensePredictive(MixtureDensities):
    """See `Predictive`."""

    def __init__(self, idata: xr.DataTree) -> None:
        self._posterior, group = idata["posterior"].to_dataset(), idata["predictive"]
        arrays = [group[name].values for name in Components._fields]
        super().__init__(Components(*parts) for parts in zip(*arrays, strict=True))

    @cached_property
    def _draws(self) -> list[Components]:
        return [_normal_components(self._posterior, label) for label in range(len(self._mixtures))]

    def draw_log_density(self, draws: IntArray, label: int, samples: Samples) -> FloatArray:
        return LatentMixture(self._draws[label].take(draws)).component_log_density(samples)

    def simulate(
        self, draws: IntArray, label: int, like: Samples, rng: np.random.Generator
    ) -> IntArray:
        mu, cov, _, effect = self._draws[label].take(draws)
        noise = (
            rng.standard_normal((len(draws), len(like), mu.shape[1])) @ np.linalg.cholesky(cov).mT
        )
        log_rate = mu[:, None] + noise + like.covariates @ effect + np.log(like.depth)[:, None]
        return rng.poisson(np.exp(np.minimum(log_rate, np.log(LARGEST_COUNT))))
