"""Chains on threads that start apart and run until they agree or their budget ends."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Literal, NamedTuple

import numpy as np

from tallymc.arrays import FloatArray, IntArray
from tallymc.bicluster.model.encoding import smallest_integer
from tallymc.bicluster.posterior.diagnostics import LEAST_DRAWS, diagnose, tie_rounding
from tallymc.bicluster.sampler.chain import Draws
from tallymc.bicluster.sampler.plans import with_differences
from tallymc.bicluster.sampler.problem import Problem
from tallymc.progress import progress

# The warm-up has at least this many stages. They lengthen as it goes on.
FEWEST_STAGES = 4
SHORTEST_STAGE, STAGE_SECONDS = (6, 20), 0.7
# A chain lags if its high log posteriors are this far below another's low ones.
LAG = 3.0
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
    """Warm up until no chain lags, and then sample until the chains agree.

    Each chain has its own generator and the run is cut into the same batches on any machine, so
    the number of threads changes nothing. Ctrl-C ends the run and keeps the latest draws.
    """
    with ThreadPoolExecutor(threads) as pool:
        chains = _Chains(problem, starts, max_sweeps, pool, rng)
        try:
            while chains.sweeps < max_sweeps:
                chains.warm_up(draws)
                if run := _sample_until_agreed(chains, draws):
                    return run
        except KeyboardInterrupt:
            chains.stop[0] = 1
            pool.shutdown(cancel_futures=True)
            if not all(chains.kept):
                raise
            return chains.latest(draws, "interrupt")
    return chains.latest(draws, "budget")


def _sample_until_agreed(chains: "_Chains", draws: int) -> Run | None:
    """None if the budget ends, or if a chain turns out to lag and the warm-up must go on."""
    while chains.sweeps < chains.max_sweeps:
        before, made = chains.sweeps, chains.sweeps - chains.warmed_at
        chains.advance("Sampling", made // 2 if made else draws, thin=max(made // (2 * draws), 1))
        if chains.sweeps - chains.warmed_at < draws:
            break
        # If the whole run does not agree, its later half still may.
        halfway = min((chains.warmed_at + chains.sweeps) // 2, chains.sweeps - draws)
        for since in dict.fromkeys([chains.warmed_at, halfway]):
            run = chains.since(since, draws, "agreed")
            can_agree = len(run.partitions) > 1 and draws >= LEAST_DRAWS
            if not can_agree or diagnose(run.partitions, run.log_posterior).converged:
                return run
        if chains.one_lags(before):
            break
    return None


class _Chains:
    """The chains' draws so far. Their working arrays exist only while a thread runs them."""

    def __init__(
        self,
        problem: Problem,
        starts: Sequence[IntArray],
        max_sweeps: int,
        pool: ThreadPoolExecutor,
        rng: np.random.Generator,
    ) -> None:
        self.problem, self.plan = problem, problem.plan
        self.max_sweeps, self.pool = max_sweeps, pool
        self.labels, self.rngs = list(starts), rng.spawn(len(starts))
        self.kept: list[list[Draws]] = [[] for _ in starts]
        self.made_at: list[int] = []
        self.sweeps, self.warmed_at = 0, 0
        self.stop = np.zeros(1, np.int64)

    def warm_up(self, draws: int) -> None:
        """Run in stages, after each of which the block moves learn how the chains differ."""
        shortest = int(np.clip(self.problem.sweeps_in(STAGE_SECONDS), *SHORTEST_STAGE))
        while self.sweeps < self.max_sweeps:
            before, length = self.sweeps, max(shortest, self.sweeps // 8)
            self.advance("Warming up", length, thin=max(length // max(draws, shortest), 1))
            self.plan = with_differences(self.problem.plan, self.labels)
            self.warmed_at = self.sweeps
            if self.sweeps >= FEWEST_STAGES * shortest and not self.one_lags(before):
                return

    def advance(self, activity: str, sweeps: int, thin: int) -> None:
        sweeps = min(max(sweeps, 1), self.max_sweeps - self.sweeps)
        thin = min(thin, sweeps)
        batch = max(self.problem.sweeps_in(BATCH_SECONDS) // thin, 1)
        with progress(f"{activity} from sweep {self.sweeps:,}", sweeps // thin) as advance:
            for done in range(0, sweeps // thin, batch):
                n_draws = min(batch, sweeps // thin - done)
                self.made_at += [self.sweeps + thin * (draw + 1) for draw in range(n_draws)]
                jobs = [
                    self.pool.submit(self._run, c, n_draws, thin) for c in range(len(self.kept))
                ]
                for job in jobs:
                    job.result()
                self.sweeps += n_draws * thin
                advance(n_draws)

    def one_lags(self, since: int) -> bool:
        log_posterior = self.since(since, LEAST_DRAWS, "budget").log_posterior
        low, high = np.quantile(log_posterior, [0.2, 0.8], axis=1)
        return bool(high.min() + LAG < low.max())

    def latest(self, draws: int, ending: Ending) -> Run:
        """The draws after the warm-up, or the later half of all if that is more."""
        made_at = self._times()
        return self.since(min(self.warmed_at, made_at[-1] // 2), draws, ending)

    def since(self, sweep: int, draws: int, ending: Ending) -> Run:
        """At most this many draws of each chain, evenly spread over the sweeps after `sweep`."""
        made_at = self._times()
        chosen = np.flatnonzero(made_at > sweep)
        if len(chosen) > draws:
            wanted = np.searchsorted(made_at, np.linspace(made_at[-1], sweep, draws, False)[::-1])
            # Where draws are sparser than wanted, step back so that none is taken twice.
            place = np.arange(draws)
            chosen = np.minimum.accumulate((wanted - place)[::-1])[::-1] + place
        by_chain = [
            [np.concatenate(parts)[chosen] for parts in zip(*kept, strict=True)]
            for kept in self.kept
        ]
        made = Draws(*map(np.stack, zip(*by_chain, strict=True)))
        log_posterior = tie_rounding(made.log_posterior(self.problem.target.column_weight))
        return Run(made.partitions, log_posterior, made.tallies, int(made_at[-1]), ending)

    def _times(self) -> IntArray:
        """The sweep of each draw that all chains have made. They differ after an interrupt."""
        complete = min(sum(len(batch.partitions) for batch in kept) for kept in self.kept)
        return np.array(self.made_at[:complete])

    def _run(self, c: int, n_draws: int, thin: int) -> None:
        chain = self.problem.chain(self.labels[c], self.rngs[c], self.stop)
        made = chain.run(self.plan, n_draws, thin)
        if len(made.partitions):
            narrow = made.partitions.astype(smallest_integer(int(made.partitions.max())))
            self.kept[c].append(made._replace(partitions=narrow))
            self.labels[c] = narrow[-1]
