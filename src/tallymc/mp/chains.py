"""Chains of a compiled kernel on threads: the draws of `pm.sample` without its start-up cost."""

import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import xarray as xr

from tallymc.progress import progress
from tallymc.sampling.convergence import STRICT, Convergence, Limits, diagnose
from tallymc.sampling.settings import by_draw

type Draws = dict[str, np.ndarray]
# Advances a chain by (draws, sweeps for each) and returns arrays whose first axis is the draw.
type Chain = Callable[[int, int], Draws]

# A chunk of draws takes about this many updates of a count's log rate: a fraction of a second.
_UPDATES_PER_CHUNK = 2_000_000
_LONGER_RUNS = (4, 16)
# Gibbs chains are slow where their autocorrelation is high, so a few elements tell the worst.
_WATCHED = 3


def run_chains(chains: Sequence[Chain], draws: int, sweeps: int, cells: int) -> Draws:
    """Arrays of shape (chain, draw, ...). `cells` is the number of counts, a measure of work."""
    chunk = max(1, _UPDATES_PER_CHUNK // (cells * sweeps))
    stored: Draws = {}
    with (
        progress("Sampling", len(chains) * draws) as advance,
        ThreadPoolExecutor(min(len(chains), os.cpu_count() or 1)) as threads,
    ):
        for start in range(0, draws, chunk):
            size = min(chunk, draws - start)
            results = [threads.submit(chain, size, sweeps) for chain in chains]
            for index, result in enumerate(results):
                for name, values in result.result().items():
                    if name not in stored:
                        stored[name] = np.empty(
                            (len(chains), draws, *values.shape[1:]), values.dtype
                        )
                    stored[name][index, start : start + size] = values
                advance(size)
    return stored


def sample_until_agreed(
    chains: Sequence[Chain],
    dims: Mapping[str, tuple[str, ...]],
    coords: Mapping[str, np.ndarray],
    *,
    tune: int,
    draws: int,
    sweeps: int,
    cells: int,
    limits: Limits = STRICT,
) -> tuple[xr.Dataset, Draws, Convergence]:
    """Warm up and draw; while the chains mix poorly, draw again with more sweeps for each draw.

    Returns the posterior, made of the arrays named in `dims`, the other arrays, and the verdict.
    """
    run_chains(chains, tune, sweeps, cells)
    for factor in (1, *_LONGER_RUNS):
        stored = run_chains(chains, draws, factor * sweeps, cells)
        stored["sweeps"] = np.full((len(chains), draws), factor * sweeps)
        posterior = by_draw(
            {name: stored.pop(name) for name in dims if name in stored}, dims, coords
        )
        verdict = diagnose(posterior, limits=limits, most=_WATCHED)
        # Nearly independent draws that are merely too few gain nothing from more sweeps.
        too_few = verdict.ess > verdict.draws / 3 or verdict.draws < limits.ess
        if verdict.converged or too_few or not np.isfinite(verdict.rhat):
            break
    return posterior, stored, verdict
