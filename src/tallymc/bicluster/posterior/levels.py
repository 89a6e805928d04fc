"""The levels of a fit: their names, their place in the DataTree, and what the draws say of them."""

import json
import string
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count, product
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from tallymc.arrays import BoolArray, FloatArray, IntArray
from tallymc.bicluster.model.partitions import largest_first, overlap
from tallymc.bicluster.posterior.hierarchy import Cut, bootstrap_support, choose_levels
from tallymc.bicluster.posterior.trace import Posterior
from tallymc.bicluster.posterior.variants import Variants
from tallymc.errors import one_of
from tallymc.sampling.threads import one_blas_thread

# Names that pandas, R or a spreadsheet would not read back as text.
NOT_TEXT = {"NA", "INF", "NAN"}
MOST_DRAWS = 200


@dataclass(frozen=True, eq=False)
class Levels:
    """A view of a fit's levels. A level is given by its depth, from 0 for the coarsest."""

    posterior: Posterior

    @cached_property
    def variants(self) -> Variants:
        return Variants.of(self.posterior.likelihood.encoding)

    @cached_property
    def counted(self) -> IntArray:
        """Positions of the rows that the model counts, which leaves out copies."""
        return np.flatnonzero(self.original == np.arange(len(self.original)))

    @cached_property
    def original(self) -> IntArray:
        """(row,) position of the row that each is a copy of, or its own."""
        return self.posterior.likelihood.original

    @cached_property
    def stored(self) -> xr.Dataset:
        return self.posterior.idata["levels"].to_dataset()

    @property
    def titles(self) -> list[str]:
        return self.stored["level"].to_numpy().tolist()

    @property
    def best(self) -> int:
        """The depth of the best partition."""
        return self.titles.index(self.stored.attrs["labels_level"])

    def depth(self, level: str | None) -> int:
        if level is None:
            return self.best
        one_of("level", level, self.titles)
        return self.titles.index(level)

    def labels(self, depth: int) -> IntArray:
        """(row,) each row's position among the level's clusters."""
        return self.stored["member_of"].to_numpy()[:, depth].astype(int)

    def names(self, depth: int) -> pd.Index:
        return pd.Index(self._by_cluster("name", depth), dtype=str, name="cluster")

    def support(self, depth: int) -> FloatArray:
        return self._by_cluster("support", depth)

    @property
    def numbers(self) -> IntArray:
        """The number of each cluster of the best partition, which an update keeps."""
        return self.stored["number"].to_numpy()

    def called(self, level: str | None) -> pd.Index:
        """What a level's clusters go by in tables: numbers as in `labels_`, unless it is named."""
        if level is None:
            return pd.Index(self.numbers, name="cluster")
        return self.names(self.depth(level))

    def order(self, depth: int) -> IntArray:
        """A level's clusters in the order of their names, in which relatives are neighbours."""
        keys = [[(len(part), part) for part in name.split(".")] for name in self.names(depth)]
        return np.array(sorted(range(len(keys)), key=keys.__getitem__))

    def table(self) -> pd.DataFrame:
        names = {
            title: self.names(depth)[self.labels(depth)] for depth, title in enumerate(self.titles)
        }
        return pd.DataFrame(names, self.posterior.likelihood.encoding.rows.rename("id"))

    def drawn(self, depth: int, most: int = MOST_DRAWS) -> Iterator[IntArray]:
        """The level in evenly spaced draws, in which rows may have moved between its clusters.

        A drawn cluster stands for the cluster that has most of its rows. Below the best partition,
        a row that stays keeps its piece, and one that moves gets -1.
        """
        partitions = self.posterior.partitions.reshape(-1, len(self.original))
        labels, reference = self.labels(depth), self.labels(min(depth, self.best))
        for partition in partitions[:: -(-len(partitions) // most)]:
            moved = overlap(partition[self.counted], reference[self.counted]).argmax(1)[partition]
            yield moved if depth <= self.best else np.where(moved == reference, labels, -1)

    def _by_cluster(self, name: str, depth: int) -> Any:
        at_depth: BoolArray = self.stored["depth"].to_numpy() == depth
        return self.stored[name].to_numpy()[at_depth]


@one_blas_thread()
def add_levels(idata: xr.DataTree) -> None:
    """Choose, name and store the levels of a fit that has its best partition."""
    view = Levels(Posterior(idata))
    labels, variants = view.posterior.labels, view.variants[view.counted]
    cuts, best = choose_levels(variants, np.unique(labels[view.counted], return_inverse=True)[1])
    cuts = for_all_rows(view, cuts, best)
    names: list[list[str]] = []
    for depth, cut in enumerate(cuts):
        parents = parents_of(cut, cuts[depth - 1], names[-1]) if depth else [""] * n_clusters(cut)
        names.append(name_clusters(parents, [None] * len(parents), set()))
    store_levels(view, cuts, best, names, np.arange(labels.max() + 1))


def for_all_rows(view: Levels, cuts: list[Cut], best: int) -> list[Cut]:
    """Extend cuts of the counted rows to their copies, and put the largest cluster first."""
    position = view.counted.searchsorted(view.original)
    whole = [Cut(largest_first(cut.labels[position]), cut.height) for cut in cuts]
    whole[best] = Cut(view.posterior.labels, np.nan)
    return whole


def n_clusters(cut: Cut) -> int:
    return int(cut.labels.max()) + 1


def parents_of(cut: Cut, above: Cut, names_above: Sequence[str]) -> list[str]:
    first = np.unique(cut.labels, return_index=True)[1]
    return [names_above[parent] for parent in above.labels[first]]


def name_clusters(parents: list[str], kept: Sequence[str | None], taken: set[str]) -> list[str]:
    """Each cluster's kept name, or else the next one under its parent that is not taken.

    The first part is in letters, since a spreadsheet would make 1.1 of the name 1.10.
    """

    def unused(parent: str) -> Iterator[str]:
        words = (word for size in count(1) for word in product(string.ascii_uppercase, repeat=size))
        names = (f"{parent}.{number}" for number in count(1)) if parent else map("".join, words)
        return (name for name in names if name not in taken and name not in NOT_TEXT)

    supply = {parent: unused(parent) for parent in set(parents)}
    return [name or next(supply[parent]) for parent, name in zip(parents, kept, strict=True)]


def store_levels(
    view: Levels,
    cuts: list[Cut],
    best: int,
    names: list[list[str]],
    numbers: IntArray,
    **history: Any,
) -> None:
    """Write the group "levels". `history` is what an update records, kept as JSON."""
    support = bootstrap_support(
        view.variants[view.counted], [cut.labels[view.counted].astype(int) for cut in cuts]
    )
    titles = [f"level_{depth + 1}" for depth in range(len(cuts))]
    view.posterior.idata["levels"] = xr.Dataset(
        {
            "member_of": (("row", "level"), np.array([cut.labels for cut in cuts], np.int32).T),
            "height": ("level", [cut.height for cut in cuts]),
            "name": ("cluster", np.concatenate(names).astype(object)),
            "depth": ("cluster", np.arange(len(cuts)).repeat([len(level) for level in names])),
            "support": ("cluster", np.concatenate(support)),
            "number": ("label", numbers),
        },
        {"row": view.posterior.likelihood.encoding.rows.to_numpy(), "level": titles},
        {"labels_level": titles[best]} | {key: json.dumps(item) for key, item in history.items()},
    )


def cluster_table(levels: Levels) -> pd.DataFrame:
    """`BiClustering.cluster_table` describes the table."""
    membership, parts = levels.posterior.idata["estimate"]["membership"].to_numpy(), []
    for depth, title in enumerate(levels.titles):
        labels, staying = levels.labels(depth), membership
        if depth < levels.best and np.isfinite(membership).any():
            staying = np.mean([drawn == labels for drawn in levels.drawn(depth)], axis=0)
        sizes = np.bincount(labels)
        columns = {
            "level": title,
            "rows": sizes,
            "support": levels.support(depth),
            "probability": np.bincount(labels, staying) / sizes,
            "label": levels.numbers if depth == levels.best else np.nan,
        }
        parts.append(pd.DataFrame(columns, levels.names(depth)).iloc[levels.order(depth)])
    return pd.concat(parts).astype({"label": "Int64"})
