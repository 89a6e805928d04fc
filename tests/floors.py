"""What the demo leaves untried, for .ci/floors to run after it on the oldest allowed libraries."""

import importlib
from importlib.metadata import requires, version
from pathlib import Path

import anndata
import pandas as pd
import xopen
from packaging.requirements import Requirement
from packaging.version import Version

import tallymc as tm

DEMO = Path("tallymc-demo")


def check_that_the_floors_are_installed():
    """The resolver silently passes over a floor that another requirement rules out."""
    higher = [
        f"{needed} resolved to {version(needed.name)}"
        for needed in map(Requirement, requires("tallymc"))
        if Version(version(needed.name))
        not in [Version(bound.version) for bound in needed.specifier if bound.operator == ">="]
    ]
    assert not higher, f"Raise these floors in pyproject.toml: {higher}"


def check_readers(counts):
    with xopen.xopen("counts.csv.zst", "wb") as file:
        file.write((DEMO / "counts.csv").read_bytes())
    assert Path("counts.csv.zst").read_bytes().startswith(b"\x28\xb5\x2f\xfd")
    pd.testing.assert_frame_equal(tm.read_counts("counts.csv.zst"), counts)

    names = (pd.DataFrame(index=axis.astype(object)) for axis in counts.axes)
    anndata.AnnData(counts.to_numpy(), *names).write_h5ad("counts.h5ad")
    assert (tm.read_counts("counts.h5ad").to_numpy() == counts.to_numpy()).all()
    assert not tm.read_counts(Path(__file__).parent / "io" / "titled.ods").empty


def check_saving(fit, table):
    fit.save("again.nc", overwrite=True)
    assert (tm.load("again.nc").predict(table) == fit.predict(table)).all()


def check_a_study(counts, labels):
    peers = tm.studies.strong_peers(genes=20)
    study = tm.studies.holdout_study(counts, labels, peers, repeats=2, checkpoint="run.jsonl")
    assert study.errors["error"].mean() < 0.4


if __name__ == "__main__":
    check_that_the_floors_are_installed()
    for module in (tm, tm.datasets, tm.plots, tm.studies):
        for name in module.__all__:
            getattr(module, name)
    # The parts of the extras that PyMC and joblib load, which would be slow to run.
    for name in ("distributed", "nutpie.compile_pymc", "joblib._dask"):
        importlib.import_module(name)
    counts = tm.read_counts(DEMO / "counts.csv")
    check_readers(counts)
    check_saving(tm.load(DEMO / "classifier" / "fit.nc"), counts)
    check_saving(
        tm.load(DEMO / "biclustering" / "fit.nc"), tm.read_alignment(DEMO / "alignment.fasta")
    )
    check_a_study(counts, tm.read_labels(DEMO / "samples.csv"))
    print("The package works with every direct dependency at its floor.")
