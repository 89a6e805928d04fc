"""Error estimates from folds, for fits whose genes or prior the labels chose."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import clone

from tallymc.arrays import FloatArray, IntArray
from tallymc.errors import InputError
from tallymc.mp.data import Samples, TrainingData
from tallymc.obc.correction import tested_samples
from tallymc.obc.error import ErrorEstimate
from tallymc.obc.error.rules import gene_positions
from tallymc.obc.folds import ALWAYS_TRAINING, held_out, on_genes
from tallymc.obc.margins import class_error_draws
from tallymc.obc.trace import class_prior_of, data_of, settings_of
from tallymc.obc.training import genes_chosen, quick_log_density

_DRAWS = 4000


def own_error(idata: xr.DataTree, rng: np.random.Generator) -> ErrorEstimate:
    """The fit's own error, from its held-out margins."""
    folds = idata["folds"]
    held = tested_samples(
        folds["fold"].to_numpy(), folds["log_density"].to_numpy(), data_of(idata).label_index
    )
    bonus = np.log(class_prior_of(idata).mean) / np.median(folds["inverse_temperature"].to_numpy())
    rates = class_error_draws(held, bonus, _DRAWS, rng)
    return _from_rates(idata, rates, "a model of the margins in", rng)


def rival_error(idata: xr.DataTree, rival: Any, rng: np.random.Generator) -> ErrorEstimate:
    """Refit the rival in each fold, on the genes that the fold chooses, and count its mistakes.

    Simulating from the posterior would flatter it, just as it would flatter this classifier.
    """
    if not hasattr(rival, "get_params"):
        raise InputError(
            "This fit chose its genes, so another classifier is judged by refitting it in folds: "
            "it must be a scikit-learn estimator."
        )
    table, folds = data_of(idata, all_genes=True), idata["folds"]["fold"].to_numpy()
    ours = isinstance(getattr(rival, "trace_", None), xr.DataTree)
    names = rival.genes_ if ours else getattr(rival, "feature_names_in_", None)
    # A fold's best gene stands in for the fit's best gene, and so on down.
    ranks = None if names is None else gene_positions(names, data_of(idata))

    def scores(part: TrainingData, new: Samples) -> FloatArray:
        chosen = genes_chosen(part, settings_of(idata))
        chosen = chosen if ranks is None else chosen.with_genes(ranks)
        if ours:
            settings = replace(settings_of(rival.trace_), genes=chosen.genes, prior=rival.prior)
            log_prior = np.log(class_prior_of(rival.trace_).mean)
            return quick_log_density(part, new, settings, rng) + log_prior

        def framed(counts: IntArray) -> Any:
            return counts if names is None else pd.DataFrame(counts, columns=names)

        refitted = clone(rival).fit(framed(chosen.counts), part.labels[part.label_index])
        return refitted.predict(framed(on_genes(new, part, chosen).counts))[:, None] == part.labels

    tested = folds != ALWAYS_TRAINING
    wrong = held_out(table, folds, scores)[tested].argmax(axis=1) != table.label_index[tested]
    members = np.eye(len(table.labels))[table.label_index[tested]]
    # Jeffreys's prior, shared out among the classes.
    pseudo = 0.5 / len(table.labels)
    rates = rng.beta(
        wrong @ members + pseudo, ~wrong @ members + pseudo, (_DRAWS, len(table.labels))
    )
    return _from_rates(idata, rates, "the mistakes in", rng)


def _from_rates(
    idata: xr.DataTree, rates: FloatArray, source: str, rng: np.random.Generator
) -> ErrorEstimate:
    """Weigh (draw, class) error rates, found by `source` the folds, by the class probabilities."""
    class_prior, labels = class_prior_of(idata), pd.Index(data_of(idata).labels, name="label")
    folds, by_class = idata["folds"]["fold"].to_numpy(), rates.mean(axis=0)
    draws = np.sum(class_prior.draw(len(rates), rng) * rates, axis=1)
    return ErrorEstimate(
        # A rate that no study could tell from zero counts as zero, so that an interval can hold it.
        draws=np.where(draws < 1e-3, 0, draws),
        by_class=pd.Series(by_class, labels, name="error"),
        class_prior=pd.Series(class_prior.mean, labels, name="class_prior"),
        mcse=float(draws.std() / np.sqrt(len(draws))),
        method=(
            f"{source} {len(set(folds) - {ALWAYS_TRAINING})} cross-validation folds, "
            "each repeating every step that saw the labels"
        ),
    )
