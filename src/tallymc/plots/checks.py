"""A figure of posterior predictive checks."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from tallymc.plots.style import GREY, PALETTE, literal, new_axes


def plot_checks(checks: pd.DataFrame, max_rows: int = 24, ax: Axes | None = None) -> Axes:
    """Each observed statistic against the interval that the model predicts for it.

    Parameters
    ----------
    checks : DataFrame
        The result of `check_fit`.
    max_rows : int, default 24
        Of a longer table, only this many rows are drawn, those with the most extreme p.
    ax : Axes, optional
        Where to draw.

    Returns
    -------
    Axes

    See Also
    --------
    tallymc.OptimalBayesianClassifier.check_fit : Makes the table.

    Examples
    --------
    >>> import tallymc as tm
    >>> fit = tm.OptimalBayesianClassifier().fit(*tm.studies.simulate_transcriptome(10, 200))
    >>> ax = tm.plots.plot_checks(fit.check_fit())
    """
    outside = (checks["observed"] < checks["lower"]) | (checks["observed"] > checks["upper"])
    worst = np.sort(np.argsort(-abs(checks["p_value"].to_numpy() - 0.5), kind="stable")[:max_rows])
    shown, misfit = checks.iloc[worst], outside.to_numpy()[worst]
    ax = ax or new_axes(7.5, 1.8 + 0.24 * len(shown))
    rows, observed = np.arange(len(shown)), shown["observed"].to_numpy()
    ax.hlines(rows, shown["lower"], shown["upper"], color=GREY, lw=6, label="predicted interval")
    ax.plot(observed[~misfit], rows[~misfit], "o", color=PALETTE[0], ms=5, label="observed, inside")
    ax.plot(observed[misfit], rows[misfit], "X", color=PALETTE[5], ms=7, label="observed, outside")

    values = shown[["observed", "lower", "upper"]].to_numpy()
    positive = values[values > 0]
    if values.min() >= 0 and values.max() > 1 and positive.max() > 30 * positive.min():
        if values.min() > 0:
            ax.set_xscale("log")
        else:
            ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(positive.min())))
    keys = shown.index.to_frame().to_numpy()
    ax.set_yticks(rows, [", ".join(literal(part, 24) for part in key) for key in keys])
    ax.set_ylim(len(shown) - 0.4, -0.6)
    p_values = ax.secondary_yaxis("right")
    p_values.set_ticks(rows, [f"p = {p:.2f}" for p in shown["p_value"]])
    p_values.tick_params(length=0)
    cut = f" (the worst {len(shown)} are shown)" if len(shown) < len(checks) else ""
    ax.set_title(f"{outside.sum():,} of {len(checks):,} checks fall outside{cut}", pad=24)
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False, borderaxespad=0)
    ax.set_xlabel("statistic of the counts over depth")
    return ax
