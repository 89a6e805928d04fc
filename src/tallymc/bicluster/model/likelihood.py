"""p(X | R) with the column classes summed out, and the posterior of those classes given R."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.special import gammaln

from tallymc.arrays import BoolArray, FloatArray, IntArray
from tallymc.bicluster.model.statuses import NOISE, STRENGTH, Property, Status, default_statuses
from tallymc.bicluster.preprocessing.encoding import MISSING, Encoding, batches
from tallymc.errors import InputError, one_of

type MissingRule = Literal["marginalize", "absent"]
type NoiseRule = Literal["shared", "per_cluster"]

MAX_CELLS = 5_000_000_000


class Counts(NamedTuple):
    """(cluster, column) numbers of ones and of zeros."""

    ones: IntArray
    zeros: IntArray


class PropertyPrior(NamedTuple):
    """A property, column by column. With k clusters, omega = omega_fixed + omega_per_k / k."""

    a: FloatArray
    b: FloatArray
    omega_fixed: FloatArray
    omega_per_k: FloatArray

    def omega(self, k: Any) -> FloatArray:
        return self.omega_fixed + self.omega_per_k / k


class StatusPrior(NamedTuple):
    """A status, column by column. A shared one sees all rows as one cluster."""

    shared: bool
    properties: list[PropertyPrior]


class StatusFit(NamedTuple):
    """What the counts say, given that a column has one status."""

    log_evidence: FloatArray  # (cluster, column), with one cluster for a shared status
    property_probability: FloatArray  # (property, cluster, column)
    rate: FloatArray  # (cluster, column) chance that one more row has a one


@dataclass(frozen=True, eq=False)
class Likelihood:
    """The model of a table given a partition of its rows. `BiClustering` explains the settings."""

    encoding: Encoding
    missing: MissingRule = "marginalize"
    column_weight: float = 0.5
    noise: NoiseRule = "shared"
    statuses: Sequence[Status] = default_statuses()

    def __post_init__(self) -> None:
        one_of("missing", self.missing, ("marginalize", "absent"))
        one_of("noise", self.noise, ("shared", "per_cluster"))
        if not 0 < self.column_weight < np.inf:
            raise InputError(f"column_weight must be positive, not {self.column_weight!r}.")
        if not self.statuses or len(set(self.status_names)) < len(self.statuses):
            raise InputError(f"statuses need distinct names, not {self.status_names}.")

    @property
    def status_names(self) -> list[str]:
        return [status.name for status in self.statuses]

    @property
    def shape(self) -> tuple[int, int]:
        """Numbers of rows and of 0/1 columns."""
        return len(self.encoding.rows), len(self.encoding.column_site)

    def check_size(self) -> None:
        if math.prod(self.shape) > MAX_CELLS:
            raise InputError(
                f"The table makes {self.shape[0]:,} rows by {self.shape[1]:,} 0/1 columns, past "
                f"the limit of {MAX_CELLS:,} cells. Fit a sample of the rows and predict the rest."
            )
        if not self.shape[1]:
            raise InputError(
                "No site has two different values, so there is nothing to cluster by: the table "
                + ("has only one row." if self.shape[0] == 1 else "has only equal rows.")
            )

    def binary(self, codes: IntArray) -> tuple[BoolArray, BoolArray]:
        """(row, column) where these rows have a one, and where they have a zero."""
        cells = codes.take(self.encoding.column_site, axis=1)
        ones = cells == self.encoding.column_value
        return ones, ~ones if self.missing == "absent" else ~ones & (cells != MISSING)

    def count(self, labels: IntArray, codes: IntArray | None = None) -> Counts:
        """The clusters' counts in the table, or in other codes of its shape."""
        n_columns, codes = self.shape[1], self.encoding.codes if codes is None else codes
        counts = np.zeros((2, int(labels.max()) + 1, n_columns), np.int64)
        for cluster in range(counts.shape[1]):
            members = np.flatnonzero(labels == cluster)
            for rows in batches(len(members), n_columns):
                for total, cells in zip(
                    counts[:, cluster], self.binary(codes[members[rows]]), strict=True
                ):
                    total += cells.sum(axis=0, dtype=np.int32)
        return Counts(*counts)

    @cached_property
    def totals(self) -> Counts:
        return self.count(np.zeros(self.shape[0], int))

    @cached_property
    def gamma(self) -> FloatArray:
        """(status, column) prior probabilities."""
        weight = np.array([self._by_column(item.gamma, item.gamma_at) for item in self.statuses])
        if not weight.sum(axis=0).all():
            site, value = self.encoding.columns[weight.sum(axis=0).argmin()]
            raise InputError(f"Every status has gamma 0 for value {value!r} at site {site}.")
        return weight / weight.sum(axis=0)

    @cached_property
    def priors(self) -> list[StatusPrior]:
        return [self._status_prior(status) for status in self.statuses]

    def fit_statuses(self, counts: Counts, k: int) -> list[StatusFit]:
        """Each status's fit to the counts, with omega as it is for k clusters."""
        pooled = Counts(*(total.sum(axis=0, keepdims=True) for total in counts))
        return [
            fit_status(prior, pooled, 1) if prior.shared else fit_status(prior, counts, k)
            for prior in self.priors
        ]

    def log_joint(self, fits: list[StatusFit], gamma: FloatArray) -> FloatArray:
        """(status, column) log p(status, column's data | R)."""
        with np.errstate(divide="ignore"):
            return np.log(gamma) + np.array([fit.log_evidence.sum(axis=0) for fit in fits])

    def log_likelihood(self, labels: IntArray, gamma: FloatArray) -> float:
        """log p(X | R), for labels that run through 0..k-1."""
        counts = self.count(labels)
        log_joint = self.log_joint(self.fit_statuses(counts, len(counts.ones)), gamma)
        return self.column_weight * float(normalise(log_joint)[1].sum())

    def _status_prior(self, status: Status) -> StatusPrior:
        omegas = np.array([self._omega(item) for item in status.properties])
        free = np.isnan(omegas[:, :1])
        left = np.array([[1], [0]]) - np.where(free, 0, omegas).sum(axis=0)
        spare = np.where(free.any(axis=0), np.minimum(left.sum(axis=0), 0), left)
        if not np.allclose(spare, 0):
            raise InputError(f"The omegas of status {status.name!r} must sum to one for every k.")
        omegas = np.where(free, left / np.maximum(free.sum(axis=0), 1), omegas)
        return StatusPrior(
            status.name == NOISE and self.noise == "shared",
            [
                PropertyPrior(*self._beta(item), *omega)
                for item, omega in zip(status.properties, omegas, strict=True)
            ],
        )

    def _omega(self, item: Property) -> FloatArray:
        """(2, column) the fixed part of omega, NaN where it takes the rest, and the part over k."""
        fixed = self._by_column(item.omega if item.omega != "1/k" else None, item.omega_at)
        per_k = np.isnan(fixed) & (item.omega == "1/k")
        return np.array([np.where(per_k, 0, fixed), per_k])

    def _beta(self, item: Property) -> tuple[FloatArray, FloatArray]:
        if item.beta is not None:
            a, b = (np.full(self.shape[1], shape, float) for shape in item.beta)
            return a, b
        ones, seen = self.totals.ones[0], self.totals.ones[0] + self.totals.zeros[0]
        rate, strength = (ones + 0.5) / (seen + 1), np.minimum(seen, STRENGTH) + 1
        return strength * rate, strength * (1 - rate)

    def _by_column(self, usual: float | None, exceptions: Mapping[Any, float]) -> FloatArray:
        encoding = self.encoding
        numbers = np.full(self.shape[1], usual, float)
        # Whole sites first, so that a column's own number wins.
        for key in sorted(exceptions, key=lambda key: isinstance(key, tuple)):
            site, *value = key if isinstance(key, tuple) else (key,)
            if site not in encoding.sites:
                raise InputError(f"The statuses name site {site!r}, which the table lacks.")
            position = encoding.sites.get_loc(site)
            columns = np.arange(*np.searchsorted(encoding.column_site, [position, position + 1]))
            if value and columns.size:
                columns = columns[encoding.values[encoding.column_value[columns]] == str(value[0])]
                if not columns.size:
                    raise InputError(f"No row has the value {value[0]!r} at site {site!r}.")
            numbers[columns] = exceptions[key]
        return numbers


