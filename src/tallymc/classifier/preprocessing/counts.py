"""From whatever holds counts to a labelled table, and the checks that they are raw counts."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.special import chdtr
from sklearn.utils import check_array

from tallymc.arrays import LARGEST_COUNT, LARGEST_LOGARITHM, BoolArray, FloatArray, IntArray
from tallymc.errors import InputError, name_some
from tallymc.io.files import check_size
from tallymc.io.matrices import from_anndata, is_anndata

RAW = "The model needs raw counts, not TPM, CPM or logged values."
# Below this many genes, the values of a table say too little about what they are.
FEWEST_TELLING_GENES = 20
MOST_SAMPLES_TESTED = 100


def as_table(X: Any, columns: Iterable[Hashable] = ()) -> pd.DataFrame:
    """A (sample, gene) table whose names are integers or text. Its values are not checked.

    Parameters
    ----------
    X : DataFrame, Series, array-like, sparse matrix or AnnData
        Samples in rows; a Series is one sample. An array's names are its positions. An AnnData
        gives its raw counts: the layer "counts", or else the one of `X` and `raw` that is whole.
    columns : iterable of str
        Columns of an AnnData's `obs` to append, such as covariates and depth. Any other input
        holds its own.
    """
    shape = getattr(X, "shape", ())
    if len(shape) == 2:
        check_size(shape[0], shape[1], "The table")
    if is_anndata(X):
        X = _with_obs(from_anndata(X, None, "The AnnData")[0], X.obs, columns)
    if isinstance(X, pd.Series):
        X = X.to_frame().T.infer_objects()
    if not isinstance(X, pd.DataFrame):
        array = check_array(X, accept_sparse=True, ensure_all_finite=False)
        return pd.DataFrame(array.toarray() if sparse.issparse(array) else array, copy=False)
    if X.empty:
        raise InputError(f"The table is empty: {len(X)} samples by {X.shape[1]} genes.")
    return X.set_axis(_plain_names(X.index)).set_axis(_plain_names(X.columns), axis=1)


def _with_obs(counts: pd.DataFrame, obs: pd.DataFrame, columns: Iterable[Hashable]) -> pd.DataFrame:
    names = [columns] if isinstance(columns, str) else list(dict.fromkeys(columns))
    if absent := [name for name in names if name not in obs and name not in counts]:
        raise InputError(
            f"The AnnData's obs has no column {name_some(absent)}; it has {name_some(obs, 20)}."
        )
    if both := [name for name in names if name in obs and name in counts]:
        raise InputError(f"{name_some(both)} is both a gene and a column of obs. Rename one.")
    appended = obs[[name for name in names if name in obs]].set_axis(counts.index)
    return pd.concat([counts, appended], axis=1) if appended.shape[1] else counts


def _plain_names(index: pd.Index) -> pd.Index:
    """Integers or text, which every file format can hold."""
    if index.dtype.kind in "iu" or index.inferred_type == "string":
        return index if not isinstance(index, pd.CategoricalIndex) else index.astype(object)
    return pd.Index([str(name) for name in index])


def check_counts(table: ArrayLike) -> IntArray:
    """The (sample, gene) table as integers, or an error that names the first cell at fault.

    Logarithms and counts per million are refused even when they are rounded. Give it every gene
    at hand, since it tells them by how the values are spread.
    """
    frame = pd.DataFrame(table, copy=False)
    check_size(*frame.shape, "The table")
    values = frame.to_numpy()
    if values.dtype.kind not in "iuf":
        values = frame.apply(pd.to_numeric, errors="coerce").to_numpy(float, na_value=np.nan)

    def refuse(faulty: np.ndarray, fault: str, advice: str) -> None:
        if faulty.any():
            row, column = np.unravel_index(faulty.argmax(), faulty.shape)
            raise InputError(
                f"{fault}: sample {name_some([frame.index[row]])} has "
                f"{name_some([frame.iat[row, column]])} for gene "
                f"{name_some([frame.columns[column]])} ({faulty.sum():,} such in all). {advice}"
            )

    if values.dtype.kind == "f":
        refuse(
            ~np.isfinite(values),
            "Missing counts (NaN, inf or text)",
            "Every cell must hold a count; name other columns in `covariate_columns`.",
        )
    refuse(values < 0, "Negative values in data", RAW)
    refuse(values > LARGEST_COUNT, "Impossibly large counts", f"The limit is {LARGEST_COUNT:,}.")
    counts = values.astype(np.int64, copy=False)
    if values.dtype.kind == "f":
        refuse(counts != values, "Fractional counts", f"{RAW} Round estimated counts first.")
    if counts.shape[1] >= FEWEST_TELLING_GENES:
        if (logged := _logged_samples(counts)).any():
            raise InputError(
                f"Sample {name_some(frame.index[logged])} seems to hold rounded logarithms: no "
                f"value is above {counts[logged].max()}, and they vary less than reads can. {RAW}"
            )
        if _is_per_million(counts):
            raise InputError(f"Every sample sums to a million, as TPM and CPM do. {RAW}")
    return counts


def _logged_samples(counts: IntArray) -> BoolArray:
    """(sample,) whether each holds logarithms, which unlike shallow counts are underdispersed."""
    largest = counts.max(axis=1, initial=0)
    low = (largest > 0) & (largest <= LARGEST_LOGARITHM)
    rows = _distinct(counts[np.flatnonzero(low)[:MOST_SAMPLES_TESTED]])
    if len(rows) < 2:
        return low & any(map(_has_logged_histogram, rows))
    highest = np.argsort(-rows.sum(axis=0))[: max(FEWEST_TELLING_GENES, rows.shape[1] // 50)]
    return low & _is_underdispersed(rows[:, highest])


def _distinct(rows: IntArray) -> IntArray:
    """Copies of a sample agree more closely than any counts do, so each is taken once."""
    return rows[list({row.tobytes(): i for i, row in enumerate(rows)}.values())]


def _is_underdispersed(counts: IntArray) -> bool:
    """Whether Pearson's statistic, given the depths, is far below that of Poisson noise."""
    counts = counts[counts.any(axis=1)][:, counts.any(axis=0)]
    if min(counts.shape) < 2:
        return False
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0) / counts.sum())
    statistic = ((counts - expected) ** 2 / expected).sum()
    freedom = (counts.shape[0] - 1) * (counts.shape[1] - 1)
    return bool(statistic < 0.6 * freedom and chdtr(freedom, statistic) < 1e-7)


