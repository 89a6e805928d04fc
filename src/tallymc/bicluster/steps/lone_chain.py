"""The warm-up of a chain that has no others to learn from, as in `pm.sample`."""

import numpy as np

from tallymc.arrays import IntArray
from tallymc.bicluster.steps.plans import tuned, with_differences
from tallymc.bicluster.steps.problem import Problem
from tallymc.bicluster.steps.running import SHORT_STAGE, scout

EXPLORING_STEPS = 50


class LoneTuner:
    """A plan that is tuned in stages of doubling length, and fixed after the last tuning step.

    Scouts stand in for the other chains. Each tuner has its own, so chains stay independent.
    The first scout sets out from the chain's labels, and the chain may go on from where it ends.
    """

    def __init__(
        self, problem: Problem, labels: IntArray, steps: int, rng: np.random.Generator
    ) -> None:
        self.first, self.scouts = problem.plan, scout(problem, labels, rng)
        self.plan = with_differences(self.first, self.scouts)
        self.promising = np.zeros(len(self.plan.nodes), bool)
        self.stage_ends = {max(steps >> halvings, min(steps, SHORT_STAGE)) for halvings in range(9)}
        self.steps, self.made = steps, 0
        self.seen: list[IntArray] = []

    def see(self, labels: IntArray) -> None:
        """Take note of one step's partition."""
        self.made += 1
        if self.made <= self.steps:
            self.seen.append(labels)
        if self.made in self.stage_ends:
            seen, rivals = np.array([*self.seen, *self.scouts]), [labels, *self.scouts]
            exploring = self.made < min(self.steps, EXPLORING_STEPS)
            self.plan = tuned(
                self.first, self.plan, self.promising, seen, rivals, exploring=exploring
            )
            self.promising, self.seen = np.zeros(len(self.plan.nodes), bool), []
