"""One form for the draws of a dense model, whatever its prior, sampler or variable names."""

from dataclasses import dataclass, replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph.replace import graph_replace
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.basic import LogNormalRV, NormalRV

from tallymc.arrays import FloatArray
from tallymc.errors import InputError, name_some
from tallymc.mp.data import TrainingData
from tallymc.mp.dense.structure import Block, blocks_of, evaluate, on_draws, random_parents
from tallymc.mp.diagnostics import Convergence, diagnose
from tallymc.sampling import by_draw

_DIMS = {
    "mu": ("label", "gene"),
    "cov": ("label", "gene", "gene_other"),
    "effect": ("covariate", "gene"),
    "log_depth_sd": (),
}


@dataclass(frozen=True)
class Sampled:
    """A posterior that holds `mu` and `cov`, and `effect` and `log_depth_sd` if the model has them.

    `conditional` is the inverse Wishart of `cov` given the rest of each draw, where it is one:
    degrees of freedom (chain, draw, covariance) and scale (chain, draw, covariance, gene, gene).
    """

    posterior: xr.Dataset
    stats: xr.Dataset
    verdict: Convergence
    conditional: tuple[FloatArray, FloatArray] | None = None


def dims_of(name: str, ndim: int) -> tuple[str, ...]:
    """A parameter that all classes share has no label dimension."""
    return _DIMS[name][len(_DIMS[name]) - ndim :]


def with_conditional(
    sampled: Sampled, block: Block, kappa: FloatArray, scale: FloatArray, scatter: FloatArray
) -> Sampled:
    sizes = block.layout.sizes
    if block.shapes[1] == 1:
        sizes, scatter = sizes.sum(keepdims=True), scatter.sum(axis=2, keepdims=True)
    scatter += scale
    return replace(
        sampled, conditional=(np.broadcast_to(kappa + sizes, scatter.shape[:3]), scatter)
    )


def block_of(model: pm.Model, data: TrainingData) -> Block:
    """The model's one `MultivariatePoisson`, which must be of this data."""
    blocks = blocks_of(model)
    if len(blocks) != 1:
        raise InputError(
            f"The model must hold one observed MultivariatePoisson, not {len(blocks)}."
        )
    block = blocks[0]
    if not np.array_equal(block.observed, data.counts):
        raise InputError(
            "The model's observed counts are not those of the table, in the same order of samples "
            "and genes. If the table has more genes, name the modelled ones in `genes`."
        )
    label, covariates = evaluate([block.inputs["label"], block.inputs["covariates"]])
    if not np.array_equal(label, data.label_index) or not {*block.shapes} <= {1, len(data.labels)}:
        raise InputError(
            f"The model needs a mean and a covariance for each of {name_some(data.labels)} or one "
            "for all, and `label` must count those classes from 0 in that order."
        )
    if covariates.shape != data.covariates.shape or not np.allclose(covariates, data.covariates):
        raise InputError(
            "The model's covariates are not those of `covariate_columns` as tallymc codes them, "
            "so new samples could not be adjusted. Take them from a prior function's `data`."
        )
    return block


def _log_depth_sd(block: Block, data: TrainingData, posterior: xr.Dataset) -> FloatArray | None:
    """(chain, draw) how far a true log depth strays from the stated one; None if it does not."""
    log_depth = block.inputs["log_depth"]
    parents = random_parents(block.model, [log_depth])
    if not parents and np.allclose(evaluate([log_depth])[0], np.log(data.depth)):
        return None
    own = [
        rv
        for rv in parents
        if rv.name in posterior and posterior[rv.name].shape[2:] == (len(data),)
    ]
    if len(own) == 1 and isinstance(own[0].owner.op, NormalRV | LogNormalRV):
        rv = own[0]
        centre, spread = rv.owner.inputs[2:]

        def at(z: float) -> TensorVariable:
            value = pt.broadcast_to(centre + z * spread, (len(data),)).astype(rv.dtype)
            value = pt.exp(value) if isinstance(rv.owner.op, LogNormalRV) else value
            return graph_replace(log_depth, {rv: value}) - np.log(data.depth)

        below, middle, above = on_draws(block.model, posterior, [at(-1), at(0), at(1)])
        step = above[..., :1]
        if np.allclose(middle, 0, atol=1e-6) and np.allclose([above, -below], step, atol=1e-6):
            return abs(step[..., 0])
    raise InputError(
        "The model's depths are not those that `normalization` or `depth_column` gives, nor "
        "log-normal around them with one spread, so a new sample's depth would be unknown."
    )


