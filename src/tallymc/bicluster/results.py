"""The questions that a fitted bi-clustering answers, as labelled tables."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.utils.validation import check_is_fitted

from tallymc.arrays import IntArray
from tallymc.bicluster.model.partitions import coclustering
from tallymc.bicluster.posterior import summaries
from tallymc.bicluster.posterior.point_estimates import Loss, least_loss
from tallymc.bicluster.posterior.prediction import cluster_probabilities
from tallymc.bicluster.posterior.trace import Posterior
from tallymc.bicluster.preprocessing.encoding import MISSING, Encoding
from tallymc.bicluster.steps.layout import MOVES
from tallymc.errors import InputError, name_some

MOST_COCLUSTERED_ROWS = 30_000


class Results:
    """The methods of `BiClustering` that read a fit. All of them are functions of `idata_`."""

    idata_: xr.DataTree
    _view: Posterior
    _classes: xr.Dataset | None

    @property
    def encoding_(self) -> Encoding:
        """The table as it was encoded: its `rows`, `sites`, `columns` and `dropped_sites()`."""
        return self._posterior.likelihood.encoding

    def row_table(self) -> pd.DataFrame:
        """Each row's `cluster`, the `probability` that it belongs there, and `in_doubt`.

        The probability is the share of draws that have the row in its cluster's counterpart, the
        clusters of a draw being matched one to one with those of `labels_`. A row is in doubt if
        the chains disagree on that share.
        """
        rows, estimate = self.encoding_.rows.rename("id"), self.idata_["estimate"]
        names = {"cluster": "labels", "probability": "membership", "in_doubt": "in_doubt"}
        return pd.DataFrame({new: estimate[old].to_numpy() for new, old in names.items()}, rows)

    def site_table(self) -> pd.DataFrame:
        """Every site: `n_values`, the share `missing`, its `status`, and `p_<status>` for each.

        The status is the most probable one, or else says why the site was dropped.
        """
        encoding, probability = self.encoding_, self.site_status()
        table = pd.DataFrame(
            {"n_values": encoding.n_values, "missing": (encoding.codes == MISSING).mean(axis=0)},
            encoding.sites.rename("site"),
        )
        table["status"] = pd.concat([probability.idxmax(axis=1), encoding.dropped_sites()])
        return table.join(probability.add_prefix("p_"))

    def cluster_count(self) -> pd.Series:
        """p(k): the posterior probability of each number of clusters."""
        return summaries.cluster_count(self._posterior.partitions)

    def coclustering(self, rows: Any = None) -> pd.DataFrame:
        """The probability that two rows share a cluster, for all rows or for those named."""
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
        """(row,) labels of least expected loss: "binder", or "vi" (variation of information)."""
        draws = list(self._posterior.draws(effort=0.5))
        partitions = np.array([draw.labels for draw in draws])
        weights = np.array([draw.weight for draw in draws])
        starts = [self._posterior.labels, *partitions[:: -(-len(draws) // 3)]]
        return least_loss(partitions, weights, starts, loss)

    def column_status(self) -> pd.DataFrame:
        """The probability of each status, for each (site, value) column."""
        names = self._posterior.likelihood.status_names
        return pd.DataFrame(self._probability("column_status").T, self.encoding_.columns, names)

    def site_status(self) -> pd.DataFrame:
        """The probability of each status, for each site that varies.

        A site is strong if any of its columns is, and noise only if all are. In general it has the
        last of its columns' statuses, in the order of `statuses`.
        """
        sites = self.encoding_.sites[self.encoding_.n_values > 1].rename("site")
        names = self._posterior.likelihood.status_names
        return pd.DataFrame(self._probability("site_status").T, sites, names)

    def characteristic_values(self, threshold: float = 0.5) -> pd.DataFrame:
        """The values that define each cluster, the most distinctive first.

        Returns
        -------
        `cluster`, `site`, `value`; the `probability` that the value is characteristic of the
        cluster, which is at least `threshold`; its `frequency` there and `frequency_elsewhere`.
        """
        probability = self._probability("characteristic")
        return summaries.characteristic_values(self._posterior, probability, threshold)

    def draw_classes(
        self, draws: int = 100, random_state: int | np.random.Generator | None = None
    ) -> xr.Dataset:
        """Joint draws of the partition and the column classes C.

        Returns
        -------
        `partition` (draw, row); `status` (draw, column), a position in the statuses; and
        `property` (draw, cluster, column), a position in that status's properties, or -1 for a
        cluster that the draw does not have.
        """
        return summaries.draw_classes(self._posterior, draws, np.random.default_rng(random_state))

    def predict_proba(self, X: Any) -> pd.DataFrame:
        """For new rows, the probability of each cluster of `labels_`, and of a "new" cluster.

        Sites are matched by name. A value never seen at a site counts as differing from all those
        that were; sites that did not vary in the fit are ignored.
        """
        return cluster_probabilities(self._posterior, X)

    def predict(self, X: Any) -> IntArray:
        """(row,) the most probable cluster of each new row, or -1 for a new cluster."""
        probability = self.predict_proba(X).to_numpy()
        best = probability.argmax(axis=1)
        return np.where(best == probability.shape[1] - 1, -1, best)

    def convergence_report(self) -> str:
        """Whether the chains agree, in plain words."""
        return str(self._posterior.idata.attrs["verdict"])

    def diagnostics(self) -> pd.DataFrame:
        """R-hat and ESS by quantity. `attrs` has the distances between the chains."""
        stored = self._posterior.idata["diagnostics"].to_dataset()
        table = stored[["r_hat", "ess"]].to_pandas()
        table.attrs = {name: float(item) for name, item in stored.items() if not item.ndim}
        return table

    def acceptance(self) -> pd.DataFrame:
        """How often each move was `tried` and `accepted`. A Gibbs move counts if the row moved."""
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

    def _probability(self, name: str) -> np.ndarray:
        posterior = self._posterior
        if self._classes is None:
            self._classes = summaries.class_probabilities(posterior)
        return self._classes[name].to_numpy()
