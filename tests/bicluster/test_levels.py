from itertools import combinations, pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.metrics import adjusted_rand_score

import tallymc as tm
from tallymc.bicluster.posterior import hierarchy, subclusters
from tallymc.bicluster.posterior.levels import name_clusters
from tallymc.bicluster.posterior.variants import Variants
from tallymc.bicluster.preprocessing.encoding import MISSING, encode
from tests.bicluster import phylogenies

CELLS = arrays(
    object, st.tuples(st.integers(2, 12), st.just(5)), elements=st.sampled_from(["", *"aabc"])
)


def check_levels(fit):
    """What holds of every fit's levels."""
    levels, clusters = fit.levels_, fit.cluster_table()
    assert 1 <= levels.shape[1] <= 5
    assert adjusted_rand_score(levels[fit.labels_level_], fit.labels_) == 1
    assert clusters["label"][levels[fit.labels_level_]].tolist() == fit.labels_.tolist()
    for coarse, fine in pairwise(levels):
        assert levels[fine].str.rpartition(".")[0].tolist() == levels[coarse].tolist()
    assert clusters["rows"].to_dict() == levels.melt()["value"].value_counts().to_dict()
    assert clusters["support"].between(0, 1).all()


@given(CELLS, CELLS)
@settings(deadline=None, derandomize=True, max_examples=60)
def test_sparse_counts_and_distances_are_those_of_the_cells(cells, new):
    encoding = encode(np.vstack([cells, [*"aaaaa"], [*"baaaa"]]))
    codes, variants = encoding.codes, Variants.of(encoding)
    other = encoding.recode(np.where(new == "c", "unseen", new))[0]
    differing, compared = Variants.of(encoding, other).compare(variants)
    both = (other[:, None] != MISSING) & (codes != MISSING)
    np.testing.assert_array_equal(compared, both.sum(axis=2))
    np.testing.assert_array_equal(differing, (both & (other[:, None] != codes)).sum(axis=2))

    groups, at_columns = np.arange(len(codes)) % 2, codes[:, encoding.column_site]
    for group, (having, seen) in enumerate(zip(*variants.count(groups), strict=True)):
        own = at_columns[groups == group]
        np.testing.assert_array_equal(having, (own == encoding.column_value).sum(axis=0))
        np.testing.assert_array_equal(seen, (own != MISSING).sum(axis=0))


@given(CELLS)
@settings(deadline=None, derandomize=True, max_examples=8)
def test_any_table_gets_sound_levels_and_answers(cells):
    table = np.vstack([cells, [*"aaaaa"], [*"baaaa"]])
    fit = tm.BiClustering(draws=0).fit(table)
    check_levels(fit)
    assert (fit.characteristic_values()["frequency_elsewhere"] < 0.5).all()
    assert (fit.predict_table(table)["differences"] == 0).all()


def test_nested_clades_are_the_levels(clades, clades_fit):
    check_levels(clades_fit)
    found = [adjusted_rand_score(clades[1][d], clades_fit.levels_.iloc[:, d]) for d in (0, 1)]
    assert (found, clades_fit.levels_.shape[1]) == ([1, 1], 2)
    assert clades_fit.cluster_table()[["support", "probability"]].min(axis=None) > 0.9


@pytest.mark.parametrize("depth", [0, 1])
def test_the_other_level_is_found_from_either(clades, depth):
    table, truth = clades
    cuts, best = hierarchy.choose_levels(Variants.of(encode(table)), truth[depth].to_numpy())
    assert best == depth
    assert adjusted_rand_score(cuts[0].labels, truth[0]) == 1
    assert adjusted_rand_score(cuts[-1].labels, truth[1]) == 1


def test_rows_beyond_the_landmarks_follow_their_piece(clades, monkeypatch):
    monkeypatch.setattr(subclusters, "MOST_LANDMARKS", 50)
    pieces = subclusters.part(Variants.of(encode(clades[0])), np.arange(108))
    assert adjusted_rand_score(pieces, clades[1][1]) == 1


