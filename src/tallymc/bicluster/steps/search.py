"""The search for the partition with the highest collapsed posterior."""

from collections.abc import Sequence

import numpy as np

from tallymc.arrays import FloatArray, IntArray
from tallymc.bicluster.steps.layout import Plan
from tallymc.bicluster.steps.plans import with_differences
from tallymc.bicluster.steps.problem import Problem
from tallymc.progress import progress

# The posterior is raised to these powers in turn. At the last, only gains are accepted.
POWERS = (1.0, 1.4, 2.0, 4.0, 1e6)
MOST_SWEEPS_AT_A_POWER = 8
ROUND_SECONDS = 0.7
CUTS = (1, 2, 3, 5, 8, 12, 18, 27, 40, 60, 90)
N_STARTS = 4
# Rounds without a gain after which to stop: the more patient, the cheaper the rounds are.
PATIENCE, PATIENT_SECONDS = (2, 6), 2.2
SEARCH_SECONDS, POLISH_SECONDS = 25, 1.5
# Scores this close are of one partition.
TIE = 1e-6


def search(problem: Problem, given: Sequence[IntArray], rng: np.random.Generator) -> IntArray:
    """The best partition found from the given ones and from the best cuts of the trees."""
    cuts = [_best_cut(problem, tree) for tree in range(N_STARTS)]
    return _climb(problem, problem.plan, [*given, *cuts], SEARCH_SECONDS, rng)


def polish(
    problem: Problem,
    plan: Plan,
    partitions: IntArray,
    log_posterior: FloatArray,
    rng: np.random.Generator,
    given: Sequence[IntArray] = (),
) -> IntArray:
    """The best partition found from each chain's best draw, and from any given partition."""
    best_draws = partitions[np.arange(len(partitions)), log_posterior.argmax(axis=1)]
    return _climb(problem, plan, [*given, *best_draws], POLISH_SECONDS, rng)


def _best_cut(problem: Problem, tree: int) -> IntArray:
    """Cut the tree ever lower, until three cuts in a row have not beaten the best."""
    scores = []
    for k in CUTS:
        scores.append(problem.score(problem.cut(tree, k)))
        if len(scores) - np.argmax(scores) > 3:
            break
    return problem.cut(tree, CUTS[np.argmax(scores)])


def _climb(
    problem: Problem,
    plan: Plan,
    starts: Sequence[IntArray],
    seconds: float,
    rng: np.random.Generator,
) -> IntArray:
    """Anneal from each start, in rounds. Each round offers all the blocks by which they differ."""
    ends, best = list(starts), max([*starts, 0 * starts[0]], key=problem.score)
    best_score, idle = problem.score(best), 0
    steps = len(starts) * len(POWERS)
    pass_seconds = steps * problem.sweep_seconds(plan, int(best.max()) + 1)
    each = int(np.clip(ROUND_SECONDS / pass_seconds, 1, MOST_SWEEPS_AT_A_POWER))
    rounds = max(int(seconds / (each * pass_seconds)), 1)
    patience = int(np.clip(PATIENT_SECONDS / (each * pass_seconds), *PATIENCE))
    with progress("Searching", rounds * steps) as advance:
        for done in range(rounds):
            offered, idle, at_best = with_differences(plan, [best, *ends]), idle + 1, 0
            for number, labels in enumerate(ends):
                chain = problem.chain(labels, rng)
                for power in POWERS:
                    chain.target = problem.target._replace(power=power)
                    made = chain.run(offered, each)
                    scores = made.log_posterior(problem.target.column_weight)
                    if scores.max() > best_score + TIE:
                        best, best_score = made.partitions[scores.argmax()], float(scores.max())
                        idle = 0
                    advance(1)
                ends[number] = chain.labels
                if abs(scores[-1] - best_score) < TIE and idle:
                    # This start has nothing to add to the best, so another takes its place.
                    ends[number] = problem.fresh_start(best, rng)
                    at_best += 1
            # If every start leads straight to the best of them, there is no more to find.
            if idle >= patience or (done == 0 and at_best == len(ends) > 1):
                break
    return best
