"""Figures of error rates: one classifier's estimate, and learning curves from a study."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from tallymc.plots.style import MARKERS, PALETTE, literal, new_axes

if TYPE_CHECKING:
    from tallymc.classifier.posterior.error import ErrorEstimate

_TITLES = {
    "posterior": "The posterior of the error",
    "folds": "The error, estimated from folds",
    "adaptation": "The error in the new study, estimated from folds and its samples",
}
_AXIS_NAMES = {"n_train": "training samples", "mean_gap": "gap between the classes' log means"}


def plot_error_posterior(
    estimates: ErrorEstimate | Mapping[str, ErrorEstimate],
    probability: float = 0.9,
    ax: Axes | None = None,
) -> Axes:
    """The distribution of the error rate, with its mean and a credible interval beneath.

    The title says whether it is the model's posterior or an estimate from folds.

    Parameters
    ----------
    estimates : ErrorEstimate or dict
        The result of `error_estimate`, or several by name.
    probability : float, default 0.9
        The mass of the interval.
    ax : Axes, optional
        Where to draw.

    Returns
    -------
    Axes

    See Also
    --------
    tallymc.OptimalBayesianClassifier.error_estimate : Makes the estimate.

    Examples
    --------
    >>> import tallymc as tm
    >>> fit = tm.OptimalBayesianClassifier().fit(*tm.studies.simulate_transcriptome(10, 200))
    >>> tm.plots.plot_error_posterior(fit.error_estimate()).get_title()
    'The error, estimated from folds'
    """
    named = estimates if isinstance(estimates, Mapping) else {"": estimates}
    intervals = [estimate.interval(probability) for estimate in named.values()]
    ax = ax or new_axes(7, 4)
    draws = np.concatenate([estimate.draws for estimate in named.values()])
    bins = np.linspace(max(draws.min() - 0.005, 0), min(draws.max() + 0.005, 1), 31)
    densities = [np.histogram(one.draws, bins, density=True)[0] for one in named.values()]
    top, handles = np.max(densities), []
    for row, (name, estimate) in enumerate(named.items()):
        colour, (lower, upper) = PALETTE[row % len(PALETTE)], intervals[row]
        label = f"{estimate.mean:.1%} ({lower:.1%} to {upper:.1%})"
        ax.stairs(densities[row], bins, fill=True, color=colour, alpha=0.4)
        handles += ax.plot(
            [lower, estimate.mean, upper],
            np.full(3, -0.05 * (row + 1) * top),
            "o-",
            markevery=[1],
            color=colour,
            label=f"{literal(name)}: {label}" if name != "" else label,
        )
    ax.legend(handles=handles, title=f"mean ({100 * probability:g}% interval)", frameon=False)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    source, *others = {estimate.source for estimate in named.values()}
    title = "The estimated error" if others else _TITLES[source]
    density = "posterior density" if title == _TITLES["posterior"] else "density"
    ax.set(xlabel="error rate on new samples", ylabel=density, yticks=[])
    ax.set(ylim=(None, (1.15 + 0.1 * len(named)) * top), title=title)
    return ax


def plot_learning_curves(study: Any, ax: Axes | None = None) -> Axes:
    """Each classifier's mean error by training size, or by the setting that the study swept.

    Parameters
    ----------
    study : tallymc.studies.Study
        The bars reach one standard error each way.
    ax : Axes, optional
        Where to draw.

    Returns
    -------
    Axes

    See Also
    --------
    tallymc.studies.holdout_study : Makes a study.

    Examples
    --------
    >>> import tallymc as tm
    >>> counts, labels = tm.studies.simulate_transcriptome(15, 200)
    >>> from sklearn.naive_bayes import GaussianNB
    >>> classifiers = {"naive Bayes": GaussianNB()}
    >>> study = tm.studies.holdout_study(counts, labels, classifiers, n_train=[10], repeats=2)
    >>> tm.plots.plot_learning_curves(study).get_ylabel()
    'mean holdout error'
    """
    ax = ax or new_axes(7.5, 4.5)
    table, x = study.summary().reset_index(), study.conditions[-1]
    # A sweep at several training sizes has a curve for each classifier and size.
    others = [name for name in study.conditions[:-1] if table[name].nunique() > 1]
    curves, handles = table.groupby(["classifier", *others], sort=False), []
    for ((name, *values), curve), colour, marker in zip(curves, cycle(PALETTE), cycle(MARKERS)):
        settings = "".join(f", {key} = {value}" for key, value in zip(others, values, strict=True))
        curve = curve.sort_values(x)
        style: dict[str, Any] = {"color": colour, "marker": marker, "capsize": 2, "markersize": 5}
        label = literal(f"{name}{settings}")
        if table[x].nunique() > 1:
            handles.append(ax.errorbar(curve[x], curve["error"], curve["se"], label=label, **style))
        else:
            ax.errorbar([label], curve["error"], curve["se"], **style)
    if handles:
        ax.legend(handles=handles, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
        ax.set_xlabel(_AXIS_NAMES.get(x, literal(x)))
    else:
        ax.tick_params("x", rotation=30, rotation_mode="xtick")
        ax.set_xlabel(f"{_AXIS_NAMES.get(x, literal(x))}: {literal(table[x].iloc[0])}")
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.grid(axis="y", alpha=0.3)
    title = f"{literal(study.title, 70)}, {table['repeats'].min():,} repeats"
    ax.set(ylabel="mean holdout error", title=title)
    return ax
