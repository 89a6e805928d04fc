"""Finding samples that repeat one another, from their counts alone.

Copies, lanes and split reads differ by little more than Poisson noise. A second library of the
same specimen differs by much more, but shares the part of its expression that no other sample has.
"""

import numpy as np
import pandas as pd
from scipy import sparse

from tallymc.arrays import BoolArray, FloatArray, IntArray

_FEWEST_GENES, _MOST_GENES, _WELL_COUNTED = 50, 2000, 5
# Rows with fewer counted genes can be equal by chance.
_FEWEST_FOR_COPIES = 10
# Squared distances beyond Poisson noise, as shares of the usual one within a class.
_SAME_LIBRARY, _SAME_SPECIMEN = 0.08, 0.6
# Unrelated samples reach a correlation of 0.5 now and then, but many at once do not. Each row is a
# correlation, and the number and the share of the samples that must have a partner above it.
_THRESHOLDS = (0.35, 8, 0.55), (0.5, 6, 0.15), (0.7, 2, 0)
# Where most have one: the least median correlation of partners, and the least of any further pair.
_TYPICAL, _WEAKEST = 0.48, 0.12
# A larger group is a batch or a subtype, unless it is a small share of the table.
_LARGEST_GROUP, _LARGEST_SHARE = 4, 1 / 8
# Comparing all pairs takes memory in the square of this. Larger tables are searched for copies.
MOST_COMPARED = 5000


def find_repeats(counts: IntArray, label_index: IntArray, *, reruns: bool = True) -> IntArray:
    """Numbers from 0 that are equal for repeats of one specimen.

    Parameters
    ----------
    counts : ndarray of shape (n_samples, n_genes)
    label_index : ndarray of shape (n_samples,)
        It only sets the scale: how far apart the samples of one class usually lie.
    reruns : bool, default True
        Whether to look for second libraries too, which is less certain.

    Returns
    -------
    ndarray of shape (n_samples,)
    """
    groups = copies(counts)
    if counts.shape[1] < _FEWEST_GENES or len(counts) > MOST_COMPARED:
        return groups
    counts = counts[:, _well_counted(counts)]
    for links in (_same_library, _same_specimen)[: 1 + reruns]:
        first = np.unique(groups, return_index=True)[1]
        if len(first) > len(np.unique(label_index[first])) + 1:
            linked = links(summed(counts, groups), label_index[first])
            groups = _components(linked)[groups]
    return groups


def copies(counts: IntArray) -> IntArray:
    """(sample,) numbers that are equal for identical rows."""
    keys = [
        row.tobytes() if np.count_nonzero(row) >= _FEWEST_FOR_COPIES else position
        for position, row in enumerate(counts)
    ]
    return pd.factorize(pd.Series(keys, dtype=object))[0]


def summed(values: np.ndarray, groups: IntArray) -> np.ndarray:
    """(group, ...) sums of the rows, for groups that are numbered from 0."""
    ones = np.ones(len(groups), values.dtype)
    return sparse.csr_array((ones, (groups, np.arange(len(groups))))) @ values


def merged(*groupings: IntArray) -> IntArray:
    """(sample,) the finest groups that split none of the given ones."""
    rows = np.arange(len(groupings[0]))
    members = sparse.hstack(
        [sparse.csr_array((np.ones(len(rows)), (rows, groups))) for groups in groupings]
    )
    return sparse.csgraph.connected_components(members @ members.T)[1].astype(np.int64)


def _well_counted(counts: IntArray) -> IntArray:
    """The positions of genes that most samples count well, evenly spread over their levels."""
    share = np.count_nonzero(counts >= _WELL_COUNTED, axis=0) / len(counts)
    totals = counts.sum(axis=0)
    order = np.lexsort((-totals, share <= 0.5))
    usable = order[: max(np.sum(share > 0.5), 2 * _FEWEST_GENES)]
    return usable[np.linspace(0, len(usable), min(_MOST_GENES, len(usable)), False).astype(int)]


