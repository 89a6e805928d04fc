"""p(X | R) with the column classes summed out, and the posterior of those classes given R."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.sparse import csc_array, csr_array, vstack
from scipy.special import gammaln

from tallymc.arrays import BoolArray, FloatArray, IntArray
from tallymc.bicluster.model.statuses import NOISE, STRENGTH, Property, Status, default_statuses
from tallymc.bicluster.preprocessing.copies import CopiesRule, could_be_chance, sorted_distinct_rows
from tallymc.bicluster.preprocessing.encoding import MISSING, Encoding, batches
from tallymc.errors import InputError, one_of

type MissingRule = Literal["marginalize", "absent"]
type NoiseRule = Literal["shared", "per_cluster"]

MAX_CELLS = 5_000_000_000
CONSENSUS_ROWS = 63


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
    copies: CopiesRule = "auto"

    def __post_init__(self) -> None:
        one_of("missing", self.missing, ("marginalize", "absent"))
        one_of("noise", self.noise, ("shared", "per_cluster"))
        one_of("copies", self.copies, ("auto", "once", "all"))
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

    @property
    def is_kpax3(self) -> bool:
        return (self.missing, self.column_weight, self.noise) == ("absent", 1, "per_cluster")

    @cached_property
    def _grouping(self) -> tuple[IntArray, IntArray, bool]:
        if self.copies == "once" or (self.copies == "auto" and not self.is_kpax3):
            firsts, number = sorted_distinct_rows(self.encoding)
            if self.copies == "once" or not could_be_chance(self.encoding, firsts, number):
                return firsts, number, True
        return np.arange(self.shape[0]), np.arange(self.shape[0]), False

    @property
    def units(self) -> IntArray:
        """(unit,) the rows that count: all of them, or the first of each set of copies."""
        return self._grouping[0]

    @property
    def unit_of(self) -> IntArray:
        """(row,) each row's position in `units`."""
        return self._grouping[1]

    @property
    def counts_copies_once(self) -> bool:
        return self._grouping[2]

    @property
    def original(self) -> IntArray:
        """(row,) the row that counts for each: itself, or the first row that it is a copy of."""
        return self.units[self.unit_of]

    @cached_property
    def counted(self) -> BoolArray:
        """(row,) whether each row counts."""
        return self.original == np.arange(self.shape[0])

    def check_table(self) -> None:
        self.encoding.refuse_measurements()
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

    @cached_property
    def is_consensus(self) -> BoolArray:
        """(column,) one value at each site, the commonest in a sample of the rows."""
        encoding = self.encoding
        sample = self.units[:: -(-len(self.units) // CONSENSUS_ROWS)]
        ones = self.binary(encoding.codes[sample])[0].sum(axis=0, dtype=np.int16)
        commonest = np.lexsort((-ones, encoding.column_site))[encoding.site_starts]
        return np.bincount(commonest, minlength=self.shape[1]) > 0

    @cached_property
    def differences(self) -> csr_array:
        """(unit, 2 * column) cells that are not those of the consensus, and then missing cells."""
        return self._differences(self.encoding.codes)

    def count(self, labels: IntArray, codes: IntArray | None = None) -> Counts:
        """The clusters' counts over the rows that count, in the table or in other codes."""
        differences = self.differences if codes is None else self._differences(codes)
        k, n, labels = int(labels.max()) + 1, len(self.units), labels[self.units]
        members = csc_array((np.ones(n, np.float32), labels, np.arange(n + 1)), (k, n)).tocsr()
        minor, missing = np.split((members @ differences).toarray().astype(int), 2, axis=1)
        seen = np.bincount(labels, minlength=k)[:, None] - missing
        ones = np.where(self.is_consensus, seen - minor, minor)
        return Counts(ones, seen - ones)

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

    def _differences(self, codes: IntArray) -> csr_array:
        encoding, m = self.encoding, self.shape[1]
        consensus = np.flatnonzero(self.is_consensus)
        sites, site = np.unique(encoding.column_site, return_inverse=True)
        # What a cell that is not the consensus does to the columns: (value or missing site, entry).
        absent = self.missing == "absent"
        causes = [np.arange(m), np.arange(m), m + (site[consensus] if absent else site)]
        entries = [np.arange(m), consensus[site], consensus if absent else m + np.arange(m)]
        places = np.concatenate(causes), np.concatenate(entries)
        effects = csr_array((np.ones(len(places[0]), np.float32), places), (m + len(sites), 2 * m))

        keys, parts = site * len(encoding.values) + encoding.column_value, []
        for rows in batches(len(self.units), len(encoding.sites)):
            cells = codes[self.units[rows]].take(sites, axis=1)
            found = np.flatnonzero(cells != encoding.column_value[consensus])
            at, value = found % len(sites), cells.ravel()[found]
            cause = np.where(
                value < 0, m + at, keys.searchsorted(at * len(encoding.values) + value)
            )
            starts = found.searchsorted(np.arange(len(cells) + 1) * len(sites))
            by_site = np.ones(len(found), np.float32), cause, starts
            parts.append(csr_array(by_site, (len(cells), m + len(sites))) @ effects)
        return vstack(parts, format="csr")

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
