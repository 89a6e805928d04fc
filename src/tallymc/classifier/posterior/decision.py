"""From class densities and class priors to probabilities, and the chance of a wrong call."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import softmax

from tallymc.arrays import FloatArray
from tallymc.classifier.preprocessing.data import TrainingData
from tallymc.errors import InputError, name_some


class ClassPrior(NamedTuple):
    """The posterior of the class probabilities: a Dirichlet, or a point if they were given."""

    mean: FloatArray
    concentration: float  # The Dirichlet's total; infinite for a point.

    @classmethod
    def of(cls, data: TrainingData, given: Any, pseudo_counts: FloatArray) -> "ClassPrior":
        if given is None:
            counts = data.class_sizes + pseudo_counts
            return cls(counts / counts.sum(), float(counts.sum()))
        return cls(checked_shares(given, data.labels), np.inf)

    def draw(self, size: int, rng: np.random.Generator) -> FloatArray:
        if np.isinf(self.concentration):
            return np.tile(self.mean, (size, 1))
        return rng.dirichlet(self.concentration * self.mean, size)


def checked_shares(given: Any, labels: np.ndarray) -> FloatArray:
    """(class,) probabilities from a user's dictionary of them."""
    if not isinstance(given, Mapping | pd.Series) or set(given.keys()) != set(labels):
        raise InputError(
            "class_prior must be a dictionary with a probability for each of "
            f"{name_some(labels, 20)} and nothing else, not {given!r}."
        )
    shares = np.array([given[label] for label in labels], dtype=float)
    if not ((shares > 0).all() and abs(shares.sum() - 1) < 0.015):
        raise InputError(f"class_prior must be positive and sum to 1, not {shares.tolist()}.")
    return shares / shares.sum()


def class_probabilities(log_density: FloatArray, class_prior: FloatArray) -> FloatArray:
    """(sample, class) probabilities, from (sample, class) log densities and (class,) priors."""
    return softmax(log_density + np.log(class_prior), axis=1)


def conditional_error(probability: FloatArray) -> FloatArray:
    """(sample,) the chance that the most probable class is the wrong one."""
    # 1 - max would round small errors to zero.
    return np.sort(probability, axis=1)[:, :-1].sum(axis=1)
