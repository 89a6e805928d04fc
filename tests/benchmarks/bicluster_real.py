"""Bi-clustering of the real data sets: speed of the moves, best scores, and agreement of chains.

uv run python -m tests.benchmarks.bicluster_real [moves] [search] [agreement]
"""

import os
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

import tallymc as tm
from tallymc.bicluster.model.likelihood import Likelihood
from tallymc.bicluster.model.partitions import ewens_pitman
from tallymc.bicluster.preprocessing.encoding import encode
from tallymc.bicluster.steps.problem import prepare
from tallymc.bicluster.steps.search import search as best_partition
from tests.bicluster.exact import KPAX3

NAMES = ("vote", "zika", "h3n2_ha1", "dengue_e", "rota_vp4")
MODELS = {"Kpax3's model": KPAX3, "defaults": {}}
# Gibbs sweeps and merge-splits a second of Kpax3 0.5.2, on one core of an AMD EPYC.
KPAX3_RATES = {"h3n2_ha1": (1.3, 134), "dengue_e": (0.31, 14), "rota_vp4": (0.14, 25)}


def folder():
    return Path(os.environ["TALLYMC_DATA"], "categorical")


def read(name):
    if alignment := next(folder().glob(f"{name}.fasta*"), None):
        return tm.read_alignment(alignment)
    return tm.read_categories(folder() / f"{name}.csv")


def seconds_of(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def warm_up():
    """Leave compiling and importing out of the timings."""
    tm.BiClustering(draws=60, random_state=0).fit(
        tm.planted_clusters(20, 20, 2, random_state=0).table
    )


def problem_of(table, **model):
    likelihood, prior = Likelihood(encode(table), **model), ewens_pitman(len(table), 0.5, -0.25)
    return prepare(likelihood, prior, likelihood.gamma, np.random.default_rng(0))


def rates(problem):
    rng = np.random.default_rng(0)
    chain = problem.chain(best_partition(problem, [], rng), rng)
    gibbs = problem.plan._replace(n_pairs=0, n_blocks=0)
    pairs = gibbs._replace(rows=gibbs.rows[:0], n_pairs=2_000)
    return 50 / seconds_of(lambda: chain.run(gibbs, 50)), 2_000 / seconds_of(
        lambda: chain.run(pairs)
    )


def moves():
    for name, (their_sweeps, their_pairs) in KPAX3_RATES.items():
        sweeps, pairs = rates(problem_of(read(name), **KPAX3))
        print(
            f"{name}: {sweeps:.0f} Gibbs sweeps/s ({sweeps / their_sweeps:.0f} times Kpax3), "
            f"{pairs:.0f} merge-splits/s ({pairs / their_pairs:.0f} times)"
        )


def search():
    for name in NAMES:
        table = read(name)
        for label, model in MODELS.items():
            fits = [tm.BiClustering(**model, draws=0, random_state=seed) for seed in range(2)]
            seconds = [seconds_of(lambda fit=fit, table=table: fit.fit(table)) for fit in fits]
            scores = [round(fit.log_posterior(fit.labels_), 1) for fit in fits]
            print(f"{name}, {label}: {scores}, at most {max(seconds):.1f} s", flush=True)


def agreement():
    for name in NAMES:
        table, fit = read(name), tm.BiClustering(random_state=0)
        seconds = seconds_of(lambda fit=fit, table=table: fit.fit(table))
        figures = fit.diagnostics()
        line = (
            f"{name}: converged {fit.converged_} in {seconds:.1f} s and "
            f"{fit.idata_.attrs['sweeps']} sweeps, R-hat "
            f"{figures.loc['log_posterior', 'r_hat']:.3f}, distance "
            f"{figures.attrs['coclustering_distance']:.2%}, k = {fit.n_clusters_}, score "
            f"{fit.log_posterior(fit.labels_):.1f}"
        )
        if (path := folder() / f"{name}.labels.csv").exists():
            known = pd.read_csv(path, index_col="id")["label"].dropna()
            index = adjusted_rand_score(known, fit.row_table()["cluster"][known.index])
            line += f", adjusted Rand index {index:.3f}"
        print(line, flush=True)


if __name__ == "__main__":
    warm_up()
    parts = {part.__name__: part for part in (moves, search, agreement)}
    for name in sys.argv[1:] or parts:
        parts[name]()
