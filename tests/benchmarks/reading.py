"""CPU time and peak memory of the readers, each in a process of its own, beside a bare parser.

With --quick, only the smallest input of each kind.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from Bio import AlignIO

import tallymc as tm
from tallymc.io import fits
from tallymc.io.alignments import shared_codes

MEASURE = """
import sys, time, tallymc
read = getattr(tallymc, sys.argv[1])
start = time.process_time()
read(sys.argv[2])
seconds = time.process_time() - start
# getrusage would report the parent's peak, which a child inherits.
print(seconds, int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1024)
"""


def seconds(read, path, **options):
    start = time.process_time()
    read(path, **options)
    return time.process_time() - start


def against_pandas(path):
    pairs = [
        (seconds(tm.read_counts, path), seconds(pd.read_csv, path, index_col=0)) for _ in range(5)
    ]
    ours, bare = np.median(pairs, axis=0)
    print(f"tcga_lung: {ours:.2f} s, pandas.read_csv {bare:.2f} s, ratio {ours / bare:.2f}")


def real_alignments(folder):
    for name in ("measles", "rsv_a"):
        path = folder / f"{name}.fasta.xz"
        table = tm.read_alignment(path)
        pairs = [(seconds(tm.read_alignment, path), seconds(shared_codes, table)) for _ in range(5)]
        print("{}: read in {:.2f} s, handed over in {:.2f} s".format(name, *np.median(pairs, 0)))


def saved_fit(path):
    draws = np.random.default_rng(0).random((1000, 12_500))
    idata = xr.DataTree.from_dict({"posterior": xr.Dataset({"x": (("draw", "gene"), draws)})})
    fits.stamp(idata, "classifier")
    written = seconds(lambda path: fits.write_fit(idata, path), path)
    checked, read = seconds(fits.read_attributes, path), seconds(fits.read_fit, path)
    print(f"100 MB fit: written in {written:.2f} s, verified in {checked:.2f}, read in {read:.2f}")


def write_fasta(path, rows, columns, rng):
    with path.open("wb") as file:
        for row in range(rows):
            letters = rng.choice(np.frombuffer(b"ACGT-", np.uint8), columns)
            file.write(b">r%d\n%s\n" % (row, letters.tobytes()))


def write_table(path, rows, columns, rng):
    with path.open("w") as file:
        print("id", *(f"c{column}" for column in range(columns)), sep=",", file=file)
        for row in range(rows):
            cells = ",".join(map(str, rng.integers(4, size=columns).tolist()))
            print(f"r{row},{cells}", file=file)


def write_folder(path, genes, samples, rng):
    path.mkdir()
    for sample in range(samples):
        lines = (f"g{gene}\t{n}\n" for gene, n in enumerate(rng.integers(999, size=genes).tolist()))
        (path / f"s{sample}.txt").write_text("".join(lines))


def bare_fasta(path):
    return AlignIO.read(path, "fasta")


def bare_table(path):
    return pd.read_csv(path, index_col=0, dtype="category")


def bare_folder(path):
    files = (pd.read_csv(file, sep="\t", header=None, index_col=0) for file in path.iterdir())
    return pd.concat(files, axis=1)


CASES = [
    ("read_alignment", write_fasta, bare_fasta, [(500, 30_000), (500, 300_000), (100_000, 1000)]),
    ("read_categories", write_table, bare_table, [(2000, 1000), (20_000, 1000)]),
    ("read_counts", write_folder, bare_folder, [(60_000, 10), (60_000, 100)]),
]

if __name__ == "__main__":
    for reader, write, bare, shapes in CASES:
        for rows, columns in shapes[: 1 if "--quick" in sys.argv else None]:
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "data")
                write(path, rows, columns, np.random.default_rng(0))
                measured = subprocess.check_output([sys.executable, "-c", MEASURE, reader, path])
                baseline = seconds(bare, path)
            cpu, peak = map(float, measured.split())
            case = f"{reader}, {rows:,} x {columns:,}"
            print(f"{case}: {cpu:.2f} s, {peak:,.0f} MB; bare parser {baseline:.2f} s")
    with tempfile.TemporaryDirectory() as folder:
        saved_fit(Path(folder, "fit.nc"))
    if "TALLYMC_DATA" in os.environ:
        real_alignments(Path(os.environ["TALLYMC_DATA"], "categorical"))
        against_pandas(Path(os.environ["TALLYMC_DATA"], "counts", "tcga_lung", "counts.csv.gz"))
