"""The one table reader, from a text file or workbook to cells.

What the rows and columns mean is left to the readers of counts, labels and categories.
"""

import csv
import io
import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from tallymc.errors import InputError, name_some
from tallymc.io import outline
from tallymc.io.excel import WORKBOOK_STARTS, sheet_as_csv
from tallymc.io.files import FilePath, check_size, read_bytes, to_utf8
from tallymc.io.headings import Row, find_name_column
from tallymc.io.text import tidy

# Blank lines; and comments, code fences and Excel's line that names the separator.
SKIPPED = re.compile(rb'(?:[\s,;|"]|\xc2\xa0)*+$|\s*+(?P<comment>#[ #!]|```|"?sep=.[\s,;"]*$)')


@dataclass
class Table:
    """The lines of a table, from its header or first row on.

    Attributes
    ----------
    lines, line_numbers : the lines that are neither blank nor comments, and where they stood.
    head : the first rows, tidied and padded to one length.
    width : the number of cells in the first row.
    titles : the rows above the table.
    """

    path: FilePath
    separator: str
    lines: list[bytes]
    line_numbers: list[int]
    head: list[Row]
    width: int
    titles: list[Row]
    notes: list[str]

    @property
    def first_row(self) -> Row:
        return self.head[0][: self.width]

    @property
    def name_column(self) -> int:
        return find_name_column(self.first_row, self.head[1:])

    def cells(self, *, header: bool, dtype: Any) -> pd.DataFrame:
        """The rows below any header, with columns numbered from 0. No text stands for missing."""
        rows = self.lines[self._lines_of_first_row() if header else 0 :]
        if not rows:
            raise InputError(f"{self.path} has a header but no rows below it.")
        separator = self.separator.encode()
        # A stand-in header fixes the width, whatever the first row holds.
        text = b"\n".join([separator.join([b"_"] * self.width), *rows])
        separators = np.count_nonzero(np.frombuffer(text, np.uint8) == ord(separator))
        if separators != (len(rows) + 1) * (self.width - 1):
            self.check_rows(allow_short=True)
        try:
            # A column of mixed types holds a bad cell, which the caller then names.
            with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
                cells = pd.read_csv(
                    io.BytesIO(text),
                    sep=self.separator,
                    header=0,
                    names=range(self.width),
                    usecols=range(self.width),
                    index_col=False,
                    dtype=dtype,
                    na_filter=False,
                    skipinitialspace=b" " in text,  # It costs half as much time again.
                )
        except (pd.errors.ParserError, OverflowError) as error:
            reason = "a quote is never closed" if "EOF" in str(error) else str(error).strip()
            raise InputError(f"{self.path} cannot be read as a table: {reason}.") from error
        if len(cells) < len(rows) and all(row.count(separator) >= self.width - 1 for row in rows):
            raise InputError(f"{self.path} has a stray quote that joins several rows into one.")
        return cells

    def check_rows(self, *, allow_short: bool) -> None:
        """Refuse the first row that has more cells than the first row, or fewer."""
        rows = _split(self.lines, self.separator)
        needed, start = 0 if allow_short else outline.last_filled(self.first_row), 0
        try:
            for row in rows:
                if any(map(str.strip, row[self.width :])) or (start and len(row) < needed):
                    raise InputError(
                        f"{self.path}, line {self.line_numbers[start]} ({row[0][:50]!r}), has "
                        f"{len(row)} cells where the first row has {self.width}."
                    )
                start = rows.line_num
        except csv.Error as error:
            line = self.line_numbers[start]
            raise InputError(f"{self.path}, line {line}: a quote is never closed.") from error

    def row_names(self, column: pd.Series, *, header: bool) -> list[str]:
        """The cells of a column as names, none of them blank."""
        names = list(map(tidy, column.tolist()))
        if "" in names:
            line = self.line_numbers[names.index("") + header]
            raise InputError(f"{self.path}, line {line}: the row has no name.")
        return names

    def _lines_of_first_row(self) -> int:
        rows = _split(self.lines, self.separator)
        next(rows)
        return rows.line_num


def open_table(path: FilePath, sheet: str | None, encoding: str | None) -> Table:
    """Find the table in a text file or workbook."""
    content, notes = read_bytes(path), list[str]()
    if from_workbook := content.startswith(WORKBOOK_STARTS):
        content, notes = sheet_as_csv(content, path, sheet)
    else:
        content = to_utf8(content, path, encoding)
    lines = content.splitlines() if b"\r" in content else content.split(b"\n")  # Four times faster.
    del content
    skipped = {n: found for n, found in enumerate(map(SKIPPED.match, lines), 1) if found}
    blank = {n for n, found in skipped.items() if not found["comment"]}
    numbers = [n for n in range(1, len(lines) + 1) if n not in skipped]
    lines = [lines[number - 1] for number in numbers]
    if not lines:
        raise InputError(f"{path} is empty.")
    if within := [n for n in skipped if numbers[0] < n < numbers[-1] and n not in blank]:
        notes.append(f"Skipped comments within the table, on line {name_some(within)}.")

    separator = "," if from_workbook else outline.find_separator(lines[: outline.HEAD_ROWS])
    if separator == " ":
        lines = [line.strip() for line in lines]
    lines = outline.without_margin(lines, separator.encode())
    rows, ends = _first_rows(lines, separator, path)
    start = outline.count_titles(rows, [numbers[end - 1] + 1 in blank for end in ends[1:]])
    titles, head = rows[:start], rows[start:]
    if titles and not outline.is_gct(titles):
        texts = [" ".join(filter(None, row))[:60] for row in titles]
        notes.append(f"Skipped what stands above the table: {name_some(texts)}.")
    if outline.is_short_header(head):
        head[0].insert(0, "")
    width, longest = len(head[0]), max(map(len, head))
    if width < 2:
        raise InputError(f"{path} has one column, where names and values are needed.")
    check_size(len(lines), longest, path)
    head = [row + [""] * (longest - len(row)) for row in head]
    first = ends[start]
    return Table(path, separator, lines[first:], numbers[first:], head, width, titles, notes)


def _first_rows(lines: list[bytes], separator: str, path: FilePath) -> tuple[list[Row], list[int]]:
    """The rows that show the layout, and the line on which each ends, after a first 0."""
    reader, rows, ends = _split(lines, separator), [], [0]
    try:
        for row in islice(reader, outline.HEAD_ROWS):
            rows.append(list(map(tidy, row)))
            ends.append(reader.line_num)
    except csv.Error as error:
        raise InputError(f"{path} is not a table, or has a quote that is never closed.") from error
    return rows, ends


def _split(lines: Iterable[bytes], separator: str) -> Any:
    text: Iterator[str] = (line.decode() + "\n" for line in lines)
    return csv.reader(text, delimiter=separator, skipinitialspace=True)
