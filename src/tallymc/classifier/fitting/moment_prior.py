"""A prior learnt from the genes that the classifier does not use, by the method of moments."""

import numpy as np
import pandas as pd

from tallymc.arrays import FloatArray, IntArray
from tallymc.classifier.model.priors import MPPrior
from tallymc.classifier.preprocessing.data import TrainingData
from tallymc.classifier.steps.dense_gibbs import gibbs
from tallymc.classifier.steps.dense_state import Layout, advance, dispersed_start
from tallymc.errors import InputError

PAIRS = 100
# The paper's flat priors are improper for a gene without counts, so each pair gets these.
_PAIR_PRIOR = MPPrior(kappa=4, scale=0.2)
_TUNE, _DRAWS, _SWEEPS = 20, 40, 2
# A single pair, or genes that are all alike, would otherwise give a prior with no spread.
_SMALLEST_NU_SQUARED, _LARGEST_EXTRA_KAPPA = 0.01, 1000.0


def pair_means(
    counts: IntArray, depth: FloatArray, pairs: IntArray, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    """Posterior means of mu (pair, 2) and cov (pair, 2, 2) in one class.

    Each pair is a class of its own to the kernel, so one call samples them all.
    """
    layout = Layout(np.repeat(np.arange(len(pairs)), len(counts)), len(pairs))
    eta, nu_squared, kappa, scale = _PAIR_PRIOR.resolve(np.arange(1), np.arange(2))
    target = layout.target(
        counts[:, pairs].swapaxes(0, 1).reshape(-1, 2),
        np.tile(np.log(depth), len(pairs))[:, None],
        eta,
        nu_squared,
        kappa,
        scale.repeat(len(pairs), axis=0),
    )
    state = dispersed_start(target, rng)
    advance(gibbs, rng, target, state, 1, _TUNE)
    stored, _ = advance(gibbs, rng, target, state, _DRAWS, _SWEEPS)
    return stored.mu.mean(axis=0), stored.cov.mean(axis=0)


def match_moments(mu: FloatArray, cov: FloatArray, n_genes: int) -> dict[str, float]:
    """Equations 9 to 19 of the paper for a classifier of `n_genes`, over both genes of a pair."""
    variances = np.diagonal(cov, axis1=1, axis2=2)
    mean_variance = variances.mean()
    extra_kappa = 2 / max(float(variances.var(ddof=1) / mean_variance**2), 2 / _LARGEST_EXTRA_KAPPA)
    kappa = extra_kappa + n_genes + 3
    # Within these bounds S is positive definite.
    rho = np.clip(cov[:, 0, 1].mean() / mean_variance, -0.95 / max(n_genes - 1, 1), 0.95)
    return {
        "eta": float(mu.mean()),
        "nu_squared": max(float(mu.var(ddof=1)), _SMALLEST_NU_SQUARED),
        "kappa": float(kappa),
        "scale": float((kappa - n_genes - 1) * mean_variance),
        "rho": float(rho),
    }


def calibrate(
    table: TrainingData, genes: np.ndarray, rng: np.random.Generator, pairs: int = PAIRS
) -> MPPrior:
    """Each class's five hyperparameters, from random pairs of genes that are not in `genes`."""
    spare = np.argsort(table.genes, kind="stable")
    spare = spare[~pd.Index(table.genes[spare], dtype=object).isin(genes)]
    if len(spare) < 2:
        raise InputError(
            f'prior="calibrated" learns from the genes that the classifier does not use, and there '
            f"are {len(spare)}; it needs two. Pass the whole table and choose with `genes`."
        )
    # Genes are used in turn, so that a few dozen of them all count equally.
    wanted = min(pairs, len(spare) * (len(spare) - 1) // 2)
    per_round = len(spare) // 2
    rounds = [rng.permutation(spare)[: 2 * per_round] for _ in range(-(-wanted // per_round))]
    chosen = np.concatenate(rounds).reshape(-1, 2)[:wanted]
    by_class = {}
    for index, label in enumerate(table.labels.tolist()):
        own = table.label_index == index
        means = pair_means(table.counts[own], table.depth[own], chosen, rng)
        by_class[label] = match_moments(*means, len(genes))
    return MPPrior(**pd.DataFrame(by_class).to_dict("index"))
