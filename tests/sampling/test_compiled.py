import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tallymc.sampling import compiled


@given(st.floats(-690, 690))
def test_exp_is_right_to_13_digits(x):
    assert compiled.exp(x) == pytest.approx(np.exp(x), rel=1e-13, abs=0)


@given(st.floats(1e-300, 1e300))
def test_log_is_right_to_15_digits(x):
    assert compiled.log(x) == pytest.approx(np.log(x), rel=2e-15, abs=0)
