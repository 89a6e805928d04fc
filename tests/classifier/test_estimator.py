import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import check_estimator

import tallymc as tm
from tests.counts import paper, simulate

COUNTS, LABELS = simulate(genes=60, shift=2)
NEW, NEW_LABELS = simulate(per_class=20, genes=60, shift=2, seed=1)
GENES = ["g0", "g7", "g3"]


@pytest.fixture(scope="module", params=["upper_quartile", "median_ratio", "tmm", "total"])
def fit(request):
    return paper(genes=GENES, normalization=request.param).fit(COUNTS, LABELS)


def test_it_classifies(fit):
    assert fit.converged_
    assert fit.genes_ == GENES
    assert fit.score(NEW, NEW_LABELS[::-1]) > 0.8
    probability = fit.predict_proba(NEW)
    joint = np.exp(fit.class_log_density(NEW)) * fit.class_prior_
    np.testing.assert_allclose(probability, joint / joint.sum(axis=1, keepdims=True))
    np.testing.assert_allclose(fit.conditional_error(NEW), probability.min(axis=1))


def test_a_prediction_depends_on_the_sample_alone(fit, tmp_path):
    expected = fit.predict_proba(NEW)
    np.testing.assert_array_equal(fit.predict_proba(NEW.iloc[[7]]), expected[[7]])
    np.testing.assert_array_equal(fit.predict_proba(NEW.iloc[7]), expected[[7]])
    np.testing.assert_array_equal(fit.predict_proba(NEW.iloc[::-1, ::-1]), expected[::-1])
    np.testing.assert_array_equal(fit.predict_proba(NEW.assign(extra=10**6, note="x")), expected)
    fit.save(tmp_path / "fit.nc")
    for copy in tm.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(fit)):
        np.testing.assert_array_equal(copy.predict_proba(NEW), expected)
        assert copy.get_params() == fit.get_params()


def test_labels_are_matched_by_name():
    expected = paper(genes=GENES).fit(COUNTS, LABELS).predict_proba(NEW)
    sheet = pd.concat([LABELS, pd.Series({"absent": "c"})]).sample(frac=1, random_state=0)
    np.testing.assert_array_equal(
        paper(genes=GENES).fit(COUNTS, sheet).predict_proba(NEW), expected
    )
    with pytest.warns(UserWarning, match="columns"):
        turned = paper(genes=GENES).fit(COUNTS.T, sheet)
    np.testing.assert_array_equal(turned.predict_proba(NEW), expected)


def changed(value):
    counts = COUNTS.astype(object if isinstance(value, str) else float)
    counts.loc["s5", "g9"] = value
    return counts


@pytest.mark.parametrize(
    ("counts", "labels", "message"),
    [
        (changed(-1), LABELS, "Negative.*'s5'.*'g9'"),
        (changed(2.5), LABELS, "Fractional.*'s5'.*'2.5'.*'g9'"),
        (changed(np.nan), LABELS, "Missing.*'s5'.*'g9'"),
        (changed("n/a"), LABELS, "Missing.*'s5'.*'n/a'.*'g9'"),
        (COUNTS.mul(COUNTS.index != "s5", axis=0), LABELS, "'s5' has no counts"),
        (COUNTS.drop(columns="g7"), LABELS, "no gene 'g7'"),
        (COUNTS.rename(columns={"g1": "g2"}), LABELS, "gene 'g2' appears more than once"),
        (COUNTS.rename({"s1": "s2"}), LABELS, "sample 's2' appears more than once"),
        (COUNTS, LABELS.rename({"s5": "S5"}), "'s5' has no label.*'S5'"),
        (COUNTS, LABELS.mask(LABELS.index == "s5"), "'s5' has no label"),
        (COUNTS, LABELS.replace("b", "a"), "one class, 'a'"),
        (COUNTS, LABELS.to_numpy()[1:], "24 samples.*23 labels"),
    ],
)
def test_bad_training_data_is_named(counts, labels, message):
    with pytest.raises(tm.InputError, match=message):
        paper(genes=GENES, normalization="upper_quartile").fit(counts, labels)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"prior": "flat"}, "prior must be"),
        ({"genes": 0}, "genes must be"),
        ({"genes": "g1"}, "genes must be"),
        ({"sampler": "slice"}, "sampler must be"),
        ({"class_prior": {"a": 0.5, "c": 0.5}}, "each of 'a', 'b'"),
        ({"class_prior": {"a": 0.5, "b": 0.9}}, "sum to 1"),
        ({"depth_column": "depth"}, "no column 'depth'"),
        ({"depth_column": "g1"}, "no positive depth"),
        ({"draws": 10**6}, 'GiB.*prior="auto"'),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(tm.InputError, match=message):
        paper(**settings).fit(COUNTS.assign(g1=0), LABELS)


