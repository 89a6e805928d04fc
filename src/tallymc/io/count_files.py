"""Text files of counts, as quantifiers write them and people edit them."""

import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Literal

import numpy as np
import pandas as pd

from tallymc.errors import InputError, name_some
from tallymc.io.files import FilePath, read_bytes
from tallymc.io.raw_counts import LARGEST_LOGARITHM, RAW_COUNTS
from tallymc.io.tables import TOTAL, UNNAMED, Row, Table, is_corner, is_gct, is_number, open_table
from tallymc.io.text import keyword

type Strand = Literal["unstranded", "forward", "reverse"]

# Keywords of STAR's three columns, as the GDC and others head them.
STRANDS = {
    "unstranded": re.compile(r"(counts?)?(unstranded|nonstranded)(counts?)?"),
    "forward": re.compile(r"(counts?)?(strand(ed)?)?(forward|fwd|first|sense|1st)(strand)?"),
    "reverse": re.compile(r"(counts?)?(strand(ed)?)?(reverse|rev|second|antisense|2nd)(strand)?"),
}
# Keywords of the expected counts of Salmon, kallisto, RSEM, oarfish and their like.
EXPECTED_COUNTS = re.compile(r"numreads|(e|est|expected)counts?")
# Keywords that say what the numbers are, and not whose.
COUNTS = re.compile(r"(raw|read)?counts?|reads")
# Keywords of the columns that describe a gene: its annotation, and the results of tests on it.
ANNOTATION = re.compile(
    r"(gene|transcript|feature|tx|exon|ensembl|ensemblgene|entrez|entrezgene|hgnc|mgi|ncbi|tax"
    r"|externalgene)?(ids?|names?|symbols?|(bio)?type|description|version|source"
    r"|(eff|effective|exon|merged)?(len|length|size)(bp|kb)?)"
    r"|genes?|tx|entrez|ensembl|refseq|alias|locus|chr|chrom|chromosome(name)?|seqnames?|strand"
    r"|(gene|transcript)?(start|end|stop)(position|bp)?|width|gc(content)?|copies|score|phase"
    r"|annotation(divergence)?|(transcriptsupport)?level|exonnumber|coverage|crossmapped"
    r"|notes?|comments?|remarks?|(row|base)?means?"
    r"|log2?(fc|foldchange|cpm)|lfcse|stat|aveexpr|(adj)?[pq]val(ue)?|padj|fdr"
)
# Rows that tally the reads which went to no gene, and the totals that people add.
SUMMARY = re.compile(
    r"__\w+|N_(unmapped|multimapping|noFeature|ambiguous)|Assigned|Unassigned_\w+"
    rf"|no_feature|ambiguous|too_low_aQual|not_aligned|alignment_not_unique|{TOTAL.pattern}"
)
SCALED = re.compile(r"(?i)(.*[\W_])?(tpm|fpkm|rpkm|cpm|per_million|scaled_estimate)([\W_].*)?")
ALIGNED_READS = re.compile(r"(?i).+\.(bam|sam|cram)")
# The files that quantifiers write for each sample, the preferred first.
SAMPLE_FILES = (
    *("*quant.genes.sf*", "*.sf", "*.sf.gz", "*abundance.tsv*", "*.quant", "*.quant.gz"),
    *("*.genes.results*", "*.isoforms.results*", "*star_gene_counts.tsv*", "*ReadsPerGene*"),
    *("*mirnas.quantification.txt*", "*.mtx", "*.mtx.gz"),
)
# What else lies in a folder of files for each sample.
NOT_COUNTS = re.compile(
    r"(?i)^(readme|manifest|md5|annotations?\.|samples\.|labels?\.|design\.|coldata|thumbs\.db)"
    r"|sample.?sheet|metadata|\.(summary|log|json|html|pdf|png|md|sh|r|py|bam|bai|ini|cls)$"
)
# What pipelines add to a sample's name.
SUFFIX = re.compile(
    r"(?i)(Aligned|ReadsPerGene|(^|[._-])(sortedByCoord|sorted|out|bam|sam|cram|markdup|dedup|quant"
    r"|abundance|genes|isoforms|results|htseq|featurecounts|counts?|rna_seq|augmented_star_gene"
    r"|star_gene|tsv|csv|txt|tab|sf|gct|xlsx|gz|bz2|xz))$"
)
# Numbers by their decimal mark. The other mark may group thousands.
STYLES = {
    decimal: re.compile(
        rf"[-+]?([1-9]\d{{0,2}}([{group}]\d{{3}})+|\d+|(?=[{decimal}]\d))"
        rf"([{decimal}]\d*)?([eE][-+]?\d+)?",
        re.ASCII,
    )
    for decimal, group in (".,", ",.")
}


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
    table = open_table(read_bytes(path), path, sheet, encoding)
    header, notes = _header(table), table.notes
    has_header = header == table.first_row
    name_column = table.name_column if has_header else 0
    keywords = list(map(keyword, header))
    strands = {
        s: i for s in STRANDS for i, word in enumerate(keywords) if STRANDS[s].fullmatch(word)
    }
    stranded = len(strands) == len(STRANDS)
    columns = [i for i, word in enumerate(keywords) if EXPECTED_COUNTS.fullmatch(word)]
    estimated = len(columns) == 1 and "sample" not in keywords
    if stranded:
        columns = list(strands.values())
    elif estimated:
        notes.append(f"Read the {header[columns[0]]!r} column.")
    else:
        columns = _count_columns(table, header, name_column, expected, ignore)

    cells = table.cells(header=has_header, dtype={name_column: object})
    written = table.row_names(cells[name_column], header=has_header)
    names = pd.Index(written, dtype=str)
    columns = [i for i in columns if header[i] or not _is_blank(table, cells, i)]
    _, described_by = _gct_metadata(table)
    if is_gct(table.titles):
        _check_gct_size(table, len(names) - described_by, len(columns))
    if not columns:
        raise InputError(f"{path} has no column of counts.")
    summaries = set(filter(SUMMARY.fullmatch, written)).difference(expected)
    keep = ~names.isin(summaries.union(ignore))
    keep[:described_by] = False
    if not keep.any():
        raise InputError(f"{path} has summary rows but no genes.")
    if not keep.all():
        notes.append(f"Set aside rows that are not genes: {name_some(names[~keep], 10)}.")

    def select(cells: pd.DataFrame) -> pd.DataFrame:
        chosen = cells[columns].set_axis(names).set_axis([header[i] for i in columns], axis=1)
        return chosen if keep.all() else chosen[keep]

    values = select(cells)
    if estimated and table.separator != ";":
        decimal = decimal or "."
    if _needs_closer_look(values, decimal):
        text = select(table.cells(header=has_header, dtype=object))
        values, more = _parse_numbers(text, path, decimal, table.separator)
        notes += more
    if stranded:
        values, more = _one_strand(values, strand, path)
        notes += more
    unnamed = len(columns) == 1 and COUNTS.fullmatch(keywords[columns[0]])
    return Numbers(values, notes, bool(stranded or estimated or unnamed), estimated)


