"""A held-out score for each row, by which bi-clusterings of one table can be compared."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import xarray as xr
from scipy.special import logsumexp

from tallymc.arrays import BoolArray, FloatArray
from tallymc.bicluster.model.encoding import batches
from tallymc.bicluster.model.likelihood import Counts, Likelihood, StatusFit, fit_status, normalise
from tallymc.bicluster.posterior.trace import Draw, Posterior

if TYPE_CHECKING:
    from tallymc.bicluster.estimator import BiClustering

# What a row can have in a column. It takes that out of the counts when it leaves.
ONE, ZERO, NOTHING = range(3)


def pointwise_score(fit: BiClustering) -> xr.DataArray:
    """log p(row | all other rows), for each row.

    The prediction is a probability distribution over the values at each observed site, whatever
    the fit's `missing`, `column_weight` and `noise`. In each draw the row is taken out of its
    cluster exactly; importance weights then undo its pull on the other rows' partition.
    """
    posterior = Posterior(fit.idata_)
    draws = list(posterior.draws(effort=4))
    scores, pulls = np.stack([_leave_out(posterior.likelihood, draw) for draw in draws], axis=1)
    log_weight = np.log([[draw.weight] for draw in draws]) - pulls
    score = logsumexp(log_weight + scores, axis=0) - logsumexp(log_weight, axis=0)
    return xr.DataArray(score, {"row": fit.idata_["observed_data"]["row"]}, name="held_out_score")


def same_data(first: BiClustering, second: BiClustering) -> bool:
    """Whether two fits are of the same table, with rows and sites in the same order."""
    one, other = (Posterior(fit.idata_).likelihood.encoding for fit in (first, second))
    return (
        np.array_equal(one.codes, other.codes)
        and one.rows.equals(other.rows)
        and one.sites.equals(other.sites)
        and np.array_equal(one.values[one.column_value], other.values[other.column_value])
    )


def _leave_out(likelihood: Likelihood, draw: Draw) -> FloatArray:
    """(2, row) each row's log score given the others, and its log factor in the posterior."""
    counts, sizes = likelihood.count(draw.labels), np.bincount(draw.labels)
    k, encoding = len(sizes), likelihood.encoding
    levels = {k - 1, k, k + 1} - {0} if (sizes == 1).any() else {k, k + 1}
    fits = {level: _fits_less_one_cell(likelihood, counts, level) for level in levels}
    result = np.zeros((2, len(draw.labels)))
    for own in range(k if len(draw.labels) > 1 else 0):
        left = sizes - (np.arange(k) == own)
        clusters = np.flatnonzero(left)
        rate, evidence = _forecast(likelihood, draw, fits[len(clusters)], own)
        new_rate, new_evidence = _forecast(likelihood, draw, fits[len(clusters) + 1], own)
        rate = np.concatenate([rate[:, clusters], new_rate[:, -1:]], axis=1)
        seating = draw.log_seating(leaving=own)

        # A site's values get probabilities in proportion to the rates of their columns.
        at_site = np.add.reduceat(rate[ZERO], encoding.site_starts, axis=1)
        rivals = at_site.repeat(encoding.n_values[encoding.n_values > 1], axis=1) - rate[ZERO]
        log_value = np.log(rate[ONE] / (rate[ONE] + rivals))
        log_factor = np.stack([np.log(rate[ONE]), np.log1p(-rate[ZERO]), np.zeros(rate.shape[1:])])
        log_factor[:, -1] += new_evidence - evidence

        members = np.flatnonzero(draw.labels == own)
        for batch in batches(len(members), likelihood.shape[1]):
            ones, zeros = likelihood.binary(encoding.codes[members[batch]])
            cells: list[BoolArray] = [ones, zeros, ~(ones | zeros)]
            pull = sum(cell @ factor.T for cell, factor in zip(cells, log_factor, strict=True))
            log_terms = [ones @ log_value.T, likelihood.column_weight * pull]
            result[:, members[batch]] = logsumexp(seating + log_terms, axis=2)
    return result


def _fits_less_one_cell(likelihood: Likelihood, counts: Counts, k: int) -> list[list[StatusFit]]:
    """[status][cell] fits of every cluster with such a cell taken out, and of an empty cluster."""
    fits = []
    for prior in likelihood.priors:
        padded = (np.pad(total, ((0, 1), (0, 0))) for total in counts)
        ones, zeros = likelihood.totals if prior.shared else padded
        less = (np.maximum(ones - 1, 0), zeros), (ones, np.maximum(zeros - 1, 0)), (ones, zeros)
        fits.append([fit_status(prior, Counts(*item), 1 if prior.shared else k) for item in less])
    return fits


def _forecast(
    likelihood: Likelihood, draw: Draw, fits: list[list[StatusFit]], own: int
) -> tuple[FloatArray, FloatArray]:
    """(cell, cluster, column) rates and (cell, column) log evidence, once `own` has lost a cell."""
    rates, evidences = [], []
    for cell in (ONE, ZERO, NOTHING):
        without = []
        for prior, by_cell in zip(likelihood.priors, fits, strict=True):
            whole, less = by_cell[NOTHING], by_cell[cell]
            loses = (np.arange(len(whole.rate)) == (0 if prior.shared else own))[:, None]
            without.append(
                whole._replace(
                    log_evidence=np.where(loses, less.log_evidence, whole.log_evidence),
                    rate=np.where(loses, less.rate, whole.rate),
                )
            )
        status, log_evidence = normalise(likelihood.log_joint(without, draw.gamma))
        rate = sum(share * fit.rate for share, fit in zip(status, without, strict=True))
        rates.append(np.broadcast_to(rate, (int(draw.labels.max()) + 2, len(log_evidence))))
        evidences.append(log_evidence)
    return np.array(rates), np.array(evidences)
