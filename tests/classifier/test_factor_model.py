"""The default classifier as a PyMC model: PyMC is right on it, and the model alone decides."""

from dataclasses import fields

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import tallymc as tm
from tallymc.classifier.model.factor import build_model, constants_of
from tallymc.classifier.preprocessing.empirical_bayes import learn
from tallymc.classifier.steps.factor_graph import FactorGraph
from tallymc.sampling.graph import evaluate
from tallymc.studies import simulate_transcriptome
from tests.counts import largest_z
from tests.factor_tables import small_table

pytestmark = pytest.mark.filterwarnings("ignore::tallymc.ConvergenceWarning")

COUNTS, LABELS = simulate_transcriptome(30, n_genes=300, n_informative=10, log_fold_change=0.8)
TRAIN, NEW = COUNTS[:20], COUNTS[20:]
QUIET = {"chains": 2, "cores": 1, "quiet": True, "compute_convergence_checks": False}


def classifier(**settings):
    return tm.OptimalBayesianClassifier(**{"genes": 30, "draws": 300, "chains": 2} | settings)


@pytest.fixture(scope="module")
def fit():
    return classifier().fit(TRAIN, LABELS)


@pytest.mark.parametrize("level", [-2, 2, 12])
def test_the_likelihood_integrates_the_log_rates_out(level):
    data, learnt = learn(small_table(genes=3, per_class=3, covariates=1, level=level), "all")
    graph = FactorGraph.of(build_model(data, learnt, tm.FactorPrior()))
    values, numbers = graph.scattered(0.5, np.random.default_rng(0)), graph.regressions()
    rows = [values[graph.inputs[name]] for name in ("baseline", *graph.parts)]
    mean = numbers.offset[:, None] + numbers.design.T @ np.vstack(rows)
    width = np.where(data.counts < 30, 14, 12 / np.sqrt(data.counts + 1))
    grid = np.log(data.counts + 0.5) + width * np.linspace(-1, 1, 4001)[:, None, None]
    joint = stats.poisson.logpmf(data.counts, np.exp(grid))
    joint += stats.norm.logpdf(grid, mean, np.sqrt(values[graph.variance_rv]))
    exact = special.logsumexp(joint, axis=0, b=width / 2000).sum(axis=1)
    (declared,) = evaluate([pm.logp(graph.counts, data.counts, warn_rvs=False)], values)
    np.testing.assert_allclose(declared, exact, atol=1e-3)


def test_a_fold_that_rebinds_the_graph_has_the_numbers_of_a_model_of_its_own():
    table = small_table(genes=60, classes=3, per_class=5, covariates=1)
    graph = FactorGraph.of(build_model(*learn(table, 20), tm.FactorPrior()))
    data, learnt = learn(table.with_samples(np.arange(3, 15)), 20)
    assert learnt.scores.shape[1] < graph.inputs["scores"].type.shape[1]
    rebound = graph.regressions(data.counts, constants_of(data, learnt))
    own = FactorGraph.of(build_model(data, learnt, tm.FactorPrior())).regressions()
    for field in fields(own):
        np.testing.assert_allclose(getattr(rebound, field.name), getattr(own, field.name))


@pytest.mark.parametrize("genes", [3, 30])
def test_the_trace_holds_every_variable_of_the_model(genes):
    fit = classifier(genes=genes, draws=20).fit(TRAIN, LABELS)
    expected = {"baseline", "difference", "loadings", "variance", "mu", "sigma"}
    assert {rv.name for rv in fit.model_.unobserved_RVs} == set(fit.trace_["posterior"].data_vars)
    assert set(fit.trace_["posterior"].data_vars) == expected | ({"cov"} if genes == 3 else set())


