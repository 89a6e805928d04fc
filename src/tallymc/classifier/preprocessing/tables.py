"""From users' tables to the model's samples, with everything matched by name."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from tallymc.arrays import BoolArray, FloatArray, IntArray
from tallymc.classifier.preprocessing.counts import as_table, check_counts, check_depths
from tallymc.classifier.preprocessing.covariates import Covariates
from tallymc.classifier.preprocessing.data import Samples, TrainingData
from tallymc.classifier.preprocessing.depth import FEWEST_GENES, DepthRule
from tallymc.errors import InputError, counted, name_some
from tallymc.io.matrices import is_anndata

_ENSEMBL_VERSION = r"^(ENS[A-Z]*\d{11})\.\d+(?:_\d+)?(?=(?:_PAR_Y)?$)"


def _refuse_repeats(names: pd.Index, kind: str, advice: str = "") -> None:
    if names.has_duplicates:
        repeated = names[names.duplicated()].unique()
        raise InputError(f"The {kind} {name_some(repeated)} appears more than once.{advice}")


def _is_numbered(names: pd.Index) -> bool:
    return names.dtype.kind in "iu"


def by_sample(values: Any, table: Any, what: str) -> np.ndarray:
    """One value for each row of the table: by name where both have names, or else by position."""
    if isinstance(values, str) and is_anndata(table):
        if values not in table.obs:
            raise InputError(
                f"The AnnData's obs has no column {values!r}; it has {name_some(table.obs, 20)}."
            )
        values = table.obs[values]
    if isinstance(values, dict):
        values = pd.Series(values)
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        values = values.iloc[:, 0]
    samples = table.obs_names if is_anndata(table) else as_table(table).index
    if isinstance(values, pd.Series) and (isinstance(table, pd.DataFrame) or is_anndata(table)):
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


def _require(frame: pd.DataFrame, names: Any, kind: str, advice: str = "") -> None:
    names = pd.Index(names)
    if len(missing := names[frame.columns.unique().get_indexer(names) < 0]):
        if names.isin(frame.index).all() and not _is_numbered(names):
            advice = " They are its rows: samples must be in rows, so pass its transpose."
        raise InputError(f"The table has no {kind} {name_some(missing)}.{advice}")


def _match_genes(wanted: pd.Index, columns: pd.Index) -> IntArray:
    """Each gene's position among the columns, or -1. An Ensembl id may differ in its version."""
    once = ~columns.duplicated()
    _refuse_repeats(columns[wanted.get_indexer(columns) >= 0], "gene")
    positions = np.r_[np.flatnonzero(once), -1][columns[once].get_indexer(wanted)]
    if (positions >= 0).all():
        return positions
    lacking = np.flatnonzero(positions < 0)
    spare = np.setdiff1d(np.arange(len(columns)), positions)
    ours, theirs = (
        names.astype(str).str.replace(_ENSEMBL_VERSION, r"\1", regex=True)
        for names in (wanted[lacking], columns[spare])
    )
    _refuse_repeats(theirs[theirs.isin(ours)], "gene", " Its versions differ; keep one.")
    # Two versions of a gene in training cannot both be the one column.
    found = pd.Series(spare, theirs)[~theirs.duplicated()].reindex(ours, fill_value=-1)
    positions[lacking] = np.where(ours.duplicated(keep=False), -1, found)
    return positions


@dataclass(frozen=True)
class NewSamples:
    """A table of new samples, on the training genes that it has.

    Attributes
    ----------
    names : Index of shape (n_samples,)
    table : Samples
        On all those genes. An unknown covariate has its training mean.
    columns : ndarray of shape (n_training_genes,)
        Each training gene's column in `table`, or -1.
    modelled : ndarray of shape (n_modelled_genes,)
        The modelled genes' positions among the training genes.
    unknown : ndarray of shape (n_samples, n_terms)
        Where a covariate is blank, or a level is one that training did not have.
    notes : list of str
    clinical : ndarray of shape (n_samples, n_columns) or None
        The coded clinical variables, NaN where missing.
    """

    names: pd.Index
    table: Samples
    columns: IntArray
    modelled: IntArray
    unknown: BoolArray
    notes: list[str]
    clinical: FloatArray | None = None

    def on(self, genes: IntArray) -> tuple[IntArray, Samples]:
        """Which of these training genes the table has, and the samples on those."""
        kept = np.flatnonzero(self.columns[genes] >= 0)
        return kept, replace(self.table, counts=self.table.counts[:, self.columns[genes[kept]]])

    @property
    def genes(self) -> IntArray:
        """The positions, among the modelled genes, of those that the table has."""
        return np.flatnonzero(self.columns[self.modelled] >= 0)

    @property
    def samples(self) -> Samples:
        """On `genes`."""
        return self.on(self.modelled)[1]


