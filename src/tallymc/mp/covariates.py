"""Columns such as batch or age, coded as numbers by a rule that training fixes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tallymc.arrays import FloatArray
from tallymc.errors import InputError, name_some


@dataclass(frozen=True)
class Covariates:
    """Each term is {"column", "levels"} for categories or {"column", "mean", "sd"} for numbers.

    The first level is the baseline. A level that training did not have is refused, since nothing
    is known of its effect.
    """

    terms: list[dict[str, Any]]

    @classmethod
    def learn(cls, frame: pd.DataFrame) -> "Covariates":
        return cls(
            [
                {"column": name, "mean": float(column.mean()), "sd": float(column.std()) or 1.0}
                if column.dtype.kind in "iuf"
                else {"column": name, "levels": sorted(column.dropna().astype(str).unique())}
                for name, column in frame.items()
            ]
        )

    @property
    def names(self) -> np.ndarray:
        names = [
            f"{term['column']}{suffix}"
            for term in self.terms
            for suffix in (
                [f"={level}" for level in term["levels"][1:]] if "levels" in term else [""]
            )
        ]
        return np.array(names, dtype=object)

    def code(self, frame: pd.DataFrame) -> FloatArray:
        """The design, (sample, covariate)."""
        parts = (_code(term, frame[term["column"]]) for term in self.terms)
        return np.hstack([np.zeros((len(frame), 0)), *parts])


def _code(term: dict[str, Any], column: pd.Series) -> FloatArray:
    if "levels" in term:
        text = column.astype(str).to_numpy(object)
        unusable = ~pd.Index(text).isin(term["levels"])
        expected = f"one of the training levels {name_some(term['levels'])}"
        coded = text[:, None] == np.array(term["levels"][1:], dtype=object)
    else:
        numbers = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
        unusable, expected = ~np.isfinite(numbers), "a number"
        coded = (numbers[:, None] - term["mean"]) / term["sd"]
    if unusable.any():
        raise InputError(
            f"Sample {name_some(column.index[unusable])} has "
            f"{name_some(column[unusable].unique())} in column {name_some([column.name])}, "
            f"which must be {expected}."
        )
    return coded.astype(float)
