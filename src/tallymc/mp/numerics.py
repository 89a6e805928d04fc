"""Compiled building blocks for the inner loops.

The system's exp and log are calls, which stop LLVM from vectorising a loop, and LAPACK's
overhead exceeds the work on a 4 x 4 matrix. These versions inline and allocate nothing.
"""

import math

import numba
import numpy as np
from numba.extending import register_jitable

from tallymc.arrays import FloatArray

# Without reference counts an array view costs nothing, but no array can be allocated or returned.
# Infinities and NaN keep their meaning, so that an overflowing proposal is rejected.
_OPTIONS = {
    "_nrt": False,
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc", "nsz", "arcp"},
    "no_cfunc_wrapper": True,
}
# A kernel is called from Python. A part is called by kernels only, and compiles faster for that.
kernel = numba.njit(cache=True, nogil=True, **_OPTIONS)
part = register_jitable(**_OPTIONS)
# No reassociation here: the order of operations is what keeps the last digits.
_inlined = register_jitable(**_OPTIONS | {"fastmath": {"contract"}, "forceinline": True})

_LN2 = math.log(2)
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(12, -1, -1))
_ATANH_SERIES = tuple(2 / power for power in range(19, 0, -2))
_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))


@_inlined
def exp(x: float) -> float:
    """exp(x) to 13 digits, with x clipped to [-700, 700]."""
    x = min(max(x, -700.0), 700.0)
    exponent = np.floor(x * (1 / _LN2) + 0.5)
    remainder = x - exponent * _LN2
    series = 0.0
    for coefficient in _EXP_SERIES:
        series = series * remainder + coefficient
    # Adding 2^52 leaves the biased exponent in the low bits.
    power_of_two = np.float64(exponent + (2.0**52 + 1023)).view(np.int64) << 52
    return series * np.int64(power_of_two).view(np.float64)


@_inlined
def log(x: float) -> float:
    """log(x) to 15 digits, for positive, finite and normal x."""
    bits = np.float64(x).view(np.int64)
    exponent = (bits - _SQRT_HALF_BITS) >> 52
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    ratio = (mantissa - 1) / (mantissa + 1)
    series = 0.0
    for coefficient in _ATANH_SERIES:
        series = series * (ratio * ratio) + coefficient
    return np.float64(np.int32(exponent)) * _LN2 + ratio * series


@part
def cholesky(matrix: FloatArray) -> None:
    """Overwrite the lower triangle of a positive definite matrix with its Cholesky factor."""
    for row in range(len(matrix)):
        for column in range(row + 1):
            rest = matrix[row, column]
            for inner in range(column):
                rest -= matrix[row, inner] * matrix[column, inner]
            matrix[row, column] = rest / matrix[column, column] if column < row else np.sqrt(rest)


@part
def solve_lower(factor: FloatArray, vector: FloatArray) -> None:
    """vector <- factor^-1 vector, for a lower triangular factor."""
    for row in range(len(factor)):
        rest = vector[row]
        for column in range(row):
            rest -= factor[row, column] * vector[column]
        vector[row] = rest / factor[row, row]


@part
def solve_transposed(factor: FloatArray, vector: FloatArray) -> None:
    """vector <- factor^-T vector, for a lower triangular factor."""
    for row in range(len(factor) - 1, -1, -1):
        solved = vector[row] = vector[row] / factor[row, row]
        for column in range(row):
            vector[column] -= factor[row, column] * solved


@part
def inverse_product(factor: FloatArray, left: FloatArray, out: FloatArray) -> None:
    """out <- B'B for B = left factor^-1, both lower triangular. B overwrites `left`."""
    size = len(factor)
    for row in range(size):
        for column in range(row + 1):
            out[row, column] = 0.0
        for pivot in range(row, -1, -1):
            solved = left[row, pivot] = left[row, pivot] / factor[pivot, pivot]
            for column in range(pivot):
                left[row, column] -= factor[pivot, column] * solved
        for pivot in range(row + 1):
            solved = left[row, pivot]
            for column in range(pivot + 1):
                out[pivot, column] += solved * left[row, column]
    for row in range(size):
        for column in range(row):
            out[column, row] = out[row, column]


@part
def invert(matrix: FloatArray, out: FloatArray, factor: FloatArray, scratch: FloatArray) -> None:
    """out <- the inverse of a positive definite matrix, leaving its Cholesky factor in `factor`."""
    for row in range(len(matrix)):
        for column in range(row + 1):
            factor[row, column] = matrix[row, column]
            scratch[row, column] = 1.0 if row == column else 0.0
    cholesky(factor)
    inverse_product(factor, scratch, out)