def _header(table: Table) -> Row:
    """A heading for each column: the file's, or ours for STAR and HTSeq, which write none."""
    first, last = table.first_row, table.head[-1]
    numeric = [i for i in range(1 + _htseq_attributes(table), table.width) if is_number(last[i])]
    starts_with_counts = numeric and all(is_number(first[i]) for i in numeric)
    if is_corner(first[0]) or UNNAMED.fullmatch(first[0]) or not starts_with_counts:
        return first
    unnamed = [""] * table.width
    if (first[0] == "N_unmapped" or "ReadsPerGene" in str(table.path)) and numeric == [1, 2, 3]:
        return ["gene", *STRANDS, *unnamed[4:]]
    if len(numeric) == 1:
        return ["gene", *unnamed[1 : numeric[0]], "count"]
    raise InputError(
        f"{table.path} seems to have no header: it starts with {name_some(first, 4)}. Add a row "
        "of sample names, or, if these numbers are the names, head the first column 'gene'."
    )


def _htseq_attributes(table: Table) -> int:
    """How many columns after the names describe the genes. HTSeq's tallies leave those blank."""
    tally = next((line for line in table.lines[-5:] if line.startswith(b"__")), b"")
    cells = tally.split(table.separator.encode())[1:]
    return next((i for i, cell in enumerate(cells) if cell.strip()), 0)


def _gct_metadata(table: Table) -> tuple[int, int]:
    """How many columns describe the genes, and how many rows the samples, in GCT 1.3."""
    sizes = table.titles[1][2:4] if is_gct(table.titles) else []
    if len(sizes) == 2 and all(map(str.isdecimal, sizes)):
        return int(sizes[0]), int(sizes[1])
    return 0, 0


