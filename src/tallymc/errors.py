"""What tallymc raises and warns of, and how its messages list names."""

from collections.abc import Iterable


class InputError(ValueError):
    """A file, table or setting that cannot be used. The message names the culprit."""


class ConvergenceWarning(UserWarning):
    """The chains disagree or are too short. The message says what to do."""


def name_some(names: Iterable[object], most: int = 5) -> str:
    """The first few names, quoted, and a count of the rest."""
    quoted = [repr(str(name)) for name in names]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest
