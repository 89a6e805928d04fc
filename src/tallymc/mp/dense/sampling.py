"""Sampling a dense model by the kernels alone, which needs neither PyMC nor its compiler."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from tallymc.arrays import FloatArray
from tallymc.mp.chains import Chain, Draws, run_chains, sample_until_agreed
from tallymc.mp.data import TrainingData
from tallymc.mp.dense.gibbs import gibbs
from tallymc.mp.dense.metropolis import metropolis
from tallymc.mp.dense.state import Layout, Sampler, Target, advance, dispersed_start
from tallymc.mp.priors import MPPrior
from tallymc.sampling.convergence import Convergence
from tallymc.sampling.settings import by_draw

DIMS = {
    "mu": ("label", "gene"),
    "cov": ("label", "gene", "gene_other"),
    "effect": ("covariate", "gene"),
    "log_depth_sd": (),
}
# By the name of the sampler: its kernel, and the sweeps for each draw.
KERNELS = {"auto": (gibbs, 2), "gibbs": (gibbs, 2), "metropolis": (metropolis, 20)}
_TUNE, _SHORT_TUNE = 100, 25


class Conditional(NamedTuple):
    """The inverse Wishart of `cov` given the rest of each draw."""

    dof: FloatArray  # (chain, draw, covariance)
    scale: FloatArray  # (chain, draw, covariance, gene, gene)

    @classmethod
    def of(
        cls, layout: Layout, kappa: FloatArray, scale: FloatArray, scatter: FloatArray, shared: bool
    ) -> "Conditional":
        sizes = layout.sizes
        if shared:
            sizes, scatter = sizes.sum(keepdims=True), scatter.sum(axis=2, keepdims=True)
        scatter += scale
        return cls(np.broadcast_to(kappa + sizes, scatter.shape[:3]), scatter)


class Sampled(NamedTuple):
    """A posterior that holds `mu` and `cov`, and `effect` and `log_depth_sd` if the model has them.

    A parameter that all classes share has no label dimension.
    """

    posterior: xr.Dataset
    stats: xr.Dataset
    verdict: Convergence
    conditional: Conditional | None = None


def conjugate_target(data: TrainingData, prior: MPPrior) -> Target:
    """What the kernels would read from the PyMC model of this prior."""
    hyperparameters = prior.resolve(data.labels, data.genes)
    offset = np.log(data.depth)[:, None]
    return _layout(data).target(data.counts, offset, *hyperparameters, data.covariates)


def sample_target(
    target: Target,
    data: TrainingData,
    sampler: str,
    draws: int,
    chains: int,
    rng: np.random.Generator,
) -> Sampled:
    kernel, sweeps = KERNELS[sampler]
    layout, shared = _layout(data), len(target.kappa) == 1
    posterior, others, verdict = sample_until_agreed(
        [_chain(layout, target, kernel, own) for own in rng.spawn(chains)],
        DIMS | ({"cov": DIMS["cov"][1:]} if shared else {}),
        data.coords,
        tune=_TUNE,
        draws=draws,
        sweeps=sweeps,
        cells=data.counts.size,
    )
    conditional = Conditional.of(layout, target.kappa, target.scale, others.pop("scatter"), shared)
    return Sampled(posterior, by_draw(others), verdict, conditional)


def short_chain(
    data: TrainingData, prior: MPPrior, draws: int, rng: np.random.Generator
) -> tuple[xr.Dataset, Conditional]:
    """One unchecked chain, for folds and studies, which average over many fits."""
    kernel, sweeps = KERNELS["gibbs"]
    layout, target = _layout(data), conjugate_target(data, prior)
    chain = _chain(layout, target, kernel, rng)
    chain(1, _SHORT_TUNE * sweeps)
    stored = run_chains([chain], draws, sweeps, data.counts.size)
    conditional = Conditional.of(layout, target.kappa, target.scale, stored.pop("scatter"), False)
    return by_draw(stored, DIMS), conditional


def _layout(data: TrainingData) -> Layout:
    return Layout(data.label_index, len(data.labels))


def _chain(layout: Layout, target: Target, kernel: Sampler, rng: np.random.Generator) -> Chain:
    state = dispersed_start(target, rng)

    def chain(draws: int, sweeps: int) -> Draws:
        stored, acceptance = advance(kernel, rng, target, state, draws, sweeps)
        return {
            "mu": stored.mu,
            "cov": stored.cov if len(state.cov) > 1 else stored.cov[:, 0],
            "scatter": layout.scatter(layout.unpad(stored.residual(target))),
            "log_rate_acceptance": np.full(draws, acceptance),
        } | ({"effect": stored.effect} if len(state.effect) else {})

    return chain
