"""Studies on simulated data, with a new problem in each repeat."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from tallymc.errors import InputError
from tallymc.sampling.settings import whole_number
from tallymc.studies.running import Study, check_classifiers, conditions_of, run_study
from tallymc.studies.simulators import Problem, Seed
from tallymc.studies.splits import GeneSplit, draw_genes


@dataclass(frozen=True)
class _Simulation:
    generator: Callable[..., Problem]
    random_genes: int | None
    n_test: int

    @property
    def shares(self) -> pd.Series:
        return pd.Series([0.5, 0.5])

    @property
    def identity(self) -> Any:
        return vars(self)

    def split(self, rng: np.random.Generator, n_train: int, **swept: Any) -> GeneSplit:
        problem = self.generator(rng, **swept)
        for_genes, for_training, for_testing = rng.spawn(3)
        train = problem.draw(n_train // 2, for_training)
        genes = draw_genes(len(train.genes), self.random_genes, for_genes)
        return GeneSplit(train, problem.draw(self.n_test // 2, for_testing, genes), None, None)


def simulation_study(
    generator: Callable[..., Problem],
    classifiers: Mapping[str, Any],
    n_train: int | Sequence[int] = 20,
    repeats: int = 100,
    *,
    random_genes: int | None = 4,
    n_test: int = 1000,
    sweep: Mapping[str, Sequence[Any]] | None = None,
    title: str = "Simulated data",
    random_state: Seed = 0,
    n_jobs: int | None = None,
    checkpoint: str | PathLike[str] | None = None,
) -> Study:
    """Compare classifiers on random problems with two equally likely classes.

    tallymc's classifiers are given each sample's true depth.

    Parameters
    ----------
    generator : callable
        `ic_problem`, `hc_problem`, or any function from a random generator to a `Problem`.
    classifiers : dict of str to estimator
        Any scikit-learn classifiers. Each fit is of a fresh clone.
    n_train : int or sequence of int, default=20
        The number of training samples, half from each class, or several such numbers.
    repeats : int, default=100
        The number of problems for each condition.
    random_genes : int or None, default=4
        How many genes each repeat draws for all classifiers; None leaves them all.
    n_test : int, default=1000
        The number of test samples, half from each class.
    sweep : dict of str to sequence, optional
        Keywords of `generator` and the values to try.
    title : str, optional
        Heads the summary and the plot.
    random_state : int, numpy.random.Generator or None, default=0
        Fixes the splits, and seeds each classifier whose own `random_state` is None.
    n_jobs : int, optional
        As in joblib, whose ``parallel_config`` chooses the backend.
    checkpoint : str or path, optional
        A file for finished repeats. A later call runs only what the file lacks, be it repeats,
        sizes or classifiers. Results for other data, settings or code are never taken.

    Returns
    -------
    Study

    See Also
    --------
    holdout_study : The same on your own table.

    Examples
    --------
    >>> import tallymc as tm
    >>> study = tm.studies.simulation_study(
    ...     tm.studies.ic_problem, {"LDA": tm.studies.LDA()}, repeats=5, sweep={"mean_gap": [0, 2]}
    ... )
    >>> hard, easy = study.summary()["error"]
    >>> easy < hard
    True
    """
    check_classifiers(classifiers)
    conditions = conditions_of(n_train, sweep)
    whole_number("n_test", n_test)
    if odd := [size for size in (*np.atleast_1d(n_train), n_test) if size % 2]:
        raise InputError(f"n_train and n_test count two equal classes, so {odd[0]} cannot be.")
    return run_study(
        _Simulation(generator, random_genes, n_test),
        conditions,
        classifiers,
        repeats,
        title,
        random_state=random_state,
        n_jobs=n_jobs,
        checkpoint=checkpoint,
    )
