"""Rows that follow one cluster along part of their sites, and another cluster along the rest.

Where two clusters' consensus rows differ, a row sides with one or the other. By descent alone, the
order of those sides along the sites is random. A mosaic has a run of one side that is too long for
that, and fits the two parents much better than any single cluster.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import gammaln

from tallymc.arrays import BoolArray, FloatArray, IntArray
from tallymc.bicluster.posterior.levels import Levels
from tallymc.bicluster.preprocessing.encoding import MISSING, batches

WINDOWS = 48
# A mosaic spares at least this many differences from the nearest single cluster.
LEAST_GAIN = 3
# A shorter share of the sites is as likely to be one burst of mutations.
LEAST_SPAN = 0.05
BY_CHANCE = 0.02
# Unlike a missing cell, this is equal to no row's code.
NO_VALUE = -3


class Mosaics(NamedTuple):
    """For each row. The other fields mean something only where `found` is true."""

    found: BoolArray
    parents: IntArray  # (row, 2) the cluster of the first stretch, and the other one
    switches: IntArray  # (row, 2) first sites of the second and third stretch, or -1 for no third
    misfit: FloatArray  # differences left, over differences spared


class Parents:
    """The consensus of each cluster that is not itself a mosaic of two others."""

    def __init__(self, levels: Levels) -> None:
        self.levels = levels
        labels = levels.posterior.labels[levels.counted]
        consensus = levels.variants[levels.counted].consensus(labels)
        highest = consensus.max(axis=0)
        self.sites = np.flatnonzero(((consensus < highest) & (consensus != MISSING)).any(axis=0))
        self.consensus = np.where(consensus == MISSING, NO_VALUE, consensus)[:, self.sites]
        self.clusters = np.arange(len(consensus))

        # A parent also looks like a mosaic, of its offspring and a relative. The real one is the
        # smaller and the better fitting, and once it is no parent the other is cleared.
        sizes, suspects = np.bincount(labels), self.clusters
        while len(suspects) and len(self.clusters) > 2:
            rows = np.where(self.consensus[suspects] < 0, MISSING, self.consensus[suspects])
            mosaics = self._scan(rows, suspects)
            doubt = mosaics.misfit * sizes[suspects] / sizes[mosaics.parents].min(axis=1)
            suspects = suspects[mosaics.found][np.argsort(doubt[mosaics.found], kind="stable")]
            self.clusters, suspects = np.setdiff1d(self.clusters, suspects[:1]), suspects[1:]

    def table(self, codes: IntArray, rows: pd.Index) -> pd.DataFrame:
        """Whether each row of codes is a `mosaic`, and if so its `parents` and `breakpoints`."""
        width = len(self.sites) * 4 + len(self.clusters) * WINDOWS * 4
        parts = [self._scan(codes[rows].take(self.sites, 1)) for rows in batches(len(codes), width)]
        found, parents, switches, _ = map(np.concatenate, zip(*parts, strict=True))
        names, sites = self.levels.names(self.levels.best), self.levels.variants.encoding.sites
        text = np.full((2, len(codes)), "", object)
        for row in np.flatnonzero(found):
            text[0, row] = " + ".join(names[parents[row]])
            text[1, row] = "; ".join(str(sites[site]) for site in switches[row] if site >= 0)
        return pd.DataFrame({"mosaic": found, "parents": text[0], "breakpoints": text[1]}, rows)

    def _scan(self, codes: IntArray, own: IntArray | None = None) -> Mosaics:
        n_rows = len(codes)
        found, misfit = np.zeros(n_rows, bool), np.zeros(n_rows)
        parents, switches = np.zeros((2, n_rows, 2), int)
        if len(self.clusters) < 2 or len(self.sites) < 2 * LEAST_GAIN:
            return Mosaics(found, parents, switches, misfit)
        pair, single = self._best_pair(codes, own)
        rows = np.flatnonzero(pair[:, 0] != pair[:, 1])
        codes, pair = codes[rows], self.clusters[pair[rows]]

        outer, inner = self.consensus[pair[:, 0]], self.consensus[pair[:, 1]]
        telling = (outer != inner) & (outer >= 0) & (inner >= 0)
        with_outer, with_inner = telling & (codes == outer), telling & (codes == inner)
        start, stop, gain, log_chance = _least_likely_run(with_inner, with_outer)
        place = np.arange(codes.shape[1])
        before, after = start > 0, stop < len(place)
        within = (place >= start[:, None]) & (place < stop[:, None])
        left = ((codes != np.where(within, inner, outer)) & (codes != MISSING)).sum(axis=1)
        misfit[rows] = (left + 1) / np.maximum(gain, 1)
        # Every other cluster had its chance. And a row far from both parents is more likely of a
        # third lineage, so the more differences are left, the stronger the order has to be.
        log_chance += np.log(len(self.clusters) - 1) + 2 * (misfit[rows] - 1).clip(0, 10)
        found[rows] = (
            (log_chance < np.log(BY_CHANCE))
            & (np.minimum(gain, single[rows] - left) >= LEAST_GAIN)
            & (np.minimum(stop - start, len(place) - stop + start) >= LEAST_SPAN * len(place))
        )
        resumes = (with_outer & (place >= stop[:, None])).argmax(axis=1)
        begins, ends = self.sites[(with_inner & within).argmax(axis=1)], self.sites[resumes]
        parents[rows] = np.where(before[:, None], pair, pair[:, ::-1])
        switches[rows] = np.array(
            [np.where(before, begins, ends), np.where(before & after, ends, -1)]
        ).T
        return Mosaics(found, parents, switches, misfit)

    def _best_pair(self, codes: IntArray, own: IntArray | None) -> tuple[IntArray, IntArray]:
        """(row, 2) outer and inner parent, by windows of sites; and the nearest one's differences.

        The two are equal where no pair is worth a closer look.
        """
        consensus, every = self.consensus[self.clusters], np.arange(len(codes))
        edges = np.unique(np.arange(WINDOWS) * codes.shape[1] // WINDOWS)
        seen = np.add.reduceat(codes != MISSING, edges, axis=1, dtype=np.int32)
        matches = [
            np.add.reduceat(codes == row, edges, axis=1, dtype=np.int32) for row in consensus
        ]
        cost = _running(seen[:, None] - np.stack(matches, axis=1))
        if own is not None:
            cost[every, self.clusters.searchsorted(own)] = (
                np.arange(len(edges) + 1) * codes.shape[1]
            )
        nearest = cost[..., -1].argmin(axis=1)
        start, stop, gain = _best_run(cost[every, nearest][:, None] - cost)
        inner = gain.argmax(axis=1)
        start, stop, gain = start[every, inner], stop[every, inner], gain[every, inner]
        # The nearest single cluster may lie between the parents, so the outer one is chosen again.
        outer = (cost[..., -1] - cost[every, :, stop] + cost[every, :, start]).argmin(axis=1)
        pair = np.array([outer, np.where(gain >= LEAST_GAIN / 2, inner, outer)]).T
        return pair, cost[every, nearest, -1]


def _least_likely_run(inner: BoolArray, outer: BoolArray) -> tuple[np.ndarray, ...]:
    """Each row's stretch that sides with the inner parent: at its start, at its end, or between.

    Returns its start and stop, the differences that it spares, and the log of the chance of such
    a stretch if the sides were in random order.
    """
    hits, sided = _running(inner), _running(inner | outer)
    lead, end = 2 * hits - sided, np.full(len(inner), inner.shape[1])
    free_start, free_stop, _ = _best_run(lead)
    start = np.array([0 * end, lead.argmin(axis=1), free_start])
    stop = np.array([end - lead[:, ::-1].argmax(axis=1), end, free_stop])
    rows, n_hits, n_sided = np.arange(len(inner)), hits[:, -1], sided[:, -1]
    found, size = (sums[rows, stop] - sums[rows, start] for sums in (hits, sided))
    log_chance = _log_choose(size, found) + _log_choose(n_sided - size, n_hits - found)
    log_chance -= _log_choose(n_sided, n_hits)
    # A stretch between two breakpoints could have been in many more places.
    log_chance[:2] += np.log(2)
    log_chance[2] += np.log(4 * n_sided + 4)
    best = log_chance.argmin(axis=0), rows
    return start[best], stop[best], (2 * found - size)[best], log_chance[best]


def _running(steps: np.ndarray) -> IntArray:
    """Cumulative sums along the last axis, from 0."""
    sums = np.zeros((*steps.shape[:-1], steps.shape[-1] + 1), np.int32)
    np.cumsum(steps, axis=-1, out=sums[..., 1:])
    return sums


def _best_run(sums: IntArray) -> tuple[IntArray, IntArray, IntArray]:
    """Start, stop and size of the greatest rise along the last axis."""
    rise = sums - np.minimum.accumulate(sums, axis=-1)
    stop = rise.argmax(axis=-1)
    lowest = (rise == 0) & (np.arange(sums.shape[-1]) <= stop[..., None])
    return sums.shape[-1] - 1 - lowest[..., ::-1].argmax(axis=-1), stop, rise.max(axis=-1)


def _log_choose(n: IntArray, k: IntArray) -> FloatArray:
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)
