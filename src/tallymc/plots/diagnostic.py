"""Figures of a diagnostic study: ROC and calibration curves, a call's genes, and error curves."""

from collections.abc import Iterator, Mapping
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator, PercentFormatter

from tallymc.errors import InputError, counted, name_some
from tallymc.plots.style import GREY, PALETTE, literal, new_axes

type Curves = pd.DataFrame | Mapping[str, pd.DataFrame]

_SQUARE = (-0.02, 1.02)


def _each(curves: Curves, index: str, method: str) -> Iterator[tuple[str, pd.DataFrame, str]]:
    """Each curve's name, table and colour."""
    named = curves if isinstance(curves, Mapping) else {"": curves}
    for (name, curve), colour in zip(named.items(), cycle(PALETTE)):
        if not (isinstance(curve, pd.DataFrame) and curve.index.name == index):
            raise InputError(f"This plot takes the result of the classifier's `{method}()`.")
        yield literal(name), curve, colour


def _unit_square(ax: Axes | None) -> Axes:
    ax = ax or new_axes(4.8, 4.8)
    ax.plot([0, 1], [0, 1], color=GREY, linestyle=":", zorder=0)
    ax.set(xlim=_SQUARE, ylim=_SQUARE, aspect="equal")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return ax


def plot_roc(curves: Curves, ax: Axes | None = None) -> Axes:
    """Sensitivity against the false positive rate, with a pointwise 90% band and the AUC.

    Parameters
    ----------
    curves : DataFrame or dict of DataFrame
        The result of a classifier's `roc_curve`, or several by name.
    ax : Axes, optional
        Where to draw; by default, a new figure.

    Returns
    -------
    Axes

    See Also
    --------
    plot_calibration : Whether the probabilities can be taken at their word.

    Examples
    --------
    >>> import tallymc as tm
    >>> counts, labels = tm.studies.simulate_transcriptome(20, 100, 10)
    >>> clf = tm.OptimalBayesianClassifier().fit(counts[:20], labels)
    >>> new = counts[20:]
    >>> curves = {"promised": clf.roc_curve(), "observed": clf.roc_curve(new, labels)}
    >>> ax = tm.plots.plot_roc(curves)
    """
    ax, handles, positives = _unit_square(ax), [], set()
    for name, curve, colour in _each(curves, "specificity", "roc_curve"):
        label = "AUC {mean:.2f} ({lower:.2f} to {upper:.2f})".format(**curve.attrs["auc"])
        false_positives = 1 - curve.index.to_numpy()
        band = false_positives, curve["lower"], curve["upper"]
        ax.fill_between(*band, color=colour, alpha=0.2, linewidth=0)
        handles += ax.plot(
            np.r_[0, false_positives],
            np.r_[0, curve["mean"]],
            color=colour,
            label=f"{name}: {label}" if name else label,
        )
        positives.add(literal(curve.attrs["positive"], 25))
    ax.legend(handles=handles, loc="lower right", frameon=False, fontsize="small")
    title = f"Detecting {positives.pop()}" if len(positives) == 1 else "Each class against the rest"
    ax.set(xlabel="false positive rate (1 - specificity)", ylabel="sensitivity", title=title)
    return ax


def plot_calibration(curves: Curves, ax: Axes | None = None) -> Axes:
    """Observed frequency against stated probability, with 90% intervals.

    Parameters
    ----------
    curves : DataFrame or dict of DataFrame
        The result of a classifier's `calibration_curve`, or several by name.
    ax : Axes, optional
        Where to draw; by default, a new figure.

    Returns
    -------
    Axes

    See Also
    --------
    plot_roc : How well the probabilities rank samples.

    Examples
    --------
    >>> import tallymc as tm
    >>> counts, labels = tm.studies.simulate_transcriptome(20, 100, 10)
    >>> clf = tm.OptimalBayesianClassifier().fit(counts[:20], labels)
    >>> new = counts[20:]
    >>> ax = tm.plots.plot_calibration(clf.calibration_curve(new, labels))
    """
    ax, handles, subjects = _unit_square(ax), [], set()
    for name, curve, colour in _each(curves, "probability", "calibration_curve"):
        label = counted(int(curve["samples"].sum()), "sample")
        ax.vlines(curve.index, curve["lower"], curve["upper"], color=colour, alpha=0.5)
        handles += ax.plot(
            curve.index,
            curve["mean"],
            "o",
            color=colour,
            label=f"{name}: {label}" if name else label,
        )
        positive = curve.attrs["positive"]
        subjects.add("the call" if positive is None else literal(positive, 25))
    ax.legend(handles=handles, loc="best", frameon=False, fontsize="small")
    subject = subjects.pop() if len(subjects) == 1 else "the class"
    ax.set(xlabel=f"stated probability of {subject}", ylabel="how often it was right")
    ax.set_title("Calibration")
    return ax


