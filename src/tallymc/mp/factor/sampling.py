"""Sampling the default model, and keeping of its draws what fits in a modest file."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from tallymc.arrays import FloatArray
from tallymc.errors import InputError
from tallymc.mp.chains import Draws, sample_until_agreed
from tallymc.mp.diagnostics import STRICT, Convergence, Limits, diagnose
from tallymc.mp.factor.kernel import sweep
from tallymc.mp.factor.learning import Learnt
from tallymc.mp.factor.prior import FactorPrior
from tallymc.mp.factor.state import State, Target, Work
from tallymc.mp.factor.variational import Moments
from tallymc.sampling import by_draw

# Up to here each draw's covariance is written out in full, as for any other prior.
MOST_FULL_COVARIANCE_GENES = 12
LARGEST_BYTES = 4 * 2**30
# These bound the worst of hundreds of independent genes, whose errors average out in a prediction.
_MANY_GENES_LIMITS = Limits(rhat=1.05, ess=100)
_TUNE = 60
# Small problems can afford more sweeps for each draw.
_CELLS_PER_DRAW, _MOST_SWEEPS = 4000, 4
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
    target = Target.of(*learnt)
    runs = [_Chain(learnt, target, own) for own in rng.spawn(chains)]
    names = _kept(learnt.prior, learnt.approximation.coefficients, learnt.approximation.variance)
    posterior, others, verdict = sample_until_agreed(
        list(runs),
        {name: _DIMS[name] for name in names},
        data.coords,
        tune=_TUNE,
        draws=draws,
        sweeps=int(np.clip(_CELLS_PER_DRAW // data.counts.size, 1, _MOST_SWEEPS)),
        cells=data.counts.size,
        limits=limits,
    )
    moments = _moments(*map(np.concatenate, zip(*(run.averages() for run in runs), strict=True)))
    return FactorSample(posterior, by_draw(others), verdict, moments)


def _moments(coefficients: FloatArray, squares: FloatArray, precision: FloatArray) -> Moments:
    """Average over the first axis. A normal density weighs a gene by its mean precision."""
    mean = coefficients.mean(axis=0)
    return Moments(mean, np.maximum(squares.mean(axis=0) - mean**2, 0), 1 / precision.mean(axis=0))


def _kept(prior: FactorPrior, coefficients: FloatArray, variance: FloatArray) -> Draws:
    """The posterior's variables, from (..., coefficient, gene) and (..., gene) draws."""
    kept, genes = {"mu": prior.class_means(coefficients)}, variance.shape[-1]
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

    def __init__(self, learnt: Learnt, target: Target, rng: np.random.Generator) -> None:
        self.prior, self.target, self.rng = learnt.prior, target, rng
        self.state = State.dispersed(target, learnt.approximation, rng)
        self.work = Work.at(target, self.state)
        _, coefficients, variance = self.state
        self.sums = [np.zeros_like(like) for like in (coefficients, coefficients, variance)]
        self.counted = -_TUNE

    def __call__(self, draws: int, sweeps: int) -> Draws:
        coefficients = np.empty((draws, *self.state.coefficients.shape))
        variance = np.empty((draws, len(self.state.variance)))
        for draw in range(draws):
            for _ in range(sweeps):
                sweep(self.rng, self.target, self.state, self.work)
            coefficients[draw], variance[draw] = self.state.coefficients, self.state.variance
        warm = slice(max(-self.counted, 0), None)
        for total, values in zip(
            self.sums, (coefficients, coefficients**2, 1 / variance), strict=True
        ):
            total += values[warm].sum(axis=0)
        self.counted += draws
        return _kept(self.prior, coefficients, variance)

    def averages(self) -> list[FloatArray]:
        return [total[None] / self.counted for total in self.sums]


def _by_nuts(
    learnt: Learnt, sampler: str, draws: int, chains: int, rng: np.random.Generator, limits: Limits
) -> FactorSample:
    # PyMC takes longer to import than the Gibbs route takes to finish.
    from tallymc.mp.dense.sampling import sample_with_pymc
    from tallymc.mp.factor.model import build_factor_model, coefficients_of

    idata = sample_with_pymc(build_factor_model(learnt), sampler, draws, chains, rng)
    coefficients, variance = (
        coefficients_of(idata["posterior"]),
        np.asarray(idata["posterior"]["variance"]),
    )
    posterior = by_draw(_kept(learnt.prior, coefficients, variance), _DIMS, learnt.data.coords)
    stats = idata["sample_stats"].to_dataset()
    verdict = diagnose(posterior, int(stats["diverging"].sum()), limits)
    moments = _moments(*map(np.concatenate, (coefficients, coefficients**2, 1 / variance)))
    return FactorSample(posterior, stats, verdict, moments)
