import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import tallymc as tm
from tallymc.classifier.diagnostic.selection import forward_selection
from tallymc.classifier.posterior.factor_density import FactorDensity

pytestmark = pytest.mark.filterwarnings("ignore::tallymc.ConvergenceWarning")
QUICK = {"chains": 1, "draws": 100}


@pytest.fixture(scope="module")
def panel(two):
    return two.fit.panel(4)


@given(st.integers(2, 4), st.integers(0, 1000))
def test_each_gene_is_the_best_addition_under_the_whole_covariance(n_classes, seed):
    rng = np.random.default_rng(seed)
    location, loadings = rng.normal(3, 0.5, (n_classes, 9)), rng.normal(0, 0.5, (2, 9))
    density = FactorDensity(location, np.empty((0, 9)), loadings, rng.uniform(0.1, 1, 9))
    cov = loadings.T @ loadings + np.diag(density.variance + 1 / np.exp(location).mean(axis=0))

    def error(genes):
        gaps = (location[:, None] - location)[..., genes]
        squared = np.sum(gaps @ np.linalg.inv(cov[np.ix_(genes, genes)]) * gaps, axis=-1)
        return stats.norm.sf(np.sqrt(squared) / 2).sum()

    expected = []
    for _ in range(4):
        expected.append(min(set(range(1, 9)) - {*expected}, key=lambda g: error([*expected, g])))
    assert forward_selection(density, np.ones(5), np.arange(9) > 0, 4).tolist() == expected


def test_a_panel_has_informative_markers_and_uninformative_references(two, panel):
    informative, genes = set(two.new.attrs["informative"]), panel.panel_genes()
    references = panel.required_genes_[4:]
    assert set(panel.genes_) <= informative
    assert len(references) == 5
    assert not informative & set(references)
    assert genes.index[genes["in_panel"]].tolist() == panel.required_genes_
    assert genes.loc[genes["role"] == "marker", "share_of_folds"].sum() == pytest.approx(4)


def test_a_panel_is_the_margin_of_the_posterior_and_has_that_model(two, panel):
    whole = two.fit.trace_["posterior"]["difference"].sel(gene=panel.genes_)
    assert panel.trace_["posterior"]["difference"].equals(whole)
    point = panel.trace_["posterior"].to_dataset().isel(chain=0, draw=0)
    assert panel.model_.coords["gene"] == tuple(panel.genes_)
    for rv in panel.model_.free_RVs:
        assert point[rv.name].dims == panel.model_.named_vars_to_dims[rv.name]
    assert set(panel.check_fit().index.unique("gene")) == set(panel.genes_)


def test_a_saved_panel_predicts_from_its_own_genes_at_another_depth(two, panel, tmp_path):
    panel.save(tmp_path / "panel.nc")
    loaded, own = tm.load(tmp_path / "panel.nc"), two.new[panel.required_genes_[::-1]]
    np.testing.assert_allclose(loaded.predict_proba(own), panel.predict_proba(two.new))
    thinned = own.apply(np.random.default_rng(0).binomial, args=(0.2,))
    lower, upper = panel.error_estimate().interval()
    for table in thinned, 30 * own:
        assert np.mean(loaded.predict(table) == panel.predict(own)) > 0.9
        assert lower < 1 - loaded.score(table, two.labels) < upper
        assert loaded.fits_no_class(table).mean() < 0.05
    pd.testing.assert_frame_equal(loaded.panel_genes(), panel.panel_genes())