def plot_explanation(
    explanation: pd.DataFrame, sample: Any = None, n_genes: int = 12, ax: Axes | None = None
) -> Axes:
    """The genes that weigh most for and against one sample's call. The bars sum to its log odds.

    Parameters
    ----------
    explanation : DataFrame
        The result of a classifier's `explain`.
    sample : optional
        The sample's name. By default, the first.
    n_genes : int
        How many genes get a bar of their own.
    ax : Axes, optional
        Where to draw; by default, a new figure.

    Returns
    -------
    Axes

    See Also
    --------
    plot_decision_boundary : The calls over two genes.

    Examples
    --------
    >>> import tallymc as tm
    >>> counts, labels = tm.studies.simulate_transcriptome(20, 100, 10)
    >>> clf = tm.OptimalBayesianClassifier().fit(counts[:20], labels)
    >>> new = counts[20:]
    >>> ax = tm.plots.plot_explanation(clf.explain(new), new.index[0])
    """
    if "remainder" not in getattr(explanation, "attrs", {}):
        raise InputError("This plot takes the result of the classifier's `explain()`.")
    sample = explanation.index[0] if sample is None else sample
    if sample not in explanation.index:
        raise InputError(
            f"No sample is named {name_some([sample])}. There are {name_some(explanation.index)}."
        )
    call, rival, log_odds, remainder = (
        explanation.attrs[key][sample] for key in ("call", "against", "log_odds", "remainder")
    )
    parts = explanation.loc[[sample]].iloc[-1].sort_values(key=abs, ascending=False)
    shown, rest = parts.iloc[:n_genes], parts.iloc[n_genes:]
    bars = [(literal(gene, 25), part) for gene, part in shown.items()]
    for side in (rest[rest > 0], rest[rest < 0]):
        bars += [(counted(len(side), "other gene"), side.sum())] * (len(side) > 0)
    names, lengths = zip(*bars, ("prior odds and remainder", remainder), strict=True)

    ax = ax or new_axes(6.5, 1.4 + 0.27 * len(names))
    colours = [PALETTE[int(length < 0)] for length in lengths[:-1]] + [GREY]
    drawn = ax.barh(range(len(names)), lengths, color=colours, tick_label=names)
    for bar in drawn[len(shown) : -1]:
        bar.set_alpha(0.45)
    ax.bar_label(drawn, fmt="{:+z.2f}", padding=3, fontsize="small")
    ax.axvline(0, color="black", linewidth=0.8)
    ax.use_sticky_edges = False
    ax.margins(x=0.15, y=0.02)
    ax.yaxis.set_inverted(True)
    ax.set_xlabel(f"part of the log odds: ← {literal(rival, 20)}, {literal(call, 20)} →")
    ax.set_title(f"{literal(sample, 25)}: {literal(call, 20)}, at log odds of {log_odds:.2f}")
    return ax


def _error_curve(curves: Curves, index: str, method: str, ax: Axes | None) -> Axes:
    ax, handles, ticks = ax or new_axes(6.5, 4), [], set()
    for name, curve, colour in _each(curves, index, method):
        curve = curve.sort_index()
        band = curve.index, curve["lower"], curve["upper"]
        (ax.fill_between if len(curve) > 1 else ax.vlines)(*band, color=colour, alpha=0.2)
        label = name or "expected error, with its 90% interval"
        handles += ax.plot(curve.index, curve["mean"], "o-", color=colour, label=label)
        ticks |= set(curve.index)
    ax.set_xscale("log")
    shown = sorted(ticks)[:: -(-len(ticks) // 12)]
    ax.set_xticks(shown, [f"{tick:,}" for tick in shown])
    ax.xaxis.set_minor_locator(NullLocator())
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.set(ylim=(0, 1.15 * ax.get_ylim()[1]), ylabel="error rate on new samples")
    ax.grid(axis="y", alpha=0.3)
    ax.legend(handles=handles, loc="upper right", frameon=False)
    return ax


def plot_panel_curve(curves: Curves, ax: Axes | None = None) -> Axes:
    """The error of a panel against its number of genes.

    Parameters
    ----------
    curves : DataFrame or dict of DataFrame
        The result of a classifier's `panel_curve`, or several by name.
    ax : Axes, optional
        Where to draw; by default, a new figure.

    Returns
    -------
    Axes

    See Also
    --------
    plot_learning_curve : The error against the number of samples.

    Examples
    --------
    >>> import tallymc as tm
    >>> counts, labels = tm.studies.simulate_transcriptome(20, 100, 10)
    >>> clf = tm.OptimalBayesianClassifier().fit(counts[:20], labels)
    >>> ax = tm.plots.plot_panel_curve(clf.panel_curve([1, 3, 10]))
    """
    ax = _error_curve(curves, "size", "panel_curve", ax)
    if isinstance(curves, pd.DataFrame) and "whole" in curves.attrs:
        whole = ax.axhline(curves.attrs["whole"], color="black", linestyle="--", linewidth=1)
        whole.set_label("the whole model")
        ax.legend(loc="upper right", frameon=False)
    ax.set(xlabel="genes in the panel, beside its references", title="The error of a panel")
    return ax


def plot_learning_curve(curves: Curves, ax: Axes | None = None) -> Axes:
    """The error that is projected for more training samples.

    Parameters
    ----------
    curves : DataFrame or dict of DataFrame
        The result of a classifier's `learning_curve`, or several by name.
    ax : Axes, optional
        Where to draw; by default, a new figure.

    Returns
    -------
    Axes

    See Also
    --------
    plot_learning_curves : The errors that a study measured at several training sizes.

    Examples
    --------
    >>> import tallymc as tm
    >>> counts, labels = tm.studies.simulate_transcriptome(20, 100, 10)
    >>> clf = tm.OptimalBayesianClassifier().fit(counts[:20], labels)
    >>> ax = tm.plots.plot_learning_curve(clf.learning_curve())
    """
    ax = _error_curve(curves, "n_samples", "learning_curve", ax)
    ax.set(xlabel="training samples, of all classes", title="The error with more samples")
    return ax
