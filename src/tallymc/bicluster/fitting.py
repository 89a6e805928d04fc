"""The default fit, from a table to a DataTree, on the kernels alone."""

import numpy as np
import xarray as xr

from tallymc.arrays import IntArray
from tallymc.bicluster.kernels.layout import MOVES
from tallymc.bicluster.likelihood import Likelihood
from tallymc.bicluster.partitions import ewens_pitman, in_order_of_appearance
from tallymc.bicluster.problem import Problem, prepare
from tallymc.bicluster.sampling import sample
from tallymc.bicluster.search import best_cuts, climb
from tallymc.bicluster.verdict import conclude
from tallymc.errors import InputError

# The default budget of each chain, in CPU seconds as `Problem.sweeps_in` reckons them, and its limits.
CHAIN_SECONDS = 40
FEWEST_SWEEPS, MOST_SWEEPS = 100, 32_000
SEARCH_SECONDS = 2


def fit_by_kernels(
    likelihood: Likelihood,
    discount: float,
    concentration: float,
    *,
    start: IntArray | None,
    draws: int,
    chains: int,
    max_sweeps: int | None,
    threads: int,
    rng: np.random.Generator,
) -> xr.DataTree:
    prior = ewens_pitman(likelihood.shape[0], discount, concentration)
    if start is not None and start.max() >= prior.most_clusters:
        raise InputError(
            f"The start has {start.max() + 1} clusters; the prior allows {prior.most_clusters}."
        )
    problem = prepare(likelihood, prior, likelihood.gamma, rng)
    given = [] if start is None else [start]
    search_sweeps = problem.sweeps_in(SEARCH_SECONDS)
    idata = xr.DataTree()
    idata["hyperparameters"] = xr.Dataset({"discount": discount, "concentration": concentration})

    if draws == 0:
        labels = climb(problem, given + best_cuts(problem, rng, 4), search_sweeps, rng)
        partitions = in_order_of_appearance(labels)[None, None]
        score = prior.log_probability(labels) + likelihood.log_likelihood(labels, likelihood.gamma)
        log_posterior, ending = np.full((1, 1), score), "search"
    else:
        starts = (given + problem.starts_apart(chains))[:chains]
        run = sample(problem, starts, draws, max_sweeps or default_budget(problem), threads, rng)
        partitions, log_posterior, ending = run.partitions, run.log_posterior, run.ending
        best_draws = partitions[np.arange(chains), log_posterior.argmax(axis=1)]
        labels = best_draws[log_posterior.max(axis=1).argmax()]
        if ending != "interrupt":
            labels = climb(problem, [*given, *best_draws], search_sweeps // 2, rng)
        idata.attrs["sweeps"] = run.sweeps
        idata["sample_stats"] = _by_draw(
            {
                f"{move}_{outcome}": run.tallies[:, :, number, side]
                for number, move in enumerate(MOVES)
                for side, outcome in enumerate(("tried", "accepted"))
            }
        )
    posterior = _by_draw({"log_posterior": log_posterior})
    idata["posterior"] = posterior.assign(partition=(("chain", "draw", "row"), partitions))
    conclude(idata, likelihood, labels, ending)
    return idata


def default_budget(problem: Problem) -> int:
    return int(np.clip(problem.sweeps_in(CHAIN_SECONDS), FEWEST_SWEEPS, MOST_SWEEPS))


def _by_draw(arrays: dict[str, np.ndarray]) -> xr.Dataset:
    dataset = xr.Dataset({name: (("chain", "draw"), array) for name, array in arrays.items()})
    return dataset.assign_coords({dim: np.arange(size) for dim, size in dataset.sizes.items()})
