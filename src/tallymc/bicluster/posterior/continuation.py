"""Carrying a fit's levels and names over to a fit of the same rows and more."""

import json
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from tallymc.arrays import IntArray
from tallymc.bicluster.model.partitions import UNMATCHED, in_order_of_appearance, match_clusters
from tallymc.bicluster.posterior.hierarchy import MOST_LEVELS, Cut, Pieces, Profiles
from tallymc.bicluster.posterior.levels import (
    Levels,
    for_all_rows,
    n_clusters,
    name_clusters,
    parents_of,
    store_levels,
)
from tallymc.bicluster.posterior.prediction import cluster_probabilities
from tallymc.bicluster.posterior.trace import Posterior
from tallymc.bicluster.preprocessing.encoding import MISSING, Encoding, encode, smallest_integer
from tallymc.errors import InputError, counted, name_some
from tallymc.sampling.threads import one_blas_thread

CHANGE_COLUMNS = ["level", "cluster", "change", "other", "earlier_rows", "new_rows"]
# A cluster with no larger share of earlier rows is new, and not a split.
NEW_SHARE = 0.1


def extend(posterior: Posterior, table: Any) -> tuple[Encoding, IntArray]:
    """The fitted rows, then the table's other rows; and a partition of them all to start from."""
    old, new = posterior.likelihood.encoding, encode(table)
    values = old.values.union(new.values).sort_values()
    lookup = np.append(values.get_indexer(old.values), MISSING)
    old = replace(old, codes=lookup.astype(smallest_integer(len(values)))[old.codes], values=values)
    codes, rows = old.recode(table)
    numbered = old.rows.dtype.kind == "i"
    if not isinstance(table, pd.DataFrame) or table.index.equals(pd.RangeIndex(len(table))):
        # Rows without names of their own are numbered on from the fitted ones.
        rows = rows + (old.rows.max() + 1 if numbered else len(old.rows))
    names = old.rows if numbered and rows.dtype.kind == "i" else old.rows.astype(str)
    rows = rows.astype(names.dtype)

    known = names.get_indexer(rows)
    changed = (known >= 0) & (codes != old.codes[known]).any(axis=1)
    if changed.any():
        raise InputError(
            f"The fit already has rows named {name_some(rows[changed])}, with other values. "
            "Rename them if they are new rows. To correct rows, fit the whole table again."
        )
    if (known >= 0).all():
        raise InputError("The fit already has all of these rows, so there is nothing to add.")
    fresh = known < 0
    probability = cluster_probabilities(posterior, posterior.likelihood.encoding.recode(table)[0])
    return (
        Encoding(
            np.vstack([old.codes, codes[fresh]]), names.append(rows[fresh]), old.sites, values
        ),
        np.append(posterior.labels, probability[fresh, :-1].argmax(axis=1)),
    )


@one_blas_thread()
def continue_levels(old: Levels, idata: xr.DataTree, notes: list[str]) -> None:
    """Replace the levels of a fit, whose first rows are those of `old`, by ones that continue its.

    The levels keep their places and their distances, since the names depend on them.
    """
    new = Levels(Posterior(idata))
    variants, labels = new.variants[new.counted], new.posterior.labels[new.counted]
    heights = old.stored["height"].to_numpy()
    finer = list(heights[old.best + 1 :])
    # Structure that only now shows can be added at the fine end, where it changes no name.
    shown = new.stored["height"].to_numpy()[new.best + 1 :]
    finer += list(shown[shown < min(finer, default=np.inf)][: MOST_LEVELS - len(heights)])
    pieces = Pieces(variants, labels) if finer else None
    groups = _ancestors(old, new, Profiles(variants, labels))
    cuts = [Cut(group[labels], heights[depth]) for depth, group in enumerate(groups)]
    cuts += [Cut(labels, np.nan), *(pieces.at(height) for height in finer if pieces)]
    cuts = for_all_rows(new, cuts, old.best)

    retired = json.loads(old.stored.attrs.get("retired", '{"names": [], "numbers": []}'))
    taken = {*retired["names"], *old.stored["name"].to_numpy()}
    names: list[list[str]] = []
    changes: list[tuple[Any, ...]] = []
    for depth, cut in enumerate(cuts):
        parents = parents_of(cut, cuts[depth - 1], names[-1]) if depth else [""] * n_clusters(cut)
        kept: list[str | None] = [None] * len(parents)
        if depth < len(old.titles):
            earlier = old.names(depth)
            for cluster, match in enumerate(_continued(old.labels(depth), cut.labels)):
                if match != UNMATCHED and earlier[match].rpartition(".")[0] == parents[cluster]:
                    kept[cluster] = earlier[match]
        names.append(name_clusters(parents, kept, taken))
        if depth < len(old.titles):
            changes += _changes(old, depth, cut.labels, names[-1])

    position = old.names(old.best).get_indexer(names[old.best])
    used = {*retired["numbers"], *old.numbers.tolist()}
    numbers = np.where(position >= 0, old.numbers[position], max(used) + (position < 0).cumsum())
    retired = {
        "names": sorted(taken.difference(*names)),
        "numbers": sorted(used.difference(numbers.tolist())),
    }
    store_levels(new, cuts, old.best, names, numbers, changes=changes, retired=retired)

    before, n_earlier = old.posterior.idata.attrs, len(old.original)
    idata.attrs.update({key: before[key] for key in ("reference", "reading") if key in before})
    added = (
        f"Updated a fit of {counted(n_earlier, 'row')} with {len(new.original) - n_earlier:,} more."
    )
    idata.attrs["notes"] = json.dumps([*json.loads(before.get("notes", "[]")), added, *notes])


