"""Reading the factor model from a PyMC graph: which priors the kernel fits, and their numbers."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.mixture import MixtureRV
from pytensor.compile.ops import ViewOp
from pytensor.graph.replace import graph_replace
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.basic import CauchyRV, InvGammaRV, LaplaceRV, NormalRV, StudentTRV
from scipy import special

from tallymc.arrays import FloatArray
from tallymc.classifier.model.factor import FactorPoissonRV
from tallymc.classifier.preprocessing.variational import PINNED, Regressions
from tallymc.sampling.graph import Values, central_values, evaluate, random_parents, rebound

_INPUTS = (
    *("offset", "label_index", "contrasts", "covariates", "scores"),
    *("baseline", "difference", "effect", "loadings", "variance"),
)
_PROBES = 3


class Normals(NamedTuple):
    """A mixture of normals, as tensors or arrays with the components on the last axis."""

    weights: Any
    loc: Any
    scale: Any

    def component(self, log_weights: FloatArray, rng: np.random.Generator) -> "Normals":
        """For each element, one component that is drawn with these unnormalised log weights."""
        chosen = np.argmax(log_weights + rng.gumbel(size=log_weights.shape), -1, keepdims=True)
        loc, scale = (np.take_along_axis(array, chosen, -1) for array in (self.loc, self.scale))
        return Normals(np.ones_like(loc), loc, scale)


def _normals(rv: TensorVariable) -> Normals | None:
    """A variable's prior as normals. Heavy tails come from a further factor on the variance."""
    op, inputs = rv.owner.op, rv.owner.inputs
    if isinstance(op, NormalRV | StudentTRV | CauchyRV | LaplaceRV):
        return Normals(pt.ones(1), inputs[-2][..., None], inputs[-1][..., None])
    if isinstance(op, MixtureRV) and all(isinstance(c.owner.op, NormalRV) for c in inputs[2:]):
        parameters = [component.owner.inputs[2:] for component in inputs[2:]]
        if len(parameters) == 1:
            return Normals(inputs[1], *parameters[0])
        stacked = (
            pt.stack(pt.broadcast_arrays(*same), -1) for same in zip(*parameters, strict=True)
        )
        return Normals(inputs[1], *stacked)
    return None


@dataclass(frozen=True)
class Part:
    """A block of coefficients, which is `intercept + slope * rv`, element by element.

    Without an `rv`, the kernel takes the block as given: it is a constant, or NUTS samples it.
    """

    tensor: TensorVariable
    rv: Any = None
    intercept: Any = 0.0
    slope: Any = 1.0

    @cached_property
    def prior(self) -> Normals:
        """Of the coefficients themselves."""
        if self.rv is None:
            return Normals(pt.ones(1), self.tensor[..., None], pt.zeros(1))
        own = _normals(self.rv)
        assert own is not None
        if self.rv is self.tensor:
            return own
        intercept, slope = self.intercept[..., None], self.slope[..., None]
        return Normals(own.weights, intercept + slope * own.loc, abs(slope) * own.scale)

    @cached_property
    def dof(self) -> Any:
        """The degrees of freedom of a Student-t or Cauchy prior, and None for any other."""
        op = self.rv is not None and self.rv.owner.op
        if isinstance(op, StudentTRV):
            return self.rv.owner.inputs[2]
        return pt.as_tensor(1.0) if isinstance(op, CauchyRV) else None

    @property
    def heavy_tailed(self) -> bool:
        is_laplace = self.rv is not None and isinstance(self.rv.owner.op, LaplaceRV)
        return is_laplace or self.dof is not None

    def draw_variance_factor(self, values: Values, rng: np.random.Generator) -> FloatArray:
        """The latent factor that makes a heavy-tailed prior a normal one, given the variable."""
        if not self.heavy_tailed:
            return np.ones(())
        loc, scale = evaluate(self.rv.owner.inputs[-2:], values)
        distance = np.maximum(abs(values[self.rv] - loc) / scale, 1e-8)
        if self.dof is None:
            return 1 / rng.wald(1 / distance, 1)
        (dof,) = evaluate([self.dof], values)
        return (dof + distance**2) / rng.chisquare(dof + 1, distance.shape)

    def draw_from_prior(
        self, shape: tuple[int, ...], values: Values, rng: np.random.Generator
    ) -> FloatArray:
        """Of the variable itself, given its hyperparameters."""
        op, own = self.rv.owner.op, _normals(self.rv)
        if not isinstance(op, MixtureRV):
            return op.rng_fn(rng, *evaluate(self.rv.owner.inputs[2:], values), shape)
        arrays = evaluate(own or (), values)
        own = Normals(*(np.broadcast_to(a, (*shape, arrays[0].shape[-1])) for a in arrays))
        _, loc, scale = own.component(special.xlogy(1, own.weights), rng)
        return rng.normal(loc, scale)[..., 0]


