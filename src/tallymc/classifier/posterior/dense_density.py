"""The density of new counts under a full covariance: a mixture of latent Student-ts."""

from collections.abc import Iterable
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import scipy  # Its stats module, which is slow to import, loads on first use.
import xarray as xr

from tallymc.arrays import LARGEST_COUNT, FloatArray, IntArray
from tallymc.classifier.posterior.integration import (
    Blocks,
    Points,
    Scratch,
    integrate,
    integrate_each,
)
from tallymc.classifier.preprocessing.covariates import Spread
from tallymc.classifier.preprocessing.data import Samples
from tallymc.sampling.compiled import kernel

# Enough for a Student-t to be a normal, and few enough that log(1 + q / dof) keeps its digits.
NORMAL_DOF = 1e12
_MOST_POINTS = 4096
# As if the points were independent. Balanced components have about half that error.
_STANDARD_ERROR, _BALANCED_STANDARD_ERROR = 0.05, 0.07
_POINTS_PER_COMPONENT = 16
FAMILY = "dense"
# With more genes a few draws dominate the average, and its noise exceeds the error of pooling them.
MOST_MIXTURE_GENES = 12
_MOST_COMPONENTS = 4096


class Components(NamedTuple):
    """Equally weighted multivariate Student-ts."""

    location: FloatArray  # (component, gene)
    scale: FloatArray  # (component, gene, gene)
    dof: FloatArray  # (component,)
    effect: FloatArray  # (component, covariate, gene) what a unit of a covariate adds

    @classmethod
    def normal(cls, mu: FloatArray, cov: FloatArray) -> "Components":
        """Normals that no covariate shifts."""
        return cls(mu, cov, np.full(len(mu), NORMAL_DOF), np.zeros((len(mu), 0, mu.shape[1])))

    def take(self, index: np.ndarray) -> "Components":
        return Components(*(array[index] for array in self))

    def balanced(self) -> "Components":
        """Reordered, so that the first half, quarter and so on have the moments of the whole.

        A density can then be settled by the first hundred or two.
        """
        size = 2 ** int(np.ceil(np.log2(len(self.dof))))
        whiten = np.linalg.inv(np.linalg.cholesky(self.scale.mean(axis=0)))
        first = (self.location - self.location.mean(axis=0)) @ whiten.T
        second = whiten @ self.scale @ whiten.T + first[:, :, None] * first[:, None]
        moments = np.hstack([first, second.reshape(len(first), -1) / np.sqrt(2)])
        order = np.arange(size) % len(first)
        _balance_halves(moments, order, np.empty(moments.shape[1]))
        return self.take(order)

    def log_constant(self) -> FloatArray:
        half = self.location.shape[1] / 2
        # betaln keeps the digits that a difference of two log-gammas loses at a large dof.
        constant = scipy.special.gammaln(half) - scipy.special.betaln(self.dof / 2, half)
        return constant - half * np.log(np.pi * self.dof) - 0.5 * np.linalg.slogdet(self.scale)[1]

    def pooled(self) -> "Components":
        """The one Student-t with the mixture's mean, covariance and Mardia's kurtosis."""
        size, genes = self.location.shape
        dof = np.maximum(self.dof, 4.5)  # The fourth moment needs more than 4.
        to_cov, kurtosis = dof / (dof - 2), (dof - 2) / (dof - 4)
        centred = self.location - self.location.mean(axis=0)
        cov = (np.tensordot(to_cov, self.scale, 1) + centred.T @ centred) / size
        precision = np.linalg.inv(cov)
        ratio, pull = precision @ self.scale, centred @ precision
        trace, distance = to_cov * np.einsum("sii->s", ratio), (centred * pull).sum(axis=1)
        fourth = kurtosis * (trace**2 + 2 * to_cov**2 * np.einsum("sij,sji->s", ratio, ratio))
        fourth += distance * (distance + 2 * trace)
        fourth += 4 * to_cov * np.einsum("si,sij,sj->s", pull, self.scale, pull)
        excess = fourth.mean() / (genes * (genes + 2)) - 1
        pooled_dof = 4 + 2 / max(excess, 2 / NORMAL_DOF)
        return Components(
            self.location.mean(axis=0, keepdims=True),
            cov[None] * (pooled_dof - 2) / pooled_dof,
            np.array([pooled_dof]),
            self.effect.mean(axis=0, keepdims=True),
        )


