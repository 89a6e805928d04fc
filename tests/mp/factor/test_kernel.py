"""The compiled sweep against the prior that it should preserve, and against NUTS."""

from dataclasses import replace

import numpy as np
import pytest

from tallymc.mp.factor.kernel import gibbs
from tallymc.mp.factor.learning import learn
from tallymc.mp.factor.prior import BASELINE_SD
from tallymc.mp.factor.sampling import sample_factor_model
from tallymc.mp.factor.state import State, Target, Work
from tallymc.mp.factor.variational import Moments
from tests.counts import largest_z
from tests.factor_tables import small_table

GENES = 6000


def draw_from_prior(data, prior, rng):
    variance = prior.variance_dof * prior.variance_scale / rng.chisquare(prior.variance_dof, GENES)
    components = [rng.choice(prior.effect_variances, GENES, p=w) for w in prior.effect_weights]
    others = np.r_[prior.covariate_variances, prior.loading_variances]
    variances = [np.full(GENES, BASELINE_SD**2), components * variance, np.outer(others, variance)]
    coefficients = rng.normal(0, np.sqrt(np.vstack(variances)))
    mean = prior.offset(data)[:, None] + prior.design.T @ coefficients
    return State(rng.normal(mean, np.sqrt(variance)), coefficients, variance)


def drift(change_prior, latent_share=1.0):
    """The largest shift, in standard errors, of chains that start from the true parameters.

    Such a start is an exact posterior draw, so a right kernel leaves every average where it was.
    """
    rng = np.random.default_rng(0)
    data, prior, _ = learn(small_table(genes=40, classes=3, per_class=4, covariates=1), "all")
    prior = replace(
        prior,
        centre=-1.0,
        variance_scale=np.full(GENES, 0.2),
        effect_variances=np.geomspace(0.01, 9, len(prior.effect_variances)),
        covariates=prior.covariates / 5,
    )
    state = draw_from_prior(data, prior, rng)
    data = replace(data, counts=rng.poisson(np.exp(np.minimum(state.log_rate, 40))))
    # The proposals may depend on the counts, but not on the start.
    guess = np.zeros_like(state.coefficients)
    guess[0] = np.log(data.counts.mean(axis=0) + 0.05) - prior.centre
    target = Target.of(
        data, change_prior(prior), Moments(guess, guess * 0 + 1, prior.variance_scale)
    )
    assert len(target.proposals.slide) > 0
    target = target._replace(proposals=target.proposals._replace(latent_share=latent_share))

    def summaries():
        standardised = state.coefficients / np.sqrt(state.variance)
        residual = Work.at(target, state).residual
        rows = state.coefficients, np.log(standardised**2), np.log(state.variance), state.log_rate
        return np.vstack([*rows, residual**2 / state.variance])

    before, work = summaries(), Work.at(target, state)
    gibbs(
        rng, target, state, work, 60, state.coefficients[None].copy(), state.variance[None].copy()
    )
    np.testing.assert_allclose(work.residual, Work.at(target, state).residual, atol=1e-8)
    np.testing.assert_allclose(work.rate, np.exp(state.log_rate), rtol=1e-8)
    change = summaries() - before
    return np.max(abs(change.mean(axis=1)) / change.std(axis=1)) * np.sqrt(GENES)


@pytest.mark.parametrize("latent_share", [1.0, 0.3], ids=["low counts", "pinned log rates"])
def test_the_sweep_preserves_the_joint_distribution(latent_share):
    assert drift(lambda prior: prior, latent_share) < 4


@pytest.mark.parametrize("name", ["variance_scale", "effect_variances", "factor_variances"])
def test_a_wrong_prior_would_be_noticed(name):
    assert drift(lambda prior: replace(prior, **{name: 1.6 * getattr(prior, name)})) > 4


def test_blocks_of_genes_come_back_in_the_genes_order(monkeypatch):
    table = small_table(genes=30, covariates=1)
    learnt = learn(replace(table, counts=table.counts // (1 + np.arange(30) % 7)), "all")
    whole = sample_factor_model(learnt, "gibbs", 1000, 2, np.random.default_rng(0))
    monkeypatch.setattr("tallymc.mp.factor.sampling._BLOCK_GENES", 8)
    joined = sample_factor_model(learnt, "gibbs", 1000, 2, np.random.default_rng(1))
    assert list(joined.posterior["gene"]) == list(table.genes)
    assert largest_z(joined.posterior, whole.posterior, ("mu", "sigma", "effect")) < 4.5
    np.testing.assert_allclose(joined.moments.variance, whole.moments.variance, rtol=0.2)
    np.testing.assert_allclose(joined.moments.coefficients, whole.moments.coefficients, atol=0.2)


@pytest.mark.slow
def test_gibbs_agrees_with_nuts_on_the_declared_model():
    learnt = learn(small_table(genes=3, classes=3, per_class=5, covariates=1, level=2), "all")
    assert learnt.prior.scores.shape[1] > 0
    nuts = sample_factor_model(learnt, "nuts", 1500, 1, np.random.default_rng(1)).posterior
    names = ("mu", "cov", "effect")

    def by_gibbs(prior):
        fit = learnt._replace(prior=prior)
        return sample_factor_model(fit, "gibbs", 2000, 2, np.random.default_rng(2)).posterior

    assert largest_z(by_gibbs(learnt.prior), nuts, names) < 4.5
    wrong = replace(learnt.prior, variance_scale=2 * learnt.prior.variance_scale)
    assert largest_z(by_gibbs(wrong), nuts, names) > 4.5


@pytest.mark.slow
def test_pm_sample_takes_the_compiled_step_unless_the_model_was_changed():
    import pymc as pm

    from tallymc.errors import InputError
    from tallymc.mp.factor.model import FactorGibbs, build_factor_model

    learnt = learn(small_table(genes=4, covariates=1), "all")
    model = build_factor_model(learnt)
    idata = pm.sample(1500, chains=2, cores=1, model=model, random_seed=0, quiet=True)
    assert "diverging" not in idata["sample_stats"]
    direct = sample_factor_model(learnt, "gibbs", 1500, 2, np.random.default_rng(0)).posterior
    assert largest_z(idata["posterior"], direct, ("mu", "effect")) < 4.5
    with model:
        pm.Potential("pull", -(model["baseline"] ** 2).sum())
        assert not FactorGibbs.competence(model["baseline"], True)
        with pytest.raises(InputError, match="unaltered"):
            FactorGibbs()
