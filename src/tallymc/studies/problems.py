"""The paper's random classification problems, with homogeneous or independent covariances."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import invwishart

from tallymc.arrays import FloatArray, IntArray
from tallymc.classifier.preprocessing.data import TrainingData

type Seed = int | np.random.Generator | None

DEPTH_COLUMN = "depth"
_DEPTH_RANGE = 9.0, 11.0
# The inverse Wishart's tail now and then gives a rate that no sequencer could reach.
_LARGEST_LOG_CONCENTRATION = 20.0
_IC_GENES, _IC_KAPPA = 20, 22
_HC_GROUP, _HC_BLOCK = 10, 5


class Problem(ABC):
    """Two populations, labelled 0 and 1, from which any number of samples can be drawn."""

    @abstractmethod
    def log_concentrations(self, label_index: IntArray, rng: np.random.Generator) -> FloatArray:
        """(sample, gene) one draw for each of these labels."""

    def draw(
        self, n_per_class: int, rng: np.random.Generator, genes: IntArray | slice = slice(None)
    ) -> TrainingData:
        """Sequence new samples, on all the genes or on those at the positions `genes`."""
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
        """New samples: their counts, with each one's depth in the column "depth", and labels."""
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
    """A random problem of 40 genes whose classes share their correlations."""
    rng = np.random.default_rng(random_state)
    return HomogeneousCovariance(*_means_and_spreads(rng), rho=rng.random())


def ic_problem(
    random_state: Seed = None, *, correlated: bool = True, mean_gap: float | None = None
) -> IndependentCovariance:
    """A random problem of 20 genes whose classes each have a covariance of their own.

    Parameters
    ----------
    correlated : False keeps only the covariances' diagonals, the paper's low-correlation form.
    mean_gap : fixes the mean log concentration at 0 in class 0, and at this in class 1.
    """
    rng = np.random.default_rng(random_state)
    mu, sigma = _means_and_spreads(rng)
    identity = np.eye(_IC_GENES)
    cov = sigma[:, None, None] ** 2 * invwishart.rvs(_IC_KAPPA, identity, 2, random_state=rng)
    return IndependentCovariance(
        mu if mean_gap is None else np.array([0, mean_gap]), cov if correlated else cov * identity
    )
