"""NUTS for what the factor kernel leaves: the scales, weights and other variables of users' priors.

Given the log rates, the counts drop out and the model is a normal regression. The differences and
loadings are integrated out of it, which removes the funnel between them and their scales. What is
left costs the same at any number of samples, and is compiled once for a fit and all its folds.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.step_methods import CompoundStep
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Constant, equal_computations
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors, graph_inputs
from pytensor.tensor import TensorVariable

from tallymc.arrays import FloatArray
from tallymc.classifier.preprocessing.variational import Regressions
from tallymc.classifier.steps.factor_graph import FactorGraph
from tallymc.sampling.graph import Values, evaluate

STATS = {"diverging": np.bool_, "tree_depth": np.int64, "step_size": np.float64}
_WIDE = 2**31


def summarise(model: Regressions, departure: FloatArray) -> dict[str, FloatArray]:
    """The sufficient statistics of (obs, gene) log rates less their offsets and baselines.

    Covariates are not orthogonal to the rest, so each statistic comes with its response to them.
    """
    covariates = model.design[model.effects].T
    summary: dict[str, FloatArray] = {}
    for name, rows in (("difference", model.differences), ("loadings", model.loadings)):
        design = model.design[rows]
        norm = np.sum(design**2, axis=1, keepdims=True)
        estimate, overlap = design @ departure / norm, design @ covariates / norm
        summary |= {f"{name} estimate": estimate, f"{name} overlap": overlap, f"{name} norm": norm}
        departure, covariates = departure - design.T @ estimate, covariates - design.T @ overlap
    return summary | {
        "squares": np.einsum("ij,ij->j", departure, departure),
        "correlation": covariates.T @ departure,
        "gram": covariates.T @ covariates,
        "dof": np.array(len(departure) - len(model.design) + model.n_covariates + 1.0),
    }


def _log_density(graph: FactorGraph, given: Mapping[str, TensorVariable]) -> TensorVariable:
    """The conditional of `graph.rest`, over the model's value variables and the `given` summary."""
    model, variance, effect = graph.model, graph.inputs["variance"], graph.inputs["effect"]
    squares, terms = given["squares"], []
    has_effects = given["gram"].type.shape[0] != 0
    if has_effects:
        squares += (effect * (given["gram"] @ effect - 2 * given["correlation"])).sum(axis=0)
    terms.append(-0.5 * (given["dof"] * pt.log(variance) + squares / variance))
    for name in ("difference", "loadings"):
        part, estimate, factor = graph.parts[name], given[f"{name} estimate"], given[name]
        if estimate.type.shape[0] == 0:
            continue
        if has_effects:
            estimate -= given[f"{name} overlap"] @ effect
        spread = part.prior.scale**2 * factor[..., None]
        spread += (variance / given[f"{name} norm"])[..., None]
        each = -0.5 * (pt.log(spread) + (estimate[..., None] - part.prior.loc) ** 2 / spread)
        is_single = part.prior.weights.type.shape[-1] == 1
        terms.append(each if is_single else pt.logsumexp(each + pt.log(part.prior.weights), -1))
        if part.dof is not None:
            half = part.dof / 2
            terms.append(half * (pt.log(half / factor) - 1 / factor) - pt.gammaln(half))
    terms = model.replace_rvs_by_values([t for t in terms if graph.depends([t], graph.rest)])

    integrated = graph.counts, graph.parts["difference"].rv, graph.parts["loadings"].rv
    priors = [
        rv
        for rv in model.basic_RVs
        if rv in graph.rest or (rv not in integrated and graph.depends(rv.owner.inputs, graph.rest))
    ]
    return model.logp(priors + model.potentials) + sum(term.sum() for term in terms)


class _Compiled:
    """PyMC's steps on a density whose other inputs can be given new values."""

    def __init__(
        self,
        density: TensorVariable,
        free: dict[TensorVariable, np.ndarray],
        inputs: dict[TensorVariable, np.ndarray],
        binary: list[TensorVariable],
        options: Mapping[str, Any],
    ) -> None:
        self.density, self.variables = density, [*free, *inputs]
        self.shared = [pytensor.shared(value, shape=v.type.shape) for v, value in inputs.items()]
        by_step: dict[Any, list[TensorVariable]] = {}
        with pm.Model(model=None) as model:
            # The density holds the real priors, so the variables that stand for them are flat.
            for variable, value in free.items():
                if variable in binary:
                    step, rv = pm.BinaryGibbsMetropolis, pm.Bernoulli.dist(0.5, shape=value.shape)
                elif value.dtype.kind == "f":
                    step, rv = pm.NUTS, pm.Flat.dist(shape=value.shape)
                else:
                    step = pm.Metropolis
                    rv = pm.DiscreteUniform.dist(-_WIDE, _WIDE, shape=value.shape)
                by_step.setdefault(step, []).append(model.register_rv(rv, variable.name))
            stand_ins = [*model.free_RVs, *self.shared]
            replacements = dict(zip(self.variables, stand_ins, strict=True))
            pm.Potential("density", graph_replace(density, replacements, strict=False))
            start = {variable.name: value for variable, value in free.items()}
            self.step = CompoundStep(
                step(rvs, initial_point=start, **options if step is pm.NUTS else {})
                for step, rvs in by_step.items()
            )
        self.untuned = self.step.sampling_state

    def serves(self, density: TensorVariable, variables: list[TensorVariable]) -> bool:
        same_types = [v.type for v in variables] == [v.type for v in self.variables]
        return same_types and equal_computations(
            [density], [self.density], variables, self.variables
        )


