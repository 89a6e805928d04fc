"""The arrays that the factor model's compiled sweep works on, with genes side by side."""

from typing import Any, NamedTuple

import numpy as np

from tallymc.arrays import FloatArray, IntArray
from tallymc.classifier.preprocessing.variational import Moments, Regressions, Sites
from tallymc.classifier.steps.latent import SCRATCH_ROWS

_MOST_SLIDES = 3
# A slide pays where the conjugate updates cover less than this share of the variance in a sweep.
_SLOW = 0.1
# Random-walk steps, in posterior standard deviations.
_STEP = 2.0
# Moving the log rates in a share s of the sweeps adds about 2 * (latent variance share) / s to the
# autocorrelation time. This ratio of the two shares keeps that under one.
_SWEEPS_PER_LATENT_SHARE, _LEAST_SHARE = 2.5, 0.1


def latent_variance_share(model: Regressions, fit: Moments) -> FloatArray:
    """(gene,) the share of a log rate's prior variance that its count leaves, at the worst."""
    by_cell = 1 / (1 + fit.variance * model.counts)
    classes = range(len(model.contrasts))
    return np.max([by_cell[model.label_index == k].mean(axis=0) for k in classes], axis=0)


class Proposals(NamedTuple):
    """The random-walk moves. They are fixed before sampling and affect only its speed."""

    latent_share: float  # of the sweeps that move the log rates; below 1, no other move does
    stretch_step: FloatArray  # (gene,)
    count_share: FloatArray  # (obs, gene) of the gene's total
    slide: FloatArray  # (slide, coefficient, gene) directions for the coefficients
    slide_of_log_rate: FloatArray  # (slide, obs, gene) how far the log rates go along
    slide_of_residual: FloatArray  # (slide, obs, gene)

    @classmethod
    def near(cls, model: Regressions, fit: Moments) -> "Proposals":
        """Slide along the directions in which `fit` says that the conjugate updates will crawl."""
        counts, design = model.counts, model.design
        fitted = model.offset[:, None] + design.T @ fit.coefficients
        sites = Sites.at_counts(counts)
        for _ in range(3):
            sites = sites.refitted(counts, fitted, fit.variance)
        weight = sites.weight(fit.variance)
        prior_variance = np.vstack(
            [
                model.baseline_variance,
                ((fit.coefficients - model.prior_mean) ** 2 + fit.uncertainty)[model.differences],
                model.relative_variance * fit.variance,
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
        stretch = _STEP / np.sqrt(2 * model.variance_dof + fit.variance * resisting)
        arrays = stretch, count_share, slide, (1 - held) * of_mean, -held * of_mean
        share = _SWEEPS_PER_LATENT_SHARE * float(latent_variance_share(model, fit).max())
        share = 1.0 if needed else float(np.clip(share, _LEAST_SHARE, 1))
        return cls(share, *map(np.ascontiguousarray, arrays))


class FactorTarget(NamedTuple):
    """`Regressions`, with all that a sweep would otherwise work out again."""

    counts: FloatArray  # (obs, gene)
    log_counts: FloatArray  # log(counts + 1/2)
    totals: FloatArray  # (class, gene) summed counts
    log_totals: FloatArray
    label_index: IntArray  # (obs,)
    design: FloatArray  # (coefficient, obs)
    by_sample: FloatArray  # (obs, coefficient) the same, transposed
    gram: FloatArray  # design design'
    n_covariates: int
    class_shift: FloatArray  # (class, class) the coefficients that raise one class's mean alone
    proposals: Proposals
    moves_variance: bool
    offset: FloatArray  # (obs, gene) the log rates' prior mean
    baseline_variance: FloatArray  # (gene,)
    relative_variance: FloatArray  # (covariate + factor, gene)
    mixture_variances: FloatArray  # (contrast, component, gene)
    # A component's evidence is height * exp(decay * projection^2 / variance).
    mixture_height: FloatArray
    mixture_decay: FloatArray
    variance_scale: FloatArray  # (gene,)
    variance_dof: FloatArray  # (gene,)

    @classmethod
    def of(cls, model: Regressions, fit: Moments) -> "FactorTarget":
        n_classes, design = len(model.contrasts), np.ascontiguousarray(model.design)
        totals, gram = np.eye(n_classes)[model.label_index].T @ model.counts, design @ design.T
        return cls(
            np.ascontiguousarray(model.counts),
            np.log(model.counts + 0.5, order="C"),
            totals,
            np.log(totals + 0.5),
            model.label_index.astype(np.int64),
            design,
            design.T.copy(),
            np.where(abs(gram) > 1e-12 * design.shape[1], gram, 0),
            model.n_covariates,
            np.linalg.inv(np.c_[np.ones(n_classes), model.contrasts]).T.copy(),
            Proposals.near(model, fit),
            True,
            **_prior_arrays(model),
        )

    def under(self, model: Regressions, *, moves_variance: bool) -> "FactorTarget":
        """The same counts and proposals, with the priors of `model`."""
        return self._replace(moves_variance=moves_variance, **_prior_arrays(model))

    def without_slides(self) -> "FactorTarget":
        """For a sweep in which some coefficients are pinned, so that no slide could be accepted."""
        return self._replace(proposals=self.proposals._replace(slide=self.proposals.slide[:0]))


def _prior_arrays(model: Regressions) -> dict[str, Any]:
    norm = np.sum(model.design[model.differences] ** 2, axis=1)[:, None, None]
    spread = model.mixture_variances + 1 / norm
    # Taken relative to the widest possible component, whose evidence then cannot underflow.
    widest = np.max(spread * (model.mixture_weights > 0), axis=1, keepdims=True)
    arrays = {
        "offset": model.prior_log_rate,
        "baseline_variance": model.baseline_variance,
        "relative_variance": model.relative_variance,
        "mixture_variances": np.broadcast_to(model.mixture_variances, spread.shape),
        "mixture_height": model.mixture_weights / np.sqrt(spread),
        "mixture_decay": 0.5 * (1 / widest - 1 / spread) / norm**2,
        "variance_scale": model.variance_scale,
        "variance_dof": model.variance_dof,
    }
    # Any other layout or a read-only array would make numba compile the sweep again.
    return {name: np.array(array, float, order="C") for name, array in arrays.items()}


class FactorState(NamedTuple):
    """One point of a chain."""

    log_rate: FloatArray  # (obs, gene)
    coefficients: FloatArray  # (coefficient, gene) less their prior means
    variance: FloatArray  # (gene,)

    @classmethod
    def dispersed(cls, model: Regressions, fit: Moments, rng: np.random.Generator) -> "FactorState":
        """A start about twice as spread out as the posterior, so that R-hat means something."""
        coefficients = rng.normal(fit.coefficients - model.prior_mean, 2 * np.sqrt(fit.uncertainty))
        variance = fit.variance * rng.lognormal(sigma=0.5, size=len(fit.variance))
        return cls(np.log(model.counts + 0.5, order="C"), coefficients, variance)


class FactorWork(NamedTuple):
    """What a sweep keeps up to date beside the state, and its scratch space."""

    rate: FloatArray  # (obs, gene)
    residual: FloatArray  # (obs, gene) log_rate less its mean
    relative_variance: FloatArray  # (coefficient, gene) given each difference's component
    proposed_shift: FloatArray  # (obs, gene)
    proposed_rate: FloatArray  # (obs, gene)
    squares: FloatArray  # (gene,) of the residuals
    correlation: FloatArray  # (coefficient, gene) design @ residual
    drop: FloatArray  # (coefficient, gene) how far each has fallen since `residual` caught up
    cumulative: FloatArray  # (component, gene)
    vectors: FloatArray  # (5, gene)
    scratch: FloatArray

    @classmethod
    def at(cls, target: FactorTarget, state: FactorState) -> "FactorWork":
        genes = len(state.variance)
        return cls(
            rate=np.exp(state.log_rate),
            residual=state.log_rate - target.offset - target.by_sample @ state.coefficients,
            relative_variance=np.vstack([np.ones_like(target.totals), target.relative_variance]),
            proposed_shift=np.empty_like(state.log_rate),
            proposed_rate=np.empty_like(state.log_rate),
            squares=np.zeros(genes),
            correlation=np.zeros_like(state.coefficients),
            drop=np.zeros_like(state.coefficients),
            cumulative=np.zeros(target.mixture_height.shape[1:]),
            vectors=np.zeros((5, genes)),
            scratch=np.zeros((SCRATCH_ROWS, genes)),
        )
