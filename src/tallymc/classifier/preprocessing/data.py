"""Samples as the model sees them: checked counts, depths and coded covariates."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from tallymc.arrays import BoolArray, FloatArray, IntArray
from tallymc.classifier.preprocessing.covariates import Covariates
from tallymc.classifier.preprocessing.repeats import copies, summed


@dataclass(frozen=True)
class Samples:
    """Counts (sample, gene), depth (sample,) and the covariates' design (sample, covariate)."""

    counts: IntArray
    depth: FloatArray
    covariates: FloatArray

    def __len__(self) -> int:
        return len(self.counts)

    def rows(self, index: IntArray | BoolArray | slice) -> "Samples":
        return Samples(self.counts[index], self.depth[index], self.covariates[index])

    def floats(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Counts, log depth and covariates in the one array type that kernels are compiled for."""
        return (
            np.array(self.counts, dtype=float, order="C"),
            np.log(self.depth, dtype=float),
            np.array(self.covariates, dtype=float, order="C"),
        )


@dataclass(frozen=True)
class TrainingData(Samples):
    """What a prior function is given.

    Attributes
    ----------
    counts : (sample, gene)
    depth : (sample,)
    covariates : (sample, covariate) indicators and standardised numbers.
    label_index : (sample,) each sample's position in `labels`.
    labels, genes, samples, covariate_names : the names along each axis.
    coding : the columns that `covariates` was made from.
    repeats : (sample,) numbers that are equal for repeats of one specimen; None if there are none.
    clinical : (sample, column) coded clinical variables, NaN where missing; None if there are none.
    """

    label_index: IntArray
    labels: np.ndarray
    genes: np.ndarray
    samples: np.ndarray
    covariate_names: np.ndarray
    coding: Covariates = field(default_factory=lambda: Covariates([]), kw_only=True)
    repeats: IntArray | None = field(default=None, kw_only=True)
    clinical: FloatArray | None = field(default=None, kw_only=True)

    @property
    def class_sizes(self) -> IntArray:
        return np.bincount(self.label_index, minlength=len(self.labels))

    @property
    def coords(self) -> dict[str, np.ndarray]:
        # ArviZ reserves the dimension name "sample".
        return {
            "label": self.labels,
            "gene": self.genes,
            "gene_other": self.genes,
            "obs": self.samples,
            "covariate": self.covariate_names,
        }

    def with_genes(self, index: IntArray) -> Self:
        return replace(self, counts=self.counts[:, index], genes=self.genes[index])

    def with_samples(self, index: IntArray | BoolArray) -> Self:
        """The training data of a fold. Labels and depths keep their meaning."""
        return replace(
            self,
            **vars(self.rows(index)),
            label_index=self.label_index[index],
            samples=self.samples[index],
            repeats=None if self.repeats is None else self.repeats[index],
            clinical=None if self.clinical is None else self.clinical[index],
        )

    def pooled(self) -> Self:
        """With one row for each specimen, so that the model's samples are independent.

        Repeats are added up under the name of the first, and a copy adds nothing. Those that
        differ in class or covariates stay apart.
        """
        if self.repeats is None:
            return self
        keys = np.column_stack([self.repeats, self.label_index, self.covariates])
        rows = pd.factorize(np.unique(keys, axis=0, return_inverse=True)[1])[0]
        distinct = ~pd.DataFrame({"row": rows, "copy": copies(self.counts)}).duplicated().to_numpy()
        return replace(
            self.with_samples(np.unique(rows, return_index=True)[1]),
            counts=summed(self.counts[distinct], rows[distinct]),
            depth=summed(self.depth[distinct], rows[distinct]),
            repeats=None,
        )
