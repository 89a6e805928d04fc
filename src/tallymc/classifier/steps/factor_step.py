"""The factor model's chains, and the step method that `pm.sample` assigns to it."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pymc as pm
from pymc.step_methods import STEP_METHODS
from pymc.step_methods.compound import BlockedStep, Competence
from pytensor.tensor import TensorVariable
from scipy import special

from tallymc.arrays import FloatArray, IntArray
from tallymc.classifier.model.distributions import offered_model
from tallymc.classifier.preprocessing.variational import PINNED, Moments, Regressions, approximate
from tallymc.classifier.steps.factor_gibbs import advance
from tallymc.classifier.steps.factor_graph import FactorGraph, Normals, Part
from tallymc.classifier.steps.factor_nuts import STATS, RestSampler, summarise
from tallymc.classifier.steps.factor_state import FactorState, FactorTarget, latent_variance_share
from tallymc.errors import InputError
from tallymc.sampling.chains import Draws
from tallymc.sampling.graph import evaluate
from tallymc.sampling.threads import one_blas_thread

# A block of genes stays in the processor's cache, and gets only the moves that it needs.
_BLOCK_GENES = 64


class GeneBlock(NamedTuple):
    """Genes that are sampled together, with an approximate posterior to start and tune from."""

    genes: IntArray
    model: Regressions
    near: Moments
    target: FactorTarget


def gene_blocks(graph: FactorGraph) -> list[GeneBlock]:
    """Genes with like counts, where the prior leaves them independent; otherwise all as one."""
    model = graph.regressions()
    near, _ = approximate(model)
    order = np.argsort(latent_variance_share(model, near), kind="stable")
    size = _BLOCK_GENES if graph.is_compiled else len(order)
    blocks = []
    for genes in map(np.sort, np.split(order, range(size, len(order), size))):
        own = model.with_genes(genes), Moments(*(array[..., genes] for array in near))
        blocks.append(GeneBlock(genes, *own, FactorTarget.of(*own)))
    return blocks


def joined(blocks: list[GeneBlock], draws: list[Draws]) -> Draws:
    """The blocks' draws as one, with the genes in the model's order."""
    if len(blocks) == 1:
        return draws[0]
    order = np.argsort(np.concatenate([block.genes for block in blocks]))
    return {name: np.concatenate([d[name] for d in draws], -1)[..., order] for name in draws[0]}


class CompiledChain:
    """A chain that the kernel advances by itself. It yields the model's free variables by name."""

    def __init__(self, graph: FactorGraph, block: GeneBlock, rng: np.random.Generator) -> None:
        self.graph, self.block, self.rng = graph, block, rng
        self.state = FactorState.dispersed(block.model, block.near, rng)

    def __call__(self, n_draws: int, thin: int) -> Draws:
        graph, model = self.graph, self.block.model
        coefficients, variance = advance(self.rng, self.block.target, self.state, n_draws, thin)
        coefficients += model.prior_mean
        draws = {graph.inputs["baseline"]: coefficients[:, 0], graph.inputs["variance"]: variance}
        for part, rows in zip(graph.parts.values(), graph.rows(model), strict=True):
            if part.rv is not None:
                draws[part.rv] = coefficients[:, rows]
        return {rv.name: array for rv, array in draws.items()}


