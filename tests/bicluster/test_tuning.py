"""What a warm-up learns, and what a budget allows."""

import numpy as np

import tallymc as tm
from tallymc.bicluster.steps import budget, running
from tallymc.bicluster.steps.diagnostics import negligible
from tallymc.bicluster.steps.lone_chain import LoneTuner
from tallymc.bicluster.steps.plans import tuned
from tests.bicluster import exact
from tests.bicluster.test_kernels import SIGNIFICANCE, problem_of


def test_effort_goes_to_the_rows_and_blocks_in_doubt(planted):
    first = problem_of(planted.table).plan
    seen = np.tile(planted.labels.to_numpy(), (200, 1))
    seen[::2, 7] = (seen[0, 7] + 1) % 3
    promising = np.arange(len(first.nodes)) == 5
    plan = tuned(first, first, promising, seen, seen[:1], exploring=False)
    assert np.flatnonzero(plan.alertness > 0.05).tolist() == [7]
    assert (plan.companion != np.arange(90)).all()
    assert plan.n_blocks < first.n_blocks / 3
    often = plan.nodes[np.diff(plan.node_cdf, prepend=0).argmax()]
    rows = [p.orders[at, a:b] for p, (at, a, b) in ((plan, often), (first, first.nodes[5]))]
    np.testing.assert_array_equal(*rows)


def test_a_plan_tuned_on_misleading_draws_is_still_exact():
    problem, wrong = problem_of(exact.REPEATED), np.tile([0, 1, 0, 1, 0, 1], (20, 1))
    first = problem.plan
    plan = tuned(first, first, np.arange(len(first.nodes)) < 2, wrong, wrong[:1], exploring=False)
    made = problem.chain(wrong[0], np.random.default_rng(0)).run(plan, 2_000, thin=20)
    counts = exact.frequencies(made.partitions)
    assert exact.p_value(counts, exact.posterior(exact.REPEATED)) > SIGNIFICANCE
    assert exact.p_value(counts, exact.posterior(exact.REPEATED, column_weight=0.25)) < SIGNIFICANCE


def test_a_lone_chains_plan_is_fixed_once_tuning_ends(planted):
    tuner = LoneTuner(problem_of(planted.table), np.zeros(90, int), 40, np.random.default_rng(0))
    plans = []
    for _ in range(100):
        tuner.see(planted.labels.to_numpy())
        plans.append(tuner.plan)
    assert plans[38] is not plans[39]
    assert all(plan is plans[39] for plan in plans[40:])


def test_a_low_mode_is_negligible_only_if_it_is_narrow_too():
    partitions = np.zeros((3, 40, 100), np.int8)
    partitions[2] = np.random.default_rng(0).integers(2, size=(40, 100))
    log_posterior = np.repeat([[0.0], [-30.0], [-30.0]], 40, axis=1)
    assert negligible(partitions, log_posterior).tolist() == [False, True, False]


def test_the_default_budget_buys_fewer_sweeps_among_more_clusters(monkeypatch):
    monkeypatch.setattr(budget, "CHAIN_SECONDS", 0.001)
    monkeypatch.setattr(budget, "FEWEST_SWEEPS", 1)
    table, made = tm.planted_clusters(60, 30, 2, random_state=0).table, []
    for concentration in (1, 1e6):
        problem = problem_of(table, (0, concentration))
        run = running.sample(
            problem, problem.starts_apart(2), 10**4, None, 1, np.random.default_rng(0)
        )
        assert run.ending == "budget"
        made.append(run.sweeps)
    assert made[0] > 2 * made[1]
