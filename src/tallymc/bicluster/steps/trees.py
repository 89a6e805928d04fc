"""Rough hierarchies of the rows, which suggest starting partitions, anchor pairs and blocks."""

from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import fcluster, leaves_list, linkage
from scipy.spatial.distance import squareform

from tallymc.arrays import FloatArray, IntArray
from tallymc.bicluster.preprocessing.encoding import MISSING, batches
from tallymc.bicluster.preprocessing.mismatches import mismatch_rates
from tallymc.bicluster.steps.packing import Packed

METHODS = ("ward", "average", "ward", "complete", "ward", "average", "weighted", "ward")
# A tree links this many rows, on this many sites. Other rows hang on the nearest linked one.
MOST_LANDMARKS = 500
MOST_SITES = 1_024


@dataclass(frozen=True, eq=False)
class Tree:
    """A hierarchy.

    Attributes
    ----------
    links : SciPy's linkage of the landmarks.
    landmark : (row,) the landmark nearest to each row.
    order : (row,) the rows as leaves. Equal rows are neighbours.
    spans : (node, 2) the leaves under each node.
    """

    links: FloatArray
    landmark: IntArray
    order: IntArray
    spans: IntArray

    def cut(self, k: int) -> IntArray:
        """A partition into at most k clusters."""
        groups = fcluster(self.links, k, "maxclust") if len(self.links) else np.zeros(1)
        return np.unique(groups[self.landmark], return_inverse=True)[1]


def grow_trees(packed: Packed, rng: np.random.Generator) -> list[Tree]:
    """Trees that differ in their linkage, landmarks and sites, so that one's flaws do no harm."""
    encoding, pattern = packed.likelihood.encoding, packed.table.pattern
    first_rows = np.unique(pattern, return_index=True)[1]
    varying = np.flatnonzero(encoding.n_values > 1)
    trees = []
    for number, method in enumerate(METHODS):
        resampled = number >= 2 or len(varying) > MOST_SITES
        sites = rng.choice(varying, min(len(varying), MOST_SITES)) if resampled else varying
        codes = encoding.codes.take(sites, axis=1)[first_rows]
        if packed.likelihood.missing == "absent":
            codes[codes == MISSING] = np.iinfo(np.int8).max
        trees.append(_grow(codes.astype(np.int8), pattern, method, rng))
    return trees


def _grow(codes: IntArray, pattern: IntArray, method: str, rng: np.random.Generator) -> Tree:
    landmarks = rng.permutation(len(codes))[:MOST_LANDMARKS]
    chosen = codes[landmarks]
    nearest = np.arange(len(codes))
    if len(codes) > len(landmarks):
        spans = batches(len(codes), len(landmarks))
        nearest = np.concatenate([_distances(codes[rows], chosen).argmin(axis=1) for rows in spans])
    nearest[landmarks] = np.arange(len(landmarks))
    links, leaves = np.zeros((0, 4)), np.zeros(1, int)
    if len(landmarks) > 1:
        distance = squareform(_distances(chosen, chosen), checks=False)
        links = linkage(np.sqrt(distance) if method == "ward" else distance, method)
        leaves = leaves_list(links)

    landmark, place = nearest[pattern], leaves.argsort()
    order = np.lexsort((pattern, place[landmark]))
    edges = np.append(0, np.bincount(place[landmark]).cumsum())
    nodes = list(zip(edges[place], edges[place + 1], strict=True))
    for left, right in links[:, :2].astype(int):
        nodes.append((nodes[left][0], nodes[right][1]))
    return Tree(links, landmark, order, np.array(nodes))


def _distances(rows: IntArray, others: IntArray) -> FloatArray:
    rates = np.empty((len(rows), len(others)), np.float32)
    mismatch_rates(rows, others, rates)
    # Rows that share no observed site are neither near nor far.
    unknown = np.isnan(rates)
    return np.where(unknown, rates[~unknown].mean() if not unknown.all() else 0, rates)
