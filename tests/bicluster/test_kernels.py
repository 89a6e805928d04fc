"""Each move against the enumerated posterior, and the kernels' arithmetic against the formulas."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.special import softmax

from tallymc.bicluster.model.likelihood import Likelihood
from tallymc.bicluster.model.partitions import ewens_pitman
from tallymc.bicluster.model.statuses import Property, Status, default_statuses
from tallymc.bicluster.preprocessing.encoding import encode
from tallymc.bicluster.steps.plans import with_differences
from tallymc.bicluster.steps.problem import prepare
from tests.bicluster import exact

NO_ROWS = np.zeros(0, np.int32)
MOVES = {
    "gibbs": {"n_pairs": 0, "n_blocks": 0},
    "merge_split": {"rows": NO_ROWS, "n_pairs": 8, "n_blocks": 0},
    "both": {"n_blocks": 0},
    "blocks": {"rows": NO_ROWS, "n_pairs": 1, "n_blocks": 8},
    "dozing_gibbs": {
        "rows": np.tile(np.arange(6, dtype=np.int32), 5),
        "companion": np.array([1, 2, 1, 5, 0, 4]),
        "alertness": np.array([0.1, 0.3, 0.2, 1, 0.05, 0.5]),
        "n_pairs": 0,
        "n_blocks": 0,
    },
}
RANGES = {"discount": (0.5, -0.25), "dirichlet_process": (0, 1), "at_most_three": (-1, 3)}
MODELS = {"default": {}, "kpax3": exact.KPAX3}
SIGNIFICANCE = 1e-4


def problem_of(table, prior=(0.5, -0.25), **model):
    likelihood = Likelihood(encode(table), **model)
    prior = ewens_pitman(len(table), *prior)
    return prepare(likelihood, prior, likelihood.gamma, np.random.default_rng(0))


def visits(problem, moves, draws, thin=4):
    plan = with_differences(problem.plan, exact.all_partitions(6)[[20, 90]])._replace(
        **MOVES[moves]
    )
    chain = problem.chain(np.zeros(6, int), np.random.default_rng(1))
    return exact.frequencies(chain.run(plan, draws, thin).partitions)


def check_invariance(moves, model, prior, table, draws):
    counts = visits(problem_of(table, RANGES[prior], **MODELS[model]), moves, draws)
    target = exact.posterior(table, *RANGES[prior], **MODELS[model])
    assert exact.p_value(counts, target) > SIGNIFICANCE
    wrong = exact.posterior(table, *RANGES[prior], **MODELS[model] | {"column_weight": 0.25})
    assert exact.p_value(counts, wrong) < SIGNIFICANCE


@pytest.mark.parametrize("moves", MOVES)
@pytest.mark.parametrize(
    ("model", "prior", "table"),
    [("default", "discount", exact.REPEATED), ("kpax3", "at_most_three", exact.VARIED)],
)
def test_moves_leave_the_posterior_invariant(moves, model, prior, table):
    check_invariance(moves, model, prior, table, 3_000)


@pytest.mark.slow
@pytest.mark.parametrize("moves", MOVES)
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    ("prior", "table"), [*((prior, exact.VARIED) for prior in RANGES), ("discount", exact.REPEATED)]
)
def test_moves_are_invariant_under_every_model_and_prior(moves, model, prior, table):
    check_invariance(moves, model, prior, table, 3_000)


@pytest.mark.slow
def test_merge_split_is_told_from_one_that_uses_omega_for_the_wrong_k():
    """Kpax3 scores a split with the old k's omega. A bias as small as its own must be caught."""
    table, partitions = exact.VARIED, exact.all_partitions(6)
    target = exact.posterior(table, **exact.KPAX3)
    shift = [
        exact.log_likelihood(table, z, omega_k=max(z.max(), 1), **exact.KPAX3)
        - exact.log_likelihood(table, z, **exact.KPAX3)
        for z in partitions
    ]
    biased = softmax(np.log(target) + np.clip(shift, -0.5, 0.5))
    biased = target + (biased - target) * 0.004 / (np.abs(biased - target).sum() / 2)
    counts = visits(problem_of(table, **exact.KPAX3), "merge_split", 600_000, thin=2)
    # The most powerful statistic for this one alternative, in standard errors from each side.
    ratio = np.log(biased / target)
    error = np.sqrt((target @ ratio**2 - (target @ ratio) ** 2) / counts.sum())
    assert abs((counts / counts.sum() - target) @ ratio) < 3 * error
    assert abs((counts / counts.sum() - biased) @ ratio) > 4 * error


