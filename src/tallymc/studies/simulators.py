"""Simulated counts: the paper's random problems, and a table like an experiment's."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import invwishart

from tallymc.arrays import FloatArray, IntArray
from tallymc.classifier.preprocessing.data import TrainingData
from tallymc.errors import InputError

type Seed = int | np.random.Generator | None

DEPTH_COLUMN = "depth"
_DEPTH_RANGE = 9.0, 11.0
# The inverse Wishart's tail now and then gives a rate that no sequencer could reach.
_LARGEST_LOG_CONCENTRATION = 20.0
_IC_GENES, _IC_KAPPA = 20, 22
_HC_GROUP, _HC_BLOCK = 10, 5
_PATHWAYS = 5


class Problem(ABC):
    """Two populations, labelled 0 and 1, from which any number of samples can be drawn.

    A subclass gives `log_concentrations`. Counts are then Poisson, at depths between 9 and 11.

    See Also
    --------
    hc_problem, ic_problem : The paper's problems.
    simulation_study : Compare classifiers on many problems.

    Examples
    --------
    >>> import tallymc as tm
    >>> class Shifted(tm.studies.Problem):
    ...     def log_concentrations(self, label_index, rng):
    ...         return rng.normal(label_index[:, None], 0.5, (len(label_index), 3))
    >>> counts, labels = Shifted().sample(10, random_state=0)
    >>> counts.columns.tolist()
    ['gene01', 'gene02', 'gene03', 'depth']
    """

    @abstractmethod
    def log_concentrations(self, label_index: IntArray, rng: np.random.Generator) -> FloatArray:
        """Draw the log concentrations of new samples.

        Parameters
        ----------
        label_index : ndarray of shape (n_samples,)
            Each sample's population, 0 or 1.
        rng : numpy.random.Generator
            The source of randomness.

        Returns
        -------
        ndarray of shape (n_samples, n_genes)
        """

    def draw(
        self, n_per_class: int, rng: np.random.Generator, genes: IntArray | slice = slice(None)
    ) -> TrainingData:
        """Sequence new samples, in the form that a study works on.

        Parameters
        ----------
        n_per_class : int
            The number of samples from each population.
        rng : numpy.random.Generator
            The source of randomness.
        genes : ndarray of int or slice, optional
            The positions of the genes to keep; by default all.

        Returns
        -------
        TrainingData
        """
        label_index = np.repeat([0, 1], n_per_class)
        latent = np.minimum(self.log_concentrations(label_index, rng), _LARGEST_LOG_CONCENTRATION)
        depth = rng.uniform(*_DEPTH_RANGE, len(label_index))
        names = np.array([f"gene{j + 1:02}" for j in range(latent.shape[1])], dtype=object)
        return TrainingData(
            counts=rng.poisson(depth[:, None] * np.exp(latent[:, genes])),
            depth=depth,
            covariates=np.empty((len(depth), 0)),
            label_index=label_index,
            labels=np.arange(2),
            genes=names[genes],
            samples=np.arange(len(depth)),
            covariate_names=np.empty(0, dtype=object),
        )

    def sample(self, n_per_class: int, random_state: Seed = None) -> tuple[pd.DataFrame, pd.Series]:
        """Sequence new samples, as tables for any classifier.

        Parameters
        ----------
        n_per_class : int
            The number of samples from each population.
        random_state : int or numpy.random.Generator, optional
            The source of randomness.

        Returns
        -------
        counts : DataFrame of shape (2 * n_per_class, n_genes + 1)
            The last column, "depth", holds each sample's depth.
        labels : Series
            The population of each sample.
        """
        data = self.draw(n_per_class, np.random.default_rng(random_state))
        counts = pd.DataFrame(data.counts, columns=data.genes).assign(**{DEPTH_COLUMN: data.depth})
        return counts, pd.Series(data.label_index, name="label")


@dataclass(frozen=True, eq=False)
class IndependentCovariance(Problem):
    """Each class is normal, with a mean (class,) for all its genes and cov (class, gene, gene)."""

    mu: FloatArray
    cov: FloatArray

    def log_concentrations(self, label_index: IntArray, rng: np.random.Generator) -> FloatArray:
        latent = rng.standard_normal((len(label_index), self.cov.shape[1]))
        for label, factor in enumerate(np.linalg.cholesky(self.cov)):
            own = label_index == label
            latent[own] = self.mu[label] + latent[own] @ factor.T
        return latent


@dataclass(frozen=True, eq=False)
class HomogeneousCovariance(Problem):
    """Each gene is in one of two states, which have the means `mu` and the spreads `sigma`.

    The genes come in four groups of ten: markers of all of class 1, markers of its first subtype,
    markers of its second, and non-markers. Markers have correlation `rho` in blocks of five.
    """

    mu: FloatArray
    sigma: FloatArray
    rho: float

    def log_concentrations(self, label_index: IntArray, rng: np.random.Generator) -> FloatArray:
        size, markers = len(label_index), 3 * _HC_GROUP
        noise = rng.standard_normal((size, 4 * _HC_GROUP))
        shared = rng.standard_normal((size, markers // _HC_BLOCK)).repeat(_HC_BLOCK, axis=1)
        noise[:, :markers] = np.sqrt(1 - self.rho) * noise[:, :markers] + np.sqrt(self.rho) * shared
        subtype = rng.integers(2, size=size)
        by_group = label_index[:, None] * np.column_stack(
            [np.ones(size, int), 1 - subtype, subtype]
        )
        state = np.hstack(
            [by_group.repeat(_HC_GROUP, axis=1), rng.integers(2, size=(size, _HC_GROUP))]
        )
        return self.mu[state] + self.sigma[state] * noise


def _means_and_spreads(rng: np.random.Generator) -> tuple[FloatArray, FloatArray]:
    return rng.normal(0, 0.2, 2), 1 / rng.gamma(3, size=2)


def hc_problem(random_state: Seed = None) -> HomogeneousCovariance:
    """A random problem of 40 genes whose classes share their correlations.

    Parameters
    ----------
    random_state : int or numpy.random.Generator, optional
        The source of randomness.

    Returns
    -------
    Problem

    See Also
    --------
    ic_problem : Classes with covariances of their own.
    simulation_study : Compare classifiers on many problems.

    References
    ----------
    Knight, Ivanov and Dougherty (2014). MCMC implementation of the optimal Bayesian classifier for
    non-Gaussian models. doi:10.1186/s12859-014-0401-3

    Examples
    --------
    >>> import tallymc as tm
    >>> counts, labels = tm.studies.hc_problem(0).sample(10, random_state=1)
    >>> counts.drop(columns="depth").shape
    (20, 40)
    """
    rng = np.random.default_rng(random_state)
    return HomogeneousCovariance(*_means_and_spreads(rng), rho=rng.random())


def ic_problem(
    random_state: Seed = None, *, correlated: bool = True, mean_gap: float | None = None
) -> IndependentCovariance:
    """A random problem of 20 genes whose classes each have a covariance of their own.

    Parameters
    ----------
    random_state : int or numpy.random.Generator, optional
        The source of randomness.
    correlated : bool, default=True
        False keeps only the covariances' diagonals, the paper's low-correlation form.
    mean_gap : float, optional
        Fixes the mean log concentration at 0 in class 0, and at this in class 1.

    Returns
    -------
    Problem

    See Also
    --------
    hc_problem : Classes that share their correlations.
    simulation_study : Compare classifiers on many problems.

    References
    ----------
    Knight, Ivanov and Dougherty (2014). MCMC implementation of the optimal Bayesian classifier for
    non-Gaussian models. doi:10.1186/s12859-014-0401-3

    Examples
    --------
    >>> import tallymc as tm
    >>> problem = tm.studies.ic_problem(0, mean_gap=0.5)
    >>> problem.mu.tolist(), problem.cov.shape
    ([0.0, 0.5], (2, 20, 20))
    """
    rng = np.random.default_rng(random_state)
    mu, sigma = _means_and_spreads(rng)
    identity = np.eye(_IC_GENES)
    cov = sigma[:, None, None] ** 2 * invwishart.rvs(_IC_KAPPA, identity, 2, random_state=rng)
    return IndependentCovariance(
        mu if mean_gap is None else np.array([0, mean_gap]), cov if correlated else cov * identity
    )


def simulate_transcriptome(
    n_per_class: int | Mapping[str, int] = 30,
    n_genes: int = 2000,
    n_informative: int = 20,
    log_fold_change: float = 0.5,
    random_state: int | np.random.Generator | None = 0,
) -> tuple[pd.DataFrame, pd.Series]:
    """Counts whose genes span five orders of magnitude, at depths that vary about fivefold.

    Rare genes are the noisiest, and a few pathways make genes vary together. Each call is a new
    population, so for training and test samples, make one table and split it.

    Parameters
    ----------
    n_per_class : int or dict of str to int, default=30
        The size of the classes "control" and "tumour", or sizes by class name.
    n_genes : int, default=2000
        The number of columns.
    n_informative : int, default=20
        For each class after the first, how many genes set it apart.
    log_fold_change : float, default=0.5
        The typical change in such a gene, up or down, in natural logarithms.
    random_state : int or numpy.random.Generator, default=0
        The source of randomness.

    Returns
    -------
    counts : DataFrame of shape (n_samples, n_genes)
        The classes are shuffled. ``counts.attrs["informative"]`` names the informative genes.
    labels : Series
        The class of each sample.

    See Also
    --------
    hc_problem, ic_problem : The paper's problems, of a few dozen genes.

    Examples
    --------
    >>> import tallymc as tm
    >>> counts, labels = tm.studies.simulate_transcriptome({"a": 5, "b": 8}, n_genes=100)
    >>> counts.shape, len(counts.attrs["informative"])
    ((13, 100), 20)
    """
    rng = np.random.default_rng(random_state)
    if not isinstance(n_per_class, Mapping):
        n_per_class = {"control": n_per_class, "tumour": n_per_class}
    label_index = rng.permutation(np.repeat(np.arange(len(n_per_class)), [*n_per_class.values()]))
    size, changes = len(label_index), (len(n_per_class) - 1, n_informative)

    level = rng.normal(4, 2, n_genes)
    expressed = np.argsort(level)[n_genes // 4 :]
    if np.prod(changes) > len(expressed):
        raise InputError(f"{n_genes} genes are too few for {np.prod(changes)} informative ones.")
    informative = rng.choice(expressed, changes, replace=False)
    mu = np.tile(level, (len(n_per_class), 1))
    for label, genes in enumerate(informative, start=1):
        change = rng.choice([-1, 1], len(genes)) * rng.uniform(0.5, 1.5, len(genes))
        mu[label, genes] += log_fold_change * change

    spread = (0.45 + 0.5 / (1 + np.exp(level - 2))) * rng.lognormal(0, 0.25, n_genes)
    pathways = rng.normal(size=(size, _PATHWAYS)) @ rng.normal(0, 0.25, (_PATHWAYS, n_genes))
    latent = mu[label_index] + spread * (pathways + rng.normal(size=(size, n_genes)))
    depth = rng.lognormal(0, 0.4, size)

    samples = pd.Index([f"sample{i + 1:03}" for i in range(size)], name="sample")
    names = pd.Index([f"gene{j + 1:04}" for j in range(n_genes)], name="gene")
    counts = pd.DataFrame(rng.poisson(depth[:, None] * np.exp(latent)), samples, names)
    counts.attrs["informative"] = names[np.sort(informative.ravel())].tolist()
    return counts, pd.Series(np.array([*n_per_class])[label_index], samples, name="label")
