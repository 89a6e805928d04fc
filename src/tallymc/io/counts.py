"""Count tables."""

import pandas as pd

from tallymc.io.text import FilePath


def read_counts(path: FilePath) -> pd.DataFrame:
    """Read a table with genes in rows into a DataFrame of samples by genes."""
    separator = "," if ".csv" in str(path) else "\t"
    counts = pd.read_csv(path, sep=separator, index_col=0, dtype={0: str}, na_filter=False).T
    return counts.rename_axis(index="sample", columns="gene")
