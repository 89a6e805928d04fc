"""What the commands leave in their folder."""

import shutil
from pathlib import Path

import pytest

import tallymc as tm

QUICK = ("--draws", 0)


def names(folder):
    return {path.name for path in Path(folder).iterdir()}


def test_overwriting_removes_the_earlier_results_and_nothing_else(tallymc, files):
    assert tallymc("fit", files.counts, files.sheet, "--out", "fresh").status == 0
    assert tallymc("bicluster", files.alignment, "--out", "out", *QUICK).status == 0
    shutil.copytree("out", "copy")
    Path("copy").rename("out/interrupted-1")
    Path("out/mine.csv").write_text("kept")
    done = tallymc("fit", files.counts, files.sheet, "--out", "out", "--overwrite")
    assert names("out") == names("fresh") | {"mine.csv"}
    assert "Removed the earlier results" in done.out


def test_the_results_beside_a_format_2_fit_are_known(tallymc, files):
    Path("out").mkdir()
    shutil.copy(Path(__file__).parents[1] / "saved/format-2/default.nc", "out/fit.nc")
    Path("out/genes.csv").write_text("stale")
    assert tallymc("bicluster", files.alignment, "--out", "out", "--overwrite", *QUICK).status == 0
    assert "genes.csv" not in names("out")


def test_an_earlier_result_that_is_now_an_input_is_not_removed(tallymc, files):
    tallymc("bicluster", files.alignment, "--out", "out", *QUICK)
    done = tallymc("fit", files.counts, "out/clusters.csv", "--out", "out", "--overwrite")
    assert (done.status, "would replace the input" in done.err) == (1, True)
    assert "clusters.csv" in names("out")


def test_names_like_formulas_come_back_as_a_start(tallymc, files):
    first, second, *rest = files.alignment.read_text().split(">")[1:]
    renamed = [f"{n}\n{r.split()[1]}\n" for n, r in (("'=x", first), ("=x", second))]
    Path("odd.fasta").write_text(">" + ">".join(renamed + rest))
    tallymc("bicluster", "odd.fasta", "--out", "a", *QUICK)
    assert list(tm.read_partition("a/clusters.csv").index[:2]) == ["'=x", "=x"]
    done = tallymc("bicluster", "odd.fasta", "--out", "b", "--start", "a/clusters.csv", *QUICK)
    assert done.status == 0


def test_a_full_disk_is_one_line_and_leaves_nothing(tallymc, files, monkeypatch):
    resource = pytest.importorskip("resource")
    earlier, save = resource.getrlimit(resource.RLIMIT_FSIZE), tm.BiClustering.save

    def save_on_a_full_disk(*arguments, **options):
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, earlier[1]))
        try:
            save(*arguments, **options)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, earlier)

    monkeypatch.setattr(tm.BiClustering, "save", save_on_a_full_disk)
    done = tallymc("bicluster", files.alignment, "--out", "out", *QUICK)
    assert (done.status, done.err) == (1, "Error: File too large: out.\n")
    assert not names(".")
