import pickle

import h5py
import numpy as np
import pytest
import xarray as xr

import tallymc as tm
from tallymc.io import fits

DRAWS = np.random.default_rng(0).normal(size=(2, 500))


@pytest.fixture
def idata():
    posterior = xr.Dataset({"mu": (("gene", "draw"), DRAWS), "k": 3}, {"gene": ["NA", "é/1"]})
    idata = xr.DataTree.from_dict({"posterior": posterior})
    fits.stamp(idata, "classifier")
    return idata


@pytest.fixture
def saved(idata, tmp_path):
    fits.write_fit(idata, tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


def test_a_fit_comes_back_and_is_replaced_only_on_request(idata, saved):
    loaded = fits.read_fit(saved)
    assert loaded.identical(idata)
    loaded.attrs["remark"] = "second"
    with pytest.raises(FileExistsError, match="overwrite=True"):
        fits.write_fit(loaded, saved)
    fits.write_fit(loaded, saved, overwrite=True)
    assert fits.read_fit(saved).attrs["remark"] == "second"


def test_a_failed_save_leaves_the_earlier_fit(idata, saved):
    before = saved.read_bytes()
    idata["posterior"].attrs["unsaveable"] = {}
    with pytest.raises(TypeError):
        fits.write_fit(idata, saved, overwrite=True)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


@pytest.mark.parametrize("share", [0.01, 0.5, 0.999])
def test_a_cut_off_fit(share, saved):
    content = saved.read_bytes()
    saved.write_bytes(content[: int(share * len(content))])
    with pytest.raises(tm.InputError, match="cut off"):
        tm.load(saved)


def test_a_changed_number_is_noticed(saved):
    saved.write_bytes(saved.read_bytes().replace(DRAWS[0, 7].tobytes(), bytes(8)))
    with pytest.raises(tm.InputError, match="damaged"):
        tm.load(saved)


def test_a_newer_fit(idata, tmp_path):
    idata.attrs["format_version"] += 1
    fits.write_fit(idata, tmp_path / "fit.nc")
    with pytest.raises(tm.InputError, match="newer tallymc"):
        tm.load(tmp_path / "fit.nc")


def test_another_program_s_netcdf(idata, tmp_path):
    idata.attrs.clear()
    idata.to_netcdf(tmp_path / "other.nc", engine="h5netcdf")
    with pytest.raises(tm.InputError, match="not a fit"):
        tm.load(tmp_path / "other.nc")


def test_a_pickle_is_not_run(write, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return (tmp_path / "ran").mkdir, ()

    with pytest.raises(tm.InputError, match="not a fit"):
        tm.load(write(pickle.dumps(MakesFolder()), "fit.nc"))
    assert not (tmp_path / "ran").exists()


def test_a_fit_cannot_pull_in_another_file(saved, write):
    with h5py.File(saved, "a") as file:
        file.create_dataset("x", (4,), "u1", external=[(write("text", "other.txt"), 0, 4)])
    with pytest.raises(tm.InputError, match="links to other data"):
        tm.load(saved)


def test_a_small_fit_cannot_unpack_to_any_size(saved):
    with h5py.File(saved, "a") as file:
        file.create_dataset("x", (10**6, 10**6), "f8", chunks=(10, 10))
    with pytest.raises(tm.InputError, match="past the limit"):
        tm.load(saved)
