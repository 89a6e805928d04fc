"""The array types, and the largest count that they may hold."""

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[np.floating]
type IntArray = NDArray[np.integer]
type BoolArray = NDArray[np.bool_]

# Far above any sequencer's yield, and small enough for sums to be exact in floating point.
LARGEST_COUNT = 10**12
