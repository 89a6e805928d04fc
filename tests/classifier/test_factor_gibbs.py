"""The compiled sweep against the prior that it should preserve."""

from dataclasses import replace

import numpy as np
import pytest

from tallymc.classifier.preprocessing.empirical_bayes import learn
from tallymc.classifier.preprocessing.variational import Moments
from tallymc.classifier.steps.factor_gibbs import gibbs
from tallymc.classifier.steps.factor_state import FactorState, FactorTarget, FactorWork
from tests.factor_tables import small_table

GENES = 6000


def many_genes():
    """Regressions with every kind of coefficient, and priors that differ from gene to gene."""
    data, learnt = learn(small_table(genes=40, classes=3, per_class=4, covariates=1), "all")
    model = learnt.regressions(data).with_genes(np.zeros(GENES, int))
    spread = np.random.default_rng(1).uniform(0.7, 1.4, GENES)
    components = np.geomspace(0.01, 9, model.mixture_weights.shape[1])
    relative = np.r_[1, np.geomspace(6, 0.5, len(model.relative_variance) - 1)]
    return replace(
        model,
        prior_mean=np.r_[-1, 0.3, np.zeros(len(model.design) - 2)][:, None] * spread,
        mixture_variances=components[None, :, None] * spread,
        mixture_weights=np.full(model.mixture_weights.shape, 1 / len(components)),
        relative_variance=np.outer(relative, spread),
        variance_scale=0.2 * spread,
        variance_dof=5 * spread,
    )


def draw_from_prior(model, rng):
    variance = model.variance_dof * model.variance_scale / rng.chisquare(model.variance_dof)
    chosen = rng.integers(model.mixture_weights.shape[1], size=(2, GENES))
    relative = np.vstack(
        [model.mixture_variances[0, chosen, np.arange(GENES)], model.relative_variance]
    )
    coefficients = rng.normal(0, np.sqrt(np.vstack([model.baseline_variance, relative * variance])))
    mean = model.prior_log_rate + model.design.T @ coefficients
    return FactorState(rng.normal(mean, np.sqrt(variance)), coefficients, variance)


def drift(change_prior, latent_share=1.0, moves_variance=True):
    """The largest shift, in standard errors, of chains that start from the true parameters.

    Such a start is an exact posterior draw, so a right kernel leaves every average where it was.
    """
    rng, model = np.random.default_rng(0), many_genes()
    state = draw_from_prior(model, rng)
    model = replace(model, counts=rng.poisson(np.exp(np.minimum(state.log_rate, 40))).astype(float))
    # The proposals may depend on the counts, but not on the start.
    guess = np.zeros_like(state.coefficients)
    guess[0] = np.log(model.counts.mean(axis=0) + 0.05)
    target = FactorTarget.of(
        change_prior(model), Moments(guess, guess * 0 + 1, model.variance_scale)
    )
    assert len(target.proposals.slide) > 0
    proposals = target.proposals._replace(latent_share=latent_share)
    target = target._replace(proposals=proposals, moves_variance=moves_variance)

    def summaries():
        standardised = state.coefficients / np.sqrt(state.variance)
        residual = FactorWork.at(target, state).residual
        rows = [state.coefficients, np.log(standardised**2), state.log_rate]
        return np.vstack([*rows, residual**2 / state.variance, np.log(state.variance)])

    before, work = summaries(), FactorWork.at(target, state)
    stored = state.coefficients[None].copy(), state.variance[None].copy()
    gibbs(rng, target, state, work, 60, *stored)
    np.testing.assert_allclose(work.residual, FactorWork.at(target, state).residual, atol=1e-8)
    np.testing.assert_allclose(work.rate, np.exp(state.log_rate), rtol=1e-8)
    change = summaries() - before
    assert change[-1].any() == moves_variance
    change = change if moves_variance else change[:-1]
    return np.max(abs(change.mean(axis=1)) / change.std(axis=1)) * np.sqrt(GENES)


@pytest.mark.parametrize(
    "options",
    [{}, {"latent_share": 0.3}, {"moves_variance": False}],
    ids=["low counts", "pinned log rates", "given variances"],
)
def test_the_sweep_preserves_the_joint_distribution(options):
    assert drift(lambda model: model, **options) < 4


@pytest.mark.parametrize("name", ["variance_scale", "mixture_variances", "relative_variance"])
def test_a_wrong_prior_would_be_noticed(name):
    assert drift(lambda model: replace(model, **{name: 1.6 * getattr(model, name)})) > 4
