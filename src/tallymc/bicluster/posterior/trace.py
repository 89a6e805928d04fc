"""The DataTree of a bi-clustering: what is stored in it, and a view of it for the summaries."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from tallymc.arrays import FloatArray, IntArray
from tallymc.bicluster.model.likelihood import Likelihood
from tallymc.bicluster.model.partitions import PartitionPrior, distinct_rows, partition_prior
from tallymc.bicluster.model.statuses import statuses_as_lists, statuses_from_lists
from tallymc.bicluster.preprocessing.encoding import Encoding

# Summaries average over as many draws as fit in about this time, within these limits.
SUMMARY_SECONDS = 1.5
FEWEST_DRAWS, MOST_DRAWS = 12, 2_000


class Draw(NamedTuple):
    """One partition, its share of the posterior, and the hyperparameters that go with it."""

    labels: IntArray
    weight: float
    gamma: FloatArray
    prior: PartitionPrior
    sizes: IntArray  # of the clusters, in rows that count
    tilt: FloatArray | None  # what a user's own prior multiplies the seating probabilities by

    def log_seating(self, leaving: int | None = None) -> FloatArray:
        """Log prior chances that one more row joins each cluster, or opens one.

        A row may first leave the cluster `leaving`. If that empties it, it is left out.
        """
        sizes = self.sizes.copy()
        if leaving is not None:
            sizes[leaving] -= 1
        chance = self.prior.seating(sizes[sizes > 0])
        if self.tilt is not None:
            chance *= self.tilt[np.flatnonzero(np.append(sizes, 1))]
        with np.errstate(divide="ignore"):
            return np.log(chance / chance.sum())


@dataclass(frozen=True, eq=False)
class Posterior:
    """A fit's DataTree, read back as the model and its draws."""

    idata: xr.DataTree

    @cached_property
    def likelihood(self) -> Likelihood:
        table = self.idata["observed_data"]["table"]
        rows, sites = (pd.Index(table[dim].to_numpy().tolist()) for dim in ("row", "site"))
        values = pd.Index(json.loads(table.attrs["values"]), dtype=str)
        settings = json.loads(self.idata.attrs["likelihood"])
        settings["statuses"] = statuses_from_lists(settings["statuses"])
        return Likelihood(Encoding(table.to_numpy(), rows, sites, values), **settings)

    @property
    def partitions(self) -> IntArray:
        """(chain, draw, row)"""
        return self.idata["posterior"]["partition"].to_numpy()

    @property
    def labels(self) -> IntArray:
        """(row,) the best partition."""
        return self.idata["estimate"]["labels"].to_numpy()

    def draws(self, effort: float = 1) -> Iterator[Draw]:
        """Evenly spaced draws, equal ones merged. `effort` is the work on each, in scores."""
        (n, m), k = self.likelihood.shape, int(self.labels.max()) + 1
        seconds = effort * (4e-4 + m * (2e-9 * n + 1e-7 * k))
        most = int(np.clip(SUMMARY_SECONDS / seconds, FEWEST_DRAWS, MOST_DRAWS))
        keys = self._keys
        chosen = np.arange(len(keys))
        if keys.max() >= most:
            chosen = np.linspace(0, len(keys) - 1, most).astype(int)
        return self.draws_at(chosen)[0]

    def draws_at(self, chosen: IntArray) -> tuple[Iterator[Draw], IntArray]:
        """The distinct ones of these draws of all chains in a row, and which of them each is."""
        _, first, position = np.unique(self._keys[chosen], return_index=True, return_inverse=True)
        return map(self._draw, chosen[first], np.bincount(position) / len(chosen)), position

    @cached_property
    def _stored(self) -> tuple[dict[Any, np.ndarray], dict[Any, np.ndarray]]:
        """The hyperparameters that are fixed, and those that are drawn, with the partition."""
        stored = self.idata["hyperparameters"].to_dataset()
        fixed = {name: item.to_numpy() for name, item in stored.items() if "draw" not in item.dims}
        drawn = {name: stored[name].to_numpy() for name in stored if name not in fixed}
        drawn["partition"] = self.partitions
        return fixed, {name: array.reshape(-1, *array.shape[2:]) for name, array in drawn.items()}

    @cached_property
    def _keys(self) -> IntArray:
        return distinct_rows(*self._stored[1].values())[1]

    def _draw(self, index: int, weight: float) -> Draw:
        fixed, drawn = self._stored
        here = fixed | {name: array[index] for name, array in drawn.items()}
        labels, (gamma, prior) = here["partition"], _hyperparameters(here, self.likelihood)
        sizes = np.bincount(labels[self.likelihood.units])
        return Draw(labels, weight, gamma, prior, sizes, here.get("seating_tilt"))


def mean_hyperparameters(
    idata: xr.DataTree, likelihood: Likelihood
) -> tuple[FloatArray, PartitionPrior]:
    """gamma (status, column or 1) and the partition's prior, at the posterior means."""
    stored = idata["hyperparameters"].to_dataset()
    means = stored.mean([dim for dim in ("chain", "draw") if dim in stored.dims])
    if means.get("discount", 0) < 0:
        # The limit on the number of clusters must stay whole, and allow every draw.
        limit = (-stored["concentration"] / stored["discount"]).max()
        means["concentration"] = -means["discount"] * limit
    return _hyperparameters(means, likelihood)


def _hyperparameters(
    stored: Mapping[Any, Any], likelihood: Likelihood
) -> tuple[FloatArray, PartitionPrior]:
    gamma = likelihood.gamma
    if "gamma" in stored:
        gamma = np.asarray(stored["gamma"]).reshape(len(gamma), -1)
    return gamma, partition_prior(stored)


def store_table(idata: xr.DataTree, likelihood: Likelihood) -> None:
    """Add the table and its model, which is all that the summaries need beside the draws."""
    encoding = likelihood.encoding
    table = xr.DataArray(
        encoding.codes,
        {"row": encoding.rows.to_numpy(), "site": encoding.sites.to_numpy()},
        attrs={"values": json.dumps(encoding.values.tolist())},
    )
    observed = idata["observed_data"].to_dataset() if "observed_data" in idata else xr.Dataset()
    idata["observed_data"] = observed.assign(table=table)
    idata.attrs["likelihood"] = as_json(
        missing=likelihood.missing,
        column_weight=likelihood.column_weight,
        noise=likelihood.noise,
        copies="once" if likelihood.counts_copies_once else "all",
        statuses=statuses_as_lists(likelihood.statuses),
    )


def as_json(**items: Any) -> str:
    """JSON text, with NumPy's numbers and arrays as plain ones."""
    return json.dumps(items, default=lambda numbers: numbers.tolist())
