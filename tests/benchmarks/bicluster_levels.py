"""Levels, markers, novelty, mosaics and updates against known lineages and against peers.

uv run python -m tests.benchmarks.bicluster_levels [PART ...] [--only NAME ...] [--quick]

The parts are levels, surveys, flat, markers, novelty, mosaics, updates and speed. `--quick`
searches for the best partition without sampling, and repeats less. Where FASTBAPS names the folder
into which fastbaps was installed and FASTBAPS_SCRIPT the script that runs it, its levels are scored
too; StepMix is scored where it is installed (`uv run --with stepmix`). Peers' answers are cached.
"""

import argparse
import os
import subprocess
import tempfile
import time
import warnings
from functools import cache
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score
from xopen import xopen

import tallymc as tm
from tallymc.bicluster.posterior.levels import add_levels
from tests.bicluster import phylogenies

CLADES = ("yellow_fever", "mumps_sh", "hepatitis_a", "measles", "rsv_a")
PROTEINS = ("h3n2_ha1", "rota_vp4", "dengue_e")
SURVEYS = ("ancestry", "splice", "vote")
SIMULATED = {
    "simulated genotypes": lambda: phylogenies.genotypes(300, 1_000, 12, seed=100),
    "simulated lineages": lambda: phylogenies.lineages(600, 3_000, seed=100),
}
CACHE = Path(tempfile.gettempdir(), "tallymc-peers")
options = argparse.Namespace(quick=False, only=None)


def chosen(*groups):
    return [name for names in groups for name in names if name in (options.only or names)]


def file_of(name):
    paths = Path(os.environ["TALLYMC_DATA"], "categorical").glob(f"{name}.*")
    return next(p for p in paths if p.name.split(".")[1] in ("fasta", "csv", "vcf", "profile"))


@cache
def read(name):
    """The table and each row's known label, which may be missing."""
    if name in SIMULATED:
        return SIMULATED[name]()
    path = file_of(name)
    table = tm.read_alignment(path) if ".fasta" in path.name else tm.read_categories(path)
    labels = pd.read_csv(path.with_name(f"{name}.labels.csv"), dtype=str, index_col="id")["label"]
    return table, labels.reindex(table.index)


def fit(table, search=False):
    return tm.BiClustering(**{"draws": 0} if search or options.quick else {}).fit(table)


@cache
def fitted(name):
    return fit(read(name)[0])


def scores(partitions, known):
    known = known.dropna()
    return {
        level: (column.nunique(), adjusted_rand_score(known, column[known.index]))
        for level, column in partitions.items()
    }


def in_words(found):
    return ", ".join(f"{index:.2f} ({k})" for k, index in found.values())


def best(found):
    return max(index for _, index in found.values())


def fastbaps(name, prior):
    """Its first five levels, or None where it is neither cached nor installed."""
    answer = CACHE / f"fastbaps-{name}-{prior}.csv"
    if not answer.exists():
        if not {"FASTBAPS", "FASTBAPS_SCRIPT"} <= os.environ.keys():
            return None
        CACHE.mkdir(exist_ok=True)
        with xopen(file_of(name), "rb") as packed, tempfile.NamedTemporaryFile() as plain:
            Path(plain.name).write_bytes(packed.read())
            r = Path(os.environ["FASTBAPS"], "bin", "Rscript")
            words = [r, os.environ["FASTBAPS_SCRIPT"], plain.name, answer, prior, "5"]
            subprocess.run(words, check=True, capture_output=True)
    return pd.read_csv(answer, index_col=0, dtype=str)


def stepmix(name):
    """Its classes for 2 to 8 of them, and the column that BIC prefers."""
    answer = CACHE / f"stepmix-{name}.csv"
    if not answer.exists():
        if not find_spec("stepmix"):
            return None
        from stepmix import StepMix

        table, classes, criterion = read(name)[0], {}, {}
        codes = np.array([pd.factorize(column)[0] for _, column in table.items()], float).T
        codes[codes < 0] = np.nan
        for k in range(2, 9):
            quiet = {"verbose": 0, "progress_bar": 0}
            model = StepMix(k, measurement="categorical_nan", n_init=3, random_state=0, **quiet)
            classes[k], criterion[k] = model.fit(codes).predict(codes), model.bic(codes)
        CACHE.mkdir(exist_ok=True)
        classes["bic"] = classes[min(criterion, key=criterion.get)]
        pd.DataFrame(classes, table.index).to_csv(answer)
    return pd.read_csv(answer, index_col=0, dtype=str)


