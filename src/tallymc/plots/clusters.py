"""Figures of a bi-clustering."""

from __future__ import annotations

from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from tallymc.arrays import IntArray
from tallymc.bicluster.preprocessing.encoding import MISSING
from tallymc.plots.style import GREY, PALETTE, literal, new_axes

if TYPE_CHECKING:
    from tallymc.bicluster.estimator import BiClustering

MOST_NAMED_ROWS = 30
# An image has no more rows than a screen has pixels; evenly spaced rows stand for the others.
MOST_DRAWN_ROWS = 1_000
MOST_BARS = 400
CELL_COLOURS = {
    "missing": "white",
    "the site's commonest value": "#DDDDDD",
    "another value": PALETTE[1],
    "characteristic of the cluster": PALETTE[0],
}


def plot_clustered_table(fit: BiClustering, max_sites: int = 50, ax: Axes | None = None) -> Axes:
    """The rows grouped by cluster, at the sites that tell the clusters apart best.

    A cluster's characteristic values are coloured and spelled out where they differ from the
    site's commonest value, which is given below the site's name.
    """
    ax = ax or new_axes(11, 7)
    encoding, rows = fit.encoding_, _rows_by_cluster(fit)
    marks = fit.characteristic_values()
    marks["code"] = encoding.values.get_indexer(marks["value"])
    sites = _telling_sites(fit, marks, max_sites)
    codes = encoding.codes[:, encoding.sites.get_indexer(sites)]
    commonest = np.array([np.bincount(site[site != MISSING]).argmax() for site in codes.T])
    marks["x"] = sites.get_indexer(marks["site"])
    marks = marks[(marks["x"] >= 0) & (marks["code"] != commonest[marks["x"]])]

    codes, labels = codes[rows], fit.labels_[rows]
    marked = np.full((fit.n_clusters_, len(sites)), MISSING)
    marked[marks["cluster"], marks["x"]] = marks["code"]
    kind = np.select([codes == MISSING, codes == commonest, codes != marked[labels]], [0, 1, 2], 3)
    colours = ListedColormap(list(CELL_COLOURS.values()))
    ax.imshow(kind, cmap=colours, vmin=0, vmax=3, aspect="auto", interpolation="nearest")
    edges = _mark_clusters(ax, fit, rows)
    for cluster, value, x in marks[["cluster", "value", "x"]].itertuples(index=False):
        top, bottom = edges[cluster], edges[cluster + 1]
        if bottom - top >= len(rows) / 50:
            text = literal(value, max(2, 60 // len(sites)))
            ax.text(x, (top + bottom) / 2, text, ha="center", va="center", color="white", size=8)

    usual = encoding.values[commonest]
    names = [
        literal(site, 24) + f"  {literal(value, 8)}"
        for site, value in zip(sites, usual, strict=True)
    ]
    ax.set_xticks(range(len(sites)), names, rotation=90, size=8)
    ax.set_xlabel("Site and its commonest value")
    ax.vlines(np.arange(len(sites) - 1) + 0.5, -0.5, len(rows) - 0.5, color="white", linewidth=0.6)
    key = [
        Patch(facecolor=colour, edgecolor=GREY, label=name) for name, colour in CELL_COLOURS.items()
    ]
    ax.legend(
        handles=key[::-1], ncols=4, loc="lower center", bbox_to_anchor=(0.5, 1), frameon=False
    )
    return ax


def plot_coclustering(fit: BiClustering, ax: Axes | None = None) -> Axes:
    """The probability that two rows share a cluster, with the rows grouped by cluster."""
    ax = ax or new_axes(8, 6.5)
    rows = _rows_by_cluster(fit)
    image = ax.imshow(fit.coclustering(fit.encoding_.rows[rows]), cmap="Blues", vmin=0, vmax=1)
    edges = _mark_clusters(ax, fit, rows, GREY)
    ax.vlines(edges[1:-1], edges[0], edges[-1], color=GREY, linewidth=0.5)
    names = [label.get_text() for label in ax.get_yticklabels()]
    ax.set_xticks(ax.get_yticks(), names, rotation=90, size=8)
    ax.set_xlabel(ax.get_ylabel())
    ax.figure.colorbar(image, ax=ax, label="Probability of sharing a cluster", shrink=0.8)
    return ax


def plot_site_status(fit: BiClustering, ax: Axes | None = None) -> Axes:
    """The probability of each status along the sites. Sites that do not vary are left blank."""
    ax = ax or new_axes(11, 3.5)
    sites = fit.encoding_.sites
    probability = fit.site_status().reindex(sites, fill_value=0)
    window = -(-len(sites) // MOST_BARS)
    heights = probability.groupby(np.arange(len(sites)) // window).sum()
    numbered = sites.dtype.kind == "i" and (np.diff(sites) == 1).all()
    edges = (
        np.append(np.arange(0, len(sites), window), len(sites))
        + (sites[0] if numbered else 1)
        - 0.5
    )
    bottom = np.zeros(len(heights))
    for number, status in enumerate(heights.columns[::-1]):
        colour = GREY if status == "noise" else PALETTE[number % len(PALETTE)]
        top = bottom + heights[status].to_numpy()
        ax.stairs(
            top, edges, baseline=bottom, fill=True, color=colour, linewidth=0, label=literal(status)
        )
        bottom = top
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    if not numbered and len(sites) <= 60:
        ax.set_xticks(edges[:-1] + 0.5, [literal(site, 24) for site in sites], rotation=90, size=8)
    ax.set_xlabel("Site" if numbered or len(sites) <= 60 else "Position of the site in the table")
    ax.set_ylabel("Probability" if window == 1 else f"Expected number among {window:,} sites")
    ax.set(xlim=edges[[0, -1]], ylim=(0, bottom.max()))
    ax.legend(
        ncols=len(heights.columns), loc="lower center", bbox_to_anchor=(0.5, 1), frameon=False
    )
    return ax


def plot_cluster_count(fit: BiClustering, ax: Axes | None = None) -> Axes:
    """p(k), with each chain's own estimate of it as a dot."""
    ax = ax or new_axes(6, 3.5)
    probability = fit.cluster_count()
    counts = probability.index.to_numpy()
    ax.bar(counts, probability, color=PALETTE[4], label="all chains")
    by_chain = fit.idata_["posterior"]["n_clusters"].to_numpy()
    shares = (by_chain[..., None] == counts).mean(axis=1)
    offsets = np.linspace(-0.4, 0.4, len(shares) + 2)[1:-1, None]
    ax.scatter(counts + offsets, shares, s=12, color="black", label="each chain", clip_on=False)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.set(xlabel="Number of clusters", ylabel="Posterior probability")
    ax.set_xlim(max(counts[0] - 1.5, 0.4), counts[-1] + 1.5)
    ax.legend(ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1), frameon=False)
    return ax


def _rows_by_cluster(fit: BiClustering) -> IntArray:
    """Positions of the rows to draw: by cluster, and within one from certain to doubtful."""
    order = np.lexsort((-fit.row_table()["probability"].round(2), fit.labels_))
    return order[:: -(-len(order) // MOST_DRAWN_ROWS)]


def _mark_clusters(ax: Axes, fit: BiClustering, rows: IntArray, colour: str = "black") -> Any:
    """Rule off and name the clusters on the y axis, and return their edges."""
    labels = fit.labels_[rows]
    edges = np.searchsorted(labels, np.arange(fit.n_clusters_ + 1)) - 0.5
    ax.hlines(edges[1:-1], *ax.get_xlim(), color=colour, linewidth=0.5)
    if len(rows) <= MOST_NAMED_ROWS:
        names = zip(fit.encoding_.rows[rows], labels, strict=True)
        ax.set_yticks(
            range(len(rows)), [f"{literal(row, 24)} ({label})" for row, label in names], size=8
        )
        ax.set_ylabel("Row (cluster)")
        return edges
    ticks: dict[float, str] = {}
    for cluster, ((top, bottom), size) in enumerate(
        zip(pairwise(edges), np.bincount(fit.labels_), strict=True)
    ):
        middle = (top + bottom) / 2
        if middle - max(ticks, default=-np.inf) >= len(rows) / 45:
            ticks[middle] = f"{cluster} ({size:,})"
    ax.set_yticks(list(ticks), list(ticks.values()), size=8)
    ax.set_ylabel("Cluster (number of rows)")
    return edges


def _telling_sites(fit: BiClustering, marks: pd.DataFrame, most: int) -> pd.Index:
    """Each cluster's most distinctive sites in turn, then the sites least likely to be noise."""
    marks = marks[marks["frequency_elsewhere"] < 0.5]
    in_turn = marks["site"].iloc[np.argsort(marks.groupby("cluster").cumcount(), kind="stable")]
    by_signal = fit.site_status().iloc[:, 0].sort_values(kind="stable").index
    sites = fit.encoding_.sites
    return sites[sites.isin(pd.Index([*in_turn, *by_signal]).unique()[:most])]
