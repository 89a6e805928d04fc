"""What tallymc raises and warns of, and how its messages list names."""

from collections.abc import Collection, Hashable, Iterable

# What an old or absent library raises. A reader must not blame the file for these.
LIBRARY_FAULTS = (ImportError, AttributeError, NameError, TypeError, MemoryError)


class InputError(ValueError):
    """A file, table or setting that cannot be used. The message names the culprit.

    See Also
    --------
    ConvergenceWarning : For chains that disagree.

    Examples
    --------
    >>> import tallymc as tm
    >>> try:
    ...     tm.FactorPrior(difference=3)
    ... except tm.InputError as error:
    ...     print(error)
    The prior's difference must be a function, not 3.
    """


class ConvergenceWarning(UserWarning):
    """The chains disagree or are too short. The message says what to do.

    See Also
    --------
    InputError : For input that cannot be used.

    Examples
    --------
    >>> import warnings
    >>> import tallymc as tm
    >>> with warnings.catch_warnings(action="ignore", category=tm.ConvergenceWarning):
    ...     clf = tm.OptimalBayesianClassifier(draws=10)
    ...     clf.fit(*tm.studies.simulate_transcriptome(5, 60)).converged_
    False
    """


class DataWarning(UserWarning):
    """The data are not as the model assumes. The message says what was found, and what was done.

    See Also
    --------
    ConvergenceWarning : For the chains.

    Examples
    --------
    >>> import tallymc as tm
    >>> import warnings
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", tm.DataWarning)
    """


def name_some(names: Iterable[object], most: int = 5) -> str:
    """The first few names, quoted, and a count of the rest."""
    quoted = [repr(str(name)) for name in names]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def one_of(name: str, value: object, allowed: Collection[object], others: str = "") -> None:
    """Refuse a setting that is not among the `allowed`. `others` names any further kinds."""
    if not isinstance(value, Hashable) or value not in allowed:
        choices = ", ".join(map(repr, allowed))
        raise InputError(f"{name} must be one of {choices}{others}, not {value!r}.")
