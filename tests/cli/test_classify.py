import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tallymc as tm
from tallymc.cli import inputs, main
from tallymc.report.page import Page

QUICK = "--draws", "200", "--seed", "3"
FLAG = "fits_no_class"


@pytest.fixture(scope="module")
def result(files, tmp_path_factory):
    out = tmp_path_factory.mktemp("result")
    assert main(["fit", str(files.counts), str(files.sheet), "--out", str(out), *QUICK]) == 0
    return out


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_the_command_gives_what_python_gives(result, files, tallymc):
    assert set(contents(result)) == {"fit.nc", "genes.csv", "report.html"}
    done = tallymc("predict", result / "fit.nc", files.new, "--out", "calls.csv")
    calls = pd.read_csv("calls.csv", index_col="sample")
    assert done.status == 0
    assert list(calls) == ["prediction", "conditional_error", "p_control", "p_tumour", FLAG]
    assert calls["prediction"].to_dict() == files.labels[20:].to_dict()

    shuffled = tm.read_labels(files.sheet).sample(frac=1, random_state=0)
    fit = tm.OptimalBayesianClassifier(draws=200, random_state=3)
    fit.fit(tm.read_counts(files.counts), shuffled)
    new = tm.read_counts(files.new)
    np.testing.assert_allclose(calls.iloc[:, 2:4], fit.predict_proba(new))
    np.testing.assert_allclose(calls["conditional_error"], fit.conditional_error(new))


def test_one_new_sample_in_a_row_goes_to_standard_output(result, files, tallymc):
    tm.read_counts(files.new)[:1].set_axis(["=1+1"]).to_csv("one.csv")
    done = tallymc("predict", result, "one.csv")
    alone, batch = (
        pd.read_csv(io.StringIO(d.out)) for d in (done, tallymc("predict", result, files.new))
    )
    assert "Turned the table round" in done.err
    assert alone["sample"].tolist() == ["'=1+1"]
    assert alone["p_tumour"][0] == pytest.approx(batch["p_tumour"][0])


def test_the_report_of_a_saved_fit_is_the_one_that_fit_wrote(result, tallymc):
    assert tallymc("report", result, "--out", "again.html").status == 0
    assert Path("again.html").read_bytes() == (result / "report.html").read_bytes()


def test_an_earlier_result_or_an_input_is_not_replaced(result, files, tallymc):
    before = contents(result)
    done = tallymc("fit", files.counts, files.sheet, "--out", result)
    assert (done.status, "--overwrite" in done.err) == (1, True)
    done = tallymc("predict", result, files.new, "--out", result / "fit.nc", "--overwrite")
    assert (done.status, "replace the input" in done.err) == (1, True)
    assert contents(result) == before


@pytest.mark.parametrize(("mishap", "status"), [(KeyboardInterrupt, 130), (MemoryError, 1)])
def test_a_run_that_ends_early_leaves_the_result(
    mishap, status, result, files, tallymc, monkeypatch
):
    def fail(page):
        raise mishap

    monkeypatch.setattr(Page, "html", fail)
    before = contents(result)
    done = tallymc("fit", files.counts, files.sheet, "--out", result, "--overwrite", "--draws", 9)
    assert done.status == status
    assert contents(result) == before


def test_depths_covariates_and_groups_come_from_the_sheet(files, tallymc):
    options = "--factor batch --covariate age --depth-column reads --group-column patient"
    done = tallymc("fit", files.counts, files.sheet, "--out", "x", *options.split(), *QUICK)
    assert done.status == 0
    trace = tm.load("x/fit.nc").trace_
    assert trace["constant_data"]["covariate"].values.tolist() == ["batch=2", "age"]
    assert len(set(trace["training"]["group"].values)) == 14
    assert "--samples" in tallymc("predict", "x", files.new).err
    calls = pd.read_csv(
        io.StringIO(tallymc("predict", "x", files.new, "--samples", files.sheet).out)
    )
    assert calls["prediction"].tolist() == files.labels[20:].tolist()


def test_samples_are_matched_by_name_and_strays_are_listed(tmp_path):
    counts, sheet = tmp_path / "counts.csv", tmp_path / "sheet.csv"
    counts.write_text("id,g1,g2\na,1,2\nb,3,4\nc,5,6\nd,7,8\n")
    sheet.write_text("sample,label\nc,x\nb,\na,y\ne,y\n")
    with pytest.raises(tm.InputError, match=r"no row for sample 'd'.*has 'e'"):
        inputs.read_training([counts], sheet, {"skip_unlabelled": False})
    table, labels = inputs.read_training([counts], sheet, {"skip_unlabelled": True})
    assert dict(zip(table["g1"], labels, strict=True)) == {1: "y", 5: "x"}
    assert table.attrs["notes"][-2:] == [
        "Left out 2 samples with no label: 'b', 'd'.",
        "Left out 1 sample with no counts: 'e'.",
    ]


def test_one_table_can_hold_counts_and_labels(tmp_path):
    both = tmp_path / "both.csv"
    both.write_text("sample,g1,class,g2\na,1,x,2\nb,3,y,4\n")
    counts, labels = inputs.read_training([both], both, {})
    assert (counts.to_numpy().tolist(), labels.tolist()) == ([[1, 2], [3, 4]], ["x", "y"])


