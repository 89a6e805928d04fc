"""From whatever holds counts to a labelled table, and the checks that they are raw counts."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import check_array

from tallymc.arrays import LARGEST_COUNT, FloatArray, IntArray
from tallymc.errors import InputError, name_some
from tallymc.io.files import check_size
from tallymc.io.matrices import from_anndata, is_anndata
from tallymc.io.raw_counts import refuse_rounded

RAW = "The model needs raw counts, not TPM, CPM or logged values."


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
    if len(getattr(X, "shape", ())) == 2:
        check_size(X.shape[0], X.shape[1], "The table")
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
    check_size(len(frame), frame.shape[1], "The table")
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
    refuse_rounded(counts, frame.index, "the table")
    return counts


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
    bases = np.array([np.log(2), 1, np.log(10)])[:, None]
    if not len(depths):
        return False
    if (np.abs(bases * depths - log_totals).max(axis=1) < 1e-4).any():
        return True
    logged = (log_totals - bases * depths).var(axis=1).min()
    proportional = (log_totals - np.log(depths)).var()
    # A normal likelihood ratio of e^7, with one degree of freedom spent on the scale and one spare.
    return len(depths) > 2 and bool(proportional > logged * np.exp(14 / (len(depths) - 2)) + 1e-12)
