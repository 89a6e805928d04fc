"""Are membership probabilities calibrated where clusters overlap?

uv run python -m tests.benchmarks.bicluster_calibration
"""

import warnings

import numpy as np
import pandas as pd

import tallymc as tm
from tallymc.bicluster.model.partitions import match_clusters

DESIGNS = {"4 markers at 0.85": (4, 0.85), "2 markers at 0.93": (2, 0.93)}
REPEATS = 5


def memberships(markers, fidelity, seed, **settings):
    planted = tm.planted_clusters(300, 30, 3, markers=markers, fidelity=fidelity, random_state=seed)
    fit = tm.BiClustering(draws=150, max_sweeps=300, random_state=seed, **settings).fit(
        planted.table
    )
    right = match_clusters(fit.labels_, planted.labels.to_numpy())[fit.labels_] == planted.labels
    return fit.row_table().assign(right=right)


if __name__ == "__main__":
    warnings.simplefilter("ignore", tm.ConvergenceWarning)
    for name, design in DESIGNS.items():
        rows = pd.concat([memberships(*design, seed) for seed in range(REPEATS)])
        bins = rows.groupby(pd.cut(rows["probability"], [0, 0.6, 0.8, 0.95, 1]), observed=True)
        table = bins[["probability", "right"]].mean().assign(rows=bins.size())
        error = np.average(abs(table["probability"] - table["right"]), weights=table["rows"])
        print(f"{name}: expected calibration error {error:.3f}\n{table.round(3)}", flush=True)
