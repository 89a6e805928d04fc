"""Choosing a panel's genes: markers for what each adds to the others, and references for depth."""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import special

from tallymc.arrays import BoolArray, FloatArray, IntArray
from tallymc.classifier.posterior.factor_density import FactorDensity
from tallymc.classifier.preprocessing.data import TrainingData
from tallymc.classifier.preprocessing.depth import DepthRule
from tallymc.errors import InputError, name_some

# A reference gene should stay countable in a sample that is sequenced far less deeply.
_SHALLOWER = 10.0


def forward_selection(
    density: FactorDensity, depth: FloatArray, allowed: BoolArray, size: int
) -> IntArray:
    """Positions of `size` allowed genes, each lowering the error most given those before it.

    The error is that of normal log counts at these depths, summed over the pairs of classes. Each
    choice conditions the other genes on it, so a gene that repeats a chosen one adds nothing.
    """
    location, loadings = density.location, density.loadings
    expected = np.exp(location).mean(axis=0) / np.mean(1 / depth)
    own_variance = density.variance + 1 / expected
    pairs = np.array([*combinations(range(len(location)), 2)])
    difference = location[pairs[:, 0]] - location[pairs[:, 1]]
    score_cov, squared_distance = np.eye(len(loadings)), np.zeros((len(pairs), 1))
    chosen: list[int] = []
    for _ in range(size):
        with_scores = score_cov @ loadings
        variance = own_variance + np.sum(loadings * with_scores, axis=0)
        reached = squared_distance + difference**2 / variance
        log_error = special.logsumexp(special.log_ndtr(-np.sqrt(reached) / 2), axis=0)
        log_error[chosen] = log_error[~allowed] = np.inf
        chosen.append(best := int(log_error.argmin()))
        gain = with_scores[:, best] / variance[best]
        difference = difference - np.outer(difference[:, best], gain @ loadings)
        score_cov = score_cov - np.outer(gain, with_scores[:, best])
        squared_distance = reached[:, [best]]
    return np.array(chosen)


class Steadiness(NamedTuple):
    """The genes' positions, steadiest first, and the (sample,) log depths that they follow."""

    order: IntArray
    log_depth: FloatArray

    @classmethod
    def of(cls, table: TrainingData) -> Self:
        seen, log_depth = np.count_nonzero(table.counts, axis=0), np.log(table.depth)
        genes = np.flatnonzero(seen == seen.max())
        counts = table.counts[:, genes] + 0.5
        ratio = np.log(counts) - log_depth[:, None]
        # As in the model, what all of a sample's genes share within its class is error in depth.
        shift = pd.Series(np.median(ratio - ratio.mean(axis=0), axis=1))
        shift = (shift - shift.groupby(table.label_index).transform("mean")).to_numpy()
        # The variance is over all the classes, so a gene that differs between them is not steady.
        noise = np.zeros(len(seen))
        noise[genes] = np.var(ratio - shift[:, None], axis=0) + _SHALLOWER * np.mean(1 / counts, 0)
        return cls(np.lexsort((noise, -seen)), log_depth + shift)


@dataclass(frozen=True)
class Assay:
    """The genes that a panel measures, as positions in the whole table.

    Attributes
    ----------
    markers, references : ndarray
        There are no references where depths are supplied, or are all 1.
    profile : ndarray of shape (n_references,)
        Their typical counts at a depth of 1. Depth is the median ratio to these.
    depth_error : float
        The standard deviation of a log depth that is found so.
    """

    markers: IntArray
    references: IntArray
    profile: FloatArray
    depth_error: float = 0.0

    @classmethod
    def of(
        cls, table: TrainingData, markers: IntArray, references: IntArray, log_depth: FloatArray
    ) -> Self:
        """With depths on the scale of the (sample,) `log_depth` from the whole table."""
        counts = table.counts[:, references]
        if len(references) and (silent := ~counts.any(axis=1)).any():
            raise InputError(
                f"Sample {name_some(table.samples[silent])} has no counts in the reference genes "
                f"{name_some(table.genes[references])}. Leave it out, or use other `references`."
            )
        unscaled = cls(markers, references, np.exp(np.log(np.maximum(counts, 1)).mean(axis=0)))
        gap = np.log(unscaled.depth(counts, table.depth)) - log_depth
        return replace(
            unscaled, profile=unscaled.profile * np.exp(gap.mean()), depth_error=float(gap.std())
        )

    @property
    def genes(self) -> IntArray:
        return np.r_[self.markers, self.references]

    @property
    def depth_rule(self) -> DepthRule | None:
        """For a table of `genes`. A zero in its reference keeps a marker out of the median."""
        reference = np.r_[np.zeros(len(self.markers)), self.profile]
        return DepthRule("median_ratio", reference) if len(self.references) else None

    def depth(self, reference_counts: IntArray, supplied: FloatArray) -> FloatArray:
        """(sample,) by the references, or as `supplied` if there are none."""
        if not len(self.references):
            return supplied
        # A fold must call even a sample that its references missed, as if each had one read.
        counts = reference_counts + ~reference_counts.any(axis=1, keepdims=True)
        return DepthRule("median_ratio", self.profile).apply(counts, np.arange(len(counts)))

    def measured(self, table: TrainingData) -> TrainingData:
        """The whole table, with the depths that this assay alone would find."""
        return replace(table, depth=self.depth(table.counts[:, self.references], table.depth))
