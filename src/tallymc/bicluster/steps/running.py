"""Chains on threads that start apart and run until they agree or their budget ends."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from typing import Literal, NamedTuple

import numpy as np

from tallymc.arrays import FloatArray, IntArray
from tallymc.bicluster.preprocessing.encoding import smallest_integer
from tallymc.bicluster.steps.budget import Budget
from tallymc.bicluster.steps.chain import Draws
from tallymc.bicluster.steps.diagnostics import LEAST_DRAWS, diagnose, negligible, tie_rounding
from tallymc.bicluster.steps.layout import Plan
from tallymc.bicluster.steps.plans import tuned
from tallymc.bicluster.steps.problem import Problem
from tallymc.progress import progress

# Sweeps in a stage of the warm-up, at first. Stages lengthen if it goes on.
SHORT_STAGE, LONG_STAGE = 6, 24
DRAWS_FOR_TUNING = 100
# A chain lags if its high log posteriors are this far below another's low ones.
LAG = 3.0
MOST_STAGES_TRAPPED = 6
BATCH_SECONDS = 0.5
N_SCOUTS, SCOUTING_SWEEPS = 4, 200

type Ending = Literal["agreed", "budget", "interrupt"]


class Run(NamedTuple):
    """The kept draws, with axes (chain, draw, ...), and how the run went."""

    partitions: IntArray
    log_posterior: FloatArray
    tallies: IntArray
    sweeps: int
    ending: Ending
    plan: Plan


def sample(
    problem: Problem,
    starts: Sequence[IntArray],
    draws: int,
    max_sweeps: int | None,
    threads: int,
    rng: np.random.Generator,
) -> Run:
    """Warm up until no chain lags, and then sample until the chains agree.

    Each chain has its own generator and the run is cut into the same batches on any machine, so
    the number of threads changes nothing. Ctrl-C ends the run and keeps the latest draws.
    """
    with ThreadPoolExecutor(threads) as pool:
        chains = _Chains(problem, starts, Budget(max_sweeps, draws), pool, rng)
        try:
            while chains.sweeps_left:
                chains.warm_up()
                if run := _sample_until_agreed(chains, draws):
                    return run
        except KeyboardInterrupt:
            chains.stop[0] = 1
            pool.shutdown(cancel_futures=True)
            if not all(chains.kept):
                raise
            return chains.latest(draws, "interrupt")
    return chains.latest(draws, "budget")


def scout(problem: Problem, start: IntArray, rng: np.random.Generator) -> list[IntArray]:
    """Where a warm-up leaves a chain from this start, and others that start apart."""
    starts = [start, *problem.starts_apart(N_SCOUTS - 1)]
    with ThreadPoolExecutor(1) as pool:
        chains = _Chains(problem, starts, Budget(SCOUTING_SWEEPS), pool, rng, quiet=True)
        try:
            chains.warm_up()
        finally:
            chains.stop[0] = 1
    return chains.labels


def _sample_until_agreed(chains: "_Chains", draws: int) -> Run | None:
    """None if the budget ends, or if the draws so far are better used as warm-up."""
    while chains.sweeps_left:
        made = chains.sweeps - chains.warmed_at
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
        tuned_on_little = chains.warmed_at < draws < chains.sweeps_left / 4
        if tuned_on_little or chains.one_lags():
            break
    return None


class _Chains:
    """The chains' draws so far. Their working arrays exist only while a thread runs them."""

    def __init__(
        self,
        problem: Problem,
        starts: Sequence[IntArray],
        budget: Budget,
        pool: ThreadPoolExecutor,
        rng: np.random.Generator,
        quiet: bool = False,
    ) -> None:
        self.problem, self.budget, self.pool, self.quiet = problem, budget, pool, quiet
        self.labels, self.rngs = list(starts), rng.spawn(len(starts))
        self.kept: list[list[Draws]] = [[] for _ in starts]
        self.made_at: list[int] = []
        self.sweeps = self.stage_began = self.warmed_at = 0
        self.stop = np.zeros(1, np.int64)
        self.moves_a_sweep = 0.0
        self.heights, self.stages_trapped = np.full(len(starts), -np.inf), [0] * len(starts)
        self._follow(problem.plan)

    @property
    def sweep_seconds(self) -> float:
        k = np.mean([int(labels.max()) + 1 for labels in self.labels])
        return self.problem.sweep_seconds(self.plan, float(k), self.moves_a_sweep)

    @property
    def sweeps_left(self) -> int:
        return self.budget.sweeps_left(self.sweeps, self.sweep_seconds)

    def warm_up(self) -> None:
        """Run in stages and tune the plan after each, until no chain lags in a long one."""
        while self.sweeps_left:
            level = self.sweeps > SHORT_STAGE and not self.one_lags()
            settled = level and self.sweeps - self.stage_began >= LONG_STAGE
            if self.sweeps:
                self._tune(exploring=not settled)
            if settled:
                return
            if self.sweeps and not level:
                self._restart_the_trapped()
            # A lagging chain catches up soonest just after a tuning, while the blocks fit exactly.
            length = max(LONG_STAGE if level else SHORT_STAGE, self.sweeps // 8)
            self.advance("Warming up", length, thin=max(length // DRAWS_FOR_TUNING, 1))

    def advance(self, activity: str, sweeps: int, thin: int) -> None:
        self.stage_began, end = self.sweeps, self.sweeps + max(sweeps, 1)
        bar = progress(f"{activity} from sweep {self.sweeps:,}", min(sweeps, self.sweeps_left))
        with nullcontext(lambda _: None) if self.quiet else bar as advance:
            while left := min(end - self.sweeps, self.sweeps_left):
                thin, seconds = min(thin, left), self.sweep_seconds
                n_draws = int(np.clip(BATCH_SECONDS / (seconds * thin), 1, left // thin))
                self.made_at += [self.sweeps + thin * (draw + 1) for draw in range(n_draws)]
                jobs = [
                    self.pool.submit(self._run, c, n_draws, thin) for c in range(len(self.kept))
                ]
                self.moves_a_sweep = float(np.mean([job.result() for job in jobs])) / thin
                self.sweeps += n_draws * thin
                self.budget.seconds_spent += n_draws * thin * self.sweep_seconds
                advance(n_draws * thin)

    def one_lags(self) -> bool:
        log_posterior = self.since(self.stage_began, LEAST_DRAWS, "budget").log_posterior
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
        sweeps = int(made_at[-1])
        return Run(made.partitions, log_posterior, made.tallies, sweeps, ending, self.plan)

    def _restart_the_trapped(self) -> None:
        """Give a fresh start to a chain that stays on in a mode of negligible probability."""
        stage = self.since(self.stage_began, DRAWS_FOR_TUNING, "budget")
        best = int(stage.log_posterior.max(axis=1).argmax())
        for c, trapped in enumerate(negligible(stage.partitions, stage.log_posterior)):
            height = stage.log_posterior[c].mean()
            if height > self.heights[c] + LAG:
                self.heights[c], self.stages_trapped[c] = height, 0
            self.stages_trapped[c] += trapped
            if self.stages_trapped[c] == MOST_STAGES_TRAPPED:
                self.labels[c] = self.problem.fresh_start(self.labels[best], self.rngs[c])
                self.heights[c] = -np.inf

    def _tune(self, exploring: bool) -> None:
        recent = self.since(min(self.sweeps // 2, self.stage_began), DRAWS_FOR_TUNING, "budget")
        seen, promising = np.concatenate(recent.partitions), self.promising.any(axis=0)
        first = self.problem.plan
        self._follow(tuned(first, self.plan, promising, seen, self.labels, exploring=exploring))

    def _follow(self, plan: Plan) -> None:
        self.plan, self.warmed_at = plan, self.sweeps
        self.promising = np.zeros((len(self.kept), len(plan.nodes)), bool)

    def _times(self) -> IntArray:
        """The sweep of each draw that all chains have made. They differ after an interrupt."""
        complete = min(sum(len(batch.partitions) for batch in kept) for kept in self.kept)
        return np.array(self.made_at[:complete])

    def _run(self, c: int, n_draws: int, thin: int) -> float:
        """Returns the number of accepted moves a draw."""
        chain = self.problem.chain(self.labels[c], self.rngs[c], self.stop)
        made = chain.run(self.plan, n_draws, thin, self.promising[c])
        if len(made.partitions):
            narrow = made.partitions.astype(smallest_integer(int(made.partitions.max())))
            self.kept[c].append(made._replace(partitions=narrow))
            self.labels[c] = narrow[-1]
        return made.tallies[..., 1].sum() / n_draws
