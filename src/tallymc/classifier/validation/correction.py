"""Probabilities and error rates that allow for what the labels chose, and for the study's design.

A model of genes that were picked for separating the training samples believes that they always
will, and every model believes that its samples are independent. The `folds` group records how the
same procedure did on samples that it had not seen, and `left_out_batches` on levels of a factor.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import softmax

from tallymc.arrays import BoolArray, FloatArray, IntArray
from tallymc.classifier.posterior.error import ErrorEstimate
from tallymc.classifier.posterior.trace import class_prior_of, data_of, labels_of
from tallymc.classifier.preprocessing.data import TrainingData
from tallymc.classifier.validation import clinical, design
from tallymc.classifier.validation.folds import ALWAYS_TRAINING
from tallymc.classifier.validation.margins import HeldOut, calibration, class_error_draws

ERROR_DRAWS = 4000
# A call that means nothing keeps this much of its lead, so that it stays the same call.
LEAST_TRUST = 0.05


@dataclass(frozen=True)
class Calibration:
    """From a model's log densities to probabilities. The defaults leave Bayes' rule as it is.

    Attributes
    ----------
    factors : ndarray of shape (n_quantiles,)
        Equally likely multipliers of the log densities.
    bias : ndarray of shape (n_quantiles, n_classes) or float
        What goes with each multiplier, on the log odds.
    atypical_share : float
        Of samples, such as mislabelled ones, whose counts say nothing of their class.
    untested : ndarray of shape (n_classes,) or None
        The classes whose error is unknown.
    slopes, centre : ndarrays of shape (n_covariates, n_classes) and (n_covariates,)
        See `design.covariate_slopes`.
    """

    factors: FloatArray = field(default_factory=lambda: np.ones(1))
    bias: FloatArray | float = 0.0
    atypical_share: float = 0.0
    untested: BoolArray | None = None
    slopes: FloatArray | None = None
    centre: FloatArray | float = 0.0

    def adjusted(self, log_density: FloatArray, covariates: FloatArray | None) -> FloatArray:
        """(sample, class) log densities without the pull of the samples' covariates."""
        if self.slopes is None or covariates is None:
            return log_density
        return log_density - (covariates - self.centre) @ self.slopes

    def probabilities(
        self, log_density: FloatArray, class_prior: FloatArray, covariates: FloatArray | None = None
    ) -> FloatArray:
        """(sample, class) from (sample, class) log densities and (class,) shares."""
        tempered = self.factors[:, None] * self.adjusted(log_density, covariates)[:, None]
        probability = softmax(tempered + self.bias + np.log(class_prior), axis=2).mean(axis=1)
        probability += self.atypical_share * (class_prior - probability)
        if self.untested is None or not self.untested.any():
            return probability
        # Any share of an untested class may look like the others: half, on average.
        unseen = class_prior * self.untested * (1 - LEAST_TRUST if self.untested.all() else 0.5)
        return (1 - unseen.sum()) * probability + unseen


class Tested(NamedTuple):
    """The training samples as the folds saw them.

    Attributes
    ----------
    rows : ndarray of shape (n_held_out,)
        Positions in the training table.
    held : HeldOut
        With each sample's weight, and without the pull of its covariates.
    probability : ndarray of shape (n_held_out, n_classes)
        Calibrated.
    untested : ndarray of shape (n_classes,)
        The classes whose error is unknown.
    caveat : str
        Why, or nothing.
    bonus : ndarray of shape (n_classes,)
        What the class prior adds to `held.log_density` in a call.
    """

    rows: IntArray
    held: HeldOut
    probability: FloatArray
    untested: BoolArray
    caveat: str
    bonus: FloatArray


def _calibrated(table: TrainingData, log_density: FloatArray, weights: FloatArray) -> xr.Dataset:
    kept = (weights > 0) & ~np.isnan(log_density[:, 0])
    held = HeldOut(
        log_density[kept], table.label_index[kept], weights[kept], design.confounding(table)
    )
    factors, atypical_share = calibration(held) if kept.any() else (np.ones(1), 0.0)
    return xr.Dataset(
        {"inverse_temperature": ("quantile", factors), "atypical_share": atypical_share}
    )


def folds_group(
    table: TrainingData, folds: IntArray, log_density: FloatArray, groups: IntArray | None = None
) -> xr.Dataset:
    """The `folds` group, from each sample's (label,) log densities when it was held out."""
    slopes, centre = design.covariate_slopes(table, log_density), table.covariates.mean(axis=0)
    adjusted = Calibration(slopes=slopes, centre=centre).adjusted(log_density, table.covariates)
    own = adjusted[np.arange(len(table)), table.label_index]
    weights = design.weights(table, groups, folds, own - adjusted.mean(axis=1))
    untested = np.bincount(table.label_index, weights, len(table.labels)) == 0
    of_clinical = {}
    if table.clinical is not None:
        term, added = clinical.combine(table, folds, adjusted, weights)
        log_density, adjusted, of_clinical = (
            log_density + added,
            adjusted + added,
            term.to_variables(),
        )
    return xr.Dataset(
        {
            **of_clinical,
            "fold": ("obs", folds),
            "log_density": (("obs", "label"), log_density),
            "weight": ("obs", weights),
            "untested": ("label", untested),
            "slopes": (("covariate", "label"), slopes),
            **_calibrated(table, adjusted, weights),
        },
        {"obs": table.samples, "label": table.labels},
        {"caveat": design.caveat(table, groups, untested)},
    )


