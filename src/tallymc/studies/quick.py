"""The optimal Bayesian classifier cut down for thousands of refits."""

from typing import Any

import numpy as np

from tallymc.arrays import FloatArray, IntArray
from tallymc.classifier.fitting import DenseFamily
from tallymc.classifier.fitting.moment_prior import PAIRS
from tallymc.classifier.model.priors import MPPrior
from tallymc.classifier.posterior.decision import class_probabilities
from tallymc.classifier.posterior.error import optimal_rule
from tallymc.classifier.preprocessing.data import Samples, TrainingData
from tallymc.classifier.settings import Settings
from tallymc.errors import one_of
from tallymc.sampling.settings import whole_number
from tallymc.studies.base import CountClassifier


class QuickOBC(CountClassifier):
    """`OptimalBayesianClassifier` with a full covariance, from one short chain.

    It is the refit that the classifier's own folds use: no trace and no check of convergence. That
    suits an average over many fits of a few genes, and not a fit that you will rely on.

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

    def _learn(self, data: TrainingData, table: TrainingData) -> None:
        whole_number("draws", self.draws)
        whole_number("pairs", self.pairs)
        if not isinstance(self.prior, MPPrior):
            one_of("prior", self.prior, ("paper", "calibrated"), " or an MPPrior")
        rng = np.random.default_rng(self.random_state)
        settings = Settings(prior=self.prior, class_prior=self.class_prior, draws=self.draws)
        family = DenseFamily(settings, self.pairs, short_draws=self.draws)
        self.prior_ = family.settled_prior(table, data, rng)
        self.class_prior_ = family.class_prior(data).mean
        self.densities_ = family.densities(data, self.prior_, rng)

    def classify(self, samples: Samples) -> IntArray:
        return optimal_rule(self.densities_, self.class_prior_)(samples)

    def predict_proba(self, X: Any) -> FloatArray:
        """(sample, class) probabilities."""
        samples = self._samples(X)
        return class_probabilities(self.densities_.log_density(samples), self.class_prior_)
