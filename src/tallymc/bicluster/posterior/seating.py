"""What a user's own prior on the partition says of one more row.

Such a prior is a density for the fitted rows alone. So a new row is seated as the prior reseats a
typical one of those, and a fit stores the result, to predict without the user's code.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import softmax

from tallymc.arrays import FloatArray, IntArray
from tallymc.bicluster.model.partitions import in_order_of_appearance, seating


def seating_tilt(
    log_prior: Callable[[IntArray], float],
    labels: IntArray,
    discount: float,
    concentration: float,
    n_probes: int,
    rng: np.random.Generator,
) -> FloatArray:
    """(cluster + 1,) factors that turn Ewens-Pitman's seating probabilities into the prior's.

    The clusters are in order of appearance, and the last seat is a new one. `labels` are those
    that `log_prior` takes.
    """
    clusters = in_order_of_appearance(labels)
    sizes, firsts = np.bincount(clusters), np.unique(clusters, return_index=True)[1]
    seats = [*labels[firsts], np.setdiff1d(np.arange(len(sizes) + 1), labels)[0]]
    usual = seating(sizes, discount, concentration)
    possible = np.flatnonzero(usual)
    # Probes leave no cluster empty.
    probes = rng.permutation(np.setdiff1d(np.arange(len(labels)), firsts))[:n_probes]
    if not len(probes):
        return np.ones(len(seats))

    chances = np.zeros((len(probes), len(seats)))
    for chance, row in zip(chances, probes, strict=True):
        is_probe = np.arange(len(labels)) == row
        reseated = [log_prior(np.where(is_probe, seats[seat], labels)) for seat in possible]
        without = seating(sizes - (np.arange(len(sizes)) == clusters[row]), discount, concentration)
        chance[possible] = softmax(reseated + np.log(usual[possible] / without[possible]))
    # The typical row is one that the prior leaves free, and treats like most others.
    n_allowed = np.count_nonzero(chances, axis=1)
    free = chances[n_allowed == n_allowed.max()]
    typical = free[np.abs(free[:, None] - free).sum(axis=(1, 2)).argmin()]
    return typical / np.where(usual > 0, usual, 1)
