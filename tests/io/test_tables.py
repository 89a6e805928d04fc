"""Every kind of table, saved in the ways that people and spreadsheets save them."""

import bz2
import csv
import gzip
import io
import lzma
import unicodedata
from pathlib import Path
from unittest.mock import Mock

import openpyxl
import pandas as pd
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

import tallymc as tm
from tallymc.io import files

COUNTS = [
    ["gene", "001", "Zoë 2", "NA"],
    ["NA", 10, 0, 12000],
    ["1e5", 1200, 7, 3],
    ["007", 5, 6, 0],
    ["Gène, b", 1, 2, 3],
]
SHEET = [["sample", "label"], ["001", "tumeur é"], ["NA", "sain"], ["1e5", "tumeur é"], ["x", "01"]]
CATEGORIES = [["id", "a", "b é", "c"], ["001", "NA", "", "y"], ["NA", "01", "é", "n"]]


def as_frame(rows):
    return pd.DataFrame([row[1:] for row in rows[1:]], [row[0] for row in rows[1:]], rows[0][1:])


def agrees(found, expected):
    found, expected = (pd.DataFrame(table).astype(object).fillna("") for table in (found, expected))
    return found.to_dict("split") == expected.to_dict("split")


KINDS = {
    "counts": (tm.read_counts, COUNTS, as_frame(COUNTS).T),
    "labels": (tm.read_labels, SHEET, as_frame(SHEET)),
    "categories": (tm.read_categories, CATEGORIES, as_frame(CATEGORIES)),
}


