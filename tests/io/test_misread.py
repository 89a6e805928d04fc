"""Small made-up files, each of a kind that is easily misread or wrongly refused."""

from pathlib import Path

import pytest

import tallymc as tm
from tallymc.cli.inputs import read_rows

FILES = Path(__file__).with_name("misread")


def rows(table):
    cells = table.astype(object).fillna("_")
    return {name: "".join(row) for name, row in cells.iterrows()}


ALIGNMENTS = {
    "sequential_wrapped.phy": {
        "Population": "AACCGGTTAACCCCCCCCCCGGGGGGGGGG",
        "Outgrouper": "AACCGGTTACCCCCCCCCCAGGGGGGGGGG",
        "Islandform": "AACCGGTTGGCCCCCCCCTTGGGGGGGGGG",
    },
    "tab_header.phy": {
        "alpha": "AACCGGTTAACC",
        "beta": "AACCGGTTAACG",
        "gamma": "TTCCGGTTAAGG",
        "delta": "TTCCGGTTAAGC",
    },
    "strict_names.phy": {
        "E coli": "AACCGGTTAACC",
        "S aureus": "AACCGGTTAACG",
        "B cereus": "AACCGGTTAAGG",
    },
    "dots.phy": {"Human": "ACGTACGTACGT", "Chimp": "ACGTACGTACGA", "Gorilla": "ACGTACGTACCC"},
    "unconserved_end.aln": {"seqA": "MKTAYIAKQR", "seqB": "MKTAYLAKGW", "seqC": "MKSAYIAKWD"},
    "small.nex": {"t1": "ACGTACGT", "t2": "ACGTACGA", "t3": "TCGTACCA", "t4": "TCGTACCC"},
    "inserts.a3m": {"q": "MKTAY", "h1": "MKTA_", "h2": "MRTAY"},
}
CATEGORIES = {
    "numbered_header.csv": {"a": "1234", "b": "2213", "c": "3124", "d": "1121"},
    "categories_with_total.csv": {"r1": "12", "r2": "22", "r3": "11"},
    "allele_profiles.tsv": {"s1": "71", "s2": "7_", "s3": "7_", "s4": "21"},
    "presence.Rtab": {"iso1": "1011", "iso2": "1101", "iso3": "0101"},
}


@pytest.mark.parametrize(("name", "expected"), (ALIGNMENTS | CATEGORIES).items())
def test_rows_to_cluster(name, expected):
    read = tm.read_alignment if name in ALIGNMENTS else tm.read_categories
    assert rows(read(FILES / name)) == rows(read_rows(FILES / name, {})) == expected


COUNTS = {
    "S1.star_gene_counts.tsv": ({"S1": [496, 397]}, ["G1", "G2"]),
    "S1ReadsPerGene.out.tab": ({"S1": [496, 397]}, ["G1", "G2"]),
    "oarfish.quant": ({"oarfish": [12, 300, 7]}, ["T1", "T2", "T3"]),
    "featurecounts_extra.txt": ({"S1": [5, 30], "S2": [9, 40]}, ["G1", "G2"]),
    "tenx_antibody": ({"c1": [5, 0], "c2": [0, 3]}, ["E1", "E2"]),
    "tenx_geo_names": ({"c1": [5, 0, 9000], "c2": [0, 3, 7000]}, ["E1", "E2", "E3"]),
    "tenx.h5": ({"c1": [5, 0], "c2": [0, 3]}, ["E1", "E2"]),
    "metadata.gct": ({"S1": [1, 3, 5], "S2": [2, 4, 6]}, ["G1", "G2", "G3"]),
    "htseq_header_attribute.tsv": ({"S1": [1, 3], "S2": [2, 4]}, ["G1", "G2"]),
    "htseq_mtx/counts.mtx": ({"S1": [5, 0, 8], "S2": [0, 3, 0]}, ["G1", "G2", "G3"]),
    "htseq_exon_number.tsv": (
        {"htseq_exon_number": list(range(7, 316, 7))},
        [f"G{i}" for i in range(1, 46)],
    ),
}


@pytest.mark.parametrize("name", COUNTS)
def test_counts(name):
    counts = tm.read_counts(FILES / name, strand="reverse")
    assert (counts.T.to_dict("list"), list(counts.columns)) == COUNTS[name]


def test_an_antibody_is_noted():
    notes = tm.read_counts(FILES / "tenx_antibody").attrs["notes"]
    assert "Set aside features of the kind 'Antibody Capture': 'CD3'." in notes


LABELS = {
    "labels_1_and_1.0.csv": {"S1": "1", "S2": "1", "S3": "0", "S4": "0"},
    "labels_without_header.csv": {"S1": "a", "S2": "b", "S3": "b", "S4": "c"},
    "series_matrix.txt": {"GSM1": "no", "GSM2": "no", "GSM3": "yes", "GSM4": "yes"},
    "condition_first.txt": {"ctl_1": "ctl", "ctl_2": "ctl", "inf_1": "inf", "inf_2": "inf"},
}


@pytest.mark.parametrize("name", LABELS)
def test_labels(name):
    assert tm.read_labels(FILES / name).to_dict() == LABELS[name]


@pytest.mark.parametrize(
    ("read", "name", "options", "message"),
    [
        (tm.read_labels, "first_label_one.cls", {}, "'tumour', as GSEA.*'normal', as GenePattern"),
        (tm.read_counts, "S1ReadsPerGene.out.tab", {"strand": "forward"}, "only 0.8% of the reads"),
        (tm.read_counts, "log2_three_decimals.tsv", {}, "look logged"),
        (tm.read_counts, "quartered.csv", {}, "look scaled"),
        (tm.read_counts, "date_genes.csv", {"sum_duplicates": True}, "into dates.*'1-Mar'"),
    ],
)
def test_refusals(read, name, options, message):
    with pytest.raises(tm.InputError, match=message):
        read(FILES / name, **options)
