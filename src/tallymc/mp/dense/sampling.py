"""Sampling a dense multivariate Poisson model, by the quickest route that fits its prior."""

import numpy as np
import pymc as pm
import xarray as xr

from tallymc.errors import InputError, name_some
from tallymc.mp.chains import Chain, Draws, sample_until_agreed
from tallymc.mp.data import TrainingData
from tallymc.mp.dense.posterior import Sampled, block_of, dims_of, read_trace, with_conditional
from tallymc.mp.dense.state import Sampler, Target, advance, dispersed_start
from tallymc.mp.dense.steps import PoissonGibbs, PoissonMetropolis, offer_gibbs_step
from tallymc.mp.dense.structure import Block, evaluate
from tallymc.progress import progress
from tallymc.sampling import by_draw

_STEPS = {"gibbs": PoissonGibbs, "metropolis": PoissonMetropolis}
_SWEEPS = {"gibbs": 2, "metropolis": PoissonMetropolis.default_sweeps}
_TUNE = 100


def sample(
    model: pm.Model,
    data: TrainingData,
    sampler: str,
    draws: int,
    chains: int,
    rng: np.random.Generator,
) -> Sampled:
    """Draw from the posterior of a model of `data` that holds one `MultivariatePoisson`."""
    block = block_of(model, data)
    unfit = [rv.name for rv in model.free_RVs if rv not in block.movable]
    if sampler in _STEPS and unfit:
        raise InputError(
            f'sampler="{sampler}" cannot sample {name_some(unfit)} in this model. '
            'Use sampler="auto", which leaves to NUTS what the Gibbs step does not fit.'
        )
    name = "gibbs" if sampler == "auto" else sampler
    plain = all(block.moves) and not unfit and not model.deterministics
    if name in _STEPS and plain and (block.mu.name, block.cov.name) == ("mu", "cov"):
        return _drive_kernel(block, data, name, draws, chains, rng)
    return read_trace(model, data, sample_with_pymc(model, sampler, draws, chains, rng))


def _chain(block: Block, target: Target, sampler: Sampler, rng: np.random.Generator) -> Chain:
    layout, state = block.layout, dispersed_start(target, rng)

    def chain(draws: int, sweeps: int) -> Draws:
        stored, acceptance = advance(sampler, rng, target, state, draws, sweeps)
        return {
            "mu": stored.mu,
            "cov": stored.cov if block.cov.ndim == 3 else stored.cov[:, 0],
            "scatter": layout.scatter_of(target, stored),
            "log_rate_acceptance": np.full(draws, acceptance),
        }

    return chain


def _drive_kernel(
    block: Block, data: TrainingData, name: str, draws: int, chains: int, rng: np.random.Generator
) -> Sampled:
    target = block.target(evaluate(block.hyperparameters()))
    posterior, others, verdict = sample_until_agreed(
        [_chain(block, target, _STEPS[name].sampler, own) for own in rng.spawn(chains)],
        {"mu": dims_of("mu", 2), "cov": dims_of("cov", block.cov.ndim)},
        data.coords,
        tune=_TUNE,
        draws=draws,
        sweeps=_SWEEPS[name],
        cells=data.counts.size,
    )
    scatter = others.pop("scatter")
    sampled = Sampled(posterior, by_draw(others), verdict)
    return with_conditional(sampled, block, target.kappa, target.scale, scatter)


def sample_with_pymc(
    model: pm.Model, sampler: str, draws: int, chains: int, rng: np.random.Generator
) -> xr.DataTree:
    settings = {
        "draws": draws,
        "chains": chains,
        "cores": 1,
        "random_seed": rng,
        "compute_convergence_checks": False,
        "quiet": True,
        "model": model,
    }
    offer_gibbs_step(model, sampler not in ("nuts", "nutpie"))
    if sampler == "nutpie":
        return pm.sample(nuts_sampler="nutpie", **settings)
    step = _STEPS[sampler](model=model) if sampler in _STEPS else None
    tune = 1000 if sampler == "nuts" else 500
    with progress("Sampling", chains * (tune + draws)) as advance_bar:
        return pm.sample(
            tune=tune,
            step=step,
            nuts_sampler="pymc",
            callback=lambda trace, draw: advance_bar(1),
            **settings,
        )
