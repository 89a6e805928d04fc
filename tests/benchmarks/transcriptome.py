"""The default classifier beside four peers, on repeated splits of 18 real tables.

    uv run python -m tests.benchmarks.transcriptome 10 --splits 15
    uv run python -m tests.benchmarks.transcriptome 5 20 50 unequal shuffled --splits 4

A number is a study of that many training samples a class. For a quick look, add
`--splits 2 --only mirna`.
"""

import argparse
import json
import os
import warnings
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import balanced_accuracy_score, log_loss
from sklearn.model_selection import StratifiedGroupKFold

import tallymc as tm
from tallymc.classifier.preprocessing.depth import DepthRule
from tallymc.studies.peers import strong_peers

INFORMED_THE_DESIGN = [
    *("alzheimer_mirna", "cervical_mirna", "msk_sarcoma_mirna", "msk_sarcoma_rerun_mirna"),
    *("pickrell_sex", "platelets_6class", "tb_india", "tb_london", "tcga_brca_er_mrna"),
    *("tcga_kidney_mirna", "tcga_lung", "tcga_prad_paired_mirna"),
]
SET_ASIDE = [
    *("cfrna_kd_misc", "covid_blood_thair", "ev_crc_mirna", "hidradenitis_paired"),
    *("tcga_crc_msi_mirna", "tcga_sarc_type_mirna"),
]
STUDIES = {
    **{str(size): (size,) for size in (5, 10, 20, 50)},
    "unequal": (18, 6),
    "shuffled": (10,),
    "thinned": (10,),
}
MOST_HELD_OUT = 120
THIN_READS = 2000
PEER_GENES = 500


@cache
def load(name):
    """Counts, class numbers and subject numbers."""
    folder = Path(os.environ["TALLYMC_DATA"]) / "counts" / name
    counts = pd.read_csv(folder / "counts.csv.gz", index_col=0).T
    sheet = pd.read_csv(folder / "samples.csv", index_col="sample", dtype=str).loc[counts.index]
    # The cervical pairs are named N1 and T1, N2 and T2, and so on.
    subjects = (
        sheet.index.str[1:] if name == "cervical_mirna" else sheet.get("subject", sheet.index)
    )
    labels = pd.factorize(sheet["label"], sort=True)[0]
    return np.ascontiguousarray(counts), labels, pd.factorize(subjects)[0]


