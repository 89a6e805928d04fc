import numpy as np
import pytest

import tallymc as tm
from tallymc.classifier.diagnostic.learning import unresolved_share
from tallymc.classifier.posterior.predictive import predictive_of

pytestmark = pytest.mark.filterwarnings("ignore::tallymc.ConvergenceWarning")


def test_the_curve_starts_at_the_error_estimate_and_falls(each):
    curve, error = each.fit.learning_curve(), each.fit.error_estimate()
    assert curve.index[0] == len(each.train)
    assert curve.iloc[0].tolist() == pytest.approx([error.mean, *error.interval()])
    assert (curve.diff()[1:] < 0).all(axis=None)


def test_more_samples_leave_less_to_learn(two):
    larger = tm.OptimalBayesianClassifier(chains=1, draws=100).fit(two.new[:160], two.labels)
    before, after = (unresolved_share(f.trace_, predictive_of(f.trace_)) for f in (two.fit, larger))
    assert 0 < after < before / 1.5 < 1


@pytest.mark.parametrize("sizes", [[40, 0], [40.5], [], "many"])
def test_sizes_are_numbers_of_samples(two, sizes):
    with pytest.raises(tm.InputError, match="training samples must be a whole number"):
        two.fit.learning_curve(sizes)


TOO_CAUTIOUS = pytest.mark.xfail(
    strict=True, reason="with a few markers among noise, the error falls faster than projected"
)


@pytest.mark.slow
@pytest.mark.parametrize("prior", [pytest.param("auto", marks=TOO_CAUTIOUS), "paper"])
def test_the_projection_comes_true_on_average(prior):
    today, projected, reached = [], [], []
    for seed in range(12):
        counts, labels = tm.studies.simulate_transcriptome(200, 200, 10, 0.6, random_state=seed)
        genes = "auto" if prior == "auto" else counts.attrs["informative"][:4]
        small, large = (
            tm.OptimalBayesianClassifier(genes, prior, chains=1, draws=100).fit(counts[:n], labels)
            for n in (24, 96)
        )
        curve = small.learning_curve([24, 96])["mean"]
        today.append(curve[24])
        projected.append(curve[96])
        reached.append(1 - large.score(counts[96:], labels))
    off = np.subtract(projected, reached)
    assert abs(off.mean()) < 3 * off.std() / np.sqrt(len(off))
    assert abs(off.mean()) < abs(np.subtract(today, reached).mean())
