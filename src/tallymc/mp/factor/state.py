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
# Log rates that are moved in a share of the sweeps this many times their slack add 2 / this to
# the autocorrelation time.
_SHARE_PER_SLACK, _LEAST_SHARE = 2.5, 0.1


def slack(data: TrainingData, fit: Moments) -> FloatArray:
    """(gene,) the share of a log rate's variance that its count leaves, in the loosest class."""
    by_cell = 1 / (1 + fit.variance * data.counts)
    return np.max([by_cell[data.label_index == k].mean(axis=0) for k in range(len(data.labels))], 0)


class Proposals(NamedTuple):
    """The random-walk moves. They are fixed before sampling and affect only its speed."""

    latent_share: float  # of the sweeps that move the log rates; below 1, no other move does
    stretch_step: FloatArray  # (gene,)
    count_share: FloatArray  # (obs, gene) of the gene's total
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
        count_share = counts / np.maximum(counts.sum(axis=0), 1)
        resisting = np.sum(counts * (1 - count_share), axis=0)
        stretch = _STEP / np.sqrt(2 * prior.variance_dof + fit.variance * resisting)
        arrays = stretch, count_share, slide, (1 - held) * of_mean, -held * of_mean
        share = np.clip(_SHARE_PER_SLACK * slack(data, fit).max(), _LEAST_SHARE, 1)
        return cls(1.0 if needed else float(share), *map(np.ascontiguousarray, arrays))


class Target(NamedTuple):
    """Data and hyperparameters. Coefficients are ordered as in `FactorPrior.design`."""

    counts: FloatArray  # (obs, gene)
    log_counts: FloatArray  # log(counts + 1/2)
    totals: FloatArray  # (class, gene) summed counts
    log_totals: FloatArray
    offset: FloatArray  # (obs,)
    label_index: IntArray  # (obs,)
    design: FloatArray  # (coefficient, obs)
    by_sample: FloatArray  # (obs, coefficient) the same, transposed
    gram: FloatArray  # design design', without the chance rows, which move with the effects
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
        gram = (prior.design @ prior.design.T)[: 1 - n_classes, : 1 - n_classes]
        return cls(
            counts,
            np.log(counts + 0.5),
            totals,
            np.log(totals + 0.5),
            prior.offset(data),
            data.label_index.astype(np.int64),
            prior.design,
            prior.design.T.copy(),
            np.where(abs(gram) > 1e-12 * len(data), gram, 0),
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
    squares: FloatArray  # (gene,) of the residuals
    correlation: FloatArray  # (coefficient, gene) design @ residual
    drop: FloatArray  # (coefficient, gene) how far each has fallen since `residual` caught up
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
            squares=np.zeros(genes),
            correlation=np.zeros((len(target.gram), genes)),
            drop=np.zeros((len(target.gram), genes)),
            cumulative=np.zeros((len(target.effect_variances), genes)),
            vectors=np.zeros((5, genes)),
            scratch=np.zeros((SCRATCH_ROWS, genes)),
        )
