"""What tells a cluster from the other rows, and how its rows answer."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import betainc, betaincinv

from tallymc.arrays import FloatArray, IntArray
from tallymc.bicluster.posterior.levels import Levels
from tallymc.io.reference import Reference

# A value is characteristic if its rate in the cluster is this far above its rate elsewhere.
LEAST_EXCESS = 0.5
JEFFREYS = 0.5
QUANTILES = (np.arange(24) + 0.5) / 24
MOST_DRAWS, FEWEST_DRAWS, CELLS_OVER_DRAWS = 40, 8, 20_000_000


def characteristic_values(levels: Levels, depth: int, threshold: float) -> pd.DataFrame:
    """`BiClustering.characteristic_values` describes the table. Clusters go by name."""
    encoding = levels.variants.encoding
    having, seen = (total.astype(float) for total in levels.variants.count(levels.labels(depth)))
    with np.errstate(invalid="ignore"):
        inside = having / seen
        elsewhere = (having.sum(axis=0) - having) / (seen.sum(axis=0) - seen)
    # A smaller excess cannot reach even odds, unless rows move between clusters.
    least = LEAST_EXCESS * min(0.8, 2 * threshold)
    cluster, column = found = np.nonzero((inside - elsewhere > least) & (elsewhere < 0.5))
    probability = _probability(levels, depth, cluster, column)

    table = encoding.columns[column].to_frame(index=False)
    table.insert(0, "cluster", levels.names(depth)[cluster])
    table = table.assign(
        probability=probability, frequency=inside[found], frequency_elsewhere=elsewhere[found]
    )
    # Shrinking the frequency puts a value seen in one row of many behind one seen in them all.
    excess = (having[found] + JEFFREYS) / (seen[found] + 2 * JEFFREYS) - elsewhere[found]
    order = np.lexsort((-excess.round(9), levels.order(depth).argsort()[cluster]))
    order = order[probability[order] >= threshold]
    table = table.iloc[order].reset_index(drop=True)
    return table.assign(**_marker_names(levels, depth, table, cluster[order]))


def answer_probabilities(levels: Levels, level: str | None) -> pd.DataFrame:
    """(column, cluster) posterior mean probability of each value at its site."""
    depth, encoding = levels.depth(level), levels.variants.encoding
    n_values = encoding.n_values[encoding.column_site]
    k = len(levels.names(depth))
    total, draws = np.zeros((k, len(n_values))), np.zeros((k, 1))
    for having, seen, exists in _drawn_counts(levels, depth, levels.counted):
        total += exists * (having[:-1] + JEFFREYS) / (seen[:-1] + JEFFREYS * n_values)
        draws += exists
    table = pd.DataFrame(np.transpose(total / draws), encoding.columns, levels.called(level))
    return table.sort_index(axis=1) if level is None else table.iloc[:, levels.order(depth)]


def _drawn_counts(
    levels: Levels, depth: int, rows: IntArray
) -> Iterator[tuple[FloatArray, FloatArray, FloatArray]]:
    """(cluster + 1, column) counts of these rows in each draw, and (cluster, 1) its weight.

    The last group holds rows that are in no cluster. A draw that lacks a cluster has no weight for
    it; the level itself comes last with a tiny weight, for a cluster that every draw lacks.
    """
    labels, variants = levels.labels(depth)[rows], levels.variants[rows]
    k = int(labels.max()) + 1
    counts = np.array(variants.count(labels, k + 1), float)
    most = int(np.clip(CELLS_OVER_DRAWS // counts[0].size, FEWEST_DRAWS, MOST_DRAWS))
    for drawn in levels.drawn(depth, most):
        drawn, here = drawn[rows] % (k + 1), counts
        if len(moved := np.flatnonzero(drawn != labels)):
            come, gone = (variants[moved].count(side[moved], k + 1) for side in (drawn, labels))
            here = counts + come - np.array(gone)
        yield here[0], here[1], np.bincount(drawn, minlength=k + 1)[:k, None].clip(0, 1.0)
    yield counts[0], counts[1], np.full((k, 1), 1e-9)


def _probability(levels: Levels, depth: int, cluster: IntArray, column: IntArray) -> FloatArray:
    """The posterior probability that each value is characteristic, if its cluster exists."""
    labels, found = levels.labels(depth), (cluster, column)
    # Copies shape the frequencies, as a reader would count them, but add nothing to certainty.
    sizes, distinct = np.bincount(labels), np.bincount(labels[levels.counted])
    rest = (distinct.sum() - distinct) / np.maximum(sizes.sum() - sizes, 1)
    scale = np.array([distinct / sizes, rest]).repeat(2, axis=0)[:, cluster]
    shapes, weights = [], []
    for having, seen, exists in _drawn_counts(levels, depth, np.arange(len(labels))):
        ones, all_ones = having[found], having.sum(axis=0)[column]
        zeros, all_zeros = seen[found] - ones, seen.sum(axis=0)[column] - all_ones
        shapes.append(JEFFREYS + scale * [ones, zeros, all_ones - ones, all_zeros - zeros])
        weights.append(exists[cluster, 0])
    distinct_shapes, which = _distinct(np.concatenate(shapes, axis=1))
    chance = excess_probability(*distinct_shapes)[which].reshape(len(weights), -1)
    return (chance * weights).sum(axis=0) / np.sum(weights, axis=0)


def excess_probability(a: FloatArray, b: FloatArray, c: FloatArray, d: FloatArray) -> FloatArray:
    """P(Beta(a, b) - Beta(c, d) > LEAST_EXCESS), by quadrature over the narrower of the two."""
    mean, variance = (a / (a + b), c / (c + d)), []
    for rate, size in zip(mean, (a + b, c + d), strict=True):
        variance.append(rate * (1 - rate) / (size + 1))
    score = (mean[0] - mean[1] - LEAST_EXCESS) / np.sqrt(variance[0] + variance[1])
    chance, unsure = (score > 0) * 1.0, np.abs(score) < 15
    # 1 - Beta(a, b) is Beta(b, a), so the two change places with their shapes reversed.
    a, b, c, d = np.where(variance[0] < variance[1], [d, c, b, a], [a, b, c, d])[:, unsure]
    narrow, which = _distinct(np.array([c, d]))
    nodes = betaincinv(*narrow[:, :, None], QUANTILES)[which]
    chance[unsure] = betainc(b[:, None], a[:, None], (1 - LEAST_EXCESS - nodes).clip(0)).mean(1)
    return chance


def _distinct(shapes: FloatArray) -> tuple[FloatArray, IntArray]:
    """The distinct columns of an array, and which of them each column is."""
    which = pd.DataFrame(shapes.T).groupby(list(range(len(shapes))), sort=False).ngroup().to_numpy()
    return shapes[:, np.unique(which, return_index=True)[1]], which


def _marker_names(
    levels: Levels, depth: int, table: pd.DataFrame, clusters: IntArray
) -> dict[str, pd.api.extensions.ExtensionArray]:
    """The values as people write them, and as amino acids where genes are annotated."""
    encoding, attrs = levels.variants.encoding, levels.posterior.idata.attrs
    cells = list(zip(table["site"], table["value"], strict=True))
    if "reference" not in attrs:
        is_sequence = (
            encoding.sites.dtype.kind == "i" and encoding.values.str.fullmatch(r"\D").all()
        )
        names = [f"{site}{'' if is_sequence else '='}{value}" for site, value in cells]
        return {"marker": pd.array(names, str), "protein_marker": pd.array([""] * len(cells), str)}

    reference = Reference.from_json(attrs["reference"])
    proteins = [""] * len(cells)
    if reference.genes:
        letters = np.append(encoding.values, "")[levels.variants.consensus(levels.labels(depth))]
        proteins = list(_translated(reference, cells, clusters, letters, encoding.sites))
    names = [reference.marker(*cell) for cell in cells]
    return {"marker": pd.array(names, str), "protein_marker": pd.array(proteins, str)}


def _translated(
    reference: Reference,
    cells: list[tuple[Any, str]],
    clusters: IntArray,
    letters: np.ndarray,
    sites: pd.Index,
) -> Iterator[str]:
    """Each (site, value) within its cluster's codon, from the (cluster, site) usual letters."""
    position = {str(site): place for place, site in enumerate(sites)}
    # Related clusters share most markers, so each is translated once for each codon around it.
    codon: defaultdict[Any, set[int]] = defaultdict(set)
    known: dict[tuple[Any, ...], str] = {}

    def usual(cluster: int, marked: Any, site: int) -> str | None:
        if (place := position.get(str(site))) is None:
            return None
        codon[marked].add(place)
        return letters[cluster, place]

    def key(cluster: int, site: Any, value: str) -> tuple[Any, ...]:
        return site, value, *(letters[cluster, place] for place in codon[site])

    for (site, value), cluster in zip(cells, clusters.tolist(), strict=True):
        if (marker := known.get(key(cluster, site, value))) is None:
            marker = reference.protein_marker(site, value, partial(usual, cluster, site))
            known[key(cluster, site, value)] = marker
        yield marker
