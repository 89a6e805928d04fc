"""Parting a cluster into the pieces that chance cannot explain.

The model judges a cluster against the whole table, so it leaves together small lineages that share
their differences from the large ones. Here each cluster is judged by itself. If its sites were
independent, the rows that carry a variant would be a random subset of it. A piece is cut off where
that piece alone is more probable than no structure, by a Bayes factor that is conditional on each
site's totals, so that skewed sites do no harm, and a prior spread over all subsets of the rows.
"""

import heapq

import numpy as np
from scipy.cluster.hierarchy import leaves_list, linkage
from scipy.spatial.distance import squareform
from scipy.special import gammaln

from tallymc.arrays import BoolArray, FloatArray, IntArray
from tallymc.bicluster.posterior.variants import Variants
from tallymc.bicluster.preprocessing.encoding import MISSING, batches

# A cluster is parted on this many rows and sites. Other rows follow the nearest of those rows.
MOST_LANDMARKS = 400
MOST_SITES = 4_000
MOST_PIECES = 20


def average_linkage(distances: FloatArray) -> FloatArray:
    """SciPy's linkage of a square matrix. Items that share no site are neither near nor far."""
    pairs = squareform(distances, checks=False).astype(float)
    known = np.isfinite(pairs)
    pairs[~known] = pairs[known].mean() if known.any() else 0
    return linkage(pairs.clip(0), "average")


def leaf_spans(links: FloatArray) -> tuple[IntArray, IntArray]:
    """The leaves in order, and each node's (start, stop) among them."""
    order = leaves_list(links)
    spans = [(place, place + 1) for place in order.argsort().tolist()]
    for left, right in links[:, :2].astype(int).tolist():
        spans.append((spans[left][0], spans[right][1]))
    return order, np.array(spans)


def part(variants: Variants, rows: IntArray) -> IntArray:
    """Each of these rows' piece, from 0."""
    chosen = rows[np.linspace(0, len(rows) - 1, min(len(rows), MOST_LANDMARKS)).astype(int)]
    if len(chosen) < 3:
        return np.zeros(len(rows), int)
    landmarks = variants[chosen]
    order, spans = leaf_spans(average_linkage(landmarks.distances(landmarks)))
    codes = variants.encoding.codes[variants.position[chosen[order]]]
    pieces = np.empty(len(chosen), int)
    pieces[order] = _cut(*_minor_values(landmarks, codes), spans)
    if len(chosen) == len(rows):
        return pieces
    if not pieces.any():
        return np.zeros(len(rows), int)
    nearest = np.concatenate(
        [
            np.nan_to_num(variants[rows[batch]].distances(landmarks), nan=1).argmin(axis=1)
            for batch in batches(len(rows), len(chosen))
        ]
    )
    return np.unique(pieces[nearest], return_inverse=True)[1]


def _minor_values(variants: Variants, codes: IntArray) -> tuple[BoolArray, BoolArray]:
    """(row, site) where rows lack the commonest value among them, and where they have any."""
    encoding = variants.encoding
    (having,), (seen,) = variants.count(np.zeros(len(codes), int))
    varying = np.flatnonzero((having > 0) & (having < seen))
    varying = varying[np.argsort(-having[varying], kind="stable")]
    commonest = varying[np.unique(encoding.column_site[varying], return_index=True)[1]]
    commonest = commonest[np.argsort((having - seen)[commonest], kind="stable")[:MOST_SITES]]
    cells = codes[:, encoding.column_site[commonest]]
    return (cells != encoding.column_value[commonest]) & (cells != MISSING), cells != MISSING


def _cut(minor: BoolArray, seen: BoolArray, spans: IntArray) -> IntArray:
    """Cut off the best-supported branch of the tree again and again, from either side."""
    pieces = np.zeros(len(minor), int)
    waiting: list[tuple[float, int, IntArray, IntArray]] = []

    def consider(rows: IntArray) -> None:
        if len(rows) < 3:
            return
        start, stop = rows.searchsorted(spans).T
        size, base = stop - start, len(rows) + 1
        branches = np.unique((start * base + stop)[(size > 0) & (size < len(rows))])
        start, stop = np.divmod(branches, base)
        evidence = _log_evidence(minor[rows], seen[rows], start, stop)
        if evidence[best := evidence.argmax()] > 0:
            branch = slice(start[best], stop[best])
            sides = rows[branch], np.delete(rows, branch)
            heapq.heappush(waiting, (-evidence[best], rows[0], *sides))

    consider(np.arange(len(minor)))
    while waiting and pieces.max() + 1 < MOST_PIECES:
        *_, branch, rest = heapq.heappop(waiting)
        pieces[branch] = pieces.max() + 1
        consider(branch)
        consider(rest)
    return pieces


def _log_evidence(minor: BoolArray, seen: BoolArray, start: IntArray, stop: IntArray) -> FloatArray:
    """Log of prior times Bayes factor, for each run of rows as a piece apart from the others."""
    n_rows = len(minor)
    log_factorial = gammaln(np.arange(n_rows + 1) + 1.0)

    def log_choose(n: IntArray | int, k: IntArray) -> FloatArray:
        return log_factorial[n] - log_factorial[k] - log_factorial[n - k]

    carriers, observed = minor.sum(axis=0), seen.sum(axis=0)
    varying = (carriers > 0) & (carriers < observed)
    if not varying.any():
        return np.full(len(start), -np.inf)
    seen, carriers, observed = seen[:, varying], carriers[varying], observed[varying]
    # What was the minor value in the whole cluster may be the major one here.
    rare = (minor[:, varying] ^ (2 * carriers > observed)) & seen
    carriers = np.minimum(carriers, observed - carriers)

    running = np.zeros((2, n_rows + 1, len(carriers)), np.int16)
    np.cumsum([rare, seen], axis=1, out=running[:, 1:])
    inside = running[0, stop] - running[0, start]
    # Leaving out sites with no carrier in the piece can only lower the factor.
    run, site = np.nonzero(inside)
    size = running[1, stop[run], site] - running[1, start[run], site]
    found, total, observed = inside[run, site], carriers[site], observed[site]
    by_chance = log_choose(size, found) + log_choose(observed - size, total - found)
    by_chance -= log_choose(observed, total)
    # At a marker site, half the probability is on the piece having all the carriers that it can.
    short = np.minimum(size, total) - found + 1.0
    ratio = np.exp(-by_chance) / (short * (short + 1))

    # Private variants mark a lone row and shared ones a group, so each kind has its own share.
    private, log_factor = carriers == 1, np.zeros(len(start))
    for kind in (private, ~private):
        if n_sites := np.count_nonzero(kind):
            cells = kind[site]
            runs, ratios = run[cells], ratio[cells]
            by_share = [
                np.bincount(runs, np.log1p(ratios * (share / (1 - share))), len(start))
                + n_sites * np.log1p(-share)
                for share in np.geomspace(min(1 / n_sites, 0.1), 0.5, 3)
            ]
            log_factor += np.logaddexp.reduce(by_share) - np.log(len(by_share))
    smaller = np.minimum(stop - start, n_rows - stop + start)
    log_prior = -log_choose(n_rows, smaller) - np.log(2.0 * smaller * (smaller + 1))
    return log_prior + log_factor
