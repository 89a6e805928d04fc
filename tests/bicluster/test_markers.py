import numpy as np
import pandas as pd
import pytest

import tallymc as tm
from tallymc.bicluster.posterior.markers import excess_probability


def test_the_probability_of_an_excess_is_that_of_beta_draws():
    shapes = np.array([[1.5, 0.5, 3.5, 60], [40, 9, 30, 70], [90, 30, 0.5, 2.5], [3, 1, 1, 3]]).T
    a, b, c, d = shapes[:, :, None]
    rng, size = np.random.default_rng(0), (4, 200_000)
    drawn = (rng.beta(a, b, size) - rng.beta(c, d, size) > 0.5).mean(axis=1)
    assert ((drawn > 0.3) & (drawn < 0.9)).all()
    np.testing.assert_allclose(excess_probability(*shapes), drawn, atol=0.01)


@pytest.mark.parametrize("level", ["level_1", "level_2"])
def test_plain_markers_are_listed_best_first_and_common_values_are_not(clades, clades_fit, level):
    has, names = pd.get_dummies(clades[0], prefix_sep=""), clades_fit.levels_[level]
    listed = clades_fit.characteristic_values(level=level)
    for name in names.unique():
        own = listed[listed["cluster"] == name].set_index("marker")
        inside, outside = has[names == name].mean(), has[names != name].mean()
        plain = set(has.columns[(inside >= 0.85) & (outside < 0.1)])
        assert plain
        assert plain <= set(own.index)
        np.testing.assert_allclose(own["frequency"], inside[own.index])
        np.testing.assert_allclose(own["frequency_elsewhere"], outside[own.index])
        assert own.index[0] in plain
    assert listed["frequency_elsewhere"].max() < 0.5


def test_one_cluster_has_no_characteristic_values():
    fit = tm.BiClustering(draws=0).fit(np.eye(3, dtype=int)[[0, 0, 0, 1]])
    assert fit.n_clusters_ == 1
    assert fit.characteristic_values().empty


def test_answer_probabilities_recover_those_of_simulated_classes():
    rng = np.random.default_rng(0)
    truth = np.array([rng.uniform(0.75, 0.95, 12), rng.uniform(0.05, 0.25, 12)])
    classes = np.repeat([0, 1], [400, 250])
    answers = np.where(rng.random((650, 12)) < truth[classes], "yes", "no")
    found = tm.BiClustering(draws=50).fit(answers).answer_probabilities()
    np.testing.assert_allclose(found.groupby("site").sum(), 1)
    # Three standard errors in the smaller class.
    np.testing.assert_allclose(found.xs("yes", level="value")[[0, 1]].T, truth, atol=0.08)


def test_a_level_given_as_the_threshold_is_explained(clades_fit):
    with pytest.raises(tm.InputError, match="level="):
        clades_fit.characteristic_values("level_1")


def test_markers_are_named_by_the_reference_and_translated_in_the_cluster_s_codon(tmp_path):
    # Both bases of the third codon change, from Lys to Gly; each alone would give Glu or Arg.
    reference, variant = "ATGGCCAAACTTGACTTTCCATAA", "ATGGCGGGACTCGATTTCCCGTAA"
    tails = ["A" * i + "C" + "A" * (11 - i) for i in range(12)]
    records = [f">s{i}\n{(reference, variant)[i > 6]}{tail}\n" for i, tail in enumerate(tails)]
    (tmp_path / "a.fasta").write_text("".join(records))
    (tmp_path / "a.gff3").write_text("s0\t.\tCDS\t1\t24\t.\t+\t0\tName=G\n")
    table = tm.read_alignment(tmp_path / "a.fasta", reference="s0", annotation=tmp_path / "a.gff3")
    tm.BiClustering(draws=0).fit(table[:-1]).update(table).save(tmp_path / "fit.nc")
    named = tm.load(tmp_path / "fit.nc").characteristic_values().set_index(["cluster", "site"])
    assert named.loc[(1, 7), ["marker", "protein_marker"]].tolist() == ["A7G", "G:K3G"]
    assert named.loc[(1, 6), ["marker", "protein_marker"]].tolist() == ["C6G", "G:2A"]
    assert named.loc[(0, 7), ["marker", "protein_marker"]].tolist() == ["7A", "G:3K"]
