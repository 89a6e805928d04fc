import pandas as pd
import pytest

import tallymc as tm
from tallymc.io.outputs import as_csv, staged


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
