"""How far a sample lies from every class, and how far is too far.

The yardstick is a factor model fitted by moments, whatever the classifier's prior: a density falls
as depth rises, but this model's deviance does not. It is learnt without the training samples that
lie farthest out, and its limit from medians, so that odd samples neither teach it nor widen it.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from tallymc.arrays import BoolArray, FloatArray, IntArray
from tallymc.classifier.posterior.factor_density import FactorDensity
from tallymc.classifier.posterior.trace import (
    data_of,
    gene_choice,
    genes_of,
    groups_of,
    settings_of,
)
from tallymc.classifier.preprocessing.data import Samples, TrainingData
from tallymc.classifier.preprocessing.repeats import well_counted
from tallymc.classifier.preprocessing.screening import VARIANCE_DOF, choose_genes
from tallymc.classifier.validation.folds import ALWAYS_TRAINING, assign_folds
from tallymc.sampling.threads import one_blas_thread

# Genes of the whole table show a foreign sample. A model of few genes has those watched as well.
WHOLE_TABLE, MODELLED = "yardstick", "yardstick_of_modelled_genes"
_GENES, _FEW_GENES = 400, 100
_FOLDS, _MOST_FACTORS = 5, 5
_SUSPECT_SHARE = 1 / 8
_LEAST_VARIANCE, _DEPTH_ERROR = 0.01, 0.1
# The limit in robust standard deviations, and the least such deviation beside the median.
_REACH, _LEAST_SPREAD = 4.0, 0.06


@dataclass(frozen=True)
class Yardstick:
    """A model of ordinary samples.

    Attributes
    ----------
    genes : ndarray of shape (n_genes,)
        Positions among the training table's genes.
    density : FactorDensity
    usual, limit : float
        The median distance of held-out training samples, and the largest that is not flagged.
    """

    genes: IntArray
    density: FactorDensity
    usual: float
    limit: float

    def to_dataset(self) -> xr.Dataset:
        dims = ("label", "watched"), ("covariate", "watched"), ("axis", "watched"), "watched"
        arrays = {
            field.name: (dim, getattr(self.density, field.name))
            for field, dim in zip(fields(FactorDensity), dims, strict=True)
        }
        numbers = {"genes": ("watched", self.genes), "usual": self.usual, "limit": self.limit}
        return xr.Dataset(arrays | numbers)

    @classmethod
    def of(cls, group: xr.DataTree) -> Self:
        genes, usual, limit = (group[name].to_numpy() for name in ("genes", "usual", "limit"))
        return cls(genes, FactorDensity.of(group), usual.item(), limit.item())


def distance(density: FactorDensity, samples: Samples) -> FloatArray:
    """(sample,) from the nearest class. A cube root makes a chi-squared variable nearly normal."""
    return np.cbrt(density.misfit(samples).min(axis=1))


def log_counts(samples: Samples) -> FloatArray:
    """(sample, gene) at depth 1."""
    return np.log((samples.counts + 0.5) / samples.depth[:, None])


def _by_moments(data: TrainingData) -> FactorDensity:
    """Least squares on the log counts, and probabilistic PCA of what it leaves."""
    logs, n_classes = log_counts(data), len(data.labels)
    known = np.hstack([np.eye(n_classes)[data.label_index], data.covariates])
    solution, _, known_rank, _ = np.linalg.lstsq(known, logs - logs.mean(axis=0))
    residual, dof = logs - logs.mean(axis=0) - known @ solution, max(len(data) - int(known_rank), 1)
    # The half count lifts a rare gene's mean log above the log of its mean, where it cannot be.
    rate = (data.counts.sum(axis=0) + 0.1) / data.depth.sum()
    level = np.minimum(logs.mean(axis=0), np.log(rate))

    scaled = residual / np.sqrt(residual.var(axis=0) + _LEAST_VARIANCE)
    rank = min(_MOST_FACTORS, dof // 4, len(data.genes) // 4)
    scores = np.linalg.svd(scaled, full_matrices=False)[0][:, :rank]
    loadings = scores.T @ residual
    variance = np.sum((residual - scores @ loadings) ** 2, axis=0) / (dof - rank)
    variance = np.maximum(variance - np.mean(1 / (data.counts + 2), axis=0), variance / 4)
    variance += VARIANCE_DOF / (VARIANCE_DOF + dof - rank) * (np.median(variance) - variance)
    return FactorDensity(
        location=level + solution[:n_classes],
        effect=solution[n_classes:],
        loadings=np.vstack([loadings / np.sqrt(dof), np.full_like(level, _DEPTH_ERROR)]),
        variance=np.maximum(variance, _LEAST_VARIANCE),
    )


def _suspects(data: TrainingData) -> BoolArray:
    """(sample,) the eighth that lie farthest from their class's median, but under half of any."""
    logs = log_counts(data)
    logs -= np.median(logs - np.median(logs, axis=0), axis=1, keepdims=True)
    logs -= data.covariates @ _by_moments(data).effect
    for label in np.unique(data.label_index):
        logs[data.label_index == label] -= np.median(logs[data.label_index == label], axis=0)
    far = pd.Series(np.mean(logs**2 / (np.median(logs**2, axis=0) + _LEAST_VARIANCE), axis=1))
    rank_in_class = far.groupby(data.label_index).rank(method="first", ascending=False)
    far = far[rank_in_class < data.class_sizes[data.label_index] / 2]
    return np.isin(
        np.arange(len(data)), far.nlargest(int(np.ceil(_SUSPECT_SHARE * len(data)))).index
    )


