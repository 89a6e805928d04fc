"""The pieces of the dense model's conditional distributions that both samplers need."""

import numpy as np

from tallymc.arrays import FloatArray
from tallymc.compiled import part
from tallymc.mp.dense.linalg import cholesky, inverse_product, invert
from tallymc.mp.dense.state import State, Target, Work


@part
def covariance_of(target: Target, label: int) -> int:
    """The index of a class's covariance."""
    return min(label, len(target.kappa) - 1)


@part
def log_rate_prior(target: Target, state: State, work: Work, label: int, gene: int) -> None:
    """Leave in work.vectors[:2] the mean and precision of a gene's log rates, given the others."""
    row = work.precision[covariance_of(target, label), gene]
    mean, precision = work.vectors[0], work.vectors[1]
    size = target.sizes[label]
    log_rate = state.log_rate[label, gene]
    for i in range(size):
        mean[i] = log_rate[i]
        precision[i] = row[gene]
    for other in range(len(row)):
        slope, residual = row[other] / row[gene], work.residual[label, other]
        for i in range(size):
            mean[i] -= slope * residual[i]


@part
def refresh_residual(target: Target, state: State, work: Work, label: int, gene: int) -> None:
    log_rate, offset = state.log_rate[label, gene], target.offset[label, gene]
    residual, mu = work.residual[label, gene], state.mu[label, gene]
    for i in range(target.sizes[label]):
        residual[i] = log_rate[i] - offset[i] - mu


@part
def cov_posterior(target: Target, work: Work, covariance: int, scale: FloatArray) -> float:
    """A covariance's inverse-Wishart conditional: fills `scale`, returns the degrees of freedom."""
    dof = target.kappa[covariance]
    for row in range(len(scale)):
        for column in range(row + 1):
            scale[row, column] = target.scale[covariance, row, column]
    shared = len(target.kappa) == 1
    for label in range(covariance, len(target.sizes) if shared else covariance + 1):
        size = target.sizes[label]
        dof += size
        for row in range(len(scale)):
            for column in range(row + 1):
                first, second = work.residual[label, row], work.residual[label, column]
                product = 0.0
                for i in range(size):
                    product += first[i] * second[i]
                scale[row, column] += product
    return dof


@part
def draw_precision(
    rng: np.random.Generator, dof: float, scale: FloatArray, scratch: FloatArray, out: FloatArray
) -> None:
    """The inverse of an inverse-Wishart draw, by Bartlett's method. Factors `scale` in place."""
    size = len(scale)
    cholesky(scale)
    for row in range(size):
        for column in range(row):
            scratch[row, column] = rng.standard_normal()
        scratch[row, row] = np.sqrt(2 * rng.standard_gamma(0.5 * (dof - size + row + 1)))
    inverse_product(scale, scratch, out)


@part
def _copy(source: FloatArray, destination: FloatArray) -> None:
    for row in range(source.shape[0]):
        for column in range(source.shape[1]):
            destination[row, column] = source[row, column]


@part
def store(state: State, work: Work, stored: State, draw: int) -> None:
    """Bring state.cov in line with the precision that sweeps work on, and record the state."""
    for covariance in range(len(state.cov)):
        cov = state.cov[covariance]
        invert(work.precision[covariance], cov, work.matrices[0], work.matrices[1])
        _copy(cov, stored.cov[draw, covariance])
    for label in range(len(state.mu)):
        _copy(state.log_rate[label], stored.log_rate[draw, label])
    _copy(state.mu, stored.mu[draw])
