"""What the quantifiers write, as data: their columns, their summary rows and their file names."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Literal

from tallymc.io.text import keyword

type Strand = Literal["unstranded", "forward", "reverse"]

STRANDS = ("unstranded", "forward", "reverse")


@dataclass(frozen=True)
class Layout:
    """The file that a tool writes for one sample.

    Attributes
    ----------
    gene : the heading of the names.
    counts : the heading of the counts, or one for each of STRANDS.
    marks : further headings that tell this layout from others.
    files : patterns of its file name, the preferred first.
    estimated : whether the counts are expected values, and so fractional.
    """

    tool: str
    gene: str
    counts: tuple[str, ...]
    marks: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    estimated: bool = False

    def matches(self, keywords: set[str]) -> bool:
        return keywords.issuperset(map(keyword, (self.gene, *self.counts, *self.marks)))


# STAR and HTSeq write no header, so their headings are ours.
STAR = Layout("STAR", "gene", STRANDS, files=("*ReadsPerGene*",))
HTSEQ = Layout("HTSeq", "gene", ("count",))
RSEM_MARKS = ("effective_length", "TPM")
LAYOUTS = (
    Layout(
        "Salmon",
        "Name",
        ("NumReads",),
        ("EffectiveLength",),
        ("*quant.genes.sf*", "*.sf", "*.sf.gz"),
        estimated=True,
    ),
    Layout(
        "kallisto", "target_id", ("est_counts",), ("tpm",), ("*abundance.tsv*",), estimated=True
    ),
    Layout("RSEM", "transcript_id", ("expected_count",), RSEM_MARKS, estimated=True),
    Layout(
        "RSEM",
        "gene_id",
        ("expected_count",),
        RSEM_MARKS,
        ("*.genes.results*", "*.isoforms.results*"),
        estimated=True,
    ),
    Layout(
        "GDC",
        "gene_id",
        ("unstranded", "stranded_first", "stranded_second"),
        files=("*star_gene_counts.tsv*",),
    ),
    Layout(
        "GDC",
        "miRNA_ID",
        ("read_count",),
        ("cross-mapped",),
        ("*mirnas.quantification.txt*",),
    ),
    STAR,
)

# Keywords of the columns that describe a gene, in featureCounts, GCT, nf-core and HOMER tables.
ANNOTATION = re.compile(
    r"(gene|transcript|feature|tx|ensembl|ensemblgene|entrez|entrezgene|hgnc|mgi|externalgene)?"
    r"(ids?|names?|symbols?|(bio)?type|description|(eff|effective|exon)?length)"
    r"|genes?|tx|entrez|ensembl|refseq|alias|locus|chr|chrom|chromosome(name)?|seqnames?|strand"
    r"|(start|end|stop)(position)?|width|gc(content)?|copies|annotation(divergence)?"
    r"|notes?|comments?|remarks?|(row|base)?means?|average"
)
# Rows that tally the reads which went to no gene, and the totals that people add.
SUMMARY = re.compile(
    r"__\w+|N_(unmapped|multimapping|noFeature|ambiguous)"
    r"|no_feature|ambiguous|too_low_aQual|not_aligned|alignment_not_unique"
    r"|(?i:(grand )?totals?([ _](reads|counts?))?:?|sum|library[ _]size)"
)
# A heading that says what the numbers are, and not whose.
ONE_SAMPLE = re.compile(r"(raw|read)?counts?|reads")
SCALED = re.compile(r"(?i)(.*[\W_])?(tpm|fpkm|rpkm|cpm)([\W_].*)?")
ALIGNED_READS = re.compile(r"(?i).+\.(bam|sam|cram)")
# What else lies in a folder of files for each sample.
NOT_COUNTS = re.compile(
    r"(?i)^(readme|manifest|md5|annotations?\.|samples\.|labels?\.|design\.|coldata|thumbs\.db)"
    r"|sample.?sheet|metadata|\.(summary|log|json|html|pdf|png|md|sh|r|py|bam|bai|ini|cls)$"
)

# What pipelines add to a sample's name.
_SUFFIX = re.compile(
    r"(?i)(Aligned|ReadsPerGene|(^|[._-])(sortedByCoord|sorted|out|bam|sam|cram|markdup|dedup|quant"
    r"|abundance|genes|isoforms|results|htseq|featurecounts|counts?|rna_seq|augmented_star_gene"
    r"|tsv|csv|txt|tab|sf|gct|xlsx|gz|bz2|xz))$"
)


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
    while suffix := _SUFFIX.search(name):
        name = name[: suffix.start()]
    return name.rstrip("._-")
