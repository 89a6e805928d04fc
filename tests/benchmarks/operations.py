"""Every public operation of both models, at a usual size and at ten times the samples or rows.

Usage: python -m tests.benchmarks.operations [--seed N] [--only TEXT]

Prints a Markdown table of CPU seconds. "First" is an operation's first use in a process that began
with empty compile caches, so it includes what the operations above it had not yet compiled.
Commands run in new processes, and have empty caches of their own. Memory needs Linux.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

import tallymc as tm

QUIET = {"chains": 2, "cores": 1, "quiet": True, "compute_convergence_checks": False}
# A command reports on itself, since the peak memory that its parent is told includes the parent's.
COMMAND = """
import time, tallymc.cli
assert not tallymc.cli.main()
print("\\0", time.process_time(), "\\n", open("/proc/self/status").read())
"""


def empty_caches(folder):
    return {
        "NUMBA_CACHE_DIR": str(folder / "numba"),
        "PYTENSOR_FLAGS": f"base_compiledir={folder / 'pytensor'}",
    }


def drawn(axes):
    import matplotlib.pyplot as plt

    axes.figure.canvas.draw()
    plt.close(axes.figure)


def pm_sample(model):
    import pymc as pm

    return pm.sample(500, model=model, **QUIET)


def student_mean(data):
    import pymc as pm

    size, dims = len(data.genes), ("label", "gene", "gene_other")
    mu = pm.StudentT("mu", nu=4, sigma=3, dims=dims[:2])
    return mu, tm.InverseWishart("cov", size + 6, 5 * np.eye(size), dims=dims)


def fresh(fit):
    """The fit without what it has cached, as after loading."""
    tree = fit.trace_.copy()
    derived = [
        name for name in ("posterior_predictive", "log_likelihood", "log_prior") if name in tree
    ]
    return type(fit).from_idata(tree.drop_nodes(derived))


def classifier_operations(rng, scale, folder):
    """Names and functions. A function's result is sent back, for later operations to use."""
    per_class, genes = scale * int(rng.integers(18, 23)), int(rng.integers(16_000, 20_000))
    counts, labels = tm.studies.simulate_transcriptome(2 * per_class, genes, random_state=rng)
    train, new = counts[: 2 * per_class], counts[2 * per_class :]
    panel = counts.attrs["informative"][:4]
    files = [folder / name for name in ("counts.csv", "labels.csv", "new.csv")]
    for table, path in zip((train.T, labels[train.index], new.T), files, strict=True):
        table.to_csv(path)

    def fit(*settings, **more):
        return lambda: tm.OptimalBayesianClassifier(*settings, **more).fit(train, labels)

    yield "read_counts", lambda: tm.read_counts(files[0])
    yield "read_labels", lambda: tm.read_labels(files[1])
    default = yield "fit: default", fit()
    paper = yield "fit: paper, 4 named genes", fit(panel, "paper")
    yield "fit: paper, 10 chosen genes", fit(10, "paper")
    calibrated = yield "fit: calibrated", fit(panel, "calibrated")
    yield "fit: Metropolis", fit(panel, "paper", sampler="metropolis")
    yield "fit: NUTS, 2 x 250 draws", fit(panel, "paper", sampler="nuts", draws=250, chains=2)
    yield "fit: Student-t mean, 2 x 500", fit(panel, student_mean, draws=500, chains=2)
    for name, clf in ("default", default), ("paper", paper):
        saved, report = folder / f"{name}.nc", folder / f"{name}.html"
        if name == "paper" or scale == 1:  # pm.sample keeps every latent log rate.
            yield f"pm.sample, 2 x 500: {name}", lambda clf=clf: pm_sample(clf.model_)
        for operation, work in {
            "predict_proba": lambda clf: clf.predict_proba(new),
            "fits_no_class": lambda clf: clf.fits_no_class(new),
            "error_estimate": lambda clf: clf.error_estimate(),
            "gene_effects": lambda clf: clf.gene_effects(),
            "check_fit": lambda clf: clf.check_fit(),
            "idata_ for ArviZ": lambda clf: clf.idata_,
            "plot_decision_boundary": lambda clf: drawn(tm.plots.plot_decision_boundary(clf)),
            "write_report": lambda clf, path=report: tm.write_report(clf, path, overwrite=True),
            "save": lambda clf, path=saved: clf.save(path, overwrite=True),
            "load": lambda clf, path=saved: tm.load(path),
        }.items():
            yield f"{operation}: {name}", lambda clf=clf, work=work: work(fresh(clf))
    error, checks = paper.error_estimate(), paper.check_fit()
    yield "plot_error_posterior", lambda: drawn(tm.plots.plot_error_posterior(error))
    yield "plot_checks", lambda: drawn(tm.plots.plot_checks(checks))
    yield "compare by LOO", lambda: tm.compare({"a": fresh(paper), "b": fresh(calibrated)})
    yield "compare by labels", lambda: tm.compare({"a": paper, "b": calibrated}, score="labels")
    peers = tm.studies.strong_peers()
    yield (
        "holdout_study, 10 repeats",
        lambda: tm.studies.holdout_study(counts, labels, peers, len(train), 10),
    )
    yield "tallymc fit", ["fit", *files[:2], "--out", folder / "fit"]
    yield "tallymc predict", ["predict", folder / "fit", files[2], "--out", folder / "calls.csv"]


