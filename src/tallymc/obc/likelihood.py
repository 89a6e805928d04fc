"""The pointwise log likelihood that ArviZ's leave-one-out methods need."""

import numpy as np
import xarray as xr

from tallymc.obc.predictive import Predictive
from tallymc.obc.trace import affordable_draws, data_of, n_draws_of, spread_draws
from tallymc.progress import progress
from tallymc.sampling.settings import by_draw
from tallymc.sampling.threads import one_blas_thread


@one_blas_thread()
def log_likelihood(idata: xr.DataTree, predictive: Predictive) -> xr.Dataset:
    """log p(sample's counts | its class, a draw), with the sample's log rates integrated out.

    Given its own log rates a sample always fits, so PyMC's pointwise likelihood would not do.
    """
    data = data_of(idata)
    # Prior sensitivity needs every draw, and applies only to fits with a full covariance.
    most = n_draws_of(idata) if "cov" in idata["posterior"] else affordable_draws(data)
    draws, coords = spread_draws(idata, most)
    values = np.empty((len(draws), len(data)))
    with progress("Computing the likelihood", len(data)) as advance:
        for label in range(len(data.labels)):
            own = data.label_index == label
            values[:, own] = predictive.draw_log_density(draws, label, data.rows(own))
            advance(own.sum())
    by_chain = values.reshape(len(coords["chain"]), -1, len(data))
    return by_draw({"counts": by_chain}, {"counts": ("obs",)}, data.coords | coords)
