"""Saved fits: one netCDF file that holds the whole DataTree."""

from os import PathLike
from typing import Literal

import xarray as xr

FORMAT_VERSION = 1


def stamp(idata: xr.DataTree, model: Literal["classifier", "biclustering"]) -> None:
    """Mark a DataTree as a tallymc fit of this model, in today's format."""
    idata.attrs.update(model=model, format_version=FORMAT_VERSION)


def write_fit(idata: xr.DataTree, path: str | PathLike[str], *, overwrite: bool = False) -> None:
    idata.to_netcdf(path, engine="h5netcdf")


def read_fit(path: str | PathLike[str]) -> xr.DataTree:
    return xr.load_datatree(path, engine="h5netcdf")