class RestSampler:
    """Samples `graph.rest`. Chains take turns with it, and pool their tuning.

    Parameters
    ----------
    options : for `pm.NUTS`.
    compiled : densities from models of the same form, such as a fit's folds. It is added to.
    """

    def __init__(
        self,
        graph: FactorGraph,
        model: Regressions,
        options: Mapping[str, Any],
        compiled: list[_Compiled],
    ) -> None:
        self.graph = graph
        given = summarise(model, np.zeros_like(model.counts))
        given |= {
            name: np.ones_like(given[f"{name} estimate"]) for name in ("difference", "loadings")
        }
        placeholders = {name: pt.tensor(name, shape=array.shape) for name, array in given.items()}
        density, constants = _without_arrays(_log_density(graph, placeholders))

        used, value_of = set(ancestors([density])), graph.model.rvs_to_values
        self.statistics = [name for name in given if placeholders[name] in used]
        self.others = [rv for rv in graph.centre if rv not in graph.rest and value_of[rv] in used]
        free, inputs = (
            dict(zip(map(value_of.get, rvs), self._free(rvs, graph.centre), strict=True))
            for rvs in (graph.rest, self.others)
        )
        inputs |= {placeholders[name]: given[name] for name in self.statistics} | constants
        found = [one for one in compiled if one.serves(density, [*free, *inputs])]
        if not found:
            binary = [
                value_of[rv] for rv in graph.rest if isinstance(rv.owner.op, pm.Bernoulli.rv_type)
            ]
            compiled.append(_Compiled(density, free, inputs, binary, options))
        self.compiled = (found or compiled)[-1]
        for shared, value in zip(self.compiled.shared, inputs.values(), strict=True):
            shared.set_value(value)

    def restart(self, rng: np.random.Generator) -> None:
        """Forget all tuning."""
        self.compiled.step.sampling_state = self.compiled.untuned
        self.compiled.step.setup_chain(rng, 0, 0)

    def stop_tuning(self) -> None:
        self.compiled.step.stop_tuning()

    def __call__(
        self, values: Values, given: Mapping[str, FloatArray]
    ) -> tuple[Values, dict[str, Any]]:
        """New values after one transition, and its statistics."""
        graph = self.graph
        current = self._free(self.others, values) + [given[name] for name in self.statistics]
        for shared, value in zip(self.compiled.shared, current, strict=False):
            shared.set_value(np.array(value, order="C"), borrow=True)
        names = [variable.name for variable in self.compiled.variables[: len(graph.rest)]]
        point = dict(zip(names, self._free(graph.rest, values), strict=True))
        point, stats = self.compiled.step.step(point)
        values = dict(values)
        for rv, name in zip(graph.rest, names, strict=True):
            moved = {graph.model.rvs_to_values[rv]: point[name]}
            (values[rv],) = evaluate([graph.transforms[rv][1]], values | moved)
        merged = {name: value for each in stats for name, value in each.items()}
        merged["tree_depth"] = merged.get("depth", 0)
        return values, {name: kind(merged.get(name, 0)) for name, kind in STATS.items()}

    def _free(self, rvs: list[TensorVariable], values: Values) -> list[np.ndarray]:
        return evaluate([self.graph.transforms[rv][0] for rv in rvs], values)


def _without_arrays(density: TensorVariable) -> tuple[TensorVariable, dict[Any, np.ndarray]]:
    """The density with inputs in place of its data, so that one compilation serves other tables."""
    replacements, values = {}, {}
    for variable in graph_inputs([density]):
        if isinstance(variable, Constant | SharedVariable) and isinstance(variable, TensorVariable):
            (value,) = evaluate([variable])
            if value.size > 1 or (variable.name and value.dtype.kind == "f"):
                replacements[variable] = pt.tensor(dtype=value.dtype, shape=variable.type.shape)
                values[replacements[variable]] = np.array(value, order="C")
            elif isinstance(variable, SharedVariable):
                replacements[variable] = pt.constant(value)
    return graph_replace(density, replacements), values
