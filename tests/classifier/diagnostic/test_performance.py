import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics

import tallymc as tm
from tallymc.classifier.diagnostic.decisions import Decision
from tallymc.classifier.diagnostic.evidence import LabelledCalls

ROWS = ["error", "balanced_error", "sensitivity", "specificity", "ppv", "npv", "auc"]


def test_the_figures_agree_with_the_error_estimate(each):
    positive = each.fit.classes_[-1]
    table, error = each.fit.performance(positive), each.fit.error_estimate()
    assert (list(table.index), list(table)) == (ROWS, ["mean", "lower", "upper"])
    assert table.loc["error"].tolist() == pytest.approx([error.mean, *error.interval()])
    assert table.loc["sensitivity", "mean"] == pytest.approx(1 - error.by_class[positive], abs=0.02)
    assert table.loc["balanced_error", "mean"] == pytest.approx(error.by_class.mean(), abs=0.02)
    assert ((table["lower"] < table["mean"]) & (table["mean"] < table["upper"])).all()


@pytest.mark.parametrize(
    "rule", [{}, {"threshold": 0.15}, {"sensitivity": 0.95}, {"undecided": 0.2}], ids=str
)
def test_what_is_promised_comes_true(each, rule):
    table = each.fit.evaluate(each.new, each.labels, each.fit.classes_[-1], **rule)
    assert (table["lower"] <= table["promised_upper"]).all()
    assert (table["upper"] >= table["promised_lower"]).all()


def test_a_promise_can_be_seen_to_fail(two):
    swapped = two.labels.map({"tumour": "control", "control": "tumour"})
    table = two.fit.evaluate(two.new, swapped).drop(["error", "balanced_error"])
    assert (table["upper"] < table["promised_lower"]).all()


def test_observed_figures_are_scikit_learns(each):
    positive, truth = each.fit.classes_[0], each.labels[each.new.index]
    calls, probability = each.fit.predict(each.new), each.fit.predict_proba(each.new)
    is_positive, called = truth == positive, calls == positive
    expected = [
        1 - metrics.accuracy_score(truth, calls),
        1 - metrics.balanced_accuracy_score(truth, calls),
        metrics.recall_score(is_positive, called),
        metrics.recall_score(~is_positive, ~called),
        metrics.precision_score(is_positive, called),
        metrics.precision_score(~is_positive, ~called),
        metrics.roc_auc_score(is_positive, probability[:, 0]),
    ]
    shuffled = each.labels.sample(frac=1, random_state=0)
    assert each.fit.evaluate(each.new, shuffled, positive)["mean"].tolist() == pytest.approx(
        expected
    )
    assert each.fit.confusion_table(each.new, shuffled).to_numpy().tolist() == (
        metrics.confusion_matrix(truth, calls).tolist()
    )


def test_without_a_positive_class_each_of_three_takes_its_turn(three):
    truth, probability = three.labels[three.new.index], three.fit.predict_proba(three.new)
    table = three.fit.evaluate(three.new, truth)["mean"]
    assert table["auc"] == pytest.approx(
        metrics.roc_auc_score(truth, probability, multi_class="ovr")
    )
    assert table["sensitivity"] == pytest.approx(1 - table["balanced_error"])


def test_an_observed_sensitivity_has_jeffreys_interval(two):
    new = two.new[:40]
    missed, found = two.fit.confusion_table(new, two.labels).loc["tumour"]
    row = two.fit.evaluate(new, two.labels).loc["sensitivity", ["lower", "upper"]]
    assert row.tolist() == pytest.approx(
        stats.beta(found + 0.5, missed + 0.5).interval(0.9), abs=0.01
    )


@pytest.mark.parametrize("auc", [0.6, 0.9, 0.99])
def test_the_interval_of_an_observed_auc_covers(auc):
    rng, truth, covered = np.random.default_rng(0), np.repeat([0, 1], 15), []
    for _ in range(200):
        p = stats.norm.cdf(rng.normal(np.sqrt(2) * stats.norm.ppf(auc) * (truth - 0.5)))
        draws = LabelledCalls(np.c_[1 - p, p], truth, np.ones(30)).auc(1, np.ones(2), rng)
        covered.append(np.quantile(draws, 0.05) <= auc <= np.quantile(draws, 0.95))
    assert 0.84 < np.mean(covered) < 0.99


