"""PyMC step methods on the compiled kernels."""

from typing import Any, ClassVar

import numpy as np
import pymc as pm
from pymc.step_methods import STEP_METHODS
from pymc.step_methods.compound import BlockedStep, Competence
from pytensor.tensor import TensorVariable

from tallymc.arrays import FloatArray
from tallymc.classifier.model.distributions import offered_model
from tallymc.classifier.steps.dense_gibbs import gibbs
from tallymc.classifier.steps.dense_graph import Block, blocks_of
from tallymc.classifier.steps.dense_metropolis import metropolis
from tallymc.classifier.steps.dense_state import (
    DenseState,
    Moves,
    Sampler,
    advance,
    dispersed_start,
)
from tallymc.errors import InputError, name_some
from tallymc.sampling.graph import random_parents

type Point = dict[str, np.ndarray]


def _unpack(packed: FloatArray, size: int) -> FloatArray:
    """The covariance behind PyMC's packed Cholesky factor with a log diagonal."""
    factor, diagonal = np.zeros((*packed.shape[:-1], size, size)), np.arange(size)
    factor[..., np.tri(size, dtype=bool)] = packed
    factor[..., diagonal, diagonal] = np.exp(factor[..., diagonal, diagonal])
    return factor @ factor.mT


def _pack(cov: FloatArray) -> FloatArray:
    factor, diagonal = np.linalg.cholesky(cov), np.arange(cov.shape[-1])
    factor[..., diagonal, diagonal] = np.log(factor[..., diagonal, diagonal])
    return factor[..., np.tri(len(diagonal), dtype=bool)]


class _BlockUpdate:
    """Translates between PyMC's point and the kernels' arrays for one `MultivariatePoisson`."""

    def __init__(self, block: Block, owned: list[TensorVariable]) -> None:
        model = block.model
        self.block = block
        variables = block.variables
        if block.inputs["covariates"].type.shape[1] == 0:
            variables = variables[:3]
        self.moves = Moves(*(rv in owned for rv in block.variables))
        self.names = [model.rvs_to_values[rv].name if rv in owned else "" for rv in variables]
        self.packed = self.moves.cov and model.rvs_to_transforms[block.cov] is not None
        # Whatever other steps change is read again from the point at each step.
        tensors = list(block.hyperparameters.values())
        self.fixed = None if random_parents(model, tensors) else block.target()
        given = [rv for rv in variables if rv not in owned] + ([] if self.fixed else tensors)
        self.read = given and model.compile_fn(
            model.replace_rvs_by_values(given), inputs=model.value_vars, on_unused_input="ignore"
        )

    def __call__(
        self, point: Point, rng: np.random.Generator, sampler: Sampler, sweeps: int, restart: bool
    ) -> tuple[Point, float]:
        layout, given = self.block.layout, iter(self.read(point) if self.read else ())
        log_rate, mu, cov, *effect = (point[name] if name else next(given) for name in self.names)
        target = self.fixed or self.block.target(list(given))
        if self.packed:
            cov = _unpack(cov, log_rate.shape[1])
        state = DenseState(
            layout.pad(log_rate),
            np.full(target.eta.shape, mu, float),
            np.full(target.scale.shape, cov, float),
            np.full(target.effect_mean.shape, effect[0] if effect else 0, float),
        )
        if restart:
            starts = zip(dispersed_start(target, rng), state, self.moves, strict=True)
            state = DenseState(*(start if ours else current for start, current, ours in starts))
        _, acceptance = advance(sampler, rng, target, state, 1, sweeps, self.moves)
        values = (
            layout.unpad(state.log_rate),
            state.mu,
            _pack(state.cov) if self.packed else state.cov,
            state.effect,
        )
        named = zip(self.names, values, strict=False)
        # In any other order in memory, numba would compile each of PyMC's functions again.
        changed = {name: np.array(value, order="C") for name, value in named if name}
        return {name: changed[name].reshape(point[name].shape) for name in changed}, acceptance


