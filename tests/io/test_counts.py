import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import io, sparse

import tallymc as tm

PLAIN = "gene,s1,s2,s3\ng1,10,0,7\ng2,1200,5,3\n"
EXPECTED = {"g1": {"s1": 10, "s2": 0, "s3": 7}, "g2": {"s1": 1200, "s2": 5, "s3": 3}}


def notes(table):
    return " ".join(table.attrs["notes"])


@pytest.fixture(scope="module")
def simulated():
    """(gene, sample) counts."""
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.lognormal(3, 2, (300, 1)) * rng.lognormal(0, 0.4, 6))
    return pd.DataFrame(counts).add_prefix("s").add_prefix("g", axis=0)


# The file, the lines before its first gene, the summary lines after its last, the count columns.
FORMATS = [
    ("featurecounts.txt", 2, 0, slice(6, None)),
    ("gdc_augmented_star_gene_counts.tsv", 6, 0, slice(3, 4)),
    ("genepattern.gct", 3, 0, slice(2, None)),
    ("htseq_counts.txt", 0, 5, slice(1, 2)),
    ("htseq_counts_2.tsv", 1, 5, slice(1, 2)),
    ("htseq_counts_3.tsv", 0, 5, slice(3, 4)),
    ("kallisto_abundance.tsv", 1, 0, slice(3, 4)),
    ("r_write_table_quoted.txt", 1, 0, slice(1, None)),
    ("r_write_table_unquoted.txt", 1, 0, slice(1, None)),
    ("rnaseqc_gene_reads.gct", 3, 0, slice(2, 3)),
    ("rsem.genes.results", 1, 0, slice(4, 5)),
    ("salmon.merged.gene_counts.tsv", 1, 0, slice(2, None)),
    ("salmon/Sample_2.quant.sf", 1, 0, slice(4, 5)),
    ("star_ReadsPerGene.out.tab", 4, 0, slice(1, 2)),
]


@pytest.mark.parametrize(("name", "above", "below", "columns"), FORMATS)
def test_real_output_of_each_tool(name, above, below, columns, data_dir):
    path = data_dir / "formats" / name
    rows = [line.split("\t") for line in path.read_text().splitlines()][above : -below or None]
    counts = tm.read_counts(path)
    assert list(counts.columns) == [row[0].strip('"') for row in rows]
    assert counts.T.to_numpy().tolist() == [[round(float(x)) for x in r[columns]] for r in rows]


def test_real_salmon_folder(data_dir):
    counts = tm.read_counts(data_dir / "formats" / "salmon")
    assert list(counts.index) == ["Sample_1", "Sample_2", "Sample_3"]
    assert counts.iloc[0, :3].tolist() == [1, 0, 193]


def test_annotation_and_summaries_are_neither_genes_nor_samples(write):
    counts = tm.read_counts(
        write(
            "Geneid,Chr,Start,End,Strand,Length,s1,s2,s3,Total\n"
            "g1,1,5,9,+,4,10,0,7,17\ng2,X,5,9,-,4,1200,5,3,1208\n"
            "__no_feature,,,,,,9,9,9,27\nTotal,,,,,,1219,14,19,1252\n"
        )
    )
    assert counts.to_dict() == EXPECTED
    assert "'Length', 'Total'" in notes(counts)
    assert "'__no_feature', 'Total'" in notes(counts)


def test_scaled_columns_beside_the_counts_are_set_aside(write):
    counts = tm.read_counts(write("gene,a_count,a_FPKM,CPM_dose\ng1,40,0.5,7\n"))
    assert list(counts.index) == ["a_count", "CPM_dose"]


def test_a_sample_in_the_sheet_is_never_taken_for_annotation(write):
    path = write("gene,start,end\ng1,1,2\n")
    assert list(tm.read_counts(path, samples=["start", "end"]).index) == ["start", "end"]


