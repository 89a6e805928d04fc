"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from tallymc.errors import InputError

Counts = Annotated[
    list[Path],
    Argument(
        metavar="COUNTS",
        help="Raw counts: a table with genes in rows (CSV, TSV, featureCounts, GCT, Excel), an "
        ".h5ad or .mtx file, or a folder or list of files from HTSeq, STAR, GDC, Salmon, kallisto "
        "or RSEM.",
    ),
]
Labels = Annotated[
    Path, Argument(metavar="LABELS", help="A sample sheet with each sample's class, or a CLS file.")
]
OutFolder = Annotated[
    Path, Option("--out", "-o", metavar="DIR", help="The folder for the results.")
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier result.")]
Seed = Annotated[int, Option(min=0, metavar="N", help="The seed, which alone fixes the result.")]
Chains = Annotated[int, Option(min=1, metavar="N", help="How many chains to run.")]

Genes = Annotated[
    str, Option(metavar="WHICH", help="'auto', 'all', a number to choose, or names with commas.")
]
Normalization = Annotated[
    Literal["upper_quartile", "median_ratio", "tmm", "total", "none"],
    Option(metavar="RULE", help="Depth by upper_quartile, median_ratio, tmm, total or none."),
]
ClassPrior = Annotated[
    str | None,
    Option(
        metavar="A=0.7,B=0.3",
        help="The classes' shares of the population, if they were sampled separately.",
    ),
]

Column = Annotated[
    str | None, Option(metavar="NAME", help="The sheet's column of classes, if it has several.")
]
IdColumn = Annotated[
    str | None, Option(metavar="NAME", help="The column of names, if it is not the first.")
]
GroupColumn = Annotated[
    str | None,
    Option(metavar="NAME", help="The sheet's column of patients or pairs, kept together in folds."),
]
SkipUnlabelled = Annotated[
    bool, Option("--skip-unlabelled", help="Leave out samples that are not in the sheet.")
]
MatchCase = Annotated[
    bool, Option("--match-case", help="Keep values apart that differ only in letter case.")
]
Missing = Annotated[
    list[str] | None,
    Option(metavar="VALUE", help="A value that means unknown, besides a blank. Can be repeated."),
]
Ignore = Annotated[
    list[str] | None,
    Option(metavar="NAME", help="A part of the table to leave out, by name. Can be repeated."),
]
Sheet = Annotated[str | None, Option(metavar="NAME", help="The workbook's sheet with the table.")]
LabelsSheet = Annotated[
    str | None, Option(metavar="NAME", help="The workbook's sheet with the labels.")
]
Layer = Annotated[str | None, Option(metavar="NAME", help="The AnnData layer with raw counts.")]
Strand = Annotated[
    Literal["unstranded", "forward", "reverse"] | None,
    Option(help="The column of STAR or GDC files to read; unstranded, or as in the fit."),
]
Decimal = Annotated[
    Literal[".", ","] | None, Option(help="The decimal mark, where 1.234 could mean either.")
]
SumDuplicates = Annotated[
    bool, Option("--sum-duplicates", help="Add up rows that name the same gene.")
]
Estimated = Annotated[
    bool, Option("--estimated", help="The fractions are expected counts, though they look scaled.")
]


def parse_genes(text: str) -> str | int | list[str]:
    if text in ("auto", "all"):
        return text
    if text.isdecimal():
        return int(text)
    return [name.strip() for name in text.split(",") if name.strip()]


def parse_class_prior(text: str | None) -> dict[str, float] | None:
    if text is None:
        return None
    try:
        pairs = (pair.rsplit("=", 1) for pair in text.split(","))
        return {name.strip(): float(share) for name, share in pairs}
    except ValueError as error:
        raise InputError(f"--class-prior must look like A=0.7,B=0.3, not {text!r}.") from error