@dataclass(frozen=True)
class Schema:
    """What training fixed about reading a table.

    Attributes
    ----------
    columns : every column of the training table, in order.
    genes : those of them that hold counts.
    depth_rule : how depth is estimated, unless it is in `depth_column` or 1 for all.
    typical : the mean training sample at depth 1, by which a table may lack genes or covariates.
    usual_depth : the geometric mean of the training depths.
    clinical : the coding of the clinical variables, if there are any.
    """

    columns: pd.Index
    genes: pd.Index
    depth_column: str | int | None
    depth_rule: DepthRule | None
    covariates: Covariates
    typical: Samples | None = None
    usual_depth: float | None = None
    clinical: Covariates | None = None

    @classmethod
    def learn(
        cls,
        table: Any,
        y: Any,
        normalization: str,
        depth_column: Any,
        covariate_columns: Any,
        clinical_columns: Any = None,
    ) -> tuple["Schema", TrainingData]:
        """The schema, and the training data with all its genes."""
        if y is None:
            raise InputError("Fitting requires y to be passed, but the target y is None.")
        depth_columns: list[Any]
        covariate_columns, clinical_columns, depth_columns = (
            [] if names is None else np.atleast_1d(names).tolist()
            for names in (covariate_columns, clinical_columns, depth_column)
        )
        others = list(dict.fromkeys(covariate_columns + clinical_columns + depth_columns))
        frame = as_table(table, others)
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

        _require(frame, others, "column")
        genes = frame.columns.drop(others)
        if genes.empty:
            raise InputError("The table has no genes beside its depth and covariate columns.")
        counts, samples = check_counts(frame[genes] if others else frame), frame.index.to_numpy()
        rule = None
        depth: FloatArray = np.ones(len(frame))
        if depth_column is not None:
            depth = check_depths(frame[depth_column], counts)
        elif normalization != "none":
            rule, depth = DepthRule.learn(normalization, counts, samples)
        covariates = Covariates.learn(frame[covariate_columns])
        design, blank = covariates.code(frame)
        for column, rows in zip(covariate_columns, blank.T, strict=True):
            if rows.any():
                raise InputError(
                    f"Training sample {name_some(samples[rows])} has no value in column "
                    f"{name_some([column])}."
                )
        clinical = Covariates.learn(frame[clinical_columns]) if clinical_columns else None
        if clinical and (flat := [c for c in clinical_columns if frame[c].nunique() < 2]):
            raise InputError(f"The clinical column {name_some(flat)} does not vary.")
        data = TrainingData(
            counts,
            depth,
            design,
            label_index,
            labels,
            genes.to_numpy(),
            samples,
            covariates.names,
            coding=covariates,
            clinical=_clinical_values(clinical, frame)[0],
        )
        return cls(frame.columns, genes, depth_column, rule, covariates, clinical=clinical), data

    def samples(self, table: Any, genes: np.ndarray) -> Samples:
        """New samples on `genes`, for a classifier that cannot do without any of them."""
        new = self.read(table, genes)
        if len(new.genes) < len(genes):
            raise InputError(f"The table has no gene {name_some(np.delete(genes, new.genes))}.")
        return new.samples

    def read(self, table: Any, genes: np.ndarray) -> NewSamples:
        """New samples, for a model of `genes`. Columns that training did not have are ignored."""
        frame = self._named(table)
        positions, modelled = _match_genes(self.genes, frame.columns), self.genes.get_indexer(genes)
        if isinstance(table, pd.DataFrame | pd.Series):
            # Lining a table up with another's genes leaves the missing ones blank.
            positions[frame.isna().all().to_numpy()[positions]] = -1
        present = positions >= 0
        if not present[modelled].any():
            _require(frame.iloc[:, positions[present]], genes, "gene", self._naming(frame))
        counts = check_counts(frame.iloc[:, positions[present]])
        design, unknown, notes = self._design(frame)
        samples = Samples(counts, self._depth(frame, counts, present), design)
        columns = np.where(present, present.cumsum() - 1, -1)
        clinical, remarks = _clinical_values(self.clinical, frame)
        return NewSamples(
            frame.index, samples, columns, modelled, unknown, notes + remarks, clinical
        )

    def _named(self, table: Any) -> pd.DataFrame:
        others = self.columns.difference(self.genes)
        if is_anndata(table):
            return as_table(table, others.intersection(table.obs.columns))
        frame, by_name = as_table(table), isinstance(table, pd.DataFrame | pd.Series)
        if by_name and not (_is_numbered(self.columns) and not _is_numbered(frame.columns)):
            return frame
        if frame.shape[1] != len(self.columns):
            raise InputError(
                f"X has {frame.shape[1]} features, but OptimalBayesianClassifier is expecting "
                f"{len(self.columns)} features as input. Use DataFrames to match genes by name."
            )
        return frame.set_axis(self.columns, axis=1)

    @staticmethod
    def _naming(frame: pd.DataFrame) -> str:
        return f" Its own names are such as {name_some(frame.columns[:3])}."

    def _depth(self, frame: pd.DataFrame, counts: IntArray, present: BoolArray) -> FloatArray:
        if self.depth_column is not None:
            _require(frame, [self.depth_column], "column")
            return check_depths(frame[self.depth_column], counts, usual=self.usual_depth)
        rule, names = self.depth_rule, frame.index.to_numpy()
        if rule is None:
            return np.ones(len(frame))
        if present.all():
            return rule.apply(counts, names)
        used = rule.reference > 0 if rule.reference.any() else np.ones_like(present)
        if self.typical is None or used[present].sum() < min(FEWEST_GENES, used.sum() / 2):
            raise InputError(
                f"The table has no gene {name_some(self.genes[used & ~present])}, which leaves "
                f"too few to estimate depth from.{self._naming(frame)}"
            )
        # Fewer genes move a quartile or a total. They move the typical sample's by as much.
        narrow, typical = replace(rule, reference=rule.reference[present]), self.typical.counts
        scale = rule.apply(typical, names[:1]) / narrow.apply(typical[:, present], names[:1])
        return scale * narrow.apply(counts, names)

    def _design(self, frame: pd.DataFrame) -> tuple[FloatArray, BoolArray, list[str]]:
        design, unknown, notes = _coded(self.covariates, frame)
        if notes:
            assert self.typical is not None
            design = np.where(unknown[:, self.covariates.owners], self.typical.covariates, design)
        return design, unknown, notes


