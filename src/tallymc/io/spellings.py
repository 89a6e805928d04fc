"""Values that people typed: "Tumour", "tumour " and "TUMOUR" are one value."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable

import numpy as np
import pandas as pd

from tallymc.io.text import tidy

# Genotypes such as "Aa" and "AaBb", where the letter case is the information.
GENOTYPE = re.compile(r"((\w)\2)+")
LOOKS_MISSING = {"NA", "N/A", "n/a", "NaN", "nan", "#N/A", "NULL", "?"}


def unify(
    column: pd.Series, missing: Collection[str], *, match_case: bool
) -> tuple[pd.Categorical, list[str]]:
    """Give each value its commonest spelling, make blank cells NA, and note what was merged."""
    cells, distinct = pd.factorize(column.to_numpy(object))
    written = [tidy(value) for value in distinct]
    uses: dict[str, int] = {}
    for value, times in zip(written, np.bincount(cells).tolist(), strict=True):
        if value and value not in missing:
            uses[value] = uses.get(value, 0) + times
    keys = {value: value if match_case else _key(value) for value in uses}
    if len(set(keys.values())) == 1 and all(len(value) == 1 for value in uses):
        keys = {value: value for value in uses}  # The alleles "A" and "a".
    # A tie goes to the plainest spelling, and never by the order of the rows.
    ranked = sorted(uses, key=lambda value: (uses[value], -len(value.encode()), value))
    usual = {keys[value]: value for value in ranked}
    spelling = {value: usual[keys[value]] for value in uses}

    code = {value: i for i, value in enumerate(sorted(usual.values()))}
    codes = np.array([code[spelling[value]] if value in uses else -1 for value in written])
    notes = [f"Read {old!r} as {new!r}." for old, new in spelling.items() if old != new]
    notes += [
        f"Read {value!r} as a value. If it stands for unknown, name it with missing=."
        for value in sorted(LOOKS_MISSING & code.keys())
    ]
    return pd.Categorical.from_codes(codes[cells], pd.Index(code, dtype=str)), notes


def respell(names: Iterable[str], expected: Iterable[str]) -> dict[str, str]:
    """The expected spelling of names whose case has changed, or that R has made "X01.a" of "01-a".

    Only names with exactly one such partner are matched.
    """
    found, wanted = set(names), set(expected)
    partners = defaultdict[str, tuple[list[str], list[str]]](lambda: ([], []))
    for name in sorted(found ^ wanted):
        key = re.sub(r"\W", ".", re.sub(r"^X(?=\d)", "", name).casefold())
        partners[key][name in wanted].append(name)
    return {old[0]: new[0] for old, new in partners.values() if len(old) == len(new) == 1}


def same_value(one: str, other: str) -> bool:
    return _key(one) == _key(other)


def _key(value: str) -> str:
    plain = " ".join(unicodedata.normalize("NFKC", value).split())
    folded = plain.casefold().removesuffix(".")
    return plain if GENOTYPE.fullmatch(folded) or not folded else folded
