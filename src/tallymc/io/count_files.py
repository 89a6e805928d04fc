"""One file of counts, with its layout told and its annotation set aside."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from tallymc.errors import InputError, name_some
from tallymc.io import layouts
from tallymc.io.files import FilePath
from tallymc.io.headings import UNNAMED, find_columns, is_corner, is_number
from tallymc.io.layouts import Layout, Strand
from tallymc.io.numbers import RAW_COUNTS, parse_numbers
from tallymc.io.outline import is_gct
from tallymc.io.tables import Table, open_table
from tallymc.io.text import keyword


@dataclass
class Numbers:
    """Numbers laid out as in their file, not yet known to be counts.

    Attributes
    ----------
    one_sample : the file holds one sample and does not name it.
    estimated : the tool is known to write fractional counts.
    """

    values: pd.DataFrame
    notes: list[str] = field(default_factory=list)
    one_sample: bool = False
    estimated: bool = False


def read_count_file(
    path: FilePath,
    *,
    expected: Collection[str],
    ignore: Collection[str],
    strand: Strand,
    sheet: str | None,
    decimal: str | None,
    encoding: str | None,
) -> Numbers:
    """Read a table or a tool's file for one sample. `expected` names are never set aside."""
    table = open_table(path, sheet, encoding)
    layout, header = _tell_layout(table)
    has_header = header == table.first_row
    notes = table.notes
    if layout:
        counted = layout.counts[layouts.STRANDS.index(strand) if len(layout.counts) > 1 else 0]
        name_column, *columns = find_columns(header, [layout.gene, counted], path)
        notes.append(f"Read the {counted!r} column of {layout.tool} output.")
    else:
        name_column = table.name_column
        columns, aside = _count_columns(table, name_column, expected, ignore)
        if aside:
            notes.append(f"Set aside columns that hold no counts: {name_some(aside, 10)}.")

    cells = table.cells(header=has_header, dtype={name_column: object})
    written = table.row_names(cells[name_column], header=has_header)
    names = pd.Index(written, dtype=str)
    columns = [i for i in columns if header[i] or not _is_blank(table, cells, i)]
    if is_gct(table.titles):
        _check_gct_size(table, len(names), len(columns))
    if not columns:
        raise InputError(f"{path} has no column of counts.")
    summaries = set(filter(layouts.SUMMARY.fullmatch, written)).difference(expected)
    keep = ~names.isin(summaries.union(ignore))
    if not keep.any():
        raise InputError(f"{path} has summary rows but no genes.")
    if not keep.all():
        notes.append(f"Set aside rows that are not genes: {name_some(names[~keep], 10)}.")

    def select(cells: pd.DataFrame) -> pd.DataFrame:
        chosen = cells[columns].set_axis(names).set_axis([header[i] for i in columns], axis=1)
        return chosen if keep.all() else chosen[keep]

    values = select(cells)
    estimated = layout is not None and layout.estimated
    if estimated and table.separator != ";":
        decimal = decimal or "."
    if _needs_closer_look(values, decimal):
        text = select(table.cells(header=has_header, dtype=object))
        values, more = parse_numbers(text, path, decimal, comma_separated=table.separator == ",")
        notes += more
    unnamed = len(columns) == 1 and layouts.ONE_SAMPLE.fullmatch(keyword(values.columns[0]))
    return Numbers(values, notes, bool(layout or unnamed), estimated)


def find_sample_files(folder: Path) -> tuple[list[Path], list[str]]:
    """The files of counts in a folder, down to two levels below it; and a note on the rest."""
    found = sorted(
        path
        for pattern in ("*", "*/*", "*/*/*")
        for path in folder.glob(pattern)
        if path.is_file()
        and not any(part.startswith((".", "~$")) for part in path.relative_to(folder).parts)
    )
    patterns = [pattern for layout in layouts.LAYOUTS for pattern in layout.files]
    for pattern in [*patterns, "*.mtx", "*.mtx.gz"]:
        if files := [path for path in found if path.match(pattern)]:
            return files, [f"Read the {len(files):,} files named {pattern}."]
    files = [path for path in found if not layouts.NOT_COUNTS.search(path.name)]
    if not files:
        raise InputError(f"{folder} holds no files of counts.")
    others = [path.name for path in found if layouts.NOT_COUNTS.search(path.name)]
    return files, [f"Passed over {name_some(others)} in the folder."] if others else []


