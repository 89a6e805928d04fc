"""Classifiers that were saved in formats 1 and 2."""

import json

import xarray as xr


def upgrade(idata: xr.DataTree) -> xr.DataTree:
    """They predict from the groups that they have. A default fit lacks its free variables."""
    if json.loads(idata.attrs["settings"])["prior"] == "auto":
        idata.attrs["lacking"] = json.dumps(["baseline", "difference", "loadings", "variance"])
    return idata
