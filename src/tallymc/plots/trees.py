"""A phylogenetic tree beside the clusters and their markers."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba_array
from matplotlib.ticker import MaxNLocator

from tallymc.arrays import BoolArray
from tallymc.bicluster.posterior.agreement import match_rows
from tallymc.bicluster.posterior.annotations import colours
from tallymc.io.trees import Tree, read_tree
from tallymc.plots.clusters import MOST_DRAWN_ROWS, draw_cells, run_edges, spaced_runs
from tallymc.plots.style import new_axes

if TYPE_CHECKING:
    from tallymc.bicluster.estimator import BiClustering

TREE_WIDTH, STRIP_WIDTH = 0.3, 0.018


def plot_tree(
    fit: BiClustering,
    tree: Any,
    level: str | None = None,
    max_sites: int = 40,
    ax: Axes | None = None,
) -> Axes:
    """A tree, a coloured strip for each level, and the alignment in the order of the tips.

    The clusters are named on the right, each with its agreement with the tree, which is 1 for a
    cluster that is a clade. Tips that are not rows of the fit are left out.

    Parameters
    ----------
    fit : BiClustering
        A fitted or loaded model.
    tree : path or Bio.Phylo tree
        A Newick file.
    level : str, optional
        The column of `levels_` whose clusters are named and marked. By default that of `labels_`.
    max_sites : int, default 40
        The most sites to draw.
    ax : matplotlib Axes, optional
        Where to draw. By default a new figure.

    Returns
    -------
    matplotlib Axes
        Its three `child_axes` hold the tree, the strips and the alignment.

    See Also
    --------
    tallymc.BiClustering.tree_agreement : The agreement of every cluster.

    Examples
    --------
    >>> import tallymc as tm
    >>> table = tm.planted_clusters(40, 20, 2, random_state=0).table
    >>> bc = tm.BiClustering(draws=50).fit(table)
    >>> import io
    >>> from Bio import Phylo
    >>> tree = Phylo.read(io.StringIO(f"({','.join(table.index)});"), "newick")
    >>> ax = tm.plots.plot_tree(bc, tree)
    """
    ax, tree, level = ax or new_axes(13, 8), read_tree(tree), level or fit.labels_level_
    agreement, names = fit.tree_agreement(tree), fit.levels_
    with warnings.catch_warnings(action="ignore"):  # Missing tips were just warned of.
        row = match_rows(fit.encoding_.rows, tree.tips, "tree")
    drawn = np.zeros(len(row), bool)
    drawn[np.flatnonzero(row >= 0)[:: -(-(row >= 0).sum() // MOST_DRAWN_ROWS)]] = True
    rows, strip_width = row[drawn], STRIP_WIDTH * names.shape[1]

    ax.set_axis_off()
    branches = ax.inset_axes((0, 0, TREE_WIDTH - 0.012, 1))
    strips = ax.inset_axes((TREE_WIDTH, 0, strip_width, 1))
    left = TREE_WIDTH + strip_width + 0.006
    cells = ax.inset_axes((left, 0, 1 - left, 1))
    _draw_branches(branches, tree, drawn)
    draw_cells(cells, fit, rows, level, max_sites)

    colour = colours(agreement.index)
    image = [to_rgba_array(column.iloc[rows].map(colour).tolist()) for _, column in names.items()]
    strips.imshow(np.stack(image, axis=1), aspect="auto", interpolation="nearest")
    strips.vlines(np.arange(len(image)) + 0.5, -0.5, len(rows) - 0.5, color="white", linewidth=1)
    strips.set_xticks(range(len(image)), names.columns, rotation=90, size=8)
    strips.get_xticklabels()[names.columns.get_loc(level)].set_weight("bold")
    strips.spines[:].set_visible(False)
    strips.set_yticks([])

    labels = names[level].to_numpy(object)[rows]
    edges = run_edges(labels)
    cells.hlines(edges[1:-1] - 0.5, *cells.get_xlim(), color="black", linewidth=0.3)
    ticks = spaced_runs(edges)
    shown = labels[ticks.astype(int)]
    cells.set_yticks(ticks, [f"{n}  {agreement.loc[n, 'agreement']:.2f}" for n in shown], size=8)
    cells.yaxis.tick_right()
    cells.yaxis.set_label_position("right")
    cells.set_ylabel(f"Cluster at {level}, and its agreement with the tree")
    return ax


def _draw_branches(ax: Axes, tree: Tree, drawn: BoolArray) -> None:
    """A rectangular tree of the drawn tips, with the first at the top."""
    start, stop = np.append(0, drawn.cumsum())[tree.spans].T
    nodes = np.flatnonzero(stop > start)
    y, top, bottom = start.astype(float), np.full(len(start), np.inf), np.full(len(start), -1.0)
    for node in nodes[::-1]:
        if bottom[node] >= 0:
            y[node] = (top[node] + bottom[node]) / 2
        above = tree.parent[node]
        top[above], bottom[above] = min(top[above], y[node]), max(bottom[above], y[node])
    x, above = tree.depth, tree.parent[nodes]
    corners = [(x[above], y[above]), (x[above], y[nodes]), (x[nodes], y[nodes])]
    width = 0.9 if drawn.sum() < 200 else 0.4
    ax.add_collection(
        LineCollection(list(np.transpose(corners, (2, 0, 1))), color="black", lw=width)
    )
    ax.autoscale(axis="x")
    ax.set(ylim=(drawn.sum() - 0.5, -0.5), yticks=[], xlabel="Distance from the root")
    ax.xaxis.set_major_locator(MaxNLocator(5, prune="upper"))
    ax.tick_params(labelsize=8)
    ax.spines[["left", "top", "right"]].set_visible(False)
