"""Identical rows: one record copied, or people who happened to answer alike."""

from typing import Literal

import numpy as np
import pandas as pd

from tallymc.arrays import IntArray
from tallymc.bicluster.preprocessing.encoding import Encoding

type CopiesRule = Literal["auto", "once", "all"]

# Longer tables are alignments or genotypes, whose identical rows are identical by descent.
LONGEST_QUESTIONNAIRE = 100
LEAST_CHANCE = 0.01
LEAST_SHARE_WITH_NEIGHBOURS = 0.8


def sorted_distinct_rows(encoding: Encoding) -> tuple[IntArray, IntArray]:
    """The first of each set of rows that agree at all varying sites, and each row's set.

    The sets are sorted by content, so repeating or shuffling the rows leaves their order.
    """
    varying = encoding.codes.compress(encoding.n_values > 1, axis=1)
    keys = np.array([row.tobytes() for row in varying], object)
    number = pd.factorize(keys, sort=True)[0]
    return np.unique(number, return_index=True)[1], number


def could_be_chance(encoding: Encoding, firsts: IntArray, number: IntArray) -> bool:
    """Whether independent people could well have given the identical rows of this table.

    They could on a short table that has few possible rows. Skewed answers also make twins, but then
    the common rows have neighbours that differ in one answer, and most distinct rows occur once.
    """
    if len(encoding.sites) > LONGEST_QUESTIONNAIRE:
        return False
    n_pairs = len(number) * (len(number) - 1) / 2
    if n_pairs >= LEAST_CHANCE * np.maximum(encoding.n_values, 1.0).prod():
        return True
    repeated = np.bincount(number) > 1
    if not 0 < repeated.mean() < 0.5:
        return False
    # A row without one of its cells is known by the sum of random numbers given to the others.
    shape = len(encoding.sites), len(encoding.values) + 1
    keys = np.random.default_rng(0).integers(2**55, size=shape)
    cells = keys[np.arange(shape[0]), encoding.codes[firsts]]
    without_one = cells.sum(axis=1, keepdims=True) - cells
    has_neighbour = pd.Series(without_one.ravel()).duplicated(keep=False).to_numpy()
    share = has_neighbour.reshape(cells.shape)[repeated].any(axis=1).mean()
    return bool(share >= LEAST_SHARE_WITH_NEIGHBOURS)
