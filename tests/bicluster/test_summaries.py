"""Functions of the trace against sums over all partitions of six rows."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp, softmax

import tallymc as tm
from tallymc.bicluster.model.statuses import default_statuses
from tallymc.bicluster.posterior.scoring import pointwise_score, same_data
from tallymc.bicluster.simulate import planted_clusters
from tests.bicluster import exact

PARTITIONS = exact.all_partitions(6)
TOGETHER = PARTITIONS[:, :, None] == PARTITIONS[:, None]
# Four standard errors of a probability, from 10,000 nearly independent draws.
TOLERANCE = 0.02


@pytest.fixture(scope="module")
def probability():
    return exact.posterior(exact.VARIED)


def test_cluster_count_and_coclustering(small_fit, probability):
    p_k = np.bincount(PARTITIONS.max(axis=1), probability)
    np.testing.assert_allclose(small_fit.cluster_count(), p_k, atol=TOLERANCE)
    together = np.tensordot(probability, TOGETHER, 1)
    np.testing.assert_allclose(small_fit.coclustering(), together, atol=TOLERANCE)
    assert small_fit.coclustering(["r4", "r1"]).iloc[0, 1] == small_fit.coclustering().iloc[4, 1]


def test_column_and_site_status(small_fit, probability):
    log_gamma = np.log([[0.6], [0.35], [0.05]])
    given = np.array(
        [softmax(log_gamma + exact.status_evidence(exact.VARIED, z), 0) for z in PARTITIONS]
    )
    np.testing.assert_allclose(
        small_fit.column_status().T, np.tensordot(probability, given, 1), atol=0.005
    )
    all_noise = probability @ (given[:, 0, 0] * given[:, 0, 1])
    assert small_fit.site_status().loc[1, "noise"] == pytest.approx(all_noise, abs=0.005)
    np.testing.assert_allclose(small_fit.site_status().sum(axis=1), 1)


def test_draws_of_the_classes_have_the_status_probabilities(small_fit):
    classes = small_fit.draw_classes(600, random_state=0)
    share = [(classes["status"] == status).mean("draw") for status in range(3)]
    np.testing.assert_allclose(share, small_fit.column_status().T, atol=4 * 0.5 / 600**0.5)
    assert ((classes["property"] >= 0).sum("cluster") == classes["partition"].max("row") + 1).all()


def test_point_estimates_have_the_least_expected_loss():
    table = exact.table_of("AAAAAC", "AAAAAA", "AAACCA", "CCCCCC", "CCCCCA", "CCGGCA")
    fit = tm.BiClustering(column_weight=2, random_state=0).fit(table)
    share = exact.frequencies(fit.idata_["posterior"]["partition"].to_numpy()) / 2_000
    together = fit.coclustering().to_numpy()

    def binder(z):
        return np.abs((z[:, None] == z) - together).sum()

    def log_sizes(same):
        return np.log(same.sum(axis=-1)).mean(axis=-1)

    def variation(z):
        same = z[:, None] == z
        return share @ (log_sizes(same) + log_sizes(TOGETHER) - 2 * log_sizes(same & TOGETHER))

    for name, loss in (("binder", binder), ("vi", variation)):
        assert loss(fit.point_estimate(name)) == pytest.approx(min(map(loss, PARTITIONS)))


def test_planted_clusters_and_markers_are_recovered(planted, planted_fit):
    assert planted_fit.converged_
    pairs = set(zip(planted.labels, planted_fit.labels_, strict=True))
    assert len(pairs) == planted_fit.n_clusters_ == 3
    found = planted_fit.characteristic_values().query("frequency_elsewhere < 0.25")
    truth = planted.characteristic.assign(
        cluster=planted.characteristic["cluster"].map(dict(pairs))
    )
    assert set(found[truth.columns].itertuples(index=False)) == set(truth.itertuples(index=False))
    strong = planted_fit.site_table().query("status == 'strong'").index
    assert set(truth["site"]) <= set(strong)


def test_new_rows_join_their_cluster_or_open_one(planted, planted_fit):
    new = planted.table.iloc[:8].astype(object)
    new.iloc[6], new.iloc[7] = None, "never seen"
    probability = planted_fit.predict_proba(new.iloc[:, ::-1])
    np.testing.assert_allclose(probability.sum(axis=1), 1)
    assert planted_fit.predict(new)[[0, 1, 2, 3, 4, 5, 7]].tolist() == [
        *planted_fit.labels_[:6],
        -1,
    ]
    sizes = np.bincount(planted_fit.labels_)
    np.testing.assert_allclose(probability.iloc[6, :3], sizes / sizes.sum(), atol=0.02)
    pd.testing.assert_frame_equal(planted_fit.predict_proba(new.iloc[[3]]), probability.iloc[[3]])


def test_a_new_row_is_weighed_as_by_a_gibbs_move():
    """Without the noise status, whose prior depends on the table, the two agree exactly."""
    statuses = default_statuses()[1:]
    table = exact.table_of("AAAA", "AAAC", "AAAA", "CCCC", "CCC-", "CCCA", "ACA-")
    fit = tm.BiClustering(statuses=statuses, column_weight=2, draws=0).fit(table[:-1])
    whole = tm.BiClustering(statuses=statuses, column_weight=2, draws=0).fit(table)
    scores = [whole.log_posterior([*fit.labels_, c]) for c in range(fit.n_clusters_ + 1)]
    np.testing.assert_allclose(fit.predict_proba(table[-1:]).iloc[0], softmax(scores))


@pytest.mark.slow
def test_the_held_out_score_is_that_of_refitting_without_the_row():
    table = exact.table_of("AAC", "AAC", "ACA", "CCA", "CCA", "C-C")
    gamma = (1e-300, 0.5, 0.5)
    model = {"statuses": default_statuses(gamma), "column_weight": 1}
    fit = tm.BiClustering(**model, draws=2_500, random_state=0).fit(table)

    def refitted(row):
        """Sum over the other rows' partitions, with the row placed last."""
        ordered, total = pd.concat([table.drop(row), table.loc[[row]]]), []
        for others, weight in zip(
            exact.all_partitions(5),
            exact.posterior(ordered[:5], column_weight=1, gamma=gamma),
            strict=True,
        ):
            for cluster in range(others.max() + 2):
                labels = np.append(others, cluster)
                term = np.log(weight) + exact.log_prior(labels) - exact.log_prior(others)
                for site, value in ordered.iloc[-1].dropna().items():
                    rates = {}
                    for candidate in "AC":
                        cells = ordered[[site]].copy()
                        cells.iloc[-1] = candidate
                        column = exact.status_evidence(cells, labels)[1:, "AC".index(candidate)]
                        cells.iloc[-1] = None
                        without = exact.status_evidence(cells, labels)[1:, "AC".index(candidate)]
                        rates[candidate] = np.exp(logsumexp(column) - logsumexp(without))
                    term += np.log(rates[value] / sum(rates.values()))
                total.append(term)
        return logsumexp(total)

    np.testing.assert_allclose(
        pointwise_score(fit)[[2, 5]], [refitted("r2"), refitted("r5")], atol=0.02
    )


def test_the_held_out_score_prefers_the_model_that_can_cluster(planted, planted_fit, small_fit):
    lumped = tm.BiClustering(discount=-1, concentration=1, draws=60, random_state=0).fit(
        planted.table
    )
    assert pointwise_score(planted_fit).sum() > pointwise_score(lumped).sum() + 200
    assert same_data(planted_fit, lumped)
    assert not same_data(planted_fit, small_fit)


def test_simulated_markers_follow_their_fidelity():
    planted = planted_clusters(2_000, 10, 2, markers=1, fidelity=0.8, random_state=0)
    cluster, site, value = planted.characteristic.iloc[0]
    follows = (planted.table[site] == value) == (planted.labels == cluster)
    assert follows.mean() == pytest.approx(0.8, abs=0.035)
