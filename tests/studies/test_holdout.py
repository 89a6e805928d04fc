from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.dummy import DummyClassifier
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

import tallymc as tm
from tallymc import InputError, studies

COUNTS, LABELS = studies.simulate_transcriptome({"a": 40, "b": 20}, 120, 10, 1.0)


class Spy(ClassifierMixin, BaseEstimator):
    """Records the tables that it is given, and always calls class "a"."""

    seen: ClassVar[list] = []

    def fit(self, X, y, groups=None):
        self.given_ = X, y, groups
        return self

    def predict(self, X):
        self.seen.append((*self.given_, X))
        return np.full(len(X), "a")


def spy_on(*arguments, **options):
    Spy.seen.clear()
    return studies.holdout_study(COUNTS, LABELS, {"spy": Spy()}, *arguments, **options), Spy.seen


@pytest.mark.parametrize(
    ("class_prior", "n_b", "error"),
    [(None, 7, 1 / 3), ("equal", 10, 0.5), ({"b": 0.66, "a": 0.34}, 13, 0.66)],
)
def test_class_shares_set_the_training_sizes_and_weigh_the_errors(class_prior, n_b, error):
    study, seen = spy_on(20, 3, class_prior=class_prior)
    for train, labels, _, test in seen:
        assert (len(train), (labels == "b").sum()) == (20, n_b)
        assert (LABELS[train.index] == labels).all()
        assert sorted([*train.index, *test.index]) == COUNTS.index.tolist()
    assert len({frozenset(train.index) for train, *_ in seen}) == 3
    np.testing.assert_allclose(study.errors[["error", "error_a", "error_b"]], [[error, 0, 1]] * 3)


@given(st.integers(0, 1000), st.integers(1, 4), st.integers(4, 14))
def test_no_group_is_on_both_sides(seed, group_size, n_train):
    groups = pd.Series(np.random.default_rng(seed).permutation(60) // group_size, COUNTS.index)
    _, [(train, _, told, test)] = spy_on(n_train, 1, groups=groups[::-1], random_state=seed)
    assert len(train) == n_train
    assert set(groups[test.index]) == set(groups) - set(groups[train.index])
    np.testing.assert_array_equal(pd.factorize(told)[0], pd.factorize(groups[train.index])[0])


def test_groups_reach_a_search_that_folds_by_them():
    search = GridSearchCV(MultinomialNB(), {"alpha": [1.0]}, cv=GroupKFold(2))
    study = studies.holdout_study(COUNTS, LABELS, {"NB": search}, 20, 1, groups=np.arange(60) // 2)
    assert study.errors["error"].between(0, 0.5).all()


def test_random_genes_come_from_the_range_and_change_with_the_repeat():
    _, seen = spy_on(20, 5, random_genes=3, mean_count=(5, 50))
    assert len({frozenset(train.columns) for train, *_ in seen}) == 5
    for train, _, _, test in seen:
        assert train.shape == (20, 3)
        assert COUNTS[train.columns].mean().between(5, 50).all()
        assert (pd.concat([train, test]).sum() == COUNTS[train.columns].sum()).all()


class Unseen(ClassifierMixin, BaseEstimator):
    """Hides one of our classifiers from the study, so that it must read the whole table itself."""

    def __init__(self, inner):
        self.inner = inner

    def fit(self, X, y):
        rows = pd.MultiIndex.from_frame(COUNTS[X.columns]).get_indexer
        self.whole_ = lambda part: COUNTS.iloc[rows(pd.MultiIndex.from_frame(part))]
        self.inner.set_params(genes=X.columns.tolist()).fit(self.whole_(X), y)
        return self

    def predict(self, X):
        return self.inner.predict(self.whole_(X))


@pytest.mark.parametrize("classifier", [studies.PoissonLDA(), studies.QuickOBC(prior="calibrated")])
def test_the_shortcut_for_random_genes_gives_what_fit_and_predict_give(classifier):
    both = {"short": classifier, "long": Unseen(classifier)}
    study = studies.holdout_study(COUNTS, LABELS, both, 20, 4, class_prior="equal", random_genes=6)
    assert study.errors["error"].nunique() > 1
    assert (study.summary()[["difference", "difference_se"]] == 0).all(axis=None)


def test_the_estimator_and_its_quick_form_are_told_the_genes_and_the_class_prior():
    both = {"full": tm.OptimalBayesianClassifier(prior="paper"), "quick": studies.QuickOBC()}
    options = {"class_prior": {"a": 0.8, "b": 0.2}, "random_genes": 3}
    errors = studies.holdout_study(COUNTS, LABELS, both, 20, 2, **options).errors
    assert errors.groupby("repeat")["error"].diff().abs().max() < 0.05
    assert both["quick"].class_prior is None


def test_the_summary_pairs_within_repeats():
    classifiers = {"NB": MultinomialNB(), "LDA": studies.LDA(3), "coin": DummyClassifier()}
    study = studies.holdout_study(COUNTS, LABELS, classifiers, [12, 24], 6)
    wide = study.errors.query("n_train == 24").pivot(index="repeat", columns="classifier")["error"]
    gap = wide["NB"] - wide["LDA"]
    assert study.summary("LDA").loc[24, "NB"].tolist() == pytest.approx(
        [wide["NB"].mean(), wide["NB"].std() / 6**0.5, gap.mean(), gap.std() / 6**0.5, 6]
    )
    with pytest.raises(InputError, match="'QDA' is none of"):
        study.summary("QDA")


def test_a_seed_fixes_all_and_the_order_of_labels_and_genes_nothing():
    def run(counts, labels, seed):
        classifiers = {"LDA": studies.LDA(), "coin": DummyClassifier(strategy="uniform")}
        options = {"random_genes": 4, "random_state": seed}
        return studies.holdout_study(counts, labels, classifiers, 20, 4, **options).errors

    pd.testing.assert_frame_equal(
        run(COUNTS, LABELS, 0), run(COUNTS.iloc[:, ::-1], LABELS[::-1], 0)
    )
    assert not run(COUNTS, LABELS, 0).equals(run(COUNTS, LABELS, 1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_train": 40, "class_prior": "equal"}, "20 of the 20 samples of class 'b'"),
        ({"n_train": 1}, "takes 0 of"),
        ({"n_train": 0.5}, "n_train must be a whole number"),
        ({"n_train": []}, "no values"),
        ({"repeats": 0}, "repeats must be"),
        ({"class_prior": {"a": 0.5, "c": 0.5}}, "class_prior must be"),
        ({"groups": LABELS}, "no whole group"),
        ({"groups": LABELS[1:]}, "'sample001' has no group"),
        ({"mean_count": (1, 10)}, "go with random_genes"),
        ({"random_genes": 4, "mean_count": (1e8, 1e9)}, "there are 0 genes"),
        ({"classifiers": [studies.LDA()]}, "dictionary by name"),
        ({"classifiers": {"mine": studies.LDA(["x"])}}, "classifier 'mine', in repeat 0"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(InputError, match=message):
        studies.holdout_study(COUNTS, LABELS, **{"classifiers": {"spy": Spy()}} | options)


def test_depths_worked_out_once_give_the_errors_of_separate_fits():
    counts, labels = tm.studies.simulate_transcriptome(15, 100)
    peers = tm.studies.strong_peers(genes=10)
    wrapped = {name: make_pipeline(peer) for name, peer in peers.items()}
    once, apart = (
        tm.studies.holdout_study(counts, labels, classifiers, 12, 3).errors
        for classifiers in (peers, wrapped)
    )
    pd.testing.assert_frame_equal(once, apart)
    assert once["error"].nunique() > 2
