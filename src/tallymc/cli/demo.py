"""`tallymc demo`: the other commands, run on simulated files whose truth is known."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option

import tallymc as tm
from tallymc.cli import options
from tallymc.cli.terminal import say

# Shows that a folder holds an earlier demo, and not someone's work.
MARK, MARK_TEXT = (
    "README.txt",
    "Simulated data and results from `tallymc demo`, which replaces them.\n",
)
N_TRAINING = 40


def demo(
    context: Context,
    out: Annotated[
        Path, Option("--out", "-o", metavar="DIR", help="The folder for the data and results.")
    ] = Path("tallymc-demo"),
    overwrite: Annotated[
        bool, Option("--overwrite", help="Write to a folder that holds other things.")
    ] = False,
    seed: options.Seed = 0,
) -> None:
    """Try both models on simulated data, and write their reports.

    It needs no network. The folder also gets the input files, as examples for your own.
    """
    mark = out / MARK
    ours = mark.is_file() and mark.read_bytes() == MARK_TEXT.encode()
    if not (ours or overwrite) and out.exists() and any(out.iterdir()):
        raise tm.InputError(f"{out} holds other things. Choose another --out, or --overwrite.")
    if not mark.exists():
        _write({mark: MARK_TEXT.encode()})
    say("The first run compiles the samplers, so it is slower than later ones.")
    _classify(context, out, seed)
    _cluster(context, out, seed)
    reports = (out / name / "report.html" for name in ("classifier", "biclustering"))
    say("", "Open the reports in a browser:", *(f"  {path.resolve()}" for path in reports))


def _classify(context: Context, out: Path, seed: int) -> None:
    from tallymc.io.outputs import as_csv

    counts, labels = tm.studies.simulate_transcriptome(70, log_fold_change=0.8, random_state=seed)
    training, sheet, new = (out / name for name in ("counts.csv", "samples.csv", "new.csv"))
    _write(
        {
            training: as_csv(counts[:N_TRAINING].T.reset_index()),
            sheet: as_csv(labels[:N_TRAINING].reset_index()),
            new: as_csv(counts[N_TRAINING:].T.reset_index()),
        }
    )
    say("", "1. Tell tumours from controls by their RNA-Seq counts")
    results, calls = out / "classifier", out / "classifier" / "predictions.csv"
    _run(context, "fit", training, sheet, "--out", results, "--seed", seed)
    _run(context, "predict", results / "fit.nc", new, "--out", calls)
    wrong = tm.read_labels(calls, "prediction") != labels[N_TRAINING:]
    say("", f"Against the truth: {wrong.sum()} of these {len(wrong)} calls are wrong.")


def _cluster(context: Context, out: Path, seed: int) -> None:
    import pandas as pd

    table, truth, _ = tm.planted_clusters(random_state=seed)
    alignment, results = out / "alignment.fasta", out / "biclustering"
    records = (f">{name}\n{''.join(letters)}\n" for name, *letters in table.itertuples())
    _write({alignment: "".join(records).encode()})
    say("", "2. Find the groups in a protein alignment")
    _run(context, "bicluster", alignment, "--out", results, "--seed", seed)
    overlap = pd.crosstab(tm.read_partition(results / "clusters.csv"), truth)
    say(
        "",
        f"Against the truth: {len(overlap.columns)} groups were planted, and "
        f"{overlap.max().sum()} of the {len(truth)} sequences are placed with their own.",
    )


def _run(context: Context, *arguments: object) -> None:
    """Show a command as one would type it, and run it."""
    words = [*map(str, arguments), "--overwrite"]
    say("", f"$ tallymc {shlex.join(words)}")
    tallymc: Any = context.find_root().command
    if status := tallymc.main(words, "tallymc", standalone_mode=False):
        context.exit(status)


def _write(contents: dict[Path, bytes]) -> None:
    from tallymc.io.outputs import write_files

    write_files(contents, overwrite=True)
