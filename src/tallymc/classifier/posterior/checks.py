"""Checking a fit against its training counts: replicates, and the pointwise log likelihood."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import xarray as xr

from tallymc.arrays import FloatArray
from tallymc.classifier.posterior.predictive import Predictive
from tallymc.classifier.posterior.trace import affordable_draws, data_of, spread_draws
from tallymc.errors import InputError, name_some
from tallymc.progress import progress
from tallymc.sampling.settings import by_draw
from tallymc.sampling.threads import one_blas_thread

# Takes one class's (sample, gene) counts over depth; returns a number for each gene, or just one.
type Statistic = Callable[[FloatArray], FloatArray | float]


def _correlation(values: FloatArray) -> FloatArray:
    """Each gene's mean correlation with the others, on the log scale."""
    if values.shape[-1] < 2:
        raise InputError("The correlation check needs at least two genes.")
    logged = np.log1p(values)
    centred = logged - logged.mean(axis=-2, keepdims=True)
    length = np.linalg.norm(centred, axis=-2, keepdims=True)
    unit = np.divide(centred, length, out=np.zeros_like(centred), where=length > 1e-9)
    others = unit.sum(axis=-1, keepdims=True) - unit
    return (unit * others).sum(axis=-2) / (values.shape[-1] - 1)


# These take any leading axes, so that all replicates go in one call.
STATISTICS: dict[str, Callable[[FloatArray], FloatArray]] = {
    "iqr": lambda values: np.subtract(*np.quantile(values, [0.75, 0.25], axis=-2)),
    "mean": lambda values: values.mean(axis=-2),
    "variance": lambda values: values.var(axis=-2),
    "zeros": lambda values: (values == 0).mean(axis=-2),
    "correlation": _correlation,
}


@one_blas_thread()
def replicate(idata: xr.DataTree, predictive: Predictive, rng: np.random.Generator) -> xr.Dataset:
    """The `posterior_predictive` group: the training set simulated anew under each draw.

    The log rates are drawn afresh; with a sample's own, any model would seem to fit. A large
    training set is replicated under an even spread of the draws.
    """
    data = data_of(idata)
    draws, coords = spread_draws(idata, affordable_draws(data))
    counts = np.empty((len(draws), *data.counts.shape), dtype=np.int64)
    for label in range(len(data.labels)):
        own = data.label_index == label
        counts[:, own] = predictive.simulate(draws, label, data.rows(own), rng)
    by_chain = counts.reshape(len(coords["chain"]), -1, *data.counts.shape)
    return by_draw({"counts": by_chain}, {"counts": ("obs", "gene")}, data.coords | coords)


def check_fit(idata: xr.DataTree, statistic: str | Statistic, probability: float) -> pd.DataFrame:
    """See `OptimalBayesianClassifier.check_fit`. The DataTree must hold the replicates."""
    if not callable(statistic) and statistic not in STATISTICS:
        raise InputError(
            f"statistic must be a function or one of {name_some(STATISTICS)}, not {statistic!r}."
        )
    data = data_of(idata)
    replicates = idata["posterior_predictive"]["counts"].to_numpy().reshape(-1, *data.counts.shape)
    tables = {}
    for index, label in enumerate(data.labels):
        own = data.label_index == index
        sets = np.concatenate([data.counts[None, own], replicates[:, own]]) / data.depth[own, None]
        values = (
            np.array([statistic(one) for one in sets])
            if callable(statistic)
            else STATISTICS[statistic](sets)
        )
        if values.shape[1:] not in ((), (len(data.genes),)):
            raise InputError(
                f"A statistic returns one number, or one for each gene, not {values.shape[1:]}."
            )
        genes = data.genes if values.ndim == 2 else ["all"]
        observed, simulated = np.split(values.reshape(len(sets), -1), [1])
        lower, upper = np.quantile(
            simulated, [(1 - probability) / 2, (1 + probability) / 2], axis=0
        )
        # Counts tie often, so a tie counts half: the paper's mid-p value.
        tied = np.isclose(simulated, observed, rtol=1e-9, atol=1e-12)
        p_value = np.where(tied, 0.5, simulated > observed).mean(axis=0)
        columns = {"observed": observed[0], "lower": lower, "upper": upper, "p_value": p_value}
        tables[label] = pd.DataFrame(columns, index=genes)
    return pd.concat(tables, names=["label", "gene"])


@one_blas_thread()
def log_likelihood(idata: xr.DataTree, predictive: Predictive) -> xr.Dataset:
    """log p(sample's counts | its class, a draw), with the sample's log rates integrated out.

    Given its own log rates a sample always fits, so PyMC's pointwise likelihood would not do.
    """
    data = data_of(idata)
    draws, coords = spread_draws(idata, predictive.likelihood_draws(affordable_draws(data)))
    values = np.empty((len(draws), len(data)))
    with progress("Computing the likelihood", len(data)) as advance:
        for label in range(len(data.labels)):
            own = data.label_index == label
            values[:, own] = predictive.draw_log_density(draws, label, data.rows(own))
            advance(own.sum())
    by_chain = values.reshape(len(coords["chain"]), -1, len(data))
    return by_draw({"counts": by_chain}, {"counts": ("obs",)}, data.coords | coords)