def test_prevalence_moves_the_predictive_values_and_no_call(two):
    usual, rare = (two.fit.evaluate(two.new, two.labels, "tumour", p)["mean"] for p in (None, 0.05))
    same = ["sensitivity", "specificity", "auc"]
    assert rare[same].tolist() == pytest.approx(usual[same].tolist())
    true, false = 0.05 * rare["sensitivity"], 0.95 * (1 - rare["specificity"])
    assert rare["ppv"] == pytest.approx(true / (true + false))
    assert rare["error"] == pytest.approx(0.05 - true + false)


def test_a_threshold_gives_the_sensitivity_that_was_asked_for(each):
    positive = each.fit.classes_[-1]
    thresholds = [each.fit.threshold_for(wanted, positive) for wanted in (0.6, 0.95)]
    assert thresholds[0] > thresholds[1]
    table = each.fit.performance(positive, threshold=thresholds[1])
    assert table.loc["sensitivity", "mean"] == pytest.approx(0.95, abs=0.01)
    calls = each.fit.decide(each.new, positive, sensitivity=0.95)
    assert (calls == positive).tolist() == (
        each.fit.predict_proba(each.new)[:, -1] >= thresholds[1]
    ).tolist()


def test_costs_of_two_classes_are_a_threshold(two):
    matrix = pd.DataFrame({"tumour": [1, 0], "control": [0, 4]}, ["control", "tumour"])
    expected = two.fit.decide(two.new, "tumour", threshold=0.2)
    assert not expected.equals(two.fit.decide(two.new))
    for costs in ({"tumour": 4}, matrix):
        assert two.fit.decide(two.new, costs=costs).equals(expected)
    table = two.fit.performance(prevalence=0.3, costs=matrix)["mean"]
    missed, alarms = 0.3 * (1 - table["sensitivity"]), 0.7 * (1 - table["specificity"])
    assert table["cost"] == pytest.approx(4 * missed + alarms)


def test_undecided_calls_are_the_doubtful_ones_and_leave_fewer_errors(each):
    calls, truth = each.fit.decide(each.new, undecided=0.2), each.labels[each.new.index]
    is_open = calls == "undecided"
    assert is_open.tolist() == (each.fit.conditional_error(each.new) > 0.2).tolist()
    table = each.fit.evaluate(each.new, truth, undecided=0.2)
    assert table.loc["undecided", "mean"] == pytest.approx(is_open.mean())
    assert table.loc["error", "mean"] == pytest.approx((calls != truth)[~is_open].mean())
    assert table.loc["error", "promised"] < each.fit.error_estimate().mean


def test_a_rule_that_decides_nothing_has_no_error(two):
    table = two.fit.performance(undecided=1e-6)["mean"]
    assert table["undecided"] == pytest.approx(1, abs=1e-3)
    assert np.isnan(table["error"])


@given(st.integers(2, 5), st.integers(0, 1000))
def test_equal_costs_and_full_tolerance_are_the_default_call(n_classes, seed):
    probability = np.random.default_rng(seed).dirichlet(np.ones(n_classes), 20)
    for decision in Decision(costs=3 * (1 - np.eye(n_classes))), Decision(undecided=0.9):
        assert decision.calls(probability).tolist() == probability.argmax(axis=1).tolist()


def test_training_samples_are_left_out_under_any_name(two):
    new = two.new[:30]
    mixed = pd.concat([new, two.train[:3].add_prefix("again ", axis=0)])
    labels = pd.concat([two.labels, two.labels.add_prefix("again ")])
    with pytest.warns(tm.DataWarning, match="Left out 3 validation samples.*'again sample001'"):
        table = two.fit.evaluate(mixed, labels)
    pd.testing.assert_frame_equal(table, two.fit.evaluate(new, labels))
    with pytest.raises(tm.InputError, match="Every sample of the validation set was in training"):
        two.fit.evaluate(two.train, labels)


