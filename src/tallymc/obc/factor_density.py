"""The density of a new sample's counts under the default model.

Genes are independent a posteriori, so each one's uncertainty joins its residual variance, and
only the sample's few factor scores tie them together. That avoids averaging densities over
draws, whose noise grows with the number of genes.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from tallymc.arrays import FloatArray
from tallymc.mp.data import Samples, TrainingData
from tallymc.mp.factor.prior import FactorPrior
from tallymc.mp.factor.variational import Moments, Sites

_ROUNDS = 4
_CELLS_AT_ONCE = 20_000
_NODES, _NODE_WEIGHTS = special.roots_hermitenorm(10)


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
    def from_moments(cls, data: TrainingData, prior: FactorPrior, moments: Moments) -> Self:
        mean, uncertainty = moments.coefficients, moments.uncertainty
        effect = mean[prior.covariate_rows]
        loadings = mean[prior.loading_rows] * prior.score_sd[:, None]
        of_means = uncertainty[0] + np.mean(prior.contrasts**2 @ uncertainty[prior.effect_rows], 0)
        return cls(
            location=prior.class_means(mean) - data.covariates.mean(axis=0) @ effect,
            effect=effect,
            loadings=np.vstack([loadings, np.full(mean.shape[1], prior.depth_sd)]),
            variance=moments.variance + of_means,
        )

    def log_density(self, samples: Samples) -> FloatArray:
        """(sample, label), fully normalised. Each row depends on its own sample alone."""
        out = np.empty((len(samples), len(self.location)))
        step = max(_CELLS_AT_ONCE // len(self.variance), 1)
        for start in range(0, len(samples), step):
            counts, log_depth, covariates = samples.rows(slice(start, start + step)).floats()
            offset = log_depth[:, None] + covariates @ self.effect
            for label, location in enumerate(self.location):
                out[start : start + step, label] = self._integrate(counts, offset + location)
        return out

    def _condition(self, sites: Sites, mean: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The (sample, factor) posterior mean of the scores, and its precision."""
        weighted = sites.weight(self.variance)[:, None] * self.loadings
        precision = weighted @ self.loadings.T + np.eye(len(self.loadings))
        pull = np.matvec(weighted, sites.value - mean)
        return np.linalg.solve(precision, pull[..., None])[..., 0], precision

    def _integrate(self, counts: FloatArray, mean: FloatArray) -> FloatArray:
        """The exact integral with normal sites for the counts, corrected gene by gene."""
        sites = Sites.at_counts(counts)
        for _ in range(_ROUNDS):
            scores, _ = self._condition(sites, mean)
            sites = sites.refitted(counts, mean + scores @ self.loadings, self.variance)
        scores, precision = self._condition(sites, mean)
        fitted = mean + scores @ self.loadings
        slack = 1 / (1 + self.variance * sites.precision)
        slope = sites.weight(self.variance) * (sites.value - fitted)
        log_rate = fitted + self.variance * slope
        rate = np.exp(log_rate)
        by_gene = counts * log_rate - rate - special.gammaln(counts + 1)
        by_gene += 0.5 * (np.log(slack) - self.variance * slope**2)

        from_scores = np.sum((np.linalg.inv(precision) @ self.loadings) * self.loadings, axis=1)
        step = np.sqrt(slack * (self.variance + slack * from_scores)) * _NODES[:, None, None]
        misfit = step * (counts - slope + 0.5 * sites.precision * step) - rate * np.expm1(step)
        top = misfit.max(axis=0)
        by_gene += top + np.log(np.tensordot(_NODE_WEIGHTS, np.exp(misfit - top), 1))
        by_gene -= np.log(_NODE_WEIGHTS.sum())
        return by_gene.sum(1) - 0.5 * (np.sum(scores**2, 1) + np.linalg.slogdet(precision)[1])
