"""A study's own classifiers: the paper's peers, stronger ones, and a quick optimal one."""

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from tallymc.arrays import FloatArray, IntArray
from tallymc.classifier.fitting import DenseFamily
from tallymc.classifier.fitting.moment_prior import PAIRS
from tallymc.classifier.model.priors import MPPrior
from tallymc.classifier.posterior.decision import class_probabilities
from tallymc.classifier.posterior.error import optimal_rule
from tallymc.classifier.preprocessing.data import Samples, TrainingData
from tallymc.classifier.preprocessing.depth import NORMALIZATIONS
from tallymc.classifier.preprocessing.screening import choose_genes
from tallymc.classifier.preprocessing.tables import CountsMixin, Schema
from tallymc.classifier.settings import Settings, check_genes
from tallymc.errors import InputError, one_of
from tallymc.sampling.settings import whole_number

# Shrinkage LDA solves with a dense covariance, whose cost is cubic in the genes.
MOST_SHRINKAGE_GENES = 3000
_POWERS = np.linspace(0.02, 1, 50)


class CountClassifier(CountsMixin, BaseEstimator, ABC):
    """A scikit-learn classifier that reads tables as `OptimalBayesianClassifier` does.

    Depths and the choice of genes are learnt from the training samples alone.
    """

    def __init__(
        self,
        genes: Any = "all",
        *,
        normalization: str = "upper_quartile",
        depth_column: str | int | None = None,
    ) -> None:
        self.genes = genes
        self.normalization = normalization
        self.depth_column = depth_column

    def fit(self, X: Any, y: Any) -> Self:
        """Learn depths, genes and the rule from training samples.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_genes)
            Raw counts.
        y : Series or array-like of shape (n_samples,)
            Classes. A Series is matched to the samples by name.

        Returns
        -------
        self
        """
        one_of("normalization", self.normalization, NORMALIZATIONS)
        self.schema_, table = Schema.learn(X, y, self.normalization, self.depth_column, None)
        self.n_features_in_ = len(self.schema_.columns)
        return self.fit_checked(table)

    def fit_checked(self, table: TrainingData) -> Self:
        """Fit as a study does, which has checked the counts and found their depths already.

        Parameters
        ----------
        table : TrainingData
            Counts, depths and classes.

        Returns
        -------
        self
        """
        check_genes(self.genes)
        data = choose_genes(table, self.genes)
        self.classes_, self.genes_ = data.labels, data.genes.tolist()
        self._learn(data, table)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class of each sample.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_genes)
            Raw counts.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        calls = self.classify(self._samples(X))
        return self.classes_[calls]

    def _samples(self, X: Any) -> Samples:
        check_is_fitted(self)
        return self.schema_.samples(X, np.array(self.genes_, dtype=object))

    @abstractmethod
    def _learn(self, data: TrainingData, table: TrainingData) -> None:
        """Fit to `data`, which is `table` on the chosen genes."""

    @abstractmethod
    def classify(self, samples: Samples) -> IntArray:
        """Predict as a study does, from counts that it has checked already.

        Parameters
        ----------
        samples : Samples
            Counts of `genes_`, and depths.

        Returns
        -------
        ndarray of shape (n_samples,)
            Positions in `classes_`.
        """


class _Standardised(CountClassifier):
    """A scikit-learn model of counts over depth, with each gene centred and scaled."""

    _logged = False

    @abstractmethod
    def _model(self) -> Any: ...

    def _values(self, samples: Samples) -> FloatArray:
        # In units of the typical depth, the pseudo-count is one read however depth is stated.
        values = samples.counts * (self.typical_depth_ / samples.depth[:, None])
        return np.log1p(values) if self._logged else values

    def _features(self, samples: Samples) -> FloatArray:
        return (self._values(samples) - self.centre_) / self.spread_

    def _learn(self, data: TrainingData, table: TrainingData) -> None:
        self.typical_depth_ = np.exp(np.log(data.depth).mean())
        values = self._values(data)
        varies = np.ptp(values, axis=0) > 0
        self.centre_, self.spread_ = values.mean(axis=0), np.where(varies, values.std(axis=0), 1)
        # Rare genes in few samples may not vary within any class, which LDA cannot fit.
        if any(
            np.ptp(values[data.label_index == k], axis=0).any() for k in range(len(data.labels))
        ):
            model = self._model()
        else:
            model = KNeighborsClassifier(1) if varies.any() else DummyClassifier()
        self.model_ = model.fit(self._features(data), data.label_index)

    def classify(self, samples: Samples) -> IntArray:
        return self.model_.predict(self._features(samples))

    @available_if(lambda self: hasattr(self._model(), "predict_proba"))
    def predict_proba(self, X: Any) -> FloatArray:
        """Each sample's class probabilities, in the order of `classes_`.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_genes)
            Raw counts.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
        """
        features = self._features(self._samples(X))
        return self.model_.predict_proba(features)


