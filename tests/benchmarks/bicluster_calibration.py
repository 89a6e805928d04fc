"""Are membership probabilities calibrated where clusters overlap?

uv run python -m tests.benchmarks.bicluster_calibration
"""

import warnings
from functools import partial

import numpy as np
import pandas as pd

import tallymc as tm
from tallymc.bicluster.model.partitions import DEFAULT_PRIOR, match_clusters, seating

RANGES = [0, 0.6, 0.8, 0.95, 1]


def markers(number, fidelity, rng):
    planted = tm.planted_clusters(300, 30, 3, markers=number, fidelity=fidelity, random_state=rng)
    return planted.table, planted.labels.to_numpy()


def uniform_rates(labels, rng):
    """Two-valued sites, of which 40% give each cluster its own rate and the rest share one."""
    rates = rng.random((labels.max() + 1, 25))
    rates = np.where(rng.random(25) < 0.4, rates, rates[0])
    return (rng.random((len(labels), 25)) < rates[labels]).astype(int), labels


def equal_clusters(rng):
    return uniform_rates(np.arange(60) % 3, rng)


def clusters_from_the_prior(rng):
    labels = [0]
    while len(labels) < 60:
        chance = seating(np.bincount(labels), **DEFAULT_PRIOR)
        labels.append(rng.choice(len(chance), p=chance))
    return uniform_rates(np.array(labels), rng)


# The statuses under which `uniform_rates` is the model itself: a check of the method alone.
MATCHED = [
    tm.Status(name, gamma, [tm.Property(beta=(1, 1))])
    for name, gamma in (("noise", 0.6), ("weak", 0.4))
]
# Each design with its number of tables and the statuses that are fitted.
DESIGNS = {
    "4 markers at 0.85": (partial(markers, 4, 0.85), 30, None),
    "2 markers at 0.93": (partial(markers, 2, 0.93), 30, None),
    "uniform rates, 3 equal clusters": (equal_clusters, 40, None),
    "uniform rates, clusters from the prior": (clusters_from_the_prior, 120, None),
    "the same tables, fitted with the model that made them": (
        clusters_from_the_prior,
        120,
        MATCHED,
    ),
}


def memberships(design, statuses, seed):
    table, truth = design(np.random.default_rng(seed))
    fit = tm.BiClustering(statuses=statuses, draws=150, max_sweeps=300, random_state=seed).fit(
        table
    )
    right = match_clusters(fit.labels_, truth)[fit.labels_] == truth
    return fit.row_table().assign(right=right, table=seed)


def summary(rows):
    """The gap's standard error treats each table as one unit, since its rows err together."""
    gap = rows["right"] - rows["probability"]
    error = np.sqrt(((gap - gap.mean()).groupby(rows["table"]).sum() ** 2).sum()) / len(rows)
    return pd.Series(
        {"stated": rows["probability"].mean(), "gap": gap.mean(), "error": error, "rows": len(rows)}
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore", tm.ConvergenceWarning)
    for name, (design, repeats, statuses) in DESIGNS.items():
        rows = pd.concat(
            [memberships(design, statuses, seed) for seed in range(repeats)], ignore_index=True
        )
        ranges = pd.cut(rows["probability"], RANGES, include_lowest=True)
        table = rows.groupby(ranges, observed=True).apply(summary)
        mean_gap = np.average(table["gap"].abs(), weights=table["rows"])
        print(f"{name}: mean gap over rows {mean_gap:.3f}\n{table.round(3)}", flush=True)
