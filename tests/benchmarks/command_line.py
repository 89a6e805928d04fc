"""Whole-process times of the commands. With --cold, the demo also runs on empty caches."""

import os
import subprocess
import sys
import tempfile
import time

import numpy as np

import tallymc as tm


def measure(line, folder, runs, start_with=("-m", "tallymc"), **environment):
    """Print the median CPU and wall seconds of a command line."""
    times = []
    for _ in range(runs):
        before, start = os.times(), time.perf_counter()
        command = [sys.executable, *start_with, *line.split()]
        options = {"cwd": folder, "env": os.environ | environment, "stdout": subprocess.DEVNULL}
        subprocess.run(command, check=True, **options)
        times.append((sum(os.times()[2:4]) - sum(before[2:4]), time.perf_counter() - start))
    cpu, wall = np.median(times, axis=0)
    print(
        f"{start_with[-1]} {line}{', cold' * bool(environment)}: {cpu:.2f} s CPU, {wall:.2f} s wall"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        counts, labels = tm.studies.simulate_transcriptome(70, 18_000, 100)
        counts[40:].T.to_csv(f"{folder}/new.csv")
        measure("", folder, 9, ("-c", "import typer"))
        measure("--help", folder, 9)
        if "--cold" in sys.argv:
            caches = {"NUMBA_CACHE_DIR": f"{folder}/numba", "MPLCONFIGDIR": f"{folder}/matplotlib"}
            measure("demo", folder, 1, **caches)
        # With three runs, the median is a warm one.
        measure("demo", folder, 3)
        tm.OptimalBayesianClassifier().fit(counts[:40], labels).save(f"{folder}/fit.nc")
        measure("", folder, 3, ("-c", "import h5netcdf, numba, sklearn.base, xarray"))
        measure("predict fit.nc new.csv --out calls.csv --overwrite", folder, 3)
