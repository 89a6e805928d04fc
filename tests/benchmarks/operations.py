"""Every public operation of both models, at a usual size and at ten times the samples or rows.

Usage: python -m tests.benchmarks.operations [--seed N] [--only PATTERN]

Prints a Markdown table of seconds waited. "First" is an operation's first use in a process that
began with empty compile caches, so it includes what the operations above it had not yet compiled.
Commands run in new processes, and have empty caches of their own. Memory needs Linux.
"""

import argparse
import ctypes
import gc
import os
import re
import subprocess
import sys
import tempfile
import time
import warnings
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import tallymc as tm

# A command reports on itself, since the peak memory that its parent is told includes the parent's.
COMMAND = """
import time, tallymc.cli
assert not tallymc.cli.main()
print("\\0", time.process_time(), "\\n", open("/proc/self/status").read())
"""


class Cost(NamedTuple):
    wait: float
    cpu: float
    megabytes: float


def empty_caches(folder):
    return {
        "NUMBA_CACHE_DIR": str(folder / "numba"),
        "PYTENSOR_FLAGS": f"base_compiledir={folder / 'pytensor'}",
    }


def drawn(axes):
    import matplotlib.pyplot as plt

    axes.figure.canvas.draw()
    plt.close(axes.figure)


def pm_sample(fit, draws=500, **more):
    import pymc as pm

    quiet = {"quiet": True, "compute_convergence_checks": False}
    return pm.sample(draws, model=fit.model_, chains=2, cores=1, **quiet, **more)


def prior_with_mean(family, **parameters):
    def prior(data):
        import pymc as pm

        size, dims = len(data.genes), ("label", "gene", "gene_other")
        mu = getattr(pm, family)("mu", **parameters, dims=dims[:2])
        return mu, tm.InverseWishart("cov", size + 6, 5 * np.eye(size), dims=dims)

    return prior


def learnt_scale(data):
    import pymc as pm

    return pm.Normal("difference", 0, pm.HalfNormal("scale", 1), dims=("contrast", "gene"))


def fresh(fit):
    """The fit without what it has cached, as after loading."""
    if isinstance(fit, tm.BiClustering):
        return type(fit).from_idata(fit.idata_)
    derived = {"posterior_predictive", "log_likelihood", "log_prior"} & set(fit.trace_)
    return type(fit).from_idata(fit.trace_.copy().drop_nodes(derived)).set_params(prior=fit.prior)


def keeping(fit, folder, name):
    """The operations that both models have for keeping a fit."""
    saved, report = folder / f"{name}.nc", folder / f"{name}.html"
    yield f"write_report: {name}", partial(tm.write_report, path=report, overwrite=True), fit
    yield f"save: {name}", lambda fit: fit.save(saved, overwrite=True), fit
    on_disk = cache(lambda: fit().save(saved, overwrite=True))
    yield f"load: {name}", lambda _: tm.load(saved), on_disk


