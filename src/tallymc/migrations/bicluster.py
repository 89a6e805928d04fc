"""Bi-clusterings in formats 1 and 2."""

import xarray as xr

from tallymc.bicluster.posterior.levels import add_levels


def upgrade(idata: xr.DataTree) -> xr.DataTree:
    """Derive the levels from the table and the best partition, as a new fit does."""
    add_levels(idata)
    return idata