def _has_logged_histogram(sample: IntArray) -> bool:
    """For a lone sample whose values are all low."""
    genes = np.bincount(sample, minlength=2)
    detected = genes[1:].sum()
    # Genes differ so much that reads enough to lift many of them take some past the ceiling.
    if genes[0] >= 0.2 * len(sample) and genes[8:].sum() >= max(40, 0.15 * detected):
        return True
    if genes[4:].sum() >= max(5000, 0.4 * detected) and sample.var() > 1.15 * sample.mean():
        return True
    # In any mixture of Poissons, (k + 1) n(k + 1) / n(k) rises with k (Robbins' formula).
    smoothed = genes[1:] + 0.5
    log_rate = np.log(np.arange(2, len(genes)) * smoothed[1:] / smoothed[:-1])
    error = np.sqrt(1 / smoothed[1:] + 1 / smoothed[:-1])
    return bool((np.maximum.accumulate(log_rate - 4 * error) > log_rate + 4 * error).any())


def _is_per_million(counts: IntArray) -> bool:
    """Whether totals near a million come from scaling. Reads thinned to a million are counts."""
    totals = counts.sum(axis=1)
    if np.abs(totals / 1e6 - 1).max(initial=0) > 0.005 or len(np.unique(totals)) < 3:
        return False
    # Scaling up leaves a sample without ones, and scaling down takes the noise out of rare genes.
    if (((counts == 0).sum(axis=1) >= 50) & ~(counts == 1).any(axis=1)).any():
        return True
    rows = _distinct(counts[:MOST_SAMPLES_TESTED])
    rare = rows[:, (rows.mean(axis=0) > 0.5) & (rows.mean(axis=0) < 5)]
    freedom = len(rows) - 1
    too_steady = chdtr(freedom, len(rows) * rare.var(axis=0) / rare.mean(axis=0)) < 0.001
    return bool(too_steady.sum() >= max(5, 0.02 * len(too_steady)))


def check_depths(
    depths: ArrayLike, counts: IntArray | None = None, *, usual: float | None = None
) -> FloatArray:
    """Depths as positive numbers, or an error if one is missing or they are logged library sizes.

    Parameters
    ----------
    depths : Series or array-like of shape (n_samples,)
        A Series lends its name and its index to the message.
    counts : ndarray of shape (n_samples, n_genes), optional
        The samples' counts, which tell logarithms from library sizes in millions.
    usual : float, optional
        In prediction, the geometric mean of the training depths.
    """
    given = pd.Series(depths)
    values = pd.to_numeric(given, errors="coerce").to_numpy(float, na_value=np.nan)
    where = "" if given.name is None else f" in column {name_some([given.name])}"
    advice = "A depth is a size factor or a library size, not its logarithm."
    if (bad := ~(np.isfinite(values) & (values > 0))).any():
        raise InputError(
            f"Sample {name_some(given.index[bad])} has no positive depth{where}. {advice}"
        )
    # From a hundred reads to base 10, up to ten billion to base 2.
    if not (len(values) and values.min() >= 2 and values.max() <= 34):
        return values
    span = f"The depths{where} run from {values.min():.3g} to {values.max():.3g}"
    if usual is not None and usual > 1000 * values.max():
        raise InputError(f"{span}, where training had about {usual:,.0f}. Use one scale. {advice}")
    if counts is not None and _follow_log_totals(values, counts.sum(axis=1)):
        raise InputError(f"{span} and follow the logarithm of the samples' counts. {advice}")
    return values


def _follow_log_totals(depths: FloatArray, totals: IntArray) -> bool:
    """Whether the totals grow as a power of the depths, rather than in proportion to them."""
    depths, log_totals = depths[totals > 0], np.log(totals[totals > 0])
    bases = np.log([2, np.e, 10])[:, None]
    if not len(depths):
        return False
    if (np.abs(bases * depths - log_totals).max(axis=1) < 1e-4).any():
        return True
    logged = (log_totals - bases * depths).var(axis=1).min()
    proportional = (log_totals - np.log(depths)).var()
    # A normal likelihood ratio of e^7, with one degree of freedom spent on the scale and one spare.
    return len(depths) > 2 and bool(proportional > logged * np.exp(14 / (len(depths) - 2)) + 1e-12)
