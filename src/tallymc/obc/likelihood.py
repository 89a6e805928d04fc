"""The pointwise log likelihood that ArviZ's leave-one-out methods need."""

import numpy as np
import xarray as xr

from tallymc.mp.chains import by_draw
from tallymc.obc.predictive import Predictive
from tallymc.obc.trace import data_of, n_draws_of
from tallymc.progress import progress


def log_likelihood(idata: xr.DataTree, predictive: Predictive) -> xr.Dataset:
    """log p(sample's counts | its class, a draw), with the sample's log rates integrated out.

    Given its own log rates a sample always fits, so PyMC's pointwise likelihood would not do.
    """
    data = data_of(idata)
    values = np.empty((n_draws_of(idata), len(data)))
    with progress("Computing the likelihood", len(data)) as advance:
        for label in range(len(data.labels)):
            own = data.label_index == label
            values[:, own] = predictive.draw_log_density(data.rows(own), label)
            advance(own.sum())
    by_chain = values.reshape(idata["posterior"].sizes["chain"], -1, len(data))
    return by_draw({"counts": by_chain}, {"counts": ("obs",)}, data.coords)
