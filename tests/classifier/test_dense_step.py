import numpy as np
import pymc as pm
import pytest
from pymc.sampling.mcmc import assign_step_methods

import tallymc as tm
from tests.counts import largest_z, paper, simulate

COUNTS, LABELS = simulate(genes=2)
LABEL = (LABELS == "b").to_numpy(int)
QUICK = {
    "chains": 2,
    "cores": 1,
    "random_seed": 0,
    "quiet": True,
    "compute_convergence_checks": False,
}


def own_model(change=lambda mu, cov: None, mean=lambda: pm.Normal("mu", 0, 5, shape=(2, 2))):
    with pm.Model() as model:
        mu, cov = mean(), tm.InverseWishart("cov", 10, 7 * np.eye(2), shape=(2, 2, 2))
        tm.MultivariatePoisson("x", mu, cov, label=LABEL, observed=COUNTS)
        change(mu, cov)
    return model


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {"mu", "cov"}),
        ({"change": lambda mu, cov: pm.Deterministic("gap", mu[0] - mu[1])}, {"mu", "cov"}),
        ({"change": lambda mu, cov: pm.Potential("tie", -((mu[0] - mu[1]) ** 2).sum())}, {"cov"}),
        ({"change": lambda mu, cov: pm.Normal("assay", cov[0, 0, 0], observed=1.0)}, {"mu"}),
        ({"mean": lambda: pm.StudentT("mu", nu=4, shape=(2, 2))}, {"mu", "cov"}),
        ({"mean": lambda: pm.Laplace("mu", 0, 3, shape=(2, 2))}, {"cov"}),
        ({"mean": lambda: 2 * pm.Normal("mu", shape=(2, 2))}, {"cov"}),
    ],
    ids=[
        "plain",
        "deterministic",
        "potential",
        "second likelihood",
        "student",
        "laplace",
        "scaled",
    ],
)
def test_the_step_takes_only_the_variables_that_it_fits(options, expected):
    model = own_model(**options)
    _, assigned = assign_step_methods(model)
    taken = {model.values_to_rvs[value].name for value in assigned[tm.PoissonGibbs]}
    assert taken == expected | {"x_log_rate"}


def test_the_step_refuses_a_variable_that_it_does_not_fit():
    model = own_model(mean=lambda: pm.Laplace("mu", 0, 3, shape=(2, 2)))
    with pytest.raises(tm.InputError, match="cannot sample 'mu'"):
        tm.PoissonGibbs([model["mu"]], model=model)


@pytest.mark.parametrize("step", [None, tm.PoissonMetropolis])
def test_pm_sample_on_a_users_model_gives_the_estimators_fit(step):
    model = own_model()
    idata = pm.sample(1000, step=step and step(model=model), model=model, **QUICK)
    assert 0.3 < idata["sample_stats"]["log_rate_acceptance"].mean() < 1
    fitted = paper().fit(COUNTS, LABELS)
    assert largest_z(idata["posterior"], fitted.trace_["posterior"]) < 4
    adopted = tm.OptimalBayesianClassifier.from_trace(
        idata, model, COUNTS, LABELS, normalization="none"
    )
    np.testing.assert_allclose(
        adopted.predict_proba(COUNTS), fitted.predict_proba(COUNTS), atol=0.05
    )

    with pytest.raises(tm.InputError, match="not those of the table"):
        adopted.from_trace(idata, model, COUNTS[::-1], LABELS, normalization="none")
    with pytest.raises(tm.InputError, match="depths are not those"):
        adopted.from_trace(idata, model, COUNTS.assign(d=2.0), LABELS, depth_column="d")


def test_pm_sample_takes_a_student_t_mean_and_effects_as_the_estimator_does():
    def heavy_tailed(data):
        mu = pm.StudentT("mu", nu=3, mu=2, sigma=0.2, dims=("label", "gene"))
        return mu, tm.InverseWishart("cov", 10, 7 * np.eye(2), dims=("label", "gene", "gene_other"))

    table = COUNTS.assign(age=np.arange(len(COUNTS), dtype=float))
    fitted = paper(prior=heavy_tailed, covariate_columns=["age"]).fit(table, LABELS)
    idata = pm.sample(1000, model=fitted.model_, **QUICK)
    assert "diverging" not in idata["sample_stats"]
    names = "mu", "cov", "effect"
    assert largest_z(idata["posterior"], fitted.trace_["posterior"], names) < 4
    normal = paper(covariate_columns=["age"]).fit(table, LABELS)
    assert largest_z(idata["posterior"], normal.trace_["posterior"], names) > 4


@pytest.mark.slow
def test_spawned_workers_give_the_same_draws():
    model = own_model()
    here = pm.sample(100, model=model, **QUICK)
    spawned = pm.sample(100, model=model, mp_ctx="spawn", **QUICK | {"cores": 2})
    np.testing.assert_allclose(spawned["posterior"]["cov"], here["posterior"]["cov"])
