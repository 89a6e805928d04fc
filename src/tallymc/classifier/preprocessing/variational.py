"""The factor model as one regression for each gene, and its approximate posterior in milliseconds.

The approximation finds the factors, starts the chains, and stands in for them in folds.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from tallymc.arrays import FloatArray, IntArray

# Stands for the variance of a coefficient that the prior fixes, so that nothing divides by zero.
PINNED = 1e-24


@dataclass(frozen=True)
class Regressions:
    """The factor model as plain numbers. Given them, the genes are independent.

        log_rate ~ Normal(offset + design' (prior_mean + coefficients), variance)

    The design's rows are the baseline, the class contrasts, the covariates and the factor scores.
    Contrasts and scores are orthogonal to one another and to the baseline.

    Attributes
    ----------
    counts : (obs, gene)
    label_index, offset : (obs,)
    contrasts : (label, contrast)
    design : (coefficient, obs)
    prior_mean : (coefficient, gene)
    baseline_variance : (gene,) of the baseline's prior.
    mixture_weights, mixture_variances : (contrast, component, gene) the differences' prior.
    relative_variance : (covariate + factor, gene) of the effects' and the loadings' priors. These
        and `mixture_variances` are multiples of the gene's residual variance.
    variance_dof, variance_scale : (gene,) the residual variance's scaled inverse chi-squared prior.
    """

    counts: FloatArray
    label_index: IntArray
    offset: FloatArray
    contrasts: FloatArray
    design: FloatArray
    n_covariates: int
    prior_mean: FloatArray
    baseline_variance: FloatArray
    mixture_weights: FloatArray
    mixture_variances: FloatArray
    relative_variance: FloatArray
    variance_dof: FloatArray
    variance_scale: FloatArray

    @property
    def differences(self) -> slice:
        return slice(1, len(self.contrasts))

    @property
    def effects(self) -> slice:
        return slice(len(self.contrasts), len(self.contrasts) + self.n_covariates)

    @property
    def loadings(self) -> slice:
        return slice(self.effects.stop, len(self.design))

    @property
    def prior_log_rate(self) -> FloatArray:
        """(obs, gene) the mean log rate where every coefficient is at its prior mean."""
        return self.offset[:, None] + self.design.T @ self.prior_mean

    def with_genes(self, index: IntArray) -> Self:
        by_sample = "label_index", "offset", "contrasts", "design", "n_covariates"
        by_gene = {name: array for name, array in vars(self).items() if name not in by_sample}
        return replace(self, **{name: array[..., index] for name, array in by_gene.items()})


@dataclass(frozen=True)
class Sites:
    """Normal stand-ins for Poisson likelihoods, each a function of one log rate."""

    value: FloatArray
    precision: FloatArray

    @classmethod
    def at_counts(cls, counts: FloatArray) -> "Sites":
        return cls(np.log(counts + 0.5), counts + 0.5)

    def weight(self, variance: FloatArray) -> FloatArray:
        """The precision of `value` as a measurement of the log rate's mean."""
        return self.precision / (1 + variance * self.precision)

    def refitted(self, counts: FloatArray, mean: FloatArray, variance: FloatArray) -> "Sites":
        """The sites that suit log rates with a Normal(mean, variance) prior."""
        spread = variance / (1 + variance * self.precision)
        # Wright's omega solves for the expected rate in closed form, however far off the count is.
        scaled_rate = special.wrightomega(np.log(variance) + mean + spread / 2 + variance * counts)
        rate = np.maximum(scaled_rate / variance, 1e-8 * (counts + 1e-4))
        log_rate = mean + variance * (counts - rate)
        return Sites(log_rate + (counts - rate) / rate, rate)


class Moments(NamedTuple):
    """(coefficient, gene) posterior means and variances, and (gene,) residual variances."""

    coefficients: FloatArray
    uncertainty: FloatArray
    variance: FloatArray


def approximate(model: Regressions, rounds: int = 6) -> tuple[Moments, FloatArray]:
    """Iterated weighted least squares for all genes at once.

    Returns the moments, and the (gene, obs) standardised residuals.
    """
    counts, offset, design = model.counts.T, model.prior_log_rate.T, model.design
    size, shrunk = len(design), slice(model.differences.stop, None)
    products = (design[:, None] * design).reshape(size * size, -1)
    relative = model.relative_variance.T
    precision = np.tile(1 / model.baseline_variance[:, None], size)
    sites = Sites.at_counts(counts)
    variance = np.maximum(model.variance_scale, np.var(sites.value - offset, axis=1))[:, None]
    for _ in range(rounds):
        weight, value = sites.weight(variance), sites.value - offset
        precision[:, shrunk] = 1 / (relative * variance)
        information = (weight @ products.T).reshape(-1, size, size)
        cov = np.linalg.inv(information + precision[:, None] * np.eye(size))
        mean = np.matvec(cov, (weight * value) @ design.T)
        uncertainty = np.diagonal(cov, axis1=1, axis2=2).copy()

        # First under a flat prior on the differences, whose residuals they cannot inflate.
        leverage = weight * (cov.reshape(len(cov), -1) @ products)
        dof = model.variance_dof + np.sum(variance * weight * (1 - leverage), axis=1)
        dof += np.sum(1 - (precision * uncertainty)[:, shrunk], axis=1)
        squares = np.sum((variance * weight * (value - mean @ design)) ** 2, axis=1)
        squares += np.sum(mean[:, shrunk] ** 2 / relative, axis=1)
        squares += model.variance_dof * model.variance_scale
        estimate, noise = mean[:, model.differences], uncertainty[:, model.differences]
        *difference, unexplained = _shrunk_differences(
            model, estimate.T, (noise / variance).T, squares, dof
        )
        # The other coefficients follow the differences as the mixture shrinks them.
        mean += np.matvec(cov[..., model.differences], (difference[0].T - estimate) / noise)

        fitted = mean @ design
        residual = np.sqrt(variance) * weight * (value - fitted)
        variance = ((squares + unexplained.sum(axis=0)) / (dof + len(unexplained)))[:, None]
        sites = sites.refitted(counts, offset + fitted, variance)
    mean, uncertainty = mean.T, uncertainty.T
    mean[model.differences], uncertainty[model.differences] = difference
    return Moments(model.prior_mean + mean, uncertainty, variance[:, 0]), residual


def log_scaled_t(squared: FloatArray, spread: FloatArray, dof: FloatArray | float) -> FloatArray:
    """The log density, less a constant, of a Student-t times sqrt(`spread`), from its square."""
    return -0.5 * (np.log(spread) + (dof + 1) * np.log1p(squared / (spread * dof)))


def _shrunk_differences(
    model: Regressions,
    estimate: FloatArray,
    noise: FloatArray,
    squares: FloatArray,
    dof: FloatArray,
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """The posterior of (contrast, gene) differences, with the residual variance integrated out.

    `noise` is a multiple of that variance, of which `squares` and `dof` hold the other evidence.
    Returns the means, the variances, and what each estimate adds to `squares`.
    """
    estimate, noise = estimate[:, None], noise[:, None]
    spread = model.mixture_variances + noise
    evidence = log_scaled_t(estimate**2 * dof / squares, spread, dof)
    share = model.mixture_weights * special.softmax(evidence, axis=1)
    share /= share.sum(axis=1, keepdims=True)
    kept, unexplained = model.mixture_variances / spread, estimate**2 / spread
    mean = np.sum(share * kept * estimate, axis=1)
    scatter = (kept * estimate - mean[:, None]) ** 2
    scatter += kept * noise * (squares + unexplained) / (dof + 1)
    return mean, np.sum(share * scatter, axis=1), np.sum(share * unexplained, axis=1)
