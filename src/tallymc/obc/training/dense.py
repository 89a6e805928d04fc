"""Fitting under the priors that give each class a full covariance."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from tallymc.errors import InputError
from tallymc.mp.data import TrainingData
from tallymc.mp.dense.calibration import PAIRS, calibrate
from tallymc.mp.dense.sampling import KERNELS, Sampled, conjugate_target, sample_target, short_chain
from tallymc.mp.genes import choose_genes
from tallymc.mp.priors import MPPrior
from tallymc.obc.decision import ClassPrior
from tallymc.obc.densities.dense import MixtureDensities, class_components, predictive_group
from tallymc.obc.settings import Settings, from_json, to_json
from tallymc.obc.trace import assemble, data_of

if TYPE_CHECKING:
    import pymc as pm

LARGEST_BYTES = 4 * 2**30


def settled_prior(
    prior: Any, table: TrainingData, genes: np.ndarray, rng: np.random.Generator, pairs: int = PAIRS
) -> Any:
    """An `MPPrior` or a function, in place of a prior's name."""
    if not isinstance(prior, str):
        return prior
    return calibrate(table, genes, rng, pairs) if prior == "calibrated" else MPPrior()


def fit(
    table: TrainingData, settings: Settings, rng: np.random.Generator
) -> tuple[pm.Model | None, xr.DataTree]:
    """Choose the genes, settle the prior, and sample. The model comes back if one was needed."""
    data = choose_genes(table, settings.genes)
    _refuse_oversized(data, settings)
    prior = settled_prior(settings.prior, table, data.genes, rng)
    class_prior = class_prior_under(prior, data, settings.class_prior)
    model, sampled = _sample(data, prior, settings, rng)
    idata = trace_of(data, class_prior, sampled)
    idata.attrs["prior"] = to_json({"prior": prior})
    return model, idata


def quick_fit(
    table: TrainingData, settings: Settings, rng: np.random.Generator
) -> tuple[TrainingData, MixtureDensities]:
    """The chosen genes' data, and their densities from one chain."""
    data = choose_genes(table, settings.genes)
    prior = settled_prior(settings.prior, table, data.genes, rng)
    if isinstance(prior, MPPrior):
        posterior, conditional = short_chain(data, prior, settings.draws, rng)
        return data, MixtureDensities(class_components(posterior, conditional))
    _, sampled = _sample(data, prior, replace(settings, chains=1), rng)
    return data, MixtureDensities(class_components(sampled.posterior, sampled.conditional))


def model_of(idata: xr.DataTree, prior: object) -> pm.Model:
    from tallymc.mp.dense.model import build_model

    prior = prior if callable(prior) else from_json(idata.attrs["prior"])["prior"]
    return build_model(data_of(idata), prior)


def class_prior_under(prior: object, data: TrainingData, given: Any) -> ClassPrior:
    numbers = prior if isinstance(prior, MPPrior) else MPPrior()
    return ClassPrior.of(data, given, numbers.pseudo_counts(data.labels))


def trace_of(data: TrainingData, class_prior: ClassPrior, sampled: Sampled) -> xr.DataTree:
    return assemble(
        data,
        class_prior,
        sampled.verdict,
        posterior=sampled.posterior,
        sample_stats=sampled.stats,
        predictive=predictive_group(sampled.posterior, sampled.conditional),
    )


def _sample(
    data: TrainingData, prior: Any, settings: Settings, rng: np.random.Generator
) -> tuple[pm.Model | None, Sampled]:
    run = data, settings.sampler, settings.draws, settings.chains, rng
    if isinstance(prior, MPPrior) and settings.sampler in KERNELS:
        return None, sample_target(conjugate_target(data, prior), *run)
    # PyMC takes longer to import than the kernels take to finish.
    from tallymc.mp.dense.model import build_model
    from tallymc.mp.dense.routing import sample_model

    model = build_model(data, prior)
    return model, sample_model(model, *run)


def _refuse_oversized(data: TrainingData, settings: Settings) -> None:
    needed = 8 * settings.chains * settings.draws * len(data.labels) * len(data.genes) ** 2
    if needed > LARGEST_BYTES:
        raise InputError(
            f"The draws of a full covariance of {len(data.genes):,} genes would take "
            f"{needed / 2**30:,.0f} GiB, past the limit of {LARGEST_BYTES // 2**30} GiB. "
            'Use prior="auto", whose cost is linear in the genes, or fewer `genes` or `draws`.'
        )
