import numpy as np
import pandas as pd
import pytest

import tallymc as tm
from tallymc.classifier.fitting.moment_prior import calibrate
from tallymc.classifier.preprocessing.data import TrainingData
from tests.counts import paper, simulate

LABELS, GENES = np.array(["a", "b"]), np.array(["x", "y", "z"])


@pytest.mark.parametrize(("genes", "kappa"), [(1, 10), (4, 10), (9, 15), (50, 56)])
def test_the_papers_prior_has_unit_mean_variance_at_any_size(genes, kappa):
    prior = tm.MPPrior().resolve(LABELS, np.arange(genes))
    assert (prior.kappa == kappa).all()
    np.testing.assert_array_equal(prior.scale[0] / (kappa - genes - 1), np.eye(genes))


def test_values_are_matched_to_classes_and_genes_by_name():
    eta = pd.Series({"z": 3.0, "x": 1.0, "unused": 9.0, "y": 2.0})
    prior = tm.MPPrior(eta={"b": eta, "a": -1}, scale=2, rho=0.5).resolve(LABELS, GENES)
    np.testing.assert_array_equal(prior.eta, [[-1, -1, -1], [1, 2, 3]])
    np.testing.assert_allclose(prior.scale[1], np.eye(3) + 1)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"kappa": 2}, "kappa must exceed 2"),
        ({"nu_squared": 0}, "nu_squared must be positive"),
        ({"rho": -0.6}, "positive definite"),
        ({"eta": [1, 2]}, "3 genes"),
        ({"eta": {"a": 0}}, "class 'b'"),
        ({"eta": pd.Series({"x": 1.0})}, "gene 'y', 'z'"),
    ],
)
def test_a_faulty_prior_is_named(values, message):
    with pytest.raises(tm.InputError, match=message):
        tm.MPPrior(**values).resolve(LABELS, GENES)


def one_class(counts):
    n, genes = counts.shape
    nothing = np.array([])
    return TrainingData(
        counts,
        np.ones(n),
        np.zeros((n, 0)),
        np.zeros(n, int),
        np.array(["a"]),
        np.arange(genes),
        np.arange(n),
        nothing,
    )


def test_calibration_recovers_known_hyperparameters():
    rng = np.random.default_rng(0)
    n, genes, kappa, mean_variance, rho = 1000, 600, 24, 0.6, 0.3
    # A gene's variance has the margin that it would have in a classifier of 4 genes.
    variance = (kappa - 5) * mean_variance / rng.chisquare(kappa - 3, genes)
    noise = np.sqrt(rho) * rng.normal(size=(n, 1)) + np.sqrt(1 - rho) * rng.normal(size=(n, genes))
    counts = rng.poisson(np.exp(rng.normal(3, 0.7, genes) + noise * np.sqrt(variance)))
    found = calibrate(one_class(counts), np.arange(4), rng, pairs=150).for_class("a")
    assert found.eta == pytest.approx(3, abs=0.15)
    assert found.nu_squared == pytest.approx(0.49, rel=0.25)
    assert found.kappa == pytest.approx(kappa, rel=0.25)
    assert found.scale / (found.kappa - 5) == pytest.approx(mean_variance, rel=0.1)
    assert found.rho == pytest.approx(rho, abs=0.05)


@pytest.mark.parametrize("used", [1, 30])
@pytest.mark.parametrize("spare", ["zeros", "one pair", "opposed"])
def test_calibration_always_gives_a_valid_prior(used, spare):
    swing = np.array([1, 1000] * 5)
    unused = {
        "zeros": np.zeros((10, 8), int),
        "one pair": np.full((10, 2), 5),
        "opposed": np.column_stack([swing, swing[::-1]]),
    }[spare]
    data = one_class(np.hstack([np.ones((10, used), int), unused]))
    prior = calibrate(data, np.arange(used), np.random.default_rng(0))
    assert np.linalg.eigvalsh(prior.resolve(data.labels, np.arange(used)).scale).min() > 0


def test_a_calibrated_prior_can_be_reused():
    counts, labels = simulate(genes=20)
    fit = paper(genes=["g0", "g1"], prior="calibrated").fit(counts, labels)
    again = paper(genes=["g0", "g1"], prior=fit.prior_).fit(counts, labels)
    assert fit.prior_.eta["a"] == pytest.approx(np.log(10) - 0.25, abs=0.3)
    np.testing.assert_allclose(again.predict_proba(counts), fit.predict_proba(counts), atol=0.03)
    with pytest.raises(tm.InputError, match="genes that the classifier does not use"):
        paper(prior="calibrated").fit(counts, labels)
