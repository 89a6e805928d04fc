"""Telling raw counts, and a quantifier's expected counts, from scaled or logged values."""

import numpy as np
import pandas as pd

from tallymc.arrays import LARGEST_COUNT, BoolArray, FloatArray, IntArray
from tallymc.errors import InputError, counted, name_some

# Logarithms of counts stay below this, even to base 2.
LARGEST_LOGARITHM = 25
# Reads that map to one gene only leave its estimated count whole; scaling leaves almost none.
LEAST_WHOLE_SHARE = 0.12
RAW_COUNTS = "The model needs raw read counts, and rounding does not bring them back."
# Below this many genes, whole numbers say too little about what they are.
FEWEST_TELLING_GENES = 20
MOST_SAMPLES_TESTED = 100


def as_counts(
    values: pd.DataFrame, source: object, *, estimated: bool
) -> tuple[pd.DataFrame, list[str]]:
    """Whole counts from (sample, gene) numbers, and a note if any were rounded.

    `estimated` says that fractions are known to be a quantifier's expected counts.
    """
    x = values.to_numpy()

    def first(where: BoolArray) -> str:
        sample, gene = np.unravel_index(np.argmax(where), x.shape)
        return (
            f"{x[sample, gene]:.8g} for gene {values.columns[gene]!r} "
            f"in sample {values.index[sample]!r}"
        )

    if not x.max() <= LARGEST_COUNT:
        raise InputError(f"{source} has {first(~(x <= LARGEST_COUNT))}, which is no count.")
    if x.min() < 0:
        raise InputError(
            f"{source} has a negative value, {first(x < 0)}. "
            "The model needs raw read counts, not logged or centred ones."
        )
    whole = x if x.dtype.kind in "iub" else np.rint(x)
    fractions = 0 if whole is x else int(np.count_nonzero(x != whole))
    if _sums_to_a_million(x.sum(axis=1, dtype=float), fractions):
        raise _per_million(source)
    notes = []
    if fractions:
        example = first(x != whole)
        logged = x.max() < LARGEST_LOGARITHM and fractions > 0.1 * np.count_nonzero(x)
        if not estimated and (logged or _looks_scaled(x)):
            raise InputError(
                f"The values in {source} look {'logged' if logged else 'scaled'} "
                f"({example}). {RAW_COUNTS} If they are a quantifier's expected counts, "
                "say so with estimated=True."
                + " If the mark groups thousands, name the other one with decimal=."
                * bool(logged)
            )
        notes.append(
            f"Rounded {counted(fractions, 'fractional count')} to the nearest integer, "
            f"such as {example}."
        )
    counts = whole.astype(np.int64, copy=False)
    refuse_rounded(counts, values.index, source)
    return pd.DataFrame(counts, values.index, values.columns, copy=False), notes


def _looks_scaled(x: FloatArray) -> bool:
    """Whether the table, or any sample with genes enough to tell, was divided by some number."""
    samples = (row[row > 0] for row in x[:MOST_SAMPLES_TESTED])
    tested = [row for row in samples if len(row) >= 200]
    return _is_divided(x[x > 0], LEAST_WHOLE_SHARE) or any(
        _is_divided(row, LEAST_WHOLE_SHARE / 4) for row in tested
    )


