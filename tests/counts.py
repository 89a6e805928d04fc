"""Simulated count tables and Monte Carlo comparisons for the classifier's tests."""

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats

import tallymc as tm


def simulate(per_class=12, genes=3, mean=10.0, shift=0.6, seed=0, labels=("a", "b"), rho=0.3):
    """Counts and labels. Each class's first gene is `shift` higher than the class before."""
    rng = np.random.default_rng(seed)
    index = np.tile(np.arange(len(labels)), per_class)
    cov = 0.5 * ((1 - rho) * np.eye(genes) + rho)
    log_rate = rng.multivariate_normal(np.full(genes, np.log(mean) - 0.25), cov, len(index))
    log_rate[:, 0] += shift * index
    samples = [f"s{i}" for i in range(len(index))]
    counts = pd.DataFrame(rng.poisson(np.exp(log_rate)), samples, [f"g{j}" for j in range(genes)])
    return counts, pd.Series(np.array(labels)[index], samples)


def paper(**settings):
    """The paper's classifier on all genes at depth 1, with just enough draws to converge."""
    defaults = {"genes": "all", "prior": "paper", "normalization": "none", "chains": 2}
    return tm.OptimalBayesianClassifier(**defaults | settings)


def largest_z(first, second, names=("mu", "cov")):
    """The largest difference between two posteriors' means and spreads, in Monte Carlo errors."""

    def estimates(posterior):
        draws = np.concatenate(
            [posterior[name].values.reshape(*posterior[name].shape[:2], -1) for name in names], -1
        )
        draws = np.moveaxis(draws, -1, 0)
        values = np.concatenate([draws, abs(draws - draws.mean(axis=(1, 2), keepdims=True))])
        return values.mean(axis=(1, 2)), array_stats.mcse(values)

    (mean_1, error_1), (mean_2, error_2) = estimates(first), estimates(second)
    return np.max(abs(mean_1 - mean_2) / np.hypot(error_1, error_2))