def test_the_evidence_for_a_piece_averages_at_most_its_prior_under_no_structure():
    # Every placing of two carriers at one site and three at another, for the first three of 7 rows.
    placings = [[np.isin(range(7), at) for at in combinations(range(7), m)] for m in (2, 3)]
    seen, piece = np.ones((7, 2), bool), (np.array([0]), np.array([3]))
    factors = [
        np.exp(subclusters._log_evidence(np.array([one, other]).T, seen, *piece)[0]) * 35 * 24
        for one in placings[0]
        for other in placings[1]
    ]
    assert 0.6 < np.mean(factors) <= 1 < 10 < max(factors)


@pytest.mark.parametrize("skew", [0.1, 5])
def test_noise_has_one_cluster_at_every_level(skew):
    rng = np.random.default_rng(0)
    edges = rng.dirichlet(np.full(4, skew), 60).cumsum(axis=1)[:, :-1]
    fit = tm.BiClustering(draws=0).fit((rng.random((80, 60, 1)) > edges).sum(axis=2))
    assert fit.levels_.nunique().tolist() == [1]


@pytest.mark.parametrize("k", [2, 3, 5, 8])
def test_flat_clusters_have_one_level(k):
    fit = tm.BiClustering(draws=0).fit(tm.planted_clusters(20 * k, 60, k, random_state=k).table)
    assert fit.levels_.nunique().tolist() == [k]


def test_an_arbitrary_group_has_little_support(clades):
    table, truth = clades
    fine = truth[1].to_numpy()
    support = hierarchy.bootstrap_support(Variants.of(encode(table)), [fine % 3, fine])
    assert support[0].max() < 0.5 < 0.95 < support[1].min()


def test_names_survive_a_spreadsheet():
    names = name_clusters([""] * 400, [None] * 400, set())
    assert (names[:2], names[26], len(set(names))) == (["A", "B"], "AA", 400)
    assert "NA" not in names


def test_levels_are_saved(clades_fit, tmp_path):
    clades_fit.save(tmp_path / "fit.nc")
    again = tm.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(again.levels_, clades_fit.levels_)
    pd.testing.assert_frame_equal(again.cluster_table(), clades_fit.cluster_table())


@pytest.mark.parametrize("version", [1, 2])
def test_a_fit_of_an_earlier_format_gets_levels(version):
    fit = tm.load(Path(__file__).parents[1] / "saved" / f"format-{version}" / "biclustering.nc")
    check_levels(fit)
    assert fit.levels_["level_1"].nunique() == 2


def test_an_unknown_level_is_named(clades_fit):
    with pytest.raises(tm.InputError, match="'level_1', 'level_2', not 'level_3'"):
        clades_fit.characteristic_values(level="level_3")


def test_genotypes_of_unequal_size_are_one_of_the_levels():
    best, flat = [], []
    for seed in range(6, 10):
        table, truth = phylogenies.genotypes(120, 600, 6, seed)
        fit = tm.BiClustering(draws=0).fit(table)
        check_levels(fit)
        best.append(max(adjusted_rand_score(truth, level) for _, level in fit.levels_.items()))
        flat.append(adjusted_rand_score(truth, fit.labels_))
    assert np.mean(best) > max(0.9, np.mean(flat))


def test_repeating_rows_changes_no_level():
    table = phylogenies.genotypes(60, 400, 4, seed=1)[0]
    repeats = np.random.default_rng(0).choice([1, 1, 2, 9], len(table))
    repeated = table.loc[table.index.repeat(repeats)].reset_index(drop=True)
    once, again = (tm.BiClustering(draws=0).fit(rows) for rows in (table, repeated))
    check_levels(again)
    assert once.levels_.shape[1] == again.levels_.shape[1] > 2
    for level, names in once.levels_.items():
        assert adjusted_rand_score(names.repeat(repeats), again.levels_[level]) == 1
    assert sorted(once.cluster_table()["support"]) == pytest.approx(
        sorted(again.cluster_table()["support"])
    )
