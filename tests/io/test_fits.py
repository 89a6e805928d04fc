import pickle
from contextlib import contextmanager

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


@pytest.fixture
def older(idata, tmp_path):
    """A fit as format 2 wrote it."""
    idata.attrs["format_version"] = 2
    encoding = {"/posterior": {"mu": {"fletcher32": True}}}
    idata.to_netcdf(tmp_path / "older.nc", engine="h5netcdf", encoding=encoding)
    return tmp_path / "older.nc"


@pytest.fixture
def full_disk():
    resource = pytest.importorskip("resource")

    @contextmanager
    def limited(size):
        earlier = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, earlier[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, earlier)

    return limited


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


def test_a_fit_cannot_pull_in_another_file(older, write):
    with h5py.File(older, "a") as file:
        file.create_dataset("x", (4,), "u1", external=[(write("text", "other.txt"), 0, 4)])
    with pytest.raises(tm.InputError, match="links to other data"):
        tm.load(older)


def test_a_small_fit_cannot_unpack_to_any_size(older):
    with h5py.File(older, "a") as file:
        file.create_dataset("x", (10**6, 10**6), "f8", chunks=(10, 10))
    with pytest.raises(tm.InputError, match="past the limit"):
        tm.load(older)


def test_any_flipped_bit_zeroed_sector_or_cut_is_refused_unparsed(saved, monkeypatch):
    sound = saved.read_bytes()
    ends = [*range(64 * 8), *range(8 * (len(sound) - fits.SEAL_BYTES), 8 * len(sound))]
    bits = [*ends, *np.random.default_rng(0).integers(0, 8 * len(sound), 200).tolist()]
    number = int.from_bytes(sound, "little")
    damaged = [(number ^ 1 << bit).to_bytes(len(sound), "little") for bit in bits]
    damaged += [
        (sound[:start] + bytes(size) + sound[start + size :])[: len(sound)]
        for size in (512, 4096)
        for start in range(0, len(sound), size)
    ]
    damaged += [sound[:-1], sound[: -fits.SEAL_BYTES - 1], sound + b"\n"]
    monkeypatch.setattr(h5py, "File", lambda *_: pytest.fail("HDF5 saw a damaged file"))
    for content in set(damaged) - {sound}:
        saved.write_bytes(content)
        with pytest.raises(tm.InputError, match="damaged"):
            fits.read_fit(saved)


def test_a_fit_without_its_seal_does_not_pass_for_an_older_one(saved):
    saved.write_bytes(saved.read_bytes()[: -fits.SEAL_BYTES])
    with pytest.raises(tm.InputError, match="lacks its checksum"):
        fits.read_fit(saved)


def test_a_sealed_fit_is_a_netcdf_file_that_arviz_opens(saved):
    import arviz as az

    with az.from_netcdf(saved) as opened:
        assert (opened["posterior"]["mu"] == DRAWS).all()


def test_an_older_fit_is_checked_as_far_as_it_can_be(older):
    assert (fits.read_fit(older)["posterior"]["mu"] == DRAWS).all()
    older.write_bytes(older.read_bytes().replace(DRAWS[0, 7].tobytes(), bytes(8)))
    with pytest.raises(tm.InputError, match="damaged"):
        fits.read_fit(older)


@pytest.mark.parametrize("fit", ["saved", "older"])
def test_an_old_library_is_not_taken_for_damage(fit, request, monkeypatch):
    path = request.getfixturevalue(fit)
    monkeypatch.delattr(xr, "load_datatree")
    with pytest.raises(AttributeError, match="load_datatree"):
        fits.read_fit(path)


def test_after_a_full_disk_the_fit_can_still_be_saved(idata, saved, full_disk):
    before = saved.read_bytes()
    for path in (saved, saved.parent / "new" / "fit.nc"):
        with full_disk(4000), pytest.raises(OSError, match="too large") as error:
            fits.write_fit(idata, path, overwrite=True)
        assert error.value.filename == str(path)
    assert list(saved.parent.iterdir()) == [saved]
    assert saved.read_bytes() == before
    fits.write_fit(idata, saved.parent / "elsewhere.nc")
    assert fits.read_fit(saved.parent / "elsewhere.nc").identical(idata)
