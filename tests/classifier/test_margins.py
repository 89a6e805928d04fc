"""Folds, and what is inferred from the margins of the samples that they hold out."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import ndtr

from tallymc.classifier.validation.folds import ALWAYS_TRAINING, assign_folds
from tallymc.classifier.validation.margins import HeldOut, calibration, class_error_draws
from tests.factor_tables import table_of


def held(separation, size, rng, overconfidence=1):
    """Exact log odds of two unit normals `separation` apart, times the overconfidence."""
    label_index = np.arange(size) % 2
    log_odds = separation * rng.normal(separation * (label_index - 0.5))
    return HeldOut(np.c_[np.zeros(size), overconfidence * log_odds], label_index)


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 8)), min_size=2, max_size=30))
def test_folds_keep_groups_whole_and_every_class_in_training(rows):
    labels, groups = (np.unique(column, return_inverse=True)[1] for column in np.transpose(rows))
    table = table_of(np.ones((len(rows), 1), int), labels)
    folds = assign_folds(table, groups, 5, np.random.default_rng(0))
    assert all(len(set(folds[groups == group])) == 1 for group in groups)
    assert all(set(labels[folds != fold]) == set(labels) for fold in set(folds) - {ALWAYS_TRAINING})


def test_folds_are_stratified():
    labels = np.repeat([0, 1], [30, 10])
    folds = assign_folds(
        table_of(np.ones((40, 1), int), labels), None, 10, np.random.default_rng(0)
    )
    assert all(np.bincount(labels[folds == fold]).tolist() == [3, 1] for fold in range(10))


def test_the_temperature_undoes_overconfidence_and_never_adds_any():
    rng = np.random.default_rng(0)
    factors, atypical = calibration(held(2, 4000, rng, overconfidence=20))
    assert 20 * factors.mean() == pytest.approx(1, abs=0.15)
    assert atypical < 0.03
    assert (calibration(held(2, 200, rng, overconfidence=0.1))[0] == 1).all()


def test_mislabelled_samples_raise_the_atypical_share():
    clean = held(6, 1000, np.random.default_rng(0))
    noisy = HeldOut(clean.log_density, clean.label_index ^ (np.arange(1000) < 50))
    assert calibration(clean)[1] < 0.01
    assert calibration(noisy)[1] == pytest.approx(0.1, abs=0.04)


@pytest.mark.parametrize(("separation", "size"), [(1, 20), (2.5, 20), (3, 400)])
def test_the_error_is_estimated_as_well_as_by_counting_and_is_covered(separation, size):
    rng, truth = np.random.default_rng(0), ndtr(-separation / 2)
    problems = [held(separation, size, rng) for _ in range(30)]
    draws = np.array(
        [class_error_draws(one, np.zeros(2), 500, rng).mean(axis=1) for one in problems]
    )
    lower, upper = np.quantile(draws, [0.05, 0.95], axis=1)
    counted = np.array([np.mean(one.margins() < 0) for one in problems])
    assert np.mean((lower < truth) & (truth < upper)) >= 0.85
    assert np.mean((draws.mean(axis=1) - truth) ** 2) < 1.3 * np.mean((counted - truth) ** 2)


def test_favouring_a_class_moves_the_errors_to_the_other():
    rng = np.random.default_rng(0)
    errors = class_error_draws(held(1, 400, rng), np.log([0.8, 0.2]), 2000, rng).mean(axis=0)
    np.testing.assert_allclose(errors, ndtr(np.log(4) * np.array([-1, 1]) - 0.5), atol=0.06)


def test_copies_of_half_the_weight_add_no_evidence():
    once = held(1.5, 20, np.random.default_rng(0))
    copies = np.repeat(once.log_density, 2, axis=0), np.repeat(once.label_index, 2)

    def draws(one):
        return class_error_draws(one, np.log([0.6, 0.4]), 4000, np.random.default_rng(0))

    np.testing.assert_allclose(draws(HeldOut(*copies, np.full(40, 0.5))), draws(once))
    np.testing.assert_allclose(calibration(HeldOut(*copies, 0.5))[0], calibration(once)[0])
    assert draws(HeldOut(*copies)).std() < 0.9 * draws(once).std()


def test_each_class_keeps_its_own_error_where_margins_are_nothing_like_a_student_t():
    label_index, wrong = np.arange(2000) % 2, np.arange(2000) % 10 == 0
    log_odds = (2 * label_index - 1) * np.where(wrong, -1, 1) * np.linspace(9, 11, 2000)
    one = HeldOut(np.c_[np.zeros(2000), log_odds], label_index)
    errors = class_error_draws(one, np.zeros(2), 2000, np.random.default_rng(0))
    np.testing.assert_allclose(errors.mean(axis=0), [0.2, 0], atol=0.012)


def test_the_posterior_is_calibrated_on_margins_drawn_from_its_own_prior(monkeypatch):
    def coverage(power):
        monkeypatch.setattr("tallymc.classifier.validation.margins._POWER", power)
        rng, label_index, covered = np.random.default_rng(0), np.arange(20) % 2, []
        for _ in range(200):
            error = 0.5 if rng.random() < 0.1 else 0.5 * rng.beta(0.5, 1.5)
            # The Dirichlet process of each class, by stick-breaking.
            sticks = rng.beta(1, 20, (2, 300))
            mass = sticks * np.cumprod(1 - sticks, axis=1) / (1 - sticks)
            mass /= mass.sum(axis=1, keepdims=True)
            atoms = rng.standard_t(3, mass.shape) - stats.t.ppf(max(error, 2e-4), 3)
            margins = np.array([rng.choice(atoms[k], p=mass[k]) for k in label_index])
            one = HeldOut(np.c_[np.zeros(20), (2 * label_index - 1) * margins], label_index)
            draws = class_error_draws(one, np.zeros(2), 400, rng).mean(axis=1)
            lower, upper = np.quantile(draws, [0.1, 0.9])
            covered.append(lower - 1e-4 <= np.sum(mass * (atoms < 0)) / 2 <= upper + 1e-4)
        return np.mean(covered)

    # Three standard errors. The control counts every sample five times.
    assert coverage(1) == pytest.approx(0.8, abs=0.085)
    assert coverage(5) < 0.715