@kernel
def _balance_halves(values: FloatArray, order: IntArray, gap: FloatArray) -> None:
    """Deal each pair to the halves so as to narrow the gap between their sums, then halve again."""
    half = len(order) // 2
    while half:
        for k in range(len(gap)):
            gap[k] = 0.0
        for i in range(half):
            widening = 0.0
            for k in range(len(gap)):
                widening += gap[k] * (values[order[i], k] - values[order[i + half], k])
            if widening > 0:
                order[i], order[i + half] = order[i + half], order[i]
            for k in range(len(gap)):
                gap[k] += values[order[i], k] - values[order[i + half], k]
        half //= 2


@cache
def _points(genes: int, blocks: int, lanes: int, *, even_by_lane: bool = False) -> Points:
    """Quasi-random Student-t points: tails heavy enough for low counts, yet cheap over many genes.

    Runs of Sobol points are evenly spread: a run fills a block, or else a lane.
    """
    base = scipy.stats.t(4 + 2 * np.sqrt(genes))
    size = blocks * lanes
    # At the centres of their strata, the points integrate each margin as quadrature would.
    strata = np.floor(scipy.stats.qmc.Sobol(genes, rng=0).random(size) * size).astype(int)
    value = base.ppf((np.arange(size) + 0.5) / size)[strata]
    value = value.reshape((blocks, lanes, genes), order="F" if even_by_lane else "C")
    value = value.swapaxes(1, 2).copy()
    return Points(value, base.logpdf(value).sum(axis=1), (value**2).sum(axis=1))