class LDA(_Standardised):
    """Linear discriminant analysis of standardised counts over depth.

    Parameters
    ----------
    genes : "all", int or list of str, default="all"
        The genes to use, or how many to choose from the training samples.
    normalization : str, default="upper_quartile"
        How depth is estimated; also "median_ratio", "tmm", "total" or "none".
    depth_column : str or int, optional
        A column that holds each sample's depth. It replaces `normalization`.

    See Also
    --------
    paper_peers : The paper's three peers together.

    Examples
    --------
    >>> import tallymc as tm
    >>> counts, labels = tm.studies.simulate_transcriptome(20, 200, log_fold_change=2)
    >>> fit = tm.studies.LDA(genes=5).fit(counts[:20], labels)
    >>> print(fit.score(counts[20:], labels[20:]) > 0.7)
    True
    """

    def _model(self) -> Any:
        return LinearDiscriminantAnalysis()


class KNN(_Standardised):
    """The vote of the three nearest neighbours in standardised counts over depth.

    Parameters
    ----------
    genes : "all", int or list of str, default="all"
        The genes to use, or how many to choose from the training samples.
    normalization : str, default="upper_quartile"
        How depth is estimated; also "median_ratio", "tmm", "total" or "none".
    depth_column : str or int, optional
        A column that holds each sample's depth. It replaces `normalization`.

    See Also
    --------
    paper_peers : The paper's three peers together.

    Examples
    --------
    >>> import tallymc as tm
    >>> counts, labels = tm.studies.simulate_transcriptome(20, 200, log_fold_change=2)
    >>> fit = tm.studies.KNN(genes=5).fit(counts[:20], labels)
    >>> print(fit.score(counts[20:], labels[20:]) > 0.7)
    True
    """

    def _model(self) -> Any:
        return KNeighborsClassifier(3)


class SVM(_Standardised):
    """An RBF support vector machine, C = 1, on standardised counts over depth.

    Parameters
    ----------
    genes : "all", int or list of str, default="all"
        The genes to use, or how many to choose from the training samples.
    normalization : str, default="upper_quartile"
        How depth is estimated; also "median_ratio", "tmm", "total" or "none".
    depth_column : str or int, optional
        A column that holds each sample's depth. It replaces `normalization`.

    See Also
    --------
    paper_peers : The paper's three peers together.

    Examples
    --------
    >>> import tallymc as tm
    >>> counts, labels = tm.studies.simulate_transcriptome(20, 200, log_fold_change=2)
    >>> fit = tm.studies.SVM(genes=5).fit(counts[:20], labels)
    >>> print(fit.score(counts[20:], labels[20:]) > 0.7)
    True
    """

    def _model(self) -> Any:
        return SVC()


