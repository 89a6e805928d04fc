"""Studies on simulated data, with a new problem in each repeat."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from tallymc.errors import InputError
from tallymc.sampling.settings import whole_number
from tallymc.studies.problems import Problem, Seed
from tallymc.studies.results import Study
from tallymc.studies.running import check_classifiers, conditions_of, run_study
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

    tallymc's classifiers are given each sample's true depth. See `holdout_study` for the
    parameters that the two share.

    Parameters
    ----------
    generator : `ic_problem`, `hc_problem`, or any function from a random generator to a `Problem`.
    n_train, n_test : numbers of samples, half from each class.
    random_genes : how many genes each repeat draws for all classifiers; None leaves them all.
    sweep : keywords of `generator` and the values to try, such as {"mean_gap": [0, 0.5, 1]}.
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
