"""Sampling the default model, and keeping of its draws what fits in a modest file."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import xarray as xr

from tallymc.arrays import FloatArray, IntArray
from tallymc.errors import InputError
from tallymc.mp.chains import Draws, sample_until_agreed
from tallymc.mp.factor.kernel import advance
from tallymc.mp.factor.learning import Learnt
from tallymc.mp.factor.prior import FactorPrior
from tallymc.mp.factor.state import State, Target, slack
from tallymc.mp.factor.variational import Moments
from tallymc.progress import progress
from tallymc.sampling.convergence import STRICT, Convergence, Limits, diagnose, worst
from tallymc.sampling.settings import by_draw

# Up to here each draw's covariance is written out in full, as for any other prior.
MOST_FULL_COVARIANCE_GENES = 12
LARGEST_BYTES = 4 * 2**30
# These bound the worst of hundreds of independent genes, whose errors average out in a prediction.
_MANY_GENES_LIMITS = Limits(rhat=1.05, ess=100)
_TUNE = 60
# Small problems can afford more sweeps for each draw.
_CELLS_PER_DRAW, _MOST_SWEEPS = 4000, 4
# A block of genes stays in the processor's cache, and gets only the moves that it needs.
_BLOCK_GENES = 64
_DIMS = {
    "mu": ("label", "gene"),
    "sigma": ("gene",),
    "effect": ("covariate", "gene"),
    "cov": ("label", "gene", "gene_other"),
}


class FactorSample(NamedTuple):
    posterior: xr.Dataset
    stats: xr.Dataset
    verdict: Convergence
    moments: Moments


def sample_factor_model(
    learnt: Learnt, sampler: str, draws: int, chains: int, rng: np.random.Generator
) -> FactorSample:
    """The loadings, which are many, survive only in the moments."""
    data = learnt.data
    needed = (
        4 * chains * draws * len(data.genes) * (len(data.labels) + len(data.covariate_names) + 1)
    )
    if needed > LARGEST_BYTES:
        raise InputError(
            f"The draws for {len(data.genes):,} genes would take {needed / 2**30:,.0f} GiB, "
            f"past the limit of {LARGEST_BYTES // 2**30} GiB. Use fewer `genes` or `draws`."
        )
    if sampler == "metropolis":
        raise InputError('sampler="metropolis" is the paper\'s, for its model: use prior="paper".')
    limits = STRICT if len(data.genes) <= MOST_FULL_COVARIANCE_GENES else _MANY_GENES_LIMITS
    if sampler in ("nuts", "nutpie"):
        return _by_nuts(learnt, sampler, draws, chains, rng, limits)
    # Genes are independent, so each block is sampled alone, and for as long as it needs.
    order = np.argsort(slack(data, learnt.approximation), kind="stable")
    blocks = [np.sort(b) for b in np.split(order, range(_BLOCK_GENES, len(order), _BLOCK_GENES))]
    parts = []
    with progress("Genes", len(order)) as advance_bar:
        for genes in blocks:
            parts.append(_sample_block(learnt, genes, draws, chains, rng, limits))
            advance_bar(len(genes))
    return _joined(parts, np.argsort(np.concatenate(blocks)))


def _sample_block(
    learnt: Learnt,
    genes: IntArray,
    draws: int,
    chains: int,
    rng: np.random.Generator,
    limits: Limits,
) -> FactorSample:
    block = learnt.with_genes(genes)
    target = Target.of(*block)
    runs = [_Chain(learnt.prior, target, block.approximation, own) for own in rng.spawn(chains)]
    posterior, others, verdict = sample_until_agreed(
        runs,
        _DIMS,
        block.data.coords,
        tune=_TUNE,
        draws=draws,
        sweeps=int(np.clip(_CELLS_PER_DRAW // learnt.data.counts.size, 1, _MOST_SWEEPS)),
        cells=block.data.counts.size,
        limits=limits,
    )
    sums = (np.sum(same, axis=0) for same in zip(*(run.sums for run in runs), strict=True))
    moments = _moments(sums, sum(run.counted for run in runs))
    return FactorSample(posterior, by_draw(others), verdict, moments)


def _joined(parts: list[FactorSample], order: IntArray) -> FactorSample:
    posteriors, stats, verdicts, moments = zip(*parts, strict=True)
    return FactorSample(
        xr.concat(posteriors, "gene").isel(gene=order),
        xr.concat(stats, "block").max("block"),
        worst(verdicts),
        Moments(*(np.hstack(arrays)[..., order] for arrays in zip(*moments, strict=True))),
    )


def _sums(coefficients: FloatArray, variance: FloatArray) -> list[FloatArray]:
    """Over the first axis. A normal density weighs a gene by its mean precision."""
    squares = np.einsum("d...,d...->...", coefficients, coefficients)
    return [coefficients.sum(axis=0), squares, np.sum(1 / variance, axis=0)]


def _moments(sums: Iterable[FloatArray], draws: int) -> Moments:
    mean, square, precision = (total / draws for total in sums)
    return Moments(mean, np.maximum(square - mean**2, 0), 1 / precision)


def _kept(prior: FactorPrior, coefficients: FloatArray, variance: FloatArray) -> Draws:
    """The posterior's variables, from (..., coefficient, gene) and (..., gene) draws."""
    kept, genes = {"mu": prior.class_means(coefficients)}, len(prior.variance_scale)
    if len(prior.covariate_means):
        kept["effect"] = coefficients[..., prior.covariate_rows, :]
    if genes > MOST_FULL_COVARIANCE_GENES:
        kept["sigma"] = np.sqrt(variance)
        return {name: values.astype(np.float32) for name, values in kept.items()}
    loadings = prior.new_sample_loadings(coefficients)
    cov = loadings.mT @ loadings + variance[..., None] * np.eye(genes)
    return kept | {"cov": np.repeat(cov[..., None, :, :], len(prior.contrasts), axis=-3)}


class _Chain:
    """A `Chain` that also keeps running sums of its draws after warm-up."""

    def __init__(
        self, prior: FactorPrior, target: Target, near: Moments, rng: np.random.Generator
    ) -> None:
        self.prior, self.target, self.rng = prior, target, rng
        self.state = State.dispersed(target, near, rng)
        self.sums = [np.zeros_like(like) for like in near]
        self.counted = -_TUNE

    def __call__(self, draws: int, sweeps: int) -> Draws:
        coefficients, variance = advance(self.rng, self.target, self.state, draws, sweeps)
        warm = slice(max(-self.counted, 0), None)
        for total, more in zip(self.sums, _sums(coefficients[warm], variance[warm]), strict=True):
            total += more
        self.counted += draws
        return _kept(self.prior, coefficients, variance)


def _by_nuts(
    learnt: Learnt, sampler: str, draws: int, chains: int, rng: np.random.Generator, limits: Limits
) -> FactorSample:
    # PyMC takes longer to import than the Gibbs route takes to finish.
    from tallymc.mp.assignment import sample_with_pymc
    from tallymc.mp.factor.model import build_factor_model, coefficients_of

    idata = sample_with_pymc(build_factor_model(learnt), sampler, draws, chains, rng)
    coefficients, variance = (
        coefficients_of(idata["posterior"]),
        np.asarray(idata["posterior"]["variance"]),
    )
    posterior = by_draw(_kept(learnt.prior, coefficients, variance), _DIMS, learnt.data.coords)
    stats = idata["sample_stats"].to_dataset()
    verdict = diagnose(posterior, int(stats["diverging"].sum()), limits)
    moments = _moments(_sums(*map(np.concatenate, (coefficients, variance))), chains * draws)
    return FactorSample(posterior, stats, verdict, moments)
