"""What a warm-up learns, and what a budget allows."""

import numpy as np

import tallymc as tm
from tallymc.bicluster.steps import tuning
from tallymc.bicluster.steps.search import Search
from tests.bicluster import exact
from tests.bicluster.test_kernels import SIGNIFICANCE, landscape_of


def tuner_of(table, prior=(), **settings):
    search = Search(landscape_of(table, prior), np.random.default_rng(0))
    search.run()
    return tuning.Tuner(search, [], 2, threads=1, **settings)


def test_effort_goes_to_the_rows_in_doubt():
    table = tm.planted_clusters(300, 80, 3, markers=8, random_state=0).table.astype(object)
    table.iloc[7] = None
    tuner = tuner_of(table)
    tuner.warm_up()
    plan = tuner.chains[0].plan
    assert plan.visit_rate[7] == 1
    assert 0 < plan.visit_rate.min() <= np.median(plan.visit_rate) < 0.05
    assert (plan.partner != np.arange(300)).all()
    assert all(chain.plan is plan and not len(chain.memory) for chain in tuner.chains)


def test_a_plan_tuned_on_misleading_draws_is_still_exact():
    tuner, wrong = tuner_of(exact.REPEATED), np.tile([0, 1, 0, 1, 0, 1], (2, 100, 1))
    tuner.warm_up({"partition": wrong, "log_posterior": np.zeros((2, 100))})
    counts = exact.frequencies(tuner.chains[0](4_000, 3)["partition"])
    assert exact.p_value(counts, exact.posterior(exact.REPEATED)) > SIGNIFICANCE
    assert exact.p_value(counts, exact.posterior(exact.REPEATED, column_weight=0.25)) < SIGNIFICANCE


def test_a_low_mode_is_negligible_only_if_it_is_narrow_too():
    partitions = np.zeros((3, 40, 100), np.int8)
    partitions[2] = np.random.default_rng(0).integers(2, size=(40, 100))
    log_posterior = np.repeat([[0.0], [-30.0], [-30.0]], 40, axis=1)
    assert tuning.negligible(partitions, log_posterior).tolist() == [False, True, False]


def test_the_default_budget_buys_fewer_sweeps_among_more_clusters(monkeypatch):
    monkeypatch.setattr(tuning, "CHAIN_SECONDS", 1)
    table, budgets = tm.planted_clusters(60, 30, 2, random_state=0).table, []
    for concentration in (1, 300):
        tuner = tuner_of(table, (0, concentration))
        tuner.warm_up()
        budgets.append(tuner.driver.max_sweeps)
    assert budgets[0] > 2 * budgets[1]