def _count_columns(
    table: Table, header: Row, name_column: int, expected: Collection[str], ignore: Collection[str]
) -> list[int]:
    """The positions of the columns of counts. The table's notes name those set aside."""
    corner, below = header[name_column], table.head[1:]
    named = is_corner(corner) or UNNAMED.fullmatch(corner) or keyword(corner).endswith("id")
    names = [row[name_column] for row in below]
    if names and not named and all(map(is_number, names)) and set(names).isdisjoint(expected):
        raise InputError(
            f"{table.path} has no column of names: {corner!r} holds numbers. "
            "If these are the names, head the column 'gene' or 'id'."
        )
    # What precedes the first sample describes the genes, whatever it is called.
    first_file = next((i for i, name in enumerate(header) if ALIGNED_READS.fullmatch(name)), 0)
    first_sample = max(
        first_file if "Geneid" in header else 0,
        1 + _htseq_attributes(table),
        1 + _gct_metadata(table)[0],
    )
    unnamed = [i for i, name in enumerate(header) if COUNTS.fullmatch(keyword(name))]

    def holds_no_counts(i: int, heading: str) -> bool:
        if not heading:
            return name_column < i < first_sample or any(
                row[i] and not is_number(row[i]) for row in below
            )
        return bool(
            name_column < i < first_sample
            or ANNOTATION.fullmatch(keyword(heading))
            or SUMMARY.fullmatch(heading)
            or (heading == "Reference" and "Coverage" in header)  # StringTie's chromosome.
            or (SCALED.fullmatch(heading) and (unnamed or any("." in row[i] for row in below)))
        )

    columns, aside = [], []
    for i, heading in enumerate(header):
        if i == name_column or (i == 0 and UNNAMED.fullmatch(heading)):
            continue
        if heading in ignore or (heading not in expected and holds_no_counts(i, heading)):
            aside.append(heading or f"column {i + 1}")
        elif heading or header == table.first_row:
            columns.append(i)
    if all(SCALED.fullmatch(header[i]) and header[i] not in expected for i in columns) and (
        found := list(filter(SCALED.fullmatch, header))
    ):
        raise InputError(f"{table.path} holds scaled values: {name_some(found)}. {RAW_COUNTS}")
    doubtful = [header[i] for i in columns if i in unnamed and header[i] not in expected]
    if doubtful and (others := [header[i] for i in columns if i not in unnamed and header[i]]):
        raise InputError(
            f"{table.path} has the column {doubtful[0]!r} beside {name_some(others)}, so it holds "
            "one sample, or several and their total. Leave out what is no sample with ignore=."
        )
    if aside:
        table.notes.append(f"Set aside columns that hold no counts: {name_some(aside, 10)}.")
    return columns


def _is_blank(table: Table, cells: pd.DataFrame, column: int) -> bool:
    """A column with no heading must be empty."""
    if cells[column].astype(str).str.strip().ne("").any():
        raise InputError(f"{table.path}: column {column + 1} has values but no heading.")
    return True


def _check_gct_size(table: Table, genes: int, samples: int) -> None:
    stated = table.titles[1][:2]
    if stated != [str(genes), str(samples)]:
        raise InputError(
            f"{table.path} announces {' by '.join(stated)} counts but holds {genes} by {samples}. "
            "Is it cut off? If it was edited, correct its second line."
        )


def _one_strand(
    values: pd.DataFrame, strand: Strand, path: FilePath
) -> tuple[pd.DataFrame, list[str]]:
    """One of STAR's three columns, unless the library was plainly made the other way."""
    values = values.set_axis(list(STRANDS), axis=1)
    reads = values.sum()
    notes = [f"Read STAR's {strand} counts."]
    if strand != "unstranded" and (both := reads["forward"] + reads["reverse"]):
        other, share = "reverse" if strand == "forward" else "forward", reads[strand] / both
        if share < 0.2:
            raise InputError(
                f"In {path} the {strand} strand has only {share:.1%} of the reads, so the library "
                f"was made the other way. Use strand={other!r}."
            )
        if share < 0.6:
            notes.append("The other strand has about as many reads: is the library unstranded?")
    return values[[strand]], notes


def _needs_closer_look(values: pd.DataFrame, decimal: str | None) -> bool:
    """Whether some cell is not a plain number, or a point might be grouping thousands."""
    kinds = {dtype.kind for dtype in values.dtypes}
    if kinds == {"i"}:
        return False
    if not kinds <= {"i", "f"} or decimal == ",":
        return True
    return decimal is None and values.max(axis=None) < 1000


