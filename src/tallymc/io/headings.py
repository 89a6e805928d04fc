"""What the cells of a header say: where the names are, and which column is meant."""

import re
from collections.abc import Iterable, Sequence

from tallymc.errors import InputError, name_some
from tallymc.io.text import keyword

type Row = list[str]

NUMBER = re.compile(r"[-+]?\d[\d.,]*([eE][-+]?\d+)?")
# What R and pandas call a column of row names that had no heading.
UNNAMED = re.compile(r"|X|V1|\.\.\.1|Unnamed: 0|index|[Rr]ow\.?names?|#")
# Headings of a column of names, as keywords, the most telling first.
NAME_HEADINGS = [
    re.compile(r"(sample|gene|feature|target|transcript)s?(ids?)?|ids?"),
    re.compile(
        r"(name|symbol|genesymbol|sample|gene|feature|transcript|"
        r"ensembl|ensemblgene|entrez|entrezgene|mirna|otu|probe|run|file"
        r"|library|patient|subject|specimen|barcode|accession|strain|isolate|row|record|sequence"
        r"|tracking)(ids?|names?)?"
    ),
]


def find_name_column(header: Row, below: list[Row]) -> int:
    """Which column names the rows: the first, unless the header points to another."""
    if UNNAMED.fullmatch(header[0]):
        firsts = [row[0] for row in below]
        counting = [[str(start + n) for n in range(len(below))] for start in (0, 1)]
        next_is_name = _is_name_heading(header[1]) or (
            len({row[1] for row in below if not is_number(row[1])}) == len(below)
            and len(header) > 2
        )
        return int(firsts in counting and next_is_name)
    keywords = list(map(keyword, header))
    known = [i for rank in NAME_HEADINGS for i, k in enumerate(keywords) if rank.fullmatch(k)]
    distinct = len({row[0] for row in below}) == len(below)
    if distinct and (0 in known or not any(is_number(row[0]) for row in below)):
        return 0
    return known[0] if known else 0


def find_columns(header: Sequence[str], wanted: Iterable[str], source: object) -> list[int]:
    """Where the named columns are. Letter case and punctuation matter only to break a tie."""
    positions = []
    for name in wanted:
        found = [i for i, heading in enumerate(header) if heading == name]
        found = found or [i for i, other in enumerate(header) if keyword(other) == keyword(name)]
        if len(found) != 1:
            raise InputError(
                f"{source} has {'more than one' if found else 'no'} column {name!r}. "
                f"Its columns are {name_some(filter(None, header), 20)}."
            )
        positions += found
    return positions


def is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell))


def is_corner(cell: str) -> bool:
    """Whether a cell can only be the corner of a header, and not the name of a row."""
    return cell in ("", "Unnamed: 0") or _is_name_heading(cell)


def _is_name_heading(cell: str) -> bool:
    """Whether a cell is a usual heading for a column of names, such as "Gene ID"."""
    return any(rank.fullmatch(keyword(cell)) for rank in NAME_HEADINGS)