@pytest.mark.parametrize(
    ("content", "culprit"),
    [
        ("gene,s1,pathway,s2,s3\ng1,10,wnt,0,7\ng2,1200,p53,5,3\n", "pathway"),
        ("gene,s1,s2,s3\ntissue,lung,lung,gut\ng1,10,0,7\ng2,1200,5,3\n", "tissue"),
    ],
)
def test_other_text_is_named_and_can_be_ignored(content, culprit, write):
    with pytest.raises(tm.InputError, match=f"'{culprit}'.*ignore="):
        tm.read_counts(write(content))
    assert tm.read_counts(write(content), ignore=culprit).to_dict() == EXPECTED


def test_a_row_of_groups_above_the_header_is_skipped(write):
    assert tm.read_counts(write(",Tumour,Tumour,Normal\n" + PLAIN)).to_dict() == EXPECTED


def test_names_tell_the_orientation(write):
    path = write("sample,g1,g2\ns1,10,1200\ns2,0,5\ns3,7,3\n")
    for hint in ({"samples": ["s3", "s1"]}, {"genes": ["g2"]}):
        counts = tm.read_counts(path, **hint)
        assert counts.to_dict() == EXPECTED
        assert "Turned the table round" in notes(counts)
    assert list(tm.read_counts(path).index) == ["g1", "g2"]
    assert tm.read_counts(path, genes_in="columns").to_dict() == EXPECTED
    assert tm.read_counts(write(PLAIN), genes_in="columns", samples=["s1"]).to_dict() == EXPECTED


def test_names_that_r_changed_are_matched_to_the_sheet(write):
    path = write("gene,X01.a,TCGA.B1,s3\ng1,1,2,3\n")
    counts = tm.read_counts(path, samples=["01-a", "TCGA-B1", "S3"])
    assert list(counts.index) == ["01-a", "TCGA-B1", "S3"]
    assert list(tm.read_counts(path, samples=["TCGA-B1", "TCGA B1"]).index)[1] == "TCGA.B1"


def test_bam_paths_become_sample_names_unless_the_sheet_has_them(write):
    paths = ["run/A_Aligned.sortedByCoord.out.bam", "run/B.1.sorted.bam"]
    path = write(f"Geneid,{','.join(paths)}\ng1,1,2\n")
    assert list(tm.read_counts(path).index) == ["A", "B.1"]
    assert list(tm.read_counts(path, samples=paths).index) == paths


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("g1,10,0\ng2,3,4\n", "no header"),
        ("s1,s2\n10,0\n3,4\n", "no column of names"),
        ("gene,s1,\ng1,1,2\n", "column 3 has values but no heading"),
        ("Gene ID,Reference,Start,Coverage,FPKM\ng1,7,100,3.5,1.5\n", "scaled values"),
        ("Status,a.bam\nAssigned,9\nUnassigned_Unmapped,1\n", "no genes"),
        ("gene,bases,count\ng1,1,2\n", "'count' beside 'bases'"),
        ("gene;a;b\ng1;16,633;0\ng2;3,170;1,585\ng3;1;7,209\n", "look logged"),
        ("g1,A,1,2\ng2,B,3,4\n__no_feature,,5,6\n", "no header"),
        ("gene,s1\nTP53,1\n43891,1\nMYC,1\nA,1\n43891,2\n", "into dates"),
        ("gene,s1\n2020-03-01,1\n2020-03-01,2\n", "into dates"),
        ("gene,s1,s1\ng1,1,2\n", "duplicate sample names: 's1'"),
        ("gene,s1\ng1,1\ng2,1\ng1,2\n", "duplicate gene names: 'g1'"),
        ("gene,s1\ng1,1e30\n", "which is no count"),
        ("gene,s1\ng1,True\n", "'True' in row 'g1'"),
        ("gene,s1,s2\ng1,1,2\ng2,3", "nothing in row 'g2', column 's2'"),
        ("gene,s1_TPM,s2_TPM\ng1,1,2\n", "scaled values"),
        ("#1.2\n3\t1\nName\tDescription\ts1\ng1\tx\t1\n", "announces 3 by 1"),
    ],
)
def test_refusals_name_the_cause(content, message, write):
    with pytest.raises(tm.InputError, match=message):
        tm.read_counts(write(content))


