"""Clinical variables that help predict the class, such as age or a score.

They give each sample a class prior of its own, by logistic regression with a weak normal prior. The
folds say how far to trust that, and how much of it the genes have said already.
"""

from typing import NamedTuple

import numpy as np
import xarray as xr

from tallymc.arrays import FloatArray, IntArray
from tallymc.classifier.preprocessing.data import TrainingData
from tallymc.classifier.validation.folds import ALWAYS_TRAINING
from tallymc.classifier.validation.margins import HeldOut, calibration

# The prior standard deviation of the log odds that all the variables give together.
_PRIOR_SD = 2.5
# The correlation between the two sources is shrunk as if this many samples had shown none.
_UNCORRELATED_SAMPLES = 10
_LEAST_WEIGHT = 0.05


class ClinicalTerm(NamedTuple):
    """What a sample's clinical values add to the log densities of its counts.

    Attributes
    ----------
    centre : ndarray of shape (n_columns,)
        The training mean, which stands in for a missing value.
    slopes : ndarray of shape (n_columns, n_classes)
    intercept : ndarray of shape (n_classes,)
    """

    centre: FloatArray
    slopes: FloatArray
    intercept: FloatArray

    def __call__(self, values: FloatArray) -> FloatArray:
        """(sample, class), which is zero for a sample without any value."""
        known = ~np.isnan(values).all(axis=1, keepdims=True)
        return np.nan_to_num(values - self.centre) @ self.slopes + known * self.intercept

    def to_variables(self) -> dict[str, tuple]:
        return {
            "clinical_centre": ("clinical", self.centre),
            "clinical_slopes": (("clinical", "label"), self.slopes),
            "clinical_intercept": ("label", self.intercept),
        }

    @classmethod
    def of(cls, idata: xr.DataTree) -> "ClinicalTerm":
        return cls(*(idata["folds"][f"clinical_{name}"].to_numpy() for name in cls._fields))


def _regression(values: FloatArray, label_index: IntArray) -> ClinicalTerm:
    """With the classes weighed equally, so that the log odds are a likelihood ratio."""
    # Predicting needs only the coefficients, and would wait for this import.
    from sklearn.linear_model import LogisticRegression

    centre = np.nansum(values, axis=0) / np.maximum(np.sum(~np.isnan(values), axis=0), 1)
    # The default penalty is a standard normal prior, which scaling the values widens.
    sd, model = _PRIOR_SD / np.sqrt(values.shape[1]), LogisticRegression(class_weight="balanced")
    model.fit(sd * np.nan_to_num(values - centre), label_index)
    slopes, intercept = sd * model.coef_.T, model.intercept_
    if len(intercept) == 1:
        slopes, intercept = slopes * [-0.5, 0.5], intercept * [-0.5, 0.5]
    return ClinicalTerm(centre, slopes, intercept)


def combine(
    table: TrainingData, folds: IntArray, log_density: FloatArray, weights: FloatArray
) -> tuple[ClinicalTerm, FloatArray]:
    """The term for new samples, and what it adds to each held-out sample's `log_density`."""
    values, labels = table.clinical, table.label_index
    assert values is not None
    held_out = np.zeros_like(log_density)
    for fold in np.unique(folds[folds != ALWAYS_TRAINING]):
        own = folds == fold
        held_out[own] = _regression(values[~own], labels[~own])(values[own])
    kept = (weights > 0) & (folds != ALWAYS_TRAINING)
    sources = (HeldOut(one[kept], labels[kept], weights[kept]) for one in (log_density, held_out))
    scale = _relative_weight(*sources) if kept.any() else 1.0
    centre, slopes, intercept = _regression(values, labels)
    return ClinicalTerm(centre, scale * slopes, scale * intercept), scale * held_out


def _relative_weight(genes: HeldOut, clinical: HeldOut) -> float:
    """The multiple of the clinical log odds to add to those of the genes.

    Calibrated log odds of independent sources add up. Where the two are correlated within classes,
    each is discounted as in linear discriminant analysis, whose distances are their spreads.
    """
    factors = np.array([np.median(calibration(held)[0]) for held in (genes, clinical)])
    residuals = []
    for factor, held in zip(factors, (genes, clinical), strict=True):
        odds = factor * (held.log_density - held.log_density.mean(axis=1, keepdims=True))
        members = np.eye(held.n_classes)[held.label_index]
        residuals.append((odds - members @ np.linalg.lstsq(members, odds)[0]).ravel())
    spread = np.linalg.norm(residuals, axis=1) + 1e-12
    size = np.sum(genes.weights)
    correlation = max(residuals[0] @ residuals[1], 0) / spread.prod()
    correlation *= size / (size + _UNCORRELATED_SAMPLES)
    weights = factors * np.maximum(1 - correlation * spread[::-1] / spread, _LEAST_WEIGHT)
    return float(weights[1] / weights[0])
