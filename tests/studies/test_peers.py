import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from scipy.stats import poisson
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from tallymc import InputError, studies

PEERS = studies.paper_peers(10) | studies.strong_peers(10)
COUNTS, LABELS = studies.simulate_transcriptome(dict.fromkeys("abc", 40), 200, 8, 1.5)
each_peer = pytest.mark.parametrize("peer", PEERS.values(), ids=PEERS)


@each_peer
def test_a_peer_finds_the_signal_and_treats_each_sample_alone(peer):
    fit, new = clone(peer).fit(COUNTS[:45], LABELS[::-1]), COUNTS[45:]
    assert len(set(fit.genes_) & set(COUNTS.attrs["informative"])) >= 9
    assert fit.score(new, LABELS) > 0.85
    calls = fit.predict(new)
    np.testing.assert_array_equal(fit.predict(new.iloc[:7, ::-1]), calls[:7])
    assert (fit.predict(20 * new) == calls).mean() > 0.97


@each_peer
@pytest.mark.parametrize("counts", [[0] * 6, [0, 0, 0, 4, 4, 4], [0, 0, 0, 0, 0, 1]])
def test_a_peer_copes_with_genes_that_hardly_vary(peer, counts):
    table = pd.DataFrame({"g": counts, "silent": 0})
    fit = clone(peer).set_params(normalization="none").fit(table, list("aaabbb"))
    assert set(fit.predict(table)) <= {"a", "b"}


@pytest.mark.parametrize(
    ("peer", "transform", "model"),
    [
        (studies.LDA, np.asarray, LinearDiscriminantAnalysis()),
        (studies.KNN, np.asarray, KNeighborsClassifier(3)),
        (studies.SVM, np.asarray, SVC(kernel="rbf")),
        (studies.ShrinkageLDA, np.log1p, LinearDiscriminantAnalysis("lsqr", "auto")),
        (studies.Logistic, np.log1p, LogisticRegression()),
    ],
)
def test_a_peer_is_the_pipeline_that_it_names(peer, transform, model):
    counts, labels = studies.ic_problem(0).sample(100, 0)
    genes, depth = counts.columns[:4], counts["depth"]
    values = transform(counts[genes].div(depth / np.exp(np.log(depth[::5]).mean()), axis=0))
    theirs = make_pipeline(StandardScaler(), model).fit(values[::5], labels[::5])
    ours = peer(genes, depth_column="depth").fit(counts[::5], labels[::5])
    np.testing.assert_array_equal(ours.predict(counts), theirs.predict(values))
    assert hasattr(ours, "predict_proba") == hasattr(theirs, "predict_proba")


def test_poisson_lda_is_the_bayes_rule_for_poisson_counts_and_tames_wider_ones():
    rng = np.random.default_rng(0)
    labels, depth = np.arange(4000) % 2, rng.uniform(0.5, 2, 4000)
    rates = np.array([[10, 20, 30, 40], [11, 19, 30, 42]])
    means = depth[:, None, None] * rates
    counts = rng.poisson(means[np.arange(4000), labels])
    table = pd.DataFrame(counts, columns=list("abcd")).assign(depth=depth)
    fit = studies.PoissonLDA(depth_column="depth").fit(table, labels)
    exact = softmax(poisson.logpmf(counts[:, None], means).sum(axis=2), axis=1)
    assert fit.power_ > 0.95
    assert abs(fit.predict_proba(table) - exact).mean() < 0.02
    assert studies.PoissonLDA().fit(COUNTS, LABELS).power_ < 0.6


def test_a_peer_can_be_tuned_by_scikit_learn():
    search = GridSearchCV(studies.Logistic(), {"genes": [1, 12]}, cv=2).fit(COUNTS, LABELS)
    assert search.best_params_ == {"genes": 12}


@pytest.mark.parametrize(
    ("peer", "table", "message"),
    [
        (studies.LDA(0), COUNTS, "genes must be"),
        (studies.LDA(normalization="rpkm"), COUNTS, "rpkm"),
        (studies.LDA(), COUNTS + 0.5, "Fractional"),
        (studies.ShrinkageLDA(), np.tile(COUNTS, 16), "up to 3,000 genes"),
    ],
)
def test_bad_input_is_named(peer, table, message):
    with pytest.raises(InputError, match=message):
        peer.fit(table, LABELS)