def fit_status(prior: StatusPrior, counts: Counts, k: int) -> StatusFit:
    ones, zeros = counts
    seen = ones + zeros
    log_joint, rates = [], []
    for item in prior.properties:
        with np.errstate(divide="ignore"):
            log_omega = np.log(np.maximum(item.omega(k), 0))
        both = item.a + item.b
        log_marginal = _rising(item.a, ones) + _rising(item.b, zeros) - _rising(both, seen)
        log_joint.append(log_omega + log_marginal)
        rates.append((item.a + ones) / (both + seen))
    probability, log_evidence = normalise(np.array(log_joint))
    return StatusFit(log_evidence, probability, (probability * rates).sum(axis=0))


def normalise(log_weight: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Probabilities along the first axis, and the log of the total weight."""
    top = log_weight.max(axis=0)
    weight = np.exp(log_weight - top)
    total = weight.sum(axis=0)
    return weight / total, top + np.log(total)


def _rising(shape: FloatArray, count: IntArray) -> FloatArray:
    """log Gamma(shape + count) - log Gamma(shape), by table where all columns share the shape."""
    if shape.size and (shape == shape[0]).all() and count.max() < count.size:
        return (gammaln(shape[0] + np.arange(count.max() + 1)) - gammaln(shape[0]))[count]
    return gammaln(shape + count) - gammaln(shape)


def draw_category(probability: FloatArray, rng: np.random.Generator) -> IntArray:
    """One draw along the first axis, for each position on the others."""
    return (rng.random(probability.shape[1:]) > probability.cumsum(axis=0)[:-1]).sum(axis=0)
