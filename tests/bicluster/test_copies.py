"""Identical rows count once, unless they could be chance."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score

import tallymc as tm
from tallymc.bicluster.model.likelihood import Likelihood
from tallymc.bicluster.preprocessing.encoding import encode
from tests.bicluster import exact, phylogenies

COPIED = exact.VARIED.iloc[[0, 1, 0, 2, 3, 3, 4, 0, 5]].reset_index(drop=True)
FIRSTS = [0, 1, 3, 4, 6, 8]


@pytest.mark.parametrize("seed", range(3))
def test_repeating_and_shuffling_an_alignments_rows_changes_no_draw(seed):
    table, rng = phylogenies.nested(40, 200, seed=seed)[0], np.random.default_rng(seed)
    rows = rng.permutation(np.arange(40).repeat(rng.choice([1, 2, 10], 40) if seed else 3))
    once, again = (
        tm.BiClustering(draws=100).fit(cells) for cells in (table, table.to_numpy()[rows])
    )
    assert adjusted_rand_score(once.labels_[rows], again.labels_) == 1
    for name, level in once.levels_.items():
        assert adjusted_rand_score(level.iloc[rows], again.levels_[name]) == 1
    np.testing.assert_allclose(*(fit.idata_["posterior"]["log_posterior"] for fit in (once, again)))


@pytest.mark.parametrize(("n_values", "n_sites"), [(3, 100), (4, 20), (4, 300)])
def test_twenty_noise_rows_twice_are_one_cluster(n_values, n_sites):
    noise = np.random.default_rng(0).integers(n_values, size=(20, n_sites))
    twice = np.tile(noise, (2, 1))
    assert tm.BiClustering(draws=0).fit(twice).n_clusters_ == 1
    assert tm.BiClustering(draws=0, copies="all").fit(twice).n_clusters_ > 1 or n_sites < 50


@pytest.mark.parametrize(("n_items", "fidelity"), [(4, 0.8), (16, 0.8), (40, 0.97)])
def test_people_who_answer_alike_all_count(n_items, fidelity):
    rng = np.random.default_rng(0)
    answers = rng.integers(2, size=(3, n_items))[np.arange(600) % 3]
    answers ^= rng.random(answers.shape) > fidelity
    assert pd.DataFrame(answers).duplicated().any()
    assert Likelihood(encode(answers)).counted.all()


def test_kpax3s_model_and_the_setting_count_every_row():
    table = np.tile(np.random.default_rng(0).integers(4, size=(5, 200)), (2, 1))
    settings = [{}, exact.KPAX3, {"copies": "all"}, exact.KPAX3 | {"copies": "once"}]
    counted = [Likelihood(encode(table), **each).counted.sum() for each in settings]
    assert counted == [5, 10, 10, 5]


@given(st.lists(st.text("ACG-", min_size=4, max_size=4), min_size=2, max_size=12), st.booleans())
def test_counts_are_those_of_the_rows_that_count(rows, absent):
    table = exact.table_of("AAAA", "CCCA", *rows)
    likelihood = Likelihood(encode(table), "absent" if absent else "marginalize", copies="once")
    labels = likelihood.original % 2
    members = (labels == np.arange(labels.max() + 1)[:, None]) & likelihood.counted
    expected = [members @ cells.astype(int) for cells in likelihood.binary(encode(table).codes)]
    np.testing.assert_array_equal(likelihood.count(labels), expected)


def test_a_fit_with_copies_has_the_posterior_of_the_distinct_rows(tmp_path):
    fit = tm.BiClustering(copies="once", draws=2_000).fit(COPIED)
    draws = fit.idata_["posterior"]["partition"].to_numpy()
    counts = exact.frequencies(draws[:, ::2, FIRSTS])
    assert exact.p_value(counts, exact.posterior(exact.VARIED)) > 1e-4
    assert (draws[..., 0] == draws[..., 7]).all()
    fit.save(tmp_path / "fit.nc")
    labels, logp = (
        np.array([0, 0, 0, 1, 2, 2, 1, 0, 2]),
        fit.model_.compile_logp(mode="FAST_COMPILE"),
    )
    expected = exact.log_prior(labels[FIRSTS]) + exact.log_likelihood(exact.VARIED, labels[FIRSTS])
    assert tm.load(tmp_path / "fit.nc").log_posterior(labels) == pytest.approx(expected)
    assert logp({"partition": labels}) == pytest.approx(expected)
    assert logp({"partition": np.arange(9)}) == -np.inf


def test_a_prior_that_is_not_told_of_the_copies_counts_them():
    with pm.Model() as model:
        partition = tm.EwensPitman("partition", 0, 4, n=9)
        tm.BiClusterLikelihood("table", partition, observed=COPIED, copies="once")
        options = {"compute_convergence_checks": False, "compile_kwargs": {"mode": "FAST_COMPILE"}}
        trace = pm.sample(1_500, tune=0, chains=1, quiet=True, random_seed=0, **options)
    position = [0, 1, 0, 2, 3, 3, 4, 0, 5]
    log_prior = [exact.log_prior(z[position], 0, 4) for z in exact.all_partitions(6)]
    scores = log_prior + exact.log_likelihoods(exact.VARIED)
    counts = exact.frequencies(trace["posterior"]["partition"].to_numpy()[..., FIRSTS])
    assert exact.p_value(counts, exact.softmax(scores)) > 1e-4
    assert exact.p_value(counts, exact.posterior(exact.VARIED, 0, 4)) < 1e-4
    with pytest.warns(tm.ConvergenceWarning):
        fit = tm.BiClustering.from_trace(trace.isel(draw=slice(20)), model)
    assert fit.log_posterior(exact.all_partitions(6)[9][position]) == pytest.approx(scores[9])
