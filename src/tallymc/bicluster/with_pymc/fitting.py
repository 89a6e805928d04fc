"""Fits that go through `pm.sample`: those with a prior, or a whole model, written by the user."""

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.model.transform.conditioning import remove_value_transforms

from tallymc.arrays import IntArray
from tallymc.bicluster.model.encoding import smallest_integer
from tallymc.bicluster.model.partitions import ewens_pitman, in_order_of_appearance
from tallymc.bicluster.posterior.diagnostics import tie_rounding
from tallymc.bicluster.posterior.trace import mean_hyperparameters
from tallymc.bicluster.posterior.verdict import conclude
from tallymc.bicluster.sampler.problem import prepare
from tallymc.bicluster.sampler.search import polish
from tallymc.bicluster.with_pymc.step import PartitionStep
from tallymc.bicluster.with_pymc.structure import Structure, find_structure
from tallymc.errors import InputError
from tallymc.progress import progress

TUNE = 300
# Each round starts afresh, with this many times the sweeps between two draws.
GROWTH = 4


def fit_by_pymc(
    model: pm.Model,
    discount: float,
    concentration: float,
    *,
    start: IntArray | None,
    draws: int,
    chains: int,
    max_sweeps: int | None,
    rng: np.random.Generator,
) -> xr.DataTree:
    if draws == 0:
        raise InputError("A prior function needs sampling: set draws above 0.")
    structure = find_structure(model)
    steps, sweeps = [], 1
    if PartitionStep.competence(structure.partition, False):
        steps = [PartitionStep([structure.partition], model=model)]
        # Python runs between the sweeps here, and tests each change under a user's own prior.
        slowdown = 2 if structure.is_ewens_pitman else 8
        max_sweeps = max_sweeps or steps[0].problem.default_budget(draws) // slowdown
    tune = min(TUNE, max_sweeps // 2) if max_sweeps else TUNE
    draws = min(draws, max_sweeps - tune) if max_sweeps else draws
    initvals: list[Any] = [None if start is None else {structure.partition.name: start}]
    spent = 0
    while True:
        with progress("Sampling", chains * (tune + draws)) as advance:
            idata = pm.sample(
                draws,
                tune=tune,
                chains=chains,
                cores=1,
                step=steps or None,
                initvals=initvals + [None] * (chains - 1),
                random_seed=rng,
                quiet=True,
                compute_convergence_checks=False,
                callback=lambda **_: advance(1),
                model=model,
            )
        sizes = idata["posterior"].sizes
        whole = (sizes["chain"], sizes["draw"]) == (chains, draws)
        idata.attrs["sweeps"] = sweeps * (tune + draws)
        idata = adopt_trace(
            idata, model, discount, concentration, "budget" if whole else "interrupt"
        )
        spent, sweeps = spent + idata.attrs["sweeps"], sweeps * GROWTH
        affordable = steps and spent + sweeps * (tune + draws) <= (max_sweeps or 0)
        if idata.attrs["converged"] or not (whole and chains > 1 and affordable):
            return idata
        steps[0].sweeps = sweeps


def adopt_trace(
    idata: xr.DataTree, model: pm.Model, discount: float, concentration: float, ending: str = "pymc"
) -> xr.DataTree:
    """A copy of the trace with all that a fit holds, so that the model is no longer needed.

    `discount` and `concentration` seat new rows if the model's prior is not Ewens-Pitman.
    """
    structure = find_structure(remove_value_transforms(model))
    idata, likelihood = idata.copy(), structure.likelihood
    posterior = idata["posterior"].to_dataset()
    if absent := [item.name for item in model.free_RVs if item.name not in posterior]:
        raise InputError(f"The trace lacks the model's variables {absent}.")
    draws = {item.name: posterior[item.name].to_numpy() for item in model.free_RVs}
    shape = posterior.sizes["chain"], posterior.sizes["draw"]
    points = [{name: array[at] for name, array in draws.items()} for at in np.ndindex(shape)]
    partitions = np.array(
        [in_order_of_appearance(point[structure.partition.name]) for point in points]
    )
    log_density = structure.compile_log_density(None)
    log_posterior = tie_rounding(np.array([log_density(point) for point in points]))

    narrow = partitions.astype(smallest_integer(int(partitions.max())))
    idata["posterior"] = posterior.assign(
        partition=(("chain", "draw", "row"), narrow.reshape(*shape, -1)),
        log_posterior=(("chain", "draw"), log_posterior.reshape(shape)),
    )
    stored = xr.Dataset({"discount": discount, "concentration": concentration})
    idata["hyperparameters"] = stored.assign(_hyperparameters(structure, points, shape))
    labels = partitions[log_posterior.argmax()]
    if structure.is_ewens_pitman:
        gamma, *parameters = mean_hyperparameters(idata, likelihood)
        rng = np.random.default_rng(0)
        prior = ewens_pitman(len(labels), *parameters)
        problem = prepare(likelihood, prior, gamma, rng, merge_columns=gamma.shape[1] == 1)
        labels = polish(problem, partitions.reshape(*shape, -1), log_posterior.reshape(shape), rng)
    else:
        idata["hyperparameters"].attrs["partition_prior"] = "custom"
    conclude(idata, likelihood, labels, ending)
    return idata


def log_prior_at_means(model: pm.Model, idata: xr.DataTree, labels: IntArray) -> float:
    """A user's log prior of a partition, with the other variables at their posterior means."""
    structure = find_structure(remove_value_transforms(model))
    means = {
        item.name: idata["posterior"][item.name].mean(("chain", "draw")) for item in model.free_RVs
    }
    point = {name: mean.to_numpy().astype(model[name].dtype) for name, mean in means.items()}
    log_prior = structure.compile_log_density(structure.prior_terms)
    return float(log_prior(point | {structure.partition.name: labels}))


def _hyperparameters(
    structure: Structure, points: list[dict[str, Any]], shape: tuple[int, int]
) -> dict[str, Any]:
    """Each hyperparameter's value, by chain and draw if it is random."""
    values = list(map(structure.compile_hyperparameters(), points))
    variables = {}
    for name, first in values[0].items():
        dims = ("status", "column")[: first.ndim]
        variables[name] = dims, first
        if structure.is_random(name):
            by_draw = np.reshape([value[name] for value in values], (*shape, *first.shape))
            variables[name] = ("chain", "draw", *dims), by_draw
    return variables
