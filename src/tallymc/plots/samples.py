"""A classifier's training samples: their principal components and depths."""

from __future__ import annotations

from itertools import cycle
from typing import TYPE_CHECKING, Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import NullFormatter

from tallymc.classifier.posterior.trace import data_of
from tallymc.classifier.validation.novelty import log_counts, watched_genes
from tallymc.plots.style import GREY, MARKERS, PALETTE, literal

if TYPE_CHECKING:
    from tallymc.classifier.estimator import OptimalBayesianClassifier

_MOST_NAMES = 12


def plot_samples(fit: OptimalBayesianClassifier, ax: Axes | None = None) -> Axes:
    """The training samples' first two principal components, with their depths beside them.

    The genes are chosen without the labels. Lines join repeats and groups, and rings mark the
    samples that are atypical or probably mislabelled.

    Parameters
    ----------
    fit : OptimalBayesianClassifier
        A fit with its training samples.
    ax : Axes, optional
        Where to draw the components. The depths go to its right.

    Returns
    -------
    Axes

    See Also
    --------
    tallymc.OptimalBayesianClassifier.sample_table : The same findings as a table.

    Examples
    --------
    >>> import tallymc as tm
    >>> fit = tm.OptimalBayesianClassifier().fit(*tm.studies.simulate_transcriptome(10, 200))
    >>> tm.plots.plot_samples(fit).get_title()
    'The training samples'
    """
    found, table = fit.sample_table(), data_of(fit.trace_, all_genes=True)
    table = table.with_genes(watched_genes(table))
    counted = np.median(table.counts, axis=0) >= 5
    logs = log_counts(table)[:, counted if counted.sum() > 1 else slice(None)]
    left, singular, _ = np.linalg.svd(logs - logs.mean(axis=0), full_matrices=False)
    points = np.pad(left * singular, [(0, 0), (0, 1)])[:, :2]
    shares = np.r_[singular**2 / (singular @ singular or 1), 0]

    if ax is None:
        layout: dict[str, Any] = {"figsize": (8, 5.5), "layout": "constrained"}
        ax, side = plt.subplots(1, 2, sharey=True, width_ratios=[4, 1], **layout)[1]
    else:
        side = ax.inset_axes((1.04, 0, 0.25, 1), sharey=ax)
    for rows in found.groupby("replicate_group").indices.values():
        if len(rows) > 1:
            ax.plot(*points[rows].T, color=GREY, lw=0.8, zorder=1)
    kinds: list[tuple[np.ndarray, dict[str, Any]]] = [
        (table.label_index == index, {"label": literal(label), "color": colour, "marker": marker})
        for index, (label, colour, marker) in enumerate(
            zip(table.labels, cycle(PALETTE), cycle(MARKERS))
        )
    ]
    for column, colour in ("atypical", "black"), ("probably_mislabelled", PALETTE[5]):
        ring = {"label": column.replace("_", " "), "s": 170, "fc": "none", "ec": colour}
        kinds += [(found[column].to_numpy(), ring)] * bool(found[column].any())
    handles = [ax.scatter(*points[rows].T, **style) for rows, style in kinds]
    for rows, style in kinds:
        side.scatter(table.depth[rows], points[rows, 1], **style)
    for row in np.flatnonzero(found["atypical"] | found["probably_mislabelled"])[:_MOST_NAMES]:
        name = literal(table.samples[row], 20)
        ax.annotate(name, points[row], (0, 9), textcoords="offset points", size=8, ha="center")

    ax.margins(0.1)
    below: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.65, -0.12), "ncols": 4}
    ax.legend(handles=handles, frameon=False, **below)
    ax.set(
        xlabel=f"first component of the log counts ({shares[0]:.0%} of the variance)",
        ylabel=f"second component ({shares[1]:.0%})",
        title="The training samples",
    )
    side.set(xscale="log", xlabel="depth")
    side.margins(x=0.15)
    depths = np.geomspace(table.depth.min(), table.depth.max(), 3)
    ticks = np.unique([float(f"{depth:.2g}") for depth in depths])
    side.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    side.xaxis.set_minor_formatter(NullFormatter())
    side.tick_params(labelleft=False)
    return ax
