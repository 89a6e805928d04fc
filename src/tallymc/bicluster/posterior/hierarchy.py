"""Partitions coarser and finer than the best one, the choice among them, and their support.

The distance between two groups is the mean share of differing sites over pairs of their rows.
Coarser partitions join clusters by average linkage. Finer ones join the pieces of each cluster, as
`subclusters.part` finds them, in the same way.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import fcluster

from tallymc.arrays import FloatArray, IntArray
from tallymc.bicluster.model.partitions import in_order_of_appearance
from tallymc.bicluster.posterior.subclusters import average_linkage, leaf_spans, part
from tallymc.bicluster.posterior.variants import Variants

MOST_LEVELS = 5
MOST_CUTS = 300
# The share of belief that the partition which a user is after is finer than the best one.
FINER_SHARE = 1 / 3
# Standard errors by which each level's joins must be shorter than the next one's.
LEAST_STEP = 2.0
# Among pieces, the factor by which they must be shorter.
LEAST_FINE_STEP = 1.3
# Sites are resampled in random blocks, whose sums are computed once.
MOST_BLOCKS, MOST_BLOCK_CELLS = 32, 50_000_000
REPLICATES = 40
ROWS_REASSIGNED = 600


class Cut(NamedTuple):
    """A partition of the rows, and the distance below which its groups were joined."""

    labels: IntArray
    height: float


@dataclass(frozen=True, eq=False)
class Profiles:
    """The frequencies of values in groups of rows."""

    variants: Variants
    groups: IntArray

    @cached_property
    def shares(self) -> tuple[FloatArray, FloatArray]:
        """(group, column) shares of rows with the column's value, and with any at its site."""
        sizes = np.bincount(self.groups).astype(np.float32)[:, None]
        having, seen = self.variants.count(self.groups)
        return having / sizes, seen / sizes

    @cached_property
    def blocks(self) -> list[IntArray]:
        """The columns of each block of sites."""
        encoding, k = self.variants.encoding, int(self.groups.max()) + 1
        n_sites = len(encoding.site_starts)
        n_blocks = min(n_sites, int(np.clip(MOST_BLOCK_CELLS // k**2, 4, MOST_BLOCKS)))
        block = np.random.default_rng(0).permutation(n_sites) % n_blocks
        by_column = block.repeat(encoding.n_values[encoding.n_values > 1])
        return [np.flatnonzero(by_column == number) for number in range(n_blocks)]

    def compare(self, columns: IntArray | slice = slice(None)) -> FloatArray:
        """(2, group, group) mean numbers of differing sites, and of sites that both rows have."""
        having, seen = (share[:, columns] for share in self.shares)
        seen = seen[:, np.diff(self.variants.encoding.column_site[columns], prepend=-1) > 0]
        compared = seen @ seen.T
        return np.array([compared - having @ having.T, compared])

    @cached_property
    def by_block(self) -> FloatArray:
        """(block, 2, group, group)"""
        return np.array([self.compare(columns) for columns in self.blocks])

    def distances(self) -> FloatArray:
        """(group, group) over all sites, so that a table which has grown keeps its scale."""
        encoding = self.variants.encoding
        return _rate(self.compare()) * (len(encoding.site_starts) / len(encoding.sites))


def choose_levels(variants: Variants, labels: IntArray) -> tuple[list[Cut], int]:
    """Up to `MOST_LEVELS` nested partitions, coarsest first, and the place of `labels` in them.

    Every cut of the hierarchy may be the one that a user is after, the more probably the wider the
    gap that it lies in. The levels maximise the expected adjusted Rand index between that cut and
    the nearest level.
    """
    coarser, finer = Joins(Profiles(variants, labels)), Pieces(variants, labels)
    above, below = coarser.candidates(), finer.candidates()
    own = len(above)
    sizes, n_pairs = np.bincount(labels), max(len(labels) * (len(labels) - 1) / 2, 1)
    gained = np.concatenate([coarser.pairs_gained[above], [0], -finer.pairs_lost[below]])
    together = (sizes @ (sizes - 1) / 2 + gained) / n_pairs
    agreement = _nested_rand_indices(together)
    # A cut that only sheds a few outliers tells little, however wide its gap.
    coarse = (1 - FINER_SHARE) * _normalised(coarser.gaps[above] * (1 - together[:own]))
    weight = np.concatenate([coarse, [0], FINER_SHARE * _normalised(finer.gaps[below])])

    def with_one_more(chosen: list[int]) -> list[int]:
        gain = weight @ np.maximum(agreement, agreement[:, chosen].max(axis=1, keepdims=True))
        for cut in np.argsort(-gain, kind="stable"):
            trial = [*chosen, int(cut)]
            if (
                cut not in chosen
                and coarser.step_apart([above[c] for c in trial if c < own])
                and finer.step_apart([below[c - own - 1] for c in trial if c > own])
            ):
                return trial
        return chosen

    chosen = [own]
    for _ in range(MOST_LEVELS - 1):
        chosen = with_one_more(chosen)
    # An early choice may have become a poor one beside the later ones.
    for _ in range(2 * (len(chosen) - 1)):
        chosen = with_one_more([own, *chosen[2:]])
    chosen.sort()
    cuts = [coarser.cut(above[cut]) for cut in chosen if cut < own] + [Cut(labels, np.nan)]
    return cuts + [finer.cut(below[cut - own - 1]) for cut in chosen if cut > own], len(cuts) - 1


class Joins:
    """The clusters joined step by step. Cut t is the partition after t + 1 joins."""

    def __init__(self, profiles: Profiles) -> None:
        self.profiles, self.k = profiles, int(profiles.groups.max()) + 1
        self.links = average_linkage(profiles.distances()) if self.k > 1 else np.zeros((0, 4))
        self.heights = self.links[:, 2].clip(1e-9)
        self.gaps = np.diff(np.log(self.heights))
        self.pairs_gained = _pairs_joined(self.links, profiles.groups).cumsum()

    def cut(self, step: int) -> Cut:
        height = float(np.sqrt(self.heights[step] * self.heights[step + 1]))
        return Cut(_joined(self.links, height)[self.profiles.groups], height)

    def candidates(self) -> IntArray:
        """The cuts to choose from, coarsest first. Clusters equally far apart have none."""
        steps = _widest(self.gaps)[::-1]
        # The closest of many equal pairs looks closer by chance, by up to this much.
        by_chance = 1 + np.sqrt(2 * np.log(max(self.k * (self.k - 1) / 2, 1)))
        return steps if any(self.step_apart([step], by_chance) for step in steps) else steps[:0]

    def step_apart(self, steps: list[int], least: float = LEAST_STEP) -> bool:
        """Whether the joins up to each of these cuts are clearly shorter than those after it."""
        if not steps:
            return True
        distance, pairs = self._running
        edges = [0, *(step + 1 for step in sorted(steps)), len(self.links)]
        means = np.diff(distance[edges], axis=0) / np.diff(pairs[edges])[:, None]
        rise = np.diff(means, axis=0)
        if (n_blocks := rise.shape[1]) < 2:
            return False
        return bool((rise.mean(axis=1) > least * rise.std(axis=1, ddof=1) / n_blocks**0.5).all())

    @cached_property
    def _running(self) -> tuple[FloatArray, FloatArray]:
        """Over the pairs joined so far: (step, block) sums of distances, and (step,) numbers."""
        order, spans = leaf_spans(self.links)
        differing, compared = self.profiles.by_block.swapaxes(0, 1)
        parts = (differing / compared.sum(axis=0).clip(1e-9))[:, order][:, :, order]
        distance, pairs = np.zeros((self.k, len(parts))), np.zeros(self.k)
        for step, (left, right) in enumerate(spans[self.links[:, :2].astype(int)], start=1):
            between = parts[:, slice(*left), slice(*right)]
            distance[step], pairs[step] = between.sum(axis=(1, 2)), between[0].size
        return distance.cumsum(axis=0), pairs.cumsum()


class Pieces:
    """The clusters' pieces joined step by step. Cut t is the partition after t joins."""

    def __init__(self, variants: Variants, labels: IntArray) -> None:
        self.labels, k = labels, int(labels.max()) + 1
        self.trees: list[tuple[IntArray, IntArray, FloatArray]] = []
        within: list[float] = []
        for cluster in range(k):
            rows = np.flatnonzero(labels == cluster)
            pieces = part(variants, rows)
            if pieces.any():
                distances = Profiles(variants[rows], pieces).distances()
                self.trees.append((rows, pieces, average_linkage(distances)))
                within.extend(np.diag(distances))
        joins = sorted(
            join
            for _, pieces, links in self.trees
            for join in zip(links[:, 2], _pairs_joined(links, pieces), strict=True)
        )
        heights, pairs = np.reshape(joins, (-1, 2)).T
        self.pairs_lost = pairs[::-1].cumsum()[::-1]
        # Below the first join lies a gap down to the distances within pieces.
        floor = min(np.nanmedian(within), 0.99 * heights[0]) if within else 0
        self.heights = np.append(floor, heights)
        self.gaps = np.diff(self.heights)

    def candidates(self) -> IntArray:
        return _widest(self.gaps)[::-1]

    def step_apart(self, steps: list[int]) -> bool:
        """Whether the joins up to each of these cuts are clearly shorter than those after it."""
        means = [band.mean() for band in np.split(self.heights[1:], sorted(steps)) if len(band)]
        return all(upper >= LEAST_FINE_STEP * lower for lower, upper in pairwise(means))

    def cut(self, step: int) -> Cut:
        return self.at(float(self.heights[step : step + 2].mean()))

    def at(self, height: float) -> Cut:
        labels = self.labels.astype(np.int64) << 16
        for rows, pieces, links in self.trees:
            labels[rows] += _joined(links, height)[pieces]
        return Cut(in_order_of_appearance(labels).astype(np.int32), height)


def bootstrap_support(variants: Variants, levels: list[IntArray]) -> list[FloatArray]:
    """For each level, how well each cluster comes back when the sites are resampled.

    In a replicate, each row goes to the nearest cluster of the finest level, and those are joined
    by average linkage. A cluster scores its best Jaccard index with a branch of that tree.
    """
    finest, rng = levels[-1], np.random.default_rng(0)
    profiles, sizes = Profiles(variants, finest), np.bincount(finest)
    k = len(sizes)
    if k == 1:
        return [np.ones(1) for _ in levels]
    taken = np.minimum(sizes, max(3, ROWS_REASSIGNED // k))
    members = np.split(np.argsort(finest, kind="stable"), sizes.cumsum()[:-1])
    rows = np.concatenate(
        [m[np.linspace(0, len(m) - 1, n).astype(int)] for m, n in zip(members, taken, strict=True)]
    )
    stands_for = (sizes / taken)[finest[rows]]
    first = [m[0] for m in members]
    inside = sparse.csr_array(np.vstack([np.eye(lv.max() + 1)[lv[first]].T for lv in levels]))
    misfit, total = _misfit_by_block(profiles, rows), np.zeros(inside.shape[0])

    for sums, distance in _resampled([profiles.by_block, misfit], rng):
        order, spans = leaf_spans(average_linkage(_rate(sums)))
        # Ties, as where no resampled site tells two clusters apart, fall at random.
        nearest = (distance + 1e-3 * rng.random(k, np.float32)).argmin(axis=1)
        cell = finest[rows] * (k + 1) + order.argsort()[nearest] + 1
        running = np.bincount(cell, stands_for, k * (k + 1)).reshape(k, -1).cumsum(axis=1)
        in_branch = running[:, spans[:, 1]] - running[:, spans[:, 0]]
        shared = inside @ in_branch
        total += (shared / ((inside @ sizes)[:, None] + in_branch.sum(axis=0) - shared)).max(axis=1)
    edges = np.cumsum([level.max() + 1 for level in levels])[:-1]
    return np.split((total / REPLICATES).clip(0, 1), edges)


def _resampled(
    arrays: list[FloatArray], rng: np.random.Generator
) -> Iterator[Sequence[FloatArray]]:
    """For each replicate, the arrays' sums over one resample of their first axis."""
    n_blocks = len(arrays[0])
    times = rng.multinomial(n_blocks, np.full(n_blocks, 1 / n_blocks), REPLICATES)
    for some in np.array_split(times.astype(np.float32), 3):
        yield from zip(*(np.tensordot(some, array, 1) for array in arrays), strict=True)


def _misfit_by_block(profiles: Profiles, rows: IntArray) -> FloatArray:
    """(block, row, group) squared distance from the group's frequencies, less a constant."""
    encoding, (having, seen) = profiles.variants.encoding, profiles.shares
    overall = having.sum(axis=0) / seen.sum(axis=0).clip(1e-9)
    frequency = np.where(seen > 0, having / seen.clip(1e-9), overall)
    codes, misfit = encoding.codes[profiles.variants.position[rows]], []
    for columns in profiles.blocks:
        sites, block = encoding.column_site[columns], frequency[:, columns]
        starts = np.diff(sites, prepend=-1) > 0
        squares = np.add.reduceat(block**2, np.flatnonzero(starts), axis=1)
        has = codes.take(sites, axis=1) == encoding.column_value[columns]
        misfit.append(has.astype(np.float32) @ (squares[:, starts.cumsum() - 1] - 2 * block).T)
    return np.array(misfit)


def _pairs_joined(links: FloatArray, groups: IntArray) -> FloatArray:
    """The pairs of rows that each join of these groups brings together."""
    sizes, pairs = np.bincount(groups).tolist(), []
    for left, right in links[:, :2].astype(int).tolist():
        sizes.append(sizes[left] + sizes[right])
        pairs.append(sizes[left] * sizes[right])
    return np.array(pairs, float)


def _nested_rand_indices(share: FloatArray) -> FloatArray:
    """(cut, cut) adjusted Rand indices of nested partitions, from their shares of joined pairs."""
    by_chance = np.outer(share, share)
    most = (share[:, None] + share) / 2 - by_chance
    excess = np.minimum.outer(share, share) - by_chance
    return np.divide(excess, most, out=np.ones_like(most), where=most > 0)


def _joined(links: FloatArray, height: float) -> IntArray:
    return fcluster(links, height, "distance") - 1


def _rate(sums: FloatArray) -> FloatArray:
    with np.errstate(invalid="ignore", divide="ignore"):
        return sums[0] / sums[1]


def _widest(gaps: FloatArray) -> IntArray:
    widest = np.sort(np.argsort(-gaps, kind="stable")[:MOST_CUTS])
    return widest[gaps[widest] > 1e-9]


def _normalised(weights: FloatArray) -> FloatArray:
    return weights / weights.sum() if len(weights) else weights
