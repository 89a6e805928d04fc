import pytest

import tallymc as tm
from tallymc.io.trees import read_tree


def test_a_tree_as_programs_write_it(tmp_path):
    text = "[&R] (('a b':1,007:2)95/100:0.5,\r\n  c[&rate=1]:1e-1):9;\r\n"
    (tmp_path / "t.nwk").write_text(text, "utf-8-sig")
    tree = read_tree(tmp_path / "t.nwk")
    assert tree.tips.tolist() == ["a b", "007", "c"]
    assert tree.depth.tolist() == [0, 0.5, 1.5, 2.5, 0.1]
    assert tree.spans.tolist() == [[0, 3], [0, 2], [0, 1], [1, 2], [2, 3]]


def test_a_ladder_deeper_than_python_recurses(tmp_path):
    (tmp_path / "t.nwk").write_text("(" * 3_000 + "a" + "".join(f",t{i})" for i in range(3_000)))
    assert read_tree(tmp_path / "t.nwk").depth.max() == 3_000


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#NEXUS\nbegin trees;", "not a Newick tree"),
        ("((a,b),c", "not one whole"),
        ("(a,b);\n(b,a);", "not one whole"),
        ("(a,(a,b));", "'a'"),
    ],
)
def test_other_files_are_refused(tmp_path, text, message):
    (tmp_path / "t.nwk").write_text(text)
    with pytest.raises(tm.InputError, match=message):
        read_tree(tmp_path / "t.nwk")
