"""Tables of categories, and partitions of their rows."""

import re
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from tallymc.errors import InputError, counted, name_some
from tallymc.io.files import FilePath
from tallymc.io.headings import UNNAMED, find_columns, is_corner
from tallymc.io.labels import read_labels
from tallymc.io.outputs import unguard
from tallymc.io.spellings import unify
from tallymc.io.tables import Table, open_table
from tallymc.io.text import check_unique, keyword, listed

MOST_NOTES = 20
REMARKS = re.compile(r"notes?|comments?|remarks?")


def read_categories(
    path: FilePath,
    *,
    header: bool | None = None,
    id_column: str | None = None,
    missing: Iterable[str] = (),
    ignore: Iterable[str] = (),
    sheet: str | None = None,
    match_case: bool = False,
    encoding: str | None = None,
) -> pd.DataFrame:
    """Read a table with a row for each item and a category in each cell.

    Parameters
    ----------
    path : a table (text or Excel), with a header or in Kpax3's layout, which has none.
    header : whether the first row names the columns. By default it does, unless its cells recur
        as values.
    id_column : the column of row names. By default the first, or one headed "id".
    missing : values that mean unknown, besides a blank cell.
    ignore : columns to leave out, such as a known class.
    sheet : the sheet of a workbook; by default the first that has a table.
    match_case : keep values apart that differ only in letter case.
    encoding : the code page of a text file that is not in UTF-8 or UTF-16; by default "cp1252".

    Returns
    -------
    (row, site) categorical text, NA where missing. Without a header, sites are numbered from 1.
    `attrs["notes"]` says what was merged or skipped.
    """
    table = open_table(path, sheet, encoding)
    table.check_rows(allow_short=False)
    if header is None:
        header = id_column is not None or _has_header(table)
    cells = table.cells(header=header, dtype=object)
    headings = table.first_row if header else [str(i) for i in cells]
    name_column = table.name_column if header else 0
    if id_column is not None:
        (name_column,) = find_columns(headings, [id_column], path)
    left_out = {name_column, *find_columns(headings, listed(ignore), path)}
    if name_column and UNNAMED.fullmatch(headings[0]):
        left_out.add(0)

    notes = table.notes
    remarks = [i for i, name in enumerate(headings) if REMARKS.fullmatch(keyword(name))]
    if remarks:
        left_out.update(remarks)
        notes.append(f"Set aside {name_some(headings[i] for i in remarks)}.")
    announced = id_column is not None or (header and is_corner(headings[name_column]))
    if announced or 3 * cells[name_column].nunique() > len(cells):
        names = table.row_names(cells[name_column], header=header)
        check_unique(names, "row", path)
    else:
        names = [str(row + 1) for row in range(len(cells))]
        left_out.remove(name_column)
        notes.append("The first column repeats like a category, so the rows are numbered.")

    sites: list[str | int] = []
    columns, unknown = [], set(listed(missing))
    for i, column in cells.items():
        if i in left_out:
            continue
        values, merged = unify(column, unknown, match_case=match_case)
        if not len(values.categories) and not (headings[i] if header else i < table.width - 1):
            continue
        if not headings[i]:
            raise InputError(f"{path}: column {i + 1} has values but no heading.")
        sites.append(headings[i] if header else len(sites) + 1)
        columns.append(values)
        notes += merged
    if not sites:
        raise InputError(f"{path} has names but no column of categories.")
    check_unique(sites, "column", path)

    by_site = dict(zip(sites, columns, strict=True))
    result = pd.DataFrame(by_site, pd.Index(names, dtype=str, name="id"), copy=False)
    result.columns.name = "site"
    notes += _doubts(result)
    layout = "" if header else ", with no header"
    size = f"Read {counted(len(names), 'row')} and {counted(len(sites), 'column')}{layout}."
    result.attrs["notes"] = [size, *_abridge(list(dict.fromkeys(notes)))]
    return result


def read_partition(path: FilePath, *, encoding: str | None = None) -> pd.Series:
    """Read each row's cluster, from Kpax3's partition file or tallymc's clusters.csv.

    Returns
    -------
    The cluster by row name: integers if the file has only those, and text otherwise.
    """
    clusters = read_labels(path, match_case=True, encoding=encoding)
    if clusters.isna().any():
        raise InputError(
            f"{path} gives no cluster for {name_some(clusters.index[clusters.isna()])}."
        )
    if clusters.str.fullmatch(r"-?[0-9]{1,18}").all():
        clusters = clusters.astype(int)
    return clusters.rename("cluster").rename(index=unguard).rename_axis("id")


def _has_header(table: Table) -> bool:
    first, *below = table.head
    if is_corner(first[0]) or is_corner(first[table.name_column]):
        return True
    headings = [cell for cell in first[1:] if cell]
    values = {cell for row in below for cell in row[1:]}
    recurring = sum(heading in values for heading in headings)
    return 2 * recurring < len(headings) < 2 * len(set(headings))


def _doubts(table: pd.DataFrame) -> Iterator[str]:
    """Notes on columns and rows that were read, but are unlikely to be meant."""
    columns = {site: column.array for site, column in table.items()}
    most = max(20, len(table) / 2)
    if varied := [site for site, values in columns.items() if len(values.categories) > most]:
        yield f"Most rows have a value of their own in {name_some(varied)}: no categories?"
    if len(blank := table.index[np.logical_and.reduce([v.codes < 0 for v in columns.values()])]):
        yield f"These rows have no values at all: {name_some(blank)}."


def _abridge(notes: list[str]) -> list[str]:
    rest = len(notes) - MOST_NOTES
    return notes if rest <= 0 else [*notes[:MOST_NOTES], f"There are {rest:,} more such notes."]
