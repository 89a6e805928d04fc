"""Parts of the default model in PyMC syntax: the step must agree with NUTS alone."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import tallymc as tm
from tallymc.classifier.model.distributions import offer_gibbs_step
from tallymc.classifier.model.factor import build_model
from tallymc.classifier.preprocessing.empirical_bayes import learn
from tallymc.classifier.steps.factor_graph import FactorGraph
from tests.counts import largest_z
from tests.factor_tables import small_table

pytestmark = pytest.mark.filterwarnings("ignore::tallymc.ConvergenceWarning")

BY_CONTRAST = ("contrast", "gene")


def horseshoe(data):
    scale = pm.HalfCauchy("overall", 0.1) * pm.HalfCauchy("local", 1, dims="gene")
    return scale * pm.Normal("unit", dims=BY_CONTRAST)


def pathway(data):
    scale = pm.LogNormal("scale", -1.5, 0.5, shape=2)
    member = np.arange(len(data.genes)) % 2
    return pm.Normal("difference", 0, scale[member], dims=BY_CONTRAST)


def student(data):
    return pm.StudentT("difference", nu=3, sigma=0.1, dims=BY_CONTRAST)


def learnt_tails(data):
    nu = pm.Gamma("nu", 4, 1)
    return pm.StudentT(
        "difference",
        nu=nu,
        mu=pm.Normal("centre", 0, 0.3),
        sigma=0.3 * data.sigma,
        dims=BY_CONTRAST,
    )


def spike_and_slab(data):
    share = pm.Beta("share", 2, 2)
    return pm.NormalMixture(
        "difference", [1 - share, share], [0, 0.3], [0.1, 0.4], dims=BY_CONTRAST
    )


def lasso(data):
    return pm.Laplace("effect", 0, pm.LogNormal("width", -2, 0.3), dims=("covariate", "gene"))


def log_normal_variance(data):
    return pm.LogNormal("variance", pm.Normal("level", -1, 0.3), 0.4, dims="gene")


def logistic(data):
    return pm.Logistic("difference", 0, 0.1, dims=BY_CONTRAST)


def narrow_loadings(data):
    return pm.Normal("loadings", 0, 0.3, dims=("factor", "gene"))


def switched(data):
    return pm.Bernoulli("on", 0.3, dims="gene") * pm.Normal("slab", 0, 0.5, dims=BY_CONTRAST)


def squared(data):
    return pm.Normal("root", dims=BY_CONTRAST) ** 2


def uses_variance_otherwise(data):
    return pm.Normal("difference", 0, 0.1 + data.sigma, dims=BY_CONTRAST)


# Each with the variables that it leaves to NUTS.
PRIORS = {
    "default": ({}, set()),
    "horseshoe": ({"difference": horseshoe}, {"overall", "local"}),
    "pathway": ({"difference": pathway}, {"scale"}),
    "student": ({"difference": student, "loadings": narrow_loadings}, set()),
    "learnt tails": ({"difference": learnt_tails}, {"nu", "centre"}),
    "mixture and lasso": ({"difference": spike_and_slab, "effect": lasso}, {"share", "width"}),
    "not conjugate": (
        {"difference": logistic, "variance": log_normal_variance},
        {"difference", "variance", "level"},
    ),
    "switched": ({"difference": switched}, {"on"}),
    "not linear": ({"difference": squared}, {"root"}),
    "not proportional": ({"difference": uses_variance_otherwise}, {"variance"}),
}
TABLE = learn(small_table(genes=4, per_class=5, covariates=1, level=1.5), "all")
# The default mixture's spike is so narrow that NUTS alone would take minutes.
TABLE = TABLE[0], replace(TABLE[1], mixture_variances=np.maximum(TABLE[1].mixture_variances, 0.05))


def model_with(parts):
    return build_model(*TABLE, tm.FactorPrior(**parts))


def sample(model, draws, **options):
    quiet = {"chains": 1, "quiet": True, "compute_convergence_checks": False}
    return pm.sample(draws, model=model, random_seed=0, **quiet | options)["posterior"]


@pytest.mark.parametrize("name", PRIORS)
def test_nuts_gets_only_what_is_not_conditionally_normal(name):
    parts, left = PRIORS[name]
    assert {rv.name for rv in FactorGraph.of(model_with(parts)).rest} == left


@pytest.mark.slow
@pytest.mark.parametrize("name", list(PRIORS)[:7])
def test_the_step_agrees_with_nuts_alone(name):
    parts, left = PRIORS[name]
    model = model_with(parts)
    names = ["mu", "sigma", "effect", *left - {"overall", "local"}]
    ours = sample(model, 2500, tune=300)
    offer_gibbs_step(model, False)
    nuts = sample(model, 2000, tune=600, nuts_sampler="nutpie", target_accept=0.95)
    assert largest_z(ours, nuts, names) < 4.5
    other = sample(model_with({} if parts else PRIORS["student"][0]), 1000)
    assert largest_z(other, nuts, names[:3]) > 4.5


@pytest.mark.slow
def test_inclusion_indicators_agree_with_the_mixture_that_integrates_them_out():
    def mixture(share):
        weights = [1 - share, share]
        return lambda data: pm.NormalMixture(
            "difference", weights, 0, [1e-6, 0.5], dims=BY_CONTRAST
        )

    ours = sample(model_with({"difference": switched}), 3000)
    assert largest_z(ours, sample(model_with({"difference": mixture(0.3)}), 3000), ["mu"]) < 4.5
    assert largest_z(ours, sample(model_with({"difference": mixture(0.9)}), 3000), ["mu"]) > 4.5


@pytest.mark.slow
def test_nuts_settings_reach_the_sampler_and_folds_share_one_compilation(monkeypatch):
    counts, labels = tm.studies.simulate_transcriptome(8, n_genes=100)
    made, nuts = [], pm.NUTS
    monkeypatch.setattr(
        pm, "NUTS", lambda *rvs, **options: made.append(options) or nuts(*rvs, **options)
    )
    prior, settings = tm.FactorPrior(difference=pathway), {"target_accept": 0.97}
    fit = tm.OptimalBayesianClassifier(20, prior, nuts=settings, draws=30).fit(counts, labels)
    assert [options["target_accept"] for options in made] == [0.97]
    assert "folds" in fit.trace_


@pytest.mark.slow
@pytest.mark.parametrize("part", [horseshoe, pathway, student])
def test_a_whole_transcriptome(part, data_dir, tmp_path):
    folder = data_dir / "counts" / "tb_london"
    counts = pd.read_csv(folder / "counts.csv.gz", index_col=0).T
    labels = pd.read_csv(folder / "samples.csv", index_col=0)["label"]
    fit = tm.OptimalBayesianClassifier(prior=tm.FactorPrior(difference=part)).fit(counts, labels)
    assert len(fit.genes_) == 500
    assert fit.converged_, fit.convergence_report()
    default = tm.OptimalBayesianClassifier().fit(counts, labels)
    usual = default.error_estimate()
    assert abs(fit.error_estimate().mean - usual.mean) < 2 * usual.rmse
    assert np.mean(fit.predict(counts) == default.predict(counts)) > 0.85
    fit.save(tmp_path / "fit.nc")
    loaded = tm.load(tmp_path / "fit.nc")
    np.testing.assert_array_equal(loaded.predict_proba(counts), fit.predict_proba(counts))
    with pytest.raises(tm.InputError, match=f"code of the prior '{part.__name__}'"):
        _ = loaded.model_
    if part is pathway:
        table = tm.compare({"own": fit, "default": default}, score="labels")
        assert (table["elpd"] > len(counts) * np.log(0.5)).all(), table
