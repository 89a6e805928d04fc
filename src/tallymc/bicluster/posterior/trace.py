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
from tallymc.bicluster.model.partitions import distinct_rows, seating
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
    discount: float
    concentration: float
    tilt: FloatArray | None  # what a user's own prior multiplies the seating probabilities by

    def log_seating(self, leaving: int | None = None) -> FloatArray:
        """Log prior chances that one more row joins each cluster, or opens one.

        A row may first leave the cluster `leaving`. If that empties it, it is left out.
        """
        sizes = np.bincount(self.labels)
        if leaving is not None:
            sizes[leaving] -= 1
        chance = seating(sizes[sizes > 0], self.discount, self.concentration)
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
        stored = self.idata["hyperparameters"].to_dataset()
        fixed = {name: item.to_numpy() for name, item in stored.items() if "draw" not in item.dims}
        drawn = {
            name: np.concatenate(stored[name].to_numpy()) for name in stored if name not in fixed
        }
        partitions = self.partitions.reshape(-1, n)
        keys = distinct_rows(partitions, *drawn.values())[1]
        chosen = np.arange(len(keys))
        if keys.max() >= most:
            chosen = np.linspace(0, len(keys) - 1, most).astype(int)
        _, first, repeats = np.unique(keys[chosen], return_index=True, return_counts=True)
        for index, weight in zip(chosen[first], repeats / len(chosen), strict=True):
            here = fixed | {name: array[index] for name, array in drawn.items()}
            numbers = _hyperparameters(here, self.likelihood)
            yield Draw(partitions[index], weight, *numbers, here.get("seating_tilt"))


def mean_hyperparameters(
    idata: xr.DataTree, likelihood: Likelihood
) -> tuple[FloatArray, float, float]:
    """Posterior means of gamma (status, column or 1), the discount and the concentration."""
    stored = idata["hyperparameters"].to_dataset()
    means = stored.mean([dim for dim in ("chain", "draw") if dim in stored.dims])
    gamma, discount, concentration = _hyperparameters(means, likelihood)
    if discount < 0:
        # The limit on the number of clusters must stay whole, and allow every draw.
        concentration = -discount * float((-stored["concentration"] / stored["discount"]).max())
    return gamma, discount, concentration


def _hyperparameters(
    stored: Mapping[Any, Any], likelihood: Likelihood
) -> tuple[FloatArray, float, float]:
    gamma = likelihood.gamma
    if "gamma" in stored:
        gamma = np.asarray(stored["gamma"]).reshape(len(gamma), -1)
    return gamma, float(stored["discount"]), float(stored["concentration"])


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
        statuses=statuses_as_lists(likelihood.statuses),
    )


def as_json(**items: Any) -> str:
    """JSON text, with NumPy's numbers and arrays as plain ones."""
    return json.dumps(items, default=lambda numbers: numbers.tolist())
