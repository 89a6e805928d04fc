"""A fit without its training samples, which can be sent to another laboratory."""

import json
from dataclasses import asdict, replace

import numpy as np
import xarray as xr

from tallymc.classifier.adaptation import ADAPTED_ERROR, SCORES, scores_group
from tallymc.classifier.fitted import Fitted
from tallymc.classifier.posterior import trace
from tallymc.classifier.posterior.error import error_group
from tallymc.classifier.posterior.trace import ADAPTATION
from tallymc.classifier.prediction import Predictor
from tallymc.errors import InputError, name_some

# Only what is named is kept, and of that only what has no sample dimension.
_GROUPS = "predictive", "observed_data", "training", "folds", "left_out_batches"
_OF_PANELS = "panel", "panel_curve"
_ATTRIBUTES = "model", "format_version", "tallymc_version", "settings", "prior", "reading"


def for_prediction(fit: Fitted) -> xr.DataTree:
    """All that predicting and adapting need, and the error as it was estimated."""
    idata, predictor = fit.idata, fit.unadapted.predictor
    groups = {
        name: idata[name].to_dataset().drop_dims("obs", errors="ignore")
        for name in (*_GROUPS, *_OF_PANELS, ADAPTATION, ADAPTED_ERROR, *predictor.yardsticks)
        if name in idata
    }
    constant = idata["constant_data"].to_dataset()
    groups["constant_data"] = constant[["class_prior", "class_concentration"]]
    groups["error"] = error_group(fit.unadapted.error)
    groups[SCORES] = scores_group(predictor)
    if "obs" in constant.dims:
        groups["training"] = _without_traces_of_samples(predictor, groups["training"])
    shared = xr.DataTree.from_dict(groups)
    # The worst element of a user's own model may be a sample's.
    verdict = replace(trace.verdict_of(idata), rhat_of="not named", ess_of="not named")
    shared.attrs = {name: idata.attrs[name] for name in _ATTRIBUTES if name in idata.attrs}
    shared.attrs["convergence"] = json.dumps(asdict(verdict))
    return shared


def _without_traces_of_samples(predictor: Predictor, training: xr.Dataset) -> xr.Dataset:
    table, rule = trace.data_of(predictor.idata, all_genes=True), predictor.schema.depth_rule
    clinical = predictor.schema.clinical
    for term in table.coding.terms + (clinical.terms if clinical else []):
        if named := set(term.get("levels", ())) & {n for n in table.samples if isinstance(n, str)}:
            raise InputError(
                f"The levels of {name_some([term['column']])} include the sample name "
                f"{name_some(named)}, which the file would give away. Rename them and fit again."
            )
    if rule is None or rule.method != "tmm":
        return training
    # The reference is one sample's counts. The mean sample takes its place, on the same scale.
    rule = replace(rule, reference=training["typical_counts"].to_numpy(), unit=1.0)
    unit = np.exp(np.mean(np.log(rule.apply(table.counts, table.samples) / table.depth)))
    return training.assign(depth_reference=("table_gene", rule.reference), depth_unit=unit)
