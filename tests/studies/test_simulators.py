import numpy as np
import pandas as pd
import pytest

from tallymc import InputError, studies
from tallymc.studies.simulators import HomogeneousCovariance


def test_ic_counts_have_the_moments_of_their_problem():
    problem = studies.ic_problem(3)
    counts, labels = problem.sample(20_000, 0)
    assert counts["depth"].between(9, 11).all()
    for label in (0, 1):
        own = counts[labels == label]
        values = own.drop(columns="depth").div(own["depth"], axis=0)
        mean = np.exp(problem.mu[label] + np.diag(problem.cov[label]) / 2)
        assert (abs(values.mean() - mean) < 4 * values.sem()).all()
        latent = problem.log_concentrations(np.full(20_000, label), np.random.default_rng(0))
        spread = np.sqrt(np.diag(problem.cov[label]))
        assert (abs(np.cov(latent.T) - problem.cov[label]) < 0.05 * np.outer(spread, spread)).all()


def test_the_forms_of_an_ic_problem_differ_only_as_named():
    plain = studies.ic_problem(1)
    low, swept = studies.ic_problem(1, correlated=False), studies.ic_problem(1, mean_gap=0.7)
    np.testing.assert_array_equal(low.cov, plain.cov * np.eye(20))
    np.testing.assert_array_equal(low.mu, plain.mu)
    np.testing.assert_array_equal(swept.cov, plain.cov)
    assert swept.mu.tolist() == [0, 0.7]


def test_hc_genes_have_their_roles():
    problem = HomogeneousCovariance(np.array([0.0, 10.0]), np.array([1.0, 0.5]), rho=0.6)
    rng = np.random.default_rng(0)
    first, second = (problem.log_concentrations(np.full(8000, label), rng) for label in (0, 1))
    for latent, shares in ((first, [0, 0, 0, 0.5]), (second, [1, 0.5, 0.5, 0.5])):
        np.testing.assert_allclose((latent > 5).mean(axis=0), np.repeat(shares, 10), atol=0.025)
    assert ((second[:, 10:20] > 5) != (second[:, 20:30] > 5)).all()
    blocks = np.zeros((40, 40))
    blocks[:30, :30] = np.kron(np.eye(6), np.full((5, 5), 0.6))
    np.fill_diagonal(blocks, 1)
    np.testing.assert_allclose(np.corrcoef(first.T), blocks, atol=0.05)
    np.testing.assert_allclose(second[:, :10].std(axis=0), 0.5, rtol=0.05)


def test_a_transcriptome_has_signal_in_its_informative_genes_only():
    counts, labels = studies.simulate_transcriptome(400, n_genes=500, n_informative=8)
    totals = counts.sum(axis=1)
    assert totals.max() > 4 * totals.min()
    logged = np.log1p(counts.div(counts.median(axis=1) / 50, axis=0)).groupby(labels)
    z = logged.mean().diff().iloc[1] / np.sqrt((logged.sem() ** 2).sum())
    assert set(z.abs().nlargest(8).index) == set(counts.attrs["informative"])


def test_a_transcriptome_takes_named_classes_and_a_seed():
    sizes = {"a": 3, "b": 5, "c": 4}
    counts, labels = studies.simulate_transcriptome(sizes, 100, 5)
    assert labels.value_counts().to_dict() == sizes
    assert len(counts.attrs["informative"]) == 10
    pd.testing.assert_frame_equal(counts, studies.simulate_transcriptome(sizes, 100, 5)[0])
    with pytest.raises(InputError, match="too few"):
        studies.simulate_transcriptome(n_genes=10)