def _held_out_distances(
    table: TrainingData,
    folds: IntArray,
    suspects: BoolArray,
    choose: Callable[[BoolArray], IntArray],
) -> FloatArray:
    """(sample,) NaN if never held out. `choose` gives the genes for the rows that train."""
    distances = np.full(len(table), np.nan)
    for fold in np.unique(folds[folds != ALWAYS_TRAINING]):
        rest = (folds != fold) & ~suspects
        rest = rest if rest.any() else folds != fold
        data = table.with_genes(choose(rest))
        density = _by_moments(data.with_samples(rest).pooled())
        distances[folds == fold] = distance(density, data.rows(folds == fold))
    return distances


def usual_and_limit(distances: FloatArray, n_genes: int) -> tuple[float, float]:
    """The median of ordinary samples' distances, and the limit. Few samples make it wider."""
    distances = distances[~np.isnan(distances)]
    if len(distances) < 3:
        return 1.0, np.inf
    usual = np.median(distances)
    # Wilson and Hilferty's spread of a chi-squared variable's cube root.
    least = usual * np.hypot(_LEAST_SPREAD, np.sqrt(2 / (9 * n_genes)))
    spread = np.median(np.abs(distances - usual)) / special.ndtri(0.75)
    return float(usual), float(usual + _REACH * (1 + 2 / len(distances)) * max(spread, least))


@one_blas_thread()
def add_yardsticks(idata: xr.DataTree) -> None:
    """Add the yardsticks' groups, with each training sample's distance when it was held out."""
    table, choice = data_of(idata, all_genes=True), gene_choice(idata)
    folds = assign_folds(table, groups_of(idata), _FOLDS, settings_of(idata).rng("folds"))
    watched, names = well_counted(table.counts, _GENES), pd.Index(table.genes)
    modelled = names.get_indexer(genes_of(idata))
    suspects = _suspects(table.with_genes(watched))

    def chosen(rows: BoolArray) -> IntArray:
        # Genes that were picked for separating these samples fit them better than new ones.
        if not isinstance(choice, int) or len(set(table.label_index[rows])) < len(table.labels):
            return modelled
        return names.get_indexer(choose_genes(table.with_samples(rows), choice).genes)

    sets = {WHOLE_TABLE: (watched, lambda rows: watched)}
    if len(modelled) <= _FEW_GENES and len(modelled) < len(names):
        sets[MODELLED] = modelled, chosen
    ordinary = np.ones(len(table), dtype=bool)
    for name, (genes, choose) in sets.items():
        distances = _held_out_distances(table, folds, suspects, choose)
        usual, limit = usual_and_limit(distances, len(genes))
        ordinary &= ~(suspects & (distances > limit))
        density = _by_moments(table.with_genes(genes).with_samples(ordinary).pooled())
        yardstick = Yardstick(genes, density, usual, limit)
        idata[name] = yardstick.to_dataset().assign(distance=("obs", distances))


def yardsticks_of(idata: xr.DataTree) -> dict[str, Yardstick]:
    """They are added to a trace that lacks them, as those of formats 1 and 2 do."""
    if WHOLE_TABLE not in idata:
        add_yardsticks(idata)
    names = [name for name in (WHOLE_TABLE, MODELLED) if name in idata]
    return {name: Yardstick.of(idata.children[name]) for name in names}


def excess(yardstick: Yardstick, distances: FloatArray) -> FloatArray:
    """Distances on a scale where the usual one is 0 and the limit is 1."""
    return (distances - yardstick.usual) / (yardstick.limit - yardstick.usual)
