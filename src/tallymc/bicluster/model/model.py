"""The bi-clustering as a PyMC model."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pymc as pm

from tallymc.bicluster.model.distributions import BiClusterLikelihood, EwensPitman
from tallymc.bicluster.model.likelihood import Likelihood
from tallymc.errors import InputError


class PriorData(NamedTuple):
    """What a `prior=` function is told. The dimensions are row, site, column and status."""

    rows: pd.Index
    sites: pd.Index
    columns: pd.MultiIndex
    statuses: list[str]


def build_model(
    likelihood: Likelihood,
    discount: float,
    concentration: float,
    prior: Callable[[PriorData], Any] | None = None,
) -> pm.Model:
    encoding = likelihood.encoding
    data = PriorData(encoding.rows, encoding.sites, encoding.columns, likelihood.status_names)
    coords = {"row": data.rows, "site": data.sites, "status": data.statuses}
    with pm.Model(coords=coords | {"column": np.arange(len(data.columns))}) as model:
        returned = (
            prior(data) if prior else EwensPitman("partition", discount, concentration, dims="row")
        )
        partition, gamma = returned if isinstance(returned, tuple) else (returned, None)
        if partition not in model.free_RVs:
            raise InputError(
                "A prior function must return the partition variable, or it and gamma."
            )
        BiClusterLikelihood(
            "table",
            partition,
            gamma,
            observed=encoding,
            missing=likelihood.missing,
            column_weight=likelihood.column_weight,
            noise=likelihood.noise,
            statuses=likelihood.statuses,
            dims=("row", "site"),
        )
    return model