def _shared(earlier: IntArray, labels: IntArray) -> IntArray:
    """(cluster, earlier cluster) numbers of earlier rows."""
    shared = np.zeros((labels.max() + 1, earlier.max() + 1), int)
    np.add.at(shared, (labels[: len(earlier)], earlier), 1)
    return shared


def _continued(earlier: IntArray, labels: IntArray) -> IntArray:
    """The earlier cluster that each continues, one to one, or `UNMATCHED`.

    It has at least half of the earlier cluster's rows, or half of its earlier rows are from there.
    """
    shared, match = _shared(earlier, labels), np.full(labels.max() + 1, UNMATCHED)
    found = match_clusters(labels[: len(earlier)], earlier)
    match[: len(found)] = found
    kept = shared[np.arange(len(match)), match]
    whole = np.bincount(earlier)[match]
    is_new = shared.sum(axis=1) <= NEW_SHARE * np.bincount(labels)
    return np.where((2 * kept >= whole) | ((2 * kept >= shared.sum(1)) & ~is_new), match, UNMATCHED)


def _ancestors(old: Levels, new: Levels, profiles: Profiles) -> list[IntArray]:
    """For each coarser level, the group of each cluster of the new best partition.

    A cluster stays under the groups of its earlier rows. A new one joins the nearest group that is
    within the level's distance, or else founds one.
    """
    if not old.best:
        return []
    earlier, labels = old.posterior.labels, new.posterior.labels
    shared, match = _shared(earlier, labels), _continued(earlier, labels)
    placed = (match != UNMATCHED) | (shared.sum(axis=1) > NEW_SHARE * np.bincount(labels))
    placed[shared.sum(axis=1).argmax()] = True
    first = np.unique(earlier, return_index=True)[1]
    source = first[np.where(match != UNMATCHED, match, shared.argmax(axis=1))]
    groups = np.array([old.labels(depth)[source] for depth in range(old.best)])
    distances, heights = np.nan_to_num(profiles.distances(), nan=1), old.stored["height"].to_numpy()
    for cluster in np.flatnonzero(~placed):
        others = np.flatnonzero(placed)
        groups[:, cluster] = groups.max() + 1
        for depth in reversed(range(old.best)):
            mean = pd.Series(distances[cluster, others]).groupby(groups[depth, others]).mean()
            if mean.min() <= heights[depth]:
                relative = others[groups[depth, others] == mean.idxmin()][0]
                groups[: depth + 1, cluster] = groups[: depth + 1, relative]
                break
        placed[cluster] = True
    return [in_order_of_appearance(group) for group in groups]


def _changes(old: Levels, depth: int, labels: IntArray, names: list[str]) -> list[tuple[Any, ...]]:
    """Rows of the table of changes, for one level."""
    earlier, title = old.names(depth), old.titles[depth]
    shared, sizes = _shared(old.labels(depth), labels), np.bincount(labels).tolist()
    changes: list[tuple[Any, ...]] = []
    for name, sources, size in zip(names, shared, sizes, strict=True):
        if name not in earlier:
            n_earlier = int(sources.sum())
            is_split = n_earlier > NEW_SHARE * size
            kind = ("split", earlier[sources.argmax()]) if is_split else ("new", "")
            changes.append((title, name, *kind, n_earlier, size - n_earlier))
    for name, fates in zip(earlier, shared.T, strict=True):
        if name not in names:
            changes.append((title, name, "merged", names[fates.argmax()], int(fates.sum()), 0))
    return changes
