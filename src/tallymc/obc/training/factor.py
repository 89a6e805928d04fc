"""Fitting under the default prior."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from tallymc.mp.data import TrainingData
from tallymc.mp.factor.learning import learn
from tallymc.mp.factor.sampling import sample_factor_model
from tallymc.obc.decision import ClassPrior
from tallymc.obc.densities import dense, factor
from tallymc.obc.densities.factor_density import FactorDensity
from tallymc.obc.settings import Settings
from tallymc.obc.trace import assemble, data_of, settings_of

if TYPE_CHECKING:
    import pymc as pm

# A small study's class sizes are more often planned than sampled, so they count for less.
_PSEUDO_COUNT = 5.0


def fit(table: TrainingData, settings: Settings, rng: np.random.Generator) -> xr.DataTree:
    """Choose the genes, learn the prior, and sample."""
    pseudo_counts = np.full(len(table.labels), _PSEUDO_COUNT)
    class_prior = ClassPrior.of(table, settings.class_prior, pseudo_counts)
    learnt = learn(table, settings.genes)
    posterior, stats, verdict, moments = sample_factor_model(
        learnt, settings.sampler, settings.draws, settings.chains, rng
    )
    if "cov" in posterior:
        predictive = dense.predictive_group(posterior, None)
    else:
        predictive = factor.predictive_group(learnt.prior, moments)
    groups = {"posterior": posterior, "sample_stats": stats, "predictive": predictive}
    return assemble(learnt.data, class_prior, verdict, **groups)


def quick_fit(table: TrainingData, genes: object) -> tuple[TrainingData, FactorDensity]:
    """The chosen genes' data, and their densities from the variational approximation."""
    data, prior, moments = learn(table, genes)
    return data, FactorDensity.from_moments(prior, moments)


def model_of(idata: xr.DataTree) -> pm.Model:
    from tallymc.mp.factor.model import build_factor_model

    return build_factor_model(learn(data_of(idata, all_genes=True), settings_of(idata).genes))
