"""The whole of fitting under any prior: the model's trace, and the folds that keep it honest."""

from __future__ import annotations

from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from tallymc.arrays import FloatArray, IntArray
from tallymc.mp.data import Samples, TrainingData
from tallymc.mp.factor.learning import AUTO_GENES, learn, screened
from tallymc.mp.factor.sampling import sample_factor_model
from tallymc.mp.genes import AUTO_DENSE_GENES, choose_genes
from tallymc.obc.correction import folds_group
from tallymc.obc.decision import ClassPrior
from tallymc.obc.densities import dense, factor
from tallymc.obc.densities.factor_density import FactorDensity
from tallymc.obc.folds import assign_folds, held_out, on_genes
from tallymc.obc.predictive import predictive_of
from tallymc.obc.settings import Settings
from tallymc.obc.trace import assemble, data_of, settings_of

if TYPE_CHECKING:
    import pymc as pm

# Ten folds lose less of a small training set; five will do where a fit costs more.
_FOLDS, _COSTLY_FOLDS, _MANY_SAMPLES = 10, 5, 60
_FOLD_DRAWS = 250
# A small study's class sizes are more often planned than sampled, so they count for less.
_PSEUDO_COUNT = 5.0


def has_default_prior(settings: Settings) -> bool:
    return isinstance(settings.prior, str) and settings.prior == "auto"


def chooses_genes(settings: Settings, available: int) -> bool:
    """Whether the labels decide which genes are modelled."""
    number = settings.genes
    if isinstance(number, str) and number == "auto":
        number = AUTO_GENES if has_default_prior(settings) else AUTO_DENSE_GENES
    return isinstance(number, Integral) and int(number) < available


def train(
    table: TrainingData, groups: IntArray | None, settings: Settings, rng: np.random.Generator
) -> tuple[pm.Model | None, xr.DataTree]:
    """Every step that sees the labels. The default prior's model is left to `model_of`."""
    model = None
    if has_default_prior(settings):
        idata = _default_trace(table, settings, rng)
    else:
        from tallymc.obc.dense_training import fit_trace

        model, idata = fit_trace(table, settings, rng)
    # The default prior is learnt from the labels, even where the genes are not.
    if has_default_prior(settings) or chooses_genes(settings, len(table.genes)):
        cheap = has_default_prior(settings) and len(table) <= _MANY_SAMPLES
        folds = assign_folds(
            table, groups, _FOLDS if cheap else _COSTLY_FOLDS, settings.rng("folds")
        )
        log_density = held_out(
            table, folds, lambda rest, new: quick_log_density(rest, new, settings, rng)
        )
        idata["folds"] = folds_group(table, folds, log_density)
    return model, idata


def genes_chosen(table: TrainingData, settings: Settings) -> TrainingData:
    """The table on the genes that a fit with these settings would model."""
    if has_default_prior(settings):
        return screened(table, settings.genes)[0]
    return choose_genes(table, settings.genes)


def quick_log_density(
    table: TrainingData,
    new: Samples,
    settings: Settings,
    rng: np.random.Generator,
    most_draws: int = _FOLD_DRAWS,
) -> FloatArray:
    """(sample, class) log densities of samples on all the table's genes, from a cheap fit to it."""
    if has_default_prior(settings):
        data, prior, moments = learn(table, settings.genes)
        return FactorDensity.from_moments(prior, moments).log_density(on_genes(new, table, data))
    from tallymc.obc.dense_training import fit_trace

    _, idata = fit_trace(
        table, replace(settings, draws=min(settings.draws, most_draws), chains=1), rng
    )
    return predictive_of(idata).log_density(on_genes(new, table, data_of(idata)))


def _default_trace(
    table: TrainingData, settings: Settings, rng: np.random.Generator
) -> xr.DataTree:
    class_prior = ClassPrior.of(
        table, settings.class_prior, np.full(len(table.labels), _PSEUDO_COUNT)
    )
    learnt = learn(table, settings.genes)
    posterior, stats, verdict, moments = sample_factor_model(
        learnt, settings.sampler, settings.draws, settings.chains, rng
    )
    if "cov" in posterior:
        predictive = dense.predictive_group(posterior, None)
    else:
        predictive = factor.predictive_group(learnt.prior, moments)
    return assemble(
        learnt.data,
        class_prior,
        verdict,
        posterior=posterior,
        sample_stats=stats,
        predictive=predictive,
    )


def model_of(idata: xr.DataTree, prior: object) -> pm.Model:
    """The model behind a trace. `prior` is the estimator's, and supplies a function's code."""
    from tallymc.mp.factor.model import build_factor_model
    from tallymc.obc.dense_training import rebuild_model

    settings = settings_of(idata)
    if has_default_prior(settings):
        return build_factor_model(learn(data_of(idata, all_genes=True), settings.genes))
    return rebuild_model(idata, prior)
