"""The layout of a classifier's DataTree: writing its groups, and reading them back."""

import json
from dataclasses import asdict

import numpy as np
import pandas as pd
import xarray as xr

from tallymc.arrays import IntArray
from tallymc.classifier.posterior.decision import ClassPrior
from tallymc.classifier.preprocessing.covariates import Covariates
from tallymc.classifier.preprocessing.data import Samples, TrainingData
from tallymc.classifier.preprocessing.depth import DepthRule
from tallymc.classifier.preprocessing.tables import Schema
from tallymc.classifier.settings import Settings
from tallymc.errors import InputError
from tallymc.io.fits import stamp
from tallymc.sampling.convergence import Convergence

ADAPTATION = "adaptation"
_AFFORDABLE_CELLS, _FEWEST_DRAWS = 8_000_000, 100


def assemble(
    data: TrainingData,
    class_prior: ClassPrior,
    verdict: Convergence,
    hyperparameters: xr.Dataset | None = None,
    **groups: xr.Dataset,
) -> xr.DataTree:
    """The model's side of a trace. `groups` hold at least `posterior` and `predictive`."""
    observed = xr.Dataset(
        {"counts": (("obs", "gene"), data.counts)}, {"obs": data.samples, "gene": data.genes}
    )
    constant = xr.Dataset(
        {
            "label_index": ("obs", data.label_index),
            "depth": ("obs", data.depth),
            "covariates": (("obs", "covariate"), data.covariates),
            "class_prior": ("label", class_prior.mean),
            "class_concentration": class_prior.concentration,
        },
        {"obs": data.samples, "label": data.labels, "covariate": data.covariate_names.astype(str)},
    )
    constant = constant.assign(hyperparameters or {})
    idata = xr.DataTree.from_dict(groups | {"observed_data": observed, "constant_data": constant})
    idata.attrs["convergence"] = json.dumps(asdict(verdict))
    return idata


def record_training(
    idata: xr.DataTree,
    settings: Settings,
    schema: Schema,
    table: TrainingData,
    groups: np.ndarray | None,
    notes: list[str],
) -> None:
    """Add what is needed to read new tables, to fit again in folds, and to be saved."""
    rule = schema.depth_rule
    compact = table.counts.astype(np.min_scalar_type(table.counts.max()))
    training = xr.Dataset(
        {"counts": (("obs", "table_gene"), compact), **design_of(table)},
        {"table_gene": table.genes, "column": schema.columns.to_numpy()},
        {"covariates": json.dumps(schema.covariates.terms)},
    )
    if rule is not None:
        training["depth_reference"] = ("table_gene", rule.reference)
        training["depth_unit"] = rule.unit
    if groups is not None:
        training["group"] = ("obs", groups)
    if table.repeats is not None:
        training["repeat"] = ("obs", table.repeats)
    if schema.clinical is not None:
        training["clinical_values"] = ("obs", "clinical"), table.clinical
        training.attrs["clinical"] = json.dumps(schema.clinical.terms)
    idata["training"] = training
    stamp(idata, "classifier")
    idata.attrs.update(settings=settings.to_json(), notes=json.dumps(notes))


def design_of(table: TrainingData) -> xr.Dataset:
    """The rest of the `training` group. Its samples are the table's, before repeats are pooled."""
    centred = table.covariates - table.covariates.mean(axis=0)
    return xr.Dataset(
        {
            "sample_name": ("obs", table.samples),
            "label_index": ("obs", table.label_index),
            "depth": ("obs", table.depth),
            "covariates": (("obs", "covariate"), table.covariates),
            "typical_counts": ("table_gene", (1 / table.depth) @ table.counts / len(table)),
            "usual_depth": np.exp(np.log(table.depth).mean()),
            "covariate_mean": ("covariate", table.covariates.mean(axis=0)),
            "covariate_covariance": (
                ("covariate", "covariate_other"),
                centred.T @ centred / len(table),
            ),
        }
    )


def require_training(idata: xr.DataTree, purpose: str) -> None:
    if "counts" not in idata["observed_data"]:
        raise InputError(
            f"{purpose} needs the training samples, and this fit was saved for prediction only."
        )


def refuse_panel(idata: xr.DataTree, purpose: str) -> None:
    if "panel" in idata:
        raise InputError(
            f"{purpose} must repeat the choice of genes, and a panel keeps only those it chose. "
            "Use the fit that it came from, its `panel_curve`, or a validation set."
        )


def _names(idata: xr.DataTree, path: str) -> np.ndarray:
    values = idata[path].to_numpy()
    return values.astype(object) if values.dtype.kind in "UT" else values


def labels_of(idata: xr.DataTree) -> np.ndarray:
    return _names(idata, "constant_data/label")


