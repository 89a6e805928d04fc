"""What held-out margins say about a classifier's error, and about how far to trust its odds.

A margin is a sample's log density under its own class less that under its best rival. Counting
negative margins wastes most of what twenty of them say, so they are modelled as a Student-t,
whose tails leave room for a mislabelled sample.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from tallymc.arrays import FloatArray, IntArray

_TAIL_DOF = 3
# Held-out samples share training data, so each is worth less than an independent one.
_WEIGHT = 0.45
# A mistake has spoken once already, through its margin.
_MISTAKE_WEIGHT = 0.3
# On the logit scale, how far the errors may lie from what the Student-t implies.
_SHARED_DISCREPANCY, _CLASS_DISCREPANCY = 1.4, 0.5
# The prior chance that the genes say nothing at all about the classes.
_NO_SIGNAL = 0.1
_ERRORS = special.expit(np.linspace(-9, 3, 81))
_SCALES = np.geomspace(0.01, 2, 40)
_DEVIATIONS = np.linspace(-4, 4, 81)
_CANDIDATES = 1000
_SHARPNESS = np.geomspace(0.01, 60, 120)
_TEMPERATURES = 16
_ATYPICAL, _SHARE_STEPS = 0.03, np.linspace(-4, 2, 13)


@dataclass(frozen=True)
class HeldOut:
    """(sample, label) log densities from fits that did not see the sample, and its class."""

    log_density: FloatArray
    label_index: IntArray

    @property
    def n_classes(self) -> int:
        return self.log_density.shape[1]

    @cached_property
    def units(self) -> FloatArray:
        """(label, label) the typical log odds between two classes, among their own samples."""
        members = np.eye(self.n_classes)[self.label_index]
        squares = members.T @ self._leads(self.log_density) ** 2
        sizes = self.by_class()
        units = np.sqrt((squares + squares.T) / np.maximum(sizes + sizes[:, None], 1))
        return np.where(units > 0, units, 1)

    def _leads(self, score: FloatArray) -> FloatArray:
        return np.take_along_axis(score, self.label_index[:, None], axis=1) - score

    def margins(self, bonus: FloatArray | float = 0.0) -> FloatArray:
        """(sample,) in `units`, so that an easy class does not pass for a wide spread."""
        leads = self._leads(self.log_density + bonus) / self.units[self.label_index]
        return leads.min(
            axis=1, where=np.arange(self.n_classes) != self.label_index[:, None], initial=np.inf
        )

    def by_class(self, values: FloatArray | None = None) -> FloatArray:
        """(label,) sums, or without values, sizes."""
        return np.bincount(self.label_index, values, self.n_classes).astype(float)

    @property
    def balancing_weights(self) -> FloatArray:
        """(sample,) with the same sum for each class; the total is the effective sample size."""
        weights = 1 / self.by_class()[self.label_index]
        return weights * weights.sum() / max(np.sum(weights**2), 1e-300)


def _margin_posterior(held: HeldOut) -> tuple[FloatArray, FloatArray]:
    """A grid of balanced errors, ending at chance, and the (error, scale) posterior on it."""
    chance = 1 - 1 / held.n_classes
    errors = np.r_[_ERRORS[chance - 0.01 > _ERRORS], chance]
    # Beta(0.2, 1), on a grid that is even in the logit.
    prior = errors**0.2 * (1 - errors)
    prior[-1] += prior.sum() * _NO_SIGNAL / (1 - _NO_SIGNAL)
    standardised = held.margins() / _SCALES[:, None]
    gap = standardised + special.stdtrit(_TAIL_DOF, errors)[:, None, None]
    log_density = -0.5 * (_TAIL_DOF + 1) * np.log1p(gap**2 / _TAIL_DOF) - np.log(_SCALES)[:, None]
    log_posterior = _WEIGHT * log_density @ held.balancing_weights + np.log(prior)[:, None]
    return errors, special.softmax(log_posterior)


def calibration(held: HeldOut) -> tuple[FloatArray, float]:
    """Equally likely factors for the log densities, and the share of samples that they mislead on.

    Held-out samples are often all classified correctly, and the likelihood then has no maximum.
    So the priors follow the estimated error: a typical margin is worth about the odds of a correct
    call, and a few samples in a hundred are atypical, unless the classes lie very far apart.
    No factor makes the model surer than it was.
    """
    errors, posterior = _margin_posterior(held)
    error, n_classes = errors @ posterior.sum(axis=1), held.n_classes
    sharpness = 1.8 * np.maximum(np.log((1 - error) / error * (n_classes - 1)), 0.05)
    shares = min(2 * error, _ATYPICAL) * np.exp(_SHARE_STEPS)
    log_prior = (
        -0.5 * (np.log(_SHARPNESS / sharpness) / 0.5) ** 2 - 0.5 * _SHARE_STEPS[:, None] ** 2
    )

    nearest = held.units.min(axis=1, where=~np.eye(n_classes, dtype=bool), initial=np.inf)
    factors = _SHARPNESS / np.exp(np.log(nearest).mean())
    probability = special.softmax(factors[:, None, None] * held.log_density, axis=2)
    own = probability[:, np.arange(len(held.label_index)), held.label_index]
    own = own + shares[:, None, None] * (1 / n_classes - own)
    weights = special.softmax(np.log(own) @ held.balancing_weights + log_prior)
    levels = (np.arange(_TEMPERATURES) + 0.5) / _TEMPERATURES
    quantiles = np.interp(levels, weights.sum(axis=0).cumsum(), factors)
    return np.minimum(quantiles, 1), float(shares @ weights.sum(axis=1))


def class_error_draws(
    held: HeldOut, bonus: FloatArray, size: int, rng: np.random.Generator
) -> FloatArray:
    """(draw, label) error rates of the rule that adds the (label,) `bonus` to the log densities.

    The Student-t serves as a prior for each class's count of mistakes, which prevails when
    samples are many.
    """
    errors, posterior = _margin_posterior(held)
    cells = rng.choice(posterior.size, _CANDIDATES, p=posterior.ravel())
    error, scale = errors[cells // len(_SCALES)], _SCALES[cells % len(_SCALES)]
    sizes, mistakes = (
        held.by_class(),
        held.by_class((held.margins(bonus) < 0) + 0.5 * (held.margins(bonus) == 0)),
    )
    shift = held.by_class(held.margins(bonus) - held.margins()) / np.maximum(sizes, 1)
    centre = special.stdtr(
        _TAIL_DOF, special.stdtrit(_TAIL_DOF, error)[:, None] - shift / scale[:, None]
    )
    chance = errors[-1]
    # Near chance there is no tail of rare mistakes for the Student-t to misjudge.
    shared = _SHARED_DISCREPANCY * (1 - error / chance) * rng.standard_normal(_CANDIDATES)
    log_odds = special.logit(centre) + shared[:, None]
    rates = special.expit(log_odds[..., None] + _CLASS_DISCREPANCY * _DEVIATIONS)
    log_likelihood = special.xlogy(mistakes[:, None], rates) + special.xlog1py(
        (sizes - mistakes)[:, None], -rates
    )
    log_weight = _MISTAKE_WEIGHT * log_likelihood - 0.5 * _DEVIATIONS**2
    evidence = special.logsumexp(log_weight, axis=2).sum(axis=1)
    chosen = rng.choice(_CANDIDATES, size, p=special.softmax(evidence))
    cumulative = special.softmax(log_weight, axis=2).cumsum(axis=2)[chosen]
    level = rng.random((size, held.n_classes, 1)) * cumulative[..., -1:]
    index = np.sum(cumulative < level, axis=2, keepdims=True)
    return np.take_along_axis(rates[chosen], index, axis=2)[..., 0]
