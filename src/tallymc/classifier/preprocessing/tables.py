"""From users' tables to the model's samples, with everything matched by name."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags, check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from tallymc.arrays import FloatArray
from tallymc.classifier.preprocessing.counts import check_counts
from tallymc.classifier.preprocessing.data import Samples, TrainingData
from tallymc.classifier.preprocessing.depth import DepthRule
from tallymc.errors import InputError, name_some


@dataclass(frozen=True)
class Covariates:
    """Each term is {"column", "levels"} for categories or {"column", "mean", "sd"} for numbers.

    The first level is the baseline. A level that training did not have is refused, since nothing
    is known of its effect.
    """

    terms: list[dict[str, Any]]

    @classmethod
    def learn(cls, frame: pd.DataFrame) -> "Covariates":
        return cls(
            [
                {"column": name, "mean": float(column.mean()), "sd": float(column.std()) or 1.0}
                if column.dtype.kind in "iuf"
                else {"column": name, "levels": sorted(column.dropna().astype(str).unique())}
                for name, column in frame.items()
            ]
        )

    @property
    def names(self) -> np.ndarray:
        names = [
            f"{term['column']}{suffix}"
            for term in self.terms
            for suffix in (
                [f"={level}" for level in term["levels"][1:]] if "levels" in term else [""]
            )
        ]
        return np.array(names, dtype=object)

    def code(self, frame: pd.DataFrame) -> FloatArray:
        """The design, (sample, covariate)."""
        parts = (_code(term, frame[term["column"]]) for term in self.terms)
        return np.hstack([np.zeros((len(frame), 0)), *parts])


def _code(term: dict[str, Any], column: pd.Series) -> FloatArray:
    if "levels" in term:
        text = column.astype(str).to_numpy(object)
        unusable = ~pd.Index(text).isin(term["levels"])
        expected = f"one of the training levels {name_some(term['levels'])}"
        coded = text[:, None] == np.array(term["levels"][1:], dtype=object)
    else:
        numbers = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
        unusable, expected = ~np.isfinite(numbers), "a number"
        coded = (numbers[:, None] - term["mean"]) / term["sd"]
    if unusable.any():
        raise InputError(
            f"Sample {name_some(column.index[unusable])} has "
            f"{name_some(column[unusable].unique())} in column {name_some([column.name])}, "
            f"which must be {expected}."
        )
    return coded.astype(float)


def _names(index: pd.Index) -> pd.Index:
    """Integers or text, which every file format can hold."""
    if index.dtype.kind in "iu" or index.inferred_type == "string":
        return index if not isinstance(index, pd.CategoricalIndex) else index.astype(object)
    return pd.Index([str(name) for name in index])


def as_frame(table: Any) -> pd.DataFrame:
    """A table of samples in rows. A Series is one sample, and an array's names are positions."""
    if isinstance(table, pd.Series):
        table = table.to_frame().T.infer_objects()
    if not isinstance(table, pd.DataFrame):
        array = check_array(table, accept_sparse=True, ensure_all_finite=False)
        return pd.DataFrame(array.toarray() if sparse.issparse(array) else array, copy=False)
    if table.empty:
        raise InputError(f"The table is empty: {len(table)} samples by {table.shape[1]} genes.")
    return table.set_axis(_names(table.index)).set_axis(_names(table.columns), axis=1)


def _refuse_repeats(names: pd.Index, kind: str, advice: str = "") -> None:
    if names.has_duplicates:
        repeated = names[names.duplicated()].unique()
        raise InputError(f"The {kind} {name_some(repeated)} appears more than once.{advice}")


def _is_numbered(names: pd.Index) -> bool:
    return names.dtype.kind in "iu"


def by_sample(values: Any, table: Any, what: str) -> np.ndarray:
    """One value for each row of the table: by name where both have names, or else by position."""
    if isinstance(values, dict):
        values = pd.Series(values)
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        values = values.iloc[:, 0]
    samples = as_frame(table).index
    if isinstance(values, pd.Series) and isinstance(table, pd.DataFrame):
        given, wanted = values.index.astype(str), samples.astype(str)
        matched = wanted.isin(given)
        # Row numbers on one side only are not names, unless the other side's names are digits.
        one_side_numbered = _is_numbered(values.index) != _is_numbered(samples)
        unnamed = one_side_numbered and not given.append(wanted).str.isdigit().all()
        if not given.equals(wanted) and (matched.any() or not unnamed):
            _refuse_repeats(given[given.isin(wanted)], f"{what}'s sample")
            if not matched.all():
                spare = given[~given.isin(wanted)]
                hint = f" Names that match no sample: {name_some(spare)}." if len(spare) else ""
                raise InputError(f"Sample {name_some(wanted[~matched])} has no {what}.{hint}")
            values = values.iloc[given.get_indexer_for(wanted)]
    array = column_or_1d(values.to_numpy() if isinstance(values, pd.Series) else values, warn=True)
    if len(array) != len(samples):
        raise InputError(f"There are {len(samples):,} samples (rows) but {len(array):,} {what}s.")
    if (missing := pd.isna(array)).any():
        raise InputError(f"Sample {name_some(samples[missing])} has no {what}: it is blank or NaN.")
    return array


