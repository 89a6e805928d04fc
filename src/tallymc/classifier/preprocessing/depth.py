"""Sequencing depth: a rule learnt from the training table, then applied to each sample alone."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from tallymc.arrays import FloatArray, IntArray
from tallymc.errors import InputError, name_some

FEWEST_GENES = 50


class RankedCounts:
    """All that upper quartiles need of (sample, gene) counts, whichever samples train."""

    def __init__(self, counts: IntArray) -> None:
        self.detected = np.count_nonzero(counts, axis=1)
        self._highest = np.sort(counts, axis=1)[:, ::-1][:, : counts.shape[1] // 4 + 2].copy()

    def upper_quartiles(self, usually_detected: float) -> FloatArray:
        """(sample,) of each one's highest counts, as many as training samples have above zero.

        A deeper sample detects more rare genes, which would drag down the quartile of its own
        non-zero counts.
        """
        usual = int(usually_detected + 1e-6)  # A sum of shares can fall a hair short.
        rank, rest = divmod(usual - 1, 4)
        quartile = self._highest[:, rank : rank + 2] @ np.array([1 - rest / 4, rest / 4])
        # In a sample too shallow to reach that rank, the genes detected follow its depth.
        return np.maximum(quartile, np.minimum(4 * self.detected / usual, 1))


def _upper_quartile(counts: IntArray, reference: FloatArray) -> float:
    # Fits saved in format 1 have a reference of zeros, and went by each sample's own genes.
    usual = float(reference.sum() or np.count_nonzero(counts))
    return RankedCounts(counts[None]).upper_quartiles(usual).item()


def _total(counts: IntArray, reference: FloatArray) -> float:
    return float(counts.sum())


def _median_ratio(counts: IntArray, reference: FloatArray) -> float:
    shared = (counts > 0) & (reference > 0)
    if not shared.any():
        return np.nan
    return float(np.exp(np.median(np.log(counts[shared] / reference[shared]))))


def _trimmed_mean(counts: IntArray, reference: FloatArray) -> float:
    """Robinson and Oshlack's TMM: edgeR's `calcNormFactors`, times the sample's total.

    It trims 30% from each end of the log ratios and 5% from each end of the levels. Equal ratios
    stay tied here, where edgeR orders them by rounding error; that moves a depth by under 1%.
    """
    shared = (counts > 0) & (reference > 0)
    if not shared.any():
        return np.nan
    own, other = counts[shared], reference[shared]
    log_ratio = np.log(own / other)
    kept = np.ones(len(own), dtype=bool)
    for values, trim in ((log_ratio, 0.3), (own * other, 0.05)):
        rank, cut = pd.Series(values).rank().to_numpy(), np.floor(len(own) * trim)
        kept &= (rank >= cut + 1) & (rank <= len(own) - cut)
    if not kept.any():
        return float(np.exp(np.median(log_ratio)))
    variance = 1 / own - 1 / counts.sum() + 1 / other - 1 / reference.sum()
    return float(
        np.exp(np.average(log_ratio[kept], weights=1 / np.maximum(variance[kept], 1e-300)))
    )


def _geometric_means(counts: IntArray) -> FloatArray:
    """DESeq2's reference, from the genes seen in every sample.

    With fewer than `FEWEST_GENES` of those it is DESeq2's type "poscounts", which uses all genes.
    """
    seen = (counts > 0).sum(axis=0)
    usable = seen == len(counts)
    if usable.sum() < FEWEST_GENES:
        usable = seen > 0
    return usable * np.exp(np.log(np.maximum(counts, 1)).sum(axis=0) / len(counts))


def _most_typical_sample(counts: IntArray) -> FloatArray:
    """edgeR's reference: the sample whose upper quartile is nearest the mean, per read."""
    seen = counts.any(axis=0)
    share = np.array([np.quantile(row[seen], 0.75) / row.sum() for row in counts])
    # In a sparse table the quartiles are zero, and the most even, deep sample serves better.
    score = abs(share - share.mean()) if np.median(share) > 0 else -np.sqrt(counts).sum(axis=1)
    return counts[score.argmin()].astype(float)


_RULES: dict[str, Callable[[IntArray, FloatArray], float]] = {
    "upper_quartile": _upper_quartile,
    "median_ratio": _median_ratio,
    "tmm": _trimmed_mean,
    "total": _total,
}
_REFERENCES = {
    "upper_quartile": lambda counts: (counts > 0).mean(axis=0),
    "median_ratio": _geometric_means,
    "tmm": _most_typical_sample,
}
NORMALIZATIONS = (*_RULES, "none")


@dataclass(frozen=True)
class DepthRule:
    """How to estimate a sample's depth from its counts of the training table's genes.

    Attributes
    ----------
    method : one of `NORMALIZATIONS`, other than "none".
    reference : (gene,) the profile that ratios are taken against, or how often each is detected.
    unit : the divisor that gives the training depths a geometric mean of 1.
    """

    method: str
    reference: FloatArray
    unit: float = 1.0

    @classmethod
    def learn(
        cls, method: str, counts: IntArray, names: np.ndarray
    ) -> tuple["DepthRule", FloatArray]:
        """The rule, and the depths of the training samples."""
        if counts.shape[1] < FEWEST_GENES:
            raise InputError(
                f"Depth cannot be estimated from {counts.shape[1]} genes: with fewer than "
                f"{FEWEST_GENES} it would erase the signal. Pass the whole table and choose with "
                '`genes`, or give depths in `depth_column`, or set normalization="none".'
            )
        _refuse_empty(counts, names)
        no_reference = np.zeros(counts.shape[1])
        rule = cls(method, _REFERENCES[method](counts) if method in _REFERENCES else no_reference)
        depth = rule.apply(counts, names)
        unit = float(np.exp(np.log(depth).mean()))
        return replace(rule, unit=unit), depth / unit

    def apply(self, counts: IntArray, names: np.ndarray) -> FloatArray:
        _refuse_empty(counts, names)
        depth = np.array([_RULES[self.method](row, self.reference) for row in counts])
        if np.isnan(depth).any():
            raise InputError(
                f"Sample {name_some(names[np.isnan(depth)])} has no counts in the genes that "
                f'{self.method} compares. Leave it out, or use normalization="total".'
            )
        return depth / self.unit


def _refuse_empty(counts: IntArray, names: np.ndarray) -> None:
    empty = ~counts.any(axis=1)
    if empty.any():
        raise InputError(
            f"Sample {name_some(names[empty])} has no counts at all, so its depth cannot be "
            "estimated. Leave it out."
        )
