"""Saved fits: one netCDF file that holds the whole DataTree."""

from importlib.metadata import version
from pathlib import Path
from typing import Literal

import h5py
import xarray as xr

from tallymc.errors import InputError
from tallymc.io.files import FilePath
from tallymc.io.outputs import staged

FORMAT_VERSION = 3
MODELS = ("classifier", "biclustering")
MAX_UNPACKED_BYTES = 32 * 2**30
COMPRESSED = {"zlib": True, "complevel": 1}
HDF5_START = b"\x89HDF\r\n\x1a\n"


def stamp(idata: xr.DataTree, model: Literal["classifier", "biclustering"]) -> None:
    """Mark a DataTree as a tallymc fit of this model, in today's format."""
    idata.attrs.update(
        model=model, format_version=FORMAT_VERSION, tallymc_version=version("tallymc")
    )


def write_fit(idata: xr.DataTree, path: FilePath, *, overwrite: bool = False) -> None:
    """Save a fit, whole or not at all, with checksums on its numbers."""
    encoding = {
        node.path: {
            # Small integers, such as partitions, shrink many times over; the rest hardly do.
            name: {"fletcher32": True} | (COMPRESSED if variable.dtype.itemsize <= 2 else {})
            for name, variable in node.data_vars.items()
            if variable.dtype.kind in "iubf" and variable.ndim and variable.size
        }
        for node in idata.subtree
    }
    with staged([path], overwrite=overwrite) as (draft,):
        idata.to_netcdf(draft, engine="h5netcdf", encoding=encoding)


def read_fit(path: FilePath) -> xr.DataTree:
    """Load a fit into memory. The file holds numbers and text only, so nothing in it is run."""
    try:
        with Path(path).open("rb") as file:
            start = file.read(len(HDF5_START))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if start != HDF5_START:
        raise InputError(f"{path} is not a fit that tallymc saved.")
    try:
        with h5py.File(path) as contents:
            _check_stamp(contents, path)
            _check_contents(contents, path)
        return xr.load_datatree(path, engine="h5netcdf")
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Damage surfaces as any kind of error, from three libraries.
        raise InputError(f"{path} is cut off or damaged. Copy it again, or fit again.") from error


def _check_stamp(contents: h5py.File, path: FilePath) -> None:
    if "format_version" in contents.attrs and "model" in contents.attrs:
        saved = contents.attrs["format_version"].item()
        if saved > FORMAT_VERSION:
            raise InputError(
                f"{path} was saved by a newer tallymc, in format {saved}; this one reads up to "
                f"format {FORMAT_VERSION}. Upgrade tallymc."
            )
        if contents.attrs["model"] in MODELS:
            return
    raise InputError(f"{path} is not a fit that tallymc saved.")


def _check_contents(contents: h5py.File, path: FilePath) -> None:
    """HDF5 can pull in other files on the reader's disk, or unpack to any size."""
    links: dict[str, object] = {}
    contents.visititems_links(links.__setitem__)
    size = 0
    for name, link in links.items():
        item = contents[name] if isinstance(link, h5py.HardLink) else None
        is_array = isinstance(item, h5py.Dataset)
        if item is None or (is_array and (item.external or item.is_virtual)):
            raise InputError(f"{path} is not a fit that tallymc saved: it links to other data.")
        size += item.nbytes if is_array else 0
    if size > MAX_UNPACKED_BYTES:
        raise InputError(
            f"{path} unpacks to {size / 2**30:,.0f} GiB, past the limit of "
            f"{MAX_UNPACKED_BYTES // 2**30} GiB."
        )
