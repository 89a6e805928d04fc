"""A reference sequence: sites numbered by it, its genes, and markers named as in "G:K145N"."""

import json
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Self
from urllib.parse import unquote

import numpy as np
import pandas as pd

from tallymc.arrays import IntArray
from tallymc.errors import InputError, counted, name_some
from tallymc.io.files import FilePath, read_bytes, to_utf8

# The positions of a gene's coding parts as (first, last), in the order in which they are read, so
# that first > last on the minus strand.
type Gene = list[tuple[int, int]]

# The least share of compared letters in which the reference must agree with the alignment.
LEAST_IDENTITY = {"nucleotide": 0.65, "protein": 0.3}
# Pairwise alignment takes a byte or two for each pair of positions.
MOST_ALIGNED_PAIRS = 1_200_000_000
MOST_ROWS_CONSULTED = 200
NAME_ATTRIBUTES = ("gene_name", "gene", "Name", "locus_tag", "product", "ID", "Parent")
COMPLEMENT = str.maketrans("ACGT", "TGCA")


@dataclass(frozen=True)
class Reference:
    """What names the markers of an alignment.

    Attributes
    ----------
    name : str
    sequence : str
        Without gaps, so that site n has the letter `sequence[n - 1]`.
    genes : dict
        The coding parts of each gene, by its name.
    runs : list
        The alignment's columns, as (first position, length) of each stretch that is numbered
        without a break. A column that the reference lacks is (0, 1).
    """

    name: str
    sequence: str
    genes: dict[str, Gene] = field(default_factory=dict)
    runs: list[tuple[int, int]] = field(default_factory=list)

    @classmethod
    def laid_on(cls, positions: IntArray, name: str, sequence: str) -> Self:
        """The reference of an alignment whose columns have these positions in it."""
        continues = (np.diff(positions, prepend=-1) == 1) & (np.roll(positions, 1) > 0)
        continues[0] = False
        starts = np.flatnonzero(~continues)
        lengths = np.diff(starts, append=len(positions))
        runs = zip(positions[starts].tolist(), lengths.tolist(), strict=True)
        return cls(name, sequence, runs=list(runs))

    @property
    def positions(self) -> IntArray:
        return np.concatenate([first + np.arange(length) for first, length in self.runs])

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Self:
        return cls(**json.loads(text))

    def letter(self, site: int | str) -> str:
        """The reference's letter, or "-" at a site that it lacks."""
        return self.sequence[int(site) - 1] if str(site).isdecimal() else "-"

    def marker(self, site: int | str, value: str) -> str:
        """A value as people write it: "K145N", or "145K" if the reference has it too."""
        return _change(self.letter(site).strip("-"), site, value)

    def protein_marker(
        self, site: int | str, value: str, background: Callable[[int], str | None] | None = None
    ) -> str:
        """A base as the amino acid that it gives in each gene: "G:K145N", or "" outside genes.

        `background` gives the base at the codon's other sites, where it is not the reference's.
        """
        from Bio.Seq import translate

        if not str(site).isdecimal():
            return ""
        markers = []
        for name, (positions, minus) in self._coding.items():
            for offset in np.flatnonzero(positions == int(site)).tolist():
                codon = positions[offset - offset % 3 :][:3].tolist()
                own = "".join(map(self.letter, codon))
                bases = [(background and background(p)) or self.letter(p) for p in codon]
                bases[offset % 3] = value
                found = "".join(bases)
                if not re.fullmatch("[ACGT]{3}([ACGT]{3}|---)", own + found):
                    continue
                if minus:
                    own, found = own.translate(COMPLEMENT), found.translate(COMPLEMENT)
                old, new = (translate(letters, gap="-") for letters in (own, found))
                markers.append(f"{name}:{_change(old, offset // 3 + 1, new)}")
        return ", ".join(markers)

    @cached_property
    def _coding(self) -> dict[str, tuple[IntArray, bool]]:
        """Each gene's positions in the order of reading, and whether it is on the minus strand."""
        coding: dict[str, tuple[IntArray, bool]] = {}
        for name, parts in self.genes.items():
            step = -1 if any(first > last for first, last in parts) else 1
            positions = [np.arange(first, last + step, step) for first, last in parts]
            coding[name] = np.concatenate(positions), step < 0
        return coding

    def notes(self, sites: pd.Index) -> list[str]:
        notes = [f"Numbered the sites by {self.name!r}."]
        if inserted := [site for site in sites if isinstance(site, str)]:
            lacking = counted(len(inserted), "site")
            notes.append(f"It lacks {lacking}, named after the one before: {name_some(inserted)}.")
        if self.genes:
            notes.append(f"Markers are translated in {name_some(self.genes, 20)}.")
        return notes