def test_numbers_as_names_stay_names(write):
    counts = tm.read_counts(write("entrez,101,102\n7157,1,2\n0672,3,4\n"))
    assert counts.to_dict() == {"7157": {"101": 1, "102": 2}, "0672": {"101": 3, "102": 4}}


def test_duplicate_genes_are_summed_on_request(write):
    path = write("gene,s1,s2,s3\ng1,4,0,7\ng2,1200,5,3\ng1,6,0,0\n")
    assert tm.read_counts(path, sum_duplicates=True).to_dict() == EXPECTED
    with pytest.raises(tm.InputError, match="negative"):
        tm.read_counts(write("gene,s1\ng1,4\ng1,-1\n"), sum_duplicates=True)


def test_one_gene_or_one_sample(write):
    assert tm.read_counts(write("gene,s1,s2\ng1,1,2\n")).shape == (2, 1)
    assert tm.read_counts(write("gene,s1\ng1,1\ng2,2\n")).to_dict("index") == {
        "s1": {"g1": 1, "g2": 2}
    }


def test_an_empty_sample_is_kept_and_named(write):
    counts = tm.read_counts(write("gene,s1,s2\ng1,1,0\ng2,2,0\n"))
    assert list(counts.index) == ["s1", "s2"]
    assert "no counts at all: 's2'" in notes(counts)


@pytest.mark.parametrize("cell", ["1.200", "1,200", "1 200", "1'200", "1,2E+03", "1200,0", "1.2e3"])
def test_numbers_as_spreadsheets_write_them(cell, write):
    path = write(PLAIN.replace(",", ";").replace("1200", cell))
    assert tm.read_counts(path).to_dict() == EXPECTED


def test_an_ambiguous_mark_is_asked_about(write):
    path = write("gene;s1\ng1;1.234\ng2;56\n")
    with pytest.raises(tm.InputError, match=r"'1\.234' in row 'g1'.*decimal="):
        tm.read_counts(path)
    assert tm.read_counts(path, decimal=",").iloc[0].tolist() == [1234, 56]
    assert tm.read_counts(path, decimal=".").iloc[0].tolist() == [1, 56]


def test_expected_counts_are_rounded_and_never_cut(write):
    counts = tm.read_counts(write("gene,s1,s2,s3\ng1,9.7,0.4,7\ng2,1200,4.9,3\n"))
    assert counts.to_dict() == EXPECTED
    assert "Rounded 3 fractional counts" in notes(counts)


