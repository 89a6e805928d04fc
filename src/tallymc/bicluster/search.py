"""The search for the partition with the highest collapsed posterior."""

from collections.abc import Sequence

import numpy as np

from tallymc.arrays import FloatArray, IntArray
from tallymc.bicluster.problem import Problem
from tallymc.progress import progress

# The posterior is raised to these powers in turn. At the last, only gains are accepted.
POWERS = (1.0, 1.3, 1.7, 2.5, 5.0, 1e6)
MOST_SWEEPS_AT_A_POWER = 12
CUTS = (1, 2, 3, 5, 8, 12, 18, 27, 40, 60, 90)
SEARCH_SECONDS, POLISH_SECONDS = 2, 1


def search(problem: Problem, given: Sequence[IntArray], rng: np.random.Generator) -> IntArray:
    """The best partition found from the given ones and from the best cuts of the trees."""
    return _climb(
        problem, [*given, *_best_cuts(problem, rng, 4)], problem.sweeps_in(SEARCH_SECONDS), rng
    )


def polish(
    problem: Problem,
    partitions: IntArray,
    log_posterior: FloatArray,
    rng: np.random.Generator,
    given: Sequence[IntArray] = (),
) -> IntArray:
    """The best partition found from each chain's best draw, and from any given partition."""
    best_draws = partitions[np.arange(len(partitions)), log_posterior.argmax(axis=1)]
    return _climb(problem, [*given, *best_draws], problem.sweeps_in(POLISH_SECONDS), rng)


def _best_cuts(problem: Problem, rng: np.random.Generator, n_trees: int) -> list[IntArray]:
    """The cut of each of the first trees that scores best."""

    def score(labels: IntArray) -> float:
        scored = problem.chain(labels, rng).run(problem.plan, thin=0)
        return float(scored.log_posterior(problem.target.column_weight)[0])

    return [max((problem.cut(tree, k) for k in CUTS), key=score) for tree in range(n_trees)]


def _climb(
    problem: Problem, starts: Sequence[IntArray], sweeps: int, rng: np.random.Generator
) -> IntArray:
    """The best partition met while annealing from each start, in about `sweeps` sweeps in all."""
    each = int(np.clip(sweeps // (len(starts) * len(POWERS)), 1, MOST_SWEEPS_AT_A_POWER))
    best, best_score = starts[0], -np.inf
    with progress("Searching", len(starts) * len(POWERS)) as advance:
        for start in starts:
            chain = problem.chain(start, rng)
            visited = [chain.run(problem.plan, thin=0)]
            for power in POWERS:
                chain.target = problem.target._replace(power=power)
                visited += [chain.run(problem.plan) for _ in range(each)]
                advance(1)
            for draw in visited:
                score = draw.log_posterior(problem.target.column_weight)[0]
                if score > best_score:
                    best, best_score = draw.partitions[0], score
    return best
