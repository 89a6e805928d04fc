"""CPU time and peak memory of the readers, each in a process of its own."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import tallymc as tm

MEASURE = """
import resource, sys, time, tallymc
read = getattr(tallymc, sys.argv[1])
start = time.process_time()
read(sys.argv[2])
print(time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
"""


def seconds(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def against_pandas(path):
    pairs = [
        (seconds(lambda: tm.read_counts(path)), seconds(lambda: pd.read_csv(path, index_col=0)))
        for _ in range(5)
    ]
    ours, bare = np.median(pairs, axis=0)
    print(f"tcga_lung: {ours:.2f} s, pandas.read_csv {bare:.2f} s, ratio {ours / bare:.2f}")


def write_fasta(path, rows, columns, rng):
    with path.open("wb") as file:
        for row in range(rows):
            letters = rng.choice(np.frombuffer(b"ACGT-", np.uint8), columns)
            file.write(b">r%d\n%s\n" % (row, letters.tobytes()))


def write_table(path, rows, columns, rng, most=4):
    with path.open("w") as file:
        print("id", *(f"c{column}" for column in range(columns)), sep=",", file=file)
        for row in range(rows):
            cells = ",".join(map(str, rng.integers(most, size=columns).tolist()))
            print(f"r{row},{cells}", file=file)


def write_folder(path, genes, samples, rng):
    path.mkdir()
    for sample in range(samples):
        lines = (f"g{gene}\t{n}\n" for gene, n in enumerate(rng.integers(999, size=genes).tolist()))
        (path / f"s{sample}.txt").write_text("".join(lines))


CASES = [
    ("FASTA", "read_alignment", write_fasta, [(500, 30_000), (500, 300_000), (100_000, 1000)]),
    ("category table", "read_categories", write_table, [(2000, 1000), (20_000, 1000)]),
    ("HTSeq folder", "read_counts", write_folder, [(60_000, 10), (60_000, 100)]),
]

if __name__ == "__main__":
    for name, reader, write, shapes in CASES:
        for shape in shapes:
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "data")
                write(path, *shape, np.random.default_rng(0))
                measured = subprocess.check_output([sys.executable, "-c", MEASURE, reader, path])
            cpu, peak = map(float, measured.split())
            print(f"{name}, {shape[0]:,} x {shape[1]:,}: {cpu:.1f} s, {peak:,.0f} MB")
    # Last, since a child process inherits its parent's peak memory.
    if "TALLYMC_DATA" in os.environ:
        against_pandas(Path(os.environ["TALLYMC_DATA"], "counts", "tcga_lung", "counts.csv.gz"))