def as_text(rows, **dialect):
    out = io.StringIO()
    csv.writer(out, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return out.getvalue()


def as_workbook(rows, *, cover=False):
    book = openpyxl.Workbook()
    sheet = book.active
    if cover:
        sheet.append(["About this file"])
        sheet = book.create_sheet("data")
    for row in rows:
        sheet.append([None if cell == "" else cell for cell in row])
    out = io.BytesIO()
    book.save(out)
    return out.getvalue()


def padded(rows, *titles):
    return [[*title, *[""] * (len(rows[0]) - len(title))] for title in titles] + rows


SAVINGS = {
    "plain": as_text,
    "tabs": lambda rows: as_text(rows, delimiter="\t"),
    "semicolons": lambda rows: as_text(rows, delimiter=";"),
    "spaces": lambda rows: as_text(rows, delimiter=" ", quoting=csv.QUOTE_NONNUMERIC),
    "bars": lambda rows: as_text(rows, delimiter="|"),
    "all quoted": lambda rows: as_text(rows, quoting=csv.QUOTE_ALL),
    "CRLF": lambda rows: as_text(rows, lineterminator="\r\n"),
    "CR": lambda rows: as_text(rows, lineterminator="\r"),
    "no last line end": lambda rows: as_text(rows).rstrip(),
    "byte-order mark": lambda rows: as_text(rows).encode("utf-8-sig"),
    "UTF-16": lambda rows: as_text(rows, delimiter="\t", lineterminator="\r\n").encode("utf-16"),
    "Windows-1252": lambda rows: as_text(rows, delimiter=";").encode("cp1252"),
    "separate accents": lambda rows: unicodedata.normalize("NFD", as_text(rows)),
    "gzip": lambda rows: gzip.compress(as_text(rows).encode()),
    "bzip2": lambda rows: bz2.compress(as_text(rows).encode()),
    "xz": lambda rows: lzma.compress(as_text(rows).encode()),
    "title": lambda rows: "Study 7\n" + as_text(rows),
    "title with a comma": lambda rows: "Study 7, batch 2\n\n" + as_text(rows, delimiter="\t"),
    "padded title": lambda rows: as_text(padded(rows, ["Study 7"], [])),
    "export details": lambda rows: as_text(padded(rows, ["Date:", "May"], ["By:", "lab"])),
    "groups of columns": lambda rows: as_text(padded(rows, ["Details", "Values"])),
    "comments": lambda rows: "# made, today\n" + as_text(rows) + "# end\n",
    "sep line": lambda rows: "sep=;\n" + as_text(rows, delimiter=";"),
    "blank rows": lambda rows: "\n" + as_text(rows[:2]) + "  \n,,\n" + as_text(rows[2:]) + ",,\n\n",
    "stray spaces": lambda rows: as_text([[f" {cell}\xa0" for cell in row] for row in rows]),
    "trailing separator": lambda rows: as_text([[*row, ""] for row in rows]),
    "trailing separator below": lambda rows: as_text(rows[:1] + [[*row, ""] for row in rows[1:]]),
    "offset": lambda rows: as_text([["", "", *row] for row in rows]),
    "blank corner": lambda rows: as_text([["", *rows[0][1:]], *rows[1:]]),
    "short header": lambda rows: as_text([rows[0][1:], *rows[1:]], delimiter="\t"),
    "row numbers": lambda rows: as_text([[i or "", *row] for i, row in enumerate(rows)]),
    "names last": lambda rows: as_text([[*row[1:], row[0]] for row in rows]),
    "remarks": lambda rows: as_text([[*r, "ok" if i else "Remarks"] for i, r in enumerate(rows)]),
    "workbook": as_workbook,
    "workbook with cover and title": lambda rows: as_workbook([["Study"], [], *rows], cover=True),
}


@pytest.mark.filterwarnings("ignore::UnicodeWarning")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("saving", SAVINGS)
def test_the_way_of_saving_changes_nothing(kind, saving, write):
    read, rows, expected = KINDS[kind]
    assert agrees(read(write(SAVINGS[saving](rows))), expected)


names = st.text('abNAe019 ,;"|=#_-é瘤', min_size=1, max_size=6).map(lambda name: f"x{name}".strip())
reusing_files = settings(
    max_examples=50, suppress_health_check=[HealthCheck.function_scoped_fixture]
)


@reusing_files
@given(
    genes=st.lists(names, min_size=1, max_size=5, unique=True),
    samples=st.lists(names, min_size=1, max_size=4, unique=True),
    separator=st.sampled_from(",;\t"),
    data=st.data(),
)
def test_any_names_and_counts_come_back(genes, samples, separator, data, write):
    row = st.lists(st.integers(0, 10**5), min_size=len(samples), max_size=len(samples))
    rows = [["gene", *samples], *([gene, *data.draw(row)] for gene in genes)]
    path = write(as_text(rows, delimiter=separator, quoting=csv.QUOTE_NONNUMERIC))
    assert agrees(tm.read_counts(path), as_frame(rows).T)


@pytest.mark.filterwarnings("ignore::UnicodeWarning")
@reusing_files
@given(
    name=st.text("AazéÃ©üßøµ€", min_size=1),
    encoding=st.sampled_from(["utf-8-sig", "utf-8", "utf-16", "cp1252"]),
)
def test_accents_survive_in_a_file_with_little_else(name, encoding, write):
    content = f"id,label\n{name},x\n".encode(encoding)
    # A few byte pairs of Windows-1252 are also UTF-8, and then nothing can tell them apart.
    assume(encoding != "cp1252" or "\ufffd" in content.decode(errors="replace"))
    assert list(tm.read_labels(write(content)).index) == [name]


CODE_PAGES = {
    "mac_roman": "Zoë",
    "cp1250": "Dvořák",
    "shift_jis": "腫瘍",
    "gbk": "肿瘤",
    "cp1252": "é",
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("encoding", "name"), CODE_PAGES.items())
@pytest.mark.parametrize("read", [tm.read_counts, tm.read_labels, tm.read_categories])
def test_a_code_page_is_never_assumed_in_silence(read, encoding, name, write):
    text = f"id,{name}\ng,1\nh,2\n"
    expected, path = read(write(text), encoding=encoding), write(text.encode(encoding), "other.csv")
    assert name in pd.DataFrame(expected).to_string()
    assert agrees(read(path, encoding=encoding), expected)
    with pytest.raises((tm.InputError, UnicodeWarning), match="encoding="):
        read(path)


SOUND_FILES = [
    (tm.read_counts, as_text(COUNTS)),
    (tm.read_counts, "#1.2\n2\t2\nName\tDescription\ta\tb\ng\tx\t1\t2\nh\ty\t30\t4.5\n"),
    (tm.read_counts, "N_unmapped\t1\t1\t1\ng\t4\t2\t2\nh\t3\t0\t3\n"),
    (tm.read_labels, as_text(SHEET)),
    (tm.read_categories, as_text(CATEGORIES)),
    (tm.read_categories, "a,y,n\nb,y,\nc,n,n\n"),
    (tm.read_partition, '"a",1\n"b",2\n'),
    (tm.read_alignment, ">a x\nAC-T\nAA\n>b\nacgtaa\n"),
    (tm.read_alignment, "2 4\nalpha     ACGT\nbeta      AC-T\n"),
    (tm.read_alignment, "CLUSTAL W\n\na   ACGT\nb   AC-T\n    ** *\n"),
    (
        tm.read_alignment,
        "#NEXUS\nbegin data;\ndimensions ntax=2 nchar=2;\nformat datatype=dna;\n"
        "matrix\na AC\nb AT\n;\nend;",
    ),
    (
        tm.read_categories,
        "#CHROM\tPOS\tID\tREF\tALT\tQ\tF\tI\tF\ta\n1\t2\t.\tA\tC\t.\t.\t.\tGT\t0/1\n",
    ),
    (tm.read_categories, "#Name,ST,x,y\na,11,3,-1\nb,12,0,7\n"),
    (tm.read_categories, "Gene,a,b\nx,1,0\ny,1,1\n"),
    (tm.read_labels, "!Sample_geo_accession\tG1\tG2\n!Sample_characteristics_ch1\ta: x\ta: y\n"),
    (tm.read_counts, "#1.3\n1\t1\t1\t1\nid\tx\ta\nage\tna\t3\ng\tx\t1\n"),
    (tm.read_counts, "g\tx\t2\t7\nh\ty\t3\t14\n__no_feature\t\t\t9\n"),
    (tm.read_alignment, "# STOCKHOLM 1.0\na ACGT\nb AC.T\n//\n"),
]
scraps = st.sampled_from([bytes([b]) for b in b'\0\t\n\r ",;.-#>1e\xff'] + [b"", b"\n\n"])


@pytest.mark.filterwarnings("error", "ignore::UnicodeWarning")
@pytest.mark.parametrize(("read", "content"), SOUND_FILES)
@reusing_files
@given(edits=st.lists(st.tuples(st.integers(0, 99), st.integers(0, 30), scraps), max_size=4))
def test_a_mangled_file_gives_a_sound_table_or_our_error(read, content, edits, write):
    mangled = bytearray(content.encode())
    for start, length, scrap in edits:
        start %= len(mangled) + 1
        mangled[start : start + length * (length % 3 == 0)] = scrap
    try:
        table = read(write(bytes(mangled)))
    except tm.InputError:
        assert edits
        return
    assert table.size
    assert table.index.is_unique
    assert all(table.index)
    if read is tm.read_counts:
        assert table.to_numpy().dtype == "int64"
        assert table.min(axis=None) >= 0


@reusing_files
@given(row=st.integers(1, 4), column=st.integers(1, 3), cell=st.sampled_from(["", "x", "NA", "-4"]))
def test_a_spoilt_cell_is_named(row, column, cell, write):
    rows = [list(line) for line in COUNTS]
    rows[row][column] = cell
    with pytest.raises(tm.InputError) as error:
        tm.read_counts(write(as_text(rows)))
    assert repr(COUNTS[row][0]) in str(error.value)
    assert repr(COUNTS[0][column]) in str(error.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"\n,,\n", "is empty"),
        (b"gene,a\n", "no rows"),
        (b"gene\ng1\n", "one column"),
        (b"gene,a\ng1,1\n\ng2,1,2\ng3,1\n", r"line 4 \('g2'\), has 3 cells"),
        (b'gene,a\ng1,1\n"g2,1\n', "quote is never closed"),
        (b'gene,a\n"g1,1\ng2,1\ng3",1\n', "stray quote"),
        (b"gene,a\ng1,1\n,2\n", "line 3: the row has no name"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "not a text file"),
        (gzip.compress(b"gene,a\ng1,1\n")[:-6], "cut off"),
        (as_workbook(COUNTS)[:-100], "damaged workbook"),
    ],
    ids=lambda case: case if isinstance(case, str) else "",
)
def test_a_broken_file_gets_its_cause(content, message, write):
    with pytest.raises(tm.InputError, match=message):
        tm.read_counts(write(content))


