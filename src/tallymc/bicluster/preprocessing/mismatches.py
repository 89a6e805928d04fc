"""Distances between vectors of small integers."""

import numpy as np

from tallymc.arrays import FloatArray, IntArray
from tallymc.sampling.compiled import kernel


@kernel
def mismatch_rates(rows: IntArray, others: IntArray, rates: FloatArray) -> None:
    """Fill (row, other) with the share of differing cells among those where neither has -1."""
    for i in range(len(rows)):
        for t in range(len(others)):
            row, other = rows[i], others[t]
            # Narrow sums let one instruction compare 16 cells. Vectors have under 32,768.
            compared, differing = np.int16(0), np.int16(0)
            for j in range(len(row)):
                both = (row[j] != -1) & (other[j] != -1)
                compared = np.int16(compared + both)
                differing = np.int16(differing + (both & (row[j] != other[j])))
            rates[i, t] = differing / compared
