"""Everything that the search and the chains share, prepared once for a table."""

from dataclasses import dataclass

import numpy as np

from tallymc.arrays import FloatArray, IntArray
from tallymc.bicluster.model.likelihood import Likelihood
from tallymc.bicluster.model.partitions import PartitionPrior
from tallymc.bicluster.steps import budget
from tallymc.bicluster.steps.chain import Chain
from tallymc.bicluster.steps.layout import Plan, Target
from tallymc.bicluster.steps.packing import Packed, pack
from tallymc.bicluster.steps.plans import first_plan
from tallymc.bicluster.steps.trees import Tree, grow_trees

# Numbers of clusters that the chains start from, in turn: too few, too many, and in between.
STARTING_COUNTS = (8, 50, 1, 20)
# Each cluster takes about 100 bytes a column, which very wide tables cannot spend on a guess.
MOST_STARTING_CELLS = 2**22


@dataclass(frozen=True, eq=False)
class Problem:
    """A posterior over partitions, and the moves that explore it."""

    packed: Packed
    target: Target
    trees: list[Tree]
    plan: Plan

    def chain(
        self, labels: IntArray, rng: np.random.Generator, stop: IntArray | None = None
    ) -> Chain:
        return Chain(self.packed.table, self.target, labels, rng, stop)

    def score(self, labels: IntArray) -> float:
        """The log posterior of a partition."""
        unmoved = self.chain(labels, np.random.default_rng(0)).run(self.plan, thin=0)
        return float(unmoved.log_posterior(self.target.column_weight)[0])

    def cut(self, tree: int, k: int) -> IntArray:
        """A tree's partition into at most k clusters, fewer if the prior or memory demand it."""
        allowed = np.isfinite(self.target.prior_by_count).sum()
        affordable = max(MOST_STARTING_CELLS // len(self.packed.columns), STARTING_COUNTS[0])
        return self.trees[tree % len(self.trees)].cut(min(k, allowed, affordable))

    def starts_apart(self, chains: int) -> list[IntArray]:
        """Cuts of different trees at very different heights, so that agreement means something."""
        return [self.cut(c, STARTING_COUNTS[c % len(STARTING_COUNTS)]) for c in range(chains)]

    def fresh_start(self, like: IntArray, rng: np.random.Generator) -> IntArray:
        """A cut of any tree, into half to twice as many clusters as this partition has."""
        k = int((int(like.max()) + 1) * rng.uniform(0.5, 2)) + 1
        return self.cut(int(rng.integers(len(self.trees))), k)

    def sweep_seconds(self, plan: Plan, k: float, accepted: float = 0) -> float:
        return budget.sweep_seconds(self.packed.table, plan, k, accepted)


def prepare(
    likelihood: Likelihood,
    prior: PartitionPrior,
    gamma: FloatArray,
    rng: np.random.Generator,
    *,
    merge_columns: bool = True,
) -> Problem:
    packed = pack(likelihood, merge_columns=merge_columns)
    trees = grow_trees(packed, rng)
    return Problem(
        packed, packed.target(prior, gamma), trees, first_plan(trees, packed.table.pattern)
    )
