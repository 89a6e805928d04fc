"""Fits that go through `pm.sample`: those with a prior, or a whole model, written by the user."""

from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.model.transform.conditioning import remove_value_transforms

from tallymc.arrays import FloatArray, IntArray
from tallymc.bicluster.model.partitions import (
    DEFAULT_PRIOR,
    distinct_rows,
    ewens_pitman,
    in_order_of_appearance,
)
from tallymc.bicluster.model.structure import Structure, find_structure
from tallymc.bicluster.posterior.seating import seating_tilt
from tallymc.bicluster.posterior.trace import mean_hyperparameters
from tallymc.bicluster.posterior.verdict import conclude
from tallymc.bicluster.preprocessing.encoding import smallest_integer
from tallymc.bicluster.steps.budget import Budget
from tallymc.bicluster.steps.diagnostics import tie_rounding
from tallymc.bicluster.steps.problem import STARTING_COUNTS, prepare
from tallymc.bicluster.steps.search import polish
from tallymc.bicluster.steps.step import PartitionStep, Point
from tallymc.errors import InputError
from tallymc.progress import progress
from tallymc.sampling.threads import one_blas_thread

TUNE = 300
# Each round starts afresh, with this many times the sweeps between two draws.
GROWTH = 4
# What PyMC and the step add to a sweep.
PYTHON_SECONDS = 2e-3
# Rows on which each draw tries a user's prior, and the evaluations that all draws may take.
PROBES, MOST_EVALUATIONS = (3, 15), 50_000


@one_blas_thread()
def fit_by_pymc(
    model: pm.Model,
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
        problem = steps[0].problem
        seconds = problem.sweep_seconds(problem.plan, STARTING_COUNTS[0]) + PYTHON_SECONDS
        # Under a user's own prior, Python also tests each change.
        slowdown = 1 if structure.is_ewens_pitman else 3
        max_sweeps = Budget(max_sweeps, draws).sweeps_left(0, slowdown * seconds)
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
        idata = adopt_trace(idata, model, "budget" if whole else "interrupt")
        spent, sweeps = spent + idata.attrs["sweeps"], sweeps * GROWTH
        affordable = steps and spent + sweeps * (tune + draws) <= (max_sweeps or 0)
        if idata.attrs["converged"] or not (whole and chains > 1 and affordable):
            return idata
        steps[0].sweeps = sweeps


def adopt_trace(idata: xr.DataTree, model: pm.Model, ending: str = "pymc") -> xr.DataTree:
    """A copy of the trace with all that a fit holds, so that the model is no longer needed."""
    structure = _untransformed_structure(model)
    idata, likelihood = idata.copy(), structure.likelihood
    posterior = idata["posterior"].to_dataset()
    points, position = _distinct_points(posterior, [item.name for item in model.free_RVs])
    distinct = np.array([in_order_of_appearance(at[structure.partition.name]) for at in points])
    partitions = distinct.astype(smallest_integer(int(distinct.max())))[position]
    values: list[Point] = [
        DEFAULT_PRIOR | found for found in map(structure.compile_hyperparameters(), points)
    ]
    log_posterior = tie_rounding(np.array(list(map(structure.compile_log_density(), points))))[
        position
    ]
    idata["posterior"] = posterior.assign(
        partition=(("chain", "draw", "row"), partitions),
        log_posterior=(("chain", "draw"), log_posterior),
    )

    stored = xr.Dataset()
    for name, first in values[0].items():
        dims = ("status", "column")[: np.ndim(first)]
        stored[name] = dims, first
        if structure.is_random(name):
            stored[name] = ("chain", "draw", *dims), np.array([at[name] for at in values])[position]
    if not structure.is_ewens_pitman:
        tilts = _tilts(structure, points, values, int(distinct.max()) + 2)
        stored["seating_tilt"] = ("chain", "draw", "seat"), tilts[position]
        stored.attrs["partition_prior"] = "custom"
    idata["hyperparameters"] = stored

    labels = distinct[position.flat[log_posterior.argmax()]]
    if structure.is_ewens_pitman:
        gamma, *parameters = mean_hyperparameters(idata, likelihood)
        rng = np.random.default_rng(0)
        prior = ewens_pitman(len(labels), *parameters)
        problem = prepare(likelihood, prior, gamma, rng, merge_columns=gamma.shape[1] == 1)
        labels = polish(problem, problem.plan, partitions, log_posterior, rng)
    conclude(idata, likelihood, labels, ending)
    return idata


def log_prior_at_means(model: pm.Model, idata: xr.DataTree, labels: IntArray) -> float:
    """A user's log prior of a partition, with the other variables at their posterior means."""
    structure = _untransformed_structure(model)
    means = {
        item.name: idata["posterior"][item.name].mean(("chain", "draw")) for item in model.free_RVs
    }
    point = {name: mean.to_numpy().astype(model[name].dtype) for name, mean in means.items()}
    return structure.compile_log_prior()(point, labels)


def _untransformed_structure(model: pm.Model) -> Structure:
    """Of a copy of the model that takes values as a trace holds them."""
    # PyMC cannot copy a model that has initial values, and the copy has no use for them.
    initial = dict(model.rvs_to_initial_values)
    model.rvs_to_initial_values.update(dict.fromkeys(initial))
    try:
        return find_structure(remove_value_transforms(model))
    finally:
        model.rvs_to_initial_values.update(initial)


def _distinct_points(posterior: xr.Dataset, names: list[str]) -> tuple[list[Point], IntArray]:
    """The distinct draws of these variables, and (chain, draw) each draw's place among them."""
    if absent := [name for name in names if name not in posterior]:
        raise InputError(f"The trace lacks the model's variables {absent}.")
    draws = {name: np.concatenate(posterior[name].to_numpy()) for name in names}
    firsts, position = distinct_rows(*draws.values())
    points = [{name: array[first] for name, array in draws.items()} for first in firsts]
    return points, position.reshape(posterior.sizes["chain"], -1)


def _tilts(
    structure: Structure, points: list[Point], values: list[Point], n_seats: int
) -> FloatArray:
    """(point, seat) each point's `seating_tilt`, padded with zeros."""
    log_prior, rng = structure.compile_log_prior(), np.random.default_rng(0)
    n_probes = int(np.clip(MOST_EVALUATIONS // (len(points) * n_seats), *PROBES))
    tilts = np.zeros((len(points), n_seats))
    for padded, point, at in zip(tilts, points, values, strict=True):
        labels, usual = point[structure.partition.name], (at["discount"], at["concentration"])
        tilt = seating_tilt(partial(log_prior, point), labels, *usual, n_probes, rng)
        padded[: len(tilt)] = tilt
    return tilts
