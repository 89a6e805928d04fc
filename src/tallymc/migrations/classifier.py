"""Classifiers that were saved in formats 1 and 2."""

import json

import numpy as np
import xarray as xr

from tallymc.classifier.posterior import trace
from tallymc.classifier.validation import design


def upgrade(idata: xr.DataTree) -> xr.DataTree:
    """They predict from the groups that they have. A default fit lacks its free variables."""
    if json.loads(idata.attrs["settings"])["prior"] == "auto":
        idata.attrs["lacking"] = json.dumps(["baseline", "difference", "loadings", "variance"])
    # Nothing was pooled, so the table's samples are the model's.
    shared = idata["constant_data"].to_dataset()[["label_index", "depth", "covariates"]]
    shared = (
        shared.drop_vars("covariate").rename_vars(obs="sample_name").drop_indexes("sample_name")
    )
    idata["training"] = idata["training"].to_dataset().assign(shared.reset_coords())
    table, groups = trace.data_of(idata, all_genes=True), trace.groups_of(idata)
    idata["training"] = idata["training"].to_dataset().assign(trace.design_of(table))
    if "folds" in idata:
        folds = idata["folds"].to_dataset()
        weights = design.weights(table, groups, folds["fold"].to_numpy())
        untested = np.bincount(table.label_index, weights, len(table.labels)) == 0
        slopes = np.zeros((len(table.covariate_names), len(table.labels)))
        idata["folds"] = folds.assign(
            weight=("obs", weights),
            untested=("label", untested),
            slopes=(("covariate", "label"), slopes),
        ).assign_attrs(caveat=design.caveat(table, groups, untested))
    return idata
