"""A deterministic approximation to the posterior, in milliseconds.

It finds the factors, starts the chains, and stands in for them in cross-validation folds.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from tallymc.arrays import FloatArray
from tallymc.mp.data import TrainingData
from tallymc.mp.factor.prior import BASELINE_SD, FactorPrior, learn_prior
from tallymc.mp.factor.screening import Screen

_ROUNDS_WITHOUT_FACTORS = 3
_ROUNDS = 5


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


def approximate_fit(data: TrainingData, screen: Screen) -> tuple[FactorPrior, Moments]:
    """Fit independent genes, take the factors from their residuals, and fit again with those."""
    counts = data.counts.T.astype(float)
    independent = learn_prior(data, screen, None)
    fit = _Fit(counts, independent.offset(data), independent.variance_scale)
    fit.run(independent, _ROUNDS_WITHOUT_FACTORS)
    prior = learn_prior(data, screen, fit.standardised_residual)
    fit.variance = fit.variance / prior.inflation
    return prior, fit.run(prior, _ROUNDS)


class _Fit:
    """Iterated weighted least squares for all genes at once. Arrays are (gene, obs)."""

    def __init__(self, counts: FloatArray, offset: FloatArray, variance: FloatArray) -> None:
        self.counts, self.offset = counts, offset
        self.sites = Sites.at_counts(counts)
        self.variance = np.maximum(variance, np.var(self.sites.value - offset, axis=1))[:, None]
        self.standardised_residual = np.zeros_like(counts)

    def run(self, prior: FactorPrior, rounds: int) -> Moments:
        effects = prior.effect_rows
        # Until the end, an effect's row holds its chance part too.
        design = prior.design[: -len(prior.chance_variances)]
        size = len(design)
        products = (design[:, None] * design).reshape(size * size, -1)
        shrunk = slice(effects.stop, None)
        relative = np.r_[prior.covariate_variances, prior.factor_variances]
        precision = np.full((len(self.counts), size), BASELINE_SD**-2)
        for _ in range(rounds):
            weight, value = self.sites.weight(self.variance), self.sites.value - self.offset
            precision[:, shrunk] = 1 / (relative * self.variance)
            information = (weight @ products.T).reshape(-1, size, size)
            cov = np.linalg.inv(information + precision[:, None] * np.eye(size))
            mean = np.matvec(cov, (weight * value) @ design.T)
            uncertainty = np.diagonal(cov, axis1=1, axis2=2).copy()
            noise = uncertainty[:, effects]
            effect, chance = _split_differences(prior, mean[:, effects], noise, self.variance)
            # The other coefficients follow the differences as the mixture shrinks them.
            mean += np.matvec(cov[..., effects], (effect[0] + chance[0] - mean[:, effects]) / noise)

            fitted = mean @ design
            self.standardised_residual = np.sqrt(self.variance) * weight * (value - fitted)
            leverage = weight * (cov.reshape(len(cov), -1) @ products)
            dof = np.sum(self.variance * weight * (1 - leverage), axis=1)
            dof += np.sum(1 - (precision * uncertainty)[:, shrunk], axis=1)
            squares = self.variance[:, 0] * np.sum(self.standardised_residual**2, axis=1)
            squares += np.sum(mean[:, shrunk] ** 2 / relative, axis=1)
            squares += prior.variance_dof * prior.variance_scale
            self.variance = (squares / (prior.variance_dof + dof))[:, None]
            self.sites = self.sites.refitted(self.counts, self.offset + fitted, self.variance)
        mean[:, effects], uncertainty[:, effects] = effect
        return Moments(
            np.hstack([mean, chance[0]]).T,
            np.hstack([uncertainty, chance[1]]).T,
            self.variance[:, 0],
        )


def _split_differences(
    prior: FactorPrior, difference: FloatArray, noise: FloatArray, variance: FloatArray
) -> list[tuple[FloatArray, FloatArray]]:
    """The mean and variance of the real and the chance parts of (gene, contrast) differences."""
    real = variance[..., None] * prior.effect_variances
    chance = (variance * prior.chance_variances)[..., None]
    total = real + chance + noise[..., None]
    difference = difference[..., None]
    log_share = np.log(prior.effect_weights) - 0.5 * (np.log(total) + difference**2 / total)
    share = special.softmax(log_share, axis=-1)
    parts = []
    for part in (real, chance):
        mean = difference * part / total
        overall = np.sum(share * mean, axis=-1)
        scatter = (mean - overall[..., None]) ** 2 + part * (1 - part / total)
        parts.append((overall, np.sum(share * scatter, axis=-1)))
    return parts
