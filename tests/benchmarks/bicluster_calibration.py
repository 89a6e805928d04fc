"""Is the number of latent classes found, and are membership probabilities calibrated?

uv run python -m tests.benchmarks.bicluster_calibration [TABLES [DESIGN ...]]
"""

import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd

import tallymc as tm
from tallymc.bicluster.model.partitions import match_clusters

RANGES = [0, 0.6, 0.8, 0.95, 1]


def markers(number, fidelity, rng):
    planted = tm.planted_clusters(300, 30, 3, markers=number, fidelity=fidelity, random_state=rng)
    return planted.table, planted.labels.to_numpy()


def weak(rng):
    """60 rows in 3 classes. Of 25 two-valued sites, 40% give each class its own rate."""
    labels, rates = np.arange(60) % 3, rng.random((3, 25))
    rates = np.where(rng.random(25) < 0.4, rates, rates[0])
    return (rng.random((60, 25)) < rates[labels]).astype(int), labels


def survey(ratio, rng):
    """2 to 6 classes, each `ratio` times as large as the last, that can be told apart.

    That is, each has 15 people or more, of whom the true model would place 80% correctly.
    """
    shares = ratio ** np.arange(rng.integers(2, 7))
    while True:
        n_people, n_items, n_answers = rng.integers([200, 8, 2], [1_000, 25, 5])
        chances = rng.dirichlet(np.ones(n_answers), (len(shares), n_items))
        labels = rng.choice(len(shares), n_people, p=shares / shares.sum())
        answers = (rng.random((n_people, n_items, 1)) > chances.cumsum(axis=2)[labels]).sum(axis=2)
        scores = np.log(chances[:, np.arange(n_items), answers]).sum(axis=2).T + np.log(shares)
        sizes = np.bincount(labels, minlength=len(shares))
        placed = np.bincount(labels, scores.argmax(axis=1) == labels, len(shares))
        if sizes.min() >= 15 and (placed >= 0.8 * sizes).all():
            return answers, labels


DESIGNS = {
    "equal": partial(survey, 1.0),
    "unequal": partial(survey, 0.6),
    "markers": partial(markers, 4, 0.85),
    "weak": weak,
}


def memberships(design, seed):
    table, truth = design(np.random.default_rng(seed))
    fit = tm.BiClustering(draws=150, max_sweeps=300, random_state=seed).fit(table)
    right = match_clusters(fit.labels_, truth)[fit.labels_] == truth
    count_found = fit.cluster_count().idxmax() == truth.max() + 1
    return fit.row_table().assign(right=right, table=seed, count_found=count_found)


def summary(rows):
    """The gap's standard error treats each table as one unit, since its rows err together."""
    gap = rows["right"] - rows["probability"]
    error = np.sqrt(((gap - gap.mean()).groupby(rows["table"]).sum() ** 2).sum()) / len(rows)
    return pd.Series(
        {"stated": rows["probability"].mean(), "gap": gap.mean(), "error": error, "rows": len(rows)}
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore", tm.ConvergenceWarning)
    repeats = int(sys.argv[1]) if sys.argv[1:] else 40
    for name in sys.argv[2:] or DESIGNS:
        tables = [memberships(DESIGNS[name], 5_000 + seed) for seed in range(repeats)]
        rows = pd.concat(tables, ignore_index=True)
        ranges = pd.cut(rows["probability"], RANGES, include_lowest=True)
        table = rows.groupby(ranges, observed=True).apply(summary)
        found = sum(each["count_found"].iloc[0] for each in tables)
        print(f"{name}: the mode is the true number in {found} of {repeats}")
        print(table.round(3), flush=True)
