"""How far new rows are from the fitted ones, at every site, and whether that is too far."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import pdtrc

from tallymc.arrays import BoolArray, FloatArray, IntArray
from tallymc.bicluster.posterior.levels import Levels
from tallymc.bicluster.posterior.variants import Variants
from tallymc.bicluster.preprocessing.encoding import batches

NEIGHBOURS = 10
CALIBRATION_ROWS = 1_000
# The share of fitted rows that would be called novel, each judged by the others.
FALSE_ALARMS = 0.04
# In a small table, lone members of rare lineages would set the limit far too high.
MOST_ISOLATION = 2.5
# A few more differences than usual are no lineage: the count must be this unlikely as well.
BY_CHANCE = 0.02


class Nearest(NamedTuple):
    """For each new row. Positions are those of fitted rows."""

    position: IntArray
    distance: FloatArray
    differences: FloatArray
    novel: BoolArray
    position_in_cluster: IntArray


class Neighbours:
    """The fitted rows as neighbours of new ones.

    A row's spacing is its distance to the nearest other fitted row. A new row's isolation is its
    distance to the nearest fitted row, over the sum of its neighbours' median spacing and the
    table's mean spacing. So densely and thinly sampled lineages are each judged by their own scale.
    """

    def __init__(self, levels: Levels) -> None:
        self.rows, self.fitted = levels.counted, levels.variants[levels.counted]
        self.labels, n_rows = levels.posterior.labels[self.rows], len(self.rows)
        self.n_neighbours = min(NEIGHBOURS, n_rows - 1)
        # Filled on demand, since a large table's rows are mostly nobody's neighbour.
        self.near = np.full((n_rows, self.n_neighbours), -1)
        self.gaps = np.zeros(self.near.shape)

        most = int(np.clip(CALIBRATION_ROWS * 10_000 // n_rows, 200, CALIBRATION_ROWS))
        sample = np.linspace(0, n_rows - 1, min(n_rows, most)).astype(int)
        self._measure(sample)
        spacing, near = self.gaps[sample, 0], self.near[sample]
        self.usual = float(spacing.clip(max=np.quantile(spacing, 0.9)).mean())
        self.usual += 1 / len(self.fitted.typical)
        self._measure(near)
        # To judge a fitted row as a new one, its neighbours must do without it.
        second = min(1, self.n_neighbours - 1)
        around = self.gaps[near, np.where(self.near[near, 0] == sample[:, None], second, 0)]
        isolation = spacing / (np.median(around, axis=1) + self.usual)
        self.limit = min(float(np.quantile(isolation, 1 - FALSE_ALARMS)), MOST_ISOLATION)

    def judge(self, codes: IntArray, clusters: IntArray) -> Nearest:
        """`clusters` has each new row's most probable cluster."""
        found = []
        for batch, distance, differing, compared in self._compare(
            Variants.of(self.fitted.encoding, codes)
        ):
            near = self._nearest(distance)
            best = np.arange(len(near)), near[:, 0]
            within = np.where(self.labels == clusters[batch, None], distance, 3).argmin(axis=1)
            found.append((near, differing[best], compared[best], within))
        near, differing, compared, within = map(np.concatenate, zip(*found, strict=True))
        with np.errstate(invalid="ignore"):
            distance = differing.astype(float) / compared
        # No row is nearer to its neighbours than this, so the others need not be looked at.
        novel = distance > self.limit * self.usual
        self._measure(near[novel])
        scale = np.median(self.gaps[near[novel], 0], axis=1) + self.usual
        chance = pdtrc(differing[novel] - 1, compared[novel] * scale / 2)
        novel[novel] = (distance[novel] > self.limit * scale) & (chance < BY_CHANCE)
        return Nearest(self.rows[near[:, 0]], distance, differing, novel, self.rows[within])

    def _measure(self, rows: IntArray) -> None:
        """Find these fitted rows' own neighbours."""
        rows = np.unique(rows)
        rows = rows[self.near[rows, 0] < 0]
        for batch, distance, *_ in self._compare(self.fitted[rows], rows):
            near = self.near[rows[batch]] = self._nearest(distance)
            self.gaps[rows[batch]] = np.take_along_axis(distance, near, 1).clip(max=1)

    def _nearest(self, distance: FloatArray) -> IntArray:
        near = np.argpartition(distance, self.n_neighbours - 1, axis=1)[:, : self.n_neighbours]
        return np.take_along_axis(near, np.take_along_axis(distance, near, 1).argsort(axis=1), 1)

    def _compare(
        self, rows: Variants, themselves: IntArray | None = None
    ) -> Iterator[tuple[slice, FloatArray, FloatArray, FloatArray]]:
        """Batches of rows with (row, fitted row) distances, differences and sites compared."""
        for batch in batches(len(rows), len(self.rows) // 4):
            differing, compared = rows[batch].compare(self.fitted)
            if themselves is not None:
                compared[np.arange(len(compared)), themselves[batch]] = 0
            # A fragment that happens to match must not hide what the rest of the row shows.
            enough = compared > compared.max(axis=1, keepdims=True) / 2
            distance = np.divide(differing, compared, out=np.full_like(compared, 2), where=enough)
            yield batch, distance, differing, compared
