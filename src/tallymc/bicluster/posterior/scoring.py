"""A held-out score for each row, by which bi-clusterings of one table can be compared."""

from functools import cached_property
from typing import Any, Protocol

import numpy as np
import xarray as xr
from scipy.special import logsumexp
from xarray.backends import BackendArray
from xarray.core import indexing

from tallymc.arrays import FloatArray, IntArray
from tallymc.bicluster.model.likelihood import Counts, Likelihood, fit_status, normalise
from tallymc.bicluster.posterior.trace import Draw, Posterior
from tallymc.bicluster.preprocessing.encoding import batches
from tallymc.sampling.threads import one_blas_thread

# What a row can have in a column. It takes that out of the counts when it leaves.
ONE, ZERO, NOTHING = range(3)
LOO_SECONDS, FEWEST_LOO_DRAWS = 10, 25


class Fit(Protocol):
    idata_: xr.DataTree


@one_blas_thread()
def pointwise_score(fit: Fit) -> xr.DataArray:
    """log p(row | all other rows), for each row.

    The prediction is a probability distribution over the values at each observed site, whatever
    the fit's `missing`, `column_weight` and `noise`. In each draw the row is taken out of its
    cluster exactly; importance weights then undo its pull on the other rows' partition. Copies
    that count once leave together, and share a score.
    """
    posterior = Posterior(fit.idata_)
    draws = list(posterior.draws(effort=4))
    scores, pulls = np.stack([_leave_out(posterior.likelihood, draw) for draw in draws], axis=1)
    log_weight = np.log([[draw.weight] for draw in draws]) - pulls
    score = logsumexp(log_weight + scores, axis=0) - logsumexp(log_weight, axis=0)
    return xr.DataArray(score, {"row": fit.idata_["observed_data"]["row"]}, name="held_out_score")


class _ScoresByDraw(BackendArray):
    """(chain, draw, row) scores that are computed when they are first read."""

    def __init__(self, posterior: Posterior, chosen: IntArray) -> None:
        self.posterior, self.chosen = posterior, chosen
        self.shape, self.dtype = (*chosen.shape, posterior.partitions.shape[2]), np.dtype(float)

    @cached_property
    def values(self) -> FloatArray:
        draws, position = self.posterior.draws_at(self.chosen.ravel())
        with one_blas_thread():
            scores = np.array([_leave_out(self.posterior.likelihood, draw)[0] for draw in draws])
        # Partitions repeat, and ArviZ's Pareto fit fails on a tail of equal values.
        ties = np.random.default_rng(0).uniform(-1e-7, 1e-7, (len(position), 1))
        return (scores[position] + ties).reshape(self.shape)

    def __getitem__(self, key: Any) -> FloatArray:
        support = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, support, self.values.__getitem__)


