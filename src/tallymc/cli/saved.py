"""The commands that start from a saved fit: `tallymc predict`, `export` and `report`."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import tallymc as tm
from tallymc.cli import classify, cluster, options
from tallymc.cli.options import Options
from tallymc.cli.terminal import say, say_notes, warn

if TYPE_CHECKING:
    import xarray as xr

Fit = Annotated[Path, Argument(metavar="FIT", help="A saved fit.nc, or the folder that holds it.")]


@options.reads(options.COUNTS | {"id_column", "labels_sheet", "header", "transpose", "alleles"})
def predict(
    fit: Fit,
    counts: Annotated[
        list[Path],
        Argument(
            metavar="COUNTS",
            help="New samples, in any form that `tallymc fit` reads; or new rows for a "
            "bi-clustering.",
        ),
    ],
    out: Annotated[
        Path | None,
        Option(
            "--out", "-o", metavar="FILE", help="The CSV file to write; by default, the screen."
        ),
    ] = None,
    overwrite: options.Overwrite = False,
    samples: Annotated[
        Path | None,
        Option(metavar="FILE", help="A sample sheet, if the fit uses depths or covariates."),
    ] = None,
    adapt: Annotated[
        bool, Option("--adapt", help="First learn how these samples' study or batch is shifted.")
    ] = False,
    class_prior: Annotated[
        str | None,
        Option(metavar="A=0.7,B=0.3", help="With --adapt: the classes' shares there, if known."),
    ] = None,
    save_adapted: Annotated[
        Path | None, Option(metavar="FILE", help="With --adapt: save the adapted fit.")
    ] = None,
    **reading: Any,
) -> None:
    """Classify new samples with a saved fit.

    Writes each sample's prediction, the chance that it is wrong (conditional_error), the
    probability of each class, and whether it fits no class. For example:

    \b
      tallymc predict results/fit.nc new.csv --out predictions.csv
    """
    from tallymc.cli.results import check_outputs
    from tallymc.io.outputs import as_csv, write_files

    fit = fit_file(fit)
    if (class_prior or save_adapted) and not adapt:
        raise tm.InputError("--class-prior and --save-adapted go with --adapt.")
    if out and save_adapted and out.resolve() == save_adapted.resolve():
        raise tm.InputError("--out and --save-adapted must be different files.")
    outputs = [path for path in (out, save_adapted) if path]
    check_outputs(outputs, [fit, *counts, samples], overwrite=overwrite)
    model = tm.load(fit)
    if not model.converged_:
        warn(model.convergence_report())
    if hasattr(model, "classes_"):
        new = classify.read_new(model, counts, samples, as_in_training(model.trace_, reading))
        notes = new.attrs["notes"]
        if adapt:
            model = model.adapt(new, options.parse_class_prior(class_prior))
            notes = [*notes, classify.adaptation_note(model)]
        table = classify.predict_samples(model, new)
        if save_adapted:
            model.save(save_adapted, overwrite=overwrite)
    elif adapt:
        raise tm.InputError("--adapt is for a classifier. For a bi-clustering, use `update`.")
    else:
        table, notes = cluster.predict_rows(model, counts, as_in_training(model.idata_, reading))
    say_notes(notes, to=sys.stdout if out else sys.stderr)
    if out is None:
        sys.stdout.buffer.write(as_csv(table))
        return
    write_files({out: as_csv(table)}, overwrite=overwrite)
    calls = table["prediction"].value_counts().items()
    say(f"Calls: {', '.join(f'{n:,} {call!r}' for call, n in calls)}.", f"Wrote {out}")


def export(
    fit: Fit,
    out: Annotated[Path, Option("--out", "-o", metavar="FILE", help="The .nc file to write.")],
    overwrite: options.Overwrite = False,
) -> None:
    """Save a classifier for prediction only, to send to another laboratory.

    The file has no training counts and no sample names. It predicts, adapts and states its error.
    """
    from tallymc.cli.results import check_outputs

    check_outputs([out], [fit_file(fit)], overwrite=overwrite)
    model = tm.load(fit_file(fit))
    if not isinstance(model, tm.OptimalBayesianClassifier):
        raise tm.InputError("Only a classifier can predict without its training data.")
    model.save(out, overwrite=overwrite, prediction_only=True)
    say(f"Wrote {out}, without the training counts and sample names")


def report(
    fit: Fit,
    out: Annotated[Path, Option("--out", "-o", metavar="FILE", help="The HTML file to write.")],
    overwrite: options.Overwrite = False,
) -> None:
    """Write the report of a saved fit, such as one that was saved from Python."""
    from tallymc.cli.results import check_outputs

    check_outputs([out], [fit_file(fit)], overwrite=overwrite)
    tm.write_report(tm.load(fit_file(fit)), out, overwrite=overwrite)
    say(f"Wrote {out}")


def fit_file(path: Path) -> Path:
    from tallymc.cli.results import FIT

    return path / FIT if path.is_dir() else path


def as_in_training(idata: xr.DataTree, reading: Options) -> Options:
    """The options that were given, over those with which the fit's own files were read."""
    return json.loads(idata.attrs.get("reading", "{}")) | options.given(reading, options.READING)