def levels():
    """Adjusted Rand index (number of clusters) of each level."""
    means = {}
    for name in chosen(CLADES, PROTEINS, SIMULATED):
        ours, known = fitted(name), read(name)[1]
        found = {"ours": scores(ours.levels_, known)}
        for prior in ("optimise.symmetric", "baps") * (name in CLADES):
            if (theirs := fastbaps(name, prior)) is not None:
                found[f"fastbaps, {prior}"] = scores(theirs, known)
        print(f"{name} (labels_ is {ours.labels_level_})")
        for method, figures in found.items():
            print(f"  {method}: best {best(figures):.3f} of {in_words(figures)}", flush=True)
            means.setdefault(method, []).extend([best(figures)] * (name in CLADES))
    for method, indices in means.items():
        print(f"{method}: mean {np.mean(indices):.3f} over {len(indices)} nucleotide alignments")


def surveys():
    for name in chosen(SURVEYS):
        known = read(name)[1]
        ours = scores(fitted(name).levels_, known)
        print(f"{name}: best {best(ours):.3f} of {in_words(ours)}", flush=True)
        if (theirs := stepmix(name)) is not None:
            theirs = scores(theirs, known)
            print(
                f"  StepMix: {theirs[str(known.nunique())][1]:.3f} told the number of classes, "
                f"{theirs['bic'][1]:.3f} by BIC, {best(theirs):.3f} at best of {in_words(theirs)}"
            )


def flat():
    """Noise should have one cluster at every level, and flat clusters one level."""
    rng, repeats = np.random.default_rng(100), 6 if options.quick else 30
    tables = {"noise": [], "planted clusters": [], "classes with random answers": []}
    for _ in range(repeats):
        n, sites, k = rng.integers(30, 300), rng.integers(40, 200), rng.integers(2, 9)
        skew = rng.dirichlet(np.full(4, rng.choice([0.1, 0.5, 5])), sites).cumsum(axis=1)
        tables["noise"].append((rng.random((n, sites, 1)) > skew[:, :-1]).sum(axis=2))
        tables["planted clusters"].append(tm.planted_clusters(n, sites, k, random_state=rng).table)
        usual = rng.integers(3, size=(k, sites))[rng.integers(k, size=n)]
        answers = np.where(rng.random(usual.shape) < 0.2, rng.integers(3, size=usual.shape), usual)
        tables["classes with random answers"].append(answers)
    for kind, group in tables.items():
        found = [fit(table, search=True).levels_ for table in group]
        right = sum(f.shape[1] == 1 and (kind != "noise" or f.nunique().max() == 1) for f in found)
        print(f"{kind}: {right} of {repeats} have one {'cluster' if kind == 'noise' else 'level'}")


def markers():
    """Values in 85% of a cluster and under 10% of the other rows, counted from the table."""
    for name in chosen(CLADES, PROTEINS, SURVEYS):
        ours, wanted, found, common, total = fitted(name), 0, 0, 0, 0
        encoding = ours.encoding_
        cells = encoding.codes[:, encoding.column_site]
        has, seen = cells == encoding.column_value, cells >= 0
        for level, names in ours.levels_.items():
            listed = ours.characteristic_values(level=level)
            total += len(listed)
            for cluster in names.unique():
                own, rows = listed[listed["cluster"] == cluster], (names == cluster).to_numpy()
                at = encoding.columns.get_indexer(pd.MultiIndex.from_frame(own[["site", "value"]]))
                ones, known = has[rows].sum(axis=0), seen[rows].sum(axis=0)
                with np.errstate(invalid="ignore"):
                    inside = ones / known
                    outside = (has.sum(axis=0) - ones) / (seen.sum(axis=0) - known)
                plain = (inside >= 0.85) & (outside < 0.1)
                wanted, found = wanted + plain.sum(), found + plain[at].sum()
                common += (outside[at] > 0.5).sum()
        print(
            f"{name}: {found:,} of {wanted:,} listed over all levels; {common} of the {total:,} "
            "listed are in most other rows",
            flush=True,
        )