def read_trace(model: pm.Model, data: TrainingData, idata: xr.DataTree) -> Sampled:
    """Take over the result of `pm.sample`, less the log rates, which have served their purpose."""
    block, drawn = block_of(model, data), idata["posterior"].to_dataset()
    tensors = {"mu": block.mu, "cov": block.cov}
    if len(data.covariate_names):
        tensors["effect"] = block.inputs["effect"]
    arrays = dict(zip(tensors, on_draws(model, drawn, list(tensors.values())), strict=True))
    for name in ("mu", "cov"):
        if arrays[name].ndim == 2 + len(_DIMS[name]) and arrays[name].shape[2] == 1:
            arrays[name] = arrays[name][:, :, 0]
    if (log_depth_sd := _log_depth_sd(block, data, drawn)) is not None:
        arrays["log_depth_sd"] = log_depth_sd
    ours = by_draw(
        arrays, {name: dims_of(name, a.ndim - 2) for name, a in arrays.items()}, data.coords
    )

    # A variable that has one of our names but another meaning is kept, under a new name.
    theirs = drawn.drop_vars([block.log_rate.name, *data.coords], errors="ignore")
    same = [
        name for name in arrays if name in theirs and np.array_equal(theirs[name], arrays[name])
    ]
    theirs = theirs.drop_vars(same)
    theirs = theirs.rename_vars({name: f"{name}_raw" for name in _DIMS if name in theirs})
    posterior = xr.merge([ours, theirs.drop_vars(["chain", "draw"])], combine_attrs="drop")
    posterior = posterior.assign_coords(
        {d: v for d, v in data.coords.items() if d in posterior.dims}
    )

    stats = (
        idata["sample_stats"].to_dataset().drop_attrs() if "sample_stats" in idata else xr.Dataset()
    )
    stats = stats[[name for name in stats.data_vars if stats[name].dtype.kind in "iubf"]]
    divergences = int(stats["diverging"].sum()) if "diverging" in stats else 0
    sampled = Sampled(posterior, stats, diagnose(posterior, divergences))
    if not block.moves.cov or log_depth_sd is not None or block.log_rate.name not in drawn:
        return sampled
    offset, _, _, kappa, scale = block.hyperparameters()
    residual = block.log_rate - offset - pt.atleast_2d(block.mu)[data.label_index % block.shapes[0]]
    residual, kappa, scale = on_draws(
        model, drawn, [residual, pt.atleast_1d(kappa), pt.atleast_Nd(scale, n=3)]
    )
    return with_conditional(sampled, block, kappa, scale, block.layout.scatter(residual))


def log_prior(model: pm.Model, posterior: xr.Dataset) -> xr.Dataset:
    """(chain, draw) log prior density of each parameter whose draws the posterior holds."""
    renamed = {f"{name}_raw": name for name in _DIMS if f"{name}_raw" in posterior}
    posterior = posterior.drop_vars(list(renamed.values()), errors="ignore").rename_vars(renamed)
    terms = {
        rv.name: pm.logp(rv, rv, warn_rvs=False).sum()
        for rv in model.free_RVs
        if rv.name in posterior
    }
    return by_draw(dict(zip(terms, on_draws(model, posterior, list(terms.values())), strict=True)))
