"""The multivariate Poisson model, declared in PyMC."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pymc as pm

from tallymc.errors import InputError, name_some
from tallymc.mp.data import TrainingData
from tallymc.mp.dense.distributions import InverseWishart
from tallymc.mp.dense.poisson import MultivariatePoisson
from tallymc.mp.priors import EFFECT_SD, MPPrior

type PriorFunction = Callable[[TrainingData], Any]

_PARTS = ("mu", "cov", "depth", "effect")


def build_model(data: TrainingData, prior: MPPrior | PriorFunction) -> pm.Model:
    """The model of these counts.

    A prior function runs inside the model and returns `(mu, cov)`, or a dictionary of `mu`, `cov`
    and optionally `depth` (sample,) and `effect` (covariate, gene).
    """
    coords = {name: values for name, values in data.coords.items() if len(values)}
    with pm.Model(coords=coords) as model:
        parts = _by_name(_conjugate(data, prior) if isinstance(prior, MPPrior) else prior(data))
        parts.setdefault("depth", data.depth)
        if len(data.covariate_names):
            parts["covariates"] = data.covariates
            if "effect" not in parts:
                parts["effect"] = pm.Normal("effect", sigma=EFFECT_SD, dims=("covariate", "gene"))
        MultivariatePoisson(
            "counts", **parts, label=data.label_index, observed=data.counts, dims=("obs", "gene")
        )
    return model


def _conjugate(data: TrainingData, prior: MPPrior) -> tuple[Any, Any]:
    eta, nu_squared, kappa, scale = prior.resolve(data.labels, data.genes)
    mu = pm.Normal("mu", eta, np.sqrt(nu_squared), dims=("label", "gene"))
    cov = InverseWishart("cov", kappa, scale, dims=("label", "gene", "gene_other"))
    return mu, cov


def _by_name(returned: Any) -> dict[str, Any]:
    if isinstance(returned, tuple | list) and len(returned) == 2:
        return dict(zip(_PARTS, returned, strict=False))
    if isinstance(returned, Mapping) and {"mu", "cov"} <= returned.keys() <= set(_PARTS):
        return dict(returned)
    raise InputError(
        "A prior function must return (mu, cov), or a dictionary that has those two and no keys "
        f"but {name_some(_PARTS)}."
    )
