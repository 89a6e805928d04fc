import gzip

import pytest

import tallymc as tm

HEADER = "##fileformat=VCFv4.2\n#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT a b c\n"


def vcf(*lines):
    return (HEADER + "\n".join(lines)).replace(" ", "\t")


def cells(table):
    return table.astype(object).fillna("").to_dict("list")


def test_a_vcf_has_people_in_rows_and_genotypes_without_phase(write):
    text = vcf(
        "1 10 rs1 G A . PASS . GT:DP 0|1:7 1|0:9 1/1",
        "1 20 . C T,CAA . q10 . GT 2/1 ./. ./1",
        "Y 30 . T C . . . GT 1 . 0",
        "Y 30 . T G . . . GT 0 0 1",
    )
    table = tm.read_categories(write(gzip.compress(text.encode()), "calls.txt"))
    assert list(table.index) == ["a", "b", "c"]
    assert cells(table) == {
        "rs1": ["A/G", "A/G", "A/A"],
        "1:20": ["CAA/T", "", ""],
        "Y:30:T:C": ["C", "", "T"],
        "Y:30:T:G": ["T", "T", "G"],
    }
    assert "Kept 1 variant that did not pass the filters." in table.attrs["notes"]
    fewer = tm.read_categories(write(text), ignore="b", missing="A/A")
    assert cells(fewer)["rs1"] == ["A/G", ""]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (vcf(), "no variants"),
        (vcf("1 10 . G A . . . GT 0/1 0/0"), "line 3, has 11 cells"),
        (vcf("1 10 . G A . . . GT 0/1 0/0 0/2"), "line 3, has the genotype '0/2'"),
        (vcf("1 10 . G A . . . DS 0.1 1.9 1"), "no genotypes"),
        (vcf().replace("\tFORMAT\ta\tb\tc", ""), "names samples"),
        (gzip.compress(b"BCF\x02\x02\0"), "bcftools view"),
        ("CHR,POS,REF,a,b\n1,5,A,A,G\n1,9,C,T,C\n", "variants in its rows"),
    ],
    ids=lambda case: str(case)[-20:],
)
def test_refusals_name_the_cause(content, message, write):
    with pytest.raises(tm.InputError, match=message):
        tm.read_categories(write(content))


@pytest.mark.parametrize(
    "content",
    [
        "#Name,ST,x,y\na,11,3,-1\nb,12,0,7\nc,-,-,7\n",
        "isolate,x,y,cgST,clonal_complex\na,3.0,,11,CC1\nb,0,7,12,CC2\nc,N,7,,\n",
        "genome,x,y\na,INF-3,PLOT5\nb,NIPH,INF-7\nc,ASM,7\n",
        "a,sen,11,x(3),y(-)\nb,sen,12,x(-),y(7)\nc,sen,-,x(-),y(7)\n",
    ],
)
def test_allele_profiles(content, write):
    table = tm.read_categories(write(content))
    assert list(table.index) == ["a", "b", "c"]
    assert cells(table) == {"x": ["3", "", ""], "y": ["", "7", "7"]}


def test_zero_is_an_answer_in_a_survey(write):
    path = write("id,ST,q1,q2\na,NY,0,3\nb,TX,2,-1\n")
    assert cells(tm.read_categories(path)) == {
        "ST": ["NY", "TX"],
        "q1": ["0", "2"],
        "q2": ["3", "-1"],
    }
    assert cells(tm.read_categories(path, alleles=True)) == {"q1": ["", "2"], "q2": ["3", ""]}


@pytest.mark.parametrize(
    "content",
    [
        "Gene,a,b\nx,1,0\ny,1,1\nTotal,2,1\n",
        "Gene,Non-unique Gene name,Annotation,a,b\nx,,kinase,a_01,\ny,,porin,a_02,b_07;b_08\n",
        "SNP,a,b\nx,1,0\ny,1,1\n",
        "FID IID PAT MAT SEX PHENOTYPE x y\nf a 0 0 1 -9 1 1\nf b 0 0 2 -9 0 1\n",
    ],
)
def test_isolates_become_rows(content, write):
    table = tm.read_categories(write(content))
    assert (list(table.index), cells(table)) == (["a", "b"], {"x": ["1", "0"], "y": ["1", "1"]})


def test_any_table_can_be_turned_or_left(write):
    path = write("question,ann,bob\nq1,yes,Yes\nq2,no,yes\n")
    assert cells(tm.read_categories(path, transpose=True)) == {
        "q1": ["yes", "yes"],
        "q2": ["no", "yes"],
    }
    assert list(tm.read_categories(write("Gene,a\nx,1\n"), transpose=False).index) == ["x"]


def test_real_genotypes(data_dir):
    people = tm.read_categories(data_dir / "categorical" / "ancestry.vcf.gz")
    assert people.shape == (2504, 55)
    assert people.nunique().max() == 3
    # The file's INFO gives AC=421 for this variant's C.
    assert people["rs3737576"].str.count("C").sum() == 421
    isolates = tm.read_categories(data_dir / "categorical" / "agona.profile.xz")
    assert isolates.shape == (67, 3002)
    assert isolates.isna().sum().sum() == 520