def left_out_group(
    table: TrainingData, by_term: dict[int, FloatArray], weights: FloatArray
) -> xr.Dataset:
    """The `left_out_batches` group, from log densities by fits that lacked a sample's level."""
    parts = [
        _calibrated(table, log_density, weights).assign(log_density=(("obs", "label"), log_density))
        for log_density in by_term.values()
    ]
    return xr.concat(parts, pd.Index(by_term, name="term"), data_vars="all")


def calibration_of(
    idata: xr.DataTree, unknown: BoolArray | None = None, folds: xr.Dataset | None = None
) -> Calibration:
    """The fit's own, or that for samples whose (term,) covariates are `unknown`."""
    if folds is None and "folds" not in idata:
        return Calibration()
    source = idata["folds"].to_dataset() if folds is None else folds
    own = Calibration(
        untested=source["untested"].to_numpy(),
        slopes=source["slopes"].to_numpy(),
        centre=idata["training"]["covariate_mean"].to_numpy(),
    )
    if unknown is not None and "left_out_batches" in idata:
        batches = idata["left_out_batches"].to_dataset()
        others = [batches.sel(term=term) for term in batches["term"].values if unknown[term]]
        source = min([source, *others], key=lambda one: one["inverse_temperature"].mean().item())
    factors, share = source["inverse_temperature"].to_numpy(), source["atypical_share"].item()
    return replace(own, factors=factors, atypical_share=share)


def probabilities(
    idata: xr.DataTree, log_density: FloatArray, covariates: FloatArray | None = None
) -> FloatArray:
    """(sample, class) probabilities from a fit's log densities, tempered if it has folds."""
    return calibration_of(idata).probabilities(log_density, class_prior_of(idata).mean, covariates)


def held_out_of(idata: xr.DataTree, folds: xr.Dataset | None = None) -> Tested:
    """The held-out samples of a fit's `folds` group, or of other folds of the same table."""
    table, class_prior = data_of(idata, all_genes=True), class_prior_of(idata).mean
    folds = idata["folds"].to_dataset() if folds is None else folds
    rule = calibration_of(idata, folds=folds)
    rows = np.flatnonzero(folds["fold"].to_numpy() != ALWAYS_TRAINING)
    adjusted = rule.adjusted(folds["log_density"].to_numpy(), table.covariates)[rows]
    return Tested(
        rows,
        HeldOut(
            adjusted,
            table.label_index[rows],
            folds["weight"].to_numpy()[rows],
            design.confounding(table),
        ),
        rule.probabilities(adjusted, class_prior),
        folds["untested"].to_numpy(),
        folds.attrs["caveat"],
        np.log(class_prior) / np.median(rule.factors),
    )


def error_from_folds(idata: xr.DataTree, rng: np.random.Generator) -> ErrorEstimate:
    """The fit's own error, from its held-out margins."""
    tested = held_out_of(idata)
    rates = class_error_draws(tested.held, tested.bonus, ERROR_DRAWS, rng)
    return from_class_errors(idata, rates, "a model of the margins in", rng)


def from_class_errors(
    idata: xr.DataTree, rates: FloatArray, source: str, rng: np.random.Generator
) -> ErrorEstimate:
    """Weigh (draw, class) error rates, found by `source` the folds, by the class probabilities."""
    class_prior, labels = class_prior_of(idata), pd.Index(labels_of(idata), name="label")
    folds, untested = idata["folds"]["fold"].to_numpy(), idata["folds"]["untested"].to_numpy()
    shares = class_prior.draw(len(rates), rng)
    draws = np.sum(shares * np.where(untested, rng.random(rates.shape), rates), axis=1)
    return ErrorEstimate(
        # A rate that no study could tell from zero counts as zero, so that an interval can hold it.
        draws=np.where(draws < 1e-3, 0, draws),
        by_class=pd.Series(np.where(untested, np.nan, rates.mean(axis=0)), labels, name="error"),
        class_prior=pd.Series(class_prior.mean, labels, name="class_prior"),
        mcse=float(draws.std() / np.sqrt(len(draws))),
        method=(
            f"{source} {len(set(folds) - {ALWAYS_TRAINING})} cross-validation folds, "
            "each repeating every step that saw the labels"
        ),
        source="folds",
        unknown=idata["folds"].attrs["caveat"],
    )
