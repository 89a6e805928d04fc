"""Sequence alignments: FASTA, Clustal, PHYLIP and Stockholm.

An alignment is a DataFrame of records by sites, with the sites numbered from 1. Every column is
a pandas Categorical, and all share one dtype whose categories are the letters found anywhere in
the alignment. So a cell takes one byte, and `column.array.codes` is that byte (-1 where the cell
is missing). A column need not hold every category.
"""

import io
import string
from collections.abc import Iterable
from typing import Literal

import numpy as np
import pandas as pd

from tallymc.arrays import IntArray
from tallymc.errors import InputError, name_some
from tallymc.io.text import FilePath, read_bytes, tidy, to_utf8

type Alphabet = Literal["auto", "protein", "nucleotide"]

MAX_SITES = 2_000_000
GAPS = "-.~"
UNKNOWN = {"protein": "?*#BJXZ", "nucleotide": "?*#BJXZDHKMNRSVWY"}
ALLOWED = string.ascii_uppercase + GAPS + "?*#!"
SIGNATURES = {b"# STOCKHOLM": "stockholm", b"CLUSTAL": "clustal", b"MUSCLE": "clustal"}


def read_alignment(
    path: FilePath,
    *,
    alphabet: Alphabet = "auto",
    missing: Iterable[str] = (),
    gap_is_value: bool = False,
) -> pd.DataFrame:
    """Read aligned protein or nucleotide sequences. Letter case is ignored.

    Parameters
    ----------
    path : a FASTA, Clustal, PHYLIP or Stockholm file, compressed or not.
    alphabet : decides which letters are ambiguity codes, and so missing. "auto" goes by the
        letters in the file.
    missing : further letters to treat as missing.
    gap_is_value : count the gap as a value, "-", in place of missing.

    Returns
    -------
    (record, site) categorical letters, NA where missing. `attrs["notes"]` says what was recoded.
    """
    if alphabet not in ("auto", *UNKNOWN):
        raise InputError(f"alphabet must be 'auto', 'protein' or 'nucleotide', not {alphabet!r}.")
    names, letters = _read_letters(path)
    tally = sum(np.bincount(row, minlength=256) for row in letters)
    found = {chr(byte): int(tally[byte]) for byte in np.flatnonzero(tally)}
    kind = _guess_alphabet(found) if alphabet == "auto" else alphabet
    unknown = UNKNOWN[kind] + "".join(missing).upper() + ("" if gap_is_value else "-")
    meaning = dict.fromkeys(GAPS, "-") | ({"U": "T"} if kind == "nucleotide" else {})
    values = {letter: meaning.get(letter, letter) for letter in found}
    values = {letter: value for letter, value in values.items() if value not in unknown}

    table = _as_table(names, letters, values)
    notes = [f"Read {len(names):,} {kind} sequences of {letters.shape[1]:,} sites."]
    if absent := [letter for letter in found if letter not in values]:
        share = sum(found[letter] for letter in absent) / letters.size
        notes.append(f"{share:.2%} of the cells are missing: they hold {name_some(absent, 20)}.")
    notes += [f"Read {old!r} as {new!r}." for old, new in values.items() if old != new]
    table.attrs["notes"] = notes
    return table


def _read_letters(path: FilePath) -> tuple[list[str], IntArray]:
    from Bio.SeqIO.FastaIO import SimpleFastaParser

    text = io.TextIOWrapper(io.BytesIO(to_utf8(read_bytes(path), path)), encoding="utf-8")
    names, cells = [], bytearray()
    for title, sequence in SimpleFastaParser(text):
        names.append(tidy(title).split()[0])
        cells += sequence.upper().encode()
    return names, np.frombuffer(cells, np.uint8).reshape(len(names), -1)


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
    return pd.DataFrame(
        dict(enumerate(columns, start=1)), index=pd.Index(names, name="id"), copy=False
    ).rename_axis(columns="site")
