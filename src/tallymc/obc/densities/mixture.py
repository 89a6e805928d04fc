"""The density of counts whose log concentrations follow a mixture of multivariate Student-ts."""

from functools import cache
from typing import NamedTuple

import numpy as np
import scipy  # Its stats module, which is slow to import, loads on first use.

from tallymc.arrays import FloatArray, IntArray
from tallymc.mp.data import Samples
from tallymc.obc.densities.integration import Blocks, Points, Scratch, integrate, integrate_each
from tallymc.sampling.compiled import kernel

# Enough for a Student-t to be a normal, and few enough that log(1 + q / dof) keeps its digits.
NORMAL_DOF = 1e12
_MOST_POINTS = 4096
# As if the points were independent. Balanced components have about half that error.
_STANDARD_ERROR, _BALANCED_STANDARD_ERROR = 0.05, 0.07
_POINTS_PER_COMPONENT = 16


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