def test_using_a_saved_panel_does_not_import_pymc(two, panel, tmp_path):
    panel.save(tmp_path / "panel.nc")
    two.new[panel.required_genes_][:5].to_csv(tmp_path / "new.csv")
    code = (
        "import sys, pandas as pd, tallymc as tm\n"
        "panel, new = tm.load('panel.nc'), pd.read_csv('new.csv', index_col=0)\n"
        "panel.decide(new, 'tumour', sensitivity=0.9), panel.explain(new), panel.learning_curve()\n"
        "assert 'pymc' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_the_curve_states_each_panels_own_error(each):
    curve, error = each.fit.panel_curve([1, 3]), each.fit.panel(3).error_estimate()
    assert curve.loc[3].tolist() == pytest.approx([error.mean, *error.interval()], abs=0.02)
    assert curve.loc[1, "mean"] > curve.loc[3, "mean"]


@pytest.mark.slow
def test_shuffled_labels_give_no_good_panel_unless_the_choice_is_forgotten():
    honest, forgetful = [], []
    for seed in range(4):
        counts, labels = tm.studies.simulate_transcriptome(10, 400, 0, random_state=seed)
        small = tm.OptimalBayesianClassifier(**QUICK).fit(counts, labels).panel(10)
        named = tm.OptimalBayesianClassifier(small.genes_, **QUICK).fit(counts, labels)
        honest.append(small.error_estimate().mean)
        forgetful.append(named.error_estimate().mean)
    assert np.mean(honest) > 0.38
    assert np.mean(forgetful) < 0.2


def test_references_can_be_named(two):
    references = two.train.sum().drop(two.new.attrs["informative"]).nlargest(2).index.tolist()
    assert two.fit.panel(2, references=references).required_genes_[2:] == references


def test_supplied_depths_need_no_references_and_covariates_are_kept(two):
    table = pd.concat([two.train, two.new[:10]])
    table = table.assign(reads=table.sum(axis=1), site=["x", "y"] * 25)
    settings = {"depth_column": "reads", "covariate_columns": ["site"], **QUICK}
    small = tm.OptimalBayesianClassifier(**settings).fit(table[:40], two.labels).panel(3)
    assert small.required_genes_ == small.genes_
    assert small.score(table[40:][[*small.genes_, "reads", "site"]], two.labels) >= 0.7


def test_a_panel_recognises_its_training_samples(two):
    mixed = pd.concat([two.train[:2].set_axis(["p", "q"]), two.new[:10]])
    with pytest.warns(tm.DataWarning, match="Left out 2 validation samples"):
        two.fit.panel(1, references=3).evaluate(mixed, ["tumour", "control"] * 6)


@pytest.mark.slow
def test_a_users_prior_chooses_the_panel(two, tmp_path):
    favoured = two.new.attrs["informative"][:2]

    def pathway(data):
        sd = np.where(np.isin(data.genes, favoured), 1, 0.001)
        return pm.Normal("difference", 0, sd, dims=("contrast", "gene"))

    fit = tm.OptimalBayesianClassifier(prior=tm.FactorPrior(difference=pathway), **QUICK)
    small = fit.fit(two.train, two.labels).panel(2)
    assert set(small.genes_) == set(favoured)
    assert "difference" in small.model_
    fit.save(tmp_path / "fit.nc")
    with pytest.raises(tm.InputError, match="needs the code of the prior 'pathway'"):
        tm.load(tmp_path / "fit.nc").panel(2)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["1/default", "1/calibrated", "2/default", "2/calibrated"])
def test_fits_in_released_formats_have_a_whole_study(name):
    fit = tm.load(Path(__file__).parents[2] / "saved" / f"format-{name}.nc")
    small = fit.panel(1)
    assert fit.performance().notna().all(axis=None)
    assert fit.learning_curve()["mean"].is_monotonic_decreasing
    assert small.performance().notna().all(axis=None)
    assert len(small.genes_) == 1
    assert len(fit.required_genes_) > len(small.required_genes_)


def test_what_cannot_be_a_panel_is_named(two, panel, paper):
    with pytest.raises(tm.InputError, match="up to 3 genes, not 10"):
        paper.fit.panel()
    with pytest.raises(tm.InputError, match="size must be a whole number"):
        two.fit.panel_curve([5, 0])
    with pytest.raises(tm.InputError, match="no reference gene 'ACTB'"):
        two.fit.panel(references=["ACTB"])
    for forgets_the_choice in (
        lambda: panel.panel(2),
        lambda: panel.error_estimate(two.fit),
        lambda: tm.compare({"panel": panel, "whole": two.fit}, score="labels"),
    ):
        with pytest.raises(tm.InputError, match="a panel keeps only those it chose"):
            forgets_the_choice()
    with pytest.raises(tm.InputError, match="not a panel"):
        two.fit.panel_genes()


def test_a_clinical_score_stays_with_the_panel_and_out_of_the_genes(two):
    table = pd.concat([two.train, two.new[:60]])
    is_case = (two.labels[table.index] == "tumour").to_numpy()
    table["score"] = np.random.default_rng(0).normal(4.0 * is_case)
    fit = tm.OptimalBayesianClassifier(clinical_columns=["score"], **QUICK).fit(
        table[:40], two.labels
    )
    small, new = fit.panel(1), table[40:]
    assert len(small.required_genes_) == 6
    assert small.score(new[[*small.required_genes_, "score"]], two.labels) > 0.9
    assert np.mean([*small.explain(new).attrs["remainder"].values()]) > 1
    # Where the score does the work, more samples of the genes bring less.
    with_score, without = (one.learning_curve([40, 320])["mean"] for one in (fit, two.fit))
    assert with_score[40] - with_score[320] < (without[40] - without[320]) / 2
