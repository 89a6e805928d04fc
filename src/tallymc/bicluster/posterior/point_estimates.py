"""The partitions of least expected loss over the draws."""

from collections.abc import Callable
from typing import Literal

import numpy as np
from scipy.special import xlogy

from tallymc.arrays import FloatArray, IntArray
from tallymc.bicluster.model.partitions import distinct_rows, largest_first, overlap
from tallymc.errors import one_of
from tallymc.sampling.threads import one_blas_thread

type Loss = Literal["binder", "vi"]

# Up to a constant, either loss between two partitions is the sum of f over the sizes of their
# clusters, less twice its sum over the sizes of the clusters' intersections.
SIZE_FUNCTIONS: dict[str, Callable[[np.ndarray], FloatArray]] = {
    "binder": np.square,
    "vi": lambda size: xlogy(size, size),
}


@one_blas_thread()
def least_loss(
    partitions: IntArray, weights: FloatArray, starts: list[IntArray], loss: Loss
) -> IntArray:
    """The partition of least expected loss that local moves reach from any of the starts.

    Parameters
    ----------
    partitions : (draw, row)
    weights : (draw,) summing to one.
    """
    one_of("loss", loss, SIZE_FUNCTIONS)
    f = SIZE_FUNCTIONS[loss]

    def expected_loss(labels: IntArray) -> float:
        shared = [f(overlap(labels, partition)).sum() for partition in partitions]
        return float(f(np.bincount(labels)).sum() - 2 * weights @ shared)

    first_rows, group = distinct_rows(partitions.T)
    history, group_size = partitions.T[first_rows], np.bincount(group)
    ends = [_descend(history, group_size, weights, start[first_rows], f)[group] for start in starts]
    return min(map(largest_first, ends), key=expected_loss)


def _descend(
    history: IntArray,
    group_size: IntArray,
    weights: FloatArray,
    labels: IntArray,
    f: Callable[[np.ndarray], FloatArray],
) -> IntArray:
    """Move each group of rows to its best cluster, until none moves."""
    labels, draws = labels.astype(int), np.arange(len(weights))
    n_slots = max(int(history.max()), int(labels.max())) + 3
    size = np.bincount(labels, group_size, n_slots)
    shared = np.zeros((len(draws), n_slots, n_slots))
    np.add.at(shared, (draws, history, labels[:, None]), group_size[:, None])
    moved = True
    while moved:
        moved = False
        for group, (clusters, n_rows) in enumerate(zip(history, group_size, strict=True)):
            own = labels[group]
            size[own] -= n_rows
            shared[draws, clusters, own] -= n_rows
            met = shared[draws, clusters]
            cost = f(size + n_rows) - f(size) - 2 * weights @ (f(met + n_rows) - f(met))
            if cost.min() < cost[own] - 1e-9 * n_rows * len(history):
                labels[group], moved = cost.argmin(), True
            size[labels[group]] += n_rows
            shared[draws, clusters, labels[group]] += n_rows
    return labels
