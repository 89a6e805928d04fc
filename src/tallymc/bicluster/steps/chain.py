"""The kernels' driver: a partition that can be swept."""

from typing import NamedTuple

import numpy as np

from tallymc.arrays import BoolArray, FloatArray, IntArray
from tallymc.bicluster.steps.layout import MOVES, Plan, Table, Target, allocate
from tallymc.bicluster.steps.sweeps import MARGIN, run_sweeps


class Draws(NamedTuple):
    """Consecutive draws of one chain."""

    partitions: IntArray  # (draw, row)
    log_terms: FloatArray  # (draw, 2) log p(R), and log p(X | R) before the column weight
    tallies: IntArray  # (draw, move, 2) moves tried and accepted since the draw before

    def log_posterior(self, column_weight: float) -> FloatArray:
        return self.log_terms @ [1, column_weight]


class Chain:
    """A partition, labelled 0..k-1, with the statistics that the moves keep up to date.

    Between calls `target` may change in its power, column weight and partition prior. Setting
    `stop[0]`, from any thread, ends the current call at once.
    """

    def __init__(
        self,
        table: Table,
        target: Target,
        labels: IntArray,
        rng: np.random.Generator,
        stop: IntArray | None = None,
    ) -> None:
        self.table, self.target, self.rng = table, target, rng
        self.stop = np.zeros(1, np.int64) if stop is None else stop
        self.move_to(labels)

    @property
    def labels(self) -> IntArray:
        return self.state.labels

    def move_to(self, labels: IntArray) -> None:
        room = min(len(labels), 2 * (int(labels.max()) + 1 + MARGIN))
        self.state, self.scratch = allocate(self.table, self.target, labels, room)

    def run(
        self, plan: Plan, draws: int = 1, thin: int = 1, promising: BoolArray | None = None
    ) -> Draws:
        """Make draws that are `thin` sweeps apart. With `thin=0` this only scores the partition.

        The plan's nodes that come near being accepted are marked in `promising`.
        """
        promising = np.zeros(len(plan.nodes), bool) if promising is None else promising
        made = Draws(
            np.empty((draws, len(self.labels)), np.int32),
            np.empty((draws, 2)),
            np.empty((draws, len(MOVES), 2), np.int64),
        )
        done = 0
        while True:
            arguments = self.table, self.target, plan, self.state, self.scratch, thin, self.rng
            done += run_sweeps(*arguments, self.stop, promising, *(array[done:] for array in made))
            if done == draws or self.stop[0]:
                return Draws._make(array[:done] for array in made)
            self.move_to(self.labels)
