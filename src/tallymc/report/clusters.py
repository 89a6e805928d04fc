"""The report of a bi-clustering: the groups, what defines them, and how sure that is."""

from collections.abc import Iterator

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
    sizes = rows["cluster"].value_counts()
    if len(sizes) == 1:
        yield f"No groups were found: the best partition keeps all {len(rows):,} rows together."
    else:
        smallest = f"{sizes.min():,} to " if sizes.min() < sizes.max() else ""
        yield (
            f"The {len(rows):,} rows fall into {len(sizes):,} clusters of "
            f"{smallest}{counted(sizes.max(), 'row')}."
        )
        marks = _defining_values(fit)
        if len(marks):
            yield (
                f"Characteristic values at {counted(marks['site'].nunique(), 'site')} "
                f"define {marks['cluster'].nunique():,} of the clusters."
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


def _sections(fit: BiClustering, rows: pd.DataFrame) -> Iterator[Section]:
    cut = f" The {MOST_CLUSTERS} largest are listed." if fit.n_clusters_ > MOST_CLUSTERS else ""
    yield Section(
        "The clusters and what defines them",
        "The rows by cluster, at the sites that tell the clusters apart best. Clusters are "
        f"numbered from 0, largest first; values are written as site: value.{cut}",
        lambda: plots.plot_clustered_table(fit),
        _cluster_table(fit, rows),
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
        "Cluster": shown["cluster"],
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


def _defining_values(fit: BiClustering) -> pd.DataFrame:
    """Characteristic values, without those that most other rows have too."""
    marks = fit.characteristic_values()
    return marks[marks["frequency_elsewhere"] <= 0.5]


def _cluster_table(fit: BiClustering, rows: pd.DataFrame) -> pd.DataFrame:
    marks, lines = _defining_values(fit), []
    for cluster in range(min(fit.n_clusters_, MOST_CLUSTERS)):
        members, own = rows.index[rows["cluster"] == cluster], marks[marks["cluster"] == cluster]
        values = ", ".join(f"{mark.site}: {mark.value}" for mark in own[:MOST_VALUES].itertuples())
        rest = f" and {len(own) - MOST_VALUES:,} more" if len(own) > MOST_VALUES else ""
        lines.append((cluster, len(members), values + rest or "none", name_some(members, 2)))
    return pd.DataFrame(lines, columns=["Cluster", "Rows", "Characteristic values", "Members"])