def _change(old: str, position: int | str, new: str) -> str:
    return f"{'' if old == new else old}{position}{new}"


def own_positions(row: str) -> IntArray:
    """(column,) the position, from 1, of each letter of an aligned sequence; 0 at its gaps."""
    is_letter = np.frombuffer(row.encode(), np.uint8) != ord("-")
    return np.cumsum(is_letter) * is_letter


def site_names(positions: IntArray) -> pd.Index:
    """Each column's position or, where the reference has none, "145+1" for the first after 145."""
    if positions.all():
        return pd.Index(positions)
    names: list[int | str] = []
    previous, extra = int(positions[positions > 0][0]) - 1, 0
    for position in positions.tolist():
        previous, extra = (position, 0) if position else (previous, extra + 1)
        names.append(position or f"{previous}+{extra}")
    return pd.Index(names, dtype=object)


def locate(
    sequence: str, likely: IntArray, letters: IntArray, kind: str, path: FilePath
) -> IntArray:
    """(column,) positions of (record, column) letters in a reference that is not among them.

    They are the `likely` ones if those fit, or else those of a record with the same sequence, or
    else found by aligning the reference to the consensus.
    """
    consensus = _consensus(letters, kind)
    known = np.flatnonzero(consensus)

    def agrees(positions: IntArray) -> bool:
        compared = known[positions[known] > 0]
        same = np.frombuffer(sequence.encode(), np.uint8)[positions[compared] - 1]
        enough = 2 * len(compared) >= min(len(known), len(sequence)) > 0
        return enough and np.mean(same == consensus[compared]) >= LEAST_IDENTITY[kind]

    if len(likely) == letters.shape[1] and agrees(likely):
        return likely
    same = bytes.maketrans(b".~U", b"--T" if kind == "nucleotide" else b"--U")
    for row in letters:
        if (aligned := row.tobytes().translate(same).decode()).replace("-", "") == sequence:
            return own_positions(aligned)
    if len(sequence) * len(known) > MOST_ALIGNED_PAIRS:
        raise InputError(
            f"The reference has {len(sequence):,} letters and {path} has {letters.shape[1]:,} "
            "sites, too many to align here. Add it to the alignment, and give its name."
        )
    positions = np.zeros(letters.shape[1], int)
    if len(known) and sequence:
        positions[known] = _align(sequence, consensus[known].tobytes().decode())
    if not agrees(positions):
        raise InputError(
            f"The reference does not resemble the sequences of {path}. Is it of another gene or "
            "strand, or nucleotides where they are proteins?"
        )
    return _fill_between(positions)