def test_a_cls_file_follows_the_table(tmp_path):
    counts, sheet = tmp_path / "counts.csv", tmp_path / "classes.cls"
    counts.write_text("gene,b,a\ng1,1,2\n")
    sheet.write_text("2 2 1\n# x y\n0 1\n")
    assert inputs.read_training([counts], sheet, {})[1].to_dict() == {"b": "x", "a": "y"}


def test_a_cls_file_leaves_the_faults_of_its_gct_to_the_options(tmp_path):
    counts, sheet = tmp_path / "a.gct", tmp_path / "a.cls"
    counts.write_text("#1.2\n2\t2\nName\tDescription\tb\ta\ng\tx\t1\t2\ng\ty\t3\t4\n")
    sheet.write_text("2 2 1\n# x y\n0 1\n")
    table, labels = inputs.read_training([counts], sheet, {"sum_duplicates": True})
    assert dict(zip(labels, table["g"], strict=True)) == {"x": 4, "y": 6}


def test_options_for_reading_reach_every_file_and_column(tmp_path):
    counts, sheet = tmp_path / "counts.csv", tmp_path / "sheet.csv"
    counts.write_text("gene,甲,乙\ng,1,2\n", "utf-8")
    sheet.write_text("sample,label,batch\n甲,肿瘤,run\n乙,正常,RUN\n", "gbk")
    options = {"encoding": "gbk", "match_case": True}
    table, labels = inputs.read_training([counts], sheet, options)
    assert labels.to_dict() == {"甲": "肿瘤", "乙": "正常"}
    assert list(inputs.SampleSheet(sheet, options).column("batch", table.index)) == ["run", "RUN"]


def test_predicting_in_a_new_process_needs_no_pymc_and_is_quiet(result, files, tmp_path):
    script = (
        "import sys; from tallymc.cli import main; status = main(sys.argv[1:]);"
        "sys.exit(sorted({'pymc', 'arviz', 'matplotlib'} & set(sys.modules)) or status)"
    )
    line = [sys.executable, "-c", script, "predict", result, files.new, "-o", tmp_path / "p.csv"]
    done = subprocess.run(line, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.slow
def test_named_genes_under_the_paper_s_prior(files, tallymc):
    Path("genes.txt").write_text("gene0003\n")
    options = "--prior paper --genes-file genes.txt --class-prior tumour=0.1,control=0.9"
    assert tallymc("fit", files.counts, files.sheet, "-o", "x", *options.split()).status == 0
    fit = tm.load("x/fit.nc")
    assert (fit.genes_, fit.class_prior_.tolist()) == (["gene0003"], [0.9, 0.1])


@pytest.mark.slow
def test_a_dense_covariance_too_large_is_refused(tallymc):
    counts, labels = tm.studies.simulate_transcriptome(3, 20_000)
    counts.T.to_csv("counts.csv")
    labels.to_csv("sheet.csv")
    done = tallymc("fit", "counts.csv", "sheet.csv", "-o", "x", "--prior=paper", "--genes=all")
    assert done.status == 1
    assert "20,000 genes" in done.err
    assert "auto" in done.err


@pytest.mark.slow
def test_studies(files, tallymc):
    options = "--n-train", 10, "--repeats", 2
    assert tallymc("study", "holdout", files.counts, files.sheet, "-o", "x", *options).status == 0
    errors = pd.read_csv("x/errors.csv")
    assert errors["classifier"].value_counts()["tallymc"] == 2
    assert errors["error"].mean() < 0.2
    assert tallymc("study", "paper", "3b", "-o", "y", *options).status == 0
    assert len(pd.read_csv("y/summary.csv")) == 5
    assert Path("y/figure.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_figure_4_is_the_same_on_a_dask_cluster(tallymc):
    distributed = pytest.importorskip("distributed")
    counts, labels = tm.studies.simulate_transcriptome({"LUAD": 12, "LUSC": 12}, 100)
    counts.T.to_csv("counts.csv")
    labels.to_csv("sheet.csv")
    line = "study paper 4 --counts counts.csv --labels sheet.csv --n-train 10 --repeats 2 --out"
    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=1, processes=False, **local) as cluster:
        assert tallymc(*line.split(), "there", "--dask", cluster.scheduler_address).status == 0
        assert cluster.workers[0].state.executed_count
    assert tallymc(*line.split(), "here").status == 0
    assert contents("there")["errors.csv"] == contents("here")["errors.csv"]


def test_an_exported_fit_adapts_to_another_study(result, files, tallymc):
    new = tm.read_counts(files.new)
    (new * np.resize([1, 1, 30], new.shape[1])).iloc[:, 5:].T.to_csv("other.csv")
    assert tallymc("export", result, "--out", "shared.nc").status == 0
    assert "--adapt" in tallymc("predict", "shared.nc", "other.csv").err
    done = tallymc("predict", "shared.nc", "other.csv", "--adapt", "--save-adapted", "there.nc")
    assert not pd.read_csv(io.StringIO(done.out))[FLAG].any()
    assert tallymc("predict", "there.nc", "other.csv").out == done.out
    assert "prediction only" in tallymc("report", "shared.nc", "--out", "report.html").err
