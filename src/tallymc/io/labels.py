"""Sample sheets."""

import pandas as pd

from tallymc.io.text import FilePath


def read_labels(path: FilePath, column: str = "label") -> pd.Series:
    """Read each sample's class."""
    return pd.read_csv(path, index_col=0, dtype=str, keep_default_na=False, na_values="")[column]