class ShrinkageLDA(_Standardised):
    """LDA of standardised log counts with a Ledoit-Wolf covariance, on up to 3,000 genes.

    Parameters
    ----------
    genes : "all", int or list of str, default="all"
        The genes to use, or how many to choose from the training samples.
    normalization : str, default="upper_quartile"
        How depth is estimated; also "median_ratio", "tmm", "total" or "none".
    depth_column : str or int, optional
        A column that holds each sample's depth. It replaces `normalization`.

    See Also
    --------
    strong_peers : The three peers that suit counts.

    Examples
    --------
    >>> import tallymc as tm
    >>> counts, labels = tm.studies.simulate_transcriptome(20, 200, log_fold_change=2)
    >>> fit = tm.studies.ShrinkageLDA(genes=5).fit(counts[:20], labels)
    >>> print(fit.score(counts[20:], labels[20:]) > 0.7)
    True
    """

    _logged = True

    def _model(self) -> Any:
        return LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto")

    def _learn(self, data: TrainingData, table: TrainingData) -> None:
        if len(data.genes) > MOST_SHRINKAGE_GENES:
            raise InputError(
                f"Shrinkage LDA takes up to {MOST_SHRINKAGE_GENES:,} genes, not "
                f"{len(data.genes):,}. Give `genes` a number to choose."
            )
        super()._learn(data, table)


class Logistic(_Standardised):
    """Ridge logistic regression, C = 1, on standardised log counts.

    Parameters
    ----------
    genes : "all", int or list of str, default="all"
        The genes to use, or how many to choose from the training samples.
    normalization : str, default="upper_quartile"
        How depth is estimated; also "median_ratio", "tmm", "total" or "none".
    depth_column : str or int, optional
        A column that holds each sample's depth. It replaces `normalization`.

    See Also
    --------
    strong_peers : The three peers that suit counts.

    Examples
    --------
    >>> import tallymc as tm
    >>> counts, labels = tm.studies.simulate_transcriptome(20, 200, log_fold_change=2)
    >>> fit = tm.studies.Logistic(genes=5).fit(counts[:20], labels)
    >>> print(fit.score(counts[20:], labels[20:]) > 0.7)
    True
    """

    _logged = True

    def _model(self) -> Any:
        return LogisticRegression(max_iter=1000)


class PoissonLDA(CountClassifier):
    """Witten's Poisson LDA, without shrinkage of genes.

    Counts and depths are raised to the power, `power_`, that leaves them Poisson-like in spread.

    Parameters
    ----------
    genes : "all", int or list of str, default="all"
        The genes to use, or how many to choose from the training samples.
    normalization : str, default="upper_quartile"
        How depth is estimated; also "median_ratio", "tmm", "total" or "none".
    depth_column : str or int, optional
        A column that holds each sample's depth. It replaces `normalization`.

    See Also
    --------
    strong_peers : The three peers that suit counts.

    References
    ----------
    Witten (2011). Classification and clustering of sequencing data using a Poisson model. Annals
    of Applied Statistics 5, 2493-2518. doi:10.1214/11-AOAS493

    Examples
    --------
    >>> import tallymc as tm
    >>> counts, labels = tm.studies.simulate_transcriptome(20, 200, log_fold_change=2)
    >>> fit = tm.studies.PoissonLDA(genes=5).fit(counts[:20], labels)
    >>> print(fit.score(counts[20:], labels[20:]) > 0.7)
    True
    """

    def _learn(self, data: TrainingData, table: TrainingData) -> None:
        self.power_ = min(_POWERS, key=lambda power: abs(_dispersion(data, power) - 1))
        counts, depth = data.counts**self.power_, data.depth**self.power_
        members = np.arange(len(data.labels))[:, None] == data.label_index
        self.level_ = counts.sum(axis=0) / depth.sum()
        # The posterior mean under a Gamma(1, 1) prior, so that no ratio is zero.
        self.ratio_ = (members @ counts + 1) / (np.outer(members @ depth, self.level_) + 1)
        self.class_prior_ = data.class_sizes / len(data)

    def _scores(self, samples: Samples) -> FloatArray:
        expected = np.outer(samples.depth**self.power_, self.ratio_ @ self.level_)
        observed = samples.counts**self.power_ @ np.log(self.ratio_).T
        return observed - expected + np.log(self.class_prior_)

    def classify(self, samples: Samples) -> IntArray:
        return self._scores(samples).argmax(axis=1)

    def predict_proba(self, X: Any) -> FloatArray:
        """Each sample's class probabilities, in the order of `classes_`.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_genes)
            Raw counts.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
        """
        return softmax(self._scores(self._samples(X)), axis=1)