class _CompiledStep(BlockedStep):
    stats_dtypes_shapes: ClassVar[dict[str, Any]] = {"log_rate_acceptance": (np.float64, [])}
    default_tune_steps = 200
    default_sweeps: int
    _kernel: ClassVar[Any]

    def __init__(
        self,
        vars: list[TensorVariable] | None = None,
        *,
        sweeps: int | None = None,
        start_apart: bool = True,
        model: pm.Model | None = None,
        rng: Any = None,
        **unused: Any,
    ) -> None:
        model = pm.modelcontext(model)
        blocks = blocks_of(model)
        movable = [rv for block in blocks for rv in block.movable]
        owned = movable if vars is None else [model.values_to_rvs.get(var, var) for var in vars]
        if unfit := [rv.name for rv in owned or model.free_RVs if rv not in movable]:
            raise InputError(
                f"{type(self).__name__} cannot sample {name_some(unfit)}. It takes the log rates "
                "of a MultivariatePoisson, a Normal or StudentT mean, an InverseWishart "
                "covariance and Normal effects."
            )
        self.vars = [model.rvs_to_values[rv] for rv in owned]
        self.updates = [
            _BlockUpdate(block, owned) for block in blocks if set(block.movable) & set(owned)
        ]
        self.others = [var.name for var in model.continuous_value_vars if var not in self.vars]
        self.sweeps = sweeps or self.default_sweeps
        self.start_apart, self.restart = start_apart, False
        self.rng = np.random.default_rng(rng)

    def setup_chain(self, rng: np.random.Generator, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        # PyMC starts every chain of a custom step from one point, which would blind R-hat.
        self.restart = self.start_apart and tune > 0

    def step(self, point: Point) -> tuple[Point, list[dict[str, float]]]:
        if self.restart:
            jitter = {name: self.rng.uniform(-0.5, 0.5, point[name].shape) for name in self.others}
            point = point | {name: np.asarray(point[name] + jitter[name]) for name in jitter}
        acceptance = 0.0
        for update in self.updates:
            changed, accepted = update(
                point, self.rng, type(self)._kernel, self.sweeps, self.restart
            )
            point = point | changed
            acceptance += accepted / len(self.updates)
        self.restart = False
        return point, [{"log_rate_acceptance": acceptance}]


class PoissonGibbs(_CompiledStep):
    """The compiled Gibbs step of `MultivariatePoisson`, which `pm.sample` assigns by itself.

    Parameters
    ----------
    vars : list of TensorVariable, optional
        The variables to sample; by default, all that it can.
    sweeps : int, default 4
        Passes over the variables for each draw.
    start_apart : bool, default True
        Begin each chain's tuning from its own point near the data, not from `initvals`.
    model : pm.Model, optional
        By default that of the enclosing `with` block.
    rng : int or numpy.random.Generator, optional
        `pm.sample` replaces it with each chain's own.
    **unused
        What `pm.sample` passes to every step.

    See Also
    --------
    PoissonMetropolis : The paper's sampler of the same posterior.

    Examples
    --------
    >>> import tallymc as tm
    >>> counts, labels = tm.studies.simulate_transcriptome(5, 60)
    >>> clf = tm.OptimalBayesianClassifier(list(counts)[:2], "paper").fit(counts, labels)
    >>> len(tm.PoissonGibbs(model=clf.model_).vars)
    3
    """

    name = "poisson_gibbs"
    default_sweeps = 4
    _kernel = gibbs

    @staticmethod
    def competence(var: TensorVariable, has_grad: bool) -> Competence:
        model = offered_model(var)
        if model is not None and any(var in block.movable for block in blocks_of(model)):
            return Competence.IDEAL
        return Competence.INCOMPATIBLE


class PoissonMetropolis(_CompiledStep):
    """The paper's random-walk Metropolis sampler, with its acceptance ratio corrected.

    Parameters
    ----------
    vars : list of TensorVariable, optional
        The variables to sample; by default, all that it can.
    sweeps : int, default 20
        Passes over the variables for each draw.
    start_apart : bool, default True
        Begin each chain's tuning from its own point near the data, not from `initvals`.
    model : pm.Model, optional
        By default that of the enclosing `with` block.
    rng : int or numpy.random.Generator, optional
        `pm.sample` replaces it with each chain's own.
    **unused
        What `pm.sample` passes to every step.

    See Also
    --------
    PoissonGibbs : The same posterior, many times faster.

    Examples
    --------
    >>> import tallymc as tm
    >>> counts, labels = tm.studies.simulate_transcriptome(5, 60)
    >>> clf = tm.OptimalBayesianClassifier(list(counts)[:2], "paper").fit(counts, labels)
    >>> len(tm.PoissonMetropolis(model=clf.model_).vars)
    3
    """

    name = "poisson_metropolis"
    default_sweeps = 20
    _kernel = metropolis


# First, because NUTS also calls itself ideal and the first of equals wins.
STEP_METHODS.insert(0, PoissonGibbs)
