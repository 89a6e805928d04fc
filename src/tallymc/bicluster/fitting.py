"""The default fit, from a table to a DataTree, on the kernels alone."""

import numpy as np
import xarray as xr

from tallymc.arrays import IntArray
from tallymc.bicluster.model.likelihood import Likelihood
from tallymc.bicluster.model.partitions import ewens_pitman, in_order_of_appearance
from tallymc.bicluster.posterior.verdict import conclude
from tallymc.bicluster.steps.layout import STAT_NAMES
from tallymc.bicluster.steps.problem import prepare
from tallymc.bicluster.steps.running import sample
from tallymc.bicluster.steps.search import polish, search
from tallymc.errors import InputError
from tallymc.sampling.settings import by_draw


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
    idata = xr.DataTree()
    idata["hyperparameters"] = xr.Dataset({"discount": discount, "concentration": concentration})

    if draws == 0:
        labels = search(problem, given, rng)
        partitions = in_order_of_appearance(labels)[None, None]
        log_posterior, ending = np.full((1, 1), problem.score(labels)), "search"
    else:
        starts = (given + problem.starts_apart(chains))[:chains]
        run = sample(problem, starts, draws, max_sweeps, threads, rng)
        partitions, log_posterior, ending = run.partitions, run.log_posterior, run.ending
        labels = partitions.reshape(-1, len(starts[0]))[log_posterior.argmax()]
        try:
            if ending != "interrupt":
                labels = polish(problem, run.plan, partitions, log_posterior, rng, given)
        except KeyboardInterrupt:
            ending = "interrupt"
        idata.attrs["sweeps"] = run.sweeps
        tallies = np.moveaxis(run.tallies.reshape(*log_posterior.shape, -1), -1, 0)
        idata["sample_stats"] = by_draw(dict(zip(STAT_NAMES, tallies, strict=True)))
    arrays = {"log_posterior": log_posterior, "partition": partitions}
    idata["posterior"] = by_draw(arrays, {"partition": ("row",)})
    conclude(idata, likelihood, labels, ending)
    return idata
