"""The default model's density against brute-force integration."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats

from tallymc.classifier.posterior.factor_density import FactorDensity
from tallymc.classifier.preprocessing.data import Samples


def samples(counts):
    return Samples(np.array(counts), np.ones(len(counts)), np.empty((len(counts), 0)))


def model(location, loadings, variance):
    location = np.atleast_2d(location)
    return FactorDensity(
        location, np.empty((0, location.shape[1])), np.atleast_2d(loadings), variance
    )


def by_quadrature(density, counts):
    """For one factor: a grid over its score, and within that over each gene's log rate."""
    scores, total = np.linspace(-7, 7, 141), 0
    for count, mean, loading, variance in zip(
        counts, density.location[0], density.loadings[0], density.variance, strict=True
    ):
        width = 25 if count < 20 else 8 / np.sqrt(count)
        log_rate, step = np.linspace(-width, min(width, 6), 1000, retstep=True)
        log_rate += np.log(count + 0.5)
        terms = stats.norm.logpdf(log_rate, mean + loading * scores[:, None], np.sqrt(variance))
        total += special.logsumexp(terms + stats.poisson.logpmf(count, np.exp(log_rate)), 1, step)
    return special.logsumexp(total + stats.norm.logpdf(scores), b=scores[1] - scores[0])


@pytest.mark.parametrize("level", [-1, 2, 15])
@pytest.mark.parametrize("variance", [0.1, 2.0])
def test_it_matches_quadrature(level, variance):
    rng, genes = np.random.default_rng(0), 20
    density = model(
        rng.normal(level, 1, genes), rng.normal(0, 0.4, genes), np.full(genes, variance)
    )
    latent = density.location + rng.normal(size=(3, 1)) * density.loadings
    counts = rng.poisson(np.exp(rng.normal(latent, np.sqrt(variance))))
    exact = [by_quadrature(density, row) for row in counts]
    np.testing.assert_allclose(density.log_density(samples(counts))[:, 0], exact, atol=0.05)


def test_one_genes_density_sums_to_one():
    log_density = model([0.5], [0.5], np.ones(1)).log_density(samples(np.arange(2000)[:, None]))
    assert np.exp(log_density).sum() == pytest.approx(1, abs=0.003)


def test_wild_counts_get_a_finite_and_tiny_density():
    density = model([-8.0, 16, 3], [0.5, 0.5, -0.5], np.full(3, 0.01))
    log_density = density.log_density(samples([[10**9, 0, 20], [0, 0, 0], [50, 10**7, 20]]))
    assert np.isfinite(log_density).all()
    assert (log_density < -100).all()


def test_nearby_parameters_can_reuse_the_sites():
    rng, genes = np.random.default_rng(1), 30
    density = model(rng.normal(2, 1, genes), rng.normal(0, 0.3, (2, genes)), np.full(genes, 0.3))
    sample = samples(rng.poisson(np.exp(rng.normal(density.location, 0.6))))
    locations, variances = (
        rng.normal(density.location, 0.2, (5, genes)),
        rng.uniform(0.2, 0.4, (5, genes)),
    )
    afresh = [
        replace(density, location=location[None], variance=variance).log_density(sample).item()
        for location, variance in zip(locations, variances, strict=True)
    ]
    assert np.ptp(afresh) > 1
    np.testing.assert_allclose(
        density.log_density_nearby(sample, 0, locations, variances), afresh, atol=0.15
    )