def _components(linked: BoolArray) -> IntArray:
    groups = sparse.csgraph.connected_components(linked, directed=False)[1]
    too_large = np.bincount(groups)[groups] > max(_LARGEST_GROUP, _LARGEST_SHARE * len(groups))
    return pd.factorize(np.where(too_large, -1 - np.arange(len(groups)), groups))[0]


def _standardised(counts: IntArray) -> tuple[FloatArray, FloatArray]:
    """Log counts without the genes' and the samples' levels, and each sample's Poisson variance."""
    logs = np.log(counts + 0.5)
    logs -= logs.mean(axis=0)
    logs -= logs.mean(axis=1, keepdims=True)
    variance = logs.var(axis=0)
    variance += 0.1 * np.median(variance) + 1e-9
    # The variance of f(count) is close to the mean of count * (f(count) - f(count - 1))^2.
    noise = counts * np.log((counts + 0.5) / np.abs(counts - 0.5)) ** 2
    return logs / np.sqrt(variance), np.mean(noise / variance, axis=1)


def _distances(counts: IntArray, label_index: IntArray) -> tuple[FloatArray, FloatArray]:
    """(sample, sample) squared distances beyond Poisson noise, and the noise, in usual ones."""
    values, noise = _standardised(counts)
    products = values @ values.T / values.shape[1]
    noise = noise[:, None] + noise
    excess = np.diag(products)[:, None] + np.diag(products) - 2 * products - noise
    usual = max(np.median(excess[np.triu(label_index[:, None] == label_index, 1)]), 1e-9)
    return excess / usual, noise / usual


def _same_library(counts: IntArray, label_index: IntArray) -> BoolArray:
    distance, noise = _distances(counts, label_index)
    # Where noise is most of the distance, as between very shallow samples, nothing can be told.
    return (distance < _SAME_LIBRARY) & (noise < 1)


def _own_correlations(counts: IntArray) -> FloatArray:
    """(sample, sample) once the components that many samples share are cut down to size."""
    values = _standardised(counts)[0]
    # Two samples that share a few extreme genes are not thereby one specimen.
    values = np.clip(values / (values.std(axis=1, keepdims=True) + 1e-9), -2, 2)
    left, singular, _ = np.linalg.svd(values - values.mean(axis=0), full_matrices=False)
    scores = left * np.minimum(singular, singular[min(len(singular) // 5, 30)])
    scores /= np.linalg.norm(scores, axis=1, keepdims=True) + 1e-12
    return scores @ scores.T - 2 * np.eye(len(scores))


def _same_specimen(counts: IntArray, label_index: IntArray) -> BoolArray:
    size = len(counts)
    if size < 2 * _LARGEST_GROUP:
        return np.zeros((size, size), dtype=bool)
    correlation = _own_correlations(counts)
    unrelated = np.sort(correlation, axis=1)[:, -_LARGEST_GROUP]
    stands_out = correlation > 2 * np.maximum(unrelated[:, None], unrelated)
    close = _distances(counts, label_index)[0] < _SAME_SPECIMEN
    for threshold, fewest, share in _THRESHOLDS:
        is_design = threshold == _THRESHOLDS[0][0]
        linked = (correlation > threshold) & stands_out & (close | is_design)
        many = linked.any(axis=1).sum() >= max(fewest, share * size)
        if many and np.median(correlation[linked]) > _TYPICAL:
            return _with_remaining_pairs(correlation, linked) if is_design else linked
    return np.zeros((size, size), dtype=bool)


def _with_remaining_pairs(correlation: FloatArray, linked: BoolArray) -> BoolArray:
    """Where most samples have a repeat, so may the rest: those that are each other's nearest."""
    linked = linked.copy()
    for _ in range(_LARGEST_GROUP):
        alone = ~linked.any(axis=1)
        among = np.where(alone[:, None] & alone, correlation, -1)
        nearest = among == among.max(axis=1, keepdims=True)
        linked |= nearest & nearest.T & (among > _WEAKEST)
    return linked
