"""The kinds of prior that a classifier takes. Naming one does not import PyMC."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tallymc.arrays import FloatArray
from tallymc.errors import InputError, name_some

type ByClass = ArrayLike | Mapping[Any, ArrayLike]

# The prior spread of a covariate's effect on a log concentration.
EFFECT_SD = 1.0


@dataclass(frozen=True)
class FactorPrior:
    """The default model, any of whose parts can be replaced by a function in PyMC syntax.

    A function runs inside the model and returns that part, in units of natural logarithms. It gets
    `data`, with `genes`, `labels`, `counts`, `depth`, `label_index`, `covariates`, the empirical
    Bayes estimates in `learnt`, and the residual standard deviations in `sigma`.

    Parameters
    ----------
    difference : callable, optional
        The class differences, with dims ("contrast", "gene"). With two classes there is one
        contrast: the second class less the first.
    variance : callable, optional
        The residual variances, with dims "gene".
    loadings : callable, optional
        The genes' loadings on the shared factors, with dims ("factor", "gene").
    effect : callable, optional
        The effects of `covariate_columns`, with dims ("covariate", "gene").

    See Also
    --------
    default_difference, default_variance, default_loadings, default_effect : The defaults, to copy.
    MPPrior : The prior of the model with a full covariance.

    Examples
    --------
    >>> import pymc as pm
    >>> import tallymc as tm
    >>> def heavy_tailed(data):
    ...     return pm.StudentT("difference", nu=3, sigma=0.2, dims=("contrast", "gene"))
    >>> clf = tm.OptimalBayesianClassifier(prior=tm.FactorPrior(difference=heavy_tailed))
    """

    difference: Callable[..., Any] | None = None
    variance: Callable[..., Any] | None = None
    loadings: Callable[..., Any] | None = None
    effect: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        for name, part in vars(self).items():
            _require(part is None or callable(part), f"{name} must be a function, not {part!r}")


class ConjugateNumbers(NamedTuple):
    """A prior spelt out for given classes and genes."""

    eta: FloatArray  # (class, gene)
    nu_squared: FloatArray  # (class, gene)
    kappa: FloatArray  # (class,)
    scale: FloatArray  # (class, gene, gene)


@dataclass(frozen=True, eq=False)
class MPPrior:
    """The numbers of mu ~ Normal(eta, nu_squared) and cov ~ InverseWishart(kappa, S).

    The defaults are the paper's. Give each value once for all classes, or as a dictionary by class
    name. A Series or DataFrame is matched to genes by name.

    Parameters
    ----------
    eta, nu_squared : float or array-like of shape (n_genes,)
        Prior mean and variance of a gene's mean log concentration.
    kappa : float, optional
        Degrees of freedom, above D - 1 for D genes. The default is max(10, D + 6).
    scale : float or array-like of shape (n_genes,) or (n_genes, n_genes), optional
        The diagonal of S, the paper's sigma squared, or S itself. The default, kappa - D - 1, makes
        the prior mean of each gene's variance 1.
    rho : float, default 0
        The correlation between any two genes in S, unless `scale` is a matrix.
    class_counts : float, default 1
        Dirichlet pseudo-counts of the class probabilities.

    See Also
    --------
    conjugate_prior : The prior function that takes these numbers.
    FactorPrior : The default model's prior.

    References
    ----------
    Knight, Ivanov and Dougherty (2014). MCMC implementation of the optimal Bayesian classifier for
    non-Gaussian models. doi:10.1186/s12859-014-0401-3

    Examples
    --------
    >>> import tallymc as tm
    >>> prior = tm.MPPrior(eta={"control": 3.0, "tumour": 3.5}, nu_squared=4)
    >>> prior.for_class("tumour").eta
    3.5
    """

    eta: ByClass = 0.0
    nu_squared: ByClass = 25.0
    kappa: ByClass | None = None
    scale: ByClass | None = None
    rho: ByClass = 0.0
    class_counts: ByClass = 1.0

    def for_class(self, label: object) -> "MPPrior":
        """The values of one class, to read or to reuse for all classes.

        Parameters
        ----------
        label : object
            The name of the class.

        Returns
        -------
        MPPrior
        """
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        for name, value in values.items():
            if isinstance(value, Mapping):
                if label not in value:
                    raise InputError(
                        f"The prior's {name} has no value for class {name_some([label])}, "
                        f"only for {name_some(value)}."
                    )
                values[name] = value[label]
        return MPPrior(**values)

    def resolve(self, labels: np.ndarray, genes: np.ndarray) -> ConjugateNumbers:
        """Check the values and spell them out as arrays.

        Parameters
        ----------
        labels, genes : ndarray
            The names of the classes and of the modelled genes.

        Returns
        -------
        tuple of ndarray
            `eta`, `nu_squared`, `kappa` and `scale`, each with the classes on its first axis.
        """
        by_class = (self.for_class(label)._of_one_class(genes) for label in labels)
        return ConjugateNumbers(*map(np.array, zip(*by_class, strict=True)))

    def pseudo_counts(self, labels: np.ndarray) -> FloatArray:
        """Each class's `class_counts`.

        Parameters
        ----------
        labels : ndarray of shape (n_classes,)
            The names of the classes.

        Returns
        -------
        ndarray of shape (n_classes,)
        """
        counts = np.array([_number("class_counts", self.for_class(y).class_counts) for y in labels])
        _require((counts >= 0).all(), "class_counts must not be negative")
        return counts

    def _of_one_class(self, genes: np.ndarray) -> tuple[FloatArray, FloatArray, float, FloatArray]:
        size = len(genes)
        kappa = max(10.0, size + 6.0) if self.kappa is None else _number("kappa", self.kappa)
        _require(kappa > size - 1, f"kappa must exceed {size - 1} for {size} genes, not {kappa:g}")
        nu_squared = _by_gene("nu_squared", self.nu_squared, genes)
        _require((nu_squared > 0).all(), "nu_squared must be positive")
        scale = kappa - size - 1 if self.scale is None else self.scale
        if np.ndim(np.asarray(scale)) == 2:
            matrix = _by_gene("scale", scale, genes, axes=2)
        else:
            diagonal, rho = _by_gene("scale", scale, genes), _number("rho", self.rho)
            _require(
                (diagonal > 0).all(), f"scale must be positive; its default is kappa - {size + 1}"
            )
            matrix = np.sqrt(np.outer(diagonal, diagonal)) * ((1 - rho) * np.eye(size) + rho)
        _require(
            np.allclose(matrix, matrix.T) and np.linalg.eigvalsh(matrix)[0] > 0,
            "S must be symmetric and positive definite, with rho between -1/(genes - 1) and 1",
        )
        return _by_gene("eta", self.eta, genes), nu_squared, kappa, matrix


def _require(condition: bool | np.bool_, rule: str) -> None:
    if not condition:
        raise InputError(f"The prior's {rule}.")


def _number(name: str, value: Any) -> float:
    _require(
        np.ndim(value) == 0 and np.isfinite(value),
        f"{name} must be a finite number, or a dictionary of them by class",
    )
    return float(value)


def _by_gene(name: str, value: Any, genes: np.ndarray, axes: int = 1) -> FloatArray:
    if isinstance(value, pd.Series | pd.DataFrame):
        missing = [gene for gene in genes if any(gene not in axis for axis in value.axes)]
        _require(not missing, f"{name} has no value for gene {name_some(missing)}")
        value = value.loc[genes] if axes == 1 else value.loc[genes, genes]
    array, shape = np.asarray(value, dtype=float), (len(genes),) * axes
    _require(
        array.shape in ((), shape),
        f"{name} has shape {array.shape}, but there are {len(genes)} genes. "
        "Values that differ between classes go in a dictionary by class",
    )
    _require(np.isfinite(array).all(), f"{name} must be finite")
    return np.full(shape, array)
