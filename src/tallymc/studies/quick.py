"""The optimal Bayesian classifier cut down for thousands of refits."""

from typing import Any

import numpy as np

from tallymc.arrays import FloatArray, IntArray
from tallymc.errors import one_of
from tallymc.mp.data import Samples, TrainingData
from tallymc.mp.dense.calibration import PAIRS, calibrate
from tallymc.mp.dense.gibbs import gibbs
from tallymc.mp.dense.state import Layout, advance, dispersed_start
from tallymc.mp.priors import MPPrior
from tallymc.obc.decision import ClassPrior, class_probabilities
from tallymc.obc.densities.dense import MixtureDensities, condense, integrate_covariance
from tallymc.obc.densities.mixture import Components
from tallymc.obc.error import optimal_rule
from tallymc.sampling import whole_number
from tallymc.studies.base import CountClassifier

_TUNE = 50


class QuickOBC(CountClassifier):
    """`OptimalBayesianClassifier` with a full covariance, from one short chain and without PyMC.

    It has the same sampler and densities, but no trace and no check of convergence. That suits an
    average over many fits of a few genes, and not a fit that you will rely on.

    Parameters
    ----------
    genes, class_prior, normalization, depth_column : as for `OptimalBayesianClassifier`.
    prior : "paper", "calibrated" or an `MPPrior`.
    draws : the length of the chain.
    pairs : the most pairs of unused genes that calibrate the prior.
    random_state : with None, a study gives each fit a seed of its own.
    """

    def __init__(
        self,
        genes: Any = 10,
        prior: str | MPPrior = "paper",
        *,
        class_prior: Any = None,
        normalization: str = "upper_quartile",
        depth_column: str | int | None = None,
        draws: int = 256,
        pairs: int = PAIRS,
        random_state: int | np.random.Generator | None = None,
    ) -> None:
        super().__init__(genes, normalization=normalization, depth_column=depth_column)
        self.prior = prior
        self.class_prior = class_prior
        self.draws = draws
        self.pairs = pairs
        self.random_state = random_state

    def _settle_prior(
        self, table: TrainingData, genes: np.ndarray, rng: np.random.Generator
    ) -> MPPrior:
        if isinstance(self.prior, MPPrior):
            return self.prior
        one_of("prior", self.prior, ("paper", "calibrated"), " or an MPPrior")
        return MPPrior() if self.prior == "paper" else calibrate(table, genes, rng, self.pairs)

    def _learn(self, data: TrainingData, table: TrainingData) -> None:
        whole_number("draws", self.draws)
        whole_number("pairs", self.pairs)
        rng = np.random.default_rng(self.random_state)
        self.prior_ = self._settle_prior(table, data.genes, rng)
        pseudo_counts = self.prior_.pseudo_counts(data.labels)
        self.class_prior_ = ClassPrior.of(data, self.class_prior, pseudo_counts).mean
        self.densities_ = _effective_densities(data, self.prior_, self.draws, rng)

    def classify(self, samples: Samples) -> IntArray:
        return optimal_rule(self.densities_, self.class_prior_)(samples)

    def predict_proba(self, X: Any) -> FloatArray:
        """(sample, class) probabilities."""
        samples = self._samples(X)
        return class_probabilities(self.densities_.log_density(samples), self.class_prior_)


def _effective_densities(
    data: TrainingData, prior: MPPrior, draws: int, rng: np.random.Generator
) -> MixtureDensities:
    layout = Layout(data.label_index, len(data.labels))
    hyperparameters = prior.resolve(data.labels, data.genes)
    target = layout.target(data.counts, np.log(data.depth)[:, None], *hyperparameters)
    state = dispersed_start(target, rng)
    advance(gibbs, rng, target, state, 1, _TUNE)
    stored, _ = advance(gibbs, rng, target, state, draws, 1)
    dof, scale = target.kappa + layout.sizes, target.scale + layout.scatter_of(target, stored)

    def components(label: int) -> Components:
        normals = Components.normal(stored.mu[:, label], stored.cov[:, label])
        return condense(integrate_covariance(normals, np.full(draws, dof[label]), scale[:, label]))

    return MixtureDensities(map(components, range(len(data.labels))))
