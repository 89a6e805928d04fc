"""The density of a new sample's counts under the default model.

Genes are independent a posteriori, so each one's uncertainty joins its residual variance, and
only the sample's few factor scores tie them together. That avoids averaging densities over
draws, whose noise grows with the number of genes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from tallymc.arrays import FloatArray
from tallymc.mp.data import Samples
from tallymc.mp.factor.prior import FactorPrior
from tallymc.mp.factor.variational import Moments, Sites
from tallymc.sampling.threads import one_blas_thread

_ROUNDS = 4
_CELLS_AT_ONCE = 20_000
_NODES, _NODE_WEIGHTS = special.roots_hermitenorm(10)


class _Solution(NamedTuple):
    """Where samples' latent variables settle, with normal sites in place of their counts."""

    scores: FloatArray  # (sample, factor)
    precision: FloatArray  # (sample, factor, factor) of the scores
    log_rate: FloatArray  # (sample, gene)
    slope: FloatArray  # (sample, gene) the residual over its variance
    slack: FloatArray  # (sample, gene) the share of that variance which the count leaves
    log_weight: FloatArray  # (sample,) the log integral, less the sites' values at `log_rate`


@dataclass(frozen=True)
class FactorDensity:
    """Poisson counts whose log concentrations have covariance loadings' loadings + diag(variance).

    Attributes
    ----------
    location : (label, gene) where every covariate is zero.
    effect : (covariate, gene)
    loadings : (factor, gene)
    variance : (gene,)
    """

    location: FloatArray
    effect: FloatArray
    loadings: FloatArray
    variance: FloatArray

    @classmethod
    def from_moments(cls, prior: FactorPrior, moments: Moments) -> Self:
        mean, uncertainty = moments.coefficients, moments.uncertainty
        of_means = uncertainty[0] + np.mean(prior.contrasts**2 @ uncertainty[prior.effect_rows], 0)
        return cls(
            location=prior.class_means(mean),
            effect=mean[prior.covariate_rows],
            loadings=prior.new_sample_loadings(mean),
            variance=moments.variance + of_means,
        )

    def log_density(self, samples: Samples) -> FloatArray:
        """(sample, label), fully normalised. Each row depends on its own sample alone."""
        return self._for_each_class(samples, self._log_density)

    def misfit(self, samples: Samples) -> FloatArray:
        """(sample, label) deviance for each informative gene: about 1 for a member at any depth."""
        return self._for_each_class(samples, self._misfit)

    def log_density_nearby(
        self, sample: Samples, label: int, location: FloatArray, variance: FloatArray
    ) -> FloatArray:
        """One sample's log density under (draw, gene) other values, with the sites found for ours.

        `location` includes the effects of the sample's covariates.
        """
        counts, log_depth, covariates = sample.floats()
        mean = log_depth + covariates @ self.effect + self.location[label]
        sites = self._fit_sites(counts, mean)

        def log_integral(mean: FloatArray, variance: FloatArray) -> FloatArray:
            solution = self._solve(sites, mean, variance)
            return solution.log_weight - 0.5 * solution.slope**2 @ (1 / sites.precision[0])

        step = max(_CELLS_AT_ONCE // len(self.variance), 1)
        nearby = [
            log_integral(log_depth + location[start : start + step], variance[start : start + step])
            for start in range(0, len(location), step)
        ]
        correction = self._log_density(counts, mean) - log_integral(mean, self.variance)
        return np.concatenate(nearby) + correction

    @one_blas_thread()
    def _for_each_class(
        self, samples: Samples, measure: Callable[[FloatArray, FloatArray], FloatArray]
    ) -> FloatArray:
        out = np.empty((len(samples), len(self.location)))
        step = max(_CELLS_AT_ONCE // len(self.variance), 1)
        for start in range(0, len(samples), step):
            counts, log_depth, covariates = samples.rows(slice(start, start + step)).floats()
            offset = log_depth[:, None] + covariates @ self.effect
            for label, location in enumerate(self.location):
                out[start : start + step, label] = measure(counts, offset + location)
        return out

    @cached_property
    def _products(self) -> FloatArray:
        """(factor * factor, gene)"""
        return (self.loadings[:, None] * self.loadings).reshape(-1, len(self.variance))

    def _solve(self, sites: Sites, mean: FloatArray, variance: FloatArray) -> _Solution:
        rank, slack = len(self.loadings), 1 / (1 + variance * sites.precision)
        weight, gap = sites.precision * slack, sites.value - mean
        precision = (weight @ self._products.T).reshape(-1, rank, rank) + np.eye(rank)
        scores = np.linalg.solve(precision, ((weight * gap) @ self.loadings.T)[..., None])[..., 0]
        shared = scores @ self.loadings
        slope = weight * (gap - shared)
        twice = np.sum(np.log(slack) - variance * slope**2, axis=1) - np.sum(scores**2, axis=1)
        log_weight = 0.5 * (twice - np.linalg.slogdet(precision)[1])
        return _Solution(
            scores, precision, mean + shared + variance * slope, slope, slack, log_weight
        )

    def _fit_sites(self, counts: FloatArray, mean: FloatArray) -> Sites:
        sites = Sites.at_counts(counts)
        for _ in range(_ROUNDS):
            scores = self._solve(sites, mean, self.variance).scores
            sites = sites.refitted(counts, mean + scores @ self.loadings, self.variance)
        return sites

    def _log_density(self, counts: FloatArray, mean: FloatArray) -> FloatArray:
        """The exact integral with the sites, corrected gene by gene through quadrature."""
        sites = self._fit_sites(counts, mean)
        _, precision, log_rate, slope, slack, log_weight = self._solve(sites, mean, self.variance)
        rate = np.exp(log_rate)
        from_scores = np.linalg.inv(precision).reshape(len(counts), -1) @ self._products
        step = np.sqrt(slack * (self.variance + slack * from_scores)) * _NODES[:, None, None]
        excess = step * (counts - slope + 0.5 * sites.precision * step) - rate * np.expm1(step)
        top = excess.max(axis=0)
        average = np.tensordot(_NODE_WEIGHTS / _NODE_WEIGHTS.sum(), np.exp(excess - top), 1)
        poisson = counts * log_rate - rate - special.gammaln(counts + 1)
        return log_weight + np.sum(poisson + top + np.log(average), axis=1)

    def _misfit(self, counts: FloatArray, mean: FloatArray) -> FloatArray:
        solution = self._solve(self._fit_sites(counts, mean), mean, self.variance)
        rate = np.exp(solution.log_rate)
        deviance = np.sum(
            2 * special.kl_div(counts, rate) + self.variance * solution.slope**2, axis=1
        )
        # A gene that is expected to be silent, and is, says nothing about fit.
        informative = np.sum(-np.expm1(-3 * rate), axis=1)
        return (deviance + np.sum(solution.scores**2, axis=1) + 1) / (informative + 1)
