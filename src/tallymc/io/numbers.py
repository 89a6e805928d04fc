"""From the cells of a table to counts: number formats, rounding, and values that are no counts."""

import re
import unicodedata

import numpy as np
import pandas as pd

from tallymc.arrays import LARGEST_COUNT, BoolArray, FloatArray
from tallymc.errors import InputError, counted

# Numbers by their decimal mark. The other mark may group thousands.
STYLES = {
    decimal: re.compile(
        rf"[-+]?([1-9]\d{{0,2}}([{group}]\d{{3}})+|\d+|(?=[{decimal}]\d))"
        rf"([{decimal}]\d*)?([eE][-+]?\d+)?",
        re.ASCII,
    )
    for decimal, group in (".,", ",.")
}
# Logarithms of counts stay below this, even to base 2.
LOG_CEILING = 25
# Reads that map to one gene only leave its estimated count whole; scaling leaves almost none.
LEAST_WHOLE_SHARE = 0.12
RAW_COUNTS = "The model needs raw read counts, and rounding does not bring them back."


def parse_numbers(
    text: pd.DataFrame, source: object, decimal: str | None, *, comma_separated: bool
) -> tuple[pd.DataFrame, list[str]]:
    """Numbers as spreadsheets write them in any country, and notes on how they were read."""
    codes, written = pd.factorize(text.to_numpy(dtype=object).ravel())
    cells = [_without_spaces(cell) for cell in written]
    fits = {mark: np.array([bool(STYLES[mark].fullmatch(c)) for c in cells]) for mark in STYLES}

    def place(which: int) -> str:
        row, column = divmod(int(np.argmax(codes == which)), text.shape[1])
        content = repr(written[which][:50]) if written[which].strip() else "nothing"
        return f"{source} has {content} in row {text.index[row]!r}, column {text.columns[column]!r}"

    marked = [i for i, cell in enumerate(cells) if "." in cell or "," in cell]
    if decimal is None and marked and all(fit.all() for fit in fits.values()):
        decimal = _infer_decimal(cells, [cells[i] for i in marked], comma_separated)
        if decimal is None:
            raise InputError(
                f"{place(marked[0])}, which may be a fraction or thousands. "
                "Say which mark is the decimal one with decimal='.' or decimal=','."
            )
    decimal = decimal or max(fits, key=lambda mark: fits[mark].sum())
    if not fits[decimal].all():
        bad = ~fits[decimal][codes].reshape(text.shape)
        advice = ""
        if bad.all(axis=0).any() or bad.all(axis=1).any():
            advice = " If that row or column holds no counts, leave it out with ignore=."
        raise InputError(f"{place(int(fits[decimal].argmin()))}, where a count should be.{advice}")
    group = "," if decimal == "." else "."
    values = np.array([float(cell.replace(group, "").replace(decimal, ".")) for cell in cells])
    example = next((i for i in marked if "," in cells[i] or group in cells[i]), None)
    notes = [] if example is None else [f"Read {written[example]!r} as {values[example]:.12g}."]
    return pd.DataFrame(values[codes].reshape(text.shape), text.index, text.columns), notes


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
        raise InputError(
            f"Every sample in {source} sums to a million, as TPM and CPM do. {RAW_COUNTS}"
        )
    notes = []
    if fractions:
        example = first(x != whole)
        whole_share = 1 - fractions / np.count_nonzero(x)
        logged = x.max() < LOG_CEILING and whole_share < 0.9
        if not estimated and (logged or whole_share < LEAST_WHOLE_SHARE):
            raise InputError(
                f"The values in {source} look {'logged' if logged else 'normalised'} "
                f"({example}). {RAW_COUNTS} If they are a quantifier's expected counts, "
                "say so with estimated=True."
            )
        notes.append(
            f"Rounded {counted(fractions, 'fractional count')} to the nearest integer, "
            f"such as {example}."
        )
    counts = whole.astype(np.int64, copy=False)
    return pd.DataFrame(counts, values.index, values.columns, copy=False), notes


def _sums_to_a_million(totals: FloatArray, fractions: int) -> bool:
    gap = np.abs(totals / 1e6 - 1).max()
    if fractions:
        return gap < (0.01 if len(totals) > 2 else 1e-4)
    # Whole numbers with exactly equal totals are reads subsampled to one depth.
    return bool(len(totals) > 2 and gap < 0.005 and np.ptp(totals) > 0)


def _without_spaces(cell: str) -> str:
    cell = cell if cell.isascii() else unicodedata.normalize("NFKC", cell)
    return re.sub(r"(?<=\d)[ '\u2019](?=\d{3}(?!\d))", "", cell.strip())


def _infer_decimal(cells: list[str], marked: list[str], comma_separated: bool) -> str | None:
    """The decimal mark where every marked number looks like 1,234 or like 1.234."""
    mark, other = ",." if "," in marked[0] else ".,"
    plain = [cell for cell in cells if cell.isdigit()]
    if any(len(cell) > 3 for cell in plain):
        return mark
    # A program that writes 12 and not 12.000 would write 1.2 and not 1.200.
    padded = plain and any(cell.endswith("0") for cell in marked)
    return other if padded or (mark == "," and comma_separated) else None