CUSTOM = (
    Status("noise", 1, [Property(), Property(beta=(2, 3))]),
    Status(
        "three", 1, [Property(beta=(1, 20)), Property(omega=0.2), Property(beta=(9, 1))], {2: 5}
    ),
)


@given(
    rows=st.lists(st.text("ACG-", min_size=5, max_size=5), min_size=2, max_size=30),
    model=st.sampled_from(
        [{}, exact.KPAX3, {"statuses": CUSTOM}, {"statuses": default_statuses()[2:]}]
    ),
)
def test_the_running_score_is_exact_after_any_moves(rows, model):
    """This would also show an omega that lags behind k."""
    table = exact.table_of(*rows)
    assume(len(encode(table).column_site))
    problem = problem_of(table, (0.5, 3), **model)
    likelihood, prior = problem.packed.likelihood, ewens_pitman(len(rows), 0.5, 3)
    made = problem.chain(np.zeros(len(rows), int), np.random.default_rng(0)).run(problem.plan, 5)
    fresh = [
        prior.log_probability(z) + likelihood.log_likelihood(z, likelihood.gamma)
        for z in made.partitions
    ]
    np.testing.assert_allclose(made.log_posterior(likelihood.column_weight), fresh, atol=1e-9)


def test_gibbs_is_exact_when_it_drops_clusters_early():
    """A wide table has many chunks of columns, and columns that occur many times."""
    cells = np.random.default_rng(0).choice(list("ACGT-"), (6, 45), p=[0.5, 0.2, 0.1, 0.1, 0.1])
    table = exact.table_of(*map("".join, cells))
    problem = problem_of(table, column_weight=0.2)
    assert len(problem.packed.table.chunks) > 3
    counts = visits(problem, "gibbs", 3_000)
    assert exact.p_value(counts, exact.posterior(table, column_weight=0.2)) > SIGNIFICANCE


def test_gibbs_picks_the_right_cluster_when_log_weights_are_thousands_apart():
    table = exact.table_of(*[letter * 3_000 for letter in "AAAACCCCGGGG"])
    problem, truth = problem_of(table, **exact.KPAX3), np.arange(12) // 4
    start = np.where(np.arange(12) == 5, 2, truth)
    assert problem.score(truth) - problem.score(start) > 2_000
    chain = problem.chain(start, np.random.default_rng(0))
    made = chain.run(problem.plan._replace(n_pairs=0, n_blocks=0), 20)
    assert (made.partitions[-1] == truth).all()


def test_counts_beyond_the_table_of_factorials_are_computed():
    problem = problem_of(exact.VARIED)
    short = problem.target._replace(log_rising=problem.target.log_rising[:, :2].copy())
    labels = np.array([0, 0, 0, 0, 1, 1])
    chain = problem.chain(labels, np.random.default_rng(0))
    chain.target = short
    score = chain.run(problem.plan, thin=0).log_terms[0, 1] / 2
    assert score == pytest.approx(exact.log_likelihood(exact.VARIED, labels), abs=1e-10)


def test_the_state_grows_with_the_number_of_clusters():
    rows = np.random.default_rng(0).choice(list("AC"), (120, 2))
    problem = problem_of(rows, (0, 1e6))
    made = problem.chain(np.zeros(120, int), np.random.default_rng(0)).run(problem.plan, 12)
    assert made.partitions[-1].max() > 110
