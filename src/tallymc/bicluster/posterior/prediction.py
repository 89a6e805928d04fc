"""Where new rows belong."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from tallymc.arrays import FloatArray
from tallymc.bicluster.model.likelihood import Counts, Likelihood, normalise
from tallymc.bicluster.model.partitions import UNMATCHED, match_clusters, overlap
from tallymc.bicluster.posterior.trace import Draw, Posterior
from tallymc.bicluster.preprocessing.encoding import batches
from tallymc.sampling.threads import one_blas_thread


@one_blas_thread()
def cluster_probabilities(posterior: Posterior, table: Any) -> pd.DataFrame:
    """(row, cluster) probabilities for new rows, with a last column for a new cluster."""
    likelihood, labels = posterior.likelihood, posterior.labels
    codes, rows = likelihood.encoding.recode(table)
    k = int(labels.max()) + 1
    probability = np.zeros((len(rows), k + 1))
    for draw in posterior.draws(effort=2):
        start, if_one, if_zero = _log_weights(likelihood, draw)
        # A draw's cluster that has no counterpart counts for the one that has most of its rows.
        match = match_clusters(draw.labels, labels)
        match = np.where(match == UNMATCHED, overlap(draw.labels, labels).argmax(axis=1), match)
        credit = draw.weight * np.eye(k + 1)[np.append(match, k)]
        for batch in batches(len(rows), likelihood.shape[1]):
            ones, zeros = likelihood.binary(codes[batch])
            probability[batch] += softmax(start + ones @ if_one.T + zeros @ if_zero.T, 1) @ credit
    return pd.DataFrame(probability, rows, pd.Index([*range(k), "new"], name="cluster"))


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
