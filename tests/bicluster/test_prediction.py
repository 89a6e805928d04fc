import numpy as np
import pandas as pd
import pytest

import tallymc as tm
from tests.bicluster import phylogenies


@pytest.fixture(scope="module")
def partial_fit(clades):
    """A fit without the third clade, one subclade of the first, and 18 more rows."""
    table, truth = clades
    return tm.BiClustering(draws=0).fit(table[:90][truth[1][:90].between(1, 5)])


def test_withheld_lineages_are_novel_and_known_ones_are_named(clades, partial_fit):
    table, truth = (frame[90:] for frame in clades)
    calls, known = partial_fit.predict_table(table), truth[1].between(1, 5)
    assert calls["novel"].tolist() == (~known).tolist()
    assert calls["prediction"].tolist() == partial_fit.predict(table).tolist()
    assert (calls["prediction"][~known] == -1).all()
    levels = partial_fit.levels_
    relatives = levels.loc[[f"s{clade}" for clade in truth[1][known]]]
    assert calls.loc[known, levels.columns].to_numpy().tolist() == relatives.to_numpy().tolist()
    # A new subclade is still of its clade.
    assert set(calls["level_1"][truth[1] == 0]) == {levels["level_1"]["s1"]}
    assert set(calls["level_1"][truth[0] == 2]) == set(calls["level_2"][~known]) == {"new"}
    pd.testing.assert_frame_equal(partial_fit.predict_table(table[3:4]), calls[3:4])


def test_differences_at_sites_that_never_varied_are_seen(clades, clades_fit):
    new, constant = clades[0][:3].astype(object), clades_fit.encoding_.dropped_sites().index[:30]
    new.loc["s0", constant] = "never seen"
    new.loc["s1", constant] = None
    new.loc["s2"] = None
    calls = clades_fit.predict_table(new)
    assert calls["p_new"]["s0"] < 0.01
    assert calls["novel"].tolist() == [True, False, False]
    np.testing.assert_allclose(calls["distance"], [30 / 400, 0, np.nan])
    assert calls["nearest"][:2].tolist() == ["s0", "s1"]


def test_a_matching_fragment_does_not_hide_a_new_lineage(clades):
    table, truth = clades
    fragment = table[truth[0] == 2][:1].astype(object)
    fragment.loc[:, 9:] = None
    fit = tm.BiClustering(draws=0).fit(pd.concat([table[truth[0] < 2].astype(object), fragment]))
    assert fit.predict_table(table[truth[0] == 2][1:])["novel"].all()


def spliced(table, stretches):
    """A row that copies each named row from the site given with it."""
    row = table.iloc[0].copy()
    for site, name in stretches:
        row.loc[site:] = table.loc[name, site:]
    return row


@pytest.mark.parametrize(
    "stretches",
    [[(1, "s0"), (120, "s4")], [(1, "s8"), (300, "s1")], [(1, "s3"), (150, "s7"), (280, "s3")]],
)
def test_a_mosaic_has_its_parents_and_breakpoints(clades, clades_fit, stretches):
    call = clades_fit.predict_table(spliced(clades[0], stretches).to_frame().T).iloc[0]
    names = clades_fit.levels_[clades_fit.labels_level_]
    assert call["parents"] == f"{names[stretches[0][1]]} + {names[stretches[1][1]]}"
    found = [int(site) for site in call["breakpoints"].split("; ")]
    np.testing.assert_allclose(found, [site for site, _ in stretches[1:]], atol=25)


def test_shuffled_sites_make_no_mosaics(clades, clades_fit):
    table, rng = clades[0], np.random.default_rng(0)
    mixed = table[:54].where(rng.random((54, 400)) < 0.5, table[53:107].set_axis(table.index[:54]))
    assert clades_fit.predict_table(mixed)["mosaic"].sum() <= 2
    assert clades_fit.mosaics().empty


def test_mosaics_among_the_fitted_rows_are_flagged_and_their_parents_are_not(clades):
    table, truth = clades
    strays = phylogenies.recombinants(table, truth[0], 4, np.random.default_rng(0))
    # A recombinant that has spread forms a cluster of its own.
    spread = [spliced(table, [(1, f"s{i}"), (200, f"s{i + 4}")]) for i in range(0, 54, 9)]
    added = pd.concat([strays, pd.DataFrame(spread, [f"spread{i}" for i in range(6)])])
    fit = tm.BiClustering(draws=0).fit(pd.concat([table, added]))
    assert fit.mosaics().index.tolist() == added.index.tolist()
