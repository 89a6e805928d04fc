"""Alignments evolved along simulated trees, with named lineages as the truth."""

import numpy as np
import pandas as pd

LETTERS = pd.CategoricalDtype(list("ACGT"))


def as_table(codes, prefix="s"):
    columns = {j + 1: pd.Categorical.from_codes(c, dtype=LETTERS) for j, c in enumerate(codes.T)}
    return pd.DataFrame(columns, [f"{prefix}{i}" for i in range(len(codes))])


class Genome:
    """Sites with gamma-distributed rates, so that some mutate more than once."""

    def __init__(self, n_sites, rng):
        self.rng, self.root = rng, rng.integers(4, size=n_sites).astype(np.int8)
        rates = rng.gamma(0.5, size=n_sites)
        self.cumulative = rates.cumsum() / rates.sum()

    def mutate(self, sequence, expected):
        sites = self.cumulative.searchsorted(self.rng.random(self.rng.poisson(expected)))
        child = sequence.copy()
        child[sites] ^= self.rng.choice([1, 2, 3], len(sites), p=[0.15, 0.7, 0.15]).astype(np.int8)
        return child

    def radiate(self, ancestor, n, depth):
        """n descendants on a coalescent tree, about `depth` mutations from the ancestor."""
        waits = self.rng.exponential(1 / np.arange(2, n + 1) ** 1.5)
        lineages = [ancestor]
        for wait in waits * depth / max(waits.sum(), 1e-9):
            lineages.append(lineages[self.rng.integers(len(lineages))])
            lineages = [self.mutate(lineage, wait) for lineage in lineages]
        return lineages


def genotypes(n_rows, n_sites, n_clades, seed, divergence=0.04):
    """Clades of very unequal size and depth, each at the end of a long branch."""
    rng = np.random.default_rng(seed)
    genome, stem = Genome(n_sites, rng), divergence * n_sites
    sizes = 1 + rng.multinomial(n_rows - n_clades, rng.dirichlet(np.full(n_clades, 0.6)))
    rows = []
    for founder, size in zip(genome.radiate(genome.root, n_clades, stem), sizes, strict=True):
        founder = genome.mutate(founder, stem * rng.uniform(0.3, 0.8))
        rows += genome.radiate(founder, size, stem * rng.uniform(0.15, 0.6))
    table = as_table(np.array(rows))
    return table, pd.Series(np.arange(n_clades).repeat(sizes), table.index)


def lineages(n_rows, n_sites, seed, seasons=10, per_season=8.0):
    """An epidemic sampled season by season, in the order of time.

    A sequence that founds a twentieth of all samples, and has gone two seasons since its lineage
    was named, starts a new lineage. So lineages are nested, and parents are paraphyletic.
    """
    rng = np.random.default_rng(seed)
    genome, width = Genome(n_sites, rng), n_rows // seasons
    sequences, parents, alive = [genome.root], [0], np.array([0])
    for _ in range(seasons):
        chosen = rng.choice(alive, width, p=rng.dirichlet(np.full(len(alive), 8 / len(alive))))
        alive = len(sequences) + np.arange(width)
        sequences += [genome.mutate(sequences[parent], per_season) for parent in chosen]
        parents += list(chosen)
    descendants = np.ones(len(parents))
    for node in range(len(parents) - 1, 0, -1):
        descendants[parents[node]] += descendants[node]
    names, age = np.zeros((2, len(parents)), int)
    for node, parent in list(enumerate(parents))[1:]:
        names[node], age[node] = names[parent], age[parent] + 1
        if age[node] >= 2 and descendants[node] >= n_rows / 20:
            names[node], age[node] = node, 0
    table = as_table(np.array(sequences[1:]))
    return table, pd.Series(pd.factorize(names[1:])[0], table.index)


def nested(n_rows, n_sites, seed, branching=(3, 3), branch=(0.08, 0.02), noise=0.004):
    """Clades within clades on equal branches, with noise at the tips, and the truth by depth."""
    rng = np.random.default_rng(seed)
    founders = rng.integers(4, size=(1, n_sites), dtype=np.int8)
    unused = rng.permutation(n_sites)
    for children, share in zip(branching, branch, strict=True):
        founders = founders.repeat(children, axis=0)
        for founder in founders:
            sites, unused = np.split(unused, [round(share * n_sites)])
            founder[sites] ^= 1
    tip = np.arange(n_rows) % len(founders)
    table = as_table(founders[tip] ^ (rng.random((n_rows, n_sites), np.float32) < noise))
    below = len(founders) // np.cumprod(branching)
    return table, pd.DataFrame(tip[:, None] // below, table.index)


def recombinants(table, clades, n, rng):
    """Rows that join two rows of different clades somewhere in the middle half of the sites."""
    cells, clades, rows = table.to_numpy(object), np.asarray(clades), []
    for _ in range(n):
        first, second = (
            rng.choice(np.flatnonzero(clades == clade))
            for clade in rng.choice(np.unique(clades), 2, replace=False)
        )
        point = int(table.shape[1] * rng.uniform(0.25, 0.75))
        rows.append(np.append(cells[first, :point], cells[second, point:]))
    names = [f"recombinant{i}" for i in range(n)]
    return pd.DataFrame(rows, names, table.columns, object).astype(table.dtypes.iloc[0])


def newick(truth):
    """The tree of `nested`'s truth, whose columns run from coarse to fine."""

    def branch(rows, depth):
        if depth == rows.shape[1]:
            return f"({','.join(f'{name}:0.1' for name in rows.index)}):1"
        return f"({','.join(branch(part, depth + 1) for _, part in rows.groupby(depth))}):1"

    return branch(truth, 0) + ";\n"
