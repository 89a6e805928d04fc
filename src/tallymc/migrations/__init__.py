"""Bringing fits in the released formats 1 and 2 to the layout of today."""

import xarray as xr

from tallymc.io.fits import FORMAT_VERSION


def upgrade(idata: xr.DataTree) -> xr.DataTree:
    """The same fit in today's format. Nothing that it held is lost."""
    if idata.attrs["model"] == "classifier":
        from tallymc.migrations.classifier import upgrade
    else:
        from tallymc.migrations.bicluster import upgrade

    idata = upgrade(idata)
    idata.attrs["format_version"] = FORMAT_VERSION
    return idata
