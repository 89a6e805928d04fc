"""What a study's own classifiers share: raw counts in, with depths and genes learnt in training."""

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from tallymc.arrays import IntArray
from tallymc.classifier.preprocessing.data import Samples, TrainingData
from tallymc.classifier.preprocessing.depth import NORMALIZATIONS
from tallymc.classifier.preprocessing.screening import choose_genes
from tallymc.classifier.preprocessing.tables import CountsMixin, Schema
from tallymc.classifier.settings import check_genes
from tallymc.errors import one_of


class CountClassifier(CountsMixin, BaseEstimator, ABC):
    """A scikit-learn classifier that reads tables as `OptimalBayesianClassifier` does.

    Parameters
    ----------
    genes : "all", a number to choose from the training data, or a list of names.
    normalization : "upper_quartile", "median_ratio", "tmm", "total" or "none".
    depth_column : a column that holds each sample's depth. It replaces `normalization`.
    """

    def __init__(
        self,
        genes: Any = "all",
        *,
        normalization: str = "upper_quartile",
        depth_column: str | int | None = None,
    ) -> None:
        self.genes = genes
        self.normalization = normalization
        self.depth_column = depth_column

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from (sample, gene) raw counts. A Series of labels is matched by name."""
        one_of("normalization", self.normalization, NORMALIZATIONS)
        self.schema_, table = Schema.learn(X, y, self.normalization, self.depth_column, None)
        self.n_features_in_ = len(self.schema_.columns)
        return self.fit_checked(table)

    def fit_checked(self, table: TrainingData) -> Self:
        """`fit` for counts that are already checked and have their depths."""
        check_genes(self.genes)
        data = choose_genes(table, self.genes)
        self.classes_, self.genes_ = data.labels, data.genes.tolist()
        self._learn(data, table)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """(sample,) the most probable class."""
        calls = self.classify(self._samples(X))
        return self.classes_[calls]

    def _samples(self, X: Any) -> Samples:
        check_is_fitted(self)
        return self.schema_.samples(X, np.array(self.genes_, dtype=object))

    @abstractmethod
    def _learn(self, data: TrainingData, table: TrainingData) -> None:
        """Fit to `data`, which is `table` on the chosen genes."""

    @abstractmethod
    def classify(self, samples: Samples) -> IntArray:
        """(sample,) positions in `classes_`, for checked samples on `genes_`."""
