"""Add small fits in today's format, and their answers. Run it once for each new format.

Usage: python -m tests.saved.write
"""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import tallymc as tm
from tallymc.io.fits import FORMAT_VERSION


def training_table(fit):
    """New samples for a classifier: its training counts, and a batch column that it may ignore."""
    counts = fit.trace_["training"]["counts"].to_pandas()
    return counts.assign(batch=np.resize(["early", "early", "late"], len(counts)))


def answers(fit):
    """What a saved fit must go on saying. None of it depends on a stream of random numbers."""
    if isinstance(fit, tm.BiClustering):
        return {
            "labels": fit.labels_,
            "log_posterior": fit.log_posterior(fit.labels_),
            "coclustering": fit.coclustering(),
        }
    new = training_table(fit)
    return {
        "probability": fit.predict_proba(new),
        "log_density": fit.class_log_density(new),
        "log2_fold_change": fit.gene_effects()["log2_fold_change"].sort_index(),
    }


def fits():
    rng = np.random.default_rng(0)
    labels = pd.Series(["a", "b"] * 6, [f"s{i}" for i in range(12)])
    levels = rng.normal(1, 2, 60) + np.outer(labels == "b", np.arange(60) < 6)
    rates = np.exp(levels + rng.normal(0, 0.3, levels.shape) + rng.normal(size=(12, 1)))
    counts = pd.DataFrame(rng.poisson(rates), labels.index, [f"g{j}" for j in range(60)])
    batched = counts.assign(batch=np.resize(["early", "early", "late"], 12))
    short = {"draws": 32, "chains": 2}
    default = tm.OptimalBayesianClassifier(14, covariate_columns=["batch"], **short)
    yield "default", default.fit(batched, labels, groups=np.arange(12) // 2)
    yield "calibrated", tm.OptimalBayesianClassifier(2, "calibrated", **short).fit(counts, labels)
    table = tm.planted_clusters(16, 20, 2, random_state=0).table
    yield "biclustering", tm.BiClustering(**short).fit(table)


if __name__ == "__main__":
    warnings.simplefilter("ignore", tm.ConvergenceWarning)
    folder = Path(__file__).with_name(f"format-{FORMAT_VERSION}")
    folder.mkdir(exist_ok=True)
    for name, fit in fits():
        fit.save(folder / f"{name}.nc")
        lists = {key: np.asarray(value).tolist() for key, value in answers(fit).items()}
        (folder / f"{name}.json").write_text(json.dumps(lists) + "\n")
