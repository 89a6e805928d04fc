"""Each gene's part in a sample's call."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd

from tallymc.arrays import FloatArray
from tallymc.classifier.fitted import Fitted
from tallymc.classifier.posterior.dense_density import MixtureDensities
from tallymc.classifier.posterior.factor_density import FactorDensity
from tallymc.classifier.posterior.trace import labels_of
from tallymc.classifier.preprocessing.data import Samples
from tallymc.classifier.preprocessing.tables import NewSamples
from tallymc.classifier.validation.clinical import ClinicalTerm
from tallymc.sampling.threads import one_blas_thread

# Each order of the genes is also taken backwards. More genes get fewer orders, at about this cost.
_MARGINAL_DENSITIES, _MOST_ORDERS = 200, 10


def _shapley_terms(
    densities: MixtureDensities, samples: Samples, rng: np.random.Generator
) -> FloatArray:
    """(sample, label, gene) what a gene adds to the log density of the genes before it.

    Under a full covariance that depends on the order, so it is averaged over random orders. Each
    class's mixture is pooled into one Student-t, whose margins are quick to integrate.
    """
    pooled = MixtureDensities(one.pooled() for one in densities.components)

    @cache
    def marginal(genes: frozenset[int]) -> FloatArray:
        kept = np.array(sorted(genes))
        return pooled.marginal(kept).log_density(replace(samples, counts=samples.counts[:, kept]))

    n_genes = samples.counts.shape[1]
    n_orders = int(np.clip(_MARGINAL_DENSITIES // (2 * n_genes), 1, _MOST_ORDERS))
    orders = [rng.permutation(n_genes) for _ in range(n_orders)]
    terms = np.zeros((len(samples), len(pooled.components), n_genes))
    for order in orders + [order[::-1] for order in orders]:
        totals = [marginal(frozenset(order[: end + 1].tolist())) for end in range(n_genes)]
        terms[..., order] += np.diff(np.stack(totals, axis=-1), prepend=0)
    return terms / (2 * n_orders)


def _terms(fit: Fitted, new: NewSamples) -> FloatArray:
    """(sample, label, gene) each class's log density, split among the genes that the table has."""
    samples = new.samples
    terms = np.empty((len(samples), len(fit.predictor.class_prior), len(new.genes)))
    for rows, densities in fit.predictor.parts(new):
        if isinstance(densities, FactorDensity):
            terms[rows] = densities.log_density_by_gene(samples.rows(rows))
        else:
            assert isinstance(densities, MixtureDensities)
            rng = fit.settings.rng("explanation")
            terms[rows] = _shapley_terms(densities, samples.rows(rows), rng)
    return terms


@one_blas_thread()
def explain(fit: Fitted, new: NewSamples, against: int | None) -> pd.DataFrame:
    """See `OptimalBayesianClassifier.explain`."""
    predictor, terms, rows = fit.predictor, _terms(fit, new), np.arange(len(new.names))
    log_density, class_prior = terms.sum(axis=2), predictor.class_prior
    if new.clinical is not None:
        log_density += ClinicalTerm.of(fit.idata)(new.clinical)

    def log_of(probability: FloatArray) -> FloatArray:
        """Only an untempered probability underflows, and Bayes' rule then gives its logarithm."""
        score = log_density + np.log(class_prior)
        return np.log(probability, out=score - score.max(1, keepdims=True), where=probability > 0)

    stated = log_of(predictor.calls(new).probability)
    call, rival = np.lexsort((-log_density, -stated))[:, :2].T
    if against is not None:
        rival = np.where(call == against, rival, against)

    def lead(by_class: FloatArray) -> FloatArray:
        return by_class[rows, call] - by_class[rows, rival]

    # The folds temper the model's log odds, and every gene's part in the same proportion.
    with_genes, without = (
        lead(log_of(predictor.calibration().probabilities(evidence, class_prior)))
        for evidence in (log_density, np.zeros_like(log_density))
    )
    untempered = lead(log_density)
    scale = np.divide(with_genes - without, untempered, np.zeros(len(rows)), where=untempered != 0)
    parts = np.zeros((len(rows), len(predictor.genes)))
    parts[:, new.genes] = np.clip(scale, 0, 1)[:, None] * lead(terms)

    table = pd.DataFrame(parts, new.names, pd.Index(predictor.genes, name="gene"))
    by_sample = {
        "call": labels_of(fit.idata)[call],
        "against": labels_of(fit.idata)[rival],
        "log_odds": lead(stated),
        "remainder": lead(stated) - parts.sum(axis=1),
    }
    # Dictionaries, because pandas cannot print or join tables that have a Series in `attrs`.
    table.attrs = {key: pd.Series(value, new.names).to_dict() for key, value in by_sample.items()}
    return table
