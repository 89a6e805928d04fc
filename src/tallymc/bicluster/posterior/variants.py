"""Rows as their departures from a typical row, which makes counts and distances cheap.

Sequences differ from one another at few sites, so the work follows those and not the table's size.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from tallymc.arrays import FloatArray, IntArray
from tallymc.bicluster.preprocessing.encoding import MISSING, Encoding, batches

# Columns fuller than this are multiplied as dense matrices, which is then the quicker way.
DENSE_SHARE = 0.04
TYPICAL_ROWS = 63


@dataclass(frozen=True, eq=False)
class Variants:
    """Some rows of a table, or new rows coded as that table is.

    Attributes
    ----------
    typical : ndarray of shape (n_sites,)
        A common code at each site. The choice affects speed, and no result.
    carried : sparse array of shape (n_rows, n_columns)
        Ones at the encoding's columns that a row has, other than typical ones.
    departs : sparse array of shape (n_rows, n_sites)
        Ones where a row has another value than the typical one, or none.
    missing : sparse array of shape (n_rows, n_sites)
    position : ndarray of shape (n_rows,)
        Each row's place among the codes that it was taken from.
    """

    encoding: Encoding
    typical: IntArray
    carried: sparse.csr_array
    departs: sparse.csr_array
    missing: sparse.csr_array
    position: IntArray

    @classmethod
    def of(cls, encoding: Encoding, codes: IntArray | None = None) -> Self:
        """The table's own rows, or other (row, site) codes."""
        sample = encoding.codes[:: -(-len(encoding.rows) // TYPICAL_ROWS)]
        # A value that most rows have is their median.
        typical = np.sort(sample, axis=0)[len(sample) // 2]
        unseen = np.flatnonzero(typical == MISSING)
        typical[unseen] = encoding.codes[:, unseen].max(axis=0).clip(0)

        codes = encoding.codes if codes is None else codes
        n_sites, width = len(typical), len(encoding.values)
        keys = np.append(encoding.column_site * width + encoding.column_value, n_sites * width)
        parts = []
        for batch in batches(*codes.shape):
            cells = codes[batch]
            position = np.flatnonzero(cells != typical)
            (row, site), code = np.divmod(position, n_sites), cells.ravel()[position]
            column = keys.searchsorted(key := site * width + code)
            known, absent = (code >= 0) & (keys[column] == key), code == MISSING
            parts.append(
                (
                    _ones_at(row[known], column[known], (len(cells), len(keys) - 1)),
                    _ones_at(row, site, cells.shape),
                    _ones_at(row[absent], site[absent], cells.shape),
                )
            )
        carried, departs, missing = (sparse.vstack(p, "csr") for p in zip(*parts, strict=True))
        return cls(encoding, typical, carried, departs, missing, np.arange(len(codes)))

    def __len__(self) -> int:
        return int(self.carried.shape[0])

    def __getitem__(self, rows: IntArray | slice) -> Self:
        arrays = {
            name: getattr(self, name) for name in ("carried", "departs", "missing", "position")
        }
        return replace(self, **{name: array[rows] for name, array in arrays.items()})

    @property
    def typical_columns(self) -> IntArray:
        """The column of the typical value, for each site that varies."""
        encoding = self.encoding
        return np.flatnonzero(encoding.column_value == self.typical[encoding.column_site])

    def count(self, groups: IntArray, n_groups: int = 0) -> tuple[FloatArray, FloatArray]:
        """(group, column) rows that have the column's value, and rows that have any at its site."""
        shape = max(n_groups, int(groups.max()) + 1), len(groups)
        member = sparse.csr_array(
            (np.ones(len(groups), np.float32), (groups, np.arange(len(groups)))), shape
        )
        sizes = member.sum(axis=1)[:, None]
        having, sites = (member @ self.carried).toarray(), self.encoding.column_site
        typical = self.typical_columns
        having[:, typical] = sizes - (member @ self.departs).toarray()[:, sites[typical]]
        return having, sizes - (member @ self.missing).toarray()[:, sites]

    def consensus(self, groups: IntArray) -> IntArray:
        """(group, site) the commonest code, or `MISSING` where no row has one."""
        encoding, (having, _) = self.encoding, self.count(groups)
        # A count and its code are packed into one number, so that one maximum finds both.
        width = len(encoding.values)
        packed = having.astype(np.int64) * width + encoding.column_value
        count, code = np.divmod(np.maximum.reduceat(packed, encoding.site_starts, axis=1), width)
        codes = np.tile(np.where(encoding.n_values, self.typical, MISSING), (len(having), 1))
        codes[:, encoding.n_values > 1] = np.where(count > 0, code, MISSING)
        return codes

    def compare(self, others: Self) -> tuple[FloatArray, FloatArray]:
        """(row, other) sites at which two rows differ, and sites at which both have a value."""
        absent, their_absent = (np.diff(v.missing.indptr).astype("f4") for v in (self, others))
        departs, their_departs = (np.diff(v.departs.indptr).astype("f4") for v in (self, others))
        both_absent = _in_common(self.missing, others.missing)
        differing = (departs - absent)[:, None] + (their_departs - their_absent) + both_absent
        differing -= _in_common(self.departs, others.departs)
        differing -= _in_common(self.carried, others.carried)
        return differing, both_absent + (len(self.typical) - absent)[:, None] - their_absent

    def distances(self, others: Self) -> FloatArray:
        """(row, other) share of differing sites among those that both have, or NaN if none."""
        differing, compared = self.compare(others)
        with np.errstate(invalid="ignore"):
            return differing / compared


def _ones_at(row: IntArray, column: IntArray, shape: tuple[int, ...]) -> sparse.csr_array:
    starts = row.searchsorted(np.arange(shape[0] + 1)).astype(np.int32)
    return sparse.csr_array((np.ones(len(row), np.float32), column.astype(np.int32), starts), shape)


def _in_common(first: sparse.csr_array, second: sparse.csr_array) -> FloatArray:
    """first @ second.T"""
    total = np.zeros((first.shape[0], second.shape[0]), np.float32)
    if not (first.nnz and second.nnz):
        return total
    one, other = (np.bincount(m.indices, minlength=m.shape[1]) for m in (first, second))
    share = one * other / total.size
    dense = np.flatnonzero(share > DENSE_SHARE**2)
    for batch in batches(len(dense), sum(total.shape) // 4):
        total += first[:, dense[batch]].toarray() @ second[:, dense[batch]].toarray().T
    rare = np.flatnonzero((share > 0) & (share <= DENSE_SHARE**2))
    if len(rare):
        total += (first[:, rare] @ second[:, rare].T).toarray()
    return total