def test_depth_keeps_its_scale_without_some_genes(fit):
    fewer = NEW.drop(columns=NEW.columns[20:28])
    np.testing.assert_allclose(fit.predict_proba(fewer), fit.predict_proba(NEW), atol=0.15)
    with pytest.raises(tm.InputError, match=r"no gene 'g20'.*too few to estimate depth"):
        fit.predict(NEW.iloc[:, :20])


@pytest.mark.parametrize(
    "case", [{"genes": 1}, {"per_class": 2}, {"mean": 0.01}, {"mean": 1e7}, {"labels": (3, 1, 2)}]
)
def test_edge_cases_converge_and_save(case, tmp_path):
    counts, labels = simulate(**case)
    counts = counts if case == {"genes": 1} else counts.assign(silent=0)
    fit = paper(chains=4).fit(counts, labels)
    assert fit.converged_
    probability = fit.predict_proba(pd.concat([counts, 0 * counts, counts + 10**6]))
    np.testing.assert_allclose(probability.sum(axis=1), 1)
    fit.save(tmp_path / "fit.nc")
    np.testing.assert_array_equal(tm.load(tmp_path / "fit.nc").predict(counts), fit.predict(counts))


def test_class_priors_are_learnt_or_given():
    counts = COUNTS[GENES].drop(index=LABELS.index[LABELS == "b"][:8])
    np.testing.assert_allclose(paper().fit(counts, LABELS).class_prior_, [13 / 18, 5 / 18])
    given = paper(class_prior={"b": 0.66, "a": 0.34}).fit(counts, LABELS)
    np.testing.assert_allclose(given.class_prior_, [0.34, 0.66])


def test_the_seed_fixes_the_result_and_a_generator_survives_saving(tmp_path):
    def probabilities(classifier):
        return classifier.fit(COUNTS[GENES], LABELS).predict_proba(NEW)

    assert (probabilities(paper(random_state=1)) == probabilities(paper(random_state=1))).all()
    assert (probabilities(paper(random_state=1)) != probabilities(paper(random_state=2))).any()
    fit = paper(random_state=np.random.default_rng(5))
    expected = probabilities(fit)
    fit.save(tmp_path / "fit.nc")
    np.testing.assert_array_equal(probabilities(tm.load(tmp_path / "fit.nc")), expected)


def test_short_chains_are_reported_with_advice():
    with pytest.warns(tm.ConvergenceWarning, match=r"not converged.*R-hat.*times the `draws`"):
        fit = paper(genes=GENES, draws=30).fit(COUNTS, LABELS)
    assert not fit.converged_


def test_a_number_of_genes_chooses_the_informative_one():
    assert paper(genes=2).fit(COUNTS, LABELS).genes_[0] == "g0"


def test_it_works_in_scikit_learns_tools():
    classifier = paper(genes=GENES, depth_column="depth", draws=500)
    table = COUNTS.assign(depth=1.0)
    pipeline = make_pipeline(FunctionTransformer(np.abs), clone(classifier))
    assert cross_val_score(pipeline, table, LABELS, cv=2).mean() > 0.75
    search = GridSearchCV(classifier, {"genes": [["g5"], ["g0"]]}, cv=2).fit(table, LABELS)
    assert search.best_params_ == {"genes": ["g0"]}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("prior", ["auto", "paper"])
def test_it_passes_scikit_learns_checks(prior):
    check_estimator(
        tm.OptimalBayesianClassifier(prior=prior, normalization="none", draws=100, chains=2)
    )
