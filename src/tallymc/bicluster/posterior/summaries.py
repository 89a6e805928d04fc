"""What the draws say about rows, columns and sites. No function here needs a row-by-row matrix."""

import numpy as np
import pandas as pd
import xarray as xr

from tallymc.arrays import FloatArray, IntArray
from tallymc.bicluster.model.likelihood import Likelihood, StatusFit, draw_category, normalise
from tallymc.bicluster.model.partitions import match_clusters, overlap
from tallymc.bicluster.model.statuses import CHARACTERISTIC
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
    characteristic : (cluster, column). In a draw, a cluster is the one that has most of its rows.
    """
    likelihood, labels = posterior.likelihood, posterior.labels
    starts = likelihood.encoding.site_starts
    by_column = np.zeros(likelihood.gamma.shape)
    by_site = np.zeros((len(by_column), len(starts)))
    characteristic = np.zeros((labels.max() + 1, likelihood.shape[1]))
    for draw in posterior.draws():
        fits, status = fit_draw(likelihood, draw)
        by_column += draw.weight * status
        at_most = np.multiply.reduceat(status.cumsum(axis=0), starts, axis=1)
        by_site += draw.weight * np.diff(at_most, axis=0, prepend=0)
        counterpart = overlap(labels, draw.labels).argmax(axis=1)
        for declared, fit, probability in zip(likelihood.statuses, fits, status, strict=True):
            for item, given_status in zip(
                declared.properties, fit.property_probability, strict=True
            ):
                if item.name == CHARACTERISTIC:
                    by_cluster = given_status.take(counterpart, axis=0, mode="clip")
                    characteristic += draw.weight * probability * by_cluster
    return xr.Dataset(
        {
            "column_status": (("status", "column"), by_column),
            "site_status": (("status", "site"), by_site),
            "characteristic": (("cluster", "column"), characteristic),
        }
    ).clip(0, 1)


def characteristic_values(
    posterior: Posterior, probability: FloatArray, threshold: float
) -> pd.DataFrame:
    """The (cluster, column) probabilities that reach the threshold, as a table."""
    likelihood = posterior.likelihood
    ones, zeros = likelihood.count(posterior.labels)
    seen = ones + zeros
    cluster, column = found = np.nonzero((probability >= threshold) & (ones > 0))
    with np.errstate(invalid="ignore"):
        elsewhere = (ones.sum(axis=0) - ones)[found] / (seen.sum(axis=0) - seen)[found]
    table = likelihood.encoding.columns[column].to_frame(index=False)
    table.insert(0, "cluster", cluster)
    table = table.assign(
        probability=probability[found],
        frequency=ones[found] / seen[found],
        frequency_elsewhere=elsewhere,
    )
    return table.sort_values(["cluster", "frequency_elsewhere"], kind="stable", ignore_index=True)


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
