"""Users' priors on the default model's 500 genes, and the same model under nutpie.

Usage: python -m tests.benchmarks.factor_priors [--nutpie]

Needs TALLYMC_DATA. A rate is the smallest bulk ESS of the differences, the standard deviations and
the prior's own scales, for each CPU second. Ours counts the whole fit with its folds, and nutpie's
its sampling alone.
"""

import os
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import nutpie
import pandas as pd
from arviz_stats.base import array_stats

import tallymc as tm
from tests.classifier.test_factor_priors import horseshoe, pathway, student


def timed(work):
    wall, cpu = time.perf_counter(), time.process_time()
    return work(), time.perf_counter() - wall, time.process_time() - cpu


def smallest_ess(posterior):
    names = {"difference", "sigma", "scale", "overall"} & set(posterior.data_vars)
    each = (array_stats.ess(posterior[name].values, chain_axis=0, draw_axis=1) for name in names)
    return min(map(np.min, each))


def measure(part, counts, labels):
    clf = tm.OptimalBayesianClassifier(prior=tm.FactorPrior(difference=part))
    _, first, _ = timed(lambda: clf.fit(counts, labels))
    _, wall, cpu = timed(lambda: clf.fit(counts, labels))
    rate = smallest_ess(clf.trace_["posterior"]) / cpu
    print(f"{part.__name__}: first {first:.1f} s, then {wall:.1f} s; {rate:.1f} ESS/s", flush=True)
    if "--nutpie" in sys.argv and part is pathway:
        compiled = nutpie.compile_pymc_model(clf.model_)
        options = {"draws": 200, "tune": 200, "chains": 1, "seed": 0, "progress_bar": False}
        drawn, _, cpu = timed(lambda: nutpie.sample(compiled, **options))
        theirs = smallest_ess(drawn["posterior"]) / cpu
        print(f"  nutpie: {cpu:.0f} CPU s, {theirs:.2f} ESS/s: {rate / theirs:.0f}x", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    folder = Path(os.environ["TALLYMC_DATA"]) / "counts" / "tb_london"
    table = pd.read_csv(folder / "counts.csv.gz", index_col=0).T
    for prior in pathway, horseshoe, student:
        measure(prior, table, pd.read_csv(folder / "samples.csv", index_col=0)["label"])
