"""Reading numbers from a PyMC model's graph, without the seconds that compiling it would take."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.distributions.distribution import support_point
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Constant
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable

from tallymc.errors import InputError, name_some

# Values of a graph's variables. A point in PyMC's sense is keyed by name and transformed.
type Values = dict[TensorVariable, np.ndarray]


def evaluate(tensors: Sequence[Any], given: Mapping[Any, Any] | None = None) -> list[np.ndarray]:
    """The tensors' values, where the `given` variables or constants have these values.

    Each operation runs its own NumPy code. Unlike `pytensor.function`, that costs nothing to set
    up, is safe on threads, and lets a fold's arrays stand in for constants of another size.
    """
    known = dict(given or {})

    def value_of(variable: Any) -> Any:
        if variable not in known:
            if isinstance(variable, Constant):
                return variable.data
            if isinstance(variable, SharedVariable):
                return variable.get_value()
            node, outputs = variable.owner, [[None] for _ in variable.owner.outputs]
            node.op.perform(node, [value_of(parent) for parent in node.inputs], outputs)
            known.update(zip(node.outputs, (output[0] for output in outputs), strict=True))
        return known[variable]

    return [np.asarray(value_of(tensor)) for tensor in tensors]


def named_constants(values: Mapping[str, Any]) -> dict[str, TensorVariable]:
    """Constants that `rebound` can give other values."""
    return {name: pt.constant(np.asarray(value), name) for name, value in values.items()}


def rebound(tensors: Iterable[Any], values: Mapping[str, Any]) -> Values:
    """What to give `evaluate`, for the tensors' named constants to have these values."""
    constants = (variable for variable in ancestors(tensors) if isinstance(variable, Constant))
    return {one: np.asarray(values[one.name]) for one in constants if one.name in values}


def random_parents(model: pm.Model, tensors: Iterable[Any]) -> list[TensorVariable]:
    """The model's random variables that these tensors are, or are computed from."""
    found = set(ancestors(list(tensors), blockers=model.basic_RVs))
    return [rv for rv in model.basic_RVs if rv in found]


def central_values(model: pm.Model) -> Values:
    """A value well inside the support of each free variable."""
    values: Values = {}
    for rv in model.free_RVs:
        values[rv] = evaluate([support_point(rv)], values)[0].astype(rv.dtype)
    return values


def on_draws(model: pm.Model, posterior: xr.Dataset, tensors: Sequence[Any]) -> list[np.ndarray]:
    """(chain, draw, ...) values of each tensor."""
    parents = random_parents(model, tensors)
    if missing := [rv.name for rv in parents if rv.name not in posterior]:
        raise InputError(f"The trace has no draws of {name_some(missing)}, which the model has.")
    draws = {rv: pt.tensor(dtype=rv.dtype, shape=posterior[rv.name].shape) for rv in parents}
    given = {draws[rv]: posterior[rv.name].to_numpy() for rv in parents}
    values = evaluate(vectorize_graph(list(tensors), draws), given)
    shape = posterior.sizes["chain"], posterior.sizes["draw"]
    return [
        np.broadcast_to(value, shape + value.shape[value.ndim - tensor.ndim :])
        for tensor, value in zip(tensors, values, strict=True)
    ]
