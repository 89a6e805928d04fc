import pandas as pd
import pytest

import tallymc as tm
from tallymc.io.outputs import as_csv


def cells(table):
    return table.astype(object).fillna("").to_numpy().tolist()


def test_kpax3_layout_has_no_header(write):
    table = tm.read_categories(write("a,,y,\nb,n,y,\nc,y,n,y\n"))
    assert list(table.columns) == [1, 2, 3]
    assert cells(table) == [["", "y", ""], ["n", "y", ""], ["y", "n", "y"]]


def test_a_header_is_told_without_a_usual_corner(write):
    assert list(tm.read_categories(write("who,q1,q2\na,y,n\nb,y,y\n")).columns) == ["q1", "q2"]
    path = write("who,1,2\na,1,2\nb,2,2\n")
    assert list(tm.read_categories(path, header=True).index) == ["a", "b"]


def test_a_table_with_no_names_keeps_its_first_column(write):
    table = tm.read_categories(write("colour,size\n" + "red,big\nblue,small\n" * 3))
    assert list(table.columns) == ["colour", "size"]
    assert list(table.index) == list("123456")


def test_missing_values_and_ignored_columns(write):
    path = write("id,party,q1\na,d,?\nb,r,y\n")
    assert "Read '?' as a value" in " ".join(tm.read_categories(path).attrs["notes"])
    assert cells(tm.read_categories(path, missing="?", ignore="party")) == [[""], ["y"]]


def test_letter_case_is_merged_except_for_alleles(write):
    table = tm.read_categories(write("id,vote,allele\n1,y,A\n2,Y,a\n3,y,a\n4,n,A\n"))
    assert cells(table.T) == [["y", "y", "y", "n"], ["A", "a", "a", "A"]]


def test_a_site_or_row_with_no_values_is_kept(write):
    table = tm.read_categories(write("id,q1,q2\na,y,\nb,,\n"))
    assert cells(table) == [["y", ""], ["", ""]]
    assert "no values at all: 'b'" in table.attrs["notes"][-1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,q1,q2\na,y,n\nb,y", r"line 3 \('b'\), has 2 cells"),
        ("id,q1\na,y\na,n\n", "duplicate row names: 'a'"),
        ("id,q1,q1\na,y,n\n", "duplicate column names: 'q1'"),
    ],
)
def test_refusals_name_the_cause(content, message, write):
    with pytest.raises(tm.InputError, match=message):
        tm.read_categories(write(content))


def test_our_own_clusters_are_a_partition(write):
    clusters = {"=a": 1, "'=a": 3, "'b": 3, "001": 2, "NA": 1}
    path = write(as_csv(pd.DataFrame({"id": clusters.keys(), "cluster": clusters.values()})))
    assert tm.read_partition(path).to_dict() == clusters


def test_real_kpax3_files(data_dir):
    table = tm.read_categories(data_dir / "formats" / "kpax3_headerless.csv")
    assert cells(table) == cells(tm.read_categories(data_dir / "categorical" / "vote.csv")[:31])
    path = data_dir / "formats" / "kpax3_partition.csv"
    assert tm.read_partition(path).to_dict() == pd.read_csv(path, names=["k"])["k"].to_dict()


def test_numbered_columns_are_told_from_answers_or_asked_about(write):
    below = "r1,1,2,3\nr2,3,2,2\n"
    assert len(tm.read_categories(write("who,1,2,3\n" + below))) == 2
    assert len(tm.read_categories(write("r0,1,2,3\n" + below))) == 3
    with pytest.raises(tm.InputError, match="header=True or header=False"):
        tm.read_categories(write("ann,1,2,3\nbob,3,2,1\n"))


def test_totals_are_neither_rows_nor_sites(write):
    table = tm.read_categories(write("id,q1,q2,Sum\na,1,2,3\nb,2,2,4\nMean,1.5,2,3.5\n"))
    assert cells(table) == [["1", "2"], ["2", "2"]]
    answers = tm.read_categories(write("health,sex\n" + "average,f\ngood,m\n" * 3))
    assert len(answers) == 6
