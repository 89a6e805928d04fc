"""The driver that runs any kernel's chains on threads until they agree.

Work is counted in sweeps and cut into the same batches on every machine, so the chains' seeds alone
fix the result, whatever the clock or the number of threads.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from tallymc.progress import progress

type Draws = dict[str, np.ndarray]
# Makes (n_draws, thin) draws, each after `thin` sweeps, as arrays whose first axis is the draw. A
# chain holds its own state and generator.
type Chain = Callable[[int, int], Draws]
type Ending = Literal["agreed", "budget", "interrupt"]


class Run(NamedTuple):
    """The kept draws, with axes (chain, draw, ...), their spacing in sweeps, and why they end."""

    draws: Draws
    thin: int
    ending: Ending


@dataclass
class Chains:
    """Chains that advance side by side.

    Parameters
    ----------
    chains : sequence of callable
        Each takes `(n_draws, thin)` and returns a dictionary of arrays with the draws first.
    batch : int
        Sweeps to ask of a chain in one call. Ctrl-C and the progress bar wait for a call to end.
    max_sweeps : float
        The budget of each chain, warm-up included.
    threads : int, optional
        Chains to run at once; by default one for each core.

    Attributes
    ----------
    sweeps : int
        The sweeps that each chain has made.
    """

    chains: Sequence[Chain]
    batch: int
    max_sweeps: float = np.inf
    threads: int | None = None
    sweeps: int = 0

    @property
    def sweeps_left(self) -> float:
        return max(self.max_sweeps - self.sweeps, 0)

    def warm_up(self, sweeps: int) -> None:
        """Make this many sweeps and keep nothing."""
        whole, rest = divmod(sweeps, self.batch)
        plan = [(1, self.batch)] * whole + [(1, rest)] * bool(rest)
        self._run(plan, "Warming up", lambda _: None)

    def draw(self, n_draws: int, thin: int = 1, activity: str = "Sampling") -> Draws:
        """One run of fixed length, as (chain, draw, ...) arrays."""
        batches: list[Draws] = []
        self._run(self._batches(n_draws, thin), activity, batches.append)
        return _joined(batches)

    def sample(self, n_draws: int, agree: Callable[[Draws], bool], thin: int = 1) -> Run:
        """Draw until `agree` accepts the (chain, draw, ...) arrays, or the budget ends.

        While the chains disagree the run is doubled: its first quarter becomes warm-up, every
        second draw of the rest is kept, and new draws at twice the thinning make up the number.
        Ctrl-C returns the draws so far, if there are any.
        """
        batches: list[Draws] = []
        wanted = int(np.clip(self.sweeps_left / thin, 1, n_draws))
        try:
            while True:
                self._run(self._batches(wanted, thin), "Sampling", batches.append)
                batches = [_joined(batches)]
                if agree(batches[0]):
                    return Run(batches[0], thin, "agreed")
                affordable = self.sweeps_left / (2 * thin)
                if affordable < n_draws - n_draws // 2:
                    return Run(batches[0], thin, "budget")
                wanted = int(min(affordable, n_draws - 3 * n_draws // 8))
                kept = np.arange(2 * wanted + 1 - n_draws, n_draws, 2)
                batches = [{name: array[:, kept] for name, array in batches[0].items()}]
                thin *= 2
        except KeyboardInterrupt:
            if not batches:
                raise
            return Run(_joined(batches), thin, "interrupt")

    def _batches(self, n_draws: int, thin: int) -> list[tuple[int, int]]:
        size = max(self.batch // thin, 1)
        return [(min(size, n_draws - start), thin) for start in range(0, n_draws, size)]

    def _run(
        self, calls: list[tuple[int, int]], activity: str, keep: Callable[[Draws], None]
    ) -> None:
        pool = ThreadPoolExecutor(self.threads or os.cpu_count())
        try:
            with progress(activity, sum(n_draws * thin for n_draws, thin in calls)) as advance:
                for n_draws, thin in calls:
                    jobs = [pool.submit(chain, n_draws, thin) for chain in self.chains]
                    made = [job.result() for job in jobs]
                    keep({name: np.stack([each[name] for each in made]) for name in made[0]})
                    self.sweeps += n_draws * thin
                    advance(n_draws * thin)
        finally:
            pool.shutdown(cancel_futures=True)


def _joined(batches: list[Draws]) -> Draws:
    if len(batches) == 1:
        return batches[0]
    return {name: np.concatenate([each[name] for each in batches], axis=1) for name in batches[0]}
