"""How long a chain may run. Time is reckoned from the work, so that a seed fixes the result."""

from dataclasses import dataclass

import numpy as np

from tallymc.bicluster.steps.layout import Plan, Table

# A chain's default budget, and its limits in sweeps. More than the usual draws raise all three.
CHAIN_SECONDS = 40
FEWEST_SWEEPS, MOST_SWEEPS = 100, 32_000
USUAL_DRAWS = 500


@dataclass
class Budget:
    """The user's number of sweeps, or else about `CHAIN_SECONDS`."""

    max_sweeps: int | None
    draws: int = USUAL_DRAWS
    seconds_spent: float = 0.0

    def sweeps_left(self, made: int, sweep_seconds: float) -> int:
        if self.max_sweeps is not None:
            return self.max_sweeps - made
        scale = max(self.draws / USUAL_DRAWS, 1)
        total = made + (scale * CHAIN_SECONDS - self.seconds_spent) / sweep_seconds
        return max(int(np.clip(total, scale * FEWEST_SWEEPS, scale * MOST_SWEEPS)) - made, 0)


def sweep_seconds(table: Table, plan: Plan, k: float, accepted: float) -> float:
    """About how long a sweep takes among k clusters, if it accepts this many moves."""
    n_rows, n_patterns = len(table.pattern), len(table.starts) - 1
    drawn = float(plan.alertness.sum())
    nanoseconds_a_column = (
        min(drawn, n_patterns) * (6 + 0.5 * k)
        # Where rows move, many others are close calls that cannot be dropped early.
        + accepted * (100 + 11 * k)
        + plan.n_blocks * (40 + 0.8 * k)
        + plan.n_pairs * (50 + 2.5 * n_rows / k)
    )
    besides = 10 * n_rows + drawn * (500 + 60 * k) + 2_000 * (plan.n_blocks + accepted + 10)
    return 1e-9 * (nanoseconds_a_column * len(table.multiplicity) + besides)