def test_a_patients_samples_count_once(two):
    new, truth = two.new[:30], two.labels[two.new.index[:30]]
    twice = pd.concat([new, new]).reset_index(drop=True), [*truth, *truth]
    once, grouped = two.fit.evaluate(new, truth), two.fit.evaluate(*twice, groups=[*range(30)] * 2)
    pd.testing.assert_frame_equal(once, grouped)


def test_a_validation_set_of_one_class_gives_what_it_can(two):
    cases = two.new[two.labels[two.new.index] == "tumour"][:20]
    table = two.fit.evaluate(cases, two.labels, "tumour")["mean"]
    assert table["sensitivity"] == pytest.approx(1 - table["error"])
    assert table[["specificity", "auc"]].isna().all()


def test_the_roc_curve_has_the_area_that_is_stated(each):
    positive = each.fit.classes_[0]
    for validation in ((), (each.new, each.labels)):
        curve = each.fit.roc_curve(*validation, positive=positive)
        table = (each.fit.evaluate if validation else each.fit.performance)(*validation, positive)
        assert curve.attrs["auc"]["mean"] == pytest.approx(table.loc["auc", "mean"])
        assert metrics.auc(curve.index, curve["mean"]) == pytest.approx(
            table.loc["auc", "mean"], abs=0.01
        )


def test_calibration_and_confusion_count_every_sample(two, paper):
    curve = two.fit.calibration_curve(two.new, two.labels)
    cases = (two.labels[two.new.index] == "tumour").sum()
    assert curve["samples"] @ curve["mean"] == pytest.approx(cases)
    assert curve["samples"] @ curve.index == pytest.approx(
        two.fit.predict_proba(two.new)[:, 1].sum()
    )
    for study in two, paper:
        sizes = study.labels[study.train.index].value_counts().to_dict()
        assert study.fit.confusion_table(undecided=0.1).sum(axis=1).to_dict() == pytest.approx(
            sizes
        )
    with pytest.raises(tm.InputError, match="needs a validation set"):
        paper.fit.calibration_curve()


def test_a_fit_for_prediction_only_is_validated_but_promises_only_means(two, tmp_path):
    two.fit.save(tmp_path / "fit.nc", prediction_only=True)
    shared, whole = tm.load(tmp_path / "fit.nc"), two.fit.evaluate(two.new, two.labels)
    with pytest.warns(tm.DataWarning, match="without its training samples"):
        table = shared.evaluate(two.new, two.labels)
    assert table["mean"].tolist() == pytest.approx(whole["mean"].tolist())
    assert table["promised"][:-1].tolist() == pytest.approx(
        whole["promised"][:-1].tolist(), abs=0.02
    )
    for method in shared.performance, shared.panel, shared.learning_curve:
        with pytest.raises(tm.InputError, match="prediction only"):
            method()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"positive": "A"}, "positive must be one of the classes 'a', 'b', 'c', not 'A'"),
        ({"prevalence": 0.1}, "Say which of 'a', 'b', 'c' the prevalence is for"),
        ({"positive": "a", "prevalence": 5}, "prevalence must be a number between 0 and 1"),
        ({"prevalence": {"a": 0.5, "b": 0.5}}, "a share for each"),
        ({"positive": "a", "threshold": (0.8, 0.2)}, "a lower and a higher one"),
        ({"positive": "a", "sensitivity": 90}, "sensitivity must be a number between"),
        ({"costs": {"a": -1}}, "higher for a wrong call"),
        ({"costs": {"d": 2}}, "Each name in costs"),
        ({"costs": {"a": 2}, "undecided": 0.1}, "costs or undecided, not both"),
    ],
)
def test_bad_arguments_are_named(three, arguments, message):
    with pytest.raises(tm.InputError, match=message):
        three.fit.performance(**arguments)


def test_unknown_labels_and_an_unnamed_positive_class_are_refused(two):
    with pytest.raises(tm.InputError, match=r"validation set must be one of .* not 'Tumour'"):
        two.fit.evaluate(two.new, two.labels.replace("tumour", "Tumour"))
    with pytest.raises(tm.InputError, match="is to be detected"):
        two.fit.decide(two.new, threshold=0.2)
