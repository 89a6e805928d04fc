"""Bi-clusterings in formats 1 and 2."""

import json

import xarray as xr

from tallymc.bicluster.posterior.levels import add_levels


def upgrade(idata: xr.DataTree) -> xr.DataTree:
    """Record that all rows counted, and derive the levels as a new fit does."""
    for name in ("likelihood", "settings"):
        idata.attrs[name] = json.dumps(json.loads(idata.attrs[name]) | {"copies": "all"})
    settings = json.loads(idata.attrs["settings"])
    if settings["prior"]:
        # These were saved with their defaults, although the prior function replaced them.
        idata.attrs["settings"] = json.dumps(settings | {"discount": None, "concentration": None})
    add_levels(idata)
    return idata
