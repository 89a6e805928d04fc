"""Sequence alignments: FASTA, Clustal, PHYLIP and Stockholm.

An alignment is a DataFrame of records by sites, with the sites numbered from 1. Every column is
a pandas Categorical, and all share one dtype whose categories are the letters found anywhere in
the alignment. So a cell takes one byte, and `column.array.codes` is that byte (-1 where the cell
is missing). A column need not hold every category.
"""

import io
import re
import string
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Literal

import numpy as np
import pandas as pd

from tallymc.arrays import IntArray
from tallymc.errors import InputError, counted, name_some, one_of
from tallymc.io.excel import WORKBOOK_STARTS
from tallymc.io.files import FilePath, check_size, read_bytes, to_utf8
from tallymc.io.text import check_unique, tidy

type Alphabet = Literal["auto", "protein", "nucleotide"]

GAPS = "-.~"
UNKNOWN = {"protein": "?*#BJXZ", "nucleotide": "?*#BJXZDHKMNRSVWY"}
ALLOWED = string.ascii_uppercase + GAPS + "?*#"
# How each format opens. FASTA may have a few lines of comment or title first.
FORMATS = {
    "stockholm": rb"\s*# STOCKHOLM",
    "clustal": rb"\s*(CLUSTAL|MUSCLE|PROBCONS|MSAPROBS|Kalign) ",
    "phylip": rb"\s*\d{1,9} +\d{1,9}[ \t]*[\r\n]",
    "fasta": rb"(?:\s*+[;#][^\r\n]*+)*+(?:\s*+[^>\s][^\r\n]*+){0,3}+\s*+>",
}


def read_alignment(
    path: FilePath,
    *,
    alphabet: Alphabet = "auto",
    missing: Iterable[str] = (),
    gap_is_value: bool = False,
    encoding: str | None = None,
) -> pd.DataFrame:
    """Read aligned protein or nucleotide sequences. Letter case is ignored.

    Parameters
    ----------
    path : a FASTA, Clustal, PHYLIP or Stockholm file, compressed or not.
    alphabet : decides which letters are ambiguity codes, and so missing. "auto" goes by the
        letters in the file.
    missing : further letters to treat as missing.
    gap_is_value : count the gap as a value, "-", in place of missing.
    encoding : the code page of a text file that is not in UTF-8 or UTF-16; by default "cp1252".

    Returns
    -------
    (record, site) categorical letters, NA where missing. `attrs["notes"]` says what was recoded.
    """
    one_of("alphabet", alphabet, ("auto", *UNKNOWN))
    names, letters = _stack(_read_records(path, encoding), path)
    recoded = _expand_dots(letters)
    tally = np.zeros(256, int)
    for row in letters:
        tally += np.bincount(row, minlength=256)
    found = {chr(byte): int(tally[byte]) for byte in np.flatnonzero(tally)}
    kind = _guess_alphabet(found) if alphabet == "auto" else alphabet
    unknown = UNKNOWN[kind] + "".join(missing).upper() + ("" if gap_is_value else "-")
    meaning = dict.fromkeys(GAPS, "-") | ({"U": "T"} if kind == "nucleotide" else {})
    values = {letter: meaning.get(letter, letter) for letter in found}
    values = {letter: value for letter, value in values.items() if value not in unknown}

    table = _as_table(names, letters, values)
    size = f"Read {counted(len(names), f'{kind} sequence')} of {counted(table.shape[1], 'site')}."
    notes = [size, *recoded]
    if absent := [letter for letter in found if letter not in values]:
        share = sum(found[letter] for letter in absent) / letters.size
        notes.append(f"{share:.2%} of the cells are missing: they hold {name_some(absent, 20)}.")
    notes += [f"Read {old!r} as {new!r}." for old, new in values.items() if old != new]
    table.attrs["notes"] = notes
    return table


def is_alignment(path: FilePath, encoding: str | None = None) -> bool:
    """Whether a file opens as an alignment does, and not as a table."""
    content = read_bytes(path)
    if content.startswith(WORKBOOK_STARTS):
        return False
    return _tell_format(to_utf8(content, path, encoding)) is not None


def _tell_format(text: bytes) -> str | None:
    return next((name for name, start in FORMATS.items() if re.match(start, text)), None)


def _read_records(path: FilePath, encoding: str | None) -> Iterator[tuple[str, str]]:
    """Each record's title and sequence."""
    from Bio.SeqIO.FastaIO import SimpleFastaParser

    content = to_utf8(read_bytes(path), path, encoding)
    form = _tell_format(content)
    if form is None:
        raise InputError(
            f"{path} is not a FASTA, Clustal, PHYLIP or Stockholm alignment: it has no record."
        )
    lines = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8")
    if form != "fasta":
        return _read_blocks(lines.read().strip() + "\n", form, path)
    return SimpleFastaParser(line for line in map(str.strip, lines) if line and line[0] != ";")