def split(labels, subjects, sizes, rng):
    """Training and held-out rows, with no subject in both."""
    order = np.argsort(rng.permutation(subjects.max() + 1)[subjects], kind="stable")
    train = np.concatenate([order[labels[order] == k][:size] for k, size in enumerate(sizes)])
    rest = order[~np.isin(subjects[order], subjects[train])]
    test = [rest[labels[rest] == k][: MOST_HELD_OUT // len(sizes)] for k in range(len(sizes))]
    return train, np.concatenate(test)


def class_sizes(study, name, seed):
    """Each class keeps a third of itself back. None if that leaves far too few to train on."""
    available = 2 * np.bincount(load(name)[1]) // 3
    # Where sizes are unequal, the classes take turns to be the larger.
    wanted = np.resize(np.roll(STUDIES[study], seed), len(available))
    sizes = np.minimum(wanted, available)
    return sizes if study == "unequal" or sizes.sum() >= 0.85 * wanted.sum() else None


def draw_split(study, name, sizes, seed):
    """Training counts, labels and subjects, then held-out counts and labels."""
    rng = np.random.default_rng(seed)
    counts, labels, subjects = load(name)
    train, test = split(labels, subjects, sizes, rng)
    known, new = counts[train], counts[test]
    if study == "thinned":
        known, new = (
            rng.binomial(part, np.minimum(THIN_READS / part.sum(axis=1, keepdims=True), 1))
            for part in (known, new)
        )
    arrange = rng.permutation if study == "shuffled" else np.asarray
    return known, arrange(labels[train]), subjects[train], new, arrange(labels[test])


def scores(probability, truth):
    weights = 1 / np.bincount(truth)[truth]
    return {
        "error": 1 - balanced_accuracy_score(truth, probability.argmax(axis=1)),
        # The floor keeps one certain mistake from deciding a peer's mean.
        "log loss": log_loss(truth, floored(probability), sample_weight=weights),
    }


def floored(probability):
    probability = np.maximum(probability, 1e-6)
    return probability / probability.sum(axis=1, keepdims=True)


def largest_moderated_f(logs, labels):
    """Positions of the peers' genes. Each variance gains one degree of freedom at the median."""
    members = np.eye(labels.max() + 1, dtype=logs.dtype)[labels]
    centred = logs - logs.mean(axis=0)
    between = (1 / members.sum(axis=0)) @ (members.T @ centred) ** 2
    within = np.maximum(np.einsum("ij,ij->j", centred, centred) - between, 0)
    typical = np.median(within[within > 1e-6]) / (len(labels) - members.shape[1])
    return np.argsort(-between / (within + typical))[:PEER_GENES]


def peer_results(train, labels, subjects, test, truth, seed):
    """Median-ratio depths and the choice of genes are shared by all the peers."""
    rule, depth = DepthRule.learn("median_ratio", train, np.arange(len(train)))
    counts, depth = np.r_[train, test], np.r_[depth, rule.apply(test, np.arange(len(test)))]
    logs = np.log1p(counts / depth[:, None], dtype=np.float32)
    n_genes = min(PEER_GENES, counts.shape[1])
    peers = strong_peers("all", depth_column=n_genes)
    peers["random forest"] = RandomForestClassifier(200, random_state=seed)

    def probabilities(name, known, new):
        genes = largest_moderated_f(logs[known], labels[known])
        values = logs[:, genes] if name == "random forest" else np.c_[counts[:, genes], depth]
        found = peers[name].fit(values[known], labels[known]).predict_proba(values[new])
        # Balanced error weighs the classes equally, whatever their training shares.
        found = found / np.bincount(labels[known])
        return found / found.sum(axis=1, keepdims=True)

    known, new = np.arange(len(train)), len(train) + np.arange(len(test))
    results = {name: scores(probabilities(name, known, new), truth) for name in peers}
    calls = np.empty_like(labels)
    folds = StratifiedGroupKFold(
        min(10, np.bincount(labels).max()), shuffle=True, random_state=seed
    )
    for inside, outside in folds.split(train, labels, subjects):
        calls[outside] = probabilities("logistic", inside, outside).argmax(axis=1)
    results["logistic"]["stated"] = 1 - balanced_accuracy_score(labels, calls)
    return results


def own_results(train, labels, subjects, test, truth, seed, **settings):
    sizes = np.bincount(labels)
    classifier = tm.OptimalBayesianClassifier(
        class_prior=dict.fromkeys(range(len(sizes)), 1 / len(sizes)) if np.ptp(sizes) else None,
        random_state=seed,
        **settings,
    ).fit(train, labels, groups=subjects)
    found, estimate = scores(classifier.predict_proba(test), truth), classifier.error_estimate()
    # The holdout error is itself a noisy count, which the interval must allow for.
    size = round(len(sizes) ** 2 / np.sum(1 / np.bincount(truth)))
    noisy = np.random.default_rng(seed).binomial(size, estimate.draws) / size
    lower, upper = np.quantile(noisy, [0.05, 0.95])
    folds = classifier.trace_["folds"]
    calls = folds["log_density"].to_numpy().argmax(axis=1)
    found |= {
        "stated": estimate.mean,
        "covered": float(lower - 1e-9 <= found["error"] <= upper + 1e-9),
        "counted": 1 - balanced_accuracy_score(labels, calls),
    }
    return {"default": found}


def results_of(study, name, seed, measure, folder):
    """One split's scores by method, read from `folder` if they are there."""
    path = folder and folder / f"{study}-{name}-{seed}.json"
    if path and path.exists():
        return json.loads(path.read_text())
    sizes = class_sizes(study, name, seed)
    try:
        results = {} if sizes is None else measure(*draw_split(study, name, sizes, seed), seed)
    except tm.InputError as error:
        print(f"REFUSED, and left out of the means: {name}, split {seed}. {error}", flush=True)
        return {}
    if path:
        folder.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(results))
    return results


def with_means(table):
    """Add the means over tables."""
    parts = {"informed the design": INFORMED_THE_DESIGN, "set aside": SET_ASIDE, "all": table.index}
    means = {name: table[table.index.isin(rows)].mean() for name, rows in parts.items()}
    return pd.concat([table, pd.DataFrame(means).T.dropna(how="all")])


def report(results):
    for measure in ("error", "log loss"):
        means = results[measure].groupby(["table", "method"]).mean().unstack()
        print(f"\n{measure}\n{with_means(means).round(4).to_string()}")
    by_split = results.unstack("method")
    if "default" not in by_split["error"]:
        return
    errors, stated = by_split["error"], by_split["stated"]
    deviations = {
        "stated": stated["default"] - errors["default"],
        "own folds' count": by_split["counted", "default"] - errors["default"],
    }
    if "logistic" in errors:
        best = errors.drop(columns="default").mean().idxmin()
        gap = (errors["default"] - errors[best]).groupby("table")
        print(
            f"\nerror less that of {best}: {gap.mean().mean():+.4f} "
            f"(paired SE {np.sqrt(np.sum(gap.sem() ** 2)) / gap.ngroups:.4f}), "
            f"at worst {gap.mean().max():+.4f} on {gap.mean().idxmax()}"
        )
        deviations["logistic's CV"] = stated["logistic"] - errors["logistic"]
    deviations = pd.DataFrame(deviations)
    summary = [
        with_means(
            by_split.xs("default", axis=1, level=1)[["stated", "covered"]].groupby("table").mean()
        ),
        with_means(deviations.groupby("table").mean()).add_suffix(" bias"),
        np.sqrt(with_means((deviations**2).groupby("table").mean())).add_suffix(" RMS"),
    ]
    print(f"\nerror estimates\n{pd.concat(summary, axis=1).round(3).to_string()}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="+", choices=STUDIES)
    parser.add_argument("--splits", type=int, default=20)
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the tables' names")
    parser.add_argument("--skip", choices=["peers", "default"])
    parser.add_argument("--peer-cache", type=Path, help="a folder that keeps the peers' results")
    parser.add_argument("--own-cache", type=Path, help="the same for ours, to resume a long run")
    parser.add_argument("--full", action="store_true", help="the usual draws, not one short chain")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    draws = {} if arguments.full else {"draws": 90, "chains": 1}
    measures = {
        "default": (partial(own_results, **draws), arguments.own_cache),
        "peers": (peer_results, arguments.peer_cache),
    }
    names = [n for n in INFORMED_THE_DESIGN + SET_ASIDE if any(s in n for s in arguments.only)]
    for study in arguments.studies:
        # With shuffled labels every classifier is at chance, and only the estimate is of interest.
        skipped = {arguments.skip, "peers" if study == "shuffled" else None}
        results = {
            (name, seed, method): values
            for name in names
            for seed in range(arguments.splits)
            for side in sorted(measures.keys() - skipped)
            for method, values in results_of(study, name, seed, *measures[side]).items()
        }
        print(f"\n== {study} ==")
        table = pd.DataFrame.from_dict(results, orient="index")
        report(table.rename_axis(["table", "split", "method"]))


if __name__ == "__main__":
    main()
