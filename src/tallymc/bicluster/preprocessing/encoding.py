"""A table of categories as small integers, and the 0/1 columns that the model sees."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from tallymc.arrays import IntArray
from tallymc.errors import InputError, name_some
from tallymc.io.alignments import column_arrays, shared_codes
from tallymc.io.files import check_size

MISSING = -1
UNSEEN = -2
MAX_VALUES_AT_A_SITE = 1_000
# A site with more fractional numbers than this holds measurements; half points on a scale do not.
MOST_FRACTIONS = 10
FRACTION = re.compile(r"[-+]?(\d*[.,]\d*[1-9]\d*(e[-+]?\d+)?|\d+e-\d+)", re.IGNORECASE)
CELLS_AT_A_TIME = 2**23


@dataclass(frozen=True, eq=False)
class Encoding:
    """A table of categories. Each value at a site with two or more of them is one column.

    Attributes
    ----------
    codes : (row, site) positions in `values`, or `MISSING`.
    rows, sites : the table's names.
    values : every value in the table, as text, sorted.
    """

    codes: IntArray
    rows: pd.Index
    sites: pd.Index
    values: pd.Index

    @cached_property
    def _found(self) -> tuple[IntArray, IntArray]:
        """Site and value of each distinct observed cell, ordered by site."""
        seen = np.zeros((len(self.sites), len(self.values) + 1), bool)
        for rows in batches(*self.codes.shape):
            seen[np.arange(len(self.sites)), self.codes[rows]] = True
        site, value = np.nonzero(seen[:, :MISSING])
        return site, value

    @cached_property
    def n_values(self) -> IntArray:
        """(site,) number of distinct observed values."""
        return np.bincount(self._found[0], minlength=len(self.sites))

    @cached_property
    def column_site(self) -> IntArray:
        """(column,) position of each column's site."""
        site = self._found[0]
        return site[self.n_values[site] > 1]

    @cached_property
    def column_value(self) -> IntArray:
        """(column,) code of each column's value."""
        site, value = self._found
        return value[self.n_values[site] > 1].astype(self.codes.dtype)

    @cached_property
    def site_starts(self) -> IntArray:
        """First column of each site that has columns."""
        return np.flatnonzero(np.diff(self.column_site, prepend=-1))

    @property
    def columns(self) -> pd.MultiIndex:
        return pd.MultiIndex.from_arrays(
            [self.sites[self.column_site], self.values[self.column_value]], names=["site", "value"]
        )

    def dropped_sites(self) -> pd.Series:
        """Why each site without columns has none."""
        dropped = self.n_values < 2
        reason = np.where(self.n_values[dropped] == 1, "constant", "all missing")
        return pd.Series(reason, index=self.sites[dropped].rename("site"), name="reason", dtype=str)

    def refuse_measurements(self) -> None:
        """Continuous values would each be a category of their own, with nothing between them."""
        site, value = self._found
        is_fraction = np.array([bool(FRACTION.fullmatch(text)) for text in self.values], bool)
        n_fractions = np.bincount(site[is_fraction[value]], minlength=len(self.sites))
        limit = np.clip(len(self.rows) // 2, 4, MOST_FRACTIONS)
        if (n_fractions > limit).any():
            raise InputError(
                f"Sites {name_some(self.sites[n_fractions > limit])} hold continuous measurements "
                "and not categories. Drop them, or bin them, for instance with pandas.qcut."
            )

    def recode(self, table: Any) -> tuple[IntArray, pd.Index]:
        """Codes (row, site) and names of new rows. A value that is new to the table is `UNSEEN`."""
        new = encode(table)
        if not isinstance(table, pd.DataFrame):
            if len(new.sites) != len(self.sites):
                raise InputError(f"The rows have {len(new.sites)} sites, not {len(self.sites)}.")
            position = np.arange(len(self.sites))
        else:
            position = new.sites.astype(str).get_indexer(self.sites.astype(str))
            if (position < 0).any():
                raise InputError(f"The rows lack sites {name_some(self.sites[position < 0])}.")
            if len(new.sites) > len(self.sites) and self.sites.dtype.kind == "i":
                raise InputError(
                    f"The rows have {len(new.sites)} numbered sites and the fit has "
                    f"{len(self.sites)}. Align them to the fitted alignment, keeping its length."
                )
        known = self.values.get_indexer(new.values)
        lookup = np.append(np.where(known < 0, UNSEEN, known), MISSING).astype(self.codes.dtype)
        return lookup[new.codes[:, position]], new.rows


def encode(table: Any) -> Encoding:
    """Encode a DataFrame or 2-D array. NA, None, NaN and the empty text are missing."""
    if isinstance(table, Encoding):
        return table
    frame = _as_frame(table)
    number_of: dict[str, int] = {"": MISSING}

    def number(values: Any) -> IntArray:
        numbers = [number_of.setdefault(_as_text(value), len(number_of) - 1) for value in values]
        return np.array([*numbers, MISSING], smallest_integer(len(number_of)))

    # An alignment's sites share their categories, and so can be numbered at once.
    shared, by_site = shared_codes(frame), []
    if shared and len(shared[1]) > MAX_VALUES_AT_A_SITE:
        shared = None
    for site, cells in () if shared else zip(frame.columns, column_arrays(frame), strict=True):
        if isinstance(cells, pd.Categorical):
            codes, values = cells.codes, cells.categories
        else:
            codes, values = pd.factorize(cells)
        lookup = number(values)
        if len(lookup) > MAX_VALUES_AT_A_SITE and np.unique(codes).size > MAX_VALUES_AT_A_SITE:
            raise InputError(
                f"Site {str(site)!r} has more than {MAX_VALUES_AT_A_SITE:,} distinct values, so it "
                "holds names or measurements and not categories. Drop it, or bin it."
            )
        by_site.append(lookup[codes])

    lookup = number(shared[1] if shared else [])
    values = pd.Index(list(number_of)[1:], dtype=str)
    rank = np.append(values.argsort().argsort(), MISSING).astype(smallest_integer(len(values)))
    if shared is None:
        codes = np.ascontiguousarray(rank[np.array(by_site)].T)
    else:
        in_order = np.array_equal(rank[lookup[:-1]], np.arange(len(values)))
        codes = shared[0].astype(rank.dtype, copy=False) if in_order else rank[lookup][shared[0]]
    return Encoding(
        codes, _names(frame.index, "row"), _names(frame.columns, "site"), values.sort_values()
    )


def smallest_integer(largest: int) -> np.dtype:
    """The narrowest signed type that holds 0 to `largest`."""
    return np.min_scalar_type(-largest - 1)


def batches(n_rows: int, width: int) -> list[slice]:
    """Runs of rows whose temporary arrays stay small."""
    step = max(1, CELLS_AT_A_TIME // max(width, 1))
    return [slice(start, start + step) for start in range(0, n_rows, step)]


def _as_frame(table: Any) -> pd.DataFrame:
    if len(getattr(table, "shape", ())) == 2:
        check_size(table.shape[0], table.shape[1], "The table")
    if issparse(table):
        table = table.toarray()
    if not isinstance(table, pd.DataFrame):
        cells = table if isinstance(table, np.ndarray) else np.array(table, dtype=object)
        if cells.ndim != 2:
            raise InputError(
                "The table must be a DataFrame or a 2-D array of rows by sites, with rows of one "
                "length. To use a file, read it with read_alignment or read_categories."
            )
        table = pd.DataFrame(cells, columns=range(1, cells.shape[1] + 1), copy=False)
    if table.empty:
        raise InputError(f"The table has {table.shape[0]} rows and {table.shape[1]} sites.")
    return table


def _as_text(value: Any) -> str:
    # One NaN turns a pandas column of integers into floats, and 1.0 must still equal 1.
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    return value.decode() if isinstance(value, bytes) else str(value)


def _names(index: pd.Index, kind: str) -> pd.Index:
    """Integers or text, which is what a saved fit can hold."""
    whole = index.dtype.kind in "iu"
    names = pd.Index(index.to_numpy(np.int64) if whole else [str(name) for name in index])
    if names.has_duplicates:
        repeated = names[names.duplicated()].unique()
        raise InputError(f"These {kind} names occur more than once: {name_some(repeated)}.")
    return names
