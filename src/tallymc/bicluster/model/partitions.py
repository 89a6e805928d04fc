"""Partitions as label vectors: their prior, their numbering, and comparing two of them."""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from scipy.special import gammaln

from tallymc.arrays import FloatArray, IntArray
from tallymc.bicluster.preprocessing.mismatches import mismatch_rates
from tallymc.errors import InputError, name_some

UNMATCHED = -1
MOST_DRAWS = 30_000
DEFAULT_PRIOR = {"discount": 0.5, "concentration": -0.25}


class PartitionPrior(NamedTuple):
    """log p(R) = by_count[k] + the sum over clusters of by_size[size]."""

    by_count: FloatArray
    by_size: FloatArray

    def log_probability(self, labels: IntArray) -> float:
        sizes = np.bincount(labels)
        return float(self.by_count[len(sizes)] + self.by_size[sizes].sum())

    @property
    def most_clusters(self) -> int:
        return int(np.flatnonzero(np.isfinite(self.by_count))[-1])


def check_ewens_pitman(discount: float, concentration: float) -> None:
    if discount < 0:
        limit = -concentration / discount
        valid = 0.5 < limit < np.inf and math.isclose(limit, round(limit))
    else:
        valid = discount < 1 and -discount < concentration < np.inf
    if not valid:
        raise InputError(
            f"discount={discount} with concentration={concentration} is no Ewens-Pitman prior. It "
            "needs 0 <= discount < 1 and concentration > -discount, or else discount < 0 and "
            "concentration = -K * discount, where K is the largest number of clusters."
        )


def opening_weight(k: Any, discount: float, concentration: float) -> FloatArray:
    """Weight of opening a cluster beside k others, where joining one has its size - discount."""
    weight = concentration + k * discount
    # With a negative discount the weight falls to zero at K, give or take rounding.
    return np.where(weight > max(0, -discount / 2), weight, 0.0)


def seating(sizes: IntArray, discount: float, concentration: float) -> FloatArray:
    """Probabilities that one more row joins each of the clusters, or opens a new one."""
    weight = np.append(sizes - discount, opening_weight(len(sizes), discount, concentration))
    return weight / weight.sum()


def ewens_pitman(n_rows: int, discount: float, concentration: float) -> PartitionPrior:
    check_ewens_pitman(discount, concentration)
    counts = np.arange(1, n_rows + 1)
    with np.errstate(divide="ignore"):
        openings = np.log(opening_weight(counts[:-1], discount, concentration)).cumsum()
    normaliser = gammaln(concentration + 1) - gammaln(concentration + n_rows)
    return PartitionPrior(
        np.concatenate([[-np.inf, 0], openings]) + normaliser,
        np.append(0, gammaln(counts - discount) - gammaln(1 - discount)),
    )


def in_order_of_appearance(labels: IntArray) -> IntArray:
    """The one numbering that all equal partitions share: row 0 is in cluster 0, and so on."""
    return pd.factorize(labels)[0]


def largest_first(labels: IntArray) -> IntArray:
    labels = in_order_of_appearance(labels)
    return np.argsort(-np.bincount(labels), kind="stable").argsort()[labels]


def as_partition(labels: Any, rows: pd.Index) -> IntArray:
    """A user's labels as 0..k-1. Labels with row names are matched by name, others by position."""
    if isinstance(labels, dict):
        labels = pd.Series(labels)
    unnamed = not isinstance(labels, pd.Series) or (
        isinstance(labels.index, pd.RangeIndex) and rows.dtype.kind != "i"
    )
    if not unnamed:
        names = labels.index.astype(str)
        if names.has_duplicates:
            raise InputError(f"The partition repeats rows {name_some(names[names.duplicated()])}.")
        labels = labels.set_axis(names).reindex(rows.astype(str))
    if np.shape(labels) != (len(rows),):
        raise InputError(f"The partition has shape {np.shape(labels)}, for {len(rows)} rows.")
    numbered = pd.factorize(np.asarray(labels, dtype=object))[0]
    if (numbered < 0).any():
        raise InputError(f"The partition gives no cluster to rows {name_some(rows[numbered < 0])}.")
    return numbered


def distinct_rows(*arrays: np.ndarray) -> tuple[IntArray, IntArray]:
    """The first of each set of rows that are equal in all the arrays, and each row's set."""
    keys = [b"".join(row.tobytes() for row in rows) for rows in zip(*arrays, strict=True)]
    number = pd.factorize(np.array(keys, object))[0]
    return np.unique(number, return_index=True)[1], number


def overlap(first: IntArray, second: IntArray) -> IntArray:
    """(first's cluster, second's cluster) number of rows in both."""
    shape = int(first.max()) + 1, int(second.max()) + 1
    cells = first.astype(np.int64) * shape[1] + second
    return np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)


def match_clusters(labels: IntArray, reference: IntArray) -> IntArray:
    """The reference cluster that each cluster stands for, one to one, or `UNMATCHED`."""
    shared = overlap(labels, reference)
    own, other = linear_sum_assignment(shared, maximize=True)
    match = np.full(len(shared), UNMATCHED)
    match[own] = np.where(shared[own, other] > 0, other, UNMATCHED)
    return match


def coclustering(partitions: IntArray) -> FloatArray:
    """(row, row) share of the (draw, row) partitions that put two rows together."""
    partitions = partitions[:: -(-len(partitions) // MOST_DRAWS)]
    # Rows that never part are compared once.
    firsts, group = distinct_rows(partitions.T)
    history = partitions.T[firsts].copy()
    rates = np.empty((len(history), len(history)), np.float32)
    mismatch_rates(history, history, rates)
    return (1 - rates)[np.ix_(group, group)]