def _dispersion(data: TrainingData, power: float) -> float:
    """Pearson's statistic over its degrees of freedom, for powered counts without class effects."""
    counts, depth = data.counts[:, data.counts.any(axis=0)] ** power, data.depth**power
    expected = np.outer(depth / depth.sum(), counts.sum(axis=0))
    return ((counts - expected) ** 2 / expected).sum() / max(counts[1:].size, 1)


def paper_peers(genes: Any = "all", **settings: Any) -> dict[str, CountClassifier]:
    """The classifiers that the paper compares with: `LDA`, `KNN` and `SVM`.

    Parameters
    ----------
    genes : "all", int or list of str, default="all"
        The genes to use, or how many to choose from the training samples.
    **settings : dict
        `normalization` or `depth_column`, for each of them.

    Returns
    -------
    dict of str to estimator

    See Also
    --------
    strong_peers : The three peers that suit counts.
    paper_classifiers : These and the optimal Bayesian classifier.

    Examples
    --------
    >>> import tallymc as tm
    >>> list(tm.studies.paper_peers(genes=4))
    ['LDA', '3NN', 'SVM']
    """
    kinds = {"LDA": LDA, "3NN": KNN, "SVM": SVM}
    return {name: kind(genes, **settings) for name, kind in kinds.items()}


def strong_peers(genes: Any = 50, **settings: Any) -> dict[str, CountClassifier]:
    """The peers to beat on counts: `ShrinkageLDA`, `Logistic` and `PoissonLDA`.

    Parameters
    ----------
    genes : "all", int or list of str, default=50
        The genes to use, or how many to choose from the training samples.
    **settings : dict
        `normalization` or `depth_column`, for each of them.

    Returns
    -------
    dict of str to estimator

    See Also
    --------
    paper_peers : The paper's three peers together.
    holdout_study : Compare classifiers on a table.

    Examples
    --------
    >>> import tallymc as tm
    >>> list(tm.studies.strong_peers(genes=20))
    ['shrinkage LDA', 'logistic', 'Poisson LDA']
    """
    kinds = {"shrinkage LDA": ShrinkageLDA, "logistic": Logistic, "Poisson LDA": PoissonLDA}
    return {name: kind(genes, **settings) for name, kind in kinds.items()}


class QuickOBC(CountClassifier):
    """The optimal Bayesian classifier with a full covariance, from one short chain.

    It is the refit that the classifier's own folds use: no trace and no check of convergence. That
    suits an average over many fits of a few genes, and not a fit that you will rely on.

    Parameters
    ----------
    genes : "all", int or list of str, default=10
        The genes to use, or how many to choose from the training samples.
    prior : {"paper", "calibrated"} or MPPrior, default="paper"
        The paper's fixed prior, one learnt from the unused genes, or your own numbers.
    class_prior : dict, optional
        The classes' shares of the population, as for `~tallymc.OptimalBayesianClassifier`.
    normalization : str, default="upper_quartile"
        How depth is estimated; also "median_ratio", "tmm", "total" or "none".
    depth_column : str or int, optional
        A column that holds each sample's depth. It replaces `normalization`.
    draws : int, default=256
        The length of the chain.
    pairs : int, optional
        The most pairs of unused genes that calibrate the prior.
    random_state : int or numpy.random.Generator, optional
        With None, a study gives each fit a seed of its own.

    See Also
    --------
    tallymc.OptimalBayesianClassifier : The full fit, with its trace and error estimate.

    References
    ----------
    Knight, Ivanov and Dougherty (2014). MCMC implementation of the optimal Bayesian classifier for
    non-Gaussian models. doi:10.1186/s12859-014-0401-3

    Examples
    --------
    >>> import tallymc as tm
    >>> counts, labels = tm.studies.simulate_transcriptome(20, 200, log_fold_change=2)
    >>> fit = tm.studies.QuickOBC(genes=3, random_state=0).fit(counts[:20], labels)
    >>> print(fit.score(counts[20:], labels[20:]) > 0.7)
    True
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
        """Each sample's class probabilities, in the order of `classes_`.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_genes)
            Raw counts.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
        """
        samples = self._samples(X)
        return class_probabilities(self.densities_.log_density(samples), self.class_prior_)
