"""Columns of a sample sheet that were not declared, but look as if they matter."""

import re
from collections.abc import Iterator

import pandas as pd
from scipy import special

from tallymc.errors import name_some

_PERSON = re.compile(r"patient|subject|donor|individual|participant|person|animal|mouse|pair", re.I)
_MOST_OF_A_PERSON = 6
# A column that calls the class with under this share of a blind guess's mistakes coincides with it.
_MISTAKES_LEFT, _BY_CHANCE = 0.45, 0.01


def undeclared(sheet: pd.DataFrame, labels: pd.Series, *, has_groups: bool) -> Iterator[str]:
    """A sentence for each column of text that looks like a patient id or follows the class."""
    for name, column in sheet.items():
        values = column.reindex(labels.index).str.strip().replace("", None).dropna()
        if len(values) < len(labels) / 2:
            continue
        quoted = name_some([name])
        if _names_people(str(name), values):
            if not has_groups:
                yield (
                    f"The sheet's column {quoted} looks like a patient id. If it is, add "
                    f"--group-column {quoted}, or the error rate may be too hopeful."
                )
        elif _coincides(values, labels[values.index]):
            yield (
                f"The sheet's column {quoted} nearly coincides with the class. If it is a batch, "
                f"add --factor {quoted}, or the classifier may learn it in place of the class."
            )


def _names_people(heading: str, values: pd.Series) -> bool:
    sizes = values.value_counts()
    if sizes.max() == 1 or len(sizes) < max(4, len(values) / _MOST_OF_A_PERSON):
        return False
    if pd.to_numeric(values, errors="coerce").notna().all() or sizes.median() == 1:
        # Ages and scores repeat too.
        return bool(_PERSON.search(heading)) and not re.search("age|weight", heading, re.I)
    return True


def _coincides(values: pd.Series, labels: pd.Series) -> bool:
    table = pd.crosstab(values.to_numpy(), labels.to_numpy()).to_numpy()
    if min(table.shape) < 2 or len(table) > len(values) / 3:
        return False
    expected = table.sum(axis=1, keepdims=True) * table.sum(axis=0) / len(values)
    dof = (table.shape[0] - 1) * (table.shape[1] - 1)
    by_chance = special.chdtrc(dof, ((table - expected) ** 2 / expected).sum())
    # With the classes weighed equally, so that a small one counts.
    mistakes = 1 - (table / table.sum(axis=0)).max(axis=1).sum() / table.shape[1]
    return bool(mistakes < _MISTAKES_LEFT * (1 - 1 / table.shape[1]) and by_chance < _BY_CHANCE)
