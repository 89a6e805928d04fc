import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest

import tallymc as tm
from tests.counts import paper, simulate

COUNTS, LABELS = simulate(per_class=60, genes=2, mean=50)


@pytest.fixture(scope="module")
def fit():
    return paper(draws=500).fit(COUNTS, LABELS)


@pytest.mark.parametrize("statistic", ["iqr", "mean", "variance", "zeros", "correlation", np.max])
def test_data_from_the_model_passes(fit, statistic):
    table = fit.check_fit(statistic)
    assert list(table) == ["observed", "lower", "upper", "p_value"]
    assert table["p_value"].between(0.01, 0.99).all()


def test_a_gene_that_is_switched_off_in_some_samples_is_flagged():
    counts = COUNTS.assign(g1=COUNTS["g1"] * (np.arange(120) % 5 > 1), silent=0)
    table = paper().fit(counts, LABELS).check_fit("zeros").loc["a"]
    assert table.loc["g1", "observed"] == pytest.approx(0.4)
    assert table.loc["g1", "p_value"] < 0.2 < table.loc["g0", "p_value"]
    assert table.loc["silent", "p_value"] == pytest.approx(0.5, abs=0.15)


def test_a_wrong_prior_is_flagged():
    independent = tm.MPPrior(kappa=1e6, scale=0.5e6)
    fit = paper(prior=independent).fit(*simulate(per_class=40, mean=50, rho=0.8))
    assert (fit.check_fit("correlation")["p_value"] < 0.01).all()


def test_arviz_works_on_the_fit_as_it_is(fit):
    assert az.summary(fit.idata_).index[0] == "mu[a, g0]"
    assert az.loo(fit.idata_).p == pytest.approx(
        10, abs=4
    )  # Two means and three covariances a class.
    assert (az.psense_summary(fit.idata_, var_names="mu")["prior"] < 0.05).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("plot", "options"),
    [
        ("plot_trace", {}),
        ("plot_rank", {}),
        ("plot_pair", {"var_names": "mu"}),  # ArviZ draws at most 40 panels,
        ("plot_ppc_dist", {"kind": "ecdf"}),
        ("plot_ppc_rootogram", {"coords": {"gene": "g0"}}),  # and a rootogram of one vector.
    ],
)
def test_arviz_plots_the_fit_as_it_is(fit, plot, options):
    figure = getattr(az, plot)(fit.idata_, **options).viz["figure"].item()
    assert any(axes.has_data() for axes in figure.axes)
    plt.close(figure)


@pytest.mark.slow
def test_pymcs_predictive_sampling_agrees_with_ours(fit):
    options = {"model": fit.model_, "random_seed": 0}
    theirs = pm.sample_posterior_predictive(fit.trace_, progressbar=False, **options)
    ours, theirs = (
        np.log1p(tree["posterior_predictive"]["counts"]) for tree in (fit.idata_, theirs)
    )
    np.testing.assert_allclose(
        theirs.mean(("chain", "draw")), ours.mean(("chain", "draw")), atol=0.15
    )
    assert theirs.std() == pytest.approx(ours.std().item(), rel=0.03)
    prior = pm.sample_prior_predictive(500, **options)
    assert prior["prior"]["mu"].std() == pytest.approx(5, rel=0.1)
    assert prior["prior_predictive"]["counts"].shape == (1, 500, 120, 2)
