"""Sequence alignments: FASTA, A3M, Clustal, PHYLIP, NEXUS, MSF and Stockholm.

An alignment is a DataFrame of records by sites, with the sites numbered from 1. Every column is
a pandas Categorical, and all share one dtype whose categories are the letters found anywhere in
the alignment. So a cell takes one byte, and `column.array.codes` is that byte (-1 where the cell
is missing). A column need not hold every category.
"""

import gc
import io
import re
import string
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from tallymc.arrays import IntArray
from tallymc.errors import InputError, counted, name_some, one_of
from tallymc.io.files import FilePath, check_size, read_bytes, to_utf8
from tallymc.io.reference import Reference, locate, own_positions, read_genes, site_names
from tallymc.io.tables import WORKBOOK_STARTS
from tallymc.io.text import check_unique, tidy

type Alphabet = Literal["auto", "protein", "nucleotide"]
# A title and a sequence.
type Record = tuple[str, str]

GAPS = "-.~"
UNKNOWN = {"protein": "?*#BJXZ", "nucleotide": "?*#BJXZDHKMNRSVWY"}
ALLOWED = string.ascii_uppercase + GAPS + "?*#"
UPPER_CASE = bytes(range(256)).upper()
# How each format opens. FASTA may have a few lines of comment or title first.
FORMATS = {
    "Stockholm": rb"\s*# STOCKHOLM",
    "Clustal": rb"\s*(CLUSTAL\w*|MUSCLE|PROBCONS|MSAPROBS|Kalign|Biopython)(?![\w,;\t])",
    "NEXUS": rb"(?i)\s*#NEXUS",
    "MSF": rb"\s*(!![AN]A_MULTIPLE_ALIGNMENT|PileUp)",
    "PHYLIP": rb"\s*\d{1,9}[ \t]+\d{1,9}([ \t]+[ISis])?[ \t]*[\r\n]",
    "FASTA": rb"(?:\s*+[;#][^\r\n]*+)*+(?:\s*+[^>\s][^\r\n]*+){0,3}+\s*+>",
}
# A file with such a name, or that opens as MEGA or MAF does, is never taken for a table.
SUFFIXES = {".fasta", ".fas", ".fa", ".fna", ".faa", ".afa", ".aln", ".phy", ".phylip", ".nex"}
OTHER_FORMATS = rb"(?i)\s*(#mega|##maf)"
# A name in PHYLIP ends at a space, after ten characters, or (in PAML) at two spaces or a tab.
PHYLIP_NAMES = [re.compile(p) for p in (r"\s*(\S+)", r"(.{1,10})", r"\s*(\S.*?)(  |\t|$)")]


