"""The error with a simulated clinical score beside real counts, against each source alone.

Usage: python -m tests.benchmarks.clinical [SPLITS]

Needs TALLYMC_DATA. Ten samples a class train. A score is normal within classes, whose means are
some standard deviations apart. A redundant one has half its variance from the genes' own log odds.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score

import tallymc as tm
from tests.benchmarks.transcriptome import load, split

TABLES = "alzheimer_mirna", "msk_sarcoma_mirna", "ev_crc_mirna", "tcga_crc_msi_mirna"
SCORES = {"strong": (2, 0), "weak": (1, 0), "redundant": (2, 0.5), "useless": (0, 0)}


def fit(table, labels, **settings):
    return tm.OptimalBayesianClassifier(draws=60, chains=1, **settings).fit(table, labels)


def errors(name, splits):
    counts, labels, subjects = load(name)
    counts = pd.DataFrame(counts).add_prefix("gene")
    odds = pd.Series(np.diff(fit(counts, labels).class_log_density(counts))[:, 0])
    shared = odds.groupby(labels).transform(lambda own: (own - own.mean()) / own.std()).to_numpy()
    for rng in map(np.random.default_rng, range(splits)):
        train, test = split(labels, subjects, (10, 10), rng)

        def error(classifier, table, test=test):
            calls = classifier.predict(table.iloc[test])
            return 100 - 100 * balanced_accuracy_score(labels[test], calls)

        genes = error(fit(counts.iloc[train], labels[train]), counts)
        for kind, (distance, share) in SCORES.items():
            noise = np.sqrt(share) * shared + np.sqrt(1 - share) * rng.normal(size=len(labels))
            table = counts.assign(score=distance * labels + noise)
            alone = LogisticRegression().fit(table[["score"]].iloc[train], labels[train])
            both = fit(table.iloc[train], labels[train], clinical_columns=["score"])
            yield kind, name, genes, error(alone, table[["score"]]), error(both, table)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    rows = [row for name in TABLES for row in errors(name, int([*sys.argv, 10][1]))]
    results = pd.DataFrame(rows, columns=["kind", "table", "genes", "score", "both"])
    print(results.groupby(["kind", "table"], sort=False).mean().sort_index().round(1))
    print(results.drop(columns="table").groupby("kind", sort=False).mean().round(1))
