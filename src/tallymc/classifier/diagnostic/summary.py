"""The table that every figure of a study is given in."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from tallymc.arrays import FloatArray

TAILS = 0.05, 0.95


def summarise(draws: Mapping[Any, FloatArray]) -> pd.DataFrame:
    """A row for each name: its draws' mean and 90% interval. Undefined draws are left out."""
    table = pd.DataFrame({name: np.asarray(values) for name, values in draws.items()})
    lower, upper = (table.quantile(tail) for tail in TAILS)
    return pd.DataFrame({"mean": table.mean(), "lower": lower, "upper": upper})