def classifier_operations(rng, scale, folder):
    """Names, work, and functions that make the work's arguments outside the timing."""
    per_class, genes = scale * int(rng.integers(18, 23)), int(rng.integers(16_000, 20_000))
    counts, labels = tm.studies.simulate_transcriptome(2 * per_class, genes, random_state=rng)
    train, new = counts[: 2 * per_class], counts[2 * per_class :]
    batched = train.assign(batch=rng.choice(["early", "late"], len(train)))
    panel = counts.attrs["informative"][:4]
    files = [folder / name for name in ("counts.csv", "labels.csv", "new.csv")]
    for table, path in zip((train.T, labels[train.index], new.T), files, strict=True):
        table.to_csv(path)

    def fit(*settings, table=train, **more):
        return lambda: tm.OptimalBayesianClassifier(*settings, **more).fit(table, labels)

    default, paper, calibrated = map(cache, (fit(), fit(panel, "paper"), fit(panel, "calibrated")))
    short = {"draws": 500, "chains": 2}
    yield "read_counts", lambda: tm.read_counts(files[0])
    yield "read_labels", lambda: tm.read_labels(files[1])
    yield "fit: default", fit()
    yield "fit: paper, 4 named genes", fit(panel, "paper")
    yield "fit: paper, 10 chosen genes", fit(10, "paper")
    yield "fit: calibrated", fit(panel, "calibrated")
    yield "fit: with a batch", fit(panel, "paper", covariate_columns=["batch"], table=batched)
    yield "fit: Metropolis", fit(panel, "paper", sampler="metropolis")
    yield "fit: Student-t mean", fit(panel, prior_with_mean("StudentT", nu=4, sigma=3))
    yield "fit: Laplace mean, 2 x 500", fit(panel, prior_with_mean("Laplace", mu=0, b=3), **short)
    yield "fit: NUTS, 2 x 500", fit(panel, "paper", sampler="nuts", **short)
    own = cache(fit("auto", tm.FactorPrior(difference=learnt_scale)))
    scored = train.assign(score=rng.normal(labels[train.index] == "tumour"))
    twice = pd.concat([train, train.rename(index="{} again".format)])
    labels = pd.concat([labels, labels[train.index].rename(index="{} again".format)])
    yield "fit: default with a batch", fit(covariate_columns=["batch"], table=batched)
    yield "fit: default with a clinical score", fit(clinical_columns=["score"], table=scored)
    yield "fit: default, every sample twice", fit(table=twice)
    yield "fit: a learnt scale on the differences", own.__wrapped__
    yield "pm.sample, 2 x 500: default", pm_sample, default
    yield "pm.sample, 2 x 100: a learnt scale", partial(pm_sample, draws=100, tune=50), own
    yield "from_trace", lambda clf: clf.from_trace(clf.trace_, clf.model_, train, labels), default
    shifted = pd.DataFrame(rng.binomial(new, rng.uniform(0.3, 1, genes)), new.index, new.columns)
    yield "predict_table", lambda clf: clf.predict_table(new), default
    yield (
        "predict_table, a tenth missing",
        lambda clf: clf.predict_table(new.iloc[:, genes // 10 :]),
        default,
    )
    yield "adapt", lambda clf: clf.adapt(shifted), default
    yield "evaluate", lambda clf: clf.evaluate(new, labels), default
    yield "explain", lambda clf: clf.explain(new), default
    for method in "sample_table", "performance", "panel", "panel_curve", "learning_curve":
        yield method, getattr(tm.OptimalBayesianClassifier, method), default
    for name in "samples", "roc", "calibration":
        yield f"plot_{name}", plot(f"plot_{name}"), default
    only = {"overwrite": True, "prediction_only": True}
    yield "save for prediction only", lambda clf: clf.save(folder / "only.nc", **only), default
    yield "pm.sample, 2 x 500: paper", pm_sample, paper
    for name, clf in ("default", default), ("paper", paper):
        yield f"predict_proba: {name}", lambda clf: clf.predict_proba(new), clf
        yield f"fits_no_class: {name}", lambda clf: clf.fits_no_class(new), clf
        for method in "error_estimate", "gene_effects", "check_fit":
            yield f"{method}: {name}", getattr(tm.OptimalBayesianClassifier, method), clf
        yield f"idata_: {name}", lambda clf: clf.idata_, clf
        yield f"plot_decision_boundary: {name}", plot("plot_decision_boundary"), clf
        yield from keeping(clf, folder, name)
    yield (
        "plot_error_posterior",
        plot("plot_error_posterior"),
        cache(lambda: paper().error_estimate()),
    )
    yield "plot_checks", plot("plot_checks"), cache(lambda: paper().check_fit())
    yield "compare by LOO", compare, paper, calibrated
    yield "compare by labels", partial(compare, score="labels"), paper, calibrated
    study = partial(tm.studies.holdout_study, counts, labels, tm.studies.strong_peers())
    yield "holdout_study, 10 repeats", partial(study, len(train), 10)
    yield "tallymc fit", ["fit", *files[:2], "--out", folder / "fit"]
    saved = folder / "for_predict.nc"
    command = ["predict", saved, files[2], "--out", folder / "calls.csv"]
    on_disk = cache(lambda: default().save(saved, overwrite=True))
    labels[new.index].to_csv(truth := folder / "truth.csv")
    yield "tallymc predict", command, on_disk
    yield "tallymc predict --adapt", [*command, "--adapt"], on_disk
    yield (
        "tallymc evaluate",
        ["evaluate", saved, files[2], truth, "--out", folder / "valid"],
        on_disk,
    )
    yield "tallymc panel", ["panel", saved, "--out", folder / "panel"], on_disk


def biclustering_operations(rng, scale, folder):
    rows, sites = scale * int(rng.integers(270, 330)), int(rng.integers(360, 440))
    table = tm.planted_clusters(rows, sites, 8, variation=0.02, random_state=rng).table
    fasta, categories = folder / "alignment.fasta", folder / "categories.csv"
    fasta.write_text("".join(f">{name}\n{''.join(row)}\n" for name, *row in table.itertuples()))
    table.to_csv(categories)

    def fit(*settings, **more):
        return lambda: tm.BiClustering(*settings, **more).fit(table)

    kpax3 = "absent", 1, "per_cluster"
    default, other = cache(fit()), cache(fit(*kpax3))
    yield "read_alignment", lambda: tm.read_alignment(fasta)
    yield "read_categories", lambda: tm.read_categories(categories)
    yield "BiClustering: best partition", fit(draws=0)
    yield "BiClustering: default", fit()
    yield "BiClustering: Kpax3's model", fit(*kpax3)
    yield "pm.sample, 2 x 500: bi-clustering", pm_sample, default
    for name in "coclustering", "column_status", "characteristic_values", "row_table", "site_table":
        yield name, getattr(tm.BiClustering, name), default
    for name in "clustered_table", "coclustering", "site_status", "cluster_count":
        yield f"plot_{name}", plot(f"plot_{name}"), default
    yield "predict_proba: bi-clustering", lambda fit: fit.predict_proba(table), default
    newcomers = table.sample(frac=0.1, random_state=rng).rename(index="new {}".format)
    newcomers.iloc[:, :3] = newcomers.iloc[::-1, :3].to_numpy()
    later = folder / "later.fasta"
    later.write_text(
        "".join(f">{i}\n{''.join(row)}\n" for i, (_, *row) in enumerate(newcomers.itertuples()))
    )
    clades = (
        table.index.to_series().str.replace(" ", "_").groupby(np.arange(rows) // 10).agg(",".join)
    )
    (tree := folder / "tree.nwk").write_text(f"(({'),('.join(clades)}));")
    sheet = pd.DataFrame({"place": rng.choice(list("abcde"), rows)}, table.index)
    yield "predict_table: bi-clustering", lambda fit: fit.predict_table(table), default
    yield "update", lambda fit: fit.update(newcomers), default
    for name in "cluster_table", "mosaics", "answer_probabilities", "annotation_files":
        yield name, getattr(tm.BiClustering, name), default
    yield "cross_table", lambda fit: fit.cross_table(sheet), default
    yield "tree_agreement", lambda fit: fit.tree_agreement(tree), default
    yield "plot_levels", plot("plot_levels"), default
    yield "plot_tree", lambda fit: drawn(tm.plots.plot_tree(fit, tree)), default
    yield "idata_: bi-clustering", lambda fit: fit.idata_, default
    yield "compare: bi-clustering", compare, default, other
    yield from keeping(default, folder, "bi-clustering")
    yield "tallymc bicluster", ["bicluster", fasta, "--out", folder / "clusters"]
    saved = folder / "to_update.nc"
    on_disk = cache(lambda: default().save(saved, overwrite=True))
    yield "tallymc update", ["update", saved, later, "--out", folder / "updated"], on_disk
    yield (
        "tallymc annotate",
        ["annotate", saved, "--tree", tree, "--out", folder / "annotated"],
        on_disk,
    )


def plot(name):
    return lambda subject: drawn(getattr(tm.plots, name)(subject))


def compare(first, second, **options):
    return tm.compare({"first": first, "second": second}, **options)


def megabytes(field, status=None):
    status = status or Path("/proc/self/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+)", status)[1]) / 1024


def measure(work, makers, caches):
    """Memory is a command's peak, or how far a call raises that of this process."""
    arguments = [make() for make in makers]
    arguments = [fresh(made) if hasattr(made, "save") else made for made in arguments]
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # Or freed memory would hide what the call needs.
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before, wall, cpu = megabytes("VmRSS"), time.perf_counter(), time.process_time()
    if callable(work):
        work(*arguments)
        cpu, memory = time.process_time() - cpu, megabytes("VmHWM") - before
    else:
        command = [sys.executable, "-c", COMMAND, *map(str, work), "--overwrite"]
        done = subprocess.run(command, env=os.environ | caches, capture_output=True, check=True)
        seconds, status = done.stdout.decode().rpartition("\0")[2].split("\n", 1)
        cpu, memory = float(seconds), megabytes("VmHWM", status)
    return Cost(time.perf_counter() - wall, cpu, memory)


def run(operations, repeats, only, caches):
    figures = {}
    for name, work, *makers in operations:
        if re.search(only, name):
            figures[name] = [measure(work, makers, caches) for _ in range(repeats)]
            print(name, np.round(figures[name], 2).tolist(), file=sys.stderr)
    return figures


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--seed", type=int, default=int(np.random.default_rng().integers(10**6)))
    parser.add_argument("--only", default="")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ.update(empty_caches(folder / "library"), MPLBACKEND="Agg")
        settings = options.only, empty_caches(folder / "commands")
        print(f"Seed {options.seed}\n")
        print("| Operation | First | Warm | CPU | MB | Warm, 10 x | CPU | MB |\n|---|" + "--:|" * 7)
        for operations in classifier_operations, biclustering_operations:
            usual, large = (
                run(
                    operations(np.random.default_rng(options.seed), scale, folder), times, *settings
                )
                for scale, times in ((1, 2), (10, 1))
            )
            for name, (first, warm) in usual.items():
                cells = (
                    f"{c.wait:.2f} | {c.cpu:.2f} | {c.megabytes:.0f}" for c in (warm, *large[name])
                )
                print(f"| {name} | {first.wait:.2f} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
