"""The report of a bi-clustering: the groups, what defines them, and how sure that is."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from tallymc import plots
from tallymc.bicluster.estimator import BiClustering
from tallymc.errors import counted, name_some
from tallymc.report.page import Page, Section, percent

MOST_CLUSTERS = 50
MOST_VALUES = 5
MOST_ROWS = 20
SURE = 0.9


def clusters_page(fit: BiClustering) -> Page:
    rows, dropped = fit.row_table(), fit.encoding_.dropped_sites()
    sites = len(fit.encoding_.sites)
    notes = [f"The model uses {sites - len(dropped):,} of {counted(sites, 'site')}."]
    notes += [
        f"Left out {counted(len(alike), 'site')} ({reason}): {name_some(alike.index, 10)}."
        for reason, alike in dropped.groupby(dropped)
    ]
    return Page(
        title=f"Clusters of {counted(len(rows), 'row')}",
        answer=list(_answer(fit, rows)),
        sections=list(_sections(fit, rows)),
        converged=fit.converged_,
        verdict=fit.convergence_report(),
        notes=notes,
        attrs=fit.idata_.attrs,
    )


def _answer(fit: BiClustering, rows: pd.DataFrame) -> Iterator[str]:
    sizes, clusters = rows["cluster"].value_counts(), fit.cluster_table()
    counts = clusters.groupby("level").size()
    smallest = f"{sizes.min():,} to " if sizes.min() < sizes.max() else ""
    best = f"{counted(len(sizes), 'cluster')} of {smallest}{counted(sizes.max(), 'row')}"
    if len(counts) > 1:
        listed = ", ".join(f"{count:,}" for count in counts[:-1])
        yield (
            f"The {len(rows):,} rows fall into {len(counts)} nested levels, of {listed} and "
            f"{counts.iloc[-1]:,} clusters."
        )
        yield f"The model's best partition is {fit.labels_level_}, with {best}."
    elif len(sizes) > 1:
        yield f"The {len(rows):,} rows fall into {best}, with no coarser or finer level."
    else:
        yield f"No groups were found: the best partition keeps all {len(rows):,} rows together."
    if "changes" in fit.idata_["levels"].attrs:
        yield _changes_in_words(fit)
    if len(marks := fit.characteristic_values()):
        yield (
            f"Characteristic values at {counted(marks['site'].nunique(), 'site')} "
            f"define {marks['cluster'].nunique():,} of the {len(sizes):,} clusters."
        )
    # Chains that disagree give no probabilities worth putting first.
    if fit.converged_:
        chance = fit.cluster_count().get(len(sizes), 0)
        unsure = (rows["probability"] < SURE).sum()
        yield (
            f"The probability of exactly {counted(len(sizes), 'cluster')} is {percent(chance)}. "
            f"{len(rows) - unsure:,} of the {len(rows):,} rows are at least {SURE:.0%} sure to be "
            "in the right one."
        )
    if len(mosaics := fit.mosaics()):
        yield f"Mosaics of two clusters: {name_some(mosaics.index, 3)}."


def _changes_in_words(fit: BiClustering) -> str:
    changes = fit.changes()
    kinds = {"new": "{0} is new", "split": "{0} split from {1}", "merged": "{0} merged into {1}"}
    changes = changes[changes["level"] == fit.labels_level_]
    said = [kinds[row.change].format(row.cluster, row.other) for row in changes.itertuples()]
    rest = f"; and {len(said) - MOST_VALUES:,} more" if len(said) > MOST_VALUES else ""
    listed = "; ".join(said[:MOST_VALUES]) or "every cluster continues, and none is new"
    return f"Since the earlier fit, at {fit.labels_level_}: {listed}{rest}."


def _level_sections(fit: BiClustering) -> Iterator[Section]:
    clusters = fit.cluster_table()
    nested = clusters["level"].nunique() > 1
    if nested:
        yield Section(
            "The levels",
            "Each level divides the one above it, and a name says where a cluster lies: A.2 is the "
            "second part of A. Support, from 0 to 1, says how well a cluster comes back when the "
            "sites are resampled.",
            lambda: plots.plot_levels(fit),
        )
    if len(changes := fit.changes()):
        yield Section(
            "What the update changed",
            "Clusters that are not listed continue under their names."
            + _first_of(len(changes), MOST_CLUSTERS, "first"),
            table=changes[:MOST_CLUSTERS].rename(
                columns=lambda c: c.replace("_", " ").capitalize()
            ),
        )
    for level, own in clusters.groupby("level"):
        best = level == fit.labels_level_
        most = MOST_CLUSTERS if best else MOST_ROWS
        text = (
            "The model's best partition. The figure has the rows by cluster, at the sites that "
            "tell the clusters apart best. Labels number the clusters from 0. "
        )
        yield Section(
            f"{level}: {counted(len(own), 'cluster')} and what defines them"
            if nested
            else "The clusters and what defines them",
            text * best
            + "Characteristic values tell a cluster from all other rows; the best come first."
            + _first_of(len(own), most, "largest"),
            partial(plots.plot_clustered_table, fit, level=level) if best else None,
            _cluster_table(
                fit, level, own[own["rows"].rank(method="first", ascending=False) <= most]
            ),
        )


def _first_of(total: int, most: int, kind: str) -> str:
    return f" The {kind} {most} of {total:,} are listed." if total > most else ""


def _sections(fit: BiClustering, rows: pd.DataFrame) -> Iterator[Section]:
    yield from _level_sections(fit)
    if len(mosaics := fit.mosaics()):
        shown = mosaics[:MOST_ROWS].rename_axis("row").reset_index().drop(columns="cluster")
        yield Section(
            "Mosaics",
            "These rows follow one cluster along part of the sites and another elsewhere, as "
            "recombinants and chimeras do. A breakpoint is the first site that shows the change."
            + _first_of(len(mosaics), MOST_ROWS, "first"),
            table=shown.rename(columns=str.capitalize),
        )
    yield Section(
        "Which sites matter",
        "By default a site is noise if it says nothing about the clusters, weak if its values "
        "differ in frequency between them, and strong if a value is characteristic of a cluster.",
        lambda: plots.plot_site_status(fit),
    )
    if rows["probability"].isna().all():  # Only the best partition was searched for.
        return
    yield Section(
        "How many clusters",
        "The probability of each number of clusters. Small clusters that come and go count too, so "
        "it need not peak at the number in the best partition.",
        lambda: plots.plot_cluster_count(fit),
    )
    unsure = rows[(rows["probability"] < SURE) | rows["in_doubt"]].sort_values("probability")
    shown = unsure[:MOST_ROWS]
    table = {
        "Row": shown.index,
        "Cluster": fit.levels_.loc[shown.index, fit.labels_level_],
        "Probability": shown["probability"].map(percent),
        "Chains": shown["in_doubt"].map({True: "disagree", False: "agree"}),
    }
    listed = f" The table has the least sure {len(shown)} of {counted(len(unsure), 'unsure row')}."
    yield Section(
        "How sure the grouping is",
        "The probability that two rows share a cluster. Solid squares are clusters beyond doubt."
        + (listed if len(shown) else ""),
        lambda: plots.plot_coclustering(fit),
        pd.DataFrame(table) if len(shown) else None,
    )


def _cluster_table(fit: BiClustering, level: str, clusters: pd.DataFrame) -> pd.DataFrame:
    marks, names, lines = fit.characteristic_values(level=level), fit.levels_[level], []
    for name in clusters.index:
        own = marks[marks["cluster"] == name]
        values = ", ".join(
            mark.marker + f" ({mark.protein_marker})" * bool(mark.protein_marker)
            for mark in own[:MOST_VALUES].itertuples()
        )
        rest = f" and {len(own) - MOST_VALUES:,} more" if len(own) > MOST_VALUES else ""
        lines.append((values + rest or "none", name_some(names.index[names == name], 2)))
    table = pd.DataFrame(lines, clusters.index, ["Characteristic values", "Members"])
    figures = {
        "Cluster": clusters.index,
        "Label": clusters["label"],
        "Rows": clusters["rows"].map("{:,}".format),
        "Support": clusters["support"].map("{:.2f}".format),
    }
    return pd.DataFrame(figures).dropna(axis=1).join(table)