def _parse_numbers(
    text: pd.DataFrame, source: object, decimal: str | None, separator: str
) -> tuple[pd.DataFrame, list[str]]:
    """Numbers as spreadsheets write them in any country, and notes on how they were read."""
    codes, written = pd.factorize(text.to_numpy(dtype=object).ravel())
    cells = [_without_spaces(cell) for cell in written]
    fits = {mark: np.array([bool(STYLES[mark].fullmatch(c)) for c in cells]) for mark in STYLES}

    def place(which: int) -> str:
        row, column = divmod(int(np.argmax(codes == which)), text.shape[1])
        content = repr(written[which][:50]) if written[which].strip() else "nothing"
        return f"{source} has {content} in row {text.index[row]!r}, column {text.columns[column]!r}"

    marked = [i for i, cell in enumerate(cells) if "." in cell or "," in cell]
    if decimal is None and marked and all(fit.all() for fit in fits.values()):
        decimal = _infer_decimal(cells, [cells[i] for i in marked], separator)
        if decimal is None:
            raise InputError(
                f"{place(marked[0])}, which may be a fraction or thousands. "
                "Say which mark is the decimal one with decimal='.' or decimal=','."
            )
    decimal = decimal or max(fits, key=lambda mark: fits[mark].sum())
    if not fits[decimal].all():
        bad = ~fits[decimal][codes].reshape(text.shape)
        advice = ""
        if bad.all(axis=0).any() or bad.all(axis=1).any():
            advice = " If that row or column holds no counts, leave it out with ignore=."
        raise InputError(f"{place(int(fits[decimal].argmin()))}, where a count should be.{advice}")
    group = "," if decimal == "." else "."
    values = np.array([float(cell.replace(group, "").replace(decimal, ".")) for cell in cells])
    example = next((i for i in marked if "," in cells[i] or group in cells[i]), None)
    notes = [] if example is None else [f"Read {written[example]!r} as {values[example]:.12g}."]
    return pd.DataFrame(values[codes].reshape(text.shape), text.index, text.columns), notes


def _without_spaces(cell: str) -> str:
    cell = cell if cell.isascii() else unicodedata.normalize("NFKC", cell)
    return re.sub(r"(?<=\d)[ '\u2019](?=\d{3}(?!\d))", "", cell.strip())


def _infer_decimal(cells: list[str], marked: list[str], separator: str) -> str | None:
    """The decimal mark where every marked number looks like 1,234 or like 1.234."""
    mark, other = ",." if "," in marked[0] else ".,"
    plain = [int(cell) for cell in cells if cell.isdigit()]
    largest = max(abs(float(cell.replace(",", "."))) for cell in cells)
    if max(plain, default=0) >= 1000:
        return mark
    if mark == separator == "," and (largest >= LARGEST_LOGARITHM or len(marked) < 20):
        return other
    if largest < LARGEST_LOGARITHM and len(marked) >= max(3, sum(map(bool, plain))):
        return mark  # They will be refused as logarithms.
    # A program that writes 12 and not 12.000 would write 1.2 and not 1.200.
    padded = any(plain) and any(cell.endswith("0") for cell in marked)
    return other if padded and (largest >= LARGEST_LOGARITHM or separator == ";") else None


def find_sample_files(folder: Path) -> tuple[list[Path], list[str]]:
    """The files of counts in a folder, down to two levels below it; and a note on the rest."""
    found = sorted(
        path
        for pattern in ("*", "*/*", "*/*/*")
        for path in folder.glob(pattern)
        if path.is_file()
        and not any(part.startswith((".", "~$")) for part in path.relative_to(folder).parts)
    )
    for pattern in SAMPLE_FILES:
        if files := [path for path in found if path.match(pattern)]:
            return files, [f"Read the {len(files):,} files named {pattern}."]
    files = [path for path in found if not NOT_COUNTS.search(path.name)]
    if not files:
        raise InputError(f"{folder} holds no files of counts.")
    others = [path.name for path in found if NOT_COUNTS.search(path.name)]
    return files, [f"Passed over {name_some(others)} in the folder."] if others else []


def name_samples(files: list[str], expected: Collection[str]) -> list[str]:
    """Sample names from file paths: "run/S1.sorted.bam" and "S1/quant.sf" both give "S1".

    Where the sample sheet names the files in another way, such as in full, that way is used.
    """
    paths = [PurePosixPath(file.replace("\\", "/")) for file in files]
    namings = [
        [_without_suffixes(path.name) or path.parent.name or path.stem for path in paths],
        [path.parent.name for path in paths],
        [path.parent.parent.name for path in paths],
        [path.name.partition(".")[0] for path in paths],
        [path.stem for path in paths],
        [path.name for path in paths],
        files,
    ]
    usable = [names for names in namings if all(names) and len(set(names)) == len(names)]
    wanted = set(expected)
    return max(usable or namings, key=lambda names: len(wanted.intersection(names)))


def _without_suffixes(name: str) -> str:
    while suffix := SUFFIX.search(name):
        name = name[: suffix.start()]
    return name.rstrip("._-")