def samples_in_rows(table: Any, labels: Any) -> Any:
    """The table, turned over if the labels name its columns and not its rows."""
    named = isinstance(labels, pd.Series) and not _is_numbered(labels.index)
    if not (named and isinstance(table, pd.DataFrame)):
        return table
    if table.index.isin(labels.index).any() or not table.columns.isin(labels.index).any():
        return table
    warnings.warn(
        "The labels name the table's columns, so those are taken as the samples.", stacklevel=3
    )
    return table.T


def _supplied_depth(frame: pd.DataFrame, column: str | int | None) -> np.ndarray:
    if column is None:
        return np.ones(len(frame))
    depth = pd.to_numeric(frame[column], errors="coerce").to_numpy(float, na_value=np.nan)
    if (bad := ~(np.isfinite(depth) & (depth > 0))).any():
        raise InputError(
            f"Sample {name_some(frame.index[bad])} has no positive depth in column "
            f"{name_some([column])}. A depth is a size factor or a library size, not its logarithm."
        )
    return depth


def _require(frame: pd.DataFrame, names: Any, kind: str, advice: str = "") -> None:
    names = pd.Index(names)
    if len(missing := names[frame.columns.unique().get_indexer(names) < 0]):
        if names.isin(frame.index).all() and not _is_numbered(names):
            advice = " They are its rows: samples must be in rows, so pass its transpose."
        raise InputError(f"The table has no {kind} {name_some(missing)}.{advice}")


@dataclass(frozen=True)
class Schema:
    """What training fixed about reading a table.

    Attributes
    ----------
    columns : every column of the training table, in order.
    genes : those of them that hold counts.
    depth_rule : how depth is estimated, unless it is in `depth_column` or 1 for all.
    """

    columns: pd.Index
    genes: pd.Index
    depth_column: str | int | None
    depth_rule: DepthRule | None
    covariates: Covariates

    @classmethod
    def learn(
        cls, table: Any, y: Any, normalization: str, depth_column: Any, covariate_columns: Any
    ) -> tuple["Schema", TrainingData]:
        """The schema, and the training data with all its genes."""
        if y is None:
            raise InputError("Fitting requires y to be passed, but the target y is None.")
        frame = as_frame(table)
        _refuse_repeats(frame.columns, "gene", " `read_counts` can sum a gene's rows.")
        _refuse_repeats(frame.index, "sample")
        y = by_sample(y, table, "label")
        y = (
            pd.Series(y).infer_objects().to_numpy()
            if y.dtype == object and not isinstance(y[0], str)
            else y
        )
        check_classification_targets(y)
        labels, label_index = np.unique(y, return_inverse=True)
        if len(labels) < 2:
            raise InputError(f"All samples are of one class, {name_some(labels)}; two are needed.")

        covariate_columns = (
            [] if covariate_columns is None else np.atleast_1d(covariate_columns).tolist()
        )
        others = covariate_columns + ([] if depth_column is None else [depth_column])
        _require(frame, others, "column")
        genes = frame.columns.drop(others)
        if genes.empty:
            raise InputError("The table has no genes beside its depth and covariate columns.")
        counts, samples = check_counts(frame[genes] if others else frame), frame.index.to_numpy()
        rule, depth = None, _supplied_depth(frame, depth_column)
        if depth_column is None and normalization != "none":
            rule, depth = DepthRule.learn(normalization, counts, samples)
        covariates = Covariates.learn(frame[covariate_columns])
        data = TrainingData(
            counts,
            depth,
            covariates.code(frame),
            label_index,
            labels,
            genes.to_numpy(),
            samples,
            covariates.names,
        )
        return cls(frame.columns, genes, depth_column, rule, covariates), data

    def samples(self, table: Any, genes: np.ndarray) -> Samples:
        """New samples, on the modelled `genes`. Columns that training did not have are ignored."""
        frame = as_frame(table)
        by_name = isinstance(table, pd.DataFrame | pd.Series)
        if not by_name or (_is_numbered(self.columns) and not _is_numbered(frame.columns)):
            if frame.shape[1] != len(self.columns):
                raise InputError(
                    f"X has {frame.shape[1]} features, but OptimalBayesianClassifier is expecting "
                    f"{len(self.columns)} features as input. Use DataFrames to match genes by name."
                )
            frame = frame.set_axis(self.columns, axis=1)
        _refuse_repeats(frame.columns[self.columns.get_indexer(frame.columns) >= 0], "gene")
        _require(frame, self.columns.difference(self.genes), "column")
        if self.depth_rule is None:
            _require(frame, genes, "gene")
            counts, depth = check_counts(frame[genes]), _supplied_depth(frame, self.depth_column)
        else:
            _require(frame, self.genes, "gene", " Depth is estimated from all the training genes.")
            counts = check_counts(frame[self.genes])
            depth = self.depth_rule.apply(counts, frame.index.to_numpy())
            counts = counts[:, self.genes.get_indexer(genes)]
        return Samples(counts, depth, self.covariates.code(frame))


class CountsMixin(ClassifierMixin):
    """For a scikit-learn classifier that takes whole numbers, and matches labels by name."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        # "Categorical" is how scikit-learn is told that only whole numbers will do.
        tags.input_tags.categorical = tags.input_tags.positive_only = tags.input_tags.sparse = True
        return tags

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of correct calls, with labels matched to samples by name."""
        weights = None if sample_weight is None else by_sample(sample_weight, X, "weight")
        return float(np.average(self.predict(X) == by_sample(y, X, "label"), weights=weights))