def _is_divided(positive: FloatArray, least_whole_share: float) -> bool:
    fractions = positive[positive != np.rint(positive)]
    whole_share = 1 - len(fractions) / len(positive)
    if whole_share < least_whole_share or len(fractions) < 4:
        return whole_share < least_whole_share
    # Dividing by a small k leaves one value in k whole, and the rest on a lattice. Reads that are
    # shared among k genes lie on it too, but leave most counts whole.
    fractions = fractions[:: len(fractions) // 1000 + 1]
    return any(
        whole_share < 1 / k + 0.2 and np.abs(fractions - np.rint(k * fractions) / k).max() < 0.006
        for k in range(2, 10)
    )


def _sums_to_a_million(totals: FloatArray, fractions: int) -> bool:
    gap = np.abs(totals / 1e6 - 1).max()
    if fractions:
        return gap < (0.01 if len(totals) > 2 else 1e-4)
    # Reads thinned to a million have totals that are equal, or that scatter to both sides of it.
    return bool(len(totals) > 2 and gap < 0.005 and totals.min() < totals.max() < 1e6 + 200)


def _per_million(source: object) -> InputError:
    return InputError(
        f"Every sample in {source} sums to a million, as TPM and CPM do. {RAW_COUNTS}"
    )


def refuse_rounded(counts: IntArray, samples: pd.Index, source: object) -> None:
    """Refuse (sample, gene) whole numbers that are rounded logarithms or counts per million."""
    if counts.shape[1] < FEWEST_TELLING_GENES:
        return
    if (logged := _logged_samples(counts)).any():
        raise InputError(
            f"Sample {name_some(samples[logged])} of {source} seems to hold rounded logarithms: "
            f"no value is above {counts[logged].max()}, and they vary less than reads can. "
            f"{RAW_COUNTS}"
        )
    if _is_per_million(counts):
        raise _per_million(source)


def _logged_samples(counts: IntArray) -> BoolArray:
    """(sample,) whether each holds logarithms, which unlike shallow counts are underdispersed."""
    largest = counts.max(axis=1, initial=0)
    low = (largest > 0) & (largest <= LARGEST_LOGARITHM)
    rows = _distinct(counts[np.flatnonzero(low)[:MOST_SAMPLES_TESTED]])
    if len(rows) < 2:
        return low & any(map(_has_logged_histogram, rows))
    highest = np.argsort(-rows.sum(axis=0))[: max(FEWEST_TELLING_GENES, rows.shape[1] // 50)]
    return low & _is_underdispersed(rows[:, highest])


def _distinct(rows: IntArray) -> IntArray:
    """Copies of a sample agree more closely than any counts do, so each is taken once."""
    return rows[list({row.tobytes(): i for i, row in enumerate(rows)}.values())]


def _is_underdispersed(counts: IntArray) -> bool:
    """Whether Pearson's statistic, given the depths, is far below that of Poisson noise."""
    counts = counts[counts.any(axis=1)][:, counts.any(axis=0)]
    if min(counts.shape) < 2:
        return False
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0) / counts.sum())
    statistic = ((counts - expected) ** 2 / expected).sum()
    freedom = (counts.shape[0] - 1) * (counts.shape[1] - 1)
    return bool(statistic < 0.6 * freedom and _chi_square_cdf(freedom, statistic) < 1e-7)


def _has_logged_histogram(sample: IntArray) -> bool:
    """For a lone sample whose values are all low."""
    genes = np.bincount(sample, minlength=2)
    detected = genes[1:].sum()
    # Genes differ so much that reads enough to lift many of them take some past the ceiling.
    if genes[0] >= 0.2 * len(sample) and genes[8:].sum() >= max(40, 0.15 * detected):
        return True
    if genes[4:].sum() >= max(5000, 0.4 * detected) and sample.var() > 1.15 * sample.mean():
        return True
    # In any mixture of Poissons, (k + 1) n(k + 1) / n(k) rises with k (Robbins' formula).
    smoothed = genes[1:] + 0.5
    log_rate = np.log(np.arange(2, len(genes)) * smoothed[1:] / smoothed[:-1])
    error = np.sqrt(1 / smoothed[1:] + 1 / smoothed[:-1])
    return bool((np.maximum.accumulate(log_rate - 4 * error) > log_rate + 4 * error).any())


def _is_per_million(counts: IntArray) -> bool:
    """Whether totals near a million come from scaling. Reads thinned to a million are counts."""
    totals = counts.sum(axis=1)
    if np.abs(totals / 1e6 - 1).max(initial=0) > 0.005 or len(np.unique(totals)) < 3:
        return False
    # Scaling up leaves a sample without ones, and scaling down takes the noise out of rare genes.
    if (((counts == 0).sum(axis=1) >= 50) & ~(counts == 1).any(axis=1)).any():
        return True
    rows = _distinct(counts[:MOST_SAMPLES_TESTED])
    rare = rows[:, (rows.mean(axis=0) > 0.5) & (rows.mean(axis=0) < 5)]
    freedom = len(rows) - 1
    too_steady = _chi_square_cdf(freedom, len(rows) * rare.var(axis=0) / rare.mean(axis=0)) < 0.001
    return bool(too_steady.sum() >= max(5, 0.02 * len(too_steady)))


def _chi_square_cdf(freedom: int, statistic: FloatArray) -> FloatArray:
    from scipy.special import chdtr  # Few tables come this far, and it is slow to import.

    return chdtr(freedom, statistic)
