"""`tallymc bicluster`."""

import json
import tempfile
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Context, Exit, Option

import tallymc as tm
from tallymc.cli import options
from tallymc.cli.terminal import INTERRUPTED, interrupts, say, say_notes

CLUSTERS, SITES, ROWS, VALUES = "clusters.csv", "sites.csv", "membership.csv", "values.csv"
# How cells were read, which `tallymc predict` must repeat for new rows.
READING = ("alphabet", "missing", "gap_is_value", "match_case")


def bicluster(
    context: Context,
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
    alphabet: Annotated[
        Literal["protein", "nucleotide"] | None,
        Option(help="The kind of sequence, if not to be told from the letters."),
    ] = None,
    gap_is_value: Annotated[
        bool, Option("--gap-is-value", help="Count a gap as a value, and not as missing.")
    ] = False,
    missing: options.Missing = None,
    header: Annotated[
        bool | None, Option(help="Whether a table's first row names its columns.")
    ] = None,
    id_column: options.IdColumn = None,
    ignore: options.Ignore = None,
    match_case: options.MatchCase = False,
    sheet: options.Sheet = None,
) -> None:
    """Find groups of rows, and the values that define them.

    Writes fit.nc, clusters.csv, membership.csv, sites.csv, values.csv and report.html. Ctrl-C
    stops the chains and keeps the draws made so far. For example:

    \b
      tallymc bicluster alignment.fasta --out results
      tallymc bicluster votes.csv --ignore party --missing '?' --out results
    """
    from tallymc.cli import inputs, results

    if set(missing or ()) & {"marginalize", "absent"}:
        raise tm.InputError("--missing names a value in the file. Did you mean --missing-rule?")
    outputs = [out / name for name in (results.FIT, CLUSTERS, SITES, ROWS, VALUES, results.REPORT)]
    results.check_outputs(outputs, [file], overwrite=overwrite)
    table = inputs.read_rows(file, context.params)
    say_notes(table.attrs["notes"])

    estimator = tm.BiClustering(
        missing=missing_rule,
        column_weight=column_weight,
        noise=noise,
        discount=discount,
        concentration=concentration,
        start=tm.read_partition(start) if start else None,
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
            out = Path(tempfile.mkdtemp(prefix="interrupted-", dir=out))

    estimator.idata_.attrs["reading"] = json.dumps(inputs.given(context.params, READING))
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