class HierarchicalChain(CompiledChain):
    """A chain whose priors change between sweeps, through NUTS or their latent mixing variables.

    Here the state's coefficients include their prior means.
    """

    def __init__(
        self,
        graph: FactorGraph,
        block: GeneBlock,
        rng: np.random.Generator,
        rest: RestSampler | None,
    ) -> None:
        super().__init__(graph, block, rng)
        self.state.coefficients[:] += block.model.prior_mean
        self.rest, self.values = rest, graph.scattered(0.5, rng)
        self._record()

    def __call__(self, n_draws: int, thin: int) -> Draws:
        draws = []
        for _ in range(n_draws):
            stats = [self._sweep() for _ in range(thin)]
            if self.rest:
                stats[-1]["diverging"] = any(each["diverging"] for each in stats)
            draws.append({rv.name: value for rv, value in self.values.items()} | stats[-1])
        return {name: np.array([draw[name] for draw in draws]) for name in draws[0]}

    def _sweep(self) -> dict[str, Any]:
        graph, model, rng, parts = self.graph, self.block.model, self.rng, self.graph.parts
        log_rate, coefficients, variance = self.state
        given = summarise(model, log_rate - model.offset[:, None] - coefficients[0])
        for name in ("difference", "loadings"):
            factor = parts[name].draw_variance_factor(self.values, rng)
            given[name] = np.broadcast_to(factor, given[f"{name} estimate"].shape)
        stats: dict[str, Any] = {}
        if self.rest:
            self.values, stats = self.rest(self.values, given)
        given["effect"] = parts["effect"].draw_variance_factor(self.values, rng)
        variance[:], effect = evaluate(
            [graph.inputs["variance"], graph.inputs["effect"]], self.values
        )

        # NUTS integrated the differences and loadings out, so they are drawn before any other use.
        priors = []
        for name, prior, rows in zip(
            parts, graph.priors(model, self.values), graph.rows(model), strict=True
        ):
            estimate, noise = effect, np.zeros_like(effect)
            if name != "effect":
                estimate = given[f"{name} estimate"] - given[f"{name} overlap"] @ effect
                noise = variance / given[f"{name} norm"]
            prior = prior._replace(scale=prior.scale * np.sqrt(given[name])[..., None])
            coefficients[rows], component = _draw_coefficients(prior, estimate, noise, rng)
            priors.append(component)

        # The kernel moves a variance together with every prior scale of its gene. Scales that do
        # not follow the variance get a sweep with it fixed, and then stand still in its own.
        still = [part.rv is not None and not graph.is_relative(part) for part in parts.values()]
        if graph.variance_rv is None or any(still):
            self._advance(self.block.target, priors, moves_variance=False)
        if graph.variance_rv is not None:
            for index in np.flatnonzero(still):
                value = coefficients[graph.rows(model)[index], :, None]
                priors[index] = Normals(np.ones_like(value), value, np.zeros_like(value))
            target = self.block.target.without_slides() if any(still) else self.block.target
            self._advance(target, priors, moves_variance=True)
        self._record()
        return stats

    def _advance(
        self, target: FactorTarget, priors: list[Normals], *, moves_variance: bool
    ) -> None:
        model = self.graph.with_priors(self.block.model, priors, self.state.variance, self.values)
        self.state.coefficients[:] -= model.prior_mean
        target = target.under(model, moves_variance=moves_variance)
        advance(self.rng, target, self.state, 1, 1)
        self.state.coefficients[:] += model.prior_mean

    def _record(self) -> None:
        """Write the state into the values of the model's own variables."""
        graph, coefficients = self.graph, self.state.coefficients
        self.values = self.values | {graph.inputs["baseline"]: coefficients[0].copy()}
        if graph.variance_rv is not None:
            self.values[graph.variance_rv] = self.state.variance.copy()
        for part, rows in zip(graph.parts.values(), graph.rows(self.block.model), strict=True):
            if part.rv is not None:
                self.values[part.rv] = self._solved(part, coefficients[rows])

    def _solved(self, part: Part, coefficients: FloatArray) -> FloatArray:
        """The value of a part's variable that gives these coefficients."""
        if part.rv is part.tensor:
            return coefficients.copy()
        intercept, slope = evaluate([part.intercept, part.slope], self.values)
        # Where the slope is too small for the coefficient to tell, the variable follows its prior.
        silent = abs(slope) < 1e3 * np.sqrt(PINNED)
        value = (coefficients - intercept) / np.where(silent, 1, slope)
        if silent.any():
            value = np.where(
                silent, part.draw_from_prior(value.shape, self.values, self.rng), value
            )
        return value.reshape(self.values[part.rv].shape)


def _draw_coefficients(
    prior: Normals, estimate: FloatArray, noise: FloatArray, rng: np.random.Generator
) -> tuple[FloatArray, Normals]:
    """A draw given normal estimates with this variance, and the component that it came from."""
    if prior.weights.shape[-1] > 1:
        spread = prior.scale**2 + noise[..., None] + PINNED
        fit = -0.5 * (np.log(spread) + (estimate[..., None] - prior.loc) ** 2 / spread)
        prior = prior.component(special.xlogy(1, prior.weights) + fit, rng)
    loc, variance = prior.loc[..., 0], prior.scale[..., 0] ** 2
    kept = variance / np.maximum(variance + noise, PINNED)
    return rng.normal(loc + kept * (estimate - loc), np.sqrt(kept * noise)), prior


