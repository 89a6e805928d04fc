import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tallymc.bicluster.preprocessing.encoding import MISSING, UNSEEN, encode
from tallymc.errors import InputError
from tests.bicluster.exact import table_of

CELLS = st.sampled_from([None, "a", "b", "NA", "001", "$x$"])


@given(st.lists(st.lists(CELLS, min_size=3, max_size=3), min_size=1, max_size=8))
def test_every_form_of_a_table_round_trips(rows):
    frame = pd.DataFrame(rows, dtype=object)
    for table in (rows, np.array(rows, object), frame, frame.astype("category")):
        encoding = encode(table)
        assert np.array([*encoding.values, None])[encoding.codes].tolist() == rows


def test_only_sites_that_vary_give_columns():
    encoding = encode(table_of("AC-G", "AT--", "A--G"))
    assert encoding.columns.tolist() == [(2, "C"), (2, "T")]
    assert encoding.dropped_sites().to_dict() == {1: "constant", 3: "all missing", 4: "constant"}


def test_new_rows_are_matched_by_site_name_and_value():
    encoding = encode(pd.DataFrame({"x": [1, 2], "y": ["a", "b"]}))
    new = pd.DataFrame({"y": ["b", "c"], "note": "-", "x": [2.0, np.nan]})
    assert encoding.recode(new)[0].tolist() == [[1, 3], [MISSING, UNSEEN]]
    with pytest.raises(InputError, match="lack sites 'x'"):
        encoding.recode(new[["y"]])


def test_new_rows_from_a_longer_alignment_are_refused():
    with pytest.raises(InputError, match="Align them"):
        encode(table_of("AC", "GT")).recode(table_of("ACC"))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ([["a", "b"], ["a"]], "rows of one length"),
        ("vp4.fasta", "read_alignment"),
        (pd.DataFrame(), "0 rows"),
        (pd.DataFrame({"x": ["a", "b"]}, ["twin", "twin"]), "'twin'"),
        (pd.DataFrame({"height": np.linspace(0, 1, 1_500)}), "'height'"),
    ],
)
def test_bad_tables_are_named(table, message):
    with pytest.raises(InputError, match=message):
        encode(table)
