"""What a fit found out about its training samples, and about their batches."""

import numpy as np
import pandas as pd
import xarray as xr

from tallymc.classifier.posterior.trace import class_prior_of, data_of, groups_of
from tallymc.classifier.validation.correction import Tested, calibration_of
from tallymc.classifier.validation.novelty import yardsticks_of

# A label is doubted when another class is this many times as probable.
_DOUBTFUL_ODDS = 9


def sample_table(idata: xr.DataTree, tested: Tested | None) -> pd.DataFrame:
    """See `OptimalBayesianClassifier.sample_table`."""
    table, groups = data_of(idata, all_genes=True), groups_of(idata)
    rows, probability = np.arange(len(table)), np.full((len(table), len(table.labels)), np.nan)
    if tested is not None:
        probability[tested.rows] = tested.probability
    own = probability[rows, table.label_index]
    atypical = np.any(
        [idata[name]["distance"] > one.limit for name, one in yardsticks_of(idata).items()], axis=0
    )
    calls = pd.Series(table.labels[probability.argmax(axis=1)], dtype=object).mask(np.isnan(own))
    columns = {
        "label": table.labels[table.label_index],
        "held_out_probability": own,
        "depth": table.depth,
        "replicate_group": rows if groups is None else pd.factorize(groups)[0],
        "atypical": atypical,
        "held_out_call": calls.to_numpy(),
        "probably_mislabelled": (probability.max(axis=1) > _DOUBTFUL_ODDS * own) & ~atypical,
    }
    return pd.DataFrame(columns, pd.Index(table.samples, name="sample"))


def batch_table(idata: xr.DataTree) -> pd.DataFrame:
    """See `OptimalBayesianClassifier.batch_table`."""
    table, rows = data_of(idata, all_genes=True), []
    coding, left_out = table.coding, idata.get("left_out_batches")
    for term in coding.factors:
        levels, wrong = coding.levels_of(table.covariates, term), np.full(len(table), np.nan)
        if left_out is not None and term in left_out["term"]:
            rule = calibration_of(idata, np.arange(len(coding.terms)) == term)
            log_density = left_out["log_density"].sel(term=term).to_numpy()
            calls = rule.probabilities(log_density, class_prior_of(idata).mean).argmax(axis=1)
            wrong = np.where(np.isnan(log_density[:, 0]), np.nan, calls != table.label_index)
        for position, level in enumerate(coding.terms[term]["levels"]):
            own = levels == position
            sizes = np.bincount(table.label_index[own], minlength=len(table.labels))
            rows.append((coding.terms[term]["column"], level, *sizes, wrong[own].mean()))
    index = pd.MultiIndex.from_arrays(
        [[row[axis] for row in rows] for axis in (0, 1)], names=["factor", "level"]
    )
    return pd.DataFrame([row[2:] for row in rows], index, [*table.labels, "left_out_error"])
