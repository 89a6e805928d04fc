"""Rules that turn probabilities into calls: with costs, at a threshold, or leaving some open."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from tallymc.arrays import FloatArray, IntArray
from tallymc.errors import InputError, name_some

UNDECIDED = "undecided"


@dataclass(frozen=True)
class Decision:
    """By default, the most probable class. At most one of the fields after `positive` is set.

    Attributes
    ----------
    positive : int or None
        The position of the class that `thresholds` apply to.
    thresholds : (float, float) or None
        From the second up the call is `positive`, and below the first it is the best of the rest.
    costs : ndarray of shape (n_classes, n_classes) or None
        By true class and call.
    undecided : float or None
        The largest chance of being wrong at which a call is still made.
    """

    positive: int | None = None
    thresholds: tuple[float, float] | None = None
    costs: FloatArray | None = None
    undecided: float | None = None

    @property
    def is_default(self) -> bool:
        return self.thresholds is None and self.costs is None and self.undecided is None

    @property
    def can_abstain(self) -> bool:
        low, high = self.thresholds or (0, 0)
        return self.undecided is not None or low < high

    def calls(self, probability: FloatArray) -> IntArray:
        """Positions among the classes on the last axis. One past the last class is undecided."""
        undecided = probability.shape[-1]
        if self.costs is not None:
            return (probability @ self.costs).argmin(axis=-1)
        if self.thresholds is not None and self.positive is not None:
            chance, (low, high) = probability[..., self.positive], self.thresholds
            others = np.where(np.arange(undecided) == self.positive, -1, probability)
            return np.where(
                chance >= high,
                self.positive,
                np.where(chance < low, others.argmax(axis=-1), undecided),
            )
        is_open = 1 - probability.max(axis=-1) > (1 if self.undecided is None else self.undecided)
        return np.where(is_open, undecided, probability.argmax(axis=-1))


def decision_of(
    labels: np.ndarray, positive: int | None, threshold: Any, costs: Any, undecided: Any
) -> Decision:
    """Check a user's arguments."""
    decision = Decision(
        positive,
        None if threshold is None else _thresholds(threshold),
        None if costs is None else _cost_matrix(labels, costs),
        None if undecided is None else proportion("undecided", undecided),
    )
    if decision.can_abstain and UNDECIDED in labels.tolist():
        raise InputError(f"A class is named {UNDECIDED!r}, as open calls are. Rename it.")
    return decision


def proportion(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < 1:
        raise InputError(f"{name} must be a number between 0 and 1, such as 0.1, not {value!r}.")
    return float(value)


def class_position(labels: np.ndarray, label: Any, name: str = "positive") -> int:
    """A class by its label, or by that label's text, as a command line gives it."""
    for spelt, wanted in ((labels.tolist(), label), (labels.astype(str).tolist(), str(label))):
        if np.ndim(label) == 0 and wanted in spelt:
            return spelt.index(wanted)
    raise InputError(f"{name} must be one of the classes {name_some(labels, 20)}, not {label!r}.")


def _thresholds(threshold: Any) -> tuple[float, float]:
    ends = np.atleast_1d(threshold)
    is_numeric = ends.dtype.kind in "iuf" and ends.shape in ((1,), (2,))
    if not (is_numeric and 0 <= ends[0] <= ends[-1] <= 1):
        raise InputError(
            "threshold must be a probability, or a lower and a higher one with undecided calls "
            f"between them, not {threshold!r}."
        )
    return float(ends[0]), float(ends[-1])


def _cost_matrix(labels: np.ndarray, costs: Any) -> FloatArray:
    def positions(names: Any) -> list[int]:
        return [class_position(labels, name, "Each name in costs") for name in names]

    matrix = 1 - np.eye(len(labels))
    if isinstance(costs, pd.DataFrame):
        given = costs.apply(pd.to_numeric, errors="coerce").to_numpy(float)
        matrix[np.ix_(positions(costs.index), positions(costs.columns))] = given
    elif isinstance(costs, Mapping | pd.Series):
        by_class = pd.to_numeric(pd.Series(dict(costs)), errors="coerce")
        matrix[positions(by_class.index)] *= by_class.to_numpy(float)[:, None]
    else:
        raise InputError(
            "costs must be a dictionary with the cost of missing each class, or a DataFrame with "
            f"true classes in rows and calls in columns, not {costs!r}."
        )
    excess = matrix - np.diag(matrix)[:, None]
    if not (np.isfinite(excess).all() and (excess >= 0).all() and excess.any(axis=1).all()):
        raise InputError("costs must be numbers, and higher for a wrong call than for a right one.")
    return matrix
