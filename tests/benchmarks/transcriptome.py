"""The default classifier beside the strong peers, on repeated splits of real tables.

    uv run python -m tests.benchmarks.transcriptome main --splits 100

The other studies are `shuffled`, `sizes` and `thinned`.
"""

import argparse
import os
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import balanced_accuracy_score, log_loss

import tallymc as tm
from tallymc.classifier.fitting import quick_log_density
from tallymc.classifier.posterior import trace
from tallymc.classifier.preprocessing.screening import best_genes
from tallymc.classifier.preprocessing.tables import Schema
from tallymc.classifier.validation.folds import assign_folds, held_out
from tallymc.studies.peers import strong_peers

SETS = ["tcga_lung", "tcga_kidney_mirna", "cervical_mirna", "alzheimer_mirna", "pickrell_sex"]
MOST_HELD_OUT = 200
THIN_READS = 2000
REFERENCE = "shrinkage LDA 500"


@cache
def load(name):
    folder = Path(os.environ["TALLYMC_DATA"]) / "counts" / name
    counts = tm.read_counts(folder / "counts.csv.gz")
    labels = tm.read_labels(folder / "samples.csv").loc[counts.index]
    return np.ascontiguousarray(counts), pd.factorize(labels, sort=True)[0]


def split(labels, sizes, rng):
    """Training and held-out rows. A class too small for its size keeps a third of itself back."""
    train, test = [], []
    for label, size in enumerate(sizes):
        rows = rng.permutation(np.flatnonzero(labels == label))
        size = min(size, 2 * len(rows) // 3)
        train.extend(rows[:size])
        test.extend(rows[size : size + MOST_HELD_OUT // len(sizes)])
    return np.array(train), np.array(test)


def scores(probability, truth):
    weights = 1 / np.bincount(truth)[truth]
    return {
        "error": 1 - balanced_accuracy_score(truth, probability.argmax(axis=1)),
        "log loss": log_loss(truth, probability, sample_weight=weights),
    }


def peer_scores(train, labels, test, truth, everyone):
    """Depths and the ranking of genes are found once, and shared by all the peers."""
    schema, table = Schema.learn(train, labels, "median_ratio", None, None)
    best = best_genes(table, 500)
    frames = [
        pd.DataFrame(np.c_[samples.counts, samples.depth])
        for samples in (table.with_genes(best), schema.samples(test, best))
    ]
    return {
        f"{name} {genes}": scores(peer.fit(frames[0], labels).predict_proba(frames[1]), truth)
        for genes in (10, 50, 500)
        for name, peer in strong_peers(genes, depth_column=len(best)).items()
        if everyone or f"{name} {genes}" == REFERENCE
    }


def nested_error(classifier, rng):
    """The balanced share of mistakes in five folds that each choose their own genes."""
    table = trace.data_of(classifier.trace_, all_genes=True)
    settings, folds = trace.settings_of(classifier.trace_), assign_folds(table, None, 5, rng)
    density = held_out(table, folds, lambda *parts: quick_log_density(*parts, settings, rng))
    return 1 - balanced_accuracy_score(table.label_index, density.argmax(axis=1))


def one_split(study, name, sizes, seed, draws):
    rng = np.random.default_rng(seed)
    counts, labels = load(name)
    labels = rng.permutation(labels) if study == "shuffled" else labels
    rows = split(labels, sizes, rng)
    train, test = (counts[part] for part in rows)
    labels, truth = (labels[part] for part in rows)
    if study == "thinned":
        train, test = (
            rng.binomial(part, np.minimum(THIN_READS / part.sum(axis=1, keepdims=True), 1))
            for part in (train, test)
        )
    classifier = tm.OptimalBayesianClassifier(**draws, random_state=seed).fit(train, labels)
    estimate = classifier.error_estimate()
    ours = scores(classifier.predict_proba(test), truth) | {"estimate": estimate.mean}
    if study == "shuffled":
        return {"default": ours}
    if study == "main":
        # The holdout error is itself a noisy count, which the second interval allows for.
        size = len(sizes) ** 2 / np.sum(1 / np.bincount(truth))
        noisy = rng.binomial(round(size), estimate.draws) / round(size)
        lower, upper = np.quantile([estimate.draws, noisy], [0.05, 0.95], axis=1)
        covered = (lower - 1e-9 <= ours["error"]) & (ours["error"] <= upper + 1e-9)
        ours |= {"covered": covered[0], "covered with noise": covered[1]}
        ours["nested"] = nested_error(classifier, rng)
    return {"default": ours} | peer_scores(train, labels, test, truth, study == "main")


def cases(study):
    classes = {name: 3 if "kidney" in name else 2 for name in SETS}
    if study != "sizes":
        return [(name, (10, 10) if n == 2 else (7, 7, 7)) for name, n in classes.items()]
    equal = [(name, (size,) * classes[name]) for name in SETS[:2] for size in (5, 20, 100)]
    return [*equal, (SETS[0], (30, 10)), (SETS[1], (10, 30, 10))]


def report(results):
    for measure in ("error", "log loss"):
        means = results[measure].groupby(["method", "case"]).mean().unstack()
        print(f"\n{measure}\n{means.round(4).to_string()}")
    ours = results.xs("default", level="method")
    deviations = ours.filter(["estimate", "nested"]).sub(ours["error"], axis=0)
    summary = [
        ours.filter(regex="estimate|covered").groupby("case").mean(),
        deviations.groupby("case").mean().add_suffix(" bias"),
        np.sqrt((deviations**2).groupby("case").mean()).add_suffix(" RMS"),
    ]
    if REFERENCE in results.index.unique("method"):
        gap = (ours["error"] - results["error"].xs(REFERENCE, level="method")).groupby("case")
        summary += [gap.mean().rename("less LDA"), gap.sem().rename("its SE")]
        print(f"\nmean error {ours['error'].mean():.4f}, less LDA {gap.mean().mean():.4f}", end=" ")
        print(f"(paired SE {np.sqrt(np.sum(gap.sem() ** 2)) / gap.ngroups:.4f})")
    print(pd.concat(summary, axis=1).round(3).to_string())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["main", "shuffled", "sizes", "thinned"])
    parser.add_argument("--splits", type=int, default=100)
    parser.add_argument("--only", default="", help="run the cases whose names contain this")
    parser.add_argument(
        "--full", action="store_true", help="the default draws, not one short chain"
    )
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", tm.ConvergenceWarning)
    draws = {} if arguments.full else {"draws": 90, "chains": 1}
    results = {
        (case, seed, method): values
        for name, sizes in cases(arguments.study)
        if arguments.only in (case := f"{name} {'+'.join(map(str, sizes))}")
        for seed in range(arguments.splits)
        for method, values in one_split(arguments.study, name, sizes, seed, draws).items()
    }
    table = pd.DataFrame.from_dict(results, orient="index").astype(float)
    report(table.rename_axis(["case", "split", "method"]))


if __name__ == "__main__":
    main()
