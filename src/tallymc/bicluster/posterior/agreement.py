"""Clusters against what else is known of the rows: a tree, or the columns of a sample sheet."""

import warnings

import numpy as np
import pandas as pd

from tallymc.arrays import IntArray
from tallymc.bicluster.posterior.levels import Levels
from tallymc.errors import InputError, counted, name_some
from tallymc.io.trees import Tree


def match_rows(rows: pd.Index, names: pd.Index, source: str) -> IntArray:
    """The position among the rows of each name, or -1. Rows without a match are warned of.

    Tree builders write "_" for spaces and punctuation, so a name also matches a row that differs
    from it, and from no other row, in those alone.
    """
    rows, names = rows.astype(str), names.astype(str)
    if names[names != ""].has_duplicates:
        raise InputError(f"The {source} repeats {name_some(names[names.duplicated()].unique())}.")
    position = rows.get_indexer(names)
    spare = np.setdiff1d(np.arange(len(rows)), position)
    plain_rows, plain_names = (
        index.str.replace(r"[\W_]+", "_", regex=True).str.strip("_")
        for index in (rows[spare], names)
    )
    unique = ~plain_rows.duplicated(keep=False)
    loose = np.append(spare[unique], -1)[plain_rows[unique].get_indexer(plain_names)]
    position = np.where((position < 0) & ~plain_names.duplicated(keep=False), loose, position)
    if (position < 0).all():
        raise InputError(
            f"No name in the {source} ({name_some(names, 3)}) is that of a row "
            f"({name_some(rows, 3)})."
        )
    if len(absent := rows.delete(position[position >= 0])):
        warnings.warn(
            f"The {source} lacks {counted(len(absent), 'row')}: {name_some(absent)}.", stacklevel=2
        )
    return position


def tree_agreement(levels: Levels, tree: Tree) -> pd.DataFrame:
    """`BiClustering.tree_agreement` describes the table."""
    row = match_rows(levels.posterior.likelihood.encoding.rows, tree.tips, "tree")
    start, stop = np.append(0, np.cumsum(row >= 0))[tree.spans].T
    row, lines = row[row >= 0], []
    # Where the root is put is a guess, so the tips on either side of a branch count as a clade.
    clade = np.append(stop - start, len(row) - stop + start)
    for depth, title in enumerate(levels.titles):
        labels, names = levels.labels(depth)[row], levels.names(depth)
        for cluster in levels.order(depth):
            running = np.append(0, np.cumsum(labels == cluster))
            size, below = running[-1], running[stop] - running[start]
            shared = np.append(below, size - below)
            jaccard = shared / np.maximum(size + clade - shared, 1)
            best = jaccard.argmax()
            figures = jaccard[best], size - shared[best], clade[best] - shared[best]
            lines.append((names[cluster], title, size, *(figures if size else (np.nan, 0, 0))))
    columns = ["cluster", "level", "tips", "agreement", "outside_clade", "others_in_clade"]
    return pd.DataFrame(lines, columns=columns).set_index("cluster")


def cross_table(levels: Levels, sheet: pd.DataFrame | pd.Series, level: str | None) -> pd.DataFrame:
    """`BiClustering.cross_table` describes the table."""
    sheet, depth = pd.DataFrame(sheet), levels.depth(level)
    if not len(sheet.columns):
        raise InputError("The sample sheet has no column besides the names of the rows.")
    row = match_rows(levels.posterior.likelihood.encoding.rows, sheet.index, "sample sheet")
    order = levels.numbers.argsort() if level is None else levels.order(depth)
    place, parts = order.argsort()[levels.labels(depth)[row[row >= 0]]], []
    for name, column in sheet[row >= 0].items():
        cells = pd.DataFrame({"place": place, "value": column.to_numpy(object)}).dropna()
        counts = cells.value_counts().rename("rows").reset_index()
        for key, share in (("place", "share_of_cluster"), ("value", "share_of_value")):
            counts[share] = counts["rows"] / counts.groupby(key, sort=False)["rows"].transform(
                "sum"
            )
        counts.insert(1, "column", name)
        parts.append(counts)
    table = pd.concat(parts).sort_values("place", kind="stable", ignore_index=True)
    table.insert(0, "cluster", levels.called(level)[order[table.pop("place")]])
    return table
