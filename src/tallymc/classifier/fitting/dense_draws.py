"""One form for the draws of a dense model, whatever its prior, sampler or variable names."""

from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph.replace import graph_replace
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.basic import LogNormalRV, NormalRV

from tallymc.arrays import FloatArray
from tallymc.classifier.posterior.dense_density import Conditional
from tallymc.classifier.preprocessing.data import TrainingData
from tallymc.classifier.steps.dense_graph import Block, blocks_of
from tallymc.classifier.steps.running import divergences, numeric_stats
from tallymc.errors import InputError, name_some
from tallymc.sampling.convergence import Convergence, diagnose
from tallymc.sampling.graph import evaluate, on_draws, random_parents
from tallymc.sampling.settings import by_draw

DIMS = {
    "mu": ("label", "gene"),
    "cov": ("label", "gene", "gene_other"),
    "effect": ("covariate", "gene"),
    "log_depth_sd": (),
}


class Sampled(NamedTuple):
    """A posterior that holds `mu` and `cov`, and `effect` and `log_depth_sd` if the model has them.

    A parameter that all classes share has no label dimension.
    """

    posterior: xr.Dataset
    stats: xr.Dataset
    verdict: Convergence
    conditional: Conditional | None = None


def block_of(model: pm.Model, data: TrainingData) -> Block:
    """The model's one `MultivariatePoisson`, which must be of this data."""
    blocks = blocks_of(model)
    if len(blocks) != 1:
        raise InputError(
            f"The model must hold one observed MultivariatePoisson, not {len(blocks)}, or be a "
            "classifier's unaltered `model_` with its whole table. Write a change to the default "
            "model as a part of a FactorPrior, so that the folds can repeat it."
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


def has_stated_depths(block: Block, data: TrainingData) -> bool:
    log_depth = [block.inputs["log_depth"]]
    fixed = not random_parents(block.model, log_depth)
    return fixed and np.allclose(evaluate(log_depth)[0], np.log(data.depth))


def _log_depth_sd(block: Block, data: TrainingData, posterior: xr.Dataset) -> FloatArray | None:
    """(chain, draw) how far a true log depth strays from the stated one; None if it does not."""
    if has_stated_depths(block, data):
        return None
    log_depth = block.inputs["log_depth"]
    parents = random_parents(block.model, [log_depth])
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
        tensors["effect"] = block.effect
    arrays = dict(zip(tensors, on_draws(model, drawn, list(tensors.values())), strict=True))
    for name in ("mu", "cov"):
        if arrays[name].ndim == 2 + len(DIMS[name]) and arrays[name].shape[2] == 1:
            arrays[name] = arrays[name][:, :, 0]
    if (log_depth_sd := _log_depth_sd(block, data, drawn)) is not None:
        arrays["log_depth_sd"] = log_depth_sd
    ours = by_draw(
        arrays,
        {name: DIMS[name][len(DIMS[name]) + 2 - a.ndim :] for name, a in arrays.items()},
        data.coords,
    )

    # A variable that has one of our names but another meaning is kept, under a new name.
    theirs = drawn.drop_vars([block.log_rate.name, *data.coords], errors="ignore")
    same = [
        name for name in arrays if name in theirs and np.array_equal(theirs[name], arrays[name])
    ]
    theirs = theirs.drop_vars(same)
    theirs = theirs.rename_vars({name: f"{name}_raw" for name in DIMS if name in theirs})
    posterior = xr.merge([ours, theirs.drop_vars(["chain", "draw"])], combine_attrs="drop")
    # The labels are kept even where the classes share both their mean and their covariance.
    posterior = posterior.assign_coords(
        {d: v for d, v in data.coords.items() if d in posterior.dims or d == "label"}
    )

    stats = numeric_stats(idata)
    sampled = Sampled(posterior, stats, diagnose(posterior, divergences(stats)))
    if not block.moves.cov or log_depth_sd is not None or block.log_rate.name not in drawn:
        return sampled
    kappa, scale = (block.hyperparameters[name] for name in ("kappa", "scale"))
    kappa, scale = on_draws(model, drawn, [pt.atleast_1d(kappa), pt.atleast_Nd(scale, n=3)])
    mu = arrays["mu"].reshape(*kappa.shape[:2], -1, len(data.genes))
    residual = drawn[block.log_rate.name].to_numpy() - np.log(data.depth)[:, None]
    residual -= mu[:, :, data.label_index % mu.shape[2]]
    if "effect" in arrays:
        residual -= data.covariates @ arrays["effect"]
    scatter, shared = block.layout.scatter(residual), block.shapes[1] == 1
    return sampled._replace(
        conditional=Conditional.of(block.layout.sizes, kappa, scale, scatter, shared)
    )


def log_prior(model: pm.Model, posterior: xr.Dataset) -> xr.Dataset:
    """(chain, draw) log prior density of each parameter whose draws the posterior holds."""
    renamed = {f"{name}_raw": name for name in DIMS if f"{name}_raw" in posterior}
    posterior = posterior.drop_vars(list(renamed.values()), errors="ignore").rename_vars(renamed)
    terms = {
        rv.name: pm.logp(rv, rv, warn_rvs=False).sum()
        for rv in model.free_RVs
        if rv.name in posterior
    }
    return by_draw(dict(zip(terms, on_draws(model, posterior, list(terms.values())), strict=True)))
