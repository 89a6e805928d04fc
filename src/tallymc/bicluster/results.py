"""The questions that a fitted bi-clustering answers, as labelled tables."""

import json
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.utils.validation import check_is_fitted

from tallymc.arrays import IntArray
from tallymc.bicluster.model.partitions import coclustering
from tallymc.bicluster.posterior import agreement, annotations, markers, summaries
from tallymc.bicluster.posterior.continuation import CHANGE_COLUMNS
from tallymc.bicluster.posterior.levels import Levels, cluster_table
from tallymc.bicluster.posterior.mosaics import Parents
from tallymc.bicluster.posterior.novelty import Neighbours
from tallymc.bicluster.posterior.point_estimates import Loss, least_loss
from tallymc.bicluster.posterior.prediction import cluster_probabilities, prediction_table
from tallymc.bicluster.posterior.trace import Posterior
from tallymc.bicluster.preprocessing.encoding import MISSING, Encoding
from tallymc.bicluster.steps.moves import MOVES
from tallymc.errors import InputError, name_some
from tallymc.io.trees import read_tree
from tallymc.sampling.threads import one_blas_thread

MOST_COCLUSTERED_ROWS = 30_000


class Results:
    """The methods of `BiClustering` that read a fit. All of them are functions of `idata_`."""

    idata_: xr.DataTree
    _view: Posterior
    _derived: dict[Hashable, Any]

    @property
    def encoding_(self) -> Encoding:
        """The table as it was encoded: its `rows`, `sites`, `columns` and `dropped_sites()`."""
        return self._posterior.likelihood.encoding

    @property
    def levels_(self) -> pd.DataFrame:
        """Each row's cluster in up to five nested partitions, coarsest first, by dotted name."""
        return self._levels.table()

    @property
    def labels_level_(self) -> str:
        """The column of `levels_` that is the partition of `labels_`."""
        return self._levels.titles[self._levels.best]

    def cluster_table(self) -> pd.DataFrame:
        """Every cluster of every level, with how far it can be trusted.

        Returns
        -------
        DataFrame
            By name: the cluster's `level` and number of `rows`; its `support`, from 0 to 1, which
            says how well it comes back when the sites are resampled; its rows' mean posterior
            `probability` of belonging to it, or to its cluster of `labels_` if it is finer; and at
            the level of `labels_`, its `label` there.

        Examples
        --------
        >>> import tallymc as tm
        >>> table = tm.planted_clusters(40, 20, 2, random_state=0).table
        >>> tm.BiClustering(draws=0).fit(table).cluster_table()["rows"].to_dict()
        {'A': 20, 'B': 20}
        """
        return self._kept("clusters", cluster_table).copy()

    def row_table(self) -> pd.DataFrame:
        """Each row's cluster, and how sure that is.

        Returns
        -------
        DataFrame
            By row: its `cluster`; the `probability` that it belongs there; `in_doubt`, if chains
            disagree on that; and `mosaic`, `parents` and `breakpoints`, as in `mosaics`.

        Notes
        -----
        The probability is the share of draws that have the row in its cluster's counterpart, the
        clusters of a draw being matched one to one with those of `labels_`.
        """
        rows, estimate = self.encoding_.rows.rename("id"), self.idata_["estimate"]
        names = {"cluster": "labels", "probability": "membership", "in_doubt": "in_doubt"}
        table = pd.DataFrame({new: estimate[old].to_numpy() for new, old in names.items()}, rows)
        table["cluster"] = self._levels.numbers[table["cluster"]]
        parents = self._kept("parents", Parents)
        return table.join(
            self._kept("mosaics", lambda _: parents.table(self.encoding_.codes, rows))
        )

    def mosaics(self) -> pd.DataFrame:
        """The fitted rows that follow one cluster along part of the sites, and another elsewhere.

        These are recombinants, chimeras or mixed-up segments, if the sites are in genome order.

        Returns
        -------
        DataFrame
            By row: its `cluster`; its `parents`, by their names at the level of `labels_` and in
            the order of the sites; and one or two `breakpoints`, each the first site that shows
            the change of parent.
        """
        table = self.row_table()
        return table.loc[table["mosaic"], ["cluster", "parents", "breakpoints"]]

    def site_table(self) -> pd.DataFrame:
        """Every site, with what it says about the clusters.

        Returns
        -------
        DataFrame
            By site: `n_values`, the share `missing`, its `status`, and `p_<status>` for each. The
            status is the most probable one, or else says why the site was dropped.
        """
        encoding, probability = self.encoding_, self.site_status()
        table = pd.DataFrame(
            {"n_values": encoding.n_values, "missing": (encoding.codes == MISSING).mean(axis=0)},
            encoding.sites.rename("site"),
        )
        table["status"] = pd.concat([probability.idxmax(axis=1), encoding.dropped_sites()])
        return table.join(probability.add_prefix("p_"))

    def cluster_count(self) -> pd.Series:
        """The posterior probability of each number of clusters.

        Returns
        -------
        Series
        """
        return summaries.cluster_count(self._posterior.partitions)

    def coclustering(self, rows: Any = None) -> pd.DataFrame:
        """The probability that two rows share a cluster.

        Parameters
        ----------
        rows : sequence, optional
            The names of the rows to compare. By default all.

        Returns
        -------
        DataFrame of shape (n_rows, n_rows)
        """
        names = self.encoding_.rows
        wanted = names if rows is None else pd.Index(rows)
        position = names.get_indexer(wanted)
        if (position < 0).any():
            raise InputError(f"The fit has no rows {name_some(wanted[position < 0])}.")
        if len(wanted) > MOST_COCLUSTERED_ROWS:
            raise InputError(
                f"A matrix of {len(wanted):,} by {len(wanted):,} rows is too large. Name at most "
                f"{MOST_COCLUSTERED_ROWS:,} with rows=."
            )
        draws = self._posterior.partitions.reshape(-1, len(names))[:, position]
        return pd.DataFrame(coclustering(draws), wanted, wanted, copy=False)

    def point_estimate(self, loss: Loss = "vi") -> IntArray:
        """The partition of least expected loss.

        Parameters
        ----------
        loss : {"vi", "binder"}, default "vi"
            Variation of information, or the number of pairs wrongly joined or parted.

        Returns
        -------
        ndarray of shape (n_rows,)
            Clusters are numbered from 0, largest first.
        """
        draws = list(self._posterior.draws(effort=0.5))
        partitions = np.array([draw.labels for draw in draws])
        weights = np.array([draw.weight for draw in draws])
        starts = [self._posterior.labels, *partitions[:: -(-len(draws) // 3)]]
        return least_loss(partitions, weights, starts, loss)

    def column_status(self) -> pd.DataFrame:
        """The probability of each status, for each (site, value) column.

        Returns
        -------
        DataFrame of shape (n_columns, n_statuses)
        """
        names = self._posterior.likelihood.status_names
        return pd.DataFrame(self._probability("column_status").T, self.encoding_.columns, names)

    def site_status(self) -> pd.DataFrame:
        """The probability of each status, for each site that varies.

        A site is strong if any of its columns is, and noise only if all are. In general it has the
        last of its columns' statuses, in the order of `statuses`.

        Returns
        -------
        DataFrame of shape (n_varying_sites, n_statuses)
        """
        sites = self.encoding_.sites[self.encoding_.n_values > 1].rename("site")
        names = self._posterior.likelihood.status_names
        return pd.DataFrame(self._probability("site_status").T, sites, names)

    def characteristic_values(
        self, threshold: float = 0.5, level: str | None = None
    ) -> pd.DataFrame:
        """The values that tell each cluster from all other rows, the best first.

        A value is characteristic if its rate in the cluster exceeds its rate elsewhere by more
        than one half. One that half of the other rows have is never listed.

        Parameters
        ----------
        threshold : float, default 0.5
            The least posterior probability of a listed value.
        level : str, optional
            A column of `levels_`, whose names then stand for the clusters. By default the clusters
            are those of `labels_`, by number.

        Returns
        -------
        DataFrame
            `cluster`, `site`, `value`; the `probability` that the value is characteristic; its
            `frequency` in the cluster and `frequency_elsewhere`, among rows that have the site;
            the `marker` as people write it, such as K145N where the alignment was read with a
            reference; and the `protein_marker`, where it was also read with an annotation.

        See Also
        --------
        answer_probabilities : Every value's probability in every cluster.

        Examples
        --------
        >>> import tallymc as tm
        >>> table = tm.planted_clusters(40, 20, 2, markers=2, random_state=0).table
        >>> bc = tm.BiClustering(draws=0).fit(table)
        >>> bc.characteristic_values(level="level_1")["cluster"].unique().tolist()
        ['A', 'B']
        """
        if isinstance(threshold, str) or not 0 <= threshold <= 1:
            raise InputError(
                f"threshold must be a probability, not {threshold!r}. Name a level with level=."
            )
        levels = self._levels
        settings = levels.depth(level), threshold
        table = self._kept(("values", *settings), markers.characteristic_values, *settings).copy()
        if level is not None:
            return table
        table["cluster"] = levels.numbers[levels.names(levels.best).get_indexer(table["cluster"])]
        return table.sort_values("cluster", kind="stable", ignore_index=True)

    def answer_probabilities(self, level: str | None = None) -> pd.DataFrame:
        """Each class's probability of each answer, as a latent class analysis reports them.

        Parameters
        ----------
        level : str, optional
            A column of `levels_`. By default the clusters of `labels_`, by number.

        Returns
        -------
        DataFrame
            Posterior means, with a row for each (site, value) and a column for each cluster. A
            cluster's probabilities sum to one at each site.
        """
        return markers.answer_probabilities(self._levels, level)

    def tree_agreement(self, tree: Any) -> pd.DataFrame:
        """How nearly each cluster, at every level, is a clade of a tree.

        Parameters
        ----------
        tree : path or Bio.Phylo tree
            A Newick file. Tips are matched to rows by name, and other tips are ignored. The tree
            is taken as unrooted.

        Returns
        -------
        DataFrame
            By cluster: its `level`, its number of `tips`, and its `agreement`, the Jaccard index
            with the most similar clade, which is 1 if it is that clade. `outside_clade` counts its
            tips that the clade lacks, and `others_in_clade` the clade's other tips.

        See Also
        --------
        tallymc.plots.plot_tree : The tree beside the clusters and their markers.
        """
        return agreement.tree_agreement(self._levels, read_tree(tree))

    def cross_table(
        self, sheet: pd.DataFrame | pd.Series, level: str | None = None
    ) -> pd.DataFrame:
        """The clusters against each column of a sample sheet.

        Parameters
        ----------
        sheet : DataFrame or Series
            Indexed by the names of the rows, in any order. Missing cells are left out.
        level : str, optional
            A column of `levels_`. By default the clusters of `labels_`, by number.

        Returns
        -------
        DataFrame
            For each `cluster`, `column` and `value` that occur together, commonest first: the
            number of `rows`, their `share_of_cluster`, and their `share_of_value`.

        Examples
        --------
        >>> import tallymc as tm
        >>> planted = tm.planted_clusters(40, 20, 2, random_state=0)
        >>> bc = tm.BiClustering(draws=0).fit(planted.table)
        >>> bc.cross_table(planted.labels)["rows"].tolist()
        [20, 20]
        """
        return agreement.cross_table(self._levels, sheet, level)

    def annotation_files(self, tree: Any = None) -> dict[str, bytes]:
        """Files that colour a tree by the levels in iTOL and in Microreact.

        Parameters
        ----------
        tree : path or Bio.Phylo tree, optional
            Name the rows as this tree names its tips, where it has "_" for other signs.

        Returns
        -------
        dict of str to bytes
            The content of `itol_<level>.txt` for each level, and of `microreact.csv`.
        """
        return annotations.annotation_files(self._levels, None if tree is None else read_tree(tree))

    def changes(self) -> pd.DataFrame:
        """What `update` changed: the clusters that split off, appeared or were merged.

        Returns
        -------
        DataFrame
            The `level`, the `cluster`, and the `change`: "split" from the `other` cluster, "new",
            or "merged" into the other. `earlier_rows` and `new_rows` count its members. A cluster
            that continues is not listed, and the table is empty if the fit is not an update.
        """
        listed = json.loads(self._levels.stored.attrs.get("changes", "[]"))
        return pd.DataFrame(listed, columns=CHANGE_COLUMNS)

    def draw_classes(
        self, draws: int = 100, random_state: int | np.random.Generator | None = None
    ) -> xr.Dataset:
        """Joint draws of the partition and the classes of the columns.

        Parameters
        ----------
        draws : int, default 100
            How many to make.
        random_state : int or numpy.random.Generator, optional
            The seed. By default a fresh one.

        Returns
        -------
        xarray.Dataset
            `partition` (draw, row); `status` (draw, column), a position in the statuses; and
            `property` (draw, cluster, column), a position in that status's properties, or -1 for a
            cluster that the draw does not have.
        """
        return summaries.draw_classes(self._posterior, draws, np.random.default_rng(random_state))

    def predict_proba(self, X: Any) -> pd.DataFrame:
        """For new rows, the probability of each cluster of `labels_`, and of a "new" cluster.

        These are the model's probabilities, which rest on the sites that varied in the fit.
        `predict` and `predict_table` look for new lineages at every site.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_sites)
            New rows. Sites are matched by name.

        Returns
        -------
        DataFrame of shape (n_rows, n_clusters + 1)
        """
        codes, rows = self.encoding_.recode(X)
        numbers = self._levels.numbers
        clusters = pd.Index([*numbers.tolist(), "new"], name="cluster")
        table = pd.DataFrame(cluster_probabilities(self._posterior, codes), rows, clusters)
        return table.iloc[:, [*numbers.argsort(), -1]]

    def predict(self, X: Any) -> IntArray:
        """The most probable cluster of each new row, or -1 if the row is novel.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_sites)
            New rows. Sites are matched by name.

        Returns
        -------
        ndarray of shape (n_rows,)

        See Also
        --------
        predict_table : The same with distances, names at each level, and mosaics.
        """
        return self._predictions(*self.encoding_.recode(X))["prediction"].to_numpy(copy=True)

    def predict_table(self, X: Any) -> pd.DataFrame:
        """Where new rows belong at each level, and which are novel or mosaics.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_sites)
            Sites are matched by name. A row's answer does not depend on the rows beside it.

        Returns
        -------
        DataFrame
            `prediction` as from `predict`; `p_<cluster>` and `p_new` as from `predict_proba`; the
            `distance` to the nearest fitted row, as a share of all sites that both have; whether
            the row is `novel`; its name at each level, or "new"; the `nearest` row and the number
            of `differences` from it; and `mosaic`, `parents` and `breakpoints` as from `mosaics`.

        Notes
        -----
        A row is novel if it is further from the fitted rows than those near it are from each
        other, by a factor that 4% of fitted rows reach, or if a new cluster is the most probable.

        Examples
        --------
        >>> import tallymc as tm
        >>> table, labels, _ = tm.planted_clusters(90, 60, 3, markers=10, random_state=0)
        >>> bc = tm.BiClustering(draws=0).fit(table[labels < 2])
        >>> bool(bc.predict_table(table[labels == 2])["novel"].all())
        True
        """
        codes, rows = self.encoding_.recode(X)
        table = self._predictions(codes, rows)
        return table.join(self._kept("parents", Parents).table(codes, table.index))

    def convergence_report(self) -> str:
        """Whether the chains agree, in plain words.

        Returns
        -------
        str
        """
        return str(self._posterior.idata.attrs["verdict"])

    def diagnostics(self) -> pd.DataFrame:
        """R-hat and effective sample size of each quantity that is monitored.

        Returns
        -------
        DataFrame
            `r_hat` and `ess`. Its `attrs` have the distances between the chains.
        """
        stored = self._posterior.idata["diagnostics"].to_dataset()
        table = stored[["r_hat", "ess"]].to_pandas()
        table.attrs = {name: float(item) for name, item in stored.items() if not item.ndim}
        return table

    def acceptance(self) -> pd.DataFrame:
        """How often each move was tried and accepted.

        Returns
        -------
        DataFrame
            By move: `tried`, `accepted` and their `rate`. A Gibbs move counts if the row moved.
        """
        stats: Any = self._posterior.idata.children.get("sample_stats", {})
        table = pd.DataFrame(
            {
                outcome: [int(np.sum(stats.get(f"{move}_{outcome}", 0))) for move in MOVES]
                for outcome in ("tried", "accepted")
            },
            pd.Index(MOVES, name="move"),
        )
        return table.assign(rate=table["accepted"] / table["tried"])

    @property
    def _posterior(self) -> Posterior:
        check_is_fitted(self)
        return self._view

    @property
    def _levels(self) -> Levels:
        posterior = self._posterior
        if "levels" not in self._derived:
            self._derived["levels"] = Levels(posterior)
        return self._derived["levels"]

    def _kept[T](self, key: Hashable, derive: Callable[..., T], *settings: Any) -> T:
        """`derive(levels, *settings)`, worked out once for each fit."""
        levels = self._levels
        if key not in self._derived:
            with one_blas_thread():
                self._derived[key] = derive(levels, *settings)
        return self._derived[key]

    def _predictions(self, codes: IntArray, rows: pd.Index) -> pd.DataFrame:
        return prediction_table(self._levels, self._kept("neighbours", Neighbours), codes, rows)

    def _probability(self, name: str) -> np.ndarray:
        classes = self._kept("classes", lambda view: summaries.class_probabilities(view.posterior))
        return classes[name].to_numpy()