def read_alignment(
    path: FilePath,
    *,
    reference: FilePath | Reference | None = None,
    annotation: FilePath | None = None,
    alphabet: Alphabet = "auto",
    missing: Iterable[str] = (),
    gap_is_value: bool = False,
    encoding: str | None = None,
) -> pd.DataFrame:
    """Read aligned protein or nucleotide sequences. Letter case is ignored.

    Parameters
    ----------
    path : path
        A FASTA, A3M, Clustal, PHYLIP, NEXUS, MSF or Stockholm file, compressed or not.
    reference : str or path, optional
        The name of a record, or a FASTA file of one sequence, by which to number the sites, so
        that markers can be named as in "K145N". A site that it lacks is named "145+1".
    annotation : path, optional
        A GFF3 file of the reference's coding regions, so that markers of a nucleotide alignment
        are also translated, as in "G:K145N". The table still holds nucleotides.
    alphabet : {"auto", "protein", "nucleotide"}, default "auto"
        Decides which letters are ambiguity codes, and so missing. "auto" goes by the letters.
    missing : iterable of str, optional
        Further letters to treat as missing.
    gap_is_value : bool, default False
        Count the gap as a value, "-", in place of missing.
    encoding : str, optional
        The code page of a text file that is not in UTF-8 or UTF-16; by default "cp1252".

    Returns
    -------
    DataFrame of shape (n_records, n_sites)
        Categorical letters, NA where missing. `attrs["notes"]` says what was recoded, and
        `attrs["reference"]` holds any reference and its genes, as JSON.

    See Also
    --------
    read_categories : Tables of categories, and genotypes.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import tallymc as tm
    >>> path = pathlib.Path(tempfile.mkdtemp(), "aligned.fasta")
    >>> _ = path.write_text(">first\\nMK-L\\n>second\\nMNEL\\n")
    >>> tm.read_alignment(path, reference="first").loc["second"].to_dict()
    {1: 'M', 2: 'N', '2+1': 'E', 3: 'L'}
    """
    one_of("alphabet", alphabet, ("auto", *UNKNOWN))
    if annotation is not None and reference is None:
        raise InputError(f"{annotation} counts the positions of a reference: give reference=.")
    names, letters, recoded = _read_letters(path, encoding)
    tally = np.zeros(256, int)
    for start in range(0, letters.size, 2**16):  # bincount makes an 8-byte copy of what it counts.
        tally += np.bincount(letters.ravel()[start : start + 2**16], minlength=256)
    found = {chr(byte): int(tally[byte]) for byte in np.flatnonzero(tally)}
    kind = _guess_alphabet(found) if alphabet == "auto" else alphabet
    unknown = UNKNOWN[kind] + "".join(missing).upper() + ("" if gap_is_value else "-")
    meaning = dict.fromkeys(GAPS, "-") | ({"U": "T"} if kind == "nucleotide" else {})
    values = {letter: meaning.get(letter, letter) for letter in found}
    values = {letter: value for letter, value in values.items() if value not in unknown}

    table = _as_table(names, letters, values)
    if reference is not None:
        numbering, positions = _number_sites(reference, names, letters, kind, path, encoding)
        table.columns = site_names(positions)
        if not np.array_equal(positions, numbering.positions):
            sites = site_names(numbering.positions)
            blank = pd.Categorical.from_codes([-1] * len(table), dtype=table.iloc[:, 0].dtype)
            columns = dict(zip(table.columns, column_arrays(table), strict=True))
            table = pd.DataFrame({site: columns.get(site, blank) for site in sites}, table.index)
            recoded.append("Matched the sites to those of the fit, by the reference.")
        if annotation is not None:
            if kind == "protein":
                raise InputError(f"{path} holds proteins, so annotation= has nothing to translate.")
            numbering = replace(numbering, genes=read_genes(annotation, numbering, encoding))
        table.attrs["reference"] = numbering.to_json()
        recoded += numbering.notes(table.columns)
    table.columns.name = "site"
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
    text = to_utf8(content, path, encoding)
    named = Path(str(path).lower().removesuffix(".gz").removesuffix(".xz")).suffix in SUFFIXES
    return bool(named or _tell_format(text) or re.match(OTHER_FORMATS, text))


def shared_codes(table: pd.DataFrame) -> tuple[IntArray, pd.Index] | None:
    """(row, site) codes, -1 where missing, and their categories, if all columns share those."""
    arrays = list(column_arrays(table))
    dtype = arrays[0].dtype if arrays else None
    if not isinstance(dtype, pd.CategoricalDtype):
        return None
    dtypes = {id(array.dtype): array.dtype for array in arrays}.values()
    if not all(dtype.categories.equals(getattr(other, "categories", None)) for other in dtypes):
        return None
    return _transposed(np.array([array.codes for array in arrays])), dtype.categories


def column_arrays(table: pd.DataFrame) -> Iterator[Any]:
    """Each column's array. The public `items` builds a Series for each, at ten times the cost."""
    return table._iter_column_arrays()


def _tell_format(text: bytes) -> str | None:
    return next((name for name, start in FORMATS.items() if re.match(start, text)), None)


def _read_letters(path: FilePath, encoding: str | None) -> tuple[list[str], IntArray, list[str]]:
    """The names, the (record, site) upper-case letters as bytes, and notes."""
    content = to_utf8(read_bytes(path), path, encoding)
    form = _tell_format(content)
    if form is None:
        raise InputError(
            f"{path} is not a FASTA, Clustal, PHYLIP, NEXUS, MSF or Stockholm alignment: it has "
            "no record."
        )
    lines = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8")
    notes: list[str] = []
    if form == "FASTA":
        records, notes = _without_inserts(_read_fasta(lines))
    elif form == "PHYLIP":
        records = _read_phylip(lines.read(), path)
    else:
        records = _read_blocks(lines.read().lstrip(), form, path)
    del content, lines
    titles, letters = _stack(records, path)
    names = [_name_in(title) for title in titles] if form == "FASTA" else titles
    names = names if len(set(names)) == len(names) else titles
    check_unique(names, "record", path)
    if form != "Stockholm" and _expand_dots(letters, 0 if form == "PHYLIP" else 0.5):
        notes.append("Read '.' as the letter that the first record has at that site.")
    return names, letters, notes


def _read_fasta(lines: Iterable[str]) -> list[Record]:
    from Bio.SeqIO.FastaIO import SimpleFastaParser

    kept = (line for line in map(str.strip, lines) if line and line[0] != ";")
    return list(SimpleFastaParser(kept))


