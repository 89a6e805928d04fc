"""The arrays that the default model's compiled sweep works on, with genes side by side."""

from typing import NamedTuple

import numpy as np

from tallymc.arrays import FloatArray, IntArray
from tallymc.mp.data import TrainingData
from tallymc.mp.factor.prior import BASELINE_SD, FactorPrior
from tallymc.mp.factor.variational import Moments, Sites
from tallymc.mp.latent import SCRATCH_ROWS

_MOST_SLIDES = 3
# A slide pays where the conjugate updates cover less than this share of the variance in a sweep.
_SLOW = 0.1
# Random-walk steps, in posterior standard deviations.
_STEP = 2.0


class Proposals(NamedTuple):
    """The random-walk moves. They are fixed before sampling and affect only its speed."""

    stretch_step: FloatArray  # (gene,)
    slide: FloatArray  # (slide, coefficient, gene) directions for the coefficients
    slide_of_log_rate: FloatArray  # (slide, obs, gene) how far the log rates go along
    slide_of_residual: FloatArray  # (slide, obs, gene)

    @classmethod
    def near(cls, data: TrainingData, prior: FactorPrior, fit: Moments) -> "Proposals":
        """Slide along the directions in which `fit` says that the conjugate updates will crawl."""
        counts = data.floats()[0]
        fitted = prior.offset(data)[:, None] + prior.design.T @ fit.coefficients
        sites = Sites.at_counts(counts)
        for _ in range(3):
            sites = sites.refitted(counts, fitted, fit.variance)
        weight = sites.weight(fit.variance)
        design = prior.design[: -len(prior.chance_variances)]
        prior_variance = np.vstack(
            [
                np.full_like(fit.variance, BASELINE_SD**2),
                (fit.coefficients**2 + fit.uncertainty)[prior.effect_rows]
                + np.outer(prior.chance_variances, fit.variance),
                np.outer(np.r_[prior.covariate_variances, prior.factor_variances], fit.variance),
            ]
        ).T
        marginal = np.einsum("pi,qi,ig->gpq", design, design, weight, optimize=True)
        marginal += np.eye(len(design)) / prior_variance[:, None]
        step = (np.outer(1 / fit.variance, np.sum(design**2, axis=1)) + 1 / prior_variance) ** -0.5
        speed, direction = np.linalg.eigh(step[:, :, None] * marginal * step[:, None])
        needed = np.sum(speed.min(axis=0)[:_MOST_SLIDES] < _SLOW)
        slide = (_STEP * step[:, :, None] * direction / np.sqrt(speed[:, None])).T[:needed]
        of_mean, held = design.T @ slide, fit.variance * weight
        information = 2 * prior.variance_dof + fit.variance * counts.sum(axis=0)
        arrays = _STEP / np.sqrt(information), slide, (1 - held) * of_mean, -held * of_mean
        return cls(*map(np.ascontiguousarray, arrays))


class Target(NamedTuple):
    """Data and hyperparameters. Coefficients are ordered as in `FactorPrior.design`."""

    counts: FloatArray  # (obs, gene)
    log_counts: FloatArray  # log(counts + 1/2)
    totals: FloatArray  # (class, gene) summed counts
    log_totals: FloatArray
    offset: FloatArray  # (obs,)
    label_index: IntArray  # (obs,)
    design: FloatArray  # (coefficient, obs)
    n_covariates: int
    class_shift: FloatArray  # (class, class) the coefficients that raise one class's mean alone
    relative_variance: FloatArray  # (coefficient,) unused for the baseline and effects
    effect_weights: FloatArray  # (contrast, component)
    effect_variances: FloatArray  # (component,)
    variance_scale: FloatArray  # (gene,)
    variance_dof: float
    proposals: Proposals

    @classmethod
    def of(cls, data: TrainingData, prior: FactorPrior, fit: Moments) -> "Target":
        counts = data.floats()[0]
        n_classes = len(prior.contrasts)
        totals = np.eye(n_classes)[data.label_index].T @ counts
        return cls(
            counts,
            np.log(counts + 0.5),
            totals,
            np.log(totals + 0.5),
            prior.offset(data),
            data.label_index.astype(np.int64),
            prior.design,
            prior.covariates.shape[1],
            np.linalg.inv(np.c_[np.ones(n_classes), prior.contrasts]).T.copy(),
            np.r_[np.ones(n_classes), prior.covariate_variances, prior.loading_variances],
            prior.effect_weights,
            prior.effect_variances,
            prior.variance_scale,
            prior.variance_dof,
            Proposals.near(data, prior, fit),
        )


class State(NamedTuple):
    """One point of a chain."""

    log_rate: FloatArray  # (obs, gene)
    coefficients: FloatArray  # (coefficient, gene)
    variance: FloatArray  # (gene,)

    @classmethod
    def dispersed(cls, target: Target, fit: Moments, rng: np.random.Generator) -> "State":
        """A start about twice as spread out as the posterior, so that R-hat means something."""
        coefficients = rng.normal(fit.coefficients, 2 * np.sqrt(fit.uncertainty))
        variance = fit.variance * rng.lognormal(sigma=0.5, size=len(fit.variance))
        return cls(target.log_counts.copy(), coefficients, variance)


class Work(NamedTuple):
    """What a sweep keeps up to date beside the state, and its scratch space."""

    rate: FloatArray  # (obs, gene)
    residual: FloatArray  # (obs, gene) log_rate less its mean
    relative_variance: FloatArray  # (coefficient, gene) given each effect's component
    proposed_shift: FloatArray  # (obs, gene)
    proposed_rate: FloatArray  # (obs, gene)
    projection: FloatArray  # (coefficient, gene)
    cumulative: FloatArray  # (component, gene)
    vectors: FloatArray  # (5, gene)
    scratch: FloatArray

    @classmethod
    def at(cls, target: Target, state: State) -> "Work":
        genes = len(state.variance)
        return cls(
            rate=np.exp(state.log_rate),
            residual=state.log_rate - target.offset[:, None] - target.design.T @ state.coefficients,
            relative_variance=np.outer(target.relative_variance, np.ones(genes)),
            proposed_shift=np.zeros_like(state.log_rate),
            proposed_rate=np.zeros_like(state.log_rate),
            projection=np.zeros_like(state.coefficients),
            cumulative=np.zeros((len(target.effect_variances), genes)),
            vectors=np.zeros((5, genes)),
            scratch=np.zeros((SCRATCH_ROWS, genes)),
        )
