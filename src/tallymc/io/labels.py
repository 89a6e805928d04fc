"""Sample sheets: each sample's class, and whatever else is known about it."""

import re
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from tallymc.errors import InputError, name_some
from tallymc.io import matrices
from tallymc.io.counts import read_counts
from tallymc.io.files import FilePath, read_lines
from tallymc.io.headings import UNNAMED, find_columns, is_corner, is_number
from tallymc.io.spellings import same_value, unify
from tallymc.io.tables import Table, open_table
from tallymc.io.text import check_unique, keyword, listed

SAMPLE_HEADING = re.compile(r"samples?(ids?|names?)?")
# Headings of the column of classes, as keywords, the most telling first.
LABEL_HEADINGS = [
    re.compile(r"(class)?labels?"),
    re.compile(r"class|cluster"),
    re.compile(
        r"condition|group|diagnosis|phenotype|status|disease|outcome|treatment|(sub|sample)?type"
    ),
]


def read_labels(
    path: FilePath,
    column: str | None = None,
    *,
    id_column: str | None = None,
    sheet: str | None = None,
    missing: Iterable[str] = (),
    match_case: bool = False,
    encoding: str | None = None,
) -> pd.Series:
    """Read each sample's class from a sample sheet.

    Parameters
    ----------
    path : a table (text or Excel), an .h5ad file, or a CLS file. A CLS file names no samples, so
        they are taken from the GCT file of the same name, or else left as positions.
    column : the column of classes. By default the only one, or the one with a heading such as
        "label", "class" or "condition".
    id_column : the column of sample names. By default one headed "sample", or else the first.
    sheet : the sheet of a workbook; by default the first that has a table.
    missing : labels that mean unknown, besides a blank cell.
    match_case : keep labels apart that differ only in letter case.
    encoding : the code page of a text file that is not in UTF-8 or UTF-16; by default "cp1252".

    Returns
    -------
    Text labels by sample, NA where unknown. `attrs["notes"]` says what was merged or skipped.
    """
    notes: list[str] = []
    if Path(path).suffix.lower() == ".cls":
        cells = _read_cls(Path(path), encoding).to_frame("label")
    elif matrices.is_anndata_file(path):
        with matrices.open_anndata(path) as data:
            cells = data.obs.astype("string").fillna("")
    else:
        table = open_table(path, sheet, encoding)
        cells, notes = _by_sample(table, id_column), table.notes
    check_unique(cells.index, "sample", path)
    header = list(cells.columns)
    position = find_columns(header, [column], path)[0] if column else _label_column(header, path)
    if column is None and len(header) > 1:
        notes.append(f"Took the classes from the column {header[position]!r}.")
    values, merged = unify(cells.iloc[:, position], listed(missing), match_case=match_case)
    if values.isna().all():
        raise InputError(f"{path}: the column {header[position]!r} is empty.")
    labels = pd.Series(values, cells.index.rename("sample"), name=header[position] or "label")
    labels = labels.astype(values.categories.dtype)
    labels.attrs["notes"] = notes + merged
    return labels


def _by_sample(table: Table, id_column: str | None) -> pd.DataFrame:
    """The cells of a sample sheet by sample, without its empty columns."""
    table.check_rows(allow_short=True)
    header, has_header = table.first_row, id_column is not None or _has_header(table)
    cells = table.cells(header=has_header, dtype=str)
    if has_header:
        named = [i for i, name in enumerate(header) if SAMPLE_HEADING.fullmatch(keyword(name))]
        named = find_columns(header, [id_column], table.path) if id_column else named
        name_column = named[0] if named else table.name_column
    else:
        header, name_column = [str(i + 1) if table.width > 2 else "" for i in cells], 0
    names = table.row_names(cells[name_column], header=has_header)
    others = [
        i
        for i in cells
        if i != name_column
        and not (i == 0 and UNNAMED.fullmatch(header[0]))
        and (header[i] or cells[i].str.strip().ne("").any())
    ]
    cells = cells[others].set_axis([header[i] for i in others], axis=1)
    return cells.set_axis(pd.Index(names, dtype=str))


def _has_header(table: Table) -> bool:
    """A first row that holds a number, or a label of the rows below, is a sample."""
    corner, second = table.first_row[:2]
    if is_corner(corner):
        return True
    below = set(table.cells(header=False, dtype=str)[1][1:])
    return not (is_number(second) or any(same_value(second, label) for label in below))


def _label_column(header: list[str], path: FilePath) -> int:
    if not header:
        raise InputError(f"{path} has sample names but no column of classes.")
    ranks = [[i for i, h in enumerate(header) if r.fullmatch(keyword(h))] for r in LABEL_HEADINGS]
    found = next(filter(None, ranks), list(range(len(header))))
    if len(found) > 1:
        raise InputError(
            f"{path} has several columns that could hold the classes: "
            f"{name_some((header[i] for i in found), 20)}. Choose one with column=."
        )
    return found[0]


def _read_cls(path: Path, encoding: str | None) -> pd.Series:
    """GenePattern's format: the sizes, "#" and the class names, and a class for each sample."""
    lines = read_lines(path, encoding)
    if len(lines) < 3 or not lines[1].startswith("#"):
        raise InputError(f"{path} is not a CLS file of classes: its second line must start with #.")
    classes, entries = lines[1].lstrip("#").split(), " ".join(lines[2:]).split()
    if lines[0].split()[:2] != [str(len(entries)), str(len(classes))]:
        raise InputError(
            f"{path} announces {lines[0]!r} but lists {len(entries)} samples "
            f"and {len(classes)} classes."
        )
    numbers = [str(i) for i in range(len(classes))]
    # Entries are class names, or numbers from 0, or symbols in the order of their first use.
    codes = next((c for c in (classes, numbers) if set(entries) <= set(c)), dict.fromkeys(entries))
    if len(codes) != len(classes):
        raise InputError(f"{path} names {len(classes)} classes but uses {name_some(codes)}.")
    labels = pd.Series(entries).map(dict(zip(codes, classes, strict=True)))
    partner = path.with_suffix(".gct")
    if not partner.exists():
        return labels
    # Only the names are wanted, so faults in the counts are left to whoever reads those.
    counts = read_counts(partner, sum_duplicates=True, estimated=True, encoding=encoding)
    return name_by_position(labels, counts.index)


def name_by_position(labels: pd.Series, samples: pd.Index) -> pd.Series:
    """Give the labels of a CLS file the names of the samples that they follow."""
    if len(labels) != len(samples):
        raise InputError(f"The CLS file has {len(labels)} labels for {len(samples)} samples.")
    return labels.set_axis(samples)
