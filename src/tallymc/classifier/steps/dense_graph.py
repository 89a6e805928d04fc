"""Reading a PyMC model: where its multivariate Poissons are, and which priors are conjugate."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import CholeskyCovTransform
from pytensor.tensor import TensorVariable
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.random.basic import NormalRV, StudentTRV

from tallymc.classifier.model.distributions import InverseWishartRV, LogRateRV
from tallymc.classifier.steps.dense_state import DenseTarget, Layout, Moves
from tallymc.errors import InputError
from tallymc.sampling.graph import evaluate, random_parents


def _without_added_axes(tensor: TensorVariable) -> TensorVariable:
    op = tensor.owner and tensor.owner.op
    return (
        tensor.owner.inputs[0] if isinstance(op, DimShuffle) and op.is_left_expand_dims else tensor
    )


@dataclass(frozen=True)
class Block:
    """One observed `MultivariatePoisson` in a model."""

    model: pm.Model
    log_rate: TensorVariable
    counts: TensorVariable

    @cached_property
    def inputs(self) -> dict[str, TensorVariable]:
        names = ("mu", "cov", "label", "log_depth", "covariates", "effect")
        return dict(zip(names, self.log_rate.owner.inputs[2:], strict=False))

    @cached_property
    def mu(self) -> TensorVariable:
        return _without_added_axes(self.inputs["mu"])

    @cached_property
    def cov(self) -> TensorVariable:
        return _without_added_axes(self.inputs["cov"])

    @cached_property
    def effect(self) -> TensorVariable:
        return self.inputs["effect"]

    @property
    def variables(self) -> tuple[TensorVariable, ...]:
        """In the order of the kernels' `DenseState`."""
        return self.log_rate, self.mu, self.cov, self.effect

    @cached_property
    def observed(self) -> np.ndarray:
        return evaluate([self.model.rvs_to_values[self.counts]])[0]

    @cached_property
    def shapes(self) -> tuple[int, int]:
        """How many means there are, and how many covariances."""
        shapes = pm.pytensorf.constant_fold(
            [self.inputs["mu"].shape[0], self.inputs["cov"].shape[0]], raise_not_constant=False
        )
        n_means, n_covariances = evaluate([pt.as_tensor(size) for size in shapes])
        return int(n_means), int(n_covariances)

    @cached_property
    def layout(self) -> Layout:
        (label,) = evaluate([self.inputs["label"]])
        n_classes = max(self.shapes)
        if n_classes == 1:
            label = np.zeros_like(label)
        if not {*self.shapes} <= {1, n_classes} or not 0 <= label.min() <= label.max() < n_classes:
            raise InputError(
                f"There are {self.shapes[0]} means and {self.shapes[1]} covariances, but labels "
                f"run from {label.min()} to {label.max()}."
            )
        return Layout(label, n_classes)

    def _serves_only(self, rv: TensorVariable, user: TensorVariable, position: int) -> bool:
        """Whether a free variable enters the density through one input of `user` alone."""
        others = [
            parent
            for other in self.model.basic_RVs
            for index, parent in enumerate(other.owner.inputs)
            if not (other is user and index == position)
        ]
        used = random_parents(self.model, others + self.model.potentials)
        return rv in self.model.free_RVs and rv not in used

    @cached_property
    def moves(self) -> Moves:
        """The variables whose full conditionals are the ones that the kernels sample."""
        transforms = self.model.rvs_to_transforms
        log_rate = (
            self._serves_only(self.log_rate, self.counts, 2)
            and transforms[self.log_rate] is None
            and not random_parents(self.model, [self.inputs["label"]])
        )
        if not log_rate:
            return Moves(False, False, False, False)
        mu = (
            self._serves_only(self.mu, self.log_rate, 2)
            and isinstance(self.mu.owner.op, NormalRV | StudentTRV)
            and transforms[self.mu] is None
            and self.shapes[0] == max(self.shapes)
        )
        cov = (
            self._serves_only(self.cov, self.log_rate, 3)
            and isinstance(self.cov.owner.op, InverseWishartRV)
            and isinstance(transforms[self.cov], CholeskyCovTransform | None)
        )
        effect = (
            self._serves_only(self.effect, self.log_rate, 7)
            and isinstance(self.effect.owner.op, NormalRV)
            and transforms[self.effect] is None
        )
        return Moves(True, mu, cov, effect)

    @property
    def movable(self) -> list[TensorVariable]:
        return [rv for rv, fits in zip(self.variables, self.moves, strict=True) if fits]

    @cached_property
    def hyperparameters(self) -> dict[str, TensorVariable]:
        """What `Layout.target` takes. Where a prior does not fit, placeholders that go unused."""
        *dof, eta, nu = self.mu.owner.inputs[2:] if self.moves.mu else (0.0, 1.0)
        kappa, scale = self.cov.owner.inputs[2:] if self.moves.cov else (0.0, 0.0)
        effect_mean, effect_sd = self.effect.owner.inputs[2:] if self.moves.effect else (0.0, 1.0)
        values = {
            "offset": self.inputs["log_depth"][:, None],
            "covariates": self.inputs["covariates"],
            "eta": eta,
            "nu_squared": pt.cast(nu, "float64") ** 2,
            "kappa": kappa,
            "scale": scale,
            "mean_dof": dof[0] if dof else np.inf,
            "effect_mean": effect_mean,
            "effect_variance": pt.cast(effect_sd, "float64") ** 2,
        }
        return {name: pt.as_tensor(value) for name, value in values.items()}

    def target(self, values: Sequence[np.ndarray] | None = None) -> DenseTarget:
        """From values of the `hyperparameters`, which may be left out if none is random."""
        if values is None:
            values = evaluate(list(self.hyperparameters.values()))
        named = dict(zip(self.hyperparameters, values, strict=True))
        n_genes = self.observed.shape[1]
        named["scale"] = np.broadcast_to(named["scale"], (self.shapes[1], n_genes, n_genes))
        return self.layout.target(self.observed, **named)


def blocks_of(model: pm.Model) -> list[Block]:
    return [
        Block(model, log_rate, counts)
        for log_rate in model.free_RVs
        if isinstance(log_rate.owner.op, LogRateRV)
        for counts in model.observed_RVs
        if f"{counts.name}_log_rate" == log_rate.name
    ]
