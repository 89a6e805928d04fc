"""Fits that earlier releases saved keep opening, whole, and keep their answers."""

import json
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import tallymc as tm
from tallymc.io.fits import FORMAT_VERSION
from tests.saved.write import answers

SAVED = sorted(Path(__file__).parent.glob("format-*/*.nc"))
each_saved_fit = pytest.mark.parametrize("path", SAVED, ids=lambda p: f"{p.parent.name}-{p.stem}")


def test_every_format_has_its_examples():
    assert {path.parent.name for path in SAVED} == {
        f"format-{version}" for version in range(1, FORMAT_VERSION + 1)
    }


@each_saved_fit
def test_a_saved_fit_keeps_its_answers(path):
    expected = json.loads(path.with_suffix(".json").read_text())
    for name, value in answers(tm.load(path)).items():
        # Densities are integrated to within 0.05 nat, by a method that may change.
        tolerance = {"log_density": 0.15, "probability": 0.03}.get(name, 1e-6)
        np.testing.assert_allclose(value, expected[name], rtol=0, atol=tolerance, err_msg=name)


@each_saved_fit
def test_a_saved_fit_loses_nothing_by_being_opened_reported_and_saved_again(path, tmp_path):
    fit = tm.load(path)
    tm.write_report(fit, tmp_path / "report.html")
    fit.save(tmp_path / "again.nc")
    again = xr.load_datatree(tmp_path / "again.nc")
    for node in xr.load_datatree(path).subtree:
        for name, variable in node.data_vars.items():
            assert again[node.path][name].equals(variable), (node.path, name)
