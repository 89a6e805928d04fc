import io

import pandas as pd
import pytest
from Bio import Phylo

import tallymc as tm
from tests.bicluster import phylogenies


def tree_of(text):
    return Phylo.read(io.StringIO(text), "newick")


def test_agreement_is_the_jaccard_index_with_the_nearest_clade(clades, clades_fit):
    truth = clades[1].copy()
    truth.loc["s0"] = truth.loc["s8"]
    agreement = clades_fit.tree_agreement(tree_of(phylogenies.newick(truth)))
    left, joined = (clades_fit.levels_.loc[row, "level_2"] for row in ("s0", "s8"))
    assert agreement.loc[left].tolist() == ["level_2", 12, 11 / 12, 1, 0]
    assert agreement.loc[joined].tolist() == ["level_2", 12, 12 / 13, 0, 1]
    assert (agreement["agreement"] == 1).sum() == 8


def test_the_root_and_other_tips_do_not_matter(clades, clades_fit):
    tree = tree_of(phylogenies.newick(clades[1]).replace("s4:", "outgroup:1,s4:"))
    tree.root_with_outgroup("s0")
    assert set(clades_fit.tree_agreement(tree)["agreement"]) == {1}


def test_annotation_files_name_rows_as_the_tree_does(clades):
    table, truth = clades
    fit = tm.BiClustering(draws=0).fit(table.rename(index="A/New York:{}".format))
    tree = tree_of(phylogenies.newick(truth[1:].rename(index="A/New_York_{}".format)))
    with pytest.warns(UserWarning, match="lacks 1 row: 'A/New York:s0'"):
        files = fit.annotation_files(tree)
    sheet = pd.read_csv(io.BytesIO(files["microreact.csv"]), index_col="id")
    assert sheet.loc["A/New_York_s5", "level_2"] == fit.levels_.loc["A/New York:s5", "level_2"]
    assert sheet["level_2__colour"].nunique() == 9
    header, data = files["itol_level_2.txt"].decode().split("DATA\n")
    assert header.startswith("DATASET_COLORSTRIP\nSEPARATOR TAB\n")
    lines = [line.split("\t") for line in data.splitlines()]
    assert lines == sheet[["level_2__colour", "level_2"]].reset_index().to_numpy().tolist()


def test_a_sheet_is_matched_by_name(clades, clades_fit):
    sheet = pd.DataFrame({"host": ["bat", "pig", None, "pig"] * 27}, clades[0].index)
    table = clades_fit.cross_table(sheet.sample(frac=1, random_state=0), level="level_1")
    expected = pd.crosstab(clades_fit.levels_["level_1"], sheet["host"])
    for figure, truth in {
        "rows": expected,
        "share_of_cluster": expected.div(expected.sum(axis=1), axis=0),
        "share_of_value": expected / expected.sum(),
    }.items():
        found = table.pivot(index="cluster", columns="value", values=figure)
        assert found.to_dict() == truth.to_dict()
    with pytest.raises(tm.InputError, match="No name in the sample sheet"):
        clades_fit.cross_table(sheet.reset_index())
