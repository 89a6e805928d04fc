"""The genes that carry the decision."""

from itertools import combinations

import numpy as np
import pandas as pd
import xarray as xr

from tallymc.arrays import FloatArray
from tallymc.classifier.posterior.predictive import Densities, Predictive
from tallymc.classifier.posterior.trace import data_of
from tallymc.errors import InputError


def separations(densities: Densities, depth: float) -> FloatArray:
    """(pair,) squared Mahalanobis distances between the classes, for samples of this depth."""
    distances = []
    for first, second in combinations(densities.location, 2):
        poisson_variance = 2 / (depth * (np.exp(first) + np.exp(second)))
        distances.append(
            (first - second) @ densities.discriminant(first - second, poisson_variance)
        )
    return np.array(distances)


def gene_effects(idata: xr.DataTree, predictive: Predictive, probability: float) -> pd.DataFrame:
    """See `OptimalBayesianClassifier.gene_effects`."""
    if not 0 < probability < 1:
        raise InputError(f"An interval's probability lies between 0 and 1, not {probability}.")
    data, posterior = data_of(idata), idata["posterior"].to_dataset()
    mu = (
        posterior["mu"]
        .broadcast_like(posterior["label"])
        .transpose(..., "label", "gene")
        .to_numpy()
    )
    mu = mu.reshape(-1, *mu.shape[-2:])
    mean, genes = mu.mean(axis=0, dtype=float), np.arange(len(data.genes))
    order = np.argsort(mean, axis=0, kind="stable")
    low, high = order[0], order[-1]
    change = (mu[:, high, genes] - mu[:, low, genes]).astype(float) / np.log(2)
    if "difference_inflation" in idata["predictive"]:
        stretch = np.sqrt(idata["predictive"]["difference_inflation"].to_numpy())
        change = change.mean(axis=0) + stretch * (change - change.mean(axis=0))
    lower, upper = np.quantile(change, [(1 - probability) / 2, (1 + probability) / 2], axis=0)

    shares = []
    for pair in map(list, combinations(range(len(mean)), 2)):
        poisson_variance = 1 / (np.median(data.depth) * np.exp(mean[pair]).mean(axis=0))
        difference = mean[pair[1]] - mean[pair[0]]
        terms = difference * predictive.discriminant(difference, poisson_variance)
        shares.append(terms / (terms.sum() or 1))
    table = pd.DataFrame(
        {
            "share": np.mean(shares, axis=0),
            "higher_in": data.labels[high],
            "lower_in": data.labels[low],
            "log2_fold_change": change.mean(axis=0),
            "lower": lower,
            "upper": upper,
        },
        pd.Index(data.genes, name="gene"),
    )
    return table.sort_values("share", ascending=False, kind="stable")