def _read_blocks(text: str, form: str, path: FilePath) -> Iterator[tuple[str, str]]:
    from Bio import AlignIO

    if text.count("\n") == 1:  # The Clustal parser would wait for a record for ever.
        raise InputError(f"{path} has no record.")
    # PHYLIP's dialects differ in where a name ends, and only the stated length tells them apart.
    dialects = ["phylip-relaxed", "phylip", "phylip-sequential"] if form == "phylip" else [form]
    reason = "its sequences do not have the stated length"
    for dialect in dialects:
        try:
            alignment = AlignIO.read(io.StringIO(text), dialect)
        except (ValueError, AssertionError, IndexError, KeyError) as error:
            reason = str(error)[:200] or "a line is out of place"
            continue
        if form != "phylip" or alignment.get_alignment_length() == int(text.split(None, 2)[1]):
            return ((record.id, str(record.seq)) for record in alignment)
    raise InputError(f"{path} is not a sound {form.capitalize()} alignment: {reason}")


def _stack(records: Iterable[tuple[str, str]], path: FilePath) -> tuple[list[str], IntArray]:
    """The names, and the (record, site) upper-case letters as bytes."""
    titles, lengths, cells = [], [], bytearray()
    for title, sequence in records:
        titles.append(tidy(title))
        letters = "".join(sequence.split()).encode().upper()
        if not titles[-1]:
            raise InputError(f"{path}: record {len(titles)} has no name.")
        if letters.translate(None, ALLOWED.encode()):
            site, letter = next((i, c) for i, c in enumerate(letters.decode()) if c not in ALLOWED)
            raise InputError(f"{path}: record {title!r} has {letter!r} at site {site + 1}.")
        if not letters:
            raise InputError(f"{path}: record {title!r} is empty.")
        check_size(len(titles), len(letters), path)
        lengths.append(len(letters))
        cells += letters
    if not titles:
        raise InputError(f"{path} has no record.")
    sites = Counter(lengths).most_common(1)[0][0]
    if odd := [i for i, length in enumerate(lengths) if length != sites]:
        raise InputError(
            f"{path} is not aligned: record {titles[odd[0]]!r} has {lengths[odd[0]]:,} sites where "
            f"{titles[lengths.index(sites)]!r} has {sites:,}. Align the sequences first."
        )
    names = [_name_in(title) for title in titles]
    names = names if len(set(names)) == len(names) else titles
    check_unique(names, "record", path)
    return names, np.frombuffer(cells, np.uint8).reshape(len(names), sites)


def _name_in(title: str) -> str:
    """The first word, unless the space lies within a name such as "A/Hong Kong/1/68"."""
    word, _, rest = title.partition(" ")
    return title if any(mark in word and mark in rest for mark in "|/") else word


def _expand_dots(letters: IntArray) -> list[str]:
    """Alignment editors can write a dot for "as in the first record". Elsewhere it is a gap."""
    first, dot = letters[0], ord(".")
    if dot in first or 2 * sum(np.count_nonzero(row == dot) for row in letters) <= letters[1:].size:
        return []
    np.copyto(letters, first.copy(), where=letters == dot)
    return ["Read '.' as the letter that the first record has at that site."]


def _guess_alphabet(found: dict[str, int]) -> str:
    letters = sum(n for letter, n in found.items() if letter.isalpha() and letter != "X")
    bases = sum(found.get(base, 0) for base in "ACGTUN")
    # Tables of SNPs hold many ambiguity codes, but none of the letters that only proteins have.
    least = 0.9 if found.keys() & set("EFILPQ") else 0.6
    return "nucleotide" if bases >= least * letters else "protein"


def _as_table(names: list[str], letters: IntArray, values: dict[str, str]) -> pd.DataFrame:
    categories = sorted(set(values.values()))
    code_of_byte = np.full(256, -1, np.int8)
    for letter, value in values.items():
        code_of_byte[ord(letter)] = categories.index(value)
    dtype = pd.CategoricalDtype(pd.Index(categories, dtype=str))
    columns = (
        pd.Categorical.from_codes(code_of_byte[site], dtype=dtype, validate=False)
        for site in letters.T
    )
    table = pd.DataFrame(dict(enumerate(columns, 1)), pd.Index(names, name="id"), copy=False)
    table.columns.name = "site"
    return table
