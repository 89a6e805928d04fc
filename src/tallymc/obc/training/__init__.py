"""The whole of fitting under any prior: the model's trace, and the folds that keep it honest."""

from __future__ import annotations

from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from tallymc.arrays import FloatArray, IntArray
from tallymc.mp.data import Samples, TrainingData
from tallymc.mp.factor.learning import screened
from tallymc.mp.genes import choose_genes
from tallymc.obc.correction import folds_group
from tallymc.obc.folds import assign_folds, held_out, on_genes
from tallymc.obc.settings import Settings
from tallymc.obc.trace import settings_of
from tallymc.obc.training import dense, factor
from tallymc.sampling.threads import one_blas_thread

if TYPE_CHECKING:
    import pymc as pm

# Ten folds lose less of a small training set; five will do where a fit costs more.
_FOLDS, _COSTLY_FOLDS, _MANY_SAMPLES = 10, 5, 60
_FOLD_DRAWS = 250


@one_blas_thread()
def train(
    table: TrainingData, groups: IntArray | None, settings: Settings, rng: np.random.Generator
) -> tuple[pm.Model | None, xr.DataTree]:
    """Every step that sees the labels. A model that sampling did not need is left to `model_of`."""
    default = settings.has_default_prior
    model, idata = (
        (None, factor.fit(table, settings, rng)) if default else dense.fit(table, settings, rng)
    )
    # The default prior is learnt from the labels, even where the genes are not.
    if default or chose_genes(settings, idata, len(table.genes)):
        number = _FOLDS if default and len(table) <= _MANY_SAMPLES else _COSTLY_FOLDS
        folds = assign_folds(table, groups, number, settings.rng("folds"))
        log_density = held_out(
            table,
            folds,
            lambda rest, new: quick_log_density(rest, new, settings, rng),
            threaded=default,
        )
        idata["folds"] = folds_group(table, folds, log_density)
    return model, idata


def chose_genes(settings: Settings, idata: xr.DataTree, available: int) -> bool:
    """Whether the labels decided which genes are modelled."""
    unnamed = isinstance(settings.genes, str | Integral)
    return unnamed and idata["observed_data"].sizes["gene"] < available


def genes_chosen(table: TrainingData, settings: Settings) -> TrainingData:
    """The table on the genes that a fit with these settings would model."""
    if settings.has_default_prior:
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
    data, densities = (
        factor.quick_fit(table, settings.genes)
        if settings.has_default_prior
        else dense.quick_fit(table, replace(settings, draws=min(settings.draws, most_draws)), rng)
    )
    return densities.log_density(on_genes(new, table, data))


@one_blas_thread()
def model_of(idata: xr.DataTree, prior: object) -> pm.Model:
    """The model behind a trace. `prior` is the estimator's, and supplies a function's code."""
    if settings_of(idata).has_default_prior:
        return factor.model_of(idata)
    return dense.model_of(idata, prior)
