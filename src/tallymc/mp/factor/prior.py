"""The default model's hyperparameters. Given them, each gene is a regression of its own:

    log concentration = centre + design' coefficients + Normal(0, variance)

The design's rows are, in order: the baseline, the class contrasts, the covariates, the factors
that the genes share, and the contrasts again. That last block is the part of the class
differences that the same shared variation made by chance, and that a new sample will not repeat.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tallymc.arrays import FloatArray, IntArray
from tallymc.mp.data import TrainingData
from tallymc.mp.factor.screening import EFFECT_VARIANCES, VARIANCE_DOF, Screen

BASELINE_SD = 5.0
_COVARIATE_VARIANCE = 25.0
_MOST_FACTORS = 25
_FACTOR_SHARE = 0.6
# Chance would have all of an average direction's shared variation, if real differences were
# independent from gene to gene. They come in programmes too, and would be mistaken for it.
_CHANCE_SHARE = 0.5


@dataclass(frozen=True)
class FactorPrior:
    """All variances but the baseline's are multiples of the gene's residual variance.

    Attributes
    ----------
    centre : the prior mean of every baseline.
    label_index : (obs,)
    contrasts : (label, contrast)
    effect_weights, effect_variances : (contrast, component), (component,) the mixture's.
    covariates, covariate_means : (obs, covariate) centred, and what was taken from them.
    scores : (obs, factor) orthonormal, and orthogonal to the classes.
    factor_variances : (factor,) of the loadings on the scores.
    inflation : a gene's whole variance within classes over its residual variance.
    variance_scale, variance_dof : (gene,), and a number: the scaled inverse chi-squared prior.
    sample_shift : (obs,) what all of a training sample's log concentrations share.
    """

    centre: float
    label_index: IntArray
    contrasts: FloatArray
    effect_weights: FloatArray
    effect_variances: FloatArray
    covariates: FloatArray
    covariate_means: FloatArray
    scores: FloatArray
    factor_variances: FloatArray
    inflation: float
    variance_scale: FloatArray
    variance_dof: float
    sample_shift: FloatArray

    @cached_property
    def design(self) -> FloatArray:
        """(coefficient, obs)"""
        contrasts = self.contrasts[self.label_index]
        blocks = np.ones((len(contrasts), 1)), contrasts, self.covariates, self.scores, contrasts
        return np.hstack(blocks).T.copy()

    @property
    def effect_rows(self) -> slice:
        return slice(1, len(self.contrasts))

    @property
    def covariate_rows(self) -> slice:
        return slice(len(self.contrasts), len(self.contrasts) + self.covariates.shape[1])

    @property
    def loading_rows(self) -> slice:
        return slice(self.covariate_rows.stop, None)

    @property
    def chance_variances(self) -> FloatArray:
        """(contrast,) of the differences that shared variation makes between classes."""
        return (
            _CHANCE_SHARE
            * max(self.inflation - 1, 1e-3)
            / np.sum(self.design[self.effect_rows] ** 2, axis=1)
        )

    @property
    def covariate_variances(self) -> FloatArray:
        return np.full(self.covariates.shape[1], _COVARIATE_VARIANCE * self.inflation)

    @property
    def loading_variances(self) -> FloatArray:
        return np.r_[self.factor_variances, self.chance_variances]

    @property
    def score_sd(self) -> FloatArray:
        """(loading,) A new sample's scores spread as the training samples' do."""
        dof = max(len(self.label_index) - len(self.contrasts), 1)
        variance = np.sum(self.design[self.loading_rows] ** 2, axis=1) / dof
        # With more samples than genes it is the scores that are uncertain, not the loadings, and
        # the shrinking of the loadings must be made up for, as in probabilistic PCA.
        excess = max(1 - len(self.variance_scale) / dof, 0)
        variance[: len(self.factor_variances)] *= (1 + 1 / self.factor_variances) ** excess
        return np.sqrt(variance)

    def offset(self, data: TrainingData) -> FloatArray:
        """(obs,) the part of every log rate that is taken as known."""
        return self.centre + np.log(data.depth) + self.sample_shift

    @cached_property
    def new_shift(self) -> tuple[FloatArray, float]:
        """The (label,) mean and the spread of a new sample's shift.

        Classes may differ in it for good reason, if depths were supplied; James-Stein shrinkage
        keeps such a difference only where it stands out.
        """
        sizes = np.bincount(self.label_index)
        means = np.bincount(self.label_index, self.sample_shift) / sizes
        dof = max(len(self.label_index) - len(sizes), 1)
        within = float(np.sum((self.sample_shift - means[self.label_index]) ** 2)) / dof
        between = float(sizes @ means**2) / (len(sizes) - 1)
        return means * max(1 - within / (between + 1e-300), 0), float(np.sqrt(within))

    def class_means(self, coefficients: FloatArray) -> FloatArray:
        """(..., coefficient, gene) -> (..., label, gene), where every covariate is zero."""
        shift = self.covariate_means @ coefficients[..., self.covariate_rows, :]
        baseline = self.centre + coefficients[..., 0, :] - shift
        differences = self.contrasts @ coefficients[..., self.effect_rows, :]
        return baseline[..., None, :] + differences + self.new_shift[0][:, None]

    def new_sample_loadings(self, coefficients: FloatArray) -> FloatArray:
        """(..., coefficient, gene) -> (..., factor, gene) on standard scores, the shift's last."""
        loadings = coefficients[..., self.loading_rows, :] * self.score_sd[:, None]
        return np.concatenate(
            [loadings, np.full_like(loadings[..., :1, :], self.new_shift[1])], axis=-2
        )


def learn_prior(data: TrainingData, screen: Screen, residual: FloatArray | None) -> FactorPrior:
    """The prior for the genes of `data`, which `screen` must also be narrowed to.

    Its factors are the principal components of `residual` (gene, obs); with None there are none.
    """
    scores, factor_variances, inflation = _principal_components(data, residual)
    return FactorPrior(
        centre=float(np.mean(np.log((data.counts.sum(axis=0) + 0.5) / data.depth.sum()))),
        label_index=data.label_index,
        contrasts=screen.contrasts,
        effect_weights=screen.effect_weights,
        effect_variances=EFFECT_VARIANCES * inflation,
        covariates=data.covariates - data.covariates.mean(axis=0),
        covariate_means=data.covariates.mean(axis=0),
        scores=scores,
        factor_variances=factor_variances,
        inflation=inflation,
        variance_scale=screen.typical_variance / inflation,
        variance_dof=VARIANCE_DOF,
        sample_shift=screen.sample_shift,
    )


def _principal_components(
    data: TrainingData, residual: FloatArray | None
) -> tuple[FloatArray, FloatArray, float]:
    """Scores, the variances of their loadings, and the inflation, as in probabilistic PCA."""
    if residual is None:
        return np.empty((len(data), 0)), np.empty(0), 1.0
    known = np.hstack([np.eye(len(data.labels))[data.label_index], data.covariates])
    solution, _, known_rank, _ = np.linalg.lstsq(known, residual.T)
    scores, singular, _ = np.linalg.svd(residual.T - known @ solution, full_matrices=False)
    spectrum = singular[: len(data) - known_rank] ** 2
    spectrum = spectrum[spectrum > 1e-8 * max(singular[0] ** 2, 1)]
    rank = min(int(_FACTOR_SHARE * len(spectrum)), _MOST_FACTORS)
    if rank == 0:
        return scores[:, :0], spectrum[:0], 1.0
    spectrum /= spectrum[rank:].mean()
    return scores[:, :rank], np.maximum(spectrum[:rank] - 1, 1e-3), float(spectrum.mean())
