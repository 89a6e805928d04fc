"""Tables of categories, and partitions of their rows."""

import pandas as pd

from tallymc.io.text import FilePath


def read_categories(path: FilePath) -> pd.DataFrame:
    """Read a table of categories, with the names of the rows in its first column."""
    table = pd.read_csv(path, index_col=0, dtype=str, keep_default_na=False, na_values="")
    return table.astype("category")


def read_partition(path: FilePath) -> pd.Series:
    """Read each row's cluster."""
    return pd.read_csv(path, index_col=0, header=None)[1]