def _coded(coding: Covariates, frame: pd.DataFrame) -> tuple[FloatArray, BoolArray, list[str]]:
    """The design, (sample, term) where a value is unknown, and notes on those."""
    columns = [term["column"] for term in coding.terms]
    given = frame.loc[:, frame.columns.isin(columns)]
    _refuse_repeats(given.columns, "column")
    given = given.reindex(columns=columns)
    design, unknown = coding.code(given)
    notes = [
        _unknown_note(term, given.iloc[rows, position])
        for position, (term, rows) in enumerate(zip(coding.terms, unknown.T, strict=True))
        if rows.any()
    ]
    return design, unknown, notes


def _clinical_values(
    coding: Covariates | None, frame: pd.DataFrame
) -> tuple[FloatArray | None, list[str]]:
    if coding is None:
        return None, []
    design, unknown, notes = _coded(coding, frame)
    return np.where(unknown[:, coding.owners], np.nan, design), notes


def _unknown_note(term: dict[str, Any], values: pd.Series) -> str:
    column, start = name_some([term["column"]]), f"For {counted(len(values), 'sample')}"
    if values.isna().all():
        return f"{start} ({name_some(values.index)}), {column} is missing and is integrated over."
    return (
        f"{start}, {column} is {name_some(values.dropna().unique())}, where training had "
        f"{name_some(term['levels'])}. The effect of a new level is integrated over."
    )


class CountsMixin(ClassifierMixin):
    """For a scikit-learn classifier that takes whole numbers, and matches labels by name."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        # "Categorical" is how scikit-learn is told that only whole numbers will do.
        tags.input_tags.categorical = tags.input_tags.positive_only = tags.input_tags.sparse = True
        return tags

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of correct calls.

        Parameters
        ----------
        X : DataFrame, AnnData or array-like of shape (n_samples, n_genes)
            Raw counts.
        y : Series or array-like
            The true labels. A Series is matched by name.
        sample_weight : Series or array-like, optional
            Matched as `y` is.

        Returns
        -------
        float
            From 0 to 1.
        """
        weights = None if sample_weight is None else by_sample(sample_weight, X, "weight")
        return float(np.average(self.predict(X) == by_sample(y, X, "label"), weights=weights))
