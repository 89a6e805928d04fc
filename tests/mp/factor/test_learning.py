"""What the default model learns from a table before any sampling."""

from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tallymc.mp.factor.learning import learn
from tallymc.mp.factor.sampling import sample_factor_model
from tallymc.mp.factor.screening import screen_genes
from tallymc.obc.densities.factor_density import FactorDensity
from tests.factor_tables import small_table, table_of


def table_with(differences, per_class=10, shift=0.0, seed=0):
    """Independent genes whose (class, gene) log means differ as given."""
    rng = np.random.default_rng(seed)
    label_index = np.repeat(np.arange(len(differences)), per_class)
    latent = rng.normal(5 + differences[label_index], 0.4) + np.reshape(shift, (-1, 1))
    return table_of(rng.poisson(np.exp(latent)), label_index)


def test_the_prior_undoes_the_winners_curse():
    differences = np.zeros((2, 5000))
    differences[1, :10] = 1.5
    data, prior, fit = learn(table_with(differences), 100)
    estimate, real = np.diff(prior.class_means(fit.coefficients), axis=0)[0], data.genes < 10
    observed = np.log(data.counts[10:]).mean(axis=0) - np.log(data.counts[:10]).mean(axis=0)
    assert real.sum() == 10
    assert abs(estimate[real].mean() - 1.5) < 0.2
    assert abs(estimate[~real]).mean() < 0.4 * abs(observed[~real]).mean()


def test_a_distinct_class_does_not_claim_every_gene():
    differences = np.zeros((3, 1000))
    differences[2, 100:400] = np.tile([4, -4], 150)
    differences[1, :10] = 1
    chosen = screen_genes(table_with(differences)).best_genes(30)
    assert set(range(10)) <= set(chosen)
    assert len(set(chosen)) == 30


def test_errors_in_depth_are_found_and_not_taken_for_differences():
    shift = np.random.default_rng(1).normal(0, 0.5, 20)
    _, prior, fit = learn(table_with(np.zeros((2, 400)), shift=shift), "all")
    np.testing.assert_allclose(prior.sample_shift, shift - shift.mean(), atol=0.08)
    assert abs(fit.coefficients[prior.effect_rows]).max() < 0.15
    assert abs(prior.new_shift[1] - shift.std()) < 0.1


def test_a_class_that_is_higher_in_every_gene_keeps_that_difference():
    _, prior, fit = learn(table_with(np.outer([0, 0.5], np.ones(200))), "all")
    assert abs(np.diff(prior.class_means(fit.coefficients), axis=0) - 0.5).mean() < 0.05


def test_the_quick_fit_of_the_folds_is_close_to_the_posterior():
    learnt = learn(small_table(genes=60, covariates=1, level=1.5), "all")
    sampled = sample_factor_model(learnt, "gibbs", 400, 2, np.random.default_rng(0)).moments
    gap = (learnt.approximation.coefficients - sampled.coefficients) / np.sqrt(sampled.uncertainty)
    assert np.sqrt(np.mean(gap**2)) < 0.25
    assert abs(np.median(np.log(learnt.approximation.variance / sampled.variance))) < 0.2


@given(
    seed=st.integers(0, 1000),
    genes=st.sampled_from([1, 2, 7, 80]),
    sizes=st.lists(st.integers(1, 6), min_size=2, max_size=4),
    level=st.floats(-6, 16),
    spread=st.sampled_from([0, 0.3, 3]),
    unit=st.sampled_from([1e-3, 1, 1e7]),
)
def test_any_table_gives_finite_densities_whatever_the_unit_of_depth(
    seed, genes, sizes, level, spread, unit
):
    rng, label_index = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    counts = rng.poisson(rng.lognormal(level, spread, (len(label_index), genes)))

    def density(table):
        data, prior, fit = learn(table, "all")
        return FactorDensity.from_moments(prior, fit).log_density(data)

    table = table_of(counts, label_index)
    plain = density(table)
    assert np.isfinite(plain).all()
    assert (plain < 1e-3).all()
    np.testing.assert_allclose(density(replace(table, depth=unit * table.depth)), plain, 1e-3, 1e-3)
