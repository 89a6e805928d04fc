"""Choosing the genes that best separate the classes."""

from numbers import Integral

import numpy as np
import pandas as pd

from tallymc.arrays import FloatArray, IntArray
from tallymc.errors import InputError, name_some
from tallymc.mp.data import TrainingData

# What genes="auto" chooses for a full covariance, which few samples cannot support on many more.
AUTO_DENSE_GENES = 10


def f_statistic(values: FloatArray, label_index: np.ndarray) -> FloatArray:
    """(gene,) a moderated F statistic of (sample, gene) values.

    A little of the typical variance is added to each gene's own, so that a gene is not ranked
    first for being almost constant.
    """
    members = np.unique(label_index)[:, None] == label_index
    sizes = members.sum(axis=1, keepdims=True)
    centred = values - values.mean(axis=0)
    between = ((members @ centred) ** 2 / sizes).sum(axis=0)
    within = np.maximum(np.einsum("ij,ij->j", centred, centred) - between, 0)
    dof = len(values) - len(sizes)
    varying = within[within > 1e-12]
    typical = np.median(varying) / dof if len(varying) else 1.0
    return between / max(len(sizes) - 1, 1) / ((within + typical) / (dof + 1))


def in_turn(rankings: IntArray, number: int) -> IntArray:
    """The first genes of several (ranking, gene) lists, so that no one list claims them all."""
    return pd.unique(rankings[:, :number].T.ravel())[:number]


def best_genes(table: TrainingData, number: int) -> IntArray:
    """Positions of the genes with the largest F statistic on log counts, best first.

    Of several classes, each is set against the rest in turn. One F statistic over them all would
    pick nothing but markers of the most distinct class.
    """
    values, labels = (
        table.log_normalised(),
        range(len(table.labels) if len(table.labels) > 2 else 1),
    )
    scores = [f_statistic(values, table.label_index == label).round(9) for label in labels]
    # Ties go by name, so that the order of the columns changes nothing.
    rankings = [
        np.lexsort((table.genes, -score)) for score in sorted(scores, key=np.max, reverse=True)
    ]
    return in_turn(np.array(rankings), number)


def choose_genes(table: TrainingData, genes: object) -> TrainingData:
    if isinstance(genes, str):
        if genes == "all":
            return table
        genes = AUTO_DENSE_GENES
    if isinstance(genes, Integral):
        every = int(genes) >= len(table.genes)
        return table if every else table.with_genes(best_genes(table, int(genes)))
    names = pd.Index(genes, dtype=object)
    positions = pd.Index(table.genes, dtype=object).get_indexer(names)
    if (positions < 0).any():
        raise InputError(f"The table has no gene {name_some(names[positions < 0])}.")
    if names.has_duplicates or names.empty:
        raise InputError(f"`genes` must name some genes, each once, not [{name_some(names, 20)}].")
    return table.with_genes(positions)