@pytest.mark.slow
def test_pymc_replicates_the_counts_and_finds_the_log_prior_of_a_saved_fit(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    for one in (fit, tm.load(tmp_path / "fit.nc")):
        drawn = pm.sample_posterior_predictive(one.idata_, model=one.model_, random_seed=0)
        replicates = drawn["posterior_predictive"]["counts"]
        lower, upper = replicates.quantile([0.025, 0.975], ("chain", "draw")).to_numpy()
        observed = TRAIN[one.genes_].to_numpy()
        assert np.mean((lower <= observed) & (observed <= upper)) > 0.9
        # The prior alone would miss by its five nats.
        assert np.median(abs(np.log1p(replicates) - np.log1p(observed))) < 1
    log_prior = pm.stats.compute_log_prior(fit.idata_, model=fit.model_, extend_inferencedata=False)
    baseline, centre = fit.trace_["posterior"]["baseline"], fit.trace_["constant_data"]["centre"]
    np.testing.assert_allclose(log_prior["baseline"], stats.norm.logpdf(baseline, centre, 5), 1e-5)
    assert all(np.isfinite(variable).all() for variable in log_prior.values())


@pytest.mark.slow
def test_a_priors_own_data_do_not_make_pymc_draw_from_the_prior():
    def part(data):
        width = pm.Data("width", np.full(len(data.genes), 30.1), dims="gene")
        return pm.Normal("difference", 0, width, dims=("contrast", "gene"))

    fit = classifier(genes=3, prior=tm.FactorPrior(difference=part), draws=20).fit(TRAIN, LABELS)
    drawn = pm.sample_posterior_predictive(fit.trace_, model=fit.model_, random_seed=0)
    assert drawn["posterior_predictive"]["counts"].max() < 30 * TRAIN[fit.genes_].max(axis=None)


def test_pm_sample_and_from_trace_give_the_estimators_probabilities():
    # Rare large differences make the posterior means slow to settle.
    fit = classifier(draws=1200).fit(TRAIN, LABELS)
    drawn = pm.sample(1200, tune=50, model=fit.model_, random_seed=0, **QUIET)
    assert largest_z(drawn["posterior"], fit.trace_["posterior"], ("mu", "sigma")) < 4.5
    adopted = tm.OptimalBayesianClassifier.from_trace(drawn, fit.model_, TRAIN, LABELS)
    np.testing.assert_allclose(adopted.predict_proba(NEW), fit.predict_proba(NEW), atol=0.03)
    assert adopted.error_estimate().mean == fit.error_estimate().mean
    # Without the correction from folds they would be far surer.
    uncorrected = special.softmax(adopted.class_log_density(NEW), axis=1)
    assert abs(uncorrected - fit.predict_proba(NEW)).max() > 0.1

    with pytest.raises(tm.InputError, match="counts are not those"):
        adopted.from_trace(drawn, fit.model_, TRAIN + 1, LABELS)
    drawn["posterior"] = drawn["posterior"].to_dataset().drop_vars("loadings")
    with pytest.raises(tm.InputError, match="no draws of 'loadings'"):
        adopted.from_trace(drawn, fit.model_, TRAIN, LABELS)


def test_an_altered_model_is_left_to_nuts_and_not_taken_for_the_fits():
    fit = classifier(genes=3, draws=20).fit(TRAIN, LABELS)
    with fit.model_ as model:
        assert tm.FactorGibbs.competence(model["baseline"], True)
        pm.Potential("pull", -(model["baseline"] ** 2).sum())
        assert not tm.FactorGibbs.competence(model["baseline"], True)
    with pytest.raises(tm.InputError, match="unaltered"):
        fit.from_trace(fit.trace_, model, TRAIN, LABELS)


def test_blocks_of_genes_come_back_in_the_genes_order(fit, monkeypatch):
    monkeypatch.setattr("tallymc.classifier.steps.factor_step._BLOCK_GENES", 8)
    joined = classifier(random_state=1).fit(TRAIN, LABELS).trace_["posterior"]
    assert largest_z(joined, fit.trace_["posterior"], ("mu", "sigma")) < 4.5


@pytest.mark.parametrize(
    "pinned",
    [lambda data: 0.0, lambda data: pm.Normal("difference", 0, 1e-9, dims=("contrast", "gene"))],
    ids=["constant", "narrow"],
)
def test_a_prior_pinned_at_zero_gives_no_differences(pinned):
    # One class is also higher in every gene, which must not come in by the samples' shifts.
    table = TRAIN.mul(1 + (LABELS[TRAIN.index] == "tumour"), axis=0)
    prior = tm.FactorPrior(difference=pinned)
    fit = classifier(prior=prior, draws=50, normalization="none").fit(table, LABELS)
    np.testing.assert_allclose(fit.gene_effects()["log2_fold_change"], 0, atol=1e-5)
    np.testing.assert_allclose(fit.predict_proba(table) - fit.class_prior_, 0, atol=1e-3)
    assert fit.error_estimate().mean > 0.35


def test_the_estimate_says_whether_it_is_from_folds_or_from_the_draws(fit):
    folds, posterior = fit.error_estimate(), fit.error_estimate(source="posterior", draws=40)
    assert (folds.source, posterior.source) == ("folds", "posterior")
    assert "folds" in repr(folds)
    assert posterior.mean < folds.mean


@pytest.mark.parametrize(
    ("part", "message"),
    [
        (lambda data: pm.Normal("d", shape=7), r"'difference'.*\(1, 30\).*'contrast'.*\(7,\)"),
        (lambda data: pm.Normal("d"), r"\(1, 30\).*not of shape \(\)"),
        (lambda data: None, "not nothing"),
        (lambda data: pm.Normal("mu", dims=("contrast", "gene")), "name 'mu'"),
    ],
)
def test_a_part_of_the_wrong_form_is_told_what_was_expected(part, message):
    with pytest.raises(tm.InputError, match=message):
        classifier(prior=tm.FactorPrior(difference=part)).fit(TRAIN, LABELS)