def novelty():
    """Withhold each clade of five or more rows, and a tenth of the other rows."""
    rng, by_clade, by_table = np.random.default_rng(0), [], []
    for name in chosen(CLADES, SIMULATED):
        (table, known), caught, alarms = read(name), [], []
        sizes = known.value_counts()
        clades = sizes.index[sizes >= 5]
        for clade in clades[:: -(-len(clades) // 6) if options.quick else 1]:
            held = (known == clade) | (rng.random(len(table)) < 0.1)
            novel = fit(table[~held], search=True).predict_table(table[held])["novel"]
            caught.append(novel[known[held] == clade].mean())
            alarms += list(novel[known[held].isin(known[~held].dropna())])
        print(
            f"{name}: {np.mean(caught):.1%} of a withheld clade is novel (mean of {len(caught)}), "
            f"and {np.mean(alarms):.1%} of {len(alarms):,} held-out rows of known clades",
            flush=True,
        )
        if name in CLADES:
            by_clade += caught
            by_table.append((np.mean(caught), np.mean(alarms)))
    if by_table:
        caught, alarms = np.mean(by_table, axis=0)
        print(f"Mean of tables: {caught:.1%} and {alarms:.1%}; of clades: {np.mean(by_clade):.1%}")


def mosaics():
    """Recombinants of held-out rows from two clades of five or more, in prediction and training."""
    rng = np.random.default_rng(0)
    for name in chosen(CLADES, SIMULATED):
        table, known = read(name)
        held = rng.random(len(table)) < 0.2
        parents = known[held & (known.map(known.value_counts()) >= 5)]
        children = phylogenies.recombinants(table.loc[parents.index], parents, 200, rng)
        ours = fit(table[~held], search=True)
        caught, alarms = (ours.predict_table(t)["mosaic"].mean() for t in (children, table[held]))
        added = children[: max(5, len(table) // 50)]
        flagged = fit(pd.concat([table, added]), search=True).row_table()["mosaic"]
        print(
            f"{name}: in prediction {caught:.1%} flagged, and {alarms:.1%} of other rows; in "
            f"training {flagged[added.index].sum()} of {len(added)}, and "
            f"{flagged[table.index].mean():.1%} of other rows",
            flush=True,
        )


def updates():
    """Fit 70% of the rows, the earliest where they are dated, and add the rest in three steps."""
    for name in chosen(CLADES, SIMULATED):
        table = read(name)[0]
        if name != "simulated lineages":
            table = table.sample(frac=1, random_state=0)
        if name in CLADES:
            sheet = pd.read_csv(file_of(name).with_name(f"{name}.labels.csv"), index_col="id")
            if "date" in sheet:
                table = table.loc[sheet["date"][table.index].sort_values(kind="stable").index]
        edges = (len(table) * np.array([0.7, 0.8, 0.9, 1])).astype(int)
        earlier, kept, afresh = fit(table[: edges[0]]), [], []
        for start, stop in pairwise(edges):
            later = earlier.update(table[start:stop])
            same = later.levels_[:start][earlier.levels_.columns] == earlier.levels_
            kept.append([(later.labels_[:start] == earlier.labels_).mean(), *same.mean()])
            afresh.append((fit(table[:stop], True).labels_[:start] == earlier.labels_).mean())
            earlier = later
        label, *names = pd.DataFrame(kept).mean()
        print(
            f"{name}: {label:.0%} of rows keep their label ({np.mean(afresh):.0%} in a new fit); "
            f"by level, {', '.join(f'{share:.0%}' for share in names)} keep their name",
            flush=True,
        )


def speed():
    """CPU seconds of each step after the fit."""
    large = (20_000, 1_000) if options.quick else (100_000, 1_000)
    fit(tm.planted_clusters(random_state=0).table)
    for name in chosen(CLADES, ["large"]):
        table = phylogenies.nested(*large, seed=0)[0] if name == "large" else read(name)[0]
        start = time.process_time()
        ours = fit(table, search=name == "large")
        figures = {"whole fit": time.process_time() - start}
        steps = {
            "of which levels": lambda ours: add_levels(ours.idata_),
            "markers at all levels": lambda ours: [
                ours.characteristic_values(level=level) for level in ours.levels_
            ],
            "mosaics": lambda ours: ours.mosaics(),
            "predict_table of 100": lambda ours, new=table[:100]: ours.predict_table(new),
        }
        for step, work in steps.items():
            start = time.process_time()
            work(ours)
            figures[step] = time.process_time() - start
        listed = ", ".join(f"{step} {seconds:.2f}" for step, seconds in figures.items())
        print(f"{name} ({len(table):,} by {table.shape[1]:,}): {listed}", flush=True)


if __name__ == "__main__":
    parts = levels, surveys, flat, markers, novelty, mosaics, updates, speed
    parts = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--only", nargs="+", metavar="NAME")
    parser.add_argument("--quick", action="store_true")
    parser.parse_args(namespace=options)
    warnings.simplefilter("ignore", tm.ConvergenceWarning)
    for part in options.parts or parts:
        print(f"\n{part}")
        parts[part]()
