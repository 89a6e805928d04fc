"""Where a table lies in a file that someone has laid out: its separator, margin and titles."""

import re
from collections import Counter

from tallymc.io.headings import Row, is_corner, is_number

# How many rows are looked at to tell the layout.
HEAD_ROWS = 40
# Spaces and bars also occur within names, so they need better evidence.
SEPARATOR_WEIGHTS = {"\t": 1.0, ",": 1.0, ";": 1.0, " ": 0.5, "|": 0.5}


def find_separator(lines: list[bytes]) -> str:
    """The separator that splits the most lines into the same number of cells."""
    scores = {}
    for separator, weight in SEPARATOR_WEIGHTS.items():
        # Quoted text is blanked, since a quote opens a cell only after the right separator.
        bare = (re.sub(rb'"[^"]*"', b"_", line).strip(b" ") for line in lines)
        if separator == " ":
            bare = (re.sub(rb" +", b" ", line) for line in bare)
        marks = Counter(filter(None, (line.count(separator.encode()) for line in bare)))
        if marks:
            usual, times = marks.most_common(1)[0]
            scores[separator] = (weight * (times + marks.total()), separator == "\t", usual)
    return max(scores, key=scores.__getitem__, default=",")


def without_margin(lines: list[bytes], separator: bytes) -> list[bytes]:
    """Drop the empty columns to the left of a table. Its titles may lie within them."""
    if not lines[-1].startswith(separator):
        return lines
    indents = [len(line) - len(line.lstrip(separator)) for line in lines]
    margin = min(indents[min(len(lines), HEAD_ROWS) // 2 :])
    return [line[min(margin, indent) :] for line, indent in zip(lines, indents, strict=True)]


def is_short_header(rows: list[Row]) -> bool:
    """R's write.table leaves out the heading of the row names."""
    header, *below = rows
    longer = sum(last_filled(row) == len(header) + 1 for row in below)
    return all(header) and 2 * longer > len(below)


def count_titles(rows: list[Row], blank_follows: list[bool]) -> int:
    """How many rows stand above the table: titles, export details, names of groups of columns."""
    if is_gct(rows) and len(rows) > 2:
        return 2
    width = sorted(map(last_filled, rows))[len(rows) * 3 // 4]
    start = 0
    for i, row in enumerate(rows[:-1]):
        filled, following = _filled(row), rows[i + 1]
        sparse = filled <= width / 2 and (width > 2 or bool(row[0]))
        grouping = not row[0] and len(set(row)) <= filled
        detail = filled == 2 and row[0].endswith(":")
        if not (sparse or grouping or detail):
            break
        is_short = width == 2 and len(row) == 1
        if (
            (sparse and blank_follows[i])
            or (len(row) <= 2 and len(row) < width - 1)
            or (is_corner(following[0]) and _filled(following) >= width - 1)
            or (not is_short and _looks_like_header(following, rows[i + 2 :], width))
        ):
            start = i + 1
    return start


def is_gct(rows: list[Row]) -> bool:
    """GCT files open with a version and a line of dimensions."""
    return len(rows) > 1 and rows[0][0] in ("#1.2", "#1.3")


def last_filled(row: Row) -> int:
    return next((len(row) - i for i, cell in enumerate(reversed(row)) if cell), 0)


def _filled(row: Row) -> int:
    return len(row) - row.count("")


def _looks_like_header(row: Row, below: list[Row], width: int) -> bool:
    """Whether a row is full of distinct words that do not recur below."""
    headings = set(filter(None, row))
    return (
        len(headings) == last_filled(row) - (not row[0]) >= max(2, width - 1)
        and not any(map(is_number, headings))
        and not any(cell in headings for other in below for cell in other)
    )
