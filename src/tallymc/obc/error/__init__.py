"""The error of a classifier as a posterior quantity."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from tallymc.arrays import FloatArray
from tallymc.errors import InputError


@dataclass(frozen=True, repr=False)
class ErrorEstimate:
    """The posterior of a classifier's error rate on new samples.

    Attributes
    ----------
    draws : (draw,) error rates, cleared of the noise of simulating them.
    by_class : the chance that a sample of each class is misclassified.
    class_prior : the class probabilities that weigh `by_class` into `mean`.
    mcse : the Monte Carlo standard error of `mean`.
    method : how the estimate was made, in words.
    """

    draws: FloatArray
    by_class: pd.Series
    class_prior: pd.Series
    mcse: float
    method: str

    @property
    def mean(self) -> float:
        """The minimum mean squared error (MMSE) estimate."""
        return float(self.draws.mean())

    @property
    def rmse(self) -> float:
        """The root mean squared deviation of `mean` from the true error, given the data."""
        return float(self.draws.std())

    @property
    def share_by_class(self) -> pd.Series:
        """The part of the error that each class contributes; these sum to `mean`."""
        return (self.by_class * self.class_prior).rename("share")

    def interval(self, probability: float = 0.9) -> tuple[float, float]:
        """An equal-tailed credible interval."""
        if not 0 < probability < 1:
            raise InputError(f"An interval's probability lies between 0 and 1, not {probability}.")
        lower, upper = np.quantile(self.draws, [(1 - probability) / 2, (1 + probability) / 2])
        return float(lower), float(upper)

    def __repr__(self) -> str:
        lower, upper = self.interval()
        return (
            f"ErrorEstimate(mean={self.mean:.3f}, rmse={self.rmse:.3f}, "
            f"90% interval {lower:.3f} to {upper:.3f})"
        )
