"""Repeated holdout on a user's table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from tallymc.arrays import IntArray
from tallymc.classifier.posterior.decision import ClassPrior
from tallymc.classifier.preprocessing.counts import as_table
from tallymc.classifier.preprocessing.data import TrainingData
from tallymc.classifier.preprocessing.depth import RankedCounts
from tallymc.classifier.preprocessing.tables import Schema, by_sample, samples_in_rows
from tallymc.errors import InputError, name_some
from tallymc.studies.running import Study, check_classifiers, conditions_of, run_study
from tallymc.studies.simulators import Seed
from tallymc.studies.splits import GeneSplit, Split, TableSplit, draw_genes, takes_upper_quartiles

_ATTEMPTS = 1000


@dataclass(frozen=True)
class _Sampling:
    """How the samples are divided."""

    label_index: IntArray
    shares: pd.Series
    separate: bool
    groups: IntArray | None

    def class_sizes(self, n_train: int) -> IntArray:
        """The classes' shares of a training set, rounded so as to keep its size."""
        exact = n_train * self.shares.to_numpy()
        sizes = np.floor(exact).astype(int)
        sizes[np.argsort(sizes - exact, kind="stable")[: n_train - sizes.sum()]] += 1
        available = np.bincount(self.label_index)
        for label, size, most in zip(self.shares.index, sizes, available, strict=True):
            if not 0 < size < most:
                raise InputError(
                    f"n_train={n_train} takes {size} of the {most} samples of class "
                    f"{name_some([label])}. Each class needs some to train on and some to test."
                )
        return sizes

    def divide(self, n_train: int, rng: np.random.Generator) -> tuple[IntArray, IntArray]:
        """Rows for training, taken group by group, and the rows of all untouched groups."""
        sizes, labels = self.class_sizes(n_train), self.label_index
        groups = np.arange(len(labels)) if self.groups is None else self.groups
        for _ in range(_ATTEMPTS):
            order = np.argsort(rng.permutation(groups.max() + 1)[groups] + rng.random(len(groups)))
            train = np.concatenate([order[labels[order] == k][:n] for k, n in enumerate(sizes)])
            test = np.flatnonzero(~np.isin(groups, groups[train]))
            if len(np.unique(labels[test])) == len(sizes):
                # In random order, so that a classifier's own folds do not follow the classes.
                return rng.permutation(train), test
        raise InputError(
            f"With n_train={n_train}, no whole group is left to test some class on. "
            "Use fewer training samples or finer groups."
        )

    def told(self, train: IntArray) -> tuple[dict[Any, float] | None, IntArray | None]:
        """The class prior and the groups that classifiers are given."""
        groups = None if self.groups is None else self.groups[train]
        return self.shares.to_dict() if self.separate else None, groups


@dataclass(frozen=True)
class _Holdout:
    """Splits of `table` as it is or, with `random_genes`, of the counts and depths in `data`."""

    sampling: _Sampling
    data: TrainingData
    table: pd.DataFrame | None
    random_genes: int | None
    ranked: RankedCounts | None  # None where the depths are given, or the classifiers find them

    @property
    def shares(self) -> pd.Series:
        return self.sampling.shares

    @property
    def identity(self) -> Any:
        # By value: equal tables can differ in how they lie in memory.
        data, shares = self.data, self.shares.to_dict()
        table = pd.DataFrame(data.counts, columns=data.genes) if self.table is None else self.table
        cells = pd.util.hash_pandas_object(table).to_numpy(), repr(table.columns.tolist())
        sampling = vars(self.sampling) | {"shares": shares}
        # A table implies its depths, which are worked out only if some classifier wants them.
        depth = data.depth if self.table is None else None
        return cells, sampling, depth, self.random_genes

    def __sizeof__(self) -> int:
        """Dask sends an argument to its workers once, not with each task, if it looks large."""
        return self.data.counts.nbytes + (0 if self.table is None else 8 * self.table.size)

    def split(self, rng: np.random.Generator, n_train: int, **swept: Any) -> Split:
        genes = draw_genes(len(self.data.genes), self.random_genes, rng)
        rows, others = self.sampling.divide(n_train, rng)
        drawn = self.data if self.random_genes is None else self.data.with_genes(genes)
        depth = self.data.depth
        if self.ranked is not None:
            depth = self.ranked.upper_quartiles(self.ranked.detected[rows].mean())
            depth /= np.exp(np.log(depth[rows]).mean())
        train = replace(self.data, depth=depth).with_samples(rows)
        test = replace(drawn, depth=depth).with_samples(others)
        told = self.sampling.told(rows)
        if self.table is None:
            return GeneSplit(train, test, *told)
        return TableSplit(train, test, *told, self.table.iloc[rows], self.table.iloc[others])