class FactorGraph:
    """The one `FactorPoisson` of a model.

    Attributes
    ----------
    parts : the differences, effects and loadings, in the order of the design's rows.
    variance_rv : the residual variances, if the kernel can sample them.
    rest : the free variables that are left to NUTS.
    """

    def __init__(self, model: pm.Model, counts: TensorVariable) -> None:
        self.model, self.counts = model, counts
        self.inputs = dict(zip(_INPUTS, map(_plain, counts.owner.inputs[2:]), strict=True))
        self.parts = {name: self._part(name) for name in ("difference", "effect", "loadings")}
        self.variance_rv = self.inputs["variance"] if self._variance_is_conjugate() else None
        ours = self.inputs["baseline"], self.variance_rv, *(p.rv for p in self.parts.values())
        self.rest = [rv for rv in model.free_RVs if rv not in ours]

    @classmethod
    def of(cls, model: pm.Model) -> "FactorGraph | None":
        """None unless the kernel can sample the model's baselines and log rates."""
        found = [rv for rv in model.basic_RVs if isinstance(rv.owner.op, FactorPoissonRV)]
        if len(found) != 1 or found[0] not in model.observed_RVs:
            return None
        graph = cls(model, found[0])
        baseline, known = graph.inputs["baseline"], [graph.inputs[name] for name in _INPUTS[:5]]
        plain = baseline in model.free_RVs and isinstance(baseline.owner.op, NormalRV)
        if not plain or random_parents(model, [*known, *baseline.owner.inputs]):
            return None
        return graph if graph._serves_only(baseline, "baseline") else None

    def depends(self, tensors: Any, on: list[Any]) -> bool:
        return any(rv in on for rv in random_parents(self.model, tensors))

    def is_relative(self, part: Part) -> bool:
        """Whether a part's prior scale is a multiple of the residual standard deviation."""
        return self.depends([part.prior.scale], [self.variance_rv])

    @cached_property
    def is_compiled(self) -> bool:
        """Whether the kernel needs nothing from Python between sweeps."""

        def fits(name: str, part: Part) -> bool:
            if part.rv is None:
                return True
            is_mixture = isinstance(part.rv.owner.op, MixtureRV)
            if is_mixture and np.ptp(evaluate([part.prior.loc], self.centre)[0], axis=-1).any():
                return False
            plain = part.rv is part.tensor and not part.heavy_tailed
            return plain and self.is_relative(part) and (name == "difference" or not is_mixture)

        conjugate = not self.rest and self.variance_rv is not None
        return conjugate and all(fits(*item) for item in self.parts.items())

    @cached_property
    def centre(self) -> Values:
        return central_values(self.model)

    def can_rebind(self, n_factors: int) -> bool:
        """A graph that was built without factors, or with one, has no room for more."""
        return n_factors <= self.inputs["scores"].type.shape[1]

    def regressions(
        self, counts: np.ndarray | None = None, constants: Mapping[str, Any] | None = None
    ) -> Regressions:
        """The model's numbers, with any hyperparameters at central values.

        A fold gives its own `counts`, and its values of the model's named `constants`.
        """
        if counts is None:
            (counts,) = evaluate([self.model.rvs_to_values[self.counts]])
        given = rebound([self.counts], constants or {})
        given |= {self.variance_rv: np.ones(counts.shape[1])} if self.is_compiled else self.centre
        offset, label, contrasts, covariates, scores, centre, sd, variance = evaluate(
            [self.inputs[name] for name in _INPUTS[:5]]
            + [*self.inputs["baseline"].owner.inputs[2:], self.inputs["variance"]],
            given,
        )
        by_gene = np.ones(counts.shape[1])
        blocks = np.ones((len(counts), 1)), contrasts[label], covariates, scores
        unfilled = np.empty((0, len(by_gene)))
        model = Regressions(
            counts=counts.astype(float, order="C"),
            label_index=label,
            offset=offset,
            contrasts=contrasts,
            design=np.hstack(blocks).T,
            n_covariates=covariates.shape[1],
            prior_mean=(centre * by_gene)[None],
            baseline_variance=sd**2 * by_gene,
            mixture_weights=unfilled,
            mixture_variances=unfilled,
            relative_variance=unfilled,
            # Variances that are not the kernel's have no such prior. This one serves for a start.
            variance_dof=by_gene,
            variance_scale=variance * by_gene,
        )
        return self.with_priors(model, self.priors(model, given), variance, given)

    def priors(self, model: Regressions, values: Values) -> list[Normals]:
        """Each part's prior, as (row, gene, component) arrays."""
        priors = []
        for part, rows in zip(self.parts.values(), self.rows(model), strict=True):
            arrays = evaluate(part.prior, values)
            shape = len(model.design[rows]), model.counts.shape[1], arrays[0].shape[-1]
            priors.append(Normals(*(np.broadcast_to(array, shape) for array in arrays)))
        return priors

    @staticmethod
    def rows(model: Regressions) -> tuple[slice, slice, slice]:
        return model.differences, model.effects, model.loadings

    def with_priors(
        self, model: Regressions, priors: list[Normals], variance: FloatArray, values: Values
    ) -> Regressions:
        """`model` under these priors of its parts, whose scales were found at this `variance`."""
        means = [np.sum(prior.weights * prior.loc, axis=-1) for prior in priors]
        relative = [np.maximum(prior.scale**2 / variance[:, None], PINNED) for prior in priors]
        changes = {
            "prior_mean": np.vstack([model.prior_mean[:1], *means]),
            "mixture_weights": priors[0].weights.swapaxes(1, 2),
            "mixture_variances": relative[0].swapaxes(1, 2),
            "relative_variance": np.vstack([array.max(axis=-1) for array in relative[1:]]),
        }
        if self.variance_rv is not None:
            shape, scale = evaluate(self.variance_rv.owner.inputs[2:], values)
            changes["variance_dof"] = np.broadcast_to(2.0 * shape, variance.shape)
            changes["variance_scale"] = np.broadcast_to(scale / shape, variance.shape)
        return replace(model, **changes)

    def _serves_only(self, rv: TensorVariable, *names: str) -> bool:
        """Whether a variable enters the model's density through these inputs alone."""
        others = [
            p
            for other in self.model.basic_RVs
            if other is not self.counts
            for p in other.owner.inputs
        ]
        others += [tensor for name, tensor in self.inputs.items() if name not in names]
        return self.model.rvs_to_transforms[rv] is None and not self.depends(
            others + self.model.potentials, [rv]
        )

    def _part(self, name: str) -> Part:
        tensor = self.inputs[name]
        for rv in reversed(random_parents(self.model, [tensor])):
            if rv in self.model.free_RVs and _normals(rv) and self._serves_only(rv, name):
                if rv is tensor:
                    return Part(tensor, rv)
                if part := self._linear_part(tensor, rv):
                    return part
        return Part(tensor)

    def _linear_part(self, tensor: TensorVariable, rv: TensorVariable) -> Part | None:
        """A non-centred block, such as `scale * unit`. Linearity is tested at random points."""
        shape = self.centre[rv].shape
        if evaluate([tensor], self.centre)[0].shape not in (shape, (1, *shape)):
            return None
        at_zero, at_one = (
            graph_replace(tensor, {rv: pt.constant(np.full(shape, value))}) for value in (0.0, 1.0)
        )
        slope = at_one - at_zero
        for values in self._probes:
            whole, *line = evaluate([tensor, at_zero, slope], values)
            if not np.allclose(whole, line[0] + line[1] * values[rv], rtol=1e-7, atol=1e-10):
                return None
        return Part(tensor, rv, at_zero, slope)

    def _variance_is_conjugate(self) -> bool:
        """Whether it is inverse gamma, and other priors use it only as a factor of theirs."""
        variance, model = self.inputs["variance"], self.model
        if variance not in model.free_RVs or not isinstance(variance.owner.op, InvGammaRV):
            return False
        ours = [self.counts, *(part.rv for part in self.parts.values())]
        others = [p for rv in model.basic_RVs if rv not in ours for p in rv.owner.inputs]
        for part in self.parts.values():
            others += [part.prior.weights, part.prior.loc] + [part.dof] * (part.dof is not None)
        if self.depends(others + model.potentials, [variance]):
            return False
        scales = [
            p.prior.scale for p in self.parts.values() if self.depends([p.prior.scale], [variance])
        ]
        for values in self._probes:
            units = evaluate(scales, values | {variance: np.ones_like(values[variance])})
            sigma = np.sqrt(values[variance])[:, None]
            for scale, unit in zip(evaluate(scales, values), units, strict=True):
                if not np.allclose(scale, unit * sigma, rtol=1e-7, atol=0):
                    return False
        return True

    @cached_property
    def _probes(self) -> list[Values]:
        """Widely scattered values of the free variables, at which to test a graph's form."""
        rng = np.random.default_rng(0)
        return [self.scattered(3.0, rng) for _ in range(_PROBES)]

    def scattered(self, spread: float, rng: np.random.Generator) -> Values:
        """The central values, each moved by a normal step on its unconstrained scale."""
        values: Values = {}
        for rv, centre in self.centre.items():
            if centre.dtype.kind != "f":
                is_binary = isinstance(rv.owner.op, pm.Bernoulli.rv_type)
                values[rv] = rng.integers(2, size=centre.shape) if is_binary else centre
                continue
            forward, backward = self.transforms[rv]
            (free,) = evaluate([forward], self.centre)
            moved = {self.model.rvs_to_values[rv]: free + spread * rng.standard_normal(free.shape)}
            (values[rv],) = evaluate([backward], values | moved)
        return values

    @cached_property
    def transforms(self) -> dict[TensorVariable, tuple[TensorVariable, TensorVariable]]:
        """Each free variable on its unconstrained scale, and the way back from its value there."""
        pairs = {}
        for rv in self.model.free_RVs:
            transform, value = self.model.rvs_to_transforms[rv], self.model.rvs_to_values[rv]
            pairs[rv] = (rv, value)
            if transform is not None:
                inputs = rv.owner.inputs
                pairs[rv] = transform.forward(rv, *inputs), transform.backward(value, *inputs)
        return pairs


def _plain(tensor: TensorVariable) -> TensorVariable:
    """Without the marks that `pm.Deterministic` leaves."""
    while tensor.owner and isinstance(tensor.owner.op, ViewOp):
        tensor = tensor.owner.inputs[0]
    return tensor
