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


def test_from_an_alignment_to_clusters_and_back(files, tallymc):
    done = tallymc("bicluster", files.alignment, "--out", "x", "--seed", 1)
    clusters = pd.read_csv("x/clusters.csv", index_col="id")
    assert (done.status, done.err) == (0, "")
    assert "24 rows fall into 2 clusters" in done.out
    assert list(clusters) == ["cluster"]
    assert adjusted_rand_score(clusters["cluster"], files.clusters[clusters.index]) == 1
    assert pd.read_csv("x/sites.csv")["site"].tolist() == list(range(1, 21))
    assert tm.load("x/fit.nc").random_state == 1

    calls = pd.read_csv(io.StringIO(tallymc("predict", "x", files.alignment).out), index_col="id")
    assert calls["prediction"].to_dict() == clusters["cluster"].to_dict()


def test_a_table_with_a_start_under_kpax3_s_model(tallymc):
    Path("votes.csv").write_text("=a,y,y,?\nb,y,y,n\nc,n,n,y\nd,n,n,y\n")
    Path("start.csv").write_text('"d",2\n"c",2\n"b",1\n"=a",1\n')
    options = "--missing ? --missing-rule absent --column-weight 1 --noise per_cluster --draws 0"
    done = tallymc("bicluster", "votes.csv", "-o", "x", "--start", "start.csv", *options.split())
    fit = tm.load("x/fit.nc")
    assert done.status == 0
    assert (fit.missing, fit.column_weight, fit.noise) == ("absent", 1, "per_cluster")
    assert fit.start == [0, 0, 1, 1]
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
