"""The paper's error estimate: a rule's mistakes on samples simulated from the posterior."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import xarray as xr

from tallymc.arrays import FloatArray
from tallymc.mp.data import Samples
from tallymc.obc.decision import class_probabilities
from tallymc.obc.error import ErrorEstimate
from tallymc.obc.error.rules import Rule
from tallymc.obc.predictive import Predictive
from tallymc.obc.trace import class_prior_of, data_of, n_draws_of
from tallymc.progress import progress
from tallymc.sampling.threads import one_blas_thread

DRAWS = 400
# Enough that the simulation's noise is small beside the posterior's spread, which shrinks with n.
_SIMULATED_PER_TRAINING_SAMPLE, _FEWEST_SIMULATED, _MOST_SIMULATED = 4, 100, 2000
_COUNTS_PER_BATCH = 200_000


@one_blas_thread()
def _simulated_means(
    idata: xr.DataTree,
    predictive: Predictive,
    loss: Callable[[Samples, int], np.ndarray],
    n_draws: int,
    rng: np.random.Generator,
) -> tuple[FloatArray, int]:
    """(draw, class) mean loss of samples simulated at the training depths, and how many each."""
    data = data_of(idata)
    draws = np.linspace(0, n_draws_of(idata), n_draws, endpoint=False).astype(int)
    size = _SIMULATED_PER_TRAINING_SAMPLE * len(data) // len(data.labels)
    size = int(np.clip(size, _FEWEST_SIMULATED, _MOST_SIMULATED))
    batch = max(1, _COUNTS_PER_BATCH // (size * len(data.genes)))
    means = np.empty((n_draws, len(data.labels)))
    with progress("Estimating the error", means.size) as advance:
        for label in range(len(data.labels)):
            rows = np.resize(rng.permutation(np.flatnonzero(data.label_index == label)), size)
            for start in range(0, n_draws, batch):
                counts = predictive.simulate(
                    draws[start : start + batch], label, data.rows(rows), rng
                )
                like = data.rows(np.tile(rows, len(counts)))
                samples = Samples(counts.reshape(len(like), -1), like.depth, like.covariates)
                means[start : start + batch, label] = (
                    loss(samples, label).reshape(-1, size).mean(axis=1)
                )
                advance(len(counts))
    return means, size


def posterior_error(
    idata: xr.DataTree,
    predictive: Predictive,
    rule: Rule,
    rng: np.random.Generator,
    n_draws: int = DRAWS,
) -> ErrorEstimate:
    """Equation 3 of the paper: a rule's error under each posterior draw of the model."""
    rates, size = _simulated_means(idata, predictive, lambda x, y: rule(x) != y, n_draws, rng)
    class_prior, labels = class_prior_of(idata), pd.Index(data_of(idata).labels, name="label")
    weights = class_prior.draw(n_draws, rng)
    noisy = (weights * rates).sum(axis=1)
    # Each rate is a binomial proportion. Shrinking towards the mean takes that variance back out.
    noise = (weights**2 * rates * (1 - rates)).sum(axis=1).mean() / (size - 1)
    kept = np.sqrt(max(1 - noise / noisy.var(), 0)) if noisy.var() > 0 else 0
    by_class = rates.mean(axis=0)
    return ErrorEstimate(
        draws=np.clip(by_class @ class_prior.mean + kept * (noisy - noisy.mean()), 0, 1),
        by_class=pd.Series(by_class, labels, name="error"),
        class_prior=pd.Series(class_prior.mean, labels, name="class_prior"),
        mcse=float((rates @ class_prior.mean).std() / np.sqrt(n_draws)),
        method="the posterior of the error under the model",
    )


def mean_conditional_error(
    idata: xr.DataTree,
    predictive: Predictive,
    rule: Rule,
    rng: np.random.Generator,
    n_draws: int = DRAWS,
) -> float:
    """Equation 5 of the paper: the other route to the mean, through the effective densities."""
    class_prior = class_prior_of(idata).mean

    def chance_wrong(samples: Samples, label: int) -> FloatArray:
        probability = class_probabilities(predictive.log_density(samples), class_prior)
        return 1 - probability[np.arange(len(samples)), rule(samples)]

    means, _ = _simulated_means(idata, predictive, chance_wrong, n_draws, rng)
    return float(means.mean(axis=0) @ class_prior)
