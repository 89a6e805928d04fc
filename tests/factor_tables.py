"""Simulated tables for the default classifier's tests."""

import numpy as np

from tallymc.classifier.preprocessing.data import TrainingData


def table_of(counts, label_index, depth=None, covariates=None):
    size, genes = counts.shape
    covariates = np.empty((size, 0)) if covariates is None else covariates
    return TrainingData(
        counts=counts,
        depth=np.ones(size) if depth is None else depth,
        covariates=covariates,
        label_index=label_index,
        labels=np.arange(label_index.max() + 1),
        genes=np.arange(genes),
        samples=np.arange(size),
        covariate_names=np.arange(covariates.shape[1]).astype(str),
    )


def small_table(genes, classes=2, per_class=8, covariates=0, level=3.0, seed=0):
    """Genes that share one factor. Gene k is three times as high in class k."""
    rng = np.random.default_rng(seed)
    label_index = np.tile(np.arange(classes), per_class)
    size = len(label_index)
    design, depth = rng.normal(1, 1, (size, covariates)), rng.lognormal(0, 0.3, size)
    latent = level + 1.1 * (label_index[:, None] == np.arange(genes))
    latent += np.outer(rng.normal(size=size), rng.normal(0, 0.4, genes))
    latent += design @ rng.normal(0, 0.3, (covariates, genes)) + rng.normal(0, 0.3, (size, genes))
    return table_of(rng.poisson(depth[:, None] * np.exp(latent)), label_index, depth, design)