def _tell_layout(table: Table) -> tuple[Layout | None, list[str]]:
    """The tool's layout if the file has one, and a heading for each column."""
    first = table.first_row
    keywords = set(map(keyword, first))
    for layout in layouts.LAYOUTS:
        if layout.matches(keywords):
            return layout, first
    last = table.head[-1]
    numeric = [i for i in range(1, table.width) if is_number(last[i])]
    starts_with_counts = numeric and all(is_number(first[i]) for i in numeric)
    if is_corner(first[0]) or UNNAMED.fullmatch(first[0]) or not starts_with_counts:
        return None, first
    unnamed = [""] * table.width
    if first[0] == "N_unmapped" and numeric == [1, 2, 3]:
        return layouts.STAR, ["gene", *layouts.STRANDS, *unnamed[4:]]
    if len(numeric) == 1:
        unnamed[0], unnamed[numeric[0]] = "gene", "count"
        return layouts.HTSEQ, unnamed
    raise InputError(
        f"{table.path} seems to have no header: it starts with {name_some(first, 4)}. Add a row "
        "of sample names, or, if these numbers are the names, head the first column 'gene'."
    )


def _count_columns(
    table: Table, name_column: int, expected: Collection[str], ignore: Collection[str]
) -> tuple[list[int], list[str]]:
    """The positions of the columns of counts, and the headings of those set aside."""
    header = table.first_row
    corner = header[name_column]
    named = is_corner(corner) or UNNAMED.fullmatch(corner) or keyword(corner).endswith("id")
    names = [row[name_column] for row in table.head[1:]]
    if names and not named and all(map(is_number, names)) and set(names).isdisjoint(expected):
        raise InputError(
            f"{table.path} has no column of names: {corner!r} holds numbers. "
            "If these are the names, head the column 'gene' or 'id'."
        )
    columns, aside = [], []
    for i, heading in enumerate(header):
        if i == name_column or (i == 0 and UNNAMED.fullmatch(heading)):
            continue
        known = layouts.ANNOTATION.fullmatch(keyword(heading)) or layouts.SUMMARY.fullmatch(heading)
        scaled = layouts.SCALED.fullmatch(heading) and any("." in row[i] for row in table.head[1:])
        if heading in ignore or ((known or scaled) and heading not in expected):
            aside.append(heading)
        else:
            columns.append(i)
    if all(layouts.SCALED.fullmatch(header[i]) and header[i] not in expected for i in columns) and (
        found := list(filter(layouts.SCALED.fullmatch, header))
    ):
        raise InputError(f"{table.path} holds scaled values: {name_some(found)}. {RAW_COUNTS}")
    return columns, aside


def _is_blank(table: Table, cells: pd.DataFrame, column: int) -> bool:
    """A column with no heading must be empty."""
    if cells[column].astype(str).str.strip().ne("").any():
        raise InputError(f"{table.path}: column {column + 1} has values but no heading.")
    return True


def _needs_closer_look(values: pd.DataFrame, decimal: str | None) -> bool:
    """Whether some cell is not a plain number, or a point might be grouping thousands."""
    kinds = {dtype.kind for dtype in values.dtypes}
    if kinds == {"i"}:
        return False
    if not kinds <= {"i", "f"} or decimal == ",":
        return True
    return decimal is None and values.max(axis=None) < 1000


def _check_gct_size(table: Table, genes: int, samples: int) -> None:
    stated = table.titles[1][:2]
    if stated != [str(genes), str(samples)]:
        raise InputError(
            f"{table.path} announces {' by '.join(stated)} counts but holds {genes} by {samples}. "
            "Is it cut off? If it was edited, correct its second line."
        )
