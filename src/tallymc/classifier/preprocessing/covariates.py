"""Columns of a table, such as batch and age, as a numeric design."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tallymc.arrays import BoolArray, FloatArray, IntArray
from tallymc.errors import InputError, name_some


class Spread(NamedTuple):
    """How far samples' unknown covariates may lie from the training mean.

    Each field has shape (n_directions, n_covariates), and is a square root of a covariance.

    Attributes
    ----------
    known : ndarray
        Among the values that training had, which move genes as their effects say.
    novel : ndarray
        Among the factors' levels. A new level moves each gene by as much, but in its own way.
    """

    known: FloatArray
    novel: FloatArray

    def variance(self, effect: FloatArray) -> FloatArray:
        """What a new level adds to each gene's variance, given (..., covariate, gene) effects."""
        between = np.sum((self.novel @ effect) ** 2, axis=-2)
        # A few levels say little about one gene, so it borrows from the rest.
        return (between + np.median(between, axis=-1, keepdims=True)) / 2


@dataclass(frozen=True)
class Covariates:
    """Each term is {"column", "levels"} for a factor or {"column", "mean", "sd"} for a number.

    A factor's first level is the baseline.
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
        names = [f"{term['column']}{suffix}" for term in self.terms for suffix in _suffixes(term)]
        return np.array(names, dtype=object)

    @property
    def owners(self) -> IntArray:
        """(covariate,) the position of the term that each column of the design belongs to."""
        widths = np.array([len(_suffixes(term)) for term in self.terms], dtype=int)
        return np.repeat(np.arange(len(widths)), widths)

    @property
    def factors(self) -> list[int]:
        """The positions of the terms that are factors of two or more levels."""
        return [i for i, term in enumerate(self.terms) if len(term.get("levels", ())) > 1]

    def levels_of(self, design: FloatArray, term: int) -> IntArray:
        """(sample,) positions among a factor's levels."""
        indicators = design[:, self.owners == term]
        return np.rint(indicators @ np.arange(1, indicators.shape[1] + 1)).astype(int)

    def code(self, frame: pd.DataFrame) -> tuple[FloatArray, BoolArray]:
        """The design, and (sample, term) where a value is blank or a level is new."""
        parts = [_code(term, frame[term["column"]]) for term in self.terms]
        design = np.hstack([np.zeros((len(frame), 0)), *(coded for coded, _ in parts)])
        unknown = np.array([unknown for _, unknown in parts], dtype=bool)
        return design, unknown.reshape(len(parts), len(frame)).T

    def spread(self, covariance: FloatArray, unknown: BoolArray) -> Spread:
        """For samples whose (term,) values are unknown, from the training design's covariance."""

        def root(columns: BoolArray) -> FloatArray:
            values, vectors = np.linalg.eigh(covariance * np.outer(columns, columns))
            return (vectors * np.sqrt(np.abs(values))).T[values > 1e-9]

        columns = unknown[self.owners]
        return Spread(root(columns), root(columns & np.isin(self.owners, self.factors)))


def _suffixes(term: dict[str, Any]) -> list[str]:
    return [f"={level}" for level in term["levels"][1:]] if "levels" in term else [""]


def _code(term: dict[str, Any], column: pd.Series) -> tuple[FloatArray, BoolArray]:
    if "levels" in term:
        text = column.astype(str).to_numpy(object)
        coded = text[:, None] == np.array(term["levels"][1:], dtype=object)
        return coded.astype(float), ~pd.Index(text).isin(term["levels"])
    numbers = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
    blank = column.isna().to_numpy()
    if (unusable := ~np.isfinite(numbers) & ~blank).any():
        raise InputError(
            f"Sample {name_some(column.index[unusable])} has "
            f"{name_some(column[unusable].unique())} in column {name_some([column.name])}, "
            "which must be a number."
        )
    return (numbers[:, None] - term["mean"]) / term["sd"], blank
