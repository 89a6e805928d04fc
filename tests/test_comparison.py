import arviz as az
import numpy as np
import pymc as pm
import pytest
from sklearn.dummy import DummyClassifier

import tallymc as tm
from tallymc.classifier.scores import leave_one_out
from tests.counts import paper, simulate


def exact_leave_one_out(counts, labels):
    scores = []
    for name in sorted(counts.index):
        fit = paper(draws=2000).fit(counts.drop(name), labels)
        scores.append(fit.class_log_density(counts.loc[name])[0, int(labels[name] == "b")])
    return np.array(scores)


def test_loo_agrees_with_exact_refits_and_refits_an_outlier():
    counts, labels = simulate(per_class=7, genes=2)
    counts.loc["s3", "g0"] = 1000
    fit, exact = paper(draws=2000).fit(counts, labels), exact_leave_one_out(counts, labels)
    ours = leave_one_out(fit)
    np.testing.assert_allclose(ours.elpd_i, exact, atol=0.3)
    assert not ours.warning
    with pytest.warns(UserWarning, match="Pareto"):
        plain = az.loo(fit.idata_, pointwise=True).elpd_i.sortby("obs")
    outlier = plain["obs"].values == "s3"
    np.testing.assert_allclose(plain[~outlier], exact[~outlier], atol=0.3)
    # Importance sampling alone is noisy for an outlier, so the control asks for its worst of four.
    fits = [paper(draws=2000, random_state=seed).fit(counts, labels) for seed in range(4)]
    with pytest.warns(UserWarning, match="Pareto"):
        others = [az.loo(other.idata_, pointwise=True).elpd_i for other in fits]
    assert max(abs(other.sel(obs="s3") - exact[outlier].item()) for other in others) > 0.5


def shared(data):
    mu = pm.Normal("mu", 0, 5, dims=("label", "gene"))
    return mu, tm.InverseWishart("cov", 10, 3 * np.eye(5), dims=("gene", "gene_other"))


@pytest.mark.parametrize(("other_rho", "truth"), [(0.8, "shared"), (-0.2, "separate")])
def test_the_true_covariance_structure_wins(other_rho, truth):
    counts, labels = simulate(per_class=30, genes=5, mean=200, rho=0.8)
    other = simulate(per_class=30, genes=5, mean=200, rho=other_rho, seed=1)[0]
    counts[labels == "b"] = other[labels == "b"]
    separate = paper(prior=tm.MPPrior(kappa=10, scale=3)).fit(counts, labels)
    table = tm.compare(
        {"separate": separate, "shared": paper(prior=shared).fit(counts[::-1], labels)}
    )
    assert table.index[0] == truth
    assert abs(table["elpd_diff"].iloc[1]) > 2 * table["dse"].iloc[1]
    assert table["weight"].iloc[0] > 0.8


def test_densities_of_different_data_are_refused():
    counts, labels = simulate()
    fit = paper().fit(counts, labels)
    with pytest.raises(tm.InputError, match=r'different genes.*score="labels"'):
        tm.compare({"all": fit, "two": paper(genes=["g0", "g1"]).fit(counts, labels)})
    with pytest.raises(tm.InputError, match="different samples"):
        tm.compare({"all": fit, "fewer": paper().fit(counts[2:], labels)}, score="labels")


def test_the_label_score_compares_any_classifiers():
    counts, labels = simulate(shift=2.5)
    fits = {
        "guess": DummyClassifier(strategy="uniform"),
        "blind": paper(genes=["g2"]).fit(counts, labels),
        "informed": paper(genes=["g0"]).fit(counts[::-1], labels),
    }
    table = tm.compare(fits, score="labels")
    assert table.index[0] == "informed"
    assert table.loc["guess", "elpd"] == pytest.approx(24 * np.log(0.5))


@pytest.mark.slow
def test_the_label_score_is_not_fooled_by_chosen_genes():
    counts, labels = simulate(genes=2000, shift=0, rho=0)
    chosen = paper(genes=5).fit(counts, labels)
    fits = {"chosen": chosen, "peeked": paper(genes=chosen.genes_).fit(counts, labels)}
    mean = tm.compare(fits, score="labels")["elpd"] / 24
    assert mean["chosen"] < np.log(0.55) < np.log(0.7) < mean["peeked"]


def test_bi_clusterings_of_one_table_are_compared_by_held_out_rows():
    table = tm.planted_clusters(40, 20, 3, random_state=0).table
    free = tm.BiClustering(chains=2).fit(table)
    single = tm.BiClustering(discount=-1, concentration=1, chains=2).fit(table)
    assert tm.compare({"one cluster": single, "free": free}).index[0] == "free"
    with pytest.raises(tm.InputError, match="same table"):
        tm.compare({"all": free, "fewer": tm.BiClustering(chains=2).fit(table[1:])})
