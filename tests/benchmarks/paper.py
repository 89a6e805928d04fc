"""Redraw the paper's figures and table, as docs/paper.md shows them.

    uv run python -m tests.benchmarks.paper OUT 3a=200 3b=1000 4=1000 lda=3000 table

Each argument after the folder is a result and its repeats. A run resumes what OUT already holds.
Figure 4 and the table need TALLYMC_DATA.
"""

import os
import sys
import time
from functools import cache
from pathlib import Path

import tallymc as tm
from tallymc import studies

FIGURES = {
    "3a": studies.figure_3a,
    "3b": studies.figure_3b,
    "3c": studies.figure_3c,
    "3d": studies.figure_3d,
    "4": lambda repeats, **options: studies.figure_4(*lung(), repeats, **options),
}


@cache
def lung():
    folder = Path(os.environ["TALLYMC_DATA"], "counts", "tcga_lung")
    return tm.read_counts(folder / "counts.csv.gz"), tm.read_labels(folder / "samples.csv")


def report(name, repeats, out):
    if name == "table":
        print(studies.table_1(*lung()).round(2).to_string())
    elif name == "lda":
        for generator in (studies.hc_problem, studies.ic_problem):
            options = {"n_test": 2000, "title": generator.__name__}
            print(
                studies.simulation_study(
                    generator, {"LDA": studies.LDA()}, 2000, int(repeats), **options
                )
            )
    else:
        study = FIGURES[name](int(repeats), checkpoint=out / f"figure_{name}.jsonl")
        print(study)
        tm.plots.plot_learning_curves(study).figure.savefig(out / f"figure_{name}.png", dpi=80)


if __name__ == "__main__":
    for argument in sys.argv[2:]:
        name, _, repeats = argument.partition("=")
        start = time.process_time()
        report(name, repeats, Path(sys.argv[1]))
        print(f"{time.process_time() - start:.0f} CPU seconds\n", flush=True)