class LatentMixture:
    """The density of counts given one class's components, with the log rates integrated out."""

    def __init__(self, components: Components) -> None:
        self.size, self.genes = components.location.shape
        self.lanes = 64 if self.size > 1 else 16
        pooled = components.pooled()
        self.blocks = Blocks(
            self._in_blocks(components.location),
            self._in_blocks(components.effect),
            self._in_blocks(np.linalg.inv(components.scale)),
            self._in_blocks(components.dof),
            self._in_blocks(components.log_constant()),
            pooled.location[0],
            pooled.effect[0],
            np.linalg.inv(pooled.scale[0]),
            pooled.dof.item(),
            pooled.log_constant().item(),
        )

    def _in_blocks(self, array: FloatArray) -> FloatArray:
        n_blocks = -(-self.size // self.lanes)
        wrapped = array[np.arange(n_blocks * self.lanes) % self.size]
        wrapped = wrapped.reshape(n_blocks, self.lanes, *array.shape[1:])
        return np.moveaxis(wrapped, 1, -1).astype(float, order="C")

    def log_density(self, samples: Samples, *, rough: bool = False) -> FloatArray:
        """(sample,) log densities; `rough` gives Laplace's approximation, several times faster.

        The components should be `balanced`.
        """
        mixed = self.size > 1
        # Points cost little on the fewest genes, so those get enough to rival quadrature.
        least_points = 0 if rough else 1024 if self.genes <= 3 else 128 if mixed else 256
        out = np.empty(len(samples))
        integrate(
            *samples.floats(),
            self.blocks,
            _points(self.genes, _MOST_POINTS // self.lanes, self.lanes),
            least_points // self.lanes,
            _BALANCED_STANDARD_ERROR if mixed else _STANDARD_ERROR,
            Scratch.of_size(self.genes, self.lanes),
            out,
        )
        return out

    def component_log_density(self, samples: Samples) -> FloatArray:
        """(component, sample) log densities."""
        points = _points(self.genes, _POINTS_PER_COMPONENT, self.lanes, even_by_lane=True)
        scratch = Scratch.of_size(self.genes, self.lanes)
        estimates = np.empty((len(self.blocks.dof), _POINTS_PER_COMPONENT, self.lanes))
        out = np.empty((self.size, len(samples)))
        for i, sample in enumerate(zip(*samples.floats(), strict=True)):
            constant = integrate_each(*sample, self.blocks, points, scratch, estimates)
            top = estimates.max(axis=1)
            log_mean = top + np.log(np.exp(estimates - top[:, None]).mean(axis=1))
            out[:, i] = constant + log_mean.flat[: self.size]
        return out


class Conditional(NamedTuple):
    """The inverse Wishart of `cov` given the rest of each draw."""

    dof: FloatArray  # (chain, draw, covariance)
    scale: FloatArray  # (chain, draw, covariance, gene, gene)

    @classmethod
    def of(
        cls,
        sizes: IntArray,
        kappa: FloatArray,
        scale: FloatArray,
        scatter: FloatArray,
        shared: bool,
    ) -> "Conditional":
        if shared:
            sizes, scatter = sizes.sum(keepdims=True), scatter.sum(axis=2, keepdims=True)
        scatter += scale
        return cls(np.broadcast_to(kappa + sizes, scatter.shape[:3]), scatter)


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
        self.components = list(by_class)

    @staticmethod
    def of(group: xr.DataTree) -> "MixtureDensities":
        arrays = [group[name].values for name in Components._fields]
        return MixtureDensities(Components(*parts) for parts in zip(*arrays, strict=True))

    @cached_property
    def _mixtures(self) -> list[LatentMixture]:
        return [LatentMixture(components.balanced()) for components in self.components]

    @cached_property
    def location(self) -> FloatArray:
        return np.array([one.location.mean(axis=0) for one in self.components])

    @cached_property
    def effect(self) -> FloatArray:
        return np.mean([one.effect.mean(axis=0) for one in self.components], axis=0)

    @cached_property
    def _covariance(self) -> FloatArray:
        return np.mean([one.pooled().scale[0] for one in self.components], axis=0)

    @property
    def total_variance(self) -> FloatArray:
        return np.diag(self._covariance)

    def discriminant(self, difference: FloatArray, noise: FloatArray) -> FloatArray:
        return np.linalg.solve(self._covariance + np.diag(noise), difference)

    def marginal(self, genes: IntArray) -> "MixtureDensities":
        if len(genes) == self.location.shape[1]:
            return self
        return MixtureDensities(
            Components(location[:, genes], scale[:, genes][..., genes], dof, effect[..., genes])
            for location, scale, dof, effect in self.components
        )

    def shifted(self, shift: FloatArray) -> "MixtureDensities":
        return MixtureDensities(
            one._replace(location=one.location + shift) for one in self.components
        )

    def widened(self, spread: Spread) -> "MixtureDensities":
        def added(effect: FloatArray) -> FloatArray:
            known = spread.known @ effect
            return known.mT @ known + spread.variance(effect)[:, None] * np.eye(effect.shape[-1])

        if not len(spread.known):
            return self
        return MixtureDensities(
            one._replace(scale=one.scale + added(one.effect)) for one in self.components
        )

    def log_density(self, samples: Samples, *, rough: bool = False) -> FloatArray:
        return np.column_stack([mix.log_density(samples, rough=rough) for mix in self._mixtures])


class DensePredictive(MixtureDensities):
    """See `Predictive`."""

    def __init__(self, idata: xr.DataTree) -> None:
        self._posterior = idata["posterior"].to_dataset()
        super().__init__(MixtureDensities.of(idata.children["predictive"]).components)

    @cached_property
    def _draws(self) -> list[Components]:
        return [_normal_components(self._posterior, label) for label in range(len(self.components))]

    def likelihood_draws(self, affordable: int) -> int:
        # Prior sensitivity pairs the likelihood with the log prior of every draw.
        return len(self._draws[0].dof)

    def discriminant(self, difference: FloatArray, noise: FloatArray) -> FloatArray:
        cov = self._posterior["cov"].to_numpy()
        mean = cov.reshape(-1, *cov.shape[-2:]).mean(axis=0)
        return np.linalg.solve(mean + np.diag(noise), difference)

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
