"""Held-out scores of each training sample, by which classifiers are compared."""

import warnings
from dataclasses import replace
from typing import Any

import arviz as az
import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.utils import ELPDData
from sklearn.base import clone

from tallymc.arrays import FloatArray, IntArray
from tallymc.classifier.estimator import OptimalBayesianClassifier
from tallymc.classifier.fitted import Fitted
from tallymc.classifier.fitting import Family, family_of
from tallymc.classifier.posterior import trace
from tallymc.classifier.posterior.predictive import densities_of
from tallymc.classifier.preprocessing.data import Samples, TrainingData
from tallymc.classifier.settings import Settings
from tallymc.classifier.validation import correction
from tallymc.classifier.validation.clinical import ClinicalTerm
from tallymc.classifier.validation.folds import ALWAYS_TRAINING, assign_folds, held_out, on_genes
from tallymc.errors import InputError, name_some
from tallymc.progress import progress
from tallymc.sampling.threads import one_blas_thread

_LABEL_FOLDS = 10
# As in scikit-learn's log loss, a certain and wrong call costs much, but not everything.
_SMALLEST_PROBABILITY = np.finfo(float).eps


def _settings(fit: OptimalBayesianClassifier) -> Settings:
    """The fit's own, with a prior function's code if the estimator still has it."""
    trace.refuse_panel(fit.trace_, "A comparison")
    return trace.settings_of(fit.trace_).with_code(fit.prior)


def _labels(fit: OptimalBayesianClassifier) -> pd.Series:
    data = trace.data_of(fit.trace_)
    return pd.Series(data.labels[data.label_index], data.samples).sort_index()


def _counts(fit: OptimalBayesianClassifier) -> pd.DataFrame:
    data = trace.data_of(fit.trace_)
    return pd.DataFrame(data.counts, data.samples, data.genes).sort_index().sort_index(axis=1)


def _require_same(fits: dict[str, OptimalBayesianClassifier], part: Any, what: str) -> None:
    first, *others = fits
    if differing := [name for name in others if not part(fits[name]).equals(part(fits[first]))]:
        raise InputError(f"{name_some(differing)} and {name_some([first])} {what}")


def _left_out_density(table: TrainingData, row: int, family: Family) -> float:
    rest, sample = table.with_samples(np.arange(len(table)) != row), table.rows(slice(row, row + 1))
    log_density = family.held_out_density(rest, sample, family.settings.rng(f"without {row}"))
    return float(log_density[0, table.label_index[row]])


@one_blas_thread()
def leave_one_out(fit: OptimalBayesianClassifier) -> ELPDData:
    """ArviZ's LOO of log p(counts | class), fitted again wherever Pareto k is too high."""
    Fitted(fit.trace_).add_log_likelihood()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Estimated shape parameter")
        loo = az.loo(fit.trace_, pointwise=True)
    table = trace.data_of(fit.trace_, all_genes=True).pooled()
    settings = replace(_settings(fit), genes=fit.genes_)
    if settings.prior == "calibrated":
        settings = replace(settings, prior=fit.prior_)
    # Rows that cannot be fitted again keep their k, and so ArviZ's warning in the table.
    refittable = (table.class_sizes[table.label_index] > 1) & settings.has_code
    family = family_of(settings)
    doubtful = np.flatnonzero(~(loo.pareto_k.values <= loo.good_k) & refittable)
    scores, pareto_k = loo.elpd_i.copy(), loo.pareto_k.copy()
    with progress("Fitting again where LOO is unreliable", len(doubtful)) as advance:
        for row in doubtful.tolist():
            scores[row], pareto_k[row] = _left_out_density(table, row, family), 0
            advance(1)
    total = scores.sum().item()
    return replace(
        loo,
        elpd=total,
        se=np.sqrt(len(scores)) * scores.std(ddof=1).item(),
        p=loo.p + loo.elpd - total,
        warning=bool((pareto_k > loo.good_k).any()),
        elpd_i=scores.sortby("obs"),
        pareto_k=pareto_k.sortby("obs"),
        log_weights=None,
        p_loo_i=None,
    )


def count_scores(fits: dict[str, OptimalBayesianClassifier]) -> dict[str, ELPDData]:
    advice = ', so their densities of the counts cannot be compared. Use score="labels".'
    _require_same(fits, _labels, "have different samples or labels.")
    _require_same(fits, _counts, f"model different genes or counts{advice}")
    return {name: leave_one_out(fit) for name, fit in fits.items()}


def _our_probabilities(fit: OptimalBayesianClassifier, folds: pd.Series) -> pd.DataFrame:
    table, groups = trace.data_of(fit.trace_, all_genes=True), trace.groups_of(fit.trace_)
    family = family_of(_settings(fit))
    rng = family.settings.rng("score")

    def measure(rest: TrainingData, new: Samples) -> FloatArray:
        own_groups = (
            None if groups is None else groups[pd.Index(table.samples).get_indexer(rest.samples)]
        )
        _, idata = family.fit(rest, own_groups, rng, short=True)
        samples = on_genes(new, table, trace.data_of(idata))
        idata["training"] = trace.design_of(rest)
        log_density = densities_of(idata).log_density(samples)
        if table.clinical is not None:
            values = table.clinical[~pd.Index(table.samples).isin(rest.samples)]
            log_density += ClinicalTerm.of(idata)(values)
        return correction.probabilities(idata, log_density, samples.covariates)

    return pd.DataFrame(held_out(table, folds[table.samples].to_numpy(), measure), table.samples)


def _their_probabilities(classifier: Any, table: TrainingData, folds: IntArray) -> pd.DataFrame:
    genes = getattr(classifier, "feature_names_in_", table.genes)

    def frame(samples: Samples) -> pd.DataFrame:
        return pd.DataFrame(samples.counts, columns=table.genes)[genes]

    def measure(rest: TrainingData, new: Samples) -> FloatArray:
        fitted = clone(classifier).fit(frame(rest), rest.labels[rest.label_index])
        return fitted.predict_proba(frame(new))

    return pd.DataFrame(held_out(table, folds, measure), table.samples)


def label_scores(classifiers: dict[str, Any]) -> dict[str, xr.DataArray]:
    """log p(label | counts) of each sample, from folds that repeat all of each one's fitting."""
    ours = {
        name: fit for name, fit in classifiers.items() if isinstance(fit, OptimalBayesianClassifier)
    }
    _require_same(ours, _labels, "have different samples or labels.")
    leader = max(ours.values(), key=lambda fit: trace.groups_of(fit.trace_) is not None).trace_
    table = trace.data_of(leader, all_genes=True)
    folds = assign_folds(
        table, trace.groups_of(leader), _LABEL_FOLDS, trace.settings_of(leader).rng("score folds")
    )
    tested = folds != ALWAYS_TRAINING
    scores = {}
    for name, classifier in classifiers.items():
        if name in ours:
            probabilities = _our_probabilities(classifier, pd.Series(folds, table.samples))
        else:
            probabilities = _their_probabilities(classifier, table, folds)
        own = probabilities.loc[table.samples].to_numpy()[tested, table.label_index[tested]]
        scores[name] = xr.DataArray(
            np.log(np.maximum(own, _SMALLEST_PROBABILITY)), {"obs": table.samples[tested]}
        )
    return scores
