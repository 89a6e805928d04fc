import numpy as np
import pandas as pd
import pytest

import tallymc as tm
from tallymc.bicluster.posterior.continuation import continue_levels
from tallymc.bicluster.posterior.levels import add_levels
from tests.bicluster.test_levels import check_levels


@pytest.fixture(scope="module")
def early(clades):
    table, truth = clades
    return tm.BiClustering(draws=0).fit(table[truth[1].between(1, 5)])


def test_names_continue_and_new_clusters_find_their_place(clades, early, tmp_path):
    early.save(tmp_path / "early.nc")
    later = tm.load(tmp_path / "early.nc").update(clades[0])
    check_levels(later)
    n = len(early.labels_)
    pd.testing.assert_frame_equal(later.levels_[:n], early.levels_)
    assert later.labels_[:n].tolist() == early.labels_.tolist()
    assert later.levels_.loc["s0"].tolist() == ["B", "B.3"]
    changes = later.changes()
    assert sorted(changes["cluster"]) == ["B.3", "C", "C.1", "C.2", "C.3"]
    assert set(changes["change"]) == {"new"}
    assert early.changes().empty
    assert later.get_params() == early.get_params()


def continued(earlier, labels):
    """The fit of the same rows that an update would give if it found this partition."""
    idata = earlier.idata_.copy(deep=True)
    idata["estimate"]["labels"].values[:] = labels
    idata["posterior"]["partition"].values[:] = labels
    add_levels(idata)
    continue_levels(earlier._levels, idata, [])
    return tm.BiClustering.from_idata(idata)


def test_a_merged_cluster_s_number_and_name_are_never_used_again(clades, early, tmp_path):
    names, labels = early.levels_["level_2"], early.labels_
    gone, kept = labels[names == "A.1"][0], labels[names == "A.2"][0]
    moved = np.where(labels == gone, kept, labels)
    moved[np.flatnonzero(labels == gone)[0]] = labels[names == "A.3"][0]
    merged = continued(early, np.unique(moved, return_inverse=True)[1])
    check_levels(merged)
    assert merged.labels_.tolist() == moved.tolist()
    assert merged.changes().iloc[0, 1:4].tolist() == ["A.1", "merged", "A.2"]

    merged.save(tmp_path / "merged.nc")
    merged = tm.load(tmp_path / "merged.nc")
    rows = clades[0].loc[names.index[labels != gone]]
    assert merged.predict(rows).tolist() == labels[labels != gone].tolist()
    assert merged.predict_proba(rows).idxmax(axis=1).tolist() == labels[labels != gone].tolist()
    assert merged.row_table()["cluster"].tolist() == moved.tolist()
    assert set(merged.characteristic_values()["cluster"]) == set(moved)
    assert list(merged.answer_probabilities()) == sorted(set(moved))
    tm.write_report(merged, tmp_path / "report.html")

    split = continued(merged, labels)
    assert set(split.labels_[labels == gone]) == {5}
    assert split.changes().iloc[0, 1:4].tolist() == ["A.4", "split", "A.2"]


def test_values_new_to_the_table_and_unnamed_rows_are_taken_in(planted):
    cells = planted.table.to_numpy(object)
    new = cells[80:].copy()
    new[:, 0] = "0"
    later = tm.BiClustering(draws=0).fit(cells[:80]).update(new)
    encoding = later.encoding_
    assert encoding.rows.tolist() == list(range(90))
    decoded = np.append(encoding.values, "")[encoding.codes]
    assert decoded.tolist() == pd.DataFrame(np.vstack([cells[:80], new])).fillna("").values.tolist()


def test_a_known_name_with_other_values_is_refused(clades, early):
    with pytest.raises(tm.InputError, match="'s1', with other values"):
        early.update(clades[0][:1].rename({"s0": "s1"}))
    with pytest.raises(tm.InputError, match="nothing to add"):
        early.update(clades[0][1:3])