class FactorGibbs(BlockedStep):
    """The step method of the default classifier's model, which `pm.sample` assigns by itself.

    The compiled kernel takes the baselines, the log rates, inverse-gamma variances, and every part
    that is normal or a mixture of normals given the rest. An inner NUTS takes the other variables.
    Chains start apart near the data, not from `initvals`.

    Parameters
    ----------
    vars : list of TensorVariable, optional
        It takes all of a model's free variables or none.
    sweeps : int, default 2
        Passes of the kernel for each draw, where it runs by itself.
    nuts : dict, optional
        Settings of the inner NUTS, such as `target_accept`.
    model : pm.Model, optional
        By default that of the enclosing `with` block.
    rng : int or numpy.random.Generator, optional
        `pm.sample` replaces it with each chain's own.
    **unused
        What `pm.sample` passes to every step.

    See Also
    --------
    FactorPrior : The model's parts.

    Examples
    --------
    >>> import tallymc as tm
    >>> clf = tm.OptimalBayesianClassifier().fit(*tm.studies.simulate_transcriptome(5, 60))
    >>> step = tm.FactorGibbs(model=clf.model_, sweeps=4)
    >>> len(step.vars)
    4
    """

    name = "factor_gibbs"
    stats_dtypes_shapes: ClassVar[dict[str, Any]] = {
        name: (kind, []) for name, kind in STATS.items()
    }
    default_tune_steps = 200

    def __init__(
        self,
        vars: Any = None,
        *,
        sweeps: int = 2,
        nuts: Mapping[str, Any] | None = None,
        model: pm.Model | None = None,
        rng: Any = None,
        **unused: Any,
    ) -> None:
        model = pm.modelcontext(model)
        graph = FactorGraph.of(model)
        if graph is None or (vars is not None and len(vars) != len(model.free_RVs)):
            raise InputError(
                "FactorGibbs samples the whole of a FactorPrior's model, provided that nothing "
                "but the counts depends on its baselines."
            )
        self.vars, self.graph, self.blocks = model.value_vars, graph, gene_blocks(graph)
        self.sweeps = sweeps if graph.is_compiled else 1
        self.rest = RestSampler(graph, self.blocks[0].model, nuts or {}, []) if graph.rest else None
        self.setup_chain(np.random.default_rng(rng), 0, 0)

    def setup_chain(self, rng: np.random.Generator, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        self.tune = True
        if self.rest:
            self.rest.restart(self.rng.spawn(1)[0])
        self.chains = [new_chain(self.graph, block, self.rng, self.rest) for block in self.blocks]

    def stop_tuning(self) -> None:
        self.tune = False
        if self.rest:
            self.rest.stop_tuning()

    @one_blas_thread()
    def step(self, point: Draws) -> tuple[Draws, list[dict[str, Any]]]:
        model = self.graph.model
        draw = joined(self.blocks, [chain(1, self.sweeps) for chain in self.chains])
        values = {rv: draw[rv.name][0] for rv in model.free_RVs}
        free = evaluate([self.graph.transforms[rv][0] for rv in values], values)
        changed = {model.rvs_to_values[rv].name: x for rv, x in zip(values, free, strict=True)}
        stats = {name: draw[name][0] if name in draw else kind(0) for name, kind in STATS.items()}
        return {name: np.array(changed[name], order="C") for name in point}, [stats]

    @staticmethod
    def competence(var: TensorVariable, has_grad: bool) -> Competence:
        model = offered_model(var)
        offered = model is not None and all(offered_model(rv) is model for rv in model.free_RVs)
        fits = offered and var in model.free_RVs and FactorGraph.of(model) is not None
        return Competence.IDEAL if fits else Competence.INCOMPATIBLE


def new_chain(
    graph: FactorGraph, block: GeneBlock, rng: np.random.Generator, rest: RestSampler | None
) -> CompiledChain:
    if graph.is_compiled:
        return CompiledChain(graph, block, rng)
    return HierarchicalChain(graph, block, rng, rest)


# First, because NUTS also calls itself ideal and the first of equals wins.
STEP_METHODS.insert(0, FactorGibbs)
