import warnings
from types import SimpleNamespace

import pytest

import tallymc as tm


def study_of(classes, n_train, log_fold_change, n_genes=200, **settings):
    counts, labels = tm.studies.simulate_transcriptome(classes, n_genes, 8, log_fold_change)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", tm.ConvergenceWarning)
        settings = {"chains": 1, "draws": 100} | settings
        fit = tm.OptimalBayesianClassifier(**settings).fit(counts[:n_train], labels)
    return SimpleNamespace(fit=fit, train=counts[:n_train], new=counts[n_train:], labels=labels)


@pytest.fixture(scope="session")
def two():
    """Classes that overlap, with enough new samples to show the true figures."""
    return study_of(320, 40, 0.7)


@pytest.fixture(scope="session")
def three():
    return study_of({"a": 80, "b": 80, "c": 80}, 45, 0.8)


@pytest.fixture(scope="session")
def paper():
    """A full covariance of named genes, which has no folds."""
    genes = tm.studies.simulate_transcriptome(100, 200, 8, 0.7)[0].attrs["informative"][:3]
    return study_of(100, 30, 0.7, genes=genes, prior="paper", draws=400)


@pytest.fixture(params=["two", "three", "paper"])
def each(request):
    return request.getfixturevalue(request.param)
