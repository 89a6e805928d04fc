"""Chains on threads that start apart and run until they agree or their budget ends."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Literal, NamedTuple

import numpy as np

from tallymc.arrays import FloatArray, IntArray
from tallymc.bicluster.chain import Draws
from tallymc.bicluster.diagnostics import diagnose, tie_rounding
from tallymc.bicluster.encoding import smallest_integer
from tallymc.bicluster.problem import Problem
from tallymc.progress import progress

WARM_UP = 150
BATCH_SECONDS = 0.5

type Ending = Literal["agreed", "budget", "interrupt"]


class Run(NamedTuple):
    """The kept draws, with axes (chain, draw, ...), and how the run went."""

    partitions: IntArray
    log_posterior: FloatArray
    tallies: IntArray
    sweeps: int
    ending: Ending


def sample(
    problem: Problem,
    starts: Sequence[IntArray],
    draws: int,
    max_sweeps: int,
    threads: int,
    rng: np.random.Generator,
) -> Run:
    """Sample in rounds, each twice as long as the last, which becomes its warm-up.

    Each chain has its own generator and the rounds are cut into the same batches on any machine,
    so the number of threads changes nothing. Ctrl-C ends the run and keeps the latest draws.
    """
    chains = _Chains(problem, starts, rng)
    with ThreadPoolExecutor(threads) as pool:
        try:
            for number, (n_draws, thin) in enumerate(_rounds(draws, max_sweeps)):
                with progress(
                    f"Sampling, round {number}" if number else "Warming up", n_draws
                ) as advance:
                    batch = max(1, problem.sweeps_in(BATCH_SECONDS) // thin)
                    for done in range(0, n_draws, batch):
                        chains.advance(pool, min(batch, n_draws - done), thin, keep=draws)
                        advance(batch)
                run = chains.latest(n_draws, "agreed")
                if number and (len(starts) == 1 or diagnose(*run[:2]).converged):
                    return run
        except KeyboardInterrupt:
            chains.stop[0] = 1
            pool.shutdown(cancel_futures=True)
            if not all(chains.kept):
                raise
            return chains.latest(draws, "interrupt")
    return run._replace(ending="budget")


def _rounds(draws: int, max_sweeps: int) -> Iterator[tuple[int, int]]:
    """Number of draws and their spacing in sweeps, for the warm-up and each round after it."""
    spent = min(WARM_UP, max_sweeps // 3) if max_sweeps >= WARM_UP + draws else max_sweeps // 2
    yield max(spent, 1), 1
    thin = 1
    while (left := max_sweeps - max(spent, 1)) >= (1 if thin == 1 else draws * thin // 2):
        thin = max(1, min(thin, left // draws))
        yield min(draws, left), thin
        spent += min(draws, left) * thin
        thin *= 2


class _Chains:
    """The chains' latest draws. Their working arrays exist only while a thread runs them."""

    def __init__(
        self, problem: Problem, starts: Sequence[IntArray], rng: np.random.Generator
    ) -> None:
        self.problem, self.starts, self.rngs = problem, starts, rng.spawn(len(starts))
        self.kept: list[list[Draws]] = [[] for _ in starts]
        self.stop = np.zeros(1, np.int64)
        self.sweeps = 0

    def advance(self, pool: ThreadPoolExecutor, n_draws: int, thin: int, keep: int) -> None:
        def advance_one(chain: int) -> None:
            kept = self.kept[chain]
            labels = kept[-1].partitions[-1] if kept else self.starts[chain]
            made = self.problem.chain(labels, self.rngs[chain], self.stop).run(
                self.problem.plan, n_draws, thin
            )
            if len(made.partitions):
                narrow = made.partitions.astype(smallest_integer(int(made.partitions.max())))
                kept.append(made._replace(partitions=narrow))
            while sum(len(batch.partitions) for batch in kept[1:]) >= max(keep, WARM_UP):
                del kept[0]

        list(pool.map(advance_one, range(len(self.starts))))
        self.sweeps += n_draws * thin

    def latest(self, n_draws: int, ending: Ending) -> Run:
        joined = [list(map(np.concatenate, zip(*kept, strict=True))) for kept in self.kept]
        n_draws = min(n_draws, *(len(arrays[0]) for arrays in joined))
        draws = Draws(
            *(np.stack([part[-n_draws:] for part in parts]) for parts in zip(*joined, strict=True))
        )
        log_posterior = draws.log_posterior(self.problem.target.column_weight)
        return Run(
            draws.partitions, tie_rounding(log_posterior), draws.tallies, self.sweeps, ending
        )