def _shares(data: TrainingData, class_prior: Any) -> pd.Series:
    labels = data.labels.tolist()
    if isinstance(class_prior, str) and class_prior == "equal":
        class_prior = dict.fromkeys(labels, 1 / len(labels))
    return pd.Series(ClassPrior.of(data, class_prior, np.zeros(len(labels))).mean, labels)


def _eligible(data: TrainingData, mean_count: tuple[float, float] | None) -> TrainingData:
    means, (low, high) = data.counts.mean(axis=0), mean_count or (0, np.inf)
    data = data.with_genes(np.flatnonzero((means >= low) & (means <= high)))
    # Sorted, so that the order of the columns changes nothing.
    names = data.genes.astype(str)
    return replace(data, genes=names.astype(object)).with_genes(np.argsort(names))


def holdout_study(
    counts: Any,
    labels: Any,
    classifiers: Mapping[str, Any],
    n_train: int | Sequence[int] = 20,
    repeats: int = 100,
    *,
    class_prior: Any = None,
    groups: Any = None,
    random_genes: int | None = None,
    mean_count: tuple[float, float] | None = None,
    depth_column: str | int | None = None,
    title: str = "Repeated holdout",
    random_state: Seed = 0,
    n_jobs: int | None = None,
    checkpoint: str | PathLike[str] | None = None,
) -> Study:
    """Compare classifiers by training all on the same random samples, and testing on the rest.

    Parameters
    ----------
    counts : DataFrame or array-like of shape (n_samples, n_genes)
        Raw counts.
    labels : Series or array-like of shape (n_samples,)
        Each sample's class. A Series is matched to the samples by name.
    classifiers : dict of str to estimator
        Any scikit-learn classifiers. Each fit is of a fresh clone.
    n_train : int or sequence of int, default=20
        The number of training samples over all classes, or several such numbers.
    repeats : int, default=100
        The number of splits for each of them.
    class_prior : dict or "equal", optional
        The classes' shares of the population, if they were sampled separately. Training sets are
        drawn in these shares, each class's error is weighted by its share, and an optimal
        Bayesian classifier is told them. By default the shares are those of the table.
    groups : Series or array-like of shape (n_samples,), optional
        Each sample's patient or pair, matched as `labels` is. No group has samples on both sides
        of a split.
    random_genes : int, optional
        How many genes each repeat draws for all classifiers, as in the paper. tallymc's
        classifiers then take their genes and their depths from the study; others get those genes'
        raw counts. By default each classifier gets the whole table.
    mean_count : tuple of (float, float), optional
        With `random_genes`, keep only genes whose mean count lies in this range.
    depth_column : str or int, optional
        With `random_genes`, a column of depths to use in place of upper quartiles.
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
    simulation_study : The same on simulated problems.
    strong_peers : Classifiers to compare with.

    Examples
    --------
    >>> import tallymc as tm
    >>> counts, labels = tm.studies.simulate_transcriptome(20, 200, log_fold_change=2)
    >>> peers = tm.studies.strong_peers(genes=10)
    >>> study = tm.studies.holdout_study(counts, labels, peers, n_train=[10, 20], repeats=2)
    >>> len(study.errors), len(study.summary())
    (12, 6)
    """
    counts = samples_in_rows(counts, labels)
    frame, labels = as_table(counts), by_sample(labels, counts, "label")
    if random_genes is None and not (mean_count is None and depth_column is None):
        raise InputError(
            "mean_count and depth_column go with random_genes. Without it, give such settings to "
            "each classifier."
        )
    check_classifiers(classifiers)
    if random_genes is not None or any(map(takes_upper_quartiles, classifiers.values())):
        data = Schema.learn(frame, labels, "upper_quartile", depth_column, None)[1]
        ranked = RankedCounts(data.counts) if depth_column is None else None
    else:
        ranked = None
        # The cells are left for the classifiers to judge, since some may not be counts.
        data = Schema.learn(pd.DataFrame(0, frame.index, [0]), labels, "none", None, None)[1]
    data, table = (data, frame) if random_genes is None else (_eligible(data, mean_count), None)
    if groups is not None:
        groups = pd.factorize(by_sample(groups, counts, "group"))[0]
    shares = _shares(data, class_prior)
    sampling = _Sampling(data.label_index, shares, class_prior is not None, groups)
    conditions = conditions_of(n_train)
    for condition in conditions:
        sampling.class_sizes(**condition)
    return run_study(
        _Holdout(sampling, data, table, random_genes, ranked),
        conditions,
        classifiers,
        repeats,
        title,
        random_state=random_state,
        n_jobs=n_jobs,
        checkpoint=checkpoint,
    )
