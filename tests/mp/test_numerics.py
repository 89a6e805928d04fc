import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tallymc.mp import numerics


@given(st.floats(-700, 700))
def test_exp_is_right_to_13_digits(x):
    assert numerics.exp(x) == pytest.approx(np.exp(x), rel=1e-13, abs=0)


@given(st.floats(1e-300, 1e300))
def test_log_is_right_to_15_digits(x):
    assert numerics.log(x) == pytest.approx(np.log(x), rel=2e-15, abs=0)


@given(st.integers(1, 7), st.integers(0, 1000))
def test_inverse_and_solves_agree_with_lapack(size, seed):
    rng = np.random.default_rng(seed)
    root, vector = rng.normal(size=(size, size + 3)), rng.normal(size=size)
    matrix = root @ root.T
    inverse, factor, scratch = np.zeros((3, size, size))
    numerics.invert(matrix, inverse, factor, scratch)
    np.testing.assert_allclose(inverse, np.linalg.inv(matrix), atol=1e-9)
    expected = np.linalg.solve(matrix, vector)
    numerics.solve_lower(factor, vector)
    numerics.solve_transposed(factor, vector)
    np.testing.assert_allclose(vector, expected, atol=1e-9)
