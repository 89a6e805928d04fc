"""How the kernels are compiled, and an exp and a log that the compiler can vectorise."""

import math

import numpy as np
from numba import njit
from numba.extending import register_jitable

from tallymc.arrays import FloatArray

# Kernels allocate nothing, so they can do without reference counting, which would cost more than
# the arithmetic in the short loops. Infinities stay meaningful: the prior uses them.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
kernel = register_jitable(fastmath={"contract", "reassoc", "nsz"}, **_OPTIONS)
inlined = register_jitable(fastmath={"contract"}, forceinline=True, **_OPTIONS)
# Pasting a function into its caller lets it return a slice, and saves compiling its callees again.
pasted = njit(inline="always")
entry_point = njit(cache=True, nogil=True, **_OPTIONS)

_LN2_HIGH, _LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
# Adding this leaves a float's nearest integer in its lowest bits.
_ROUNDER = 1.5 * 2.0**52
_ROUNDER_BITS = int(np.float64(_ROUNDER).view(np.int64))
_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(12, -1, -1))
_ATANH_SERIES = tuple(2 / power for power in range(19, 0, -2))


@inlined
def exp(x: float) -> float:
    """exp(x) for x <= 0, never below 1e-300. A call to libm would make its loop run singly."""
    x = x if x > -690.0 else -690.0
    shifted = x * (1 / math.log(2)) + _ROUNDER
    power = shifted - _ROUNDER
    rest = x - power * _LN2_HIGH - power * _LN2_LOW
    series = 0.0
    for coefficient in _EXP_SERIES:
        series = series * rest + coefficient
    return series * np.int64((np.float64(shifted).view(np.int64) + 1023) << 52).view(np.float64)


@inlined
def log(x: float) -> float:
    """log(x) for a positive, normal x."""
    bits = np.float64(x).view(np.int64)
    power = (bits - _ROOT_HALF_BITS) >> 52
    mantissa = np.int64(bits - (power << 52)).view(np.float64)
    ratio = (mantissa - 1) / (mantissa + 1)
    series = 0.0
    for coefficient in _ATANH_SERIES:
        series = series * (ratio * ratio) + coefficient
    return (np.int64(power + _ROUNDER_BITS).view(np.float64) - _ROUNDER) * math.log(
        2
    ) + series * ratio


@kernel
def copy(source: FloatArray, target: FloatArray) -> None:
    for j in range(len(source)):
        target[j] = source[j]


@kernel
def below(limit: int, rng: np.random.Generator) -> int:
    """A uniform integer from 0 to limit - 1."""
    return int(rng.random() * limit)
