import csv

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tallymc as tm
from tallymc.io.outputs import as_csv, staged, unguard


def write_one_of_two(paths):
    with staged(paths, overwrite=True) as drafts:
        drafts[0].write_text("new")
        raise KeyboardInterrupt


def test_an_interrupted_run_changes_nothing(write, tmp_path):
    earlier = write("old", "a.txt")
    for paths in ([earlier, tmp_path / "b.txt"], [tmp_path / "new" / "a.txt"]):
        with pytest.raises(KeyboardInterrupt):
            write_one_of_two(paths)
    assert list(tmp_path.iterdir()) == [earlier]
    assert earlier.read_text() == "old"


def test_a_replaced_file_stays_as_private_as_it_was(write):
    earlier = write("old")
    earlier.chmod(0o600)
    with staged([earlier], overwrite=True) as (draft,):
        draft.write_text("new")
    assert (earlier.read_text(), earlier.stat().st_mode & 0o777) == ("new", 0o600)


def test_a_folder_is_never_replaced(tmp_path):
    with pytest.raises(tm.InputError, match="folder"), staged([tmp_path], overwrite=True):
        pass


def test_formulas_stay_text_and_signs_stay_signs():
    table = pd.DataFrame({"=x": ["=1+1", "@a", "-2+3", "+", "-1", "a=b"], "n": -1})
    lines = as_csv(table).decode().splitlines()
    assert lines == ["'=x,n", "'=1+1,-1", "'@a,-1", "'-2+3,-1", "+,-1", "-1,-1", "a=b,-1"]


@given(st.text("'=+-@1x ", min_size=1))
def test_guarding_a_name_can_be_undone(name):
    _, (written,) = csv.reader(as_csv(pd.DataFrame({"id": [name]})).decode().splitlines())
    assert unguard(written) == name


def test_results_are_made_with_the_usual_permissions(write, tmp_path):
    """On Windows a file keeps the permissions of the folder in which it was made."""
    usual = write("", "usual/a.txt")
    with staged([tmp_path / "new" / "a.txt"], overwrite=False) as (draft,):
        draft.write_text("new")
        assert draft.parent.stat().st_mode == usual.parent.stat().st_mode
    assert (tmp_path / "new" / "a.txt").stat().st_mode == usual.stat().st_mode