def _consensus(letters: IntArray, kind: str) -> IntArray:
    """(column,) the commonest residue as a byte, or 0 where most records have none."""
    rows = letters[:: len(letters) // MOST_ROWS_CONSULTED + 1]
    residues = np.frombuffer(b"ACGTU" if kind == "nucleotide" else b"ACDEFGHIKLMNPQRSTVWY", "u1")
    times = np.array([np.count_nonzero(rows == residue, axis=0) for residue in residues])
    commonest = residues[times.argmax(axis=0)]
    commonest[commonest == ord("U")] = ord("T")
    # Gaps before and after a partial sequence say nothing about what is inserted.
    is_letter = rows >= ord("A")
    spanned = (
        np.maximum.accumulate(is_letter, 1) & np.maximum.accumulate(is_letter[:, ::-1], 1)[:, ::-1]
    )
    gaps = np.count_nonzero(spanned & ~is_letter, axis=0)
    return commonest * (times.sum(axis=0) >= np.maximum(gaps, 1))


def _align(reference: str, consensus: str) -> IntArray:
    """The reference's position for each letter of the consensus, or 0. Either may overhang."""
    from Bio.Align import PairwiseAligner

    aligner = PairwiseAligner(
        match_score=2, mismatch_score=-1, open_gap_score=-6, extend_gap_score=-0.5
    )
    aligner.end_gap_score = 0
    in_reference, in_consensus = aligner.align(reference, consensus)[0].indices
    return in_reference[in_consensus >= 0] + 1


def _fill_between(positions: IntArray) -> IntArray:
    """Number the columns that the consensus lacks, where just as many positions were skipped."""
    placed = np.flatnonzero(positions)
    for left, right in pairwise(placed.tolist()):
        if positions[right] - positions[left] == right - left > 1:
            positions[left:right] = positions[left] + np.arange(right - left)
    return positions


def read_genes(path: FilePath, reference: Reference, encoding: str | None) -> dict[str, Gene]:
    """The coding regions in a GFF3 file: its CDS features or, if it has none, its genes."""
    text = to_utf8(read_bytes(path), path, encoding).decode().partition("##FASTA")[0]
    rows = []
    for number, line in enumerate(text.splitlines(), 1):
        if line.strip() and not line.lstrip().startswith("#"):
            row = line.strip().split("\t")
            if len(row) != 9 or not (row[3].isdecimal() and row[4].isdecimal()):
                raise InputError(
                    f"{path}, line {number}, lacks the nine tab-separated cells of GFF3."
                )
            rows.append(row)
    sequences = list(dict.fromkeys(row[0] for row in rows))
    if len(sequences) > 1:
        rows = [row for row in rows if row[0] == reference.name]
        if not rows:
            raise InputError(f"{path} describes {name_some(sequences)}, not {reference.name!r}.")
    rows = [row for row in rows if row[2] == "CDS"] or [row for row in rows if row[2] == "gene"]
    if not rows:
        raise InputError(f"{path} has no CDS or gene.")

    features, names = defaultdict(list), {}
    for i, row in enumerate(rows):
        if not 0 < int(row[3]) <= int(row[4]) <= len(reference.sequence):
            raise InputError(
                f"{path} has a {row[2]} from {row[3]} to {row[4]}, but {reference.name!r} has "
                f"{len(reference.sequence):,} letters. Is it another reference's annotation?"
            )
        pairs = (pair.partition("=") for pair in row[8].split(";"))
        about = {key.strip(): unquote(value.strip()) for key, _, value in pairs}
        called = [about[key] for key in NAME_ATTRIBUTES if about.get(key)] or [f"{row[2]}{i + 1}"]
        # The parts of a spliced or slipping gene share an ID, a parent or a name.
        key = about.get("ID") or (about.get("Parent"), *called[:3])
        features[key].append(row)
        names[key] = called
    genes: dict[str, Gene] = {}
    for key, parts in features.items():
        name = next((name for name in names[key] if name not in genes), f"gene{len(genes) + 1}")
        genes[name] = _in_reading_order(parts)
    _check_frames(replace(reference, genes=genes), path)
    return genes


def _in_reading_order(parts: list[list[str]]) -> Gene:
    minus = parts[0][6] == "-"
    parts = sorted(parts, key=lambda row: int(row[3]), reverse=minus)
    gene = [(int(row[3 + minus]), int(row[4 - minus])) for row in parts]
    phase = int(parts[0][7]) if parts[0][7].isdecimal() else 0
    gene[0] = (gene[0][0] + (-phase if minus else phase), gene[0][1])
    return gene


def _check_frames(reference: Reference, path: FilePath) -> None:
    """An annotation that is shifted against the reference would misname every marker."""
    bases, broken = np.array(list(reference.sequence)), []
    for name, (positions, minus) in reference._coding.items():
        coding = "".join(bases[positions - 1]).translate(COMPLEMENT if minus else {})
        codons = re.findall("...", coding)[:-1]
        # One or two may be read through.
        if sum(codon in ("TAA", "TAG", "TGA") for codon in codons) > 2:
            broken.append(name)
    if 2 * len(broken) >= len(reference.genes):
        raise InputError(
            f"{path} does not fit {reference.name!r}: {name_some(broken)} would be full of stop "
            "codons. Give the reference whose positions it counts."
        )
