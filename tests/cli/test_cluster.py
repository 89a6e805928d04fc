import io
import os
import signal
import threading
import time
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import tallymc as tm
from tests.bicluster import phylogenies


def test_from_an_alignment_to_clusters_and_back(files, tallymc):
    done = tallymc("bicluster", files.alignment, "--out", "x", "--seed", 1)
    clusters = pd.read_csv("x/clusters.csv", index_col="id")
    assert (done.status, done.err) == (0, "")
    assert "24 rows fall into 2 clusters" in done.out
    assert list(clusters) == ["cluster", "level_1"]
    assert adjusted_rand_score(clusters["cluster"], files.clusters[clusters.index]) == 1
    assert pd.read_csv("x/sites.csv")["site"].tolist() == list(range(1, 21))
    assert tm.load("x/fit.nc").random_state == 1

    calls = pd.read_csv(io.StringIO(tallymc("predict", "x", files.alignment).out), index_col="id")
    assert calls["prediction"].to_dict() == clusters["cluster"].to_dict()


def test_a_table_with_a_start_under_kpax3_s_model(tallymc):
    Path("votes.csv").write_text("=a,y,y,?\nb,y,y,n\nc,n,n,y\nd,n,n,y\n")
    Path("start.csv").write_text('"d",2\n"c",2\n"b",1\n"=a",1\n')
    options = "--copies all --missing ? --missing-rule absent --column-weight 1 --noise per_cluster"
    done = tallymc(
        "bicluster", "votes.csv", "-o", "x", "--start", "start.csv", "--draws", 0, *options.split()
    )
    fit = tm.load("x/fit.nc")
    assert done.status == 0
    assert (fit.missing, fit.column_weight, fit.noise) == ("absent", 1, "per_cluster")
    assert (fit.start, fit.copies) == ([0, 0, 1, 1], "all")
    assert pd.read_csv("x/clusters.csv")["id"][0] == "'=a"
    assert pd.read_csv("x/sites.csv")["missing"].tolist() == [0, 0, 0.25]


def test_an_option_for_the_other_kind_of_file_is_refused(files, tallymc):
    assert "does not apply" in tallymc("bicluster", files.alignment, "-o", "x", "--ignore", "a").err


def test_a_fit_stopped_early_says_so_everywhere(files, tallymc):
    done = tallymc("bicluster", files.alignment, "--out", "x", "--max-sweeps", 4)
    assert "Warning: The fit has not converged" in done.err
    assert "--max-sweeps" in done.err
    assert "This fit has not converged" in Path("x/report.html").read_text("utf-8")
    assert not tm.load("x/fit.nc").converged_


@pytest.mark.slow
def test_ctrl_c_keeps_the_draws_and_the_earlier_result(files, tallymc, monkeypatch):
    tallymc("bicluster", files.alignment, "--out", "x")
    earlier, fit, pressed = Path("x/fit.nc").read_bytes(), tm.BiClustering.fit, []

    def press():
        pressed.append(time.monotonic())
        os.kill(os.getpid(), signal.SIGINT)

    def fit_until_interrupted(self, table):
        timer = threading.Timer(1, press)
        timer.start()
        try:
            return fit(self, table)
        finally:
            timer.cancel()

    monkeypatch.setattr(tm.BiClustering, "fit", fit_until_interrupted)
    long = "--draws", 10**5, "--max-sweeps", 10**8
    done = tallymc("bicluster", files.alignment, "--out", "x", "--overwrite", *long)
    assert done.status == 130
    assert time.monotonic() - pressed[0] < 30
    assert "has not converged" in done.err
    assert Path("x/fit.nc").read_bytes() == earlier
    (kept,) = Path("x").glob("interrupted-*/fit.nc")
    assert tm.load(kept).idata_["posterior"].sizes["draw"] > 1
    assert "interrupted" in tm.load(kept).convergence_report()


def write_fasta(path, table):
    Path(path).write_text(
        "".join(f">{name}\n{''.join(row)}\n" for name, *row in table.itertuples())
    )


@pytest.fixture
def clades(tallymc):
    """Three clades of two, in all.fasta, with their tree and a sample sheet."""
    table, truth = phylogenies.nested(48, 600, seed=1, branching=(3, 2), branch=(0.15, 0.06))
    write_fasta("all.fasta", table)
    Path("tree.nwk").write_text(phylogenies.newick(truth))
    truth[0].map("=country {}".format).rename("place")[::-1].rename_axis("id").to_csv("sheet.csv")
    return table, truth


def test_levels_lead_the_summary_and_every_table(clades, tallymc):
    known = "--tree", "tree.nwk", "--samples", "sheet.csv"
    done = tallymc("bicluster", "all.fasta", "-o", "x", *known)
    assert (done.status, done.err) == (0, "")
    assert "48 rows fall into 2 nested levels, of 3 and 6 clusters" in done.out
    clusters = pd.read_csv("x/clusters.csv", index_col="id")
    assert list(clusters) == ["cluster", "level_1", "level_2"]
    assert adjusted_rand_score(clusters["level_1"], clades[1][0]) == 1
    assert tm.read_partition("x/clusters.csv").nunique() == clusters["cluster"].nunique()
    assert set(pd.read_csv("x/markers.csv")["cluster"]) == set(
        pd.read_csv("x/levels.csv")["cluster"]
    )
    assert pd.read_csv("x/tree.csv")["agreement"].tolist() == [1] * 9
    crossed = pd.read_csv("x/cross_table.csv").query("level == 'level_1'")
    assert crossed["rows"].tolist() == [16] * 3
    assert crossed["value"].str.startswith("'=country").all()

    assert tallymc("annotate", "x", "-o", "y", *known).status == 0
    for name in ("tree.csv", "cross_table.csv", "microreact.csv", "itol_level_2.txt"):
        assert Path("y", name).read_bytes() == Path("x", name).read_bytes()


def test_a_tree_of_other_rows_is_refused_before_the_fit(clades, tallymc, monkeypatch):
    monkeypatch.delattr(tm.BiClustering, "fit")
    Path("tree.nwk").write_text("(x,(y,z));")
    done = tallymc("bicluster", "all.fasta", "-o", "x", "--tree", "tree.nwk")
    assert "No name in the tree ('x', 'y', 'z')" in done.err


@pytest.mark.slow
def test_a_new_clade_is_called_new_and_then_named_by_an_update(clades, tallymc):
    table, truth = clades
    write_fasta("early.fasta", table[truth[0] < 2])
    tallymc("bicluster", "early.fasta", "-o", "x")
    calls = pd.read_csv(io.StringIO(tallymc("predict", "x", "all.fasta").out), index_col="id")
    assert (calls["prediction"] == "new").tolist() == (truth[0] == 2).tolist()

    done = tallymc("update", "x", "all.fasta", "-o", "y")
    assert (done.status, done.err) == (0, "")
    assert "C.1 is new" in done.out
    before, after = (pd.read_csv(f"{name}/clusters.csv", index_col="id") for name in "xy")
    pd.testing.assert_frame_equal(after.loc[before.index], before)
    assert pd.read_csv("y/changes.csv")["cluster"].tolist() == ["C", "C.1", "C.2"]
    assert "would replace the input" in tallymc("update", "x", "all.fasta", "-o", "x").err
