"""From a trace and new samples to calls. It needs neither the draws nor the training samples."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import xarray as xr

from tallymc.arrays import BoolArray, FloatArray, IntArray
from tallymc.classifier.posterior import trace
from tallymc.classifier.posterior.effects import separations
from tallymc.classifier.posterior.predictive import Densities, densities_of
from tallymc.classifier.posterior.trace import ADAPTATION
from tallymc.classifier.preprocessing.covariates import Spread
from tallymc.classifier.preprocessing.tables import NewSamples
from tallymc.classifier.validation import novelty
from tallymc.classifier.validation.clinical import ClinicalTerm
from tallymc.classifier.validation.correction import LEAST_TRUST, Calibration, calibration_of
from tallymc.errors import InputError, counted, name_some
from tallymc.progress import progress

# Of the squared distance between any two classes.
_LEAST_EVIDENCE = 0.3
# Distances from every class, where the limit is 1, and the chance that a call there means nothing.
_DOUBT = (0.6, 1, 2), (0, 0.5, 1 - LEAST_TRUST)
_SAMPLES_PER_UPDATE = 500


class Calls(NamedTuple):
    """(sample, class) probabilities, and (sample,) where a sample fits no class."""

    probability: FloatArray
    fits_no_class: BoolArray


class Predictor:
    """Each sample's result depends on that sample alone."""

    def __init__(self, idata: xr.DataTree) -> None:
        self.idata, self.schema = idata, trace.schema_of(idata)
        self.genes, self.class_prior = trace.genes_of(idata), trace.class_prior_of(idata).mean
        self.densities, self.yardsticks = densities_of(idata), novelty.yardsticks_of(idata)
        self.is_adapted = ADAPTATION in idata
        if self.is_adapted:
            learnt = idata[ADAPTATION]
            self.densities = self.densities.shifted(learnt["shift"].to_numpy())
            self.yardsticks = {
                name: one.moved(learnt[name].to_numpy(), learnt[f"{name}_farther"].item())
                for name, one in self.yardsticks.items()
            }

    def read(self, table: object) -> NewSamples:
        """New samples, unless the genes that they lack held most of the evidence."""
        new = self.schema.read(table, self.genes)
        if len(new.genes) == len(self.genes):
            return new
        depth = self.schema.usual_depth or 1.0
        whole, left = (
            separations(densities, depth)
            for densities in (self.densities, self.densities.marginal(new.genes))
        )
        share = np.min((left + 1e-12) / (whole + 1e-12))
        lacking = np.delete(self.genes, new.genes)
        found = (
            f"The table lacks {len(lacking):,} of the {counted(len(self.genes), 'modelled gene')} "
            f"({name_some(lacking)}), which leaves {share:.0%} of the evidence."
        )
        if share < _LEAST_EVIDENCE:
            raise InputError(
                f"{found} At least {_LEAST_EVIDENCE:.0%} is needed: fit again on the genes that "
                "both tables have."
            )
        return replace(new, notes=[f"{found} Missing genes are integrated out.", *new.notes])

    def _alike(self, new: NewSamples) -> Iterator[tuple[IntArray, BoolArray, Spread]]:
        """The rows that have the same (term,) covariates unknown, and how far those may vary."""
        coding = self.schema.covariates
        covariance = self.idata["training"]["covariate_covariance"].to_numpy()
        patterns, numbers = np.unique(new.unknown, axis=0, return_inverse=True)
        for number, unknown in enumerate(patterns):
            if self.is_adapted:  # The shift that was learnt is the new level's effect.
                unknown = unknown & ~np.isin(np.arange(len(unknown)), coding.factors)
            yield np.flatnonzero(numbers == number), unknown, coding.spread(covariance, unknown)

    def parts(self, new: NewSamples) -> Iterator[tuple[IntArray, Densities]]:
        """Rows of `new.samples`, and their densities with all that they lack integrated out."""
        densities = self.densities.marginal(new.genes)
        for rows, _, spread in self._alike(new):
            yield rows, densities.widened(spread)

    def log_density(self, new: NewSamples) -> FloatArray:
        """(sample, class)"""
        samples, out = new.samples, np.empty((len(new.names), len(self.class_prior)))
        with progress("Classifying", len(samples)) as advance:
            for rows, densities in self.parts(new):
                for some in np.array_split(rows, -(-len(rows) // _SAMPLES_PER_UPDATE)):
                    out[some] = densities.log_density(samples.rows(some))
                    advance(len(some))
        return out

    def distances(self, new: NewSamples, yardstick: novelty.Yardstick) -> FloatArray:
        """(sample,) NaN if the table has too few of the yardstick's genes to tell."""
        (kept, samples), out = new.on(yardstick.genes), np.full(len(new.names), np.nan)
        if len(kept) >= min(len(yardstick.genes) / 4, 20):
            for rows, _, spread in self._alike(new):
                density = yardstick.density.marginal(kept).widened(spread)
                out[rows] = novelty.distance(density, samples.rows(rows))
        return out

    def excess(self, new: NewSamples) -> FloatArray:
        """(sample,) the distance from every class, where the usual is 0 and the limit is 1."""
        each = [novelty.excess(one, self.distances(new, one)) for one in self.yardsticks.values()]
        return np.fmax.reduce(each, initial=-np.inf)

    def calibration(self, unknown: BoolArray | None = None) -> Calibration:
        own = calibration_of(self.idata, unknown)
        if not self.is_adapted:
            return own
        learnt = self.idata[ADAPTATION]
        return replace(own, factors=learnt["factor"].to_numpy(), bias=learnt["bias"].to_numpy())

    def calls(self, new: NewSamples) -> Calls:
        log_density, excess = self.log_density(new), self.excess(new)
        probability = np.empty_like(log_density)
        for rows, unknown, _ in self._alike(new):
            calibration = self.calibration(unknown)
            if new.clinical is not None:
                # Another study or batch changes the trust in the counts, not in these variables.
                weight = np.median(calibration_of(self.idata).factors) / np.median(
                    calibration.factors
                )
                log_density[rows] += weight * ClinicalTerm.of(self.idata)(new.clinical[rows])
            probability[rows] = calibration.probabilities(
                log_density[rows], self.class_prior, new.table.covariates[rows]
            )
        # Mixing with equal probabilities leaves the call as it is, and raises its error.
        doubt = np.interp(excess, *_DOUBT)
        if "folds" not in self.idata:  # Short of the limit, this is the paper's classifier.
            doubt *= excess > 1
        probability += doubt[:, None] * (1 / len(self.class_prior) - probability)
        return Calls(probability, excess > 1)