def _without_inserts(records: list[Record]) -> tuple[list[Record], list[str]]:
    """A3M writes inserts in lower case and does not pad the other records for them."""
    if len({len(sequence) for _, sequence in records}) < 2:
        return records, []
    inserts = str.maketrans("", "", string.ascii_lowercase + ".")
    matched = [(title, sequence.translate(inserts)) for title, sequence in records]
    if len({len(sequence) for _, sequence in matched}) > 1 or not matched[0][1].strip("-"):
        return records, []
    matched = [record for record in matched if not re.match(r"(ss|sa)_(pred|conf|dssp)", record[0])]
    return matched, ["Read it as A3M, and left out the inserts, which are in lower case."]


def _read_blocks(text: str, form: str, path: FilePath) -> list[Record]:
    from Bio import AlignIO
    from Bio.Nexus.Nexus import Nexus, NexusError
    from Bio.Nexus.Trees import TreeError

    if form == "Clustal":
        # Biopython wants the lines of conservation marks padded, and the counts of residues right.
        title, *lines = text.splitlines()
        lines = [re.sub(r"(?<=\S)\s+\d+\s*$|^\s.*", "", line) for line in lines]
        if not any(lines):
            raise InputError(f"{path} has no record.")
        text = "\n".join([title, *lines, ""])
    malformed = ValueError, AssertionError, LookupError, StopIteration, TypeError
    try:
        if form != "NEXUS":
            return [(row.id, str(row.seq)) for row in AlignIO.read(io.StringIO(text), form.lower())]
        nexus = Nexus(io.StringIO(text))
    except (*malformed, NexusError, TreeError) as error:
        reason = str(error)[:200] or "a line is out of place"
        raise InputError(f"{path} is not a sound {form} alignment: {reason}") from error
    symbols = str.maketrans({nexus.gap or "-": "-", nexus.missing or "?": "?"})
    names = zip(nexus.unaltered_taxlabels, nexus.taxlabels, strict=False)
    return [(name, str(nexus.matrix[key]).translate(symbols)) for name, key in names]


def _read_phylip(text: str, path: FilePath) -> list[Record]:
    """The one reading of a PHYLIP file that fits its stated size.

    The file does not say where a name ends or whether it is interleaved. Biopython has to be told,
    and reads neither dots nor sequential files with long names.
    """
    title, *lines = filter(str.strip, text.splitlines())
    records, sites = map(int, title.split()[:2])
    check_size(records, sites, path)
    layouts = {"I": [_interleaved], "S": [_sequential]}.get(
        title.strip()[-1].upper(), [_interleaved, _sequential]
    )
    readings = {
        tuple(reading)
        for layout in layouts
        for name in PHYLIP_NAMES
        if len(reading := layout(lines, name, records, sites)) == records
        and all(name and len(letters) == sites for name, letters in reading)
    }
    # The wrong layout takes names for residues, which shows in the letters that it finds.
    for alphabet in (ALLOWED, "ACGTUNRYKMSWBDHVX?" + GAPS):
        others = str.maketrans("", "", alphabet + alphabet.lower())
        fitting = {r for r in readings if not any(letters.translate(others) for _, letters in r)}
        readings = fitting or readings
    if len(readings) > 1:
        raise InputError(
            f"{path} can be read as interleaved or as sequential PHYLIP, with different results. "
            f"Say which by ending its first line with I or S, as in '{records} {sites} S'."
        )
    if not readings:
        raise InputError(
            f"{path} is not a sound Phylip alignment: it does not hold the {records:,} sequences "
            f"of {sites:,} sites that it announces."
        )
    return list(readings.pop())


def _named_line(line: str, name: re.Pattern[str]) -> tuple[str, list[str]]:
    found = name.match(line)
    return (found[1].strip(), line[found.end() :].split()) if found else ("", [])


def _interleaved(lines: list[str], name: re.Pattern[str], records: int, sites: int) -> list[Record]:
    if not records or len(lines) % records:
        return []
    starts = [_named_line(line, name) for line in lines[:records]]
    if len({len("".join(parts)) for _, parts in starts}) > 1:
        return []
    rests = ("".join(lines[records + i :: records]).split() for i in range(records))
    return [(n, "".join(parts + rest)) for (n, parts), rest in zip(starts, rests, strict=True)]


def _sequential(lines: list[str], name: re.Pattern[str], records: int, sites: int) -> list[Record]:
    reading, remaining = [], iter(lines)
    for line in remaining:
        title, parts = _named_line(line, name)
        length = sum(map(len, parts))
        while length < sites and (more := "".join(next(remaining, "").split())):
            parts.append(more)
            length += len(more)
        reading.append((title, "".join(parts)))
    return reading