def genes_of(idata: xr.DataTree) -> np.ndarray:
    return _names(idata, "observed_data/gene")


def _coding_of(idata: xr.DataTree) -> Covariates:
    return Covariates(
        json.loads(idata.children.get("training", idata).attrs.get("covariates", "[]"))
    )


def settings_of(idata: xr.DataTree) -> Settings:
    return Settings.from_json(idata.attrs["settings"])


def verdict_of(idata: xr.DataTree) -> Convergence:
    return Convergence(**json.loads(idata.attrs["convergence"]))


def class_prior_of(idata: xr.DataTree) -> ClassPrior:
    if ADAPTATION in idata and "class_prior" in idata[ADAPTATION]:
        return ClassPrior(idata[ADAPTATION]["class_prior"].to_numpy(), np.inf)
    constant = idata["constant_data"]
    return ClassPrior(constant["class_prior"].to_numpy(), constant["class_concentration"].item())


def n_draws_of(idata: xr.DataTree) -> int:
    return idata["posterior"].sizes["chain"] * idata["posterior"].sizes["draw"]


def spread_draws(idata: xr.DataTree, most: int) -> tuple[IntArray, dict[str, np.ndarray]]:
    """About `most` evenly spaced draws: their numbers through the chains, and their coordinates."""
    chains, length = idata["posterior"].sizes["chain"], idata["posterior"].sizes["draw"]
    coords = {"chain": np.arange(chains), "draw": np.arange(0, length, -(-chains * length // most))}
    return (coords["chain"][:, None] * length + coords["draw"]).ravel(), coords


def affordable_draws(data: TrainingData) -> int:
    """For work that is done on every training count under each draw."""
    return max(_AFFORDABLE_CELLS // data.counts.size, _FEWEST_DRAWS)


def data_of(idata: xr.DataTree, *, all_genes: bool = False) -> TrainingData:
    """The data that the model saw or, with `all_genes`, the whole table before any pooling."""
    require_training(idata, "This")
    group, gene = ("training", "table_gene") if all_genes else ("observed_data", "gene")
    design = idata["training" if all_genes else "constant_data"]
    return TrainingData(
        counts=idata[group]["counts"].to_numpy().astype(np.int64, copy=False),
        depth=design["depth"].to_numpy(),
        covariates=design["covariates"].to_numpy(),
        label_index=design["label_index"].to_numpy(),
        labels=labels_of(idata),
        genes=_names(idata, f"{group}/{gene}"),
        samples=_names(idata, "training/sample_name" if all_genes else "constant_data/obs"),
        covariate_names=_names(idata, "constant_data/covariate"),
        coding=_coding_of(idata),
        repeats=design["repeat"].to_numpy() if "repeat" in design else None,
        clinical=design["clinical_values"].to_numpy() if "clinical_values" in design else None,
    )


def require_same_table(table: TrainingData, idata: xr.DataTree) -> None:
    ours = data_of(idata, all_genes=True)
    parts = {
        "counts": "counts",
        "labels": "label_index",
        "depths": "depth",
        "covariates": "covariates",
    }
    for name, field in parts.items():
        given, fitted = getattr(table, field), getattr(ours, field)
        if given.shape != fitted.shape or not np.allclose(given, fitted, rtol=1e-9, atol=1e-9):
            raise InputError(f"The table's {name} are not those of the model, in the same order.")


def gene_choice(idata: xr.DataTree) -> int | np.ndarray:
    """The `genes` setting that repeats this fit's: a number if the labels chose, or else names."""
    genes = genes_of(idata)
    unnamed = isinstance(settings_of(idata).genes, str | int)
    return len(genes) if unnamed and len(genes) < idata["training"].sizes["table_gene"] else genes


def groups_of(idata: xr.DataTree) -> np.ndarray | None:
    """(sample,) integers that are equal for samples which folds must keep together."""
    return idata["training"]["group"].to_numpy() if "group" in idata["training"] else None


def schema_of(idata: xr.DataTree) -> Schema:
    training, settings = idata["training"], settings_of(idata)
    rule = None
    if "depth_reference" in training:
        reference, unit = training["depth_reference"].to_numpy(), training["depth_unit"].item()
        rule = DepthRule(settings.normalization, reference, unit)
    return Schema(
        columns=pd.Index(_names(idata, "training/column")),
        genes=pd.Index(_names(idata, "training/table_gene")),
        depth_column=settings.depth_column,
        depth_rule=rule,
        covariates=_coding_of(idata),
        typical=Samples(
            training["typical_counts"].to_numpy()[None],
            np.ones(1),
            training["covariate_mean"].to_numpy()[None],
        ),
        usual_depth=training["usual_depth"].item(),
        clinical=Covariates(json.loads(terms))
        if (terms := training.attrs.get("clinical"))
        else None,
    )
