import numpy as np
import pandas as pd
import pytest

import tallymc as tm


def test_the_parts_add_up_to_the_log_odds_less_the_prior_odds(each):
    new, fit = each.new[:25], each.fit
    parts, log_p = fit.explain(new), np.log(fit.predict_proba(new))
    about, rows = pd.DataFrame(parts.attrs), np.arange(len(new))
    call, rival = (np.searchsorted(fit.classes_, about[key]) for key in ("call", "against"))
    assert (list(parts.index), list(parts)) == (list(new.index), fit.genes_)
    assert about["call"].tolist() == fit.predict(new).tolist()
    total = parts.sum(axis=1) + about["remainder"]
    np.testing.assert_allclose(total, log_p[rows, call] - log_p[rows, rival])
    prior_odds, usual = (
        np.log(fit.class_prior_[call] / fit.class_prior_[rival]),
        ~fit.fits_no_class(new),
    )
    # A full covariance's mixture is pooled, which is not exact.
    tolerance = 1e-8 if "folds" in fit.trace_ else 0.4
    np.testing.assert_allclose(about["remainder"][usual], prior_odds[usual], atol=tolerance)


def test_the_genes_that_differ_have_the_largest_parts(two):
    leading = two.fit.explain(two.new).mean().nlargest(5).index
    assert set(leading) <= set(two.new.attrs["informative"])


def test_a_genes_part_follows_its_count(each):
    effect = each.fit.gene_effects().iloc[0]
    sample, gene = each.new[each.fit.predict(each.new) == effect["higher_in"]][:1], effect.name
    before, after = (
        each.fit.explain(sample.assign(**{gene: factor * sample[gene]}), effect["lower_in"]).iloc[0]
        for factor in (1, 2)
    )
    assert (after - before).idxmax() == gene


def test_a_missing_gene_has_no_part(two):
    gene = two.fit.gene_effects().index[1]
    with pytest.warns(tm.DataWarning, match="integrated out"):
        parts = two.fit.explain(two.new[:5].drop(columns=gene))
    assert (parts[gene] == 0).all()
    assert parts.drop(columns=gene).all(axis=None)


def test_calls_can_be_set_against_one_class(three):
    about = pd.DataFrame(three.fit.explain(three.new[:20], against="a").attrs)
    assert ((about["against"] == "a") == (about["call"] != "a")).all()
