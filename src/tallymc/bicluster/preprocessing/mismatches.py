"""Distances between vectors of small integers, 64 cells at a time."""

import numpy as np

from tallymc.arrays import FloatArray, IntArray
from tallymc.sampling.compiled import inlined, kernel

_PAIRS, _NIBBLES, _BYTES, _ONES = (np.uint64(byte * 0x0101010101010101) for byte in (85, 51, 15, 1))


def mismatch_rates(rows: IntArray, others: IntArray) -> FloatArray:
    """(row, other) share of differing cells among those where neither has -1; NaN if none."""
    n_bits = max(int(rows.max(initial=1)), int(others.max(initial=1))).bit_length()
    first = _bit_planes(rows, n_bits)
    second = first if others is rows else _bit_planes(others, n_bits)
    rates = np.empty((len(rows), len(others)), np.float32)
    _compare(first, second, np.empty((3, len(others)), np.uint64), rates)
    return rates


def _bit_planes(codes: IntArray, n_bits: int) -> IntArray:
    """(word, bit + 1, row) each bit of 64 cells' codes, and last whether the cells are observed."""
    planes = np.zeros((n_bits + 1, len(codes), -(-codes.shape[1] // 64) * 8), np.uint8)
    for bit, plane in enumerate(planes):
        packed = np.packbits(codes >= 0 if bit == n_bits else codes & (1 << bit) > 0, axis=1)
        plane[:, : packed.shape[1]] = packed
    return planes.view(np.uint64).transpose(2, 0, 1).copy()


@kernel
def _compare(rows: IntArray, others: IntArray, sums: IntArray, rates: FloatArray) -> None:
    seen = rows.shape[1] - 1
    for i in range(len(rates)):
        for t in range(rates.shape[1]):
            sums[0, t] = sums[1, t] = sums[2, t] = 0
        for word in range(len(rows)):
            for bit in range(seen):
                own = rows[word, bit, i]
                for t in range(rates.shape[1]):
                    sums[0, t] |= own ^ others[word, bit, t]
            own = rows[word, seen, i]
            for t in range(rates.shape[1]):
                both = own & others[word, seen, t]
                sums[1, t] += _count_ones(both & sums[0, t])
                sums[2, t] += _count_ones(both)
                sums[0, t] = 0
        for t in range(rates.shape[1]):
            rates[i, t] = np.int32(sums[1, t]) / np.int32(sums[2, t])


@inlined
def _count_ones(word: np.uint64) -> np.uint64:
    """The usual sum of bits, which LLVM recognises and turns into one instruction."""
    word = word - ((word >> np.uint64(1)) & _PAIRS)
    word = (word & _NIBBLES) + ((word >> np.uint64(2)) & _NIBBLES)
    return (((word + (word >> np.uint64(4))) & _BYTES) * _ONES) >> np.uint64(56)
