"""The error to expect from more training samples.

Write an error as the z at which two normal classes would overlap that much. For a linear rule that
was learnt from n samples, 1 / z^2 is a constant plus a multiple of 1 / n. The error estimate gives
z today, and the posterior gives the share of 1 / z^2 that is the second term.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from tallymc.classifier.diagnostic.summary import summarise
from tallymc.classifier.posterior.error import ErrorEstimate
from tallymc.classifier.posterior.factor_density import FactorPredictive
from tallymc.classifier.posterior.predictive import Predictive
from tallymc.classifier.posterior.trace import data_of, settings_of
from tallymc.classifier.validation.clinical import ClinicalTerm
from tallymc.classifier.validation.correction import held_out_of
from tallymc.errors import InputError
from tallymc.sampling.settings import whole_number

MULTIPLES = (1, 1.5, 2, 3, 4, 6, 8)
_DRAWS = 60
# Real samples vary in ways that the model does not know, so the share is a beta of this weight.
_SHARE_CONCENTRATION = 4.0


def unresolved_share(idata: xr.DataTree, predictive: Predictive) -> float:
    """How much of the squared distance between classes is still posterior uncertainty."""
    data, posterior = data_of(idata), idata["posterior"].to_dataset()
    mu = posterior["mu"].broadcast_like(posterior["label"]).transpose(..., "label", "gene").values
    mu = mu.reshape(-1, *mu.shape[-2:])
    mean, draws = mu.mean(axis=0, dtype=float), mu[:: max(len(mu) // _DRAWS, 1)]
    resolved, unresolved = [], []
    for first, second in combinations(range(len(mean)), 2):
        noise = 1 / (np.median(data.depth) * np.exp(mean[[first, second]]).mean(axis=0))
        difference = mean[second] - mean[first]
        vectors = [difference, *(draws[:, second] - draws[:, first] - difference)]
        known, *unknown = (vector @ predictive.discriminant(vector, noise) for vector in vectors)
        resolved.append(known)
        unresolved.append(np.mean(unknown))
    # The closest classes make most of the mistakes, so they weigh most.
    total = np.add(resolved, unresolved) + 1e-12
    share = np.average(unresolved / total, weights=1 / total)
    if not isinstance(predictive, FactorPredictive):
        share = 1 - (1 - share) / (1 + _covariance_uncertainty(posterior))
    return float(share)


def _covariance_uncertainty(posterior: xr.Dataset) -> float:
    """The relative variance of a full covariance: about the genes over its degrees of freedom."""
    cov = posterior["cov"].to_numpy()
    cov = cov.reshape(-1, *cov.shape[2:])
    deviation = np.linalg.solve(cov.mean(axis=0), cov[:: max(len(cov) // _DRAWS, 1)])
    deviation -= np.eye(cov.shape[-1])
    return float(np.mean(np.sum(deviation * deviation.mT, axis=-1)))


def _share_of_genes(idata: xr.DataTree) -> float:
    """The counts' part of the held-out margins. Clinical variables are too few to gain much."""
    values = data_of(idata, all_genes=True).clinical
    if values is None:
        return 1.0
    tested = held_out_of(idata)
    contrast = np.eye(tested.held.n_classes)[tested.held.label_index] - 1 / tested.held.n_classes
    whole, clinical = (
        tested.held.balancing_weights @ np.sum(contrast * log_density, axis=1)
        for log_density in (tested.held.log_density, ClinicalTerm.of(idata)(values[tested.rows]))
    )
    return float(np.clip(1 - clinical / whole, 0, 1)) if whole > 0 else 1.0


def learning_curve(
    idata: xr.DataTree, predictive: Predictive, today: ErrorEstimate, sizes: Sequence[int] | None
) -> pd.DataFrame:
    """See `OptimalBayesianClassifier.learning_curve`."""
    if today.unknown:
        raise InputError(f"There is no error to project from. {today.unknown}")
    data, rng = data_of(idata), settings_of(idata).rng("learning curve")
    wanted = [round(multiple * len(data)) for multiple in MULTIPLES] if sizes is None else sizes
    wanted = np.atleast_1d(wanted).tolist()
    for size in wanted or [None]:
        whole_number("A number of training samples", size, len(data.labels))

    mean_share = np.clip(unresolved_share(idata, predictive) * _share_of_genes(idata), 0.01, 0.99)
    unresolved, resolved = _SHARE_CONCENTRATION * np.array([mean_share, 1 - mean_share])
    share = rng.beta(unresolved, resolved, len(today.draws))
    guessing = 1 - today.class_prior.max()
    z = special.ndtri(np.minimum(today.draws / guessing, 1) / 2)
    # An error above that of guessing is all due to learning, and fades as the second term does.
    excess = np.maximum(today.draws - guessing, 0)
    draws = {
        size: 2 * guessing * special.ndtr(z / np.sqrt(1 - share + share * len(data) / size))
        + excess * min(len(data) / size, 1)
        for size in wanted
    }
    return summarise(draws).rename_axis("n_samples")
