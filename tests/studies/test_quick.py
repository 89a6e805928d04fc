import pytest

import tallymc as tm
from tallymc import studies

GENES = ["gene01", "gene02", "gene03", "gene04"]
SETTINGS = {"depth_column": "depth", "class_prior": {0: 0.4, 1: 0.6}, "random_state": 0}


@pytest.mark.parametrize(("prior", "other"), [("paper", "calibrated"), ("calibrated", "paper")])
def test_the_quick_route_agrees_with_the_estimator(prior, other):
    problem = studies.ic_problem(2)
    train, (new, _) = problem.sample(10, 0), problem.sample(250, 1)
    full = tm.OptimalBayesianClassifier(GENES, prior, **SETTINGS).fit(*train)
    expected = full.predict_proba(new)

    def distance(fit):
        return abs(fit.predict_proba(new) - expected).mean()

    quick = studies.QuickOBC(GENES, prior, pairs=24, **SETTINGS).fit(*train)
    assert distance(quick) < 0.025
    assert (quick.predict(new) == full.predict(new)).mean() > 0.95
    # Given the same prior and as many draws, little but the integration's noise is left.
    long = studies.QuickOBC(GENES, full.prior_, draws=8000, **SETTINGS).fit(*train)
    assert distance(long) < 0.012
    assert distance(studies.QuickOBC(GENES, other, **SETTINGS).fit(*train)) > 0.05


def test_the_default_prior_is_refused():
    quick = studies.QuickOBC(GENES, "auto", **SETTINGS)
    with pytest.raises(tm.InputError, match="prior must be"):
        quick.fit(*studies.ic_problem(0).sample(5, 0))
