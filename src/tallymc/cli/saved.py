"""The commands that start from a saved fit: `tallymc predict` and `tallymc report`."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import tallymc as tm
from tallymc.cli import options
from tallymc.cli.options import Options
from tallymc.cli.terminal import say, say_notes, warn
from tallymc.errors import name_some

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

Fit = Annotated[Path, Argument(metavar="FIT", help="A saved fit.nc, or the folder that holds it.")]


@options.reads(options.COUNTS | {"id_column", "labels_sheet", "header"})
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
    **reading: Any,
) -> None:
    """Classify new samples with a saved fit.

    Writes each sample's prediction, the chance that it is wrong (conditional_error), and the
    probability of each class. For example:

    \b
      tallymc predict results/fit.nc new.csv --out predictions.csv
    """
    from tallymc.cli.results import check_outputs
    from tallymc.io.outputs import as_csv, write_files

    fit = _fit_file(fit)
    check_outputs([out] if out else [], [fit, *counts, samples], overwrite=overwrite)
    model = tm.load(fit)
    if not model.converged_:
        warn(model.convergence_report())
    if hasattr(model, "classes_"):
        table, notes = _classify(model, counts, samples, reading)
    else:
        table, notes = _assign(model, counts, reading)
    say_notes(notes, to=sys.stdout if out else sys.stderr)
    if out is None:
        sys.stdout.buffer.write(as_csv(table))
        return
    write_files({out: as_csv(table)}, overwrite=overwrite)
    calls = table["prediction"].value_counts().items()
    say(f"Calls: {', '.join(f'{n:,} {call!r}' for call, n in calls)}.", f"Wrote {out}")


def report(
    fit: Fit,
    out: Annotated[Path, Option("--out", "-o", metavar="FILE", help="The HTML file to write.")],
    overwrite: options.Overwrite = False,
) -> None:
    """Write the report of a saved fit, such as one that was saved from Python."""
    from tallymc.cli.results import check_outputs

    check_outputs([out], [_fit_file(fit)], overwrite=overwrite)
    tm.write_report(tm.load(_fit_file(fit)), out, overwrite=overwrite)
    say(f"Wrote {out}")


def _fit_file(path: Path) -> Path:
    from tallymc.cli.results import FIT

    return path / FIT if path.is_dir() else path


def _as_in_training(idata: xr.DataTree, reading: Options) -> Options:
    """The options that were given, over those with which the fit's own files were read."""
    return json.loads(idata.attrs.get("reading", "{}")) | options.given(reading, options.READING)


def _classify(
    fit: tm.OptimalBayesianClassifier, files: list[Path], sheet: Path | None, reading: Options
) -> tuple[pd.DataFrame, list[str]]:
    from tallymc.cli import inputs
    from tallymc.obc.decision import conditional_error
    from tallymc.obc.trace import schema_of

    schema = schema_of(fit.trace_)
    reading = _as_in_training(fit.trace_, reading)
    counts = tm.read_counts(files, genes=schema.genes, **options.given(reading, options.COUNTS))
    numeric = {term["column"]: "levels" not in term for term in schema.covariates.terms}
    numeric |= {} if schema.depth_column is None else {schema.depth_column: True}
    if sheet:
        counts = inputs.SampleSheet(sheet, reading).add_columns(counts, numeric)
    elif absent := [name for name in numeric if name not in counts]:
        raise tm.InputError(f"The fit uses {name_some(absent)}: give a sheet with --samples.")

    probability = fit.predict_proba(counts)
    if len(strange := counts.index[fit.fits_no_class(counts)]):
        warn(f"Far from every class, so that the call means little: {name_some(strange, 20)}.")
    table = counts.index.to_frame(index=False).assign(
        prediction=fit.classes_[probability.argmax(axis=1)],
        conditional_error=conditional_error(probability),
    )
    table[[f"p_{label}" for label in fit.classes_]] = probability
    return table, counts.attrs["notes"]


def _assign(
    fit: tm.BiClustering, files: list[Path], reading: Options
) -> tuple[pd.DataFrame, list[str]]:
    from tallymc.cli import inputs

    if len(files) > 1:
        raise tm.InputError("A bi-clustering takes its new rows from one file.")
    rows = inputs.read_rows(files[0], _as_in_training(fit.idata_, reading))
    probability = fit.predict_proba(rows)
    table = probability.add_prefix("p_")
    table.insert(0, "prediction", probability.idxmax(axis=1))
    return table.rename_axis("id").reset_index(), rows.attrs["notes"]