def biclustering_operations(rng, scale, folder):
    rows, sites = scale * int(rng.integers(270, 330)), int(rng.integers(360, 440))
    table = tm.planted_clusters(rows, sites, 8, variation=0.02, random_state=rng).table
    fasta, saved = folder / "alignment.fasta", folder / "clusters.nc"
    fasta.write_text("".join(f">{name}\n{''.join(row)}\n" for name, *row in table.itertuples()))
    table.to_csv(folder / "categories.csv")

    yield "read_alignment", lambda: tm.read_alignment(fasta)
    yield "read_categories", lambda: tm.read_categories(folder / "categories.csv")
    yield "BiClustering: best partition", lambda: tm.BiClustering(draws=0).fit(table)
    fit = yield "BiClustering: default", lambda: tm.BiClustering().fit(table)
    other = yield (
        "BiClustering: Kpax3's model",
        lambda: tm.BiClustering("absent", 1, "per_cluster").fit(table),
    )
    yield "pm.sample, 2 x 500: bi-clustering", lambda: pm_sample(fit.model_)
    summaries = "coclustering", "column_status", "characteristic_values", "row_table", "site_table"
    plots = "plot_clustered_table", "plot_coclustering", "plot_site_status", "plot_cluster_count"
    for operation, work in {
        **{name: lambda bc, name=name: getattr(bc, name)() for name in summaries},
        **{name: lambda bc, name=name: drawn(getattr(tm.plots, name)(bc)) for name in plots},
        "predict_proba": lambda bc: bc.predict_proba(table),
        "compare": lambda bc: tm.compare({"a": bc, "b": other}),
        "write_report": lambda bc: tm.write_report(bc, folder / "clusters.html", overwrite=True),
        "save": lambda bc: bc.save(saved, overwrite=True),
        "load": lambda bc: tm.load(saved),
    }.items():
        yield (
            f"{operation}: bi-clustering",
            lambda work=work: work(tm.BiClustering.from_idata(fit.idata_)),
        )
    yield "tallymc bicluster", ["bicluster", fasta, "--out", folder / "clusters"]


def megabytes(field, status=None):
    status = status or Path("/proc/self/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+)", status)[1]) / 1024


def measure(work, caches):
    """CPU seconds, megabytes (a command's peak, or a call's rise), and the result."""
    if not callable(work):
        command = [sys.executable, "-c", COMMAND, *map(str, work), "--overwrite"]
        done = subprocess.run(command, env=os.environ | caches, capture_output=True, check=True)
        seconds, status = done.stdout.decode().rpartition("\0")[2].split("\n", 1)
        return float(seconds), megabytes("VmHWM", status), None
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before, start = megabytes("VmRSS"), time.process_time()
    result = work()
    return time.process_time() - start, megabytes("VmHWM") - before, result


def run(operations, repeats, only, caches):
    figures, result = {}, None
    while True:
        try:
            name, work = operations.send(result)
        except StopIteration:
            return figures
        # Later operations need the fits, so those run even when they are not asked for.
        if only in name or name.startswith(
            ("fit: d", "fit: paper, 4", "fit: c", "BiC", "tallymc fit")
        ):
            runs = [measure(work, caches) for _ in range(repeats)]
            figures[name], result = [run[:2] for run in runs], runs[-1][2]
            print(name, np.round(figures[name], 2).tolist(), file=sys.stderr)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--seed", type=int, default=int(np.random.default_rng().integers(10**6)))
    parser.add_argument("--only", default="")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ.update(empty_caches(folder / "library"), MPLBACKEND="Agg")
        caches = empty_caches(folder / "commands")
        print(f"Seed {options.seed}\n")
        print(
            "| Operation | First | Warm | MB | Warm, 10 x | MB, 10 x |\n|---|--:|--:|--:|--:|--:|"
        )
        for operations in classifier_operations, biclustering_operations:
            usual, large = (
                run(
                    operations(np.random.default_rng(options.seed), scale, folder),
                    repeats,
                    options.only,
                    caches,
                )
                for scale, repeats in ((1, 2), (10, 1))
            )
            for name, ((first, _), (warm, memory)) in usual.items():
                ((slow, more),) = large.get(name, [(np.nan, np.nan)])
                cells = f"{first:.2f} | {warm:.2f} | {memory:.0f} | {slow:.2f} | {more:.0f}"
                print(f"| {name} | {cells.replace('nan', '-')} |", flush=True)


if __name__ == "__main__":
    main()
