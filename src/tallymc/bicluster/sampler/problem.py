"""Everything that the search and the chains share, prepared once for a table."""

from dataclasses import dataclass

import numpy as np

from tallymc.arrays import FloatArray, IntArray
from tallymc.bicluster.kernels.layout import Plan, Target
from tallymc.bicluster.model.likelihood import Likelihood
from tallymc.bicluster.model.partitions import PartitionPrior
from tallymc.bicluster.sampler.chain import Chain
from tallymc.bicluster.sampler.packing import Packed, pack
from tallymc.bicluster.sampler.plans import plan_sweep
from tallymc.bicluster.sampler.trees import Tree, grow_trees

# Numbers of clusters that the chains start from, in turn: too few, too many, and in between.
STARTING_COUNTS = (8, 50, 1, 20)
# Each cluster takes about 100 bytes a column, which very wide tables cannot spend on a guess.
MOST_STARTING_CELLS = 2**22
# A chain's default budget, in CPU seconds as `sweeps_in` reckons them, and its limits in sweeps.
CHAIN_SECONDS = 40
FEWEST_SWEEPS, MOST_SWEEPS = 100, 32_000
USUAL_DRAWS = 500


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

    def default_budget(self, draws: int) -> int:
        """A chain's sweeps. Asking for more than the usual draws raises it in proportion."""
        sweeps = np.clip(self.sweeps_in(CHAIN_SECONDS), FEWEST_SWEEPS, MOST_SWEEPS)
        return int(sweeps * max(draws / USUAL_DRAWS, 1))

    def sweeps_in(self, seconds: float) -> int:
        """Sweeps that take about this long. It goes by the table's size, so a seed fixes a fit."""
        table, plan = self.packed.table, self.plan
        n_patterns, n_columns = len(table.starts) - 1, len(table.multiplicity)
        per_column = 12e-9 * n_patterns + 70e-9 * (plan.n_blocks + plan.n_pairs)
        return int(seconds / (1e-4 + 2.5e-6 * len(table.pattern) + per_column * n_columns))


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
        packed, packed.target(prior, gamma), trees, plan_sweep(trees, packed.table.pattern)
    )
