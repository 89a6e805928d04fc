import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import tallymc as tm
from tallymc.classifier.posterior.dense_density import NORMAL_DOF, Components, LatentMixture
from tallymc.classifier.preprocessing.data import Samples
from tests.counts import paper, simulate


def at_depth_one(counts):
    return Samples(np.array(counts), np.ones(len(counts)), np.zeros((len(counts), 0)))


def one_component(mu, cov, dof=NORMAL_DOF):
    return LatentMixture(
        Components(mu[None], cov[None], np.array([dof]), np.zeros((1, 0, len(mu))))
    )


def quadrature(counts, mu, cov):
    """The trapezium rule on a grid that is scaled to the integrand's peak."""
    precision, mode = np.linalg.inv(cov), np.log(counts + 0.5)
    for _ in range(200):
        curvature = precision + np.diag(np.exp(mode))
        mode += np.clip(
            np.linalg.solve(curvature, counts - np.exp(mode) - precision @ (mode - mu)), -3, 1
        )
    root = np.linalg.cholesky(np.linalg.inv(curvature))
    axis = np.linspace(-12, 8, {1: 801, 2: 161, 3: 51}[len(mu)])
    grid = mode + np.stack(np.meshgrid(*[axis] * len(mu)), -1).reshape(-1, len(mu)) @ root.T
    values = (counts * grid - np.exp(grid)).sum(axis=1) + stats.multivariate_normal(mu, cov).logpdf(
        grid
    )
    volume = np.log(np.diag(root) * (axis[1] - axis[0])).sum()
    return special.logsumexp(values) + volume - special.gammaln(counts + 1).sum()


def lists_of(values, size):
    return st.lists(st.sampled_from(values), min_size=size, max_size=size).map(np.array)


@pytest.mark.parametrize("genes", [1, 2, 3])
@given(data=st.data())
def test_density_matches_quadrature(genes, data):
    counts = data.draw(lists_of([0, 1, 2, 10, 1000, 10**7], genes))
    mu = data.draw(lists_of([0.0, -4.0, 2.0, 7.0, 16.0], genes))
    sd = data.draw(lists_of([3.0, 1.0, 0.2], genes))
    rho = data.draw(st.sampled_from([0, 0.5, 0.95, -0.4]))
    cov = np.outer(sd, sd) * ((1 - rho) * np.eye(genes) + rho)
    ours = one_component(mu, cov).log_density(at_depth_one([counts]))
    assert ours == pytest.approx(quadrature(counts, mu, cov), abs=0.02)


def test_laplace_alone_would_not_match_quadrature():
    counts, mu, cov = np.zeros(3, int), np.zeros(3), 9 * np.eye(3)
    rough = one_component(mu, cov).log_density(at_depth_one([counts]), rough=True)
    assert abs(rough - quadrature(counts, mu, cov)) > 0.02


def test_student_t_density_matches_plain_monte_carlo():
    mu, scale, counts = (
        np.array([0.5, 1.0]),
        np.array([[1.0, 0.6], [0.6, 1.5]]),
        [[0, 0], [3, 1], [9, 20]],
    )
    rates = np.exp(stats.multivariate_t(mu, scale, df=5).rvs(400_000, random_state=0).clip(max=50))
    expected = [np.log(stats.poisson.pmf(row, rates).prod(axis=1).mean()) for row in counts]
    np.testing.assert_allclose(
        one_component(mu, scale, 5.0).log_density(at_depth_one(counts)), expected, atol=0.05
    )


def test_one_gene_density_sums_to_one():
    fit = paper().fit(*simulate(genes=1, mean=3))
    total = np.exp(fit.class_log_density(np.arange(3000)[:, None])).sum(axis=0)
    np.testing.assert_allclose(total, 1, atol=0.005)


@pytest.mark.parametrize(("genes", "tolerance"), [(3, 0.06), (14, 0.3)])
def test_integrating_out_the_covariance_leaves_the_density_as_it_was(genes, tolerance):
    counts, labels = simulate(per_class=40, genes=genes)
    fit = paper(draws=2000).fit(counts, labels)
    new = simulate(per_class=5, genes=genes, seed=1)[0]
    mu, cov = (fit.trace_["posterior"][name].sel(label="a").values for name in ("mu", "cov"))
    plain = Components(
        mu.reshape(-1, genes),
        cov.reshape(-1, genes, genes),
        np.full(4000, NORMAL_DOF),
        np.zeros((4000, 0, genes)),
    )
    expected = special.logsumexp(
        LatentMixture(plain).component_log_density(at_depth_one(new)), 0
    ) - np.log(4000)
    assert np.sqrt(np.mean((fit.class_log_density(new)[:, 0] - expected) ** 2)) < tolerance


def test_a_tight_prior_gives_the_density_of_its_parameters():
    counts, labels = simulate(genes=2)
    mu, cov = np.array([1.0, 3.0]), np.array([[4.0, -1.0], [-1.0, 2.0]])
    prior = tm.MPPrior(eta=mu, nu_squared=1e-10, kappa=1e9, scale=1e9 * cov)
    fit = paper(prior=prior, depth_column="d").fit(counts.assign(d=1.0), labels)
    new = counts.iloc[:3]
    expected = [quadrature(row, mu + np.log(5), cov) for row in new.to_numpy()]
    np.testing.assert_allclose(fit.class_log_density(new.assign(d=5.0))[:, 0], expected, atol=0.02)


@pytest.mark.slow
@pytest.mark.parametrize(("per_class", "mean"), [(20, 36), (50, 36), (30, 3), (20, 1000)])
def test_two_seeds_agree_at_50_genes(per_class, mean):
    counts, labels = simulate(per_class, 50, mean, shift=1)
    new = simulate(20, 50, mean, shift=1, seed=1)[0]
    first, second = (
        paper(chains=4, random_state=seed).fit(counts, labels).class_log_density(new)
        for seed in (1, 2)
    )
    assert np.sqrt(np.mean((first - second) ** 2)) < 0.2