def log_likelihood_group(idata: xr.DataTree) -> xr.Dataset:
    """For `az.loo`: log p(row | the other rows and their partition), computed on first use.

    A large table is scored on evenly spaced draws only.
    """
    # The group must not refer to the tree that holds it, or the tree could not be copied.
    posterior = Posterior(idata.drop_nodes("log_likelihood", errors="ignore"))
    (n_chains, n_draws, n_rows), k = posterior.partitions.shape, int(posterior.labels.max()) + 1
    width = posterior.idata["observed_data"].sizes["site"] * 3
    seconds = k * (1e-3 + width * (1e-6 * k + 1e-8 * n_rows / k))
    most = max(int(LOO_SECONDS / (seconds * n_chains)), FEWEST_LOO_DRAWS)
    chosen = np.arange(n_chains * n_draws).reshape(n_chains, n_draws)[:, :: -(-n_draws // most)]
    scores = indexing.LazilyIndexedArray(_ScoresByDraw(posterior, chosen))
    coords = {
        name: posterior.idata["posterior"][name].to_numpy() for name in ("chain", "draw", "row")
    }
    coords["draw"] = coords["draw"][chosen[0]]
    return xr.Dataset({"table": xr.Variable(tuple(coords), scores)}, coords)


def same_data(first: Fit, second: Fit) -> bool:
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
    counts, sizes = likelihood.count(draw.labels), draw.sizes
    k, encoding = len(sizes), likelihood.encoding
    levels = {k - 1, k, k + 1} if (sizes == 1).any() else {k, k + 1}
    forecasts = {level: _Forecast(likelihood, counts, draw.gamma, level) for level in levels}
    result = np.zeros((2, len(draw.labels)))
    for own in range(k):
        clusters = np.flatnonzero(sizes - (np.arange(k) == own))
        rate, evidence = forecasts[len(clusters)].without_a_cell(own, clusters)
        new_rate, new_evidence = forecasts[len(clusters) + 1].without_a_cell(own, np.array([k]))
        rate = np.concatenate([rate, new_rate], axis=1)

        # A site's values get probabilities in proportion to the rates of their columns.
        at_site = np.add.reduceat(rate[ZERO], encoding.site_starts, axis=1)
        rivals = at_site.repeat(encoding.n_values[encoding.n_values > 1], axis=1) - rate[ZERO]
        log_value = np.log(rate[ONE] / (rate[ONE] + rivals))
        log_factor = np.stack([np.log(rate[ONE]), np.log1p(-rate[ZERO]), np.zeros(rate.shape[1:])])
        log_factor[:, -1] += new_evidence - evidence
        log_factor *= likelihood.column_weight

        members = np.flatnonzero((draw.labels == own) & likelihood.counted)
        seating = draw.log_seating(leaving=own)
        for batch in batches(len(members), likelihood.shape[1]):
            is_one, is_zero = likelihood.binary(encoding.codes[members[batch]])
            ones, unseen = is_one.astype(float), ~(is_one | is_zero)
            pull = log_factor[ZERO].sum(axis=1) + ones @ (log_factor[ONE] - log_factor[ZERO]).T
            if unseen.any():
                pull += unseen @ (log_factor[NOTHING] - log_factor[ZERO]).T
            log_terms = seating + np.array([ones @ log_value.T, pull])
            result[:, members[batch]] = normalise(np.moveaxis(log_terms, -1, 0))[1]
    return result[:, likelihood.original]


class _Forecast:
    """The statuses' fits, with omega for k clusters, to counts that have lost one cell."""

    def __init__(self, likelihood: Likelihood, counts: Counts, gamma: FloatArray, k: int) -> None:
        self.shared = np.array([prior.shared for prior in likelihood.priors])
        # A last, empty cluster stands for a new one.
        ones, zeros = (np.pad(total, ((0, 1), (0, 0))) for total in counts)
        all_ones, all_zeros = likelihood.totals
        shape = 3, len(self.shared), *ones.shape
        self.evidence, self.rate = np.empty(shape), np.empty(shape)
        for cell in (ONE, ZERO, NOTHING):
            less = _less(ones, zeros, cell), _less(all_ones, all_zeros, cell)
            fits = [
                fit_status(prior, less[prior.shared], 1 if prior.shared else k)
                for prior in likelihood.priors
            ]
            for status, fit in enumerate(fits):
                self.evidence[cell, status], self.rate[cell, status] = fit.log_evidence, fit.rate
        self.log_joint = likelihood.log_joint(fits, gamma)

    def without_a_cell(self, own: int, clusters: IntArray) -> tuple[FloatArray, FloatArray]:
        """(cell, cluster, column) rates of these clusters and (cell, column) log evidence."""
        evidence = self.evidence[:, :, own]
        status, log_evidence = normalise(
            np.swapaxes(self.log_joint + evidence - evidence[NOTHING], 0, 1)
        )
        after_loss = status * self.rate[:, :, own].swapaxes(0, 1)
        untouched = self.rate[NOTHING][~self.shared][:, clusters]
        rate = np.einsum("ucj,ugj->cgj", status[~self.shared], untouched)
        rate += after_loss[self.shared].sum(axis=0)[:, None]
        rate[:, clusters == own] = after_loss.sum(axis=0)[:, None]
        return rate, log_evidence


def _less(ones: IntArray, zeros: IntArray, cell: int) -> Counts:
    return Counts(np.maximum(ones - (cell == ONE), 0), np.maximum(zeros - (cell == ZERO), 0))
