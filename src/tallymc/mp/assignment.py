"""Running `pm.sample`, and telling it where it may assign tallymc's steps."""

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.tensor import TensorVariable

from tallymc.progress import progress

type Point = dict[str, np.ndarray]


def offer_gibbs_step(model: pm.Model, offer: bool = True) -> None:
    """Let `pm.sample` assign the Gibbs step in this model; `offer=False` leaves all to NUTS."""
    for rv in model.free_RVs:
        rv.tag.gibbs_model = model if offer else None


def offered_model(var: TensorVariable) -> Any:
    """PyMC asks a step about one variable at a time, whose prior alone does not settle it."""
    return getattr(var.tag, "gibbs_model", None)


def sample_with_pymc(
    model: pm.Model,
    sampler: str,
    draws: int,
    chains: int,
    rng: np.random.Generator,
    step: Any = None,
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
    tune = 1000 if sampler == "nuts" else 500
    with progress("Sampling", chains * (tune + draws)) as advance:
        return pm.sample(
            tune=tune,
            step=step,
            nuts_sampler="pymc",
            callback=lambda trace, draw: advance(1),
            **settings,
        )
