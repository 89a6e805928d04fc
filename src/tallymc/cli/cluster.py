"""`tallymc bicluster`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Exit, Option

import tallymc as tm
from tallymc.cli import options
from tallymc.cli.options import Options
from tallymc.cli.terminal import INTERRUPTED, interrupts, say, say_notes

if TYPE_CHECKING:
    import pandas as pd

CLUSTERS, SITES, ROWS, VALUES = "clusters.csv", "sites.csv", "membership.csv", "values.csv"
# How cells were read, which `tallymc predict` must repeat for new rows.
REPEATED = {"alphabet", "missing", "gap_is_value", "match_case"}


@options.reads(options.ALIGNMENT | options.CATEGORIES)
def bicluster(
    file: Annotated[
        Path,
        Argument(
            metavar="FILE",
            help="An alignment (FASTA, Clustal, PHYLIP, Stockholm), or a table of categories "
            "with a row for each item.",
        ),
    ],
    out: options.OutFolder,
    overwrite: options.Overwrite = False,
    seed: options.Seed = 0,
    start: Annotated[
        Path | None,
        Option(metavar="FILE", help="A partition to start from: Kpax3's, or a clusters.csv."),
    ] = None,
    missing_rule: Annotated[
        Literal["marginalize", "absent"],
        Option(help="Leave a missing cell out, or count it as having no value, as Kpax3 does."),
    ] = "marginalize",
    column_weight: Annotated[
        float, Option(metavar="W", help="The power of each column's likelihood; 1 in Kpax3.")
    ] = 0.5,
    noise: Annotated[
        Literal["shared", "per_cluster"],
        Option(help="One rate for a noise column, or one for each cluster, as in Kpax3."),
    ] = "shared",
    discount: Annotated[float, Option(metavar="X", help="Of the Ewens-Pitman prior.")] = 0.5,
    concentration: Annotated[float, Option(metavar="X", help="Of the Ewens-Pitman prior.")] = -0.25,
    draws: Annotated[
        int,
        Option(min=0, metavar="N", help="Draws to keep from each chain; 0 for the best partition."),
    ] = 500,
    chains: options.Chains = 4,
    max_sweeps: Annotated[
        int | None, Option(min=1, metavar="N", help="Stop here if the chains do not yet agree.")
    ] = None,
    threads: Annotated[
        int | None, Option(min=1, metavar="N", help="Chains at once; by default one for each core.")
    ] = None,
    **reading: Any,
) -> None:
    """Find groups of rows, and the values that define them.

    Writes fit.nc, clusters.csv, membership.csv, sites.csv, values.csv and report.html. Ctrl-C
    stops the chains and keeps the draws made so far. For example:

    \b
      tallymc bicluster alignment.fasta --out results
      tallymc bicluster votes.csv --ignore party --missing '?' --out results
    """
    from tallymc.cli import inputs, results

    if set(reading["missing"] or ()) & {"marginalize", "absent"}:
        raise tm.InputError("--missing names a value in the file. Did you mean --missing-rule?")
    outputs = [out / name for name in (results.FIT, CLUSTERS, SITES, ROWS, VALUES, results.REPORT)]
    results.check_outputs(outputs, [file], overwrite=overwrite)
    table = inputs.read_rows(file, reading)
    say_notes(table.attrs["notes"])

    estimator = tm.BiClustering(
        missing=missing_rule,
        column_weight=column_weight,
        noise=noise,
        discount=discount,
        concentration=concentration,
        start=tm.read_partition(start, encoding=reading["encoding"]) if start else None,
        draws=draws,
        chains=chains,
        max_sweeps=max_sweeps,
        threads=threads,
        random_state=seed,
    )
    with interrupts() as interrupted:
        estimator.fit(table)
    if interrupted:
        say("Keeping the draws made so far. Press Ctrl-C again to give them up.")
        if any(path.exists() for path in outputs):  # Half a run must not replace a whole one.
            out = results.interrupted_folder(out)

    estimator.idata_.attrs["reading"] = json.dumps(options.given(reading, REPEATED))
    rows = estimator.row_table().reset_index()
    tables = {
        CLUSTERS: rows[["id", "cluster"]],
        ROWS: rows,
        SITES: estimator.site_table().reset_index(),
        VALUES: estimator.characteristic_values(),
    }
    results.write_results(estimator, out, tables, overwrite=overwrite)
    if interrupted:
        raise Exit(INTERRUPTED)


def predict_rows(
    fit: tm.BiClustering, files: list[Path], reading: Options
) -> tuple[pd.DataFrame, list[str]]:
    from tallymc.cli import inputs

    if len(files) > 1:
        raise tm.InputError("A bi-clustering takes its new rows from one file.")
    rows = inputs.read_rows(files[0], reading, fit.idata_)
    probability = fit.predict_proba(rows)
    table = probability.add_prefix("p_")
    table.insert(0, "prediction", probability.idxmax(axis=1))
    return table.rename_axis("id").reset_index(), rows.attrs["notes"]
