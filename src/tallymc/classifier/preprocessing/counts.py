"""The check that a table holds raw counts."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tallymc.arrays import LARGEST_COUNT, IntArray
from tallymc.errors import InputError, name_some


def check_counts(table: ArrayLike) -> IntArray:
    """The (sample, gene) table as integers, or an error that names the first cell at fault."""
    frame = pd.DataFrame(table, copy=False)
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

    raw = "The model needs raw counts, not TPM, CPM or logged values."
    if values.dtype.kind == "f":
        refuse(
            ~np.isfinite(values),
            "Missing counts (NaN, inf or text)",
            "Every cell must hold a count; name other columns in `covariate_columns`.",
        )
    refuse(values < 0, "Negative values in data", raw)
    refuse(values > LARGEST_COUNT, "Impossibly large counts", f"The limit is {LARGEST_COUNT:,}.")
    counts = values.astype(np.int64, copy=False)
    if values.dtype.kind == "f":
        refuse(counts != values, "Fractional counts", f"{raw} Round estimated counts first.")
    return counts
