"""Priors in PyMC syntax: the default route must agree with NUTS alone, and all else must work."""

import subprocess
import sys

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import tallymc as tm
from tests.counts import largest_z, paper, simulate

COUNTS, LABELS = simulate(per_class=10, genes=2, mean=30)
MEAN, COV = ("label", "gene"), ("label", "gene", "gene_other")
pytestmark = pytest.mark.filterwarnings("ignore::tallymc.ConvergenceWarning")


def usual_mean():
    return pm.Normal("mu", 0, 5, dims=MEAN)


def usual_cov():
    return tm.InverseWishart("cov", 10, 7 * np.eye(2), dims=COV)


def student_mean(data):
    return pm.StudentT("mu", nu=4, mu=2.8, sigma=0.15, dims=MEAN), usual_cov()


def horseshoe_mean(data):
    base = pm.Normal("base", 0, 5, dims="gene")
    gap = 0.05 * pm.HalfCauchy("local", 1, dims="gene") * pm.Normal("unit", dims="gene")
    return base + np.array([[-0.5], [0.5]]) * gap, usual_cov()


def lkj_cov(data):
    chol, _, _ = pm.LKJCholeskyCov("cov", n=2, eta=2, sd_dist=pm.LogNormal.dist(-0.5, 0.5))
    return usual_mean(), chol @ chol.T


def shared_cov(data):
    return usual_mean(), tm.InverseWishart("cov", 4, np.eye(2), dims=COV[1:])


def wishart_hyperpriors(data):
    nu, size = 3 + pm.Gamma("extra", 8, 1), pm.LogNormal("size", 0, 0.7)
    return usual_mean(), tm.InverseWishart("cov", nu, size * pt.eye(2), dims=COV)


def uncertain_depth(data):
    depth = pm.LogNormal("depth", np.log(data.depth), 0.5, dims="obs")
    return {"mu": usual_mean(), "cov": usual_cov(), "depth": depth}


BATCH = np.repeat(["early", "late"], 10)
BATCHED = COUNTS.mul(np.where(BATCH == "late", 3, 1), axis=0).assign(batch=BATCH)
EXTENSIONS = {
    prior.__name__: (COUNTS, {"prior": prior})
    for prior in (
        student_mean,
        horseshoe_mean,
        lkj_cov,
        shared_cov,
        wishart_hyperpriors,
        uncertain_depth,
    )
} | {"batch": (BATCHED, {"covariate_columns": ["batch"]})}


def by_class(fit):
    posterior = fit.trace_["posterior"].to_dataset()
    return {
        "mu": posterior["mu"],
        "cov": posterior["cov"].broadcast_like(posterior["mu"]).transpose("chain", "draw", *COV),
    }


@pytest.mark.slow
@pytest.mark.parametrize("name", EXTENSIONS)
def test_extension_agrees_with_nuts_alone(name, tmp_path):
    table, settings = EXTENSIONS[name]
    ours = paper(**settings).fit(table, LABELS)
    nuts = paper(**settings, sampler="nuts").fit(table, LABELS)
    assert "log_rate_acceptance" in ours.trace_["sample_stats"]
    assert "log_rate_acceptance" not in nuts.trace_["sample_stats"]
    assert largest_z(by_class(ours), by_class(nuts)) < 4
    unchanged = paper().fit(table[COUNTS.columns], LABELS)
    assert largest_z(by_class(ours), by_class(unchanged)) > 4

    np.testing.assert_allclose(ours.predict_proba(table), nuts.predict_proba(table), atol=0.07)
    assert ours.error_estimate().mean == pytest.approx(nuts.error_estimate().mean, abs=0.03)
    assert ours.check_fit("mean")["p_value"].between(0.001, 0.999).all()
    assert az.loo(ours.idata_).elpd == pytest.approx(az.loo(nuts.idata_).elpd, abs=1)
    ours.save(tmp_path / "fit.nc")
    assert (tm.load(tmp_path / "fit.nc").predict_proba(table) == ours.predict_proba(table)).all()


@pytest.mark.slow
def test_a_batch_effect_is_taken_out_of_new_samples():
    fit = paper(covariate_columns=["batch"]).fit(BATCHED, LABELS)
    late = BATCHED[BATCHED["batch"] == "late"]
    gain = fit.class_log_density(late) - fit.class_log_density(late.assign(batch="early"))
    assert gain.mean() > 0.5
    with pytest.warns(tm.DataWarning, match=r"10 samples.*'third'.*'early', 'late'"):
        fit.predict(late.assign(batch="third"))


def test_gibbs_is_refused_where_it_does_not_fit():
    with pytest.raises(tm.InputError, match="cannot sample 'mu'"):
        paper(prior=student_mean, sampler="gibbs").fit(COUNTS, LABELS)


@pytest.mark.parametrize("initval", [None, np.ones((2, 2))], ids=["plain", "initial value"])
def test_a_prior_with_further_variables_goes_through_pm_sample(initval):
    def with_gap(data):
        mu = pm.Normal("mu", 0, 5, dims=MEAN, initval=initval)
        pm.Deterministic("gap", mu[1] - mu[0], dims="gene")
        return mu, usual_cov()

    fit = paper(prior=with_gap).fit(COUNTS, LABELS)
    assert "gap" in fit.trace_["posterior"]
    assert largest_z(by_class(fit), by_class(paper().fit(COUNTS, LABELS))) < 4


def test_a_prior_function_must_return_the_mean_and_covariance():
    with pytest.raises(tm.InputError, match="must return"):
        paper(prior=lambda data: usual_mean()).fit(COUNTS, LABELS)


def test_a_users_prior_predicts_in_a_process_without_the_function_or_pymc(tmp_path):
    fit = paper(prior=shared_cov).fit(COUNTS, LABELS)
    fit.save(tmp_path / "fit.nc")
    COUNTS.to_json(tmp_path / "counts.json")
    script = (
        "import sys, numpy, pandas, tallymc\n"
        "counts = pandas.read_json('counts.json')\n"
        "numpy.save('p.npy', tallymc.load('fit.nc').predict_proba(counts))\n"
        "assert not {'pymc', 'arviz', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "p.npy"), fit.predict_proba(COUNTS))
    with pytest.raises(tm.InputError, match="code of the prior 'shared_cov'"):
        tm.load(tmp_path / "fit.nc").fit(COUNTS, LABELS)
