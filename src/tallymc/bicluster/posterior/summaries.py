"""What the draws say about rows, columns and sites. No function here needs a row-by-row matrix."""

import numpy as np
import pandas as pd
import xarray as xr

from tallymc.arrays import FloatArray, IntArray
from tallymc.bicluster.model.likelihood import Likelihood, StatusFit, draw_category, normalise
from tallymc.bicluster.model.partitions import match_clusters
from tallymc.bicluster.posterior.trace import Draw, Posterior


def cluster_count(partitions: IntArray) -> pd.Series:
    """p(k) from (chain, draw, row) partitions."""
    counts = pd.Series(partitions.max(axis=-1).ravel().astype(int) + 1, name="n_clusters")
    return counts.value_counts(normalize=True).sort_index().rename("probability")


def membership_by_chain(partitions: IntArray, labels: IntArray) -> FloatArray:
    """(chain, row) share of draws in which the row is in the counterpart of its own cluster."""
    membership = np.zeros((len(partitions), len(labels)))
    for total, chain in zip(membership, partitions, strict=True):
        for partition in chain:
            total += match_clusters(partition, labels)[partition] == labels
    return membership / partitions.shape[1]


def class_probabilities(posterior: Posterior) -> xr.Dataset:
    """Probabilities of the column classes, computed exactly for each draw and then averaged.

    Returns
    -------
    column_status : (status, column)
    site_status : (status, site with columns). A site has the last status of any of its columns.
    """
    likelihood = posterior.likelihood
    starts = likelihood.encoding.site_starts
    by_column = np.zeros(likelihood.gamma.shape)
    by_site = np.zeros((len(by_column), len(starts)))
    for draw in posterior.draws():
        status = fit_draw(likelihood, draw)[1]
        by_column += draw.weight * status
        at_most = np.multiply.reduceat(status.cumsum(axis=0), starts, axis=1)
        by_site += draw.weight * np.diff(at_most, axis=0, prepend=0)
    return xr.Dataset(
        {
            "column_status": (("status", "column"), by_column),
            "site_status": (("status", "site"), by_site),
        }
    ).clip(0, 1)


def draw_classes(posterior: Posterior, n_draws: int, rng: np.random.Generator) -> xr.Dataset:
    """Joint draws of the partition and of C. `BiClustering.draw_classes` describes them."""
    likelihood = posterior.likelihood
    draws = list(posterior.draws())
    picks = rng.choice(len(draws), n_draws, p=[draw.weight for draw in draws])
    partitions = np.array([draws[pick].labels for pick in picks])
    statuses = np.empty((n_draws, likelihood.shape[1]), np.int8)
    properties = np.full((n_draws, int(partitions.max()) + 1, likelihood.shape[1]), -1, np.int8)
    for pick, status, by_cluster in zip(picks, statuses, properties, strict=True):
        fits, probability = fit_draw(likelihood, draws[pick])
        status[:] = draw_category(probability, rng)
        for number, fit in enumerate(fits):
            drawn = draw_category(fit.property_probability[..., status == number], rng)
            by_cluster[: int(draws[pick].labels.max()) + 1, status == number] = drawn
    columns = likelihood.encoding.columns
    return xr.Dataset(
        {
            "partition": (("draw", "row"), partitions),
            "status": (("draw", "column"), statuses),
            "property": (("draw", "cluster", "column"), properties),
        },
        {"row": likelihood.encoding.rows.to_numpy()}
        | {name: ("column", columns.get_level_values(name).to_numpy()) for name in columns.names},
    )


def fit_draw(likelihood: Likelihood, draw: Draw) -> tuple[list[StatusFit], FloatArray]:
    """Each status's fit to the draw's clusters, and the (status, column) probabilities."""
    counts = likelihood.count(draw.labels)
    fits = likelihood.fit_statuses(counts, len(counts.ones))
    return fits, normalise(likelihood.log_joint(fits, draw.gamma))[0]
