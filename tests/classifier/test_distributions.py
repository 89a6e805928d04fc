import numpy as np
import pymc as pm
import pytest
from scipy import stats

import tallymc as tm
from tallymc.classifier.steps.dense_graph import evaluate

SCALE = np.array([[2.0, 0.6, 0.1], [0.6, 1.0, -0.2], [0.1, -0.2, 0.5]])


def test_inverse_wishart_density_keeps_fractional_degrees_of_freedom():
    nu = np.array([4.5, 9.25])
    values = stats.invwishart(7, SCALE).rvs(2, random_state=0)
    (ours,) = evaluate([pm.logp(tm.InverseWishart.dist(nu, SCALE), values)])
    expected = [
        stats.invwishart(n, SCALE).logpdf(value) for n, value in zip(nu, values, strict=True)
    ]
    np.testing.assert_allclose(ours, expected, rtol=1e-7)


def test_inverse_wishart_density_is_zero_outside_its_support():
    assert evaluate([pm.logp(tm.InverseWishart.dist(5, SCALE), -SCALE)])[0] == -np.inf


def test_inverse_wishart_draws_have_the_right_margins():
    draws = pm.draw(
        tm.InverseWishart.dist(4.5, SCALE, size=6000), random_seed=0, mode="FAST_COMPILE"
    )
    for direction in (*np.eye(3), np.array([1, -1, 2])):
        ratio = 2 * (direction @ draws @ direction) / (direction @ SCALE @ direction)
        assert stats.kstest(ratio, stats.invgamma((4.5 - 2) / 2).cdf).pvalue > 0.001
        assert stats.kstest(ratio, stats.invgamma((4 - 2) / 2).cdf).pvalue < 1e-6


@pytest.mark.slow
def test_inverse_wishart_prior_does_not_drift_under_nuts():
    with pm.Model():
        tm.InverseWishart("cov", 12.5, SCALE)
        draws = pm.sample(2000, chains=2, cores=1, nuts_sampler="pymc", random_seed=0, quiet=True)
    import arviz as az

    error = az.mcse(draws)["cov"].values
    mean = draws["posterior"]["cov"].mean(("chain", "draw")).values
    assert (abs(mean - SCALE / 8.5) < 4 * error).all()


def test_model_density_is_the_papers():
    rng = np.random.default_rng(0)
    mu, cov = rng.normal(size=(2, 3)), np.array([SCALE, 2 * SCALE])
    label, depth = np.array([1, 0, 1, 1]), rng.uniform(1, 3, 4)
    covariates, effect = rng.normal(size=(4, 2)), rng.normal(size=(2, 3))
    counts, log_rate = rng.poisson(3, (4, 3)), rng.normal(size=(4, 3))
    with pm.Model() as model:
        tm.MultivariatePoisson(
            "x",
            mu,
            cov,
            label=label,
            depth=depth,
            covariates=covariates,
            effect=effect,
            observed=counts,
        )
    concentration = log_rate - np.log(depth)[:, None] - covariates @ effect
    expected = stats.poisson.logpmf(counts, np.exp(log_rate)).sum() + sum(
        stats.multivariate_normal(mu[y], cov[y]).logpdf(row)
        for y, row in zip(label, concentration, strict=True)
    )
    assert model.compile_logp(mode="FAST_COMPILE")({"x_log_rate": log_rate}) == pytest.approx(
        expected
    )


def test_prior_predictive_counts_have_log_normal_moments():
    with pm.Model():
        counts = tm.MultivariatePoisson("x", np.ones(3), SCALE / 4, depth=np.full(20_000, 2.0))
    draws = pm.draw(counts, random_seed=0, mode="FAST_COMPILE")
    mean = 2 * np.exp(1 + np.diag(SCALE) / 8)
    np.testing.assert_allclose(draws.mean(axis=0), mean, rtol=0.03)
    cov = np.diag(mean) + np.outer(mean, mean) * np.expm1(SCALE / 4)
    np.testing.assert_allclose(np.cov(draws.T), cov, rtol=0.1, atol=0.5)


def test_fractions_are_not_cut_to_whole_counts():
    with pm.Model(), pytest.raises(tm.InputError, match=r"Fractional.*1\.7"):
        tm.MultivariatePoisson("x", np.zeros(2), np.eye(2), observed=[[1.7, 2.0]])
