"""The model with a full covariance for each class, declared in PyMC."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import pymc as pm
import pytensor.tensor as pt

from tallymc.classifier.model.distributions import InverseWishart, MultivariatePoisson
from tallymc.classifier.model.priors import EFFECT_SD, MPPrior
from tallymc.classifier.preprocessing.data import TrainingData
from tallymc.errors import InputError, name_some
from tallymc.sampling.graph import central_values, evaluate, named_constants

type PriorFunction = Callable[[TrainingData], Any]

_DIMS = {
    "mu": ("label", "gene"),
    "cov": ("label", "gene", "gene_other"),
    "depth": ("obs",),
    "effect": ("covariate", "gene"),
}
_PAPER = MPPrior()


def conjugate_prior(data: TrainingData, numbers: MPPrior = _PAPER) -> tuple[Any, Any]:
    """The prior function of an `MPPrior`: a normal mean and an inverse-Wishart covariance.

    Parameters
    ----------
    data : TrainingData
        The training data on the modelled genes.
    numbers : MPPrior, optional
        By default the paper's.

    Returns
    -------
    mu : TensorVariable of shape (n_classes, n_genes)
        The mean log concentrations.
    cov : TensorVariable of shape (n_classes, n_genes, n_genes)
        Their covariances.

    See Also
    --------
    MPPrior : The numbers.

    Examples
    --------
    >>> import tallymc as tm
    >>> def narrow(data):
    ...     return tm.conjugate_prior(data, tm.MPPrior(eta=3, nu_squared=4))
    >>> clf = tm.OptimalBayesianClassifier(genes=4, prior=narrow)
    """
    given = named_constants(numbers.resolve(data.labels, data.genes)._asdict())
    mu = pm.Normal("mu", given["eta"], pt.sqrt(given["nu_squared"]), dims=("label", "gene"))
    cov = InverseWishart("cov", given["kappa"], given["scale"], dims=_DIMS["cov"])
    return mu, cov


def build_model(data: TrainingData, prior: MPPrior | PriorFunction) -> pm.Model:
    """The model of these counts.

    A prior function runs inside the model and returns `(mu, cov)`, or a dictionary of `mu`, `cov`
    and optionally `depth` (sample,) and `effect` (covariate, gene).
    """
    function = partial(conjugate_prior, numbers=prior) if isinstance(prior, MPPrior) else prior
    coords = {name: values for name, values in data.coords.items() if len(values)}
    with pm.Model(coords=coords) as model:
        parts = _by_name(function(data))
        if function is prior:
            _check_shapes(model, data, parts)
        parts.setdefault("depth", data.depth)
        if len(data.covariate_names):
            parts["covariates"] = data.covariates
            if "effect" not in parts:
                parts["effect"] = pm.Normal("effect", sigma=EFFECT_SD, dims=("covariate", "gene"))
        MultivariatePoisson(
            "counts", **parts, label=data.label_index, observed=data.counts, dims=("obs", "gene")
        )
    return model


def _by_name(returned: Any) -> dict[str, Any]:
    if isinstance(returned, tuple | list) and len(returned) == 2:
        return dict(zip(_DIMS, returned, strict=False))
    if isinstance(returned, Mapping) and {"mu", "cov"} <= returned.keys() <= _DIMS.keys():
        return dict(returned)
    raise InputError(
        "A prior function must return (mu, cov), or a dictionary that has those two and no keys "
        f"but {name_some(_DIMS)}. For one part of the default model, such as the class "
        "differences, pass prior=FactorPrior(difference=...)."
    )


def _check_shapes(model: pm.Model, data: TrainingData, parts: dict[str, Any]) -> None:
    values = evaluate([pt.as_tensor(part) for part in parts.values()], central_values(model))
    for name, value in zip(parts, values, strict=True):
        dims = _DIMS[name]
        shape = tuple(len(data.coords[dim]) for dim in dims)
        shared = () if name == "effect" else (shape[1:], (1, *shape[1:]))
        if value.shape not in (shape, *shared):
            raise InputError(
                f"The prior function must return {name} of shape {shape}, by {dims}"
                f"{f', or {shape[1:]} to share it' if shared else ''}; it has {value.shape}."
            )
