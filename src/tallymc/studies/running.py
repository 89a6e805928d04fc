"""Running a study's repeats, with the same result on any workers, and summarising them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from os import PathLike
from typing import Any, Protocol

import joblib
import numpy as np
import pandas as pd
from sklearn.base import clone

from tallymc.arrays import FloatArray
from tallymc.errors import InputError, name_some
from tallymc.progress import progress
from tallymc.sampling.settings import settled_seed, whole_number
from tallymc.sampling.threads import one_blas_thread
from tallymc.studies.checkpoint import Checkpoint, fingerprint, open_checkpoint
from tallymc.studies.splits import Split

type Condition = dict[str, Any]


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """Holdout errors of several classifiers on the same repeated splits.

    Parameters
    ----------
    errors : DataFrame
        A row for each condition, ``repeat`` and ``classifier``, with its ``error``. That is the
        mean of the classes' own errors, ``error_<class>``, weighted by their shares.
    conditions : tuple of str
        The columns that tell conditions apart: "n_train", and any swept settings.
    title : str
        What was studied.

    See Also
    --------
    holdout_study, simulation_study : Run a study.
    tallymc.plots.plot_learning_curves : Draw one.

    Examples
    --------
    >>> import tallymc as tm
    >>> peers = tm.studies.paper_peers()
    >>> study = tm.studies.simulation_study(tm.studies.ic_problem, peers, repeats=2)
    >>> study.summary(baseline="SVM").columns.tolist()
    ['error', 'se', 'difference', 'difference_se', 'repeats']
    """

    errors: pd.DataFrame
    conditions: tuple[str, ...]
    title: str

    def summary(self, baseline: str | None = None) -> pd.DataFrame:
        """Mean errors, and their paired differences from a baseline.

        On one table, the standard errors cover the choice of splits only, and not what other
        samples would show.

        Parameters
        ----------
        baseline : str, optional
            The name of a classifier; by default the first.

        Returns
        -------
        DataFrame
            By condition and classifier: ``error`` and its standard error ``se``; ``difference``,
            positive where the baseline is better, and ``difference_se``, from differences within
            each repeat; and ``repeats``.
        """
        errors, names = self.errors, self.errors["classifier"].unique().tolist()
        baseline = names[0] if baseline is None else baseline
        if baseline not in names:
            raise InputError(f"The baseline {baseline!r} is none of {name_some(names, 20)}.")
        same_split = [errors[column] for column in (*self.conditions, "repeat")]
        reference = errors["error"].where(errors["classifier"] == baseline)
        paired = errors["error"] - reference.groupby(same_split).transform("first")
        return (
            errors.assign(difference=paired)
            .groupby([*self.conditions, "classifier"], sort=False)
            .agg(
                error=("error", "mean"),
                se=("error", "sem"),
                difference=("difference", "mean"),
                difference_se=("difference", "sem"),
                repeats=("error", "size"),
            )
        )

    def __repr__(self) -> str:
        return f"{self.title}\n{self.summary().round(4).to_string()}"


class Design(Protocol):
    """Where a study's splits come from."""

    @property
    def shares(self) -> pd.Series:
        """By class, the weight of its error."""

    @property
    def identity(self) -> Any:
        """All that the splits depend on, beside their arguments."""

    def split(self, rng: np.random.Generator, n_train: int, **swept: Any) -> Split: ...


def conditions_of(
    n_train: int | Sequence[int], sweep: Mapping[str, Sequence[Any]] | None = None
) -> list[Condition]:
    """Every combination of a training size and the swept settings."""
    values = {
        name: list(dict.fromkeys(np.atleast_1d(given).tolist()))
        for name, given in {"n_train": n_train, **(sweep or {})}.items()
    }
    if empty := [name for name in values if not values[name]]:
        raise InputError(f"{empty[0]} has no values.")
    for size in values["n_train"]:
        whole_number("n_train", size)
    return [dict(zip(values, chosen, strict=True)) for chosen in product(*values.values())]


def check_classifiers(classifiers: object) -> None:
    if not isinstance(classifiers, Mapping) or not classifiers:
        raise InputError('classifiers must be a dictionary by name, such as {"LDA": LDA()}.')


@one_blas_thread()
def _run_repeat(
    design: Design, condition: Condition, seed: int, repeat: int, due: dict[str, tuple[str, Any]]
) -> tuple[int, dict[str, FloatArray]]:
    # A repeat has one stream under all conditions, so a curve's points differ by less noise.
    rng = np.random.default_rng([seed, repeat])
    classifier_seed = int(rng.integers(2**31))
    split, errors = design.split(rng, **condition), {}
    for digest, (name, classifier) in due.items():
        try:
            errors[digest] = split.class_errors(classifier, classifier_seed)
        except Exception as error:
            error.add_note(
                f"This came from classifier {name!r}, in repeat {repeat} of {condition}."
            )
            raise
    return repeat, errors


def run_study(
    design: Design,
    conditions: list[Condition],
    classifiers: Mapping[str, Any],
    repeats: int,
    title: str,
    *,
    random_state: int | np.random.Generator | None,
    n_jobs: int | None,
    checkpoint: str | PathLike[str] | None,
) -> Study:
    """Try each classifier on each repeat of each condition that the checkpoint lacks."""
    whole_number("repeats", repeats)
    seed = settled_seed(random_state)
    if checkpoint is None:
        data, settings = "", {name: name for name in classifiers}
    else:
        data = fingerprint(design.identity)
        settings = {name: fingerprint(clone(one)) for name, one in classifiers.items()}
    digests = [
        {name: fingerprint([data, seed, condition, settings[name]]) for name in classifiers}
        for condition in conditions
    ]
    with open_checkpoint(checkpoint) as done:
        tasks = []
        for repeat, (condition, own) in product(
            range(repeats), zip(conditions, digests, strict=True)
        ):
            due = {
                digest: (name, classifiers[name])
                for name, digest in own.items()
                if (digest, repeat) not in done.errors
            }
            if due:
                tasks.append(joblib.delayed(_run_repeat)(design, condition, seed, repeat, due))
        with progress("Running the study", len(tasks)) as advance:
            for repeat, errors in joblib.Parallel(n_jobs, return_as="generator_unordered")(tasks):
                for digest, by_class in errors.items():
                    done.add(digest, repeat, by_class.tolist())
                advance(1)
    table = _tidy(done, conditions, digests, repeats, design.shares)
    return Study(table, tuple(conditions[0]), title)


def _tidy(
    done: Checkpoint,
    conditions: list[Condition],
    digests: list[dict[str, str]],
    repeats: int,
    shares: pd.Series,
) -> pd.DataFrame:
    by_class = [f"error_{label}" for label in shares.index]
    table = pd.DataFrame(
        [
            (*condition.values(), repeat, name, *done.errors[digest, repeat])
            for condition, own in zip(conditions, digests, strict=True)
            for repeat in range(repeats)
            for name, digest in own.items()
        ],
        columns=[*conditions[0], "repeat", "classifier", *by_class],
    )
    table.insert(len(conditions[0]) + 2, "error", table[by_class].to_numpy() @ shares.to_numpy())
    return table
