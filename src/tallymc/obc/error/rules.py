"""Classifiers, ours or another's, as rules whose error a fit can estimate."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from tallymc.arrays import FloatArray, IntArray
from tallymc.errors import InputError, name_some
from tallymc.mp.data import Samples, TrainingData
from tallymc.obc.densities.dense import MixtureDensities
from tallymc.obc.predictive import Predictive, predictive_of
from tallymc.obc.trace import class_prior_of, data_of

# Gives each sample's class, as a position among the labels.
type Rule = Callable[[Samples], IntArray]

# Where the two best classes are further apart than this, in nats, a rough density settles the call.
_CLOSE_CALL = 0.15


def optimal_rule(predictive: Predictive | MixtureDensities, class_prior: FloatArray) -> Rule:
    """The optimal Bayesian classifier, with full precision spent only on close calls."""

    def rule(samples: Samples) -> IntArray:
        score = predictive.log_density(samples, rough=True) + np.log(class_prior)
        best = np.sort(score, axis=1)
        close = best[:, -1] - best[:, -2] < _CLOSE_CALL
        score[close] = predictive.log_density(samples.rows(close)) + np.log(class_prior)
        return score.argmax(axis=1)

    return rule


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
