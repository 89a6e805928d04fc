"""Linear algebra for kernels, since LAPACK's overhead exceeds the work on a 4 x 4 matrix."""

import numpy as np

from tallymc.arrays import FloatArray
from tallymc.sampling.compiled import part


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
