"""Finding the bi-clustering inside a PyMC model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.custom import CustomDistRV
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable

from tallymc.arrays import IntArray
from tallymc.bicluster.model.likelihood import Likelihood
from tallymc.bicluster.model.partitions import in_order_of_appearance
from tallymc.bicluster.model.random_variables import EwensPitmanRV, TableRV
from tallymc.errors import InputError


@dataclass(frozen=True)
class Structure:
    """A model's table, its partition, and what else bears on that partition.

    Attributes
    ----------
    hyperparameters : gamma, and discount and concentration if the prior is Ewens-Pitman.
    prior_terms : the variables and potentials, other than the table, whose density involves the
        partition.
    """

    model: pm.Model
    likelihood: Likelihood
    partition: TensorVariable
    hyperparameters: dict[str, TensorVariable]
    prior_terms: list[TensorVariable]

    @property
    def is_ewens_pitman(self) -> bool:
        """Whether the Ewens-Pitman density is the whole of the partition's prior."""
        return "discount" in self.hyperparameters and len(self.prior_terms) == 1

    def is_random(self, name: str) -> bool:
        graphs = [self.hyperparameters[name]] if name in self.hyperparameters else []
        return not set(ancestors(graphs)).isdisjoint(self.model.free_RVs)

    def compile_hyperparameters(self) -> Callable[[dict[str, Any]], dict[str, Any]]:
        """A function from a point to the hyperparameters."""
        graphs = self.model.replace_rvs_by_values(list(self.hyperparameters.values()))
        evaluate = self._compile(graphs, mode="FAST_COMPILE")
        return lambda point: dict(zip(self.hyperparameters, evaluate(point), strict=True))

    def compile_log_density(self) -> Callable[[dict[str, Any]], Any]:
        """A function from a point to the log density of the whole model."""
        return self._compile(self.model.logp(jacobian=False), mode="FAST_COMPILE")

    def compile_log_prior(self) -> Callable[[dict[str, Any], IntArray], float]:
        """A function from a point and labels to the log of all that the prior says of them."""
        evaluate = self._compile(self.model.logp(self.prior_terms, jacobian=False))
        name, dtype = self.partition.name, self.partition.dtype
        # A `CustomDist` is promised labels in order of appearance. Other priors may name clusters.
        named = not isinstance(self.partition.owner.op, EwensPitmanRV | CustomDistRV)

        def log_prior(point: dict[str, Any], labels: IntArray) -> float:
            labels = labels if named else in_order_of_appearance(labels)
            return float(evaluate(point | {name: labels.astype(dtype)}))

        return log_prior

    def _compile(self, graphs: Any, **options: Any) -> Callable[[dict[str, Any]], Any]:
        inputs = self.model.value_vars
        return self.model.compile_fn(graphs, inputs=inputs, on_unused_input="ignore", **options)


def find_structure(model: pm.Model, partition: TensorVariable | None = None) -> Structure:
    """The structure around this partition, or around the model's only table."""
    tables = [
        variable
        for variable in model.observed_RVs
        if isinstance(variable.owner.op, TableRV) and partition in (None, variable.owner.inputs[2])
    ]
    if not tables or (partition is None and len(tables) > 1):
        raise InputError(
            "The model needs one observed BiClusterLikelihood, whose partition is a free variable."
        )
    table = tables[0]
    partition, gamma, _ = table.owner.op.dist_params(table.owner)
    if partition not in model.free_RVs:
        raise InputError("BiClusterLikelihood must get the partition variable itself, unchanged.")
    hyperparameters = {"gamma": gamma}
    if isinstance(partition.owner.op, EwensPitmanRV):
        discount, concentration, _ = map(
            pt.squeeze, partition.owner.op.dist_params(partition.owner)
        )
        hyperparameters |= {"discount": discount, "concentration": concentration}
    if partition in ancestors([gamma], blockers=model.free_RVs):
        raise InputError("gamma cannot be a function of the partition.")
    prior_terms = [
        term
        for term in model.basic_RVs + model.potentials
        if term is partition
        or (
            term is not table
            and partition in ancestors(term.owner.inputs if term.owner else [], model.basic_RVs)
        )
    ]
    return Structure(model, table.owner.op.likelihood, partition, hyperparameters, prior_terms)
