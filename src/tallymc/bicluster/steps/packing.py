"""A likelihood packed for the kernels: equal rows and columns once, and rows as differences."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import gammaln

from tallymc.arrays import BoolArray, FloatArray, IntArray
from tallymc.bicluster.model.likelihood import Counts, Likelihood, fit_status
from tallymc.bicluster.model.partitions import PartitionPrior, distinct_rows
from tallymc.bicluster.preprocessing.encoding import batches
from tallymc.bicluster.steps.layout import CHUNK, Table, Target

MOST_TABULATED = 2**22


@dataclass(frozen=True, eq=False)
class Packed:
    """The kernels' table, and which of the likelihood's `columns` it holds."""

    likelihood: Likelihood
    table: Table
    columns: IntArray

    def target(self, prior: PartitionPrior, gamma: FloatArray) -> Target:
        """The posterior under this partition prior and (status, column) gamma."""
        likelihood, m = self.likelihood, len(self.columns)
        own = [status.properties for status in likelihood.priors if not status.shared]
        numbers = np.array([item for items in own for item in items])
        numbers = numbers.reshape(sum(map(len, own)), 4, likelihood.shape[1])[..., self.columns]
        flipped = _consensus_is_one(likelihood.totals)[self.columns]
        beta = np.where(flipped, numbers[:, 1::-1], numbers[:, :2])
        with_sums = np.concatenate([beta, beta.sum(axis=1, keepdims=True)], axis=1)
        index, shapes = pd.factorize(with_sums.ravel())
        counts = np.arange(min(likelihood.shape[0] + 1, MOST_TABULATED // max(len(shapes), 1)))
        return Target(
            bounds=np.cumsum([0, *map(len, own)]),
            log_base=self.log_base(gamma),
            beta=np.ascontiguousarray(beta),
            omega=np.ascontiguousarray(numbers[:, 2:]),
            shape_index=index.astype(np.uint32).reshape(len(beta), 3, m),
            shapes=shapes,
            log_rising=gammaln(shapes[:, None] + counts) - gammaln(shapes[:, None]),
            prior_by_count=prior.by_count,
            prior_by_size=prior.by_size,
            column_weight=float(likelihood.column_weight),
            power=1.0,
        )

    def log_base(self, gamma: FloatArray) -> FloatArray:
        """The one part of a target that depends on gamma."""
        likelihood = self.likelihood
        with np.errstate(divide="ignore"):
            log_gamma = np.log(np.broadcast_to(gamma, likelihood.gamma.shape))
        own, shared = [], np.full(likelihood.shape[1], -np.inf)
        for log_prior, status in zip(log_gamma, likelihood.priors, strict=True):
            if status.shared:
                shared = log_prior + fit_status(status, likelihood.totals, 1).log_evidence[0]
            else:
                own.append(log_prior)
        return np.array([*own, shared]).take(self.columns, axis=1)


def pack(likelihood: Likelihood, *, merge_columns: bool = True) -> Packed:
    """Pack the table. Equal columns may be merged only if their gammas will always be equal."""
    codes, (n, m) = likelihood.encoding.codes, likelihood.shape
    first_rows, pattern = distinct_rows(codes)
    consensus = _consensus_is_one(likelihood.totals)

    def differences(rows: slice) -> BoolArray:
        """(pattern, 2, column) minor cells and missing cells."""
        ones, zeros = likelihood.binary(codes[first_rows[rows]])
        return np.stack([(ones & ~consensus) | (zeros & consensus), ~(ones | zeros)], axis=1)

    spans = batches(len(first_rows), 2 * m)
    group: IntArray = np.arange(m)
    if merge_columns:
        omegas = [item.omega_fixed for status in likelihood.priors for item in status.properties]
        group = distinct_rows(np.column_stack([consensus, *likelihood.gamma, *omegas]))[1]
        for rows in spans:
            bits = np.packbits(np.concatenate(differences(rows)), axis=0)
            group = distinct_rows(group, bits.T)[1]
    _, columns, multiplicity = np.unique(group, return_index=True, return_counts=True)

    minor = np.minimum(*likelihood.totals)[0, columns] / n
    order = np.lexsort((-minor, -multiplicity))
    columns, multiplicity, minor = columns[order], multiplicity[order], minor[order]
    entries, lengths = [], [np.zeros(1, int)]
    for rows in spans:
        cells = differences(rows).take(columns, axis=2)
        entries.append((np.flatnonzero(cells) % (2 * len(columns))).astype(np.uint32))
        lengths.append(np.count_nonzero(cells, axis=(1, 2)))
    table = Table(
        pattern=pattern,
        starts=np.concatenate(lengths).cumsum(),
        entries=np.concatenate(entries),
        multiplicity=multiplicity.astype(float),
        chunks=_chunks(multiplicity, minor),
    )
    return Packed(likelihood, table, columns)


def _consensus_is_one(totals: Counts) -> BoolArray:
    return totals.ones[0] > totals.zeros[0]


def _chunks(multiplicity: IntArray, minor: FloatArray) -> IntArray:
    position = np.arange(len(minor))
    in_run = position - np.searchsorted(-multiplicity, -multiplicity)
    firsts = np.flatnonzero(in_run % CHUNK == 0)
    ends = np.append(firsts, len(minor))[1:]
    variation = np.add.reduceat(multiplicity * minor, firsts)
    # Unsigned indices spare the kernels a test for negative ones, which would stop vectorising.
    return np.column_stack([firsts, ends])[np.argsort(-variation, kind="stable")].astype(np.uint32)
