import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tallymc as tm
from tallymc.classifier.preprocessing.depth import DepthRule

METHODS = ["upper_quartile", "median_ratio", "tmm", "total"]
NAMES = np.array([f"s{i}" for i in range(8)])


def table(seed, level=200.0):
    rng = np.random.default_rng(seed)
    depth = np.exp(rng.normal(0, 0.6, 8))
    profile = level * np.exp(rng.normal(size=600))
    return rng.poisson(np.outer(depth, profile)), depth / np.exp(np.log(depth).mean())


@pytest.mark.parametrize("method", METHODS)
@given(seed=st.integers(0, 1000))
def test_rules_recover_depth_and_treat_each_sample_alone(method, seed):
    counts, truth = table(seed)
    rule, depth = DepthRule.learn(method, counts, NAMES)
    np.testing.assert_allclose(depth, truth, rtol=0.1)
    assert np.log(depth).mean() == pytest.approx(0, abs=1e-12)
    assert rule.apply(counts[3:4], NAMES[3:4]) == depth[3]


@pytest.mark.parametrize(("method", "robust"), [(method, method != "total") for method in METHODS])
def test_one_dominant_gene_moves_only_the_total(method, robust):
    counts, _ = table(0)
    rule, depth = DepthRule.learn(method, counts, NAMES)
    counts[:, 0] += counts.sum(axis=1)
    assert np.allclose(rule.apply(counts, NAMES), depth, rtol=0.02) == robust


def test_the_upper_quartile_follows_depth_where_deeper_samples_detect_more_genes():
    rng = np.random.default_rng(0)
    truth = np.geomspace(0.1, 10, 8)
    counts = rng.poisson(np.outer(truth, rng.lognormal(0, 4, 5000)))
    _, depth = DepthRule.learn("upper_quartile", counts, NAMES)
    np.testing.assert_allclose(depth, truth, rtol=0.15)
    of_non_zero = [np.quantile(row[row > 0], 0.75) for row in counts]
    assert of_non_zero[-1] / of_non_zero[0] < 20  # The true ratio is 100.


@pytest.mark.parametrize("method", METHODS)
def test_a_sparse_table_has_positive_depths(method):
    counts, _ = table(0, level=0.05)
    assert (counts == 0).any(axis=0).all()
    assert (np.quantile(counts, 0.75, axis=1) == 0).any()
    _, depth = DepthRule.learn(method, counts, NAMES)
    assert (np.isfinite(depth) & (depth > 0)).all()


@pytest.mark.parametrize("method", METHODS)
def test_an_empty_sample_is_named(method):
    counts, _ = table(0)
    counts[5] = 0
    with pytest.raises(tm.InputError, match="'s5' has no counts"):
        DepthRule.learn(method, counts, NAMES)


def test_depth_is_not_estimated_from_a_few_genes():
    with pytest.raises(tm.InputError, match=r'depth_column.*normalization="none"'):
        DepthRule.learn("total", table(0)[0][:, :49], NAMES)
