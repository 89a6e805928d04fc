"""A classifier's decisions over two genes."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations, cycle
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import to_rgba_array
from matplotlib.lines import Line2D

from tallymc.arrays import FloatArray
from tallymc.classifier.posterior.decision import class_probabilities, conditional_error
from tallymc.classifier.posterior.predictive import predictive_of
from tallymc.classifier.posterior.trace import class_prior_of, data_of
from tallymc.classifier.preprocessing.data import Samples, TrainingData
from tallymc.classifier.preprocessing.screening import choose_genes
from tallymc.errors import InputError
from tallymc.plots.style import MARKERS, PALETTE, literal, new_axes

if TYPE_CHECKING:
    from tallymc.classifier.estimator import OptimalBayesianClassifier

_GRID = 45
_ERROR_LEVELS = 0.01, 0.05, 0.2


def plot_decision_boundary(
    fit: OptimalBayesianClassifier, genes: Sequence[Any] | None = None, ax: Axes | None = None
) -> Axes:
    """The call and its conditional error over two genes, with the training samples.

    The map is for a sample of typical depth and covariates. A fit's other genes are integrated
    out, so it shows what the fit would say if it saw only these two.

    Parameters
    ----------
    fit : OptimalBayesianClassifier
        A fit with its training samples.
    genes : sequence, optional
        Two of `fit.genes_`; by default, the two that best separate the classes.
    ax : Axes, optional
        Where to draw.

    Returns
    -------
    Axes

    See Also
    --------
    tallymc.OptimalBayesianClassifier.gene_effects : Which genes to look at.

    Examples
    --------
    >>> import tallymc as tm
    >>> fit = tm.OptimalBayesianClassifier().fit(*tm.studies.simulate_transcriptome(10, 200))
    >>> tm.plots.plot_decision_boundary(fit).get_title()
    'The call from two genes'
    """
    data = choose_genes(data_of(fit.trace_), 2 if genes is None else list(genes))
    if len(data.genes) != 2:
        raise InputError(f"A decision boundary is drawn over two genes, not {len(data.genes)}.")
    ax = ax or new_axes(7.5, 5.5)
    depth = np.exp(np.log(data.depth).mean())
    points = np.log1p(data.counts * depth / data.depth[:, None])
    margin = 0.1 * np.ptp(points, axis=0) + 0.2
    low, high = np.maximum(points.min(axis=0) - margin, 0), points.max(axis=0) + margin
    x, y = np.meshgrid(*np.linspace(low, high, _GRID).T)
    counts = np.expm1(np.column_stack([x.ravel(), y.ravel()]))
    _draw_map(ax, x, y, _probabilities(fit.trace_, data, counts, depth))

    for index, (label, colour, marker) in enumerate(
        zip(data.labels, cycle(PALETTE), cycle(MARKERS))
    ):
        own = points[data.label_index == index]
        style: dict[str, Any] = {"color": colour, "marker": marker, "edgecolor": "white", "lw": 0.5}
        ax.scatter(
            own[:, 0], own[:, 1], s=32, label=literal(label), zorder=3, clip_on=False, **style
        )
    lines = [
        Line2D([], [], color="black", label="decision boundary"),
        Line2D([], [], color="dimgrey", lw=0.8, ls="--", label="chance of a\nwrong call"),
    ]
    handles = [*ax.collections[-len(data.labels) :], *lines]
    ax.legend(handles=handles, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    for axis, gene, *limits in zip((ax.xaxis, ax.yaxis), data.genes, low, high, strict=True):
        _label_counts(axis, gene, *limits)
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), title="The call from two genes")
    return ax


def _probabilities(
    idata: xr.DataTree, data: TrainingData, counts: np.ndarray, depth: float
) -> FloatArray:
    # Dropping genes from a normal's or a Student-t's parameters leaves its marginal.
    kept = idata["observed_data"].indexes["gene"].get_indexer(data.genes)
    marginal = predictive_of(idata.isel(gene=kept, gene_other=kept, missing_dims="ignore"))
    covariates = np.tile(data.covariates.mean(axis=0), (len(counts), 1))
    log_density = marginal.log_density(Samples(counts, np.full(len(counts), depth), covariates))
    return class_probabilities(log_density, class_prior_of(idata).mean)


def _draw_map(ax: Axes, x: FloatArray, y: FloatArray, probability: FloatArray) -> None:
    n_classes, calls = probability.shape[1], probability.argmax(axis=1)
    error = conditional_error(probability).reshape(x.shape)
    colours = to_rgba_array(PALETTE)[calls % len(PALETTE), :3]
    strength = 0.4 * (1 - error / (1 - 1 / n_classes))
    shades = 1 - strength[..., None] * (1 - colours.reshape(*x.shape, 3))
    ax.pcolormesh(x, y, shades.clip(0, 1), shading="gouraud", rasterized=True)
    for pair in combinations(np.unique(calls), 2):
        lead = np.ma.array(np.subtract(*probability.T[[*pair]]), mask=~np.isin(calls, pair))
        if lead.min() < 0 < lead.max():
            ax.contour(x, y, lead.reshape(x.shape), [0], colors="black", linewidths=1.2)
    if levels := [level for level in _ERROR_LEVELS if error.min() < level < error.max()]:
        lines = ax.contour(x, y, error, levels, colors="dimgrey", linewidths=0.8, linestyles="--")
        ax.clabel(lines, fmt=lambda level: f"{level:.0%}", fontsize=8)


def _label_counts(axis: Axis, gene: object, low: float, high: float) -> None:
    """Mark round counts on an axis that is linear in log(1 + count)."""
    multiples = [1] if high - low > 7 else [1, 2, 5] if high - low > 2 else [1, 1.5, 2, 3, 5, 7]
    counts = np.unique([0, *np.outer(10 ** np.arange(13), multiples).astype(int).ravel()])
    counts = counts[(np.log1p(counts) >= low) & (np.log1p(counts) <= high)]
    axis.set_ticks(np.log1p(counts), [f"{count:,}" for count in counts])
    axis.set_label_text(f"{literal(gene)} (reads at the typical depth)")
