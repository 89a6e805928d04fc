"""Choosing the genes that best separate the classes."""

import numpy as np

from tallymc.arrays import FloatArray, IntArray
from tallymc.mp.data import TrainingData


def f_statistic(values: FloatArray, label_index: IntArray) -> FloatArray:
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


def best_genes(table: TrainingData, number: int) -> IntArray:
    """Positions of the genes with the largest F statistic on log counts, best first."""
    score = f_statistic(table.log_normalised(), table.label_index)
    # Ties go by name, so that the order of the columns changes nothing.
    return np.lexsort((table.genes, -score.round(9)))[:number]
