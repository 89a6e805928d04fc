import numpy as np
import pytest
from Bio.Seq import Seq

import tallymc as tm
from tallymc.io.reference import Reference

GENOME = "".join(np.random.default_rng(0).choice(list("ACGT"), 300))


def fasta(**records):
    return "".join(f">{name}\n{letters}\n" for name, letters in records.items())


def gff(*features):
    lines = [f"ref . {feature}".replace(" ", "\t") for feature in features]
    return "\n".join(["##gff-version 3", *lines])


def reference_of(table):
    return Reference.from_json(table.attrs["reference"])


def test_sites_are_numbered_by_a_record(write):
    table = tm.read_alignment(write(fasta(a="WMNEDL", ref="-MK--L")), reference="ref")
    assert list(table.columns) == ["0+1", 1, 2, "2+1", "2+2", 3]
    reference = reference_of(table)
    markers = [reference.marker(site, value) for site, value in table.loc["a"].items()]
    assert markers == ["0+1W", "1M", "K2N", "2+1E", "2+2D", "3L"]
    assert reference.marker("2", "N") == "K2N"
    assert reference.positions.tolist() == [0, 1, 2, 0, 0, 3]


@pytest.mark.parametrize("given", ["MK--L", "MKL"])
def test_a_file_may_hold_the_reference_with_or_without_gaps(given, write):
    path = write(fasta(a="MNEDL", b="MK--L"))
    table = tm.read_alignment(path, reference=write(fasta(ref=given), "ref.fasta"))
    assert list(table.columns) == [1, 2, "2+1", "2+2", 3]
    assert list(table.index) == ["a", "b"]


def test_a_part_of_the_genome_is_placed_in_it(write):
    left, right = GENOME[100:150], GENOME[156:200]
    changed = left[:9] + "N" + left[10:20] + "---" + left[20:] + right
    inserted = left[:20] + "GGG" + left[20:] + right
    path = write(fasta(a=changed, b=changed, c=inserted))
    table = tm.read_alignment(path, reference=str(write(fasta(ref=GENOME), "ref.fasta")))
    assert list(table.columns[:24]) == [*range(101, 121), "120+1", "120+2", "120+3", 121]
    assert list(table.columns[-30:]) == list(range(171, 201))
    numbered = [site for site in table if isinstance(site, int)]
    assert all(table.loc["c", site] == GENOME[site - 1] for site in numbered)


def test_new_rows_get_the_sites_of_an_earlier_alignment(write):
    old = fasta(ref=f"{GENOME[:50]}--{GENOME[50:]}", a=f"{GENOME[:50]}TT{GENOME[50:]}")
    table = tm.read_alignment(write(old), reference="ref")
    new = write(fasta(b=f"{GENOME[10:200]}-{GENOME[200:]}"), "new.fasta")
    rows = tm.read_alignment(new, reference=reference_of(table))
    assert rows.columns.equals(table.columns)
    assert "".join(rows.loc["b"].fillna("A")) == f"{'A' * 10}{GENOME[10:50]}AA{GENOME[50:]}"


GENES = {
    "plus": (["CDS 4 18 . + 0 Name=g"], lambda s: s[3:18]),
    "minus": (["gene 4 18 . - . gene_name=g"], lambda s: s[3:18].reverse_complement()),
    "phase": (["CDS 4 19 . + 1 gene=g"], lambda s: s[4:19]),
    "slipping": (
        ["gene 1 30 . + . Name=x", "CDS 4 9 . + 0 ID=c;gene=g", "CDS 9 17 . + 0 ID=c;gene=g"],
        lambda s: s[3:9] + s[8:17],
    ),
    "spliced on the minus strand": (
        ["CDS 2 8 . - 1 Parent=t;gene=g", "CDS 20 27 . - 0 Parent=t;gene=g"],
        lambda s: (s[1:8] + s[19:27]).reverse_complement(),
    ),
}


@pytest.mark.parametrize("gene", GENES)
def test_every_substitution_is_named_as_whole_translation_shows_it(gene, write):
    features, coding = GENES[gene]
    genome, annotation = GENOME[:30], write(gff(*features), "genes.gff3")
    table = tm.read_alignment(write(fasta(ref=genome)), reference="ref", annotation=annotation)
    reference, protein = reference_of(table), coding(Seq(genome)).translate()
    for site in table:
        for base in "ACGT":
            mutant = coding(Seq(genome[: site - 1] + base + genome[site:])).translate()
            pairs = enumerate(zip(protein, mutant, strict=True), 1)
            changes = [f"g:{old}{i}{new}" for i, (old, new) in pairs if old != new]
            named = reference.protein_marker(site, base).split(", ")
            assert [marker for marker in named if marker and not marker[2].isdigit()] == changes


def test_the_rest_of_a_codon_comes_from_the_background():
    reference = Reference("ref", "ATGAAA", {"G": [(1, 6)]})
    assert reference.protein_marker(6, "T") == "G:K2N"
    assert reference.protein_marker(6, "T", {4: "G"}.get) == "G:K2D"
    assert reference.protein_marker(6, "G") == "G:2K"
    assert reference.protein_marker(6, "-", lambda site: "-") == "G:K2-"
    assert reference.protein_marker(6, "-") == reference.protein_marker("6+1", "A") == ""


@pytest.mark.parametrize(
    ("reference", "annotation", "message"),
    [
        ("absent", None, "neither a file nor a record"),
        (fasta(x=GENOME, y=GENOME), None, "2 records"),
        (fasta(x=GENOME[::-1]), None, "does not resemble"),
        (None, gff("CDS 1 9 . + 0 Name=g"), "give reference="),
        ("a", gff("CDS 1 900 . + 0 Name=g"), "another reference"),
        ("a", gff("CDS 1 300 . + 0 Name=g"), "stop codons"),
        ("a", gff("exon 1 9 . + 0 Name=g"), "no CDS or gene"),
        ("a", "LOCUS a 300 bp", "line 1"),
    ],
    ids=lambda case: str(case)[:12],
)
def test_refusals_name_the_cause(reference, annotation, message, write):
    if reference and reference.startswith(">"):
        reference = write(reference, "ref.fasta")
    annotation = annotation and write(annotation, "genes.gff3")
    with pytest.raises(tm.InputError, match=message):
        tm.read_alignment(write(fasta(a=GENOME)), reference=reference, annotation=annotation)


def test_real_genes_start_with_methionine(data_dir):
    stem = data_dir / "categorical" / "rsv_a"
    table = tm.read_alignment(
        f"{stem}.fasta.xz", reference=f"{stem}.reference.fasta", annotation=f"{stem}.gff3"
    )
    reference = reference_of(table)
    assert len(reference.genes) == 11
    for name, ((first, _),) in reference.genes.items():
        assert f"{name}:1M" in reference.protein_marker(first, "A")
