"""Ranking fits by how well they predict what they have not seen."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

import arviz as az
import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.utils import ELPDData, ELPDDataLOO

from tallymc.bicluster.estimator import BiClustering
from tallymc.bicluster.posterior import scoring
from tallymc.classifier.estimator import OptimalBayesianClassifier
from tallymc.classifier.scores import count_scores, label_scores
from tallymc.errors import InputError, name_some


def compare(fits: Mapping[str, Any], score: Literal["data", "labels"] = "data") -> pd.DataFrame:
    """ArviZ's comparison table of named fits, best first.

    Parameters
    ----------
    fits : dict
        By name: fitted classifiers, or fitted bi-clusterings of one table.
    score : {"data", "labels"}, default "data"
        "data" is the leave-one-out log density of a sample's counts given its class, or of a
        row of categories. Classifiers must then model the same genes. "labels" is the 10-fold
        log probability of a sample's label given its counts, with the genes chosen anew in each
        fold. It compares any classifiers of the same samples; scikit-learn's may join, and are
        cloned and fitted on the raw counts.

    Returns
    -------
    DataFrame
        By name: `elpd`, the summed score; `elpd_diff` from the best, with its standard error `dse`;
        the stacking `weight`; and ArviZ's other columns.

    See Also
    --------
    tallymc.studies.holdout_study : Classifiers compared over many splits.

    References
    ----------
    Vehtari, Gelman and Gabry (2017). Practical Bayesian model evaluation using leave-one-out
    cross-validation and WAIC.

    Examples
    --------
    >>> import tallymc as tm
    >>> counts, labels = tm.studies.simulate_transcriptome(10, 100, log_fold_change=2)
    >>> markers = counts.attrs["informative"][:2]
    >>> others = list(counts.columns.difference(counts.attrs["informative"])[:2])
    >>> fits = {
    ...     name: tm.OptimalBayesianClassifier(genes, "paper").fit(counts, labels)
    ...     for name, genes in {"others": others, "markers": markers}.items()
    ... }
    >>> tm.compare(fits, score="labels").index[0]
    'markers'
    """
    fits = dict(fits)
    if score not in ("data", "labels"):
        raise InputError(f'score must be "data" or "labels", not {score!r}.')
    if len(fits) < 2:
        raise InputError("A comparison needs at least two fits, in a dictionary by name.")
    ours = [isinstance(fit, OptimalBayesianClassifier) for fit in fits.values()]
    if score == "labels" and any(ours) and all(hasattr(fit, "predict") for fit in fits.values()):
        return _table({name: _summed(values) for name, values in label_scores(fits).items()})
    if score == "data" and all(ours):
        return _table(count_scores(fits))
    if score == "data" and all(isinstance(fit, BiClustering) for fit in fits.values()):
        first = next(iter(fits.values()))
        if differing := [name for name, fit in fits.items() if not scoring.same_data(first, fit)]:
            raise InputError(f"{name_some(differing)} is not a fit of the same table as the first.")
        return _table({name: _summed(scoring.pointwise_score(fit)) for name, fit in fits.items()})
    raise InputError(
        'score="data" compares our classifiers, or bi-clusterings; score="labels" compares one of '
        "our classifiers with any others. These fits are neither."
    )


def _summed(scores: xr.DataArray) -> ELPDData:
    return ELPDDataLOO(
        elpd=scores.sum().item(),
        se=np.sqrt(scores.size) * scores.std().item(),
        p=np.nan,
        n_samples=0,
        n_data_points=scores.size,
        scale="log",
        warning=False,
        good_k=np.nan,
        elpd_i=scores,
    )


def _table(scores: dict[str, ELPDData]) -> pd.DataFrame:
    table = az.compare(scores, method="pseudo-BMA", round_to="none")
    # Stacking exponentiates the pointwise scores, which underflows for many genes or sites.
    best = np.max([score.elpd_i.values for score in scores.values()], axis=0)
    shifted = {name: replace(score, elpd_i=score.elpd_i - best) for name, score in scores.items()}
    return table.assign(weight=az.compare(shifted, round_to="none")["weight"])
