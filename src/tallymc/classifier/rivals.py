"""Judging another classifier, ours or not, by a fit's posterior or in its folds."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import clone

from tallymc.arrays import FloatArray, IntArray
from tallymc.classifier.fitting import family_of
from tallymc.classifier.posterior.error import ErrorEstimate, Rule, optimal_rule
from tallymc.classifier.posterior.predictive import predictive_of
from tallymc.classifier.posterior.trace import class_prior_of, data_of, gene_choice, settings_of
from tallymc.classifier.preprocessing.data import Samples, TrainingData
from tallymc.classifier.preprocessing.screening import choose_genes
from tallymc.classifier.validation.correction import ERROR_DRAWS, from_class_errors
from tallymc.classifier.validation.folds import ALWAYS_TRAINING, held_out, on_genes
from tallymc.errors import InputError, name_some


def gene_positions(wanted: Any, data: TrainingData) -> IntArray:
    positions = pd.Index(data.genes).get_indexer(wanted)
    if (positions < 0).any():
        raise InputError(
            f"The classifier uses {name_some(np.asarray(wanted)[positions < 0])}, which this fit "
            "does not model. Fit it on the raw counts of `genes_`."
        )
    return positions


def _rule_of_trace(idata: xr.DataTree, data: TrainingData) -> Rule:
    """One of ours is given the simulated depths, which it could not estimate from a few genes."""
    theirs = data_of(idata)
    same_rows = np.array_equal(theirs.samples, data.samples) and np.allclose(
        theirs.depth, data.depth
    )
    if not (same_rows and np.array_equal(theirs.covariates, data.covariates)):
        raise InputError("The two fits must have the same training samples, depths and covariates.")
    genes, labels = (
        gene_positions(theirs.genes, data),
        pd.Index(data.labels).get_indexer(theirs.labels),
    )
    rule = optimal_rule(predictive_of(idata), class_prior_of(idata).mean)
    return lambda x: labels[rule(Samples(x.counts[:, genes], x.depth, x.covariates))]


def rule_of(classifier: Any, data: TrainingData) -> Rule:
    """The rule of a fitted classifier, with its genes and classes matched to `data` by name."""
    if isinstance(getattr(classifier, "trace_", None), xr.DataTree):
        return _rule_of_trace(classifier.trace_, data)
    names = getattr(classifier, "feature_names_in_", None)
    genes = None if names is None else gene_positions(names, data)

    def rule(samples: Samples) -> IntArray:
        table = (
            samples.counts
            if genes is None
            else pd.DataFrame(samples.counts[:, genes], columns=names)
        )
        predicted = np.asarray(classifier.predict(table))
        positions = pd.Index(data.labels).get_indexer(predicted)
        if (positions < 0).any():
            raise InputError(
                f"The classifier predicts {name_some(np.unique(predicted[positions < 0]))}, "
                f"but the classes are {name_some(data.labels)}."
            )
        return positions

    return rule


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
        chosen = choose_genes(part, gene_choice(idata))
        chosen = chosen if ranks is None else chosen.with_genes(ranks)
        if ours:
            settings = replace(settings_of(rival.trace_).with_code(rival.prior), genes=chosen.genes)
            log_prior = np.log(class_prior_of(rival.trace_).mean)
            return family_of(settings).held_out_density(part, new, rng) + log_prior

        def framed(counts: IntArray) -> Any:
            return counts if names is None else pd.DataFrame(counts, columns=names)

        refitted = clone(rival).fit(framed(chosen.counts), part.labels[part.label_index])
        return refitted.predict(framed(on_genes(new, part, chosen).counts))[:, None] == part.labels

    tested = folds != ALWAYS_TRAINING
    wrong = held_out(table, folds, scores)[tested].argmax(axis=1) != table.label_index[tested]
    members = np.eye(len(table.labels))[table.label_index[tested]]
    members *= idata["folds"]["weight"].to_numpy()[tested, None]
    # Jeffreys's prior, shared out among the classes.
    pseudo = 0.5 / len(table.labels)
    rates = rng.beta(
        wrong @ members + pseudo, ~wrong @ members + pseudo, (ERROR_DRAWS, len(table.labels))
    )
    return from_class_errors(idata, rates, "the mistakes in", rng)
