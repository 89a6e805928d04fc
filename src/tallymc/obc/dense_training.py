"""From checked training data to a trace: every step that sees the labels, so folds repeat it."""

import numpy as np
import pymc as pm
import xarray as xr

from tallymc.errors import InputError
from tallymc.mp.data import TrainingData
from tallymc.mp.dense.calibration import calibrate
from tallymc.mp.dense.model import build_model
from tallymc.mp.dense.posterior import Sampled
from tallymc.mp.dense.sampling import sample
from tallymc.mp.genes import choose_genes
from tallymc.mp.priors import MPPrior
from tallymc.obc.decision import ClassPrior
from tallymc.obc.densities.dense import predictive_group
from tallymc.obc.settings import Settings, from_json, to_json
from tallymc.obc.trace import assemble, data_of

LARGEST_DENSE_BYTES = 4 * 2**30


def _refuse_oversized(data: TrainingData, settings: Settings) -> None:
    needed = 8 * settings.chains * settings.draws * len(data.labels) * len(data.genes) ** 2
    if needed > LARGEST_DENSE_BYTES:
        raise InputError(
            f"The draws of a full covariance of {len(data.genes):,} genes would take "
            f"{needed / 2**30:,.0f} GiB, past the limit of {LARGEST_DENSE_BYTES // 2**30} GiB. "
            'Use prior="auto", whose cost is linear in the genes, or fewer `genes` or `draws`.'
        )


def fit_trace(
    table: TrainingData, settings: Settings, rng: np.random.Generator
) -> tuple[pm.Model, xr.DataTree]:
    """Choose the genes, settle the prior, and sample."""
    data, prior = choose_genes(table, settings.genes), settings.prior
    _refuse_oversized(data, settings)
    if prior == "calibrated":
        prior = calibrate(table, data.genes, rng)
    elif isinstance(prior, str):
        prior = MPPrior()
    pseudo_counts = (prior if isinstance(prior, MPPrior) else MPPrior()).pseudo_counts(data.labels)
    class_prior = ClassPrior.of(data, settings.class_prior, pseudo_counts)
    model = build_model(data, prior)
    sampled = sample(model, data, settings.sampler, settings.draws, settings.chains, rng)
    idata = dense_trace(data, class_prior, sampled)
    idata.attrs["prior"] = to_json({"prior": prior})
    return model, idata


def dense_trace(data: TrainingData, class_prior: ClassPrior, sampled: Sampled) -> xr.DataTree:
    # A model may share both its mean and its covariance between the classes.
    posterior = sampled.posterior.assign_coords(label=data.labels)
    return assemble(
        data,
        class_prior,
        sampled.verdict,
        posterior=posterior,
        sample_stats=sampled.stats,
        predictive=predictive_group(posterior, sampled.conditional),
    )


def rebuild_model(idata: xr.DataTree, prior: object) -> pm.Model:
    """The model behind a trace. `prior` is the estimator's, and supplies a function's code."""
    return build_model(
        data_of(idata), prior if callable(prior) else from_json(idata.attrs["prior"])["prior"]
    )
