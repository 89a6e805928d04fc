import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tallymc.classifier.steps import linalg


@given(st.integers(1, 7), st.integers(0, 1000))
def test_inverse_and_solves_agree_with_lapack(size, seed):
    rng = np.random.default_rng(seed)
    root, vector = rng.normal(size=(size, size + 3)), rng.normal(size=size)
    matrix = root @ root.T
    inverse, factor, scratch = np.zeros((3, size, size))
    linalg.invert(matrix, inverse, factor, scratch)
    np.testing.assert_allclose(inverse, np.linalg.inv(matrix), atol=1e-9)
    expected = np.linalg.solve(matrix, vector)
    linalg.solve_lower(factor, vector)
    linalg.solve_transposed(factor, vector)
    np.testing.assert_allclose(vector, expected, atol=1e-9)
