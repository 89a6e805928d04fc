import base64
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import pandas as pd
import pytest

import tallymc as tm
from tallymc.report.page import percent

MARKUP, MATHS, CHINESE = "<script>x=1</script>", r"$\bad{$ & {{1+1}}", "肿瘤"


class Parsed(HTMLParser):
    """A page's tags, its text, and the text within its figures."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text, self.figures = [], [], "", []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value[:18] for name, value in attributes if name in ("src", "href")]
        if tag == "img":
            svg = base64.b64decode(dict(attributes)["src"].partition(",")[2])
            self.figures.append(" ".join(ElementTree.fromstring(svg).itertext()))

    def handle_data(self, data):
        self.text += data


def report_of(fit, folder):
    tm.write_report(fit, folder / "report.html")
    return Parsed((folder / "report.html").read_text("utf-8"))


@pytest.fixture(scope="module")
def classifier():
    counts, labels = tm.studies.simulate_transcriptome({MARKUP: 8, MATHS: 8, CHINESE: 8}, 60, 3, 3)
    counts = counts.add_prefix("<b>$")
    counts.attrs["notes"] = [f"Rounded {MARKUP}."]
    return tm.OptimalBayesianClassifier(draws=300, random_state=71).fit(counts, labels)


@pytest.fixture(scope="module")
def clustering():
    table = tm.planted_clusters(16, 14, 2, markers=6, random_state=0).table
    table = table.rename(index={"sequence1": MARKUP, "sequence2": MATHS, "sequence3": CHINESE})
    return tm.BiClustering(random_state=71).fit(table.add_prefix("<b>$"))


@pytest.fixture(scope="module", params=["classifier", "clustering"])
def written(request, tmp_path_factory):
    fit, folder = request.getfixturevalue(request.param), tmp_path_factory.mktemp("report")
    return fit, folder / "report.html", report_of(fit, folder)


def test_the_page_has_its_parts_in_order(written):
    fit, _, page = written
    answer = "2 clusters of 8 rows"
    if isinstance(fit, tm.OptimalBayesianClassifier):
        answer = f"get {percent(fit.error_estimate().mean)} of new samples wrong"
        assert f"Rounded {MARKUP}." in page.text
    parts = [answer, fit.convergence_report(), "What was read", "seed71", "numba"]
    assert re.search(".*".join(map(re.escape, parts)), page.text, re.DOTALL)
    assert len(page.figures) >= 3


def test_names_stay_text_and_nothing_is_loaded(written):
    _, _, page = written
    assert not {"script", "b", "link"} & set(page.tags)
    assert set(page.links) <= {"data:image/svg+xml", "#convergence"}
    assert "<b>$" in page.text
    for name in (MARKUP, MATHS, CHINESE):
        assert name in " ".join(page.figures)


def test_a_report_is_replaced_only_on_request_and_leaves_no_figure_open(written):
    fit, path, _ = written
    with pytest.raises(FileExistsError):
        tm.write_report(fit, path)
    figures = plt.get_fignums()
    tm.write_report(fit, path, overwrite=True)
    assert plt.get_fignums() == figures


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_chromium_draws_every_figure_and_runs_nothing(written, tmp_path):
    _, path, page = written
    # The report's own policy forbids scripts, so a page around it does the measuring.
    shutil.copy(path, tmp_path)
    (tmp_path / "probe.html").write_text("""<body><script>
        function measure(frame) {
          const page = frame.contentDocument, root = page.documentElement;
          const drawn = [...page.images].filter(image => image.naturalWidth > 300).length;
          document.body.textContent = `${drawn} drawn, ${page.scripts.length} scripts, ` +
            `${root.scrollWidth - root.clientWidth} too wide, ` +
            `${frame.contentWindow.performance.getEntriesByType("resource").length} fetched`;
        }</script><iframe src="report.html" width=420 onload="measure(this)"></iframe>""")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update"]
    flags += ["--allow-file-access-from-files", "--dump-dom"]
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    line = ["chromium", *flags, f"--user-data-dir={tmp_path}", (tmp_path / "probe.html").as_uri()]
    shown = subprocess.run(line, capture_output=True, text=True, timeout=120).stdout
    assert f"{len(page.figures)} drawn, 0 scripts, 0 too wide, 0 fetched" in shown


def test_counts_with_no_signal_are_said_to_have_none(tmp_path):
    counts, labels = tm.studies.simulate_transcriptome(10, 60, 0)
    fit = tm.OptimalBayesianClassifier(draws=300).fit(counts, labels)
    assert "do not show that the counts tell the classes apart" in report_of(fit, tmp_path).text


def test_a_table_with_no_groups_is_said_to_have_none(tmp_path):
    table = pd.DataFrame({"a": list("xxxxxy"), "b": "z"})
    page = report_of(tm.BiClustering(random_state=0).fit(table), tmp_path)
    assert "No groups were found" in page.text
    assert "Left out 1 site (constant): 'b'" in page.text


def test_a_share_is_never_rounded_to_a_certainty():
    shares = 0.0004, 0.034, 0.0999, 0.5, 0.996
    assert [*map(percent, shares)] == ["under 0.1%", "3.4%", "10%", "50%", "over 99%"]
