"""The code in the README, guides, docstrings and notebooks runs, and their links lead somewhere."""

import doctest
import importlib
import inspect
import re
import runpy
import shutil
from importlib.metadata import version
from pathlib import Path

import matplotlib.pyplot as plt
import nbformat
import pytest
from nbclient import NotebookClient

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT / "src").with_suffix("").parts).removesuffix(".__init__")
    for path in sorted((ROOT / "src").rglob("*.py"))
    if re.search(r"^ *>>> ", path.read_text("utf-8"), re.MULTILINE)
]


def blocks_of(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def name_of(path):
    return path.name


@pytest.fixture
def example_data(data_dir, tmp_path, monkeypatch):
    """A filled cache, so that `tallymc.datasets` needs no network."""
    monkeypatch.setenv(
        "TALLYMC_CACHE", str(shutil.copytree(data_dir / "downloads", tmp_path / "cache"))
    )


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_citation_names_this_version():
    assert f"\nversion: {version('tallymc')}\n" in (ROOT / "CITATION.cff").read_text("utf-8")


def test_public_names_have_full_docstrings():
    faults = runpy.run_path(str(ROOT / "docs" / "public_names.py"))["faults"]
    assert faults() == {}


@pytest.mark.slow
@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_a_modules_examples_run(name, tmp_path, monkeypatch, request):
    module = importlib.import_module(name)
    if "datasets.load" in inspect.getsource(module):
        request.getfixturevalue("example_data")
    monkeypatch.chdir(tmp_path)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    # With no globals, an example must import what it uses, as a reader's copy of it must.
    failed, attempted = doctest.testmod(module, globs={}, verbose=False, optionflags=flags)
    plt.close("all")
    assert attempted > 0
    assert failed == 0


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(blocks_of, PAGES)), ids=name_of)
def test_a_pages_code_runs(page, tmp_path, monkeypatch, request):
    code = "\n".join(blocks_of(page))
    if "datasets.load" in code:
        request.getfixturevalue("example_data")
    monkeypatch.chdir(tmp_path)
    exec(compile(code, str(page), "exec"), {"__name__": "__main__"})
    plt.close("all")


@pytest.mark.slow
@pytest.mark.usefixtures("example_data")
@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=name_of)
def test_a_notebook_runs_and_is_stored_with_its_figures(path, tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND")
    notebook = nbformat.read(path, as_version=4)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert not any(output.output_type == "error" for output in outputs)
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()


@pytest.mark.slow
@pytest.mark.usefixtures("example_data")
def test_the_comparison_script_ranks_every_model(capsys):
    runpy.run_path(str(ROOT / "notebooks" / "compare_models.py"))
    printed = capsys.readouterr().out
    assert printed.index("default") < printed.index("paper, 4 abundant genes")
