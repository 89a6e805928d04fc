import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import typer.core

from tallymc.cli import main
from tallymc.cli.terminal import with_flags


def test_help_imports_nothing_heavy():
    script = (
        "import sys; from tallymc.cli import main; main(['fit', '--help']); main([]);"
        "sys.exit(sorted({'numpy', 'pandas', 'pymc', 'rich'} & set(sys.modules)) or 0)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "--class-prior" in done.stdout
    assert "bicluster" in done.stdout


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("fit a.csv b.csv", 2, "--out"),
        ("fit a.csv b.csv --out x --prior best", 2, "'best' is not one of"),
        ("fitt", 2, "No such command"),
        ("fit a.csv b.csv --out x", 1, "b.csv: No such file"),
        ("fit a.csv b.csv --out x --class-prior 0.5", 1, "A=0.7,B=0.3"),
        ("predict fit.nc a.csv", 1, "fit.nc: No such file"),
        ("bicluster a.fasta --out x --missing absent", 1, "--missing-rule"),
        ("study paper 4 --out x", 1, "--counts"),
        ("study paper 3b --out x --n-train 5", 1, "two equal classes"),
        ("study paper 3b --out x --jobs 0", 1, "--jobs"),
    ],
)
def test_an_error_is_one_line_and_leaves_nothing(line, status, message, tallymc, tmp_path):
    done = tallymc(*line.split())
    (said,) = done.err.splitlines()
    assert (done.status, done.out) == (status, "")
    assert said.startswith("Error: ")
    assert message in said
    assert not list(tmp_path.iterdir())


def test_names_cannot_act_on_the_terminal(tallymc):
    done = tallymc("bicluster", "[red]\x1b[2J\u202e\n.fasta", "--out", "x")
    assert r"[red]\x1b[2J\u202e" in done.err
    assert done.err.rstrip("\n").isprintable()


def test_messages_name_flags_but_leave_quoted_names_alone():
    message = "Gene 'column=3': use sum_duplicates=True, decimal=',' or ignore=. Raise max_sweeps."
    assert with_flags(message) == (
        "Gene 'column=3': use --sum-duplicates, --decimal ',' or --ignore. Raise --max-sweeps."
    )


def test_wildcards_expand_on_windows(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "found.nc").write_text("not a fit")
    monkeypatch.setattr(sys, "argv", ["tallymc", "report", "f*.nc", "--out", "report.html"])
    monkeypatch.setattr(typer.core, "os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    assert main() == 1
    assert "found.nc is not a fit" in capsys.readouterr().err


def test_a_choice_of_true_or_false_becomes_a_pair_of_flags():
    assert with_flags("Use header=True or header=False.") == "Use --header or --no-header."