@pytest.mark.parametrize("suffix", [".xls", ".ods"])
def test_the_other_kinds_of_workbook(suffix):
    path = Path(__file__).with_name("titled" + suffix)
    assert agrees(tm.read_counts(path), as_frame(COUNTS).T)


def test_the_name_of_a_file_does_not_decide_its_compression(write):
    assert tm.read_counts(write(as_text(COUNTS), "unpacked.csv.gz")).shape == (3, 4)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(tm.InputError, match=r"absent\.csv: No such file"):
        tm.read_counts(tmp_path / "absent.csv")


def test_a_sheet_is_chosen_by_name(write):
    path = write(as_workbook(COUNTS, cover=True), "book.xlsx")
    assert tm.read_counts(path, sheet="data").shape == (3, 4)
    with pytest.raises(tm.InputError, match="no sheet 'other'; it has 'Sheet', 'data'"):
        tm.read_counts(path, sheet="other")


def test_a_file_that_unpacks_past_the_limit_is_refused(write, monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES", 1000)
    with pytest.raises(tm.InputError, match="limit"):
        tm.read_counts(write(gzip.compress(b"gene,a\n" + b"g,1\n" * 1000)))


def test_one_long_row_cannot_blow_up_a_small_file(write):
    columns = 100_000
    header = "gene," + ",".join(f"s{i}" for i in range(columns))
    with pytest.raises(tm.InputError, match="past the limit"):
        tm.read_counts(write(header + "\ng,1" * (files.MAX_CELLS // columns)))


def test_a_missing_decompressor_is_not_taken_for_damage(write, monkeypatch):
    monkeypatch.setattr(files, "xopen", Mock(side_effect=ImportError("no zstandard")))
    with pytest.raises(ImportError, match="zstandard"):
        tm.read_counts(write(as_text(COUNTS)))
