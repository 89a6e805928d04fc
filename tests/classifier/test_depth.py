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


def tie_free_tables():
    """The tables of this recipe, which gave the numbers below in edgeR 3.40.2 and DESeq2 1.38.3.

    dense <- outer(1:400, 1:6, function(g, s)
        (g * g * s + 977 * g + 131 * s * s * g) %% (1009 * s + 37 * g) + 1)
    padded <- rbind(dense, matrix(0, 1100, 6))
    sparse <- dense * outer(1:400, 1:6, function(g, s) (g + s) %% 5 > 0)
    depths <- list(
        calcNormFactors(padded) * colSums(padded), calcNormFactors(sparse) * colSums(sparse),
        estimateSizeFactorsForMatrix(padded),
        estimateSizeFactorsForMatrix(sparse, type = "poscounts"))
    lapply(depths, function(depth) depth / exp(mean(log(depth))))
    """
    s, g = np.ogrid[1:7, 1:401]
    dense = (g * g * s + 977 * g + 131 * s * s * g) % (1009 * s + 37 * g) + 1
    return {"padded": np.pad(dense, [(0, 0), (0, 1100)]), "sparse": dense * ((g + s) % 5 > 0)}


FROM_R = {
    ("tmm", "padded"): [0.719717, 0.875272, 0.978740, 1.040339, 1.185939, 1.314590],
    ("tmm", "sparse"): [0.743271, 0.818006, 0.968529, 1.079735, 1.181593, 1.331064],
    ("median_ratio", "padded"): [0.712706, 0.894865, 0.953320, 1.078540, 1.177892, 1.294648],
    ("median_ratio", "sparse"): [0.604989, 0.937968, 1.070674, 1.121269, 1.211025, 1.212117],
}


@pytest.mark.parametrize(("method", "name"), FROM_R)
def test_depths_are_those_of_edger_and_deseq2(method, name):
    _, depth = DepthRule.learn(method, tie_free_tables()[name], NAMES[:6])
    np.testing.assert_allclose(depth, FROM_R[method, name], atol=1e-6)


def test_genes_that_no_sample_has_do_not_move_tmm():
    counts, _ = table(1)
    depths = [DepthRule.learn("tmm", np.pad(counts, [(0, 0), (0, n)]), NAMES)[1] for n in (0, 3000)]
    np.testing.assert_array_equal(*depths)
