"""Where new rows belong."""

import numpy as np
import pandas as pd
from scipy.special import softmax

from tallymc.arrays import FloatArray, IntArray
from tallymc.bicluster.model.likelihood import Counts, Likelihood, normalise
from tallymc.bicluster.model.partitions import UNMATCHED, match_clusters, overlap
from tallymc.bicluster.posterior.levels import Levels
from tallymc.bicluster.posterior.novelty import Neighbours
from tallymc.bicluster.posterior.trace import Draw, Posterior
from tallymc.bicluster.preprocessing.encoding import batches
from tallymc.sampling.threads import one_blas_thread


@one_blas_thread()
def prediction_table(
    levels: Levels, neighbours: Neighbours, codes: IntArray, rows: pd.Index
) -> pd.DataFrame:
    """`BiClustering.predict_table` describes the table. This is all of it but the mosaics."""
    probability = cluster_probabilities(levels.posterior, codes)
    cluster = probability[:, :-1].argmax(axis=1)
    nearest = neighbours.judge(codes, cluster)
    novel = nearest.novel | (probability.argmax(axis=1) > cluster)
    columns = [f"p_{number}" for number in [*levels.numbers, "new"]]
    table = pd.DataFrame(probability, rows.rename("id"), columns)
    table = table.iloc[:, [*levels.numbers.argsort(), -1]]
    table.insert(0, "prediction", np.where(novel, -1, levels.numbers[cluster]))
    table = table.assign(distance=nearest.distance, novel=novel)

    heights = levels.stored["height"].to_numpy()
    for depth, title in enumerate(levels.titles):
        names = levels.names(depth)[levels.labels(depth)[nearest.position_in_cluster]]
        # A new lineage may yet belong to a broad group, if that spans its distance.
        within = nearest.distance <= heights[depth] if depth < levels.best else False
        table[title] = names.where(~novel | within, "new")
    fitted = levels.posterior.likelihood.encoding.rows
    return table.assign(
        nearest=fitted[nearest.position].astype(str).where(np.isfinite(nearest.distance)),
        differences=nearest.differences.astype(int),
    )


@one_blas_thread()
def cluster_probabilities(posterior: Posterior, codes: IntArray) -> FloatArray:
    """(row, cluster) probabilities for new rows, with a last column for a new cluster."""
    likelihood, labels = posterior.likelihood, posterior.labels
    k = int(labels.max()) + 1
    probability = np.zeros((len(codes), k + 1))
    for draw in posterior.draws(effort=2):
        start, if_one, if_zero = _log_weights(likelihood, draw)
        # A draw's cluster that has no counterpart counts for the one that has most of its rows.
        match = match_clusters(draw.labels, labels)
        match = np.where(match == UNMATCHED, overlap(draw.labels, labels).argmax(axis=1), match)
        credit = draw.weight * np.eye(k + 1)[np.append(match, k)]
        for batch in batches(len(codes), likelihood.shape[1]):
            ones, zeros = likelihood.binary(codes[batch])
            probability[batch] += softmax(start + ones @ if_one.T + zeros @ if_zero.T, 1) @ credit
    return probability


def _log_weights(likelihood: Likelihood, draw: Draw) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Log weights of each cluster and a new one: a start, and what a one or a zero adds."""
    counts = likelihood.count(draw.labels)
    with_empty = Counts(*(np.pad(total, ((0, 1), (0, 0))) for total in counts))
    rates, evidence = [], []
    # omega changes if the row opens a cluster, and with it the evidence of all the other rows.
    for seated, clusters in ((counts, slice(None)), (with_empty, slice(-1, None))):
        fits = likelihood.fit_statuses(seated, len(seated.ones))
        status, log_evidence = normalise(likelihood.log_joint(fits, draw.gamma))
        rate = sum(share * fit.rate for share, fit in zip(status, fits, strict=True))
        rates.append(np.broadcast_to(rate, seated.ones.shape)[clusters])
        evidence.append(likelihood.column_weight * log_evidence.sum())
    start = draw.log_seating()
    start[-1] += evidence[1] - evidence[0]
    rate, weight = np.concatenate(rates), likelihood.column_weight
    return start, weight * np.log(rate), weight * np.log1p(-rate)