def _stack(records: Iterable[Record], path: FilePath) -> tuple[list[str], IntArray]:
    """The titles, and the (record, site) upper-case letters as bytes."""
    titles, lengths, cells = [], [], bytearray()
    for title, sequence in records:
        titles.append(tidy(title))
        letters = sequence.encode() if sequence.isascii() else "".join(sequence.split()).encode()
        letters = letters.translate(UPPER_CASE, string.whitespace.encode())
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
    return titles, np.frombuffer(cells, np.uint8).reshape(len(titles), sites)


def _name_in(title: str) -> str:
    """The first word, unless the space lies within a name such as "A/Hong Kong/1/68"."""
    word, _, rest = title.partition(" ")
    return title if rest and any(mark in word and mark in rest for mark in "|/") else word


def _expand_dots(letters: IntArray, least_share: float) -> bool:
    """Alignment editors can write a dot for "as in the first record". Elsewhere it is a gap."""
    first, dot = letters[0].copy(), ord(".")
    if (
        dot in first
        or sum(np.count_nonzero(row == dot) for row in letters) <= least_share * letters[1:].size
    ):
        return False
    np.copyto(letters, first, where=letters == dot)
    return True


def _guess_alphabet(found: dict[str, int]) -> str:
    letters = sum(n for letter, n in found.items() if letter.isalpha() and letter != "X")
    bases = sum(found.get(base, 0) for base in "ACGTUN")
    # Tables of SNPs hold many ambiguity codes, but none of the letters that only proteins have.
    least = 0.9 if found.keys() & set("EFILPQ") else 0.6
    return "nucleotide" if bases >= least * letters else "protein"


@contextmanager
def _collector_paused() -> Iterator[None]:
    """pandas makes several objects for each site, and the collector would keep revisiting them."""
    running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if running:
            gc.enable()


@_collector_paused()
def _as_table(names: list[str], letters: IntArray, values: dict[str, str]) -> pd.DataFrame:
    categories = sorted(set(values.values()))
    code_of_byte = np.full(256, -1, np.int8)
    for letter, value in values.items():
        code_of_byte[ord(letter)] = categories.index(value)
    dtype = pd.CategoricalDtype(pd.Index(categories, dtype=str))
    codes = _transposed(letters).ravel().view(np.int8)
    for part in np.array_split(codes, len(codes) // 2**20 + 1):  # In place, to spare a copy.
        part[:] = np.frombuffer(part.tobytes().translate(code_of_byte.data), np.int8)
    cells = pd.Categorical.from_codes(codes, dtype=dtype, validate=False)
    columns = [cells[start : start + len(names)] for start in range(0, len(cells), len(names))]
    sites, records = pd.RangeIndex(1, len(columns) + 1), pd.Index(names, name="id")
    # The public constructor checks each column again, which doubles the time of a long alignment.
    return pd.DataFrame._from_arrays(columns, sites, records, verify_integrity=False)


def _transposed(matrix: IntArray) -> IntArray:
    """A contiguous transpose, made in tiles that fit the processor's cache."""
    turned = np.empty(matrix.shape[::-1], matrix.dtype)
    for i, j in product(range(0, matrix.shape[0], 256), range(0, matrix.shape[1], 256)):
        turned[j : j + 256, i : i + 256] = matrix[i : i + 256, j : j + 256].T
    return turned


def _number_sites(
    reference: FilePath | Reference,
    names: list[str],
    letters: IntArray,
    kind: str,
    path: FilePath,
    encoding: str | None,
) -> tuple[Reference, IntArray]:
    """The reference, and each column's position in it. A `Reference` is an earlier fit's."""
    same = str.maketrans(dict.fromkeys(GAPS, "-") | ({"U": "T"} if kind == "nucleotide" else {}))
    if isinstance(reference, Reference):
        return reference, locate(reference.sequence, reference.positions, letters, kind, path)
    if isinstance(reference, str) and reference in names:
        name, row = reference, letters[names.index(reference)].tobytes().decode().translate(same)
        positions = own_positions(row)
    elif not Path(reference).exists():
        raise InputError(
            f"The reference {str(reference)!r} is neither a file nor a record of {path}, "
            f"which has {name_some(names)}."
        )
    else:
        found, rows, _ = _read_letters(reference, encoding)
        if len(found) > 1:
            raise InputError(f"{reference} has {len(found):,} records, where a reference is one.")
        name, row = found[0], rows.tobytes().decode().translate(same)
        positions = locate(row.replace("-", ""), own_positions(row), letters, kind, path)
    if not positions.any():
        raise InputError(f"The reference {name!r} has only gaps.")
    return Reference.laid_on(positions, name, row.replace("-", "")), positions
