"""Whole-process times of the commands. With --cold, the demo also runs on empty caches."""

import os
import subprocess
import sys
import tempfile
import time

import numpy as np

import tallymc as tm


def measure(line, folder, runs, **environment):
    """Print the median CPU and wall seconds of a command line."""
    times = []
    for _ in range(runs):
        before, start = os.times(), time.perf_counter()
        command = [sys.executable, "-m", "tallymc", *line.split()]
        options = {"cwd": folder, "env": os.environ | environment, "stdout": subprocess.DEVNULL}
        subprocess.run(command, check=True, **options)
        times.append((sum(os.times()[2:4]) - sum(before[2:4]), time.perf_counter() - start))
    cpu, wall = np.median(times, axis=0)
    print(f"tallymc {line}{', cold' * bool(environment)}: {cpu:.2f} s CPU, {wall:.2f} s wall")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        counts, labels = tm.studies.simulate_transcriptome(70, 18_000, 100)
        counts[:40].T.to_csv(f"{folder}/counts.csv")
        counts[40:].T.to_csv(f"{folder}/new.csv")
        labels.to_csv(f"{folder}/samples.csv")
        measure("--help", folder, 9)
        if "--cold" in sys.argv:
            caches = {"NUMBA_CACHE_DIR": f"{folder}/numba", "MPLCONFIGDIR": f"{folder}/matplotlib"}
            measure("demo", folder, 1, **caches)
        # With three runs, the median is a warm one.
        measure("demo", folder, 3)
        measure("fit counts.csv samples.csv --out result --overwrite", folder, 3)
        measure("predict result new.csv --out calls.csv --overwrite", folder, 3)
