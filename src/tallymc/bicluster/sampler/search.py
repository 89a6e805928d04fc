"""The search for the partition with the highest collapsed posterior."""

from collections.abc import Sequence

import numpy as np

from tallymc.arrays import FloatArray, IntArray
from tallymc.bicluster.sampler.plans import with_differences
from tallymc.bicluster.sampler.problem import Problem
from tallymc.progress import progress

# The posterior is raised to these powers in turn. At the last, only gains are accepted.
POWERS = (1.0, 1.4, 2.0, 4.0, 1e6)
MOST_SWEEPS_AT_A_POWER = 8
ROUND_SECONDS = 0.8
CUTS = (1, 2, 3, 5, 8, 12, 18, 27, 40, 60, 90)
N_STARTS = 4
# Rounds without a gain after which to stop: the more patient, the cheaper the rounds are.
PATIENCE, PATIENT_SECONDS = (2, 6), 2.0
SEARCH_SECONDS, POLISH_SECONDS = 25, 2


def search(problem: Problem, given: Sequence[IntArray], rng: np.random.Generator) -> IntArray:
    """The best partition found from the given ones and from the best cuts of the trees."""
    cuts = [_best_cut(problem, tree) for tree in range(N_STARTS)]
    return _climb(problem, [*given, *cuts], SEARCH_SECONDS, rng)


def polish(
    problem: Problem,
    partitions: IntArray,
    log_posterior: FloatArray,
    rng: np.random.Generator,
    given: Sequence[IntArray] = (),
) -> IntArray:
    """The best partition found from each chain's best draw, and from any given partition."""
    best_draws = partitions[np.arange(len(partitions)), log_posterior.argmax(axis=1)]
    return _climb(problem, [*given, *best_draws], POLISH_SECONDS, rng)


def _best_cut(problem: Problem, tree: int) -> IntArray:
    """Cut the tree ever lower, until three cuts in a row have not beaten the best."""
    scores = []
    for k in CUTS:
        scores.append(problem.score(problem.cut(tree, k)))
        if len(scores) - np.argmax(scores) > 3:
            break
    return problem.cut(tree, CUTS[np.argmax(scores)])


def _climb(
    problem: Problem, starts: Sequence[IntArray], seconds: float, rng: np.random.Generator
) -> IntArray:
    """Anneal from each start, in rounds. Each round offers all the blocks by which they differ."""
    ends, best = list(starts), max([*starts, 0 * starts[0]], key=problem.score)
    best_score, idle = problem.score(best), 0
    steps = len(starts) * len(POWERS)
    each = int(np.clip(problem.sweeps_in(ROUND_SECONDS) // steps, 1, MOST_SWEEPS_AT_A_POWER))
    rounds = max(problem.sweeps_in(seconds) // (steps * each), 1)
    patience = np.clip(problem.sweeps_in(PATIENT_SECONDS) // (steps * each), *PATIENCE)
    with progress("Searching", rounds * steps) as advance:
        for _ in range(rounds):
            plan, idle = with_differences(problem.plan, [best, *ends]), idle + 1
            for number, labels in enumerate(ends):
                chain = problem.chain(labels, rng)
                for power in POWERS:
                    chain.target = problem.target._replace(power=power)
                    made = chain.run(plan, each)
                    scores = made.log_posterior(problem.target.column_weight)
                    if scores.max() > best_score + 1e-6:
                        best, best_score = made.partitions[scores.argmax()], float(scores.max())
                        idle = 0
                    advance(1)
                ends[number] = chain.labels
                if abs(scores[-1] - best_score) < 1e-6 and idle:
                    # This start has nothing to add to the best, so another takes its place.
                    k = int((best.max() + 1) * rng.uniform(0.5, 2)) + 1
                    ends[number] = problem.cut(int(rng.integers(len(problem.trees))), k)
            if idle >= patience:
                break
    return best