SCALINGS = {
    "CPM": lambda x: x / x.sum() * 1e6,
    "CPM to two places": lambda x: (x / x.sum() * 1e6).round(2),
    "rounded CPM": lambda x: (x / x.sum() * 1e6).round().astype(int),
    "CPM of some genes": lambda x: (x / x.sum() * 1e6)[:100],
    "FPKM": lambda x: (x / x.sum() * 1e6).div(np.linspace(1, 4, len(x)), axis=0).round(1),
    "size factors": lambda x: x / (x.sum() / x.sum().mean()),
    "log2": lambda x: np.log2(x + 1),
    "log2 of sparse counts": lambda x: np.log2(x // 500 + 1),
    "rounded log2": lambda x: np.log2(x + 1).round(),
    "halved": lambda x: x / 2,
    "thirds": lambda x: (x / 3).round(2),
    "one sample scaled": lambda x: x * [1, 1, 1, 1, 1, 0.7317],
    "centred": lambda x: x.sub(x.mean(axis=1), axis=0),
    "proportions": lambda x: x / x.sum(),
}


@pytest.mark.parametrize("scaling", SCALINGS)
def test_scaled_values_are_refused(scaling, simulated, write):
    with pytest.raises(tm.InputError, match="raw read counts"):
        tm.read_counts(write(SCALINGS[scaling](simulated).to_csv()))


def test_the_user_can_vouch_for_fractions_but_not_for_tpm(simulated, write):
    counts = tm.read_counts(write((simulated + 0.25).to_csv()), estimated=True)
    assert counts.T.equals(simulated)
    with pytest.raises(tm.InputError, match="TPM"):
        tm.read_counts(write(SCALINGS["CPM"](simulated).to_csv()), estimated=True)


def test_reads_subsampled_to_a_million_are_counts(write):
    path = write("gene,a,b,c\ng1,1,2,3\ng2,999999,999998,999997\n")
    assert tm.read_counts(path)["g1"].tolist() == [1, 2, 3]


PER_SAMPLE = {
    "{}.htseq.counts": "g1\t{}\ng2\t{}\n__no_feature\t99\n",
    "{}_ReadsPerGene.out.tab": "N_unmapped\t9\t9\t9\ng1\t{}\t1\t2\ng2\t{}\t1\t2\n",
    "{}/quant.sf": "Name\tLength\tEffectiveLength\tTPM\tNumReads\n"
    "g1\t9\t8\t5\t{}.2\ng2\t9\t8\t5\t{}.125\n",
    "{}/abundance.tsv": "target_id\tlength\teff_length\test_counts\ttpm\n"
    "g1\t9\t8\t{}\t5\ng2\t9\t8\t{}.3\t5\n",
    "{}.genes.results": "gene_id\ttranscript_id(s)\tlength\teffective_length\texpected_count\tTPM\n"
    "g1\tt1,t2\t9\t8\t{}.00\t5\ng2\tt3\t9\t8\t{}.00\t5\n",
    "{}/x.rna_seq.augmented_star_gene_counts.tsv": "# gene-model: v36\n"
    "gene_id\tgene_name\tunstranded\tstranded_first\tstranded_second\ttpm_unstranded\n"
    "N_unmapped\t\t9\t9\t9\t\ng1\tA\t{}\t1\t2\t0.5\ng2\tB\t{}\t1\t2\t0.5\n",
}


@pytest.mark.parametrize("pattern", PER_SAMPLE)
def test_a_folder_or_list_of_files_for_each_sample(pattern, write, tmp_path):
    files = [
        write(PER_SAMPLE[pattern].format(first, EXPECTED["g2"][sample]), pattern.format(sample))
        for sample, first in EXPECTED["g1"].items()
    ]
    write("sample,label\ns1,a\n", "samples.csv")
    write(b"\0", ".DS_Store")
    assert tm.read_counts(tmp_path).to_dict() == EXPECTED
    assert tm.read_counts(files).to_dict() == EXPECTED


def test_the_strand_is_chosen(write):
    path = write("N_unmapped\t9\t9\t9\ng1\t30\t10\t20\n")
    assert tm.read_counts(path, strand="reverse").to_numpy().item() == 20
    with pytest.raises(tm.InputError, match="strand must be one of"):
        tm.read_counts(path, strand="minus")


@pytest.mark.parametrize(
    "header", ["", "gene,unstranded,forward,reverse\n", "ID,Unstranded,First strand,2nd strand\n"]
)
def test_star_s_columns_under_any_heading_are_one_sample(header, write):
    path = write(header + "g1,30,10,20\n", "a_ReadsPerGene.out.tab")
    assert tm.read_counts(path, strand="reverse").to_dict() == {"g1": {"a": 20}}


def test_files_are_joined_by_gene_and_must_hold_the_same_genes(write):
    first = write("g1\t1\ng2\t2\n", "a.txt")
    counts = tm.read_counts([first, write("g2\t4\ng1\t3\n", "b.txt")])
    assert counts.to_dict("list") == {"g1": [1, 3], "g2": [2, 4]}
    with pytest.raises(tm.InputError, match=r"c\.txt .* only one has 'g2'"):
        tm.read_counts([first, write("g1\t3\n", "c.txt")])


def test_anndata_in_memory_and_on_disk(simulated, tmp_path):
    anndata = pytest.importorskip("anndata")
    data = anndata.AnnData(np.log1p(simulated.T))
    with pytest.raises(tm.InputError, match="logged"):
        tm.read_counts(data)
    data.layers["counts"] = sparse.csr_matrix(simulated.T.to_numpy("float32"))
    data.obs["condition"] = pd.Categorical([*"aabbb", None])
    path = tmp_path / "data.h5ad"
    data.write_h5ad(path)
    assert tm.read_counts(data).T.equals(simulated)
    assert tm.read_counts(path).T.equals(simulated)
    assert tm.read_labels(path).dropna().to_dict() == dict(zip(simulated, "aabbb", strict=False))
    with pytest.raises(tm.InputError, match="no layer 'spliced'"):
        tm.read_counts(path, layer="spliced")
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(tm.InputError, match="damaged"):
        tm.read_counts(path)


def test_sparse_matrices_in_memory_and_on_disk(simulated, write, tmp_path):
    matrix = sparse.coo_array(simulated.to_numpy())
    counts = tm.read_counts(matrix.T, samples=simulated.columns, genes=simulated.index)
    assert counts.T.equals(simulated)
    io.mmwrite(tmp_path / "matrix.mtx", matrix)
    write("".join(f"{gene}\tsymbol\n" for gene in simulated.index), "features.tsv")
    with pytest.raises(tm.InputError, match=r"barcodes\.tsv"):
        tm.read_counts(tmp_path / "matrix.mtx")
    write("\n".join(simulated.columns), "barcodes.tsv")
    assert tm.read_counts(tmp_path / "matrix.mtx").T.equals(simulated)
    assert tm.read_counts(tmp_path).T.equals(simulated)


def test_a_sparse_matrix_too_large_to_unpack_is_refused():
    with pytest.raises(tm.InputError, match="past the limit"):
        tm.read_counts(sparse.coo_array((200_000, 30_000), dtype=int))


def test_reading_imports_no_heavy_library(write):
    script = (
        f"import sys, tallymc; tallymc.read_counts({str(write(PLAIN))!r}); tallymc.read_alignment;"
        "print(*{'pymc', 'arviz', 'matplotlib', 'numba', 'sklearn', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["pandas"]


@pytest.mark.parametrize(
    "content",
    [
        "bundle_id,target_id,tot_counts,est_counts,fpkm\n1,g1,9,10.2,3\n2,g2,9,0,0\n",
        "gene_id,raw_count,scaled_estimate,transcript_id\ng1,10,1e-5,t1\ng2,0,0,t2\n",
        "miRNA_ID,read_count,reads_per_million_miRNA_mapped,cross-mapped\ng1,10,5,N\ng2,0,0,N\n",
        "gene,baseMean,log2FoldChange,padj,x\ng1,3.5,-1,0.1,10\ng2,0,0,1,0\n",
    ],
)
def test_other_columns_of_numbers_do_not_become_samples(content, write):
    assert tm.read_counts(write(content)).to_dict("list") == {"g1": [10], "g2": [0]}


def test_reads_shared_between_two_genes_are_rounded(simulated, write):
    shared = simulated.astype(float)
    shared.iloc[::8] += 0.5
    assert tm.read_counts(write(shared.to_csv())).shape == (6, 300)


def test_a_matrix_never_takes_the_names_of_another(write):
    matrix = "%%MatrixMarket matrix coordinate integer general\n1 1 1\n1 1 5\n"
    first, second = write(matrix, "a_matrix.mtx"), write(matrix, "b_matrix.mtx")
    write("g1\n", "study_genes.tsv")
    write("cell\n", "a_barcodes.tsv")
    assert tm.read_counts(first).to_dict() == {"g1": {"cell": 5}}
    with pytest.raises(tm.InputError, match=r"b_barcodes\.tsv"):
        tm.read_counts(second)
