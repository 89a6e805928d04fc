"""Phylogenetic trees in Newick format."""

import io
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tallymc.arrays import FloatArray, IntArray
from tallymc.errors import InputError
from tallymc.io.files import FilePath, read_lines
from tallymc.io.text import check_unique


class Tree(NamedTuple):
    """A tree as arrays, with every node after its parent.

    Attributes
    ----------
    tips : Index
        The names of the tips, in the order in which they are drawn.
    parent : ndarray of shape (n_nodes,)
        The root is node 0, and is its own parent.
    depth : ndarray of shape (n_nodes,)
        Distance from the root, or number of branches from it if the tree has no lengths.
    spans : ndarray of shape (n_nodes, 2)
        Start and stop of the node's tips in `tips`.
    """

    tips: pd.Index
    parent: IntArray
    depth: FloatArray
    spans: IntArray


def read_tree(source: FilePath | Tree | Any, encoding: str | None = None) -> Tree:
    """The tree in a Newick file, or one that `Bio.Phylo` has read."""
    if isinstance(source, Tree):
        return source
    if hasattr(source, "clade"):
        return _flatten(source.clade, "The tree")
    from Bio import Phylo

    text = "".join(read_lines(source, encoding)).strip()
    if not text.startswith(("(", "[")):
        raise InputError(f"{source} is not a Newick tree, which starts with '('. Export it as one.")
    try:
        tree = Phylo.read(io.StringIO(text), "newick")
    except Exception as error:  # The parser has no one kind of error for bad text.
        raise InputError(f"{source} is not one whole Newick tree: {error}") from error
    return _flatten(tree.clade, source)


def _flatten(root: Any, source: object) -> Tree:
    # Biopython's own walks recurse, which the ladder-like trees of epidemics are too deep for.
    tips: list[str] = []
    nodes: list[tuple[int, float, int, int]] = []
    waiting = [(root, 0)]
    while waiting:
        clade, above = waiting.pop()
        waiting += [(child, len(nodes)) for child in reversed(clade.clades)]
        nodes.append((above, clade.branch_length or 0.0, len(tips), len(tips) + (not clade.clades)))
        if not clade.clades:
            tips.append(clade.name or "")
    check_unique(filter(None, tips), "tip", source)
    parent, length, start, stop = map(np.array, zip(*nodes, strict=True))
    depth = length if length[1:].any() else np.ones(len(nodes))
    depth[0] = 0
    for node in range(1, len(nodes)):
        depth[node] += depth[parent[node]]
    for node in range(len(nodes) - 1, 0, -1):
        stop[parent[node]] = max(stop[parent[node]], stop[node])
    return Tree(pd.Index(tips, dtype=str), parent, depth, np.array([start, stop]).T)
