"""The optimal Bayesian classifier as a scikit-learn estimator."""

from __future__ import annotations

import warnings
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from tallymc.arrays import BoolArray, FloatArray
from tallymc.errors import ConvergenceWarning
from tallymc.io.fits import write_fit
from tallymc.mp.data import Samples, TrainingData
from tallymc.mp.genes import choose_genes
from tallymc.mp.priors import MPPrior
from tallymc.obc import checks, correction, decision, effects, trace, training
from tallymc.obc.error import ErrorEstimate, cross_validated, rules, simulated
from tallymc.obc.settings import Settings, UnsavedPrior, from_json
from tallymc.obc.tables import CountsMixin, Schema, by_sample, samples_in_rows
from tallymc.obc.training import dense
from tallymc.obc.views import Views
from tallymc.progress import progress

if TYPE_CHECKING:
    import pymc as pm

_SAMPLES_PER_UPDATE = 500


class OptimalBayesianClassifier(CountsMixin, BaseEstimator):
    """The classifier with the least posterior expected error under a multivariate Poisson model.

    Parameters
    ----------
    genes : "auto", "all", a number, or a list of names
        The genes to model. A number chooses that many from the training data.
    prior : "auto", "paper", "calibrated", an `MPPrior`, or a function
        "auto" is learnt from all genes and scales to a whole transcriptome. The others give each
        class a full covariance: with the paper's prior, one calibrated on the unused genes, your
        own numbers, or a function in PyMC syntax that returns `(mu, cov)`.
    class_prior : dictionary by class name, optional
        The classes' shares of the population. Give it if the classes were sampled separately; by
        default the shares are learnt from the training labels.
    normalization : "upper_quartile", "median_ratio", "tmm", "total" or "none"
        How sequencing depth is estimated. With "none", every depth is 1.
    depth_column : optional
        A column that holds each sample's depth, not its logarithm. It replaces `normalization`.
    covariate_columns : list, optional
        Columns, such as batch, that shift the log concentrations. Text and categorical columns
        are factors; numeric ones have a linear effect.
    sampler : "auto", "gibbs", "nuts", "nutpie" or "metropolis"
        "auto" uses the compiled Gibbs step for all that it fits, and NUTS for the rest.
    draws, chains : the posterior draws to keep from each chain, and the number of chains.
    random_state : an integer, a `numpy.random.Generator`, or None for a fresh seed.

    Attributes
    ----------
    classes_ : the labels, sorted; the order of all columns of results.
    genes_ : the modelled genes.
    class_prior_ : (class,) the class probabilities that decisions use.
    converged_ : whether the chains agree; see `convergence_report`.
    trace_ : the DataTree that holds the whole fit.
    """

    def __init__(
        self,
        genes: Any = "auto",
        prior: Any = "auto",
        *,
        class_prior: Any = None,
        normalization: str = "upper_quartile",
        depth_column: str | int | None = None,
        covariate_columns: Any = None,
        sampler: str = "auto",
        draws: int = 1000,
        chains: int = 4,
        random_state: int | np.random.Generator | None = 0,
    ) -> None:
        self.genes = genes
        self.prior = prior
        self.class_prior = class_prior
        self.normalization = normalization
        self.depth_column = depth_column
        self.covariate_columns = covariate_columns
        self.sampler = sampler
        self.draws = draws
        self.chains = chains
        self.random_state = random_state

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Sample the posterior.

        Parameters
        ----------
        X : (sample, gene) raw counts, best as a DataFrame.
        y : each sample's label. A Series is matched to the samples by name.
        groups : each sample's patient or pair, to keep those together in internal folds.
        """
        X = samples_in_rows(X, y)
        settings, schema, table = self._read(X, y)
        groups = None if groups is None else pd.factorize(by_sample(groups, X, "group"))[0]
        model, idata = training.train(table, groups, settings, settings.rng("fit"))
        notes = X.attrs.get("notes", []) if isinstance(X, pd.DataFrame) else []
        trace.record_training(idata, settings, schema, table, groups, notes)
        return self._adopt(idata, model)._warn_unless_converged()

    @classmethod
    def from_trace(
        cls, idata: xr.DataTree, model: pm.Model, X: Any, y: Any, **settings: Any
    ) -> Self:
        """A classifier from your own model, built on one `MultivariatePoisson`, and its draws.

        Parameters
        ----------
        idata, model : the result of `pm.sample`, and the model that it sampled.
        X, y : the training table and labels. The model's `label` counts the sorted labels from 0.
        **settings : `genes`, if the model has only some of the table's; `normalization` or
            `depth_column`, to say where its depths came from; `class_prior`.
        """
        from tallymc.mp.dense.posterior import read_trace

        sizes = idata["posterior"].sizes
        settings = {"genes": "all", "draws": sizes["draw"], "chains": sizes["chain"], **settings}
        self = cls(prior=UnsavedPrior(model.name or "model"), **settings)
        checked, schema, table = self._read(X, y)
        data = choose_genes(table, checked.genes)
        class_prior = dense.class_prior_under(checked.prior, data, checked.class_prior)
        ours = dense.trace_of(data, class_prior, read_trace(model, data, idata))
        trace.record_training(ours, checked, schema, table, None, [])
        return self._adopt(ours, model)._warn_unless_converged()

    @classmethod
    def from_idata(cls, idata: xr.DataTree) -> Self:
        """The fitted classifier that a `trace_` or an `idata_` came from."""
        return cls(**vars(trace.settings_of(idata)))._adopt(idata, None)

    def _read(self, X: Any, y: Any) -> tuple[Settings, Schema, TrainingData]:
        settings = Settings.checked(self.get_params(deep=False))
        return settings, *Schema.learn(
            X, y, self.normalization, self.depth_column, self.covariate_columns
        )

    def _adopt(self, idata: xr.DataTree, model: pm.Model | None) -> Self:
        self._views = Views(idata, model)
        data, columns = trace.data_of(idata), self._views.schema.columns
        self.trace_ = idata
        self.classes_, self.genes_ = data.labels, data.genes.tolist()
        self.class_prior_ = trace.class_prior_of(idata).mean
        self.converged_ = trace.verdict_of(idata).converged
        self.n_features_in_ = len(columns)
        self.__dict__.pop("feature_names_in_", None)
        if columns.inferred_type == "string":
            self.feature_names_in_ = columns.to_numpy(object)
        return self

    def _warn_unless_converged(self) -> Self:
        if not self.converged_:
            warnings.warn(self.convergence_report(), ConvergenceWarning, stacklevel=3)
        return self

    @property
    def _fit(self) -> Views:
        check_is_fitted(self)
        return self._views

    @property
    def model_(self) -> pm.Model:
        """The PyMC model."""
        return self._fit.model(self.prior)

    @property
    def prior_(self) -> MPPrior:
        """The prior's numbers, as calibrated or given. Other kinds of prior have none."""
        prior = from_json(self._fit.idata.attrs.get("prior", "{}")).get("prior")
        if not isinstance(prior, MPPrior):
            raise AttributeError("This fit's prior is not an MPPrior.")
        return prior

    @property
    def idata_(self) -> xr.DataTree:
        """`trace_`, completed on first use with the groups for ArviZ's LOO, checks and plots."""
        return self._fit.for_arviz(self.prior)

    def convergence_report(self) -> str:
        """R-hat and effective sample size in words, with what to do if they are poor."""
        return str(trace.verdict_of(self._fit.idata))

    def _samples(self, X: Any) -> Samples:
        return self._fit.schema.samples(X, np.array(self.genes_, dtype=object))

    def class_log_density(self, X: Any) -> FloatArray:
        """(sample, class) log p(x | class, training data), the effective densities."""
        samples, parts = self._samples(X), []
        with progress("Classifying", len(samples)) as advance:
            for start in range(0, len(samples), _SAMPLES_PER_UPDATE):
                rows = samples.rows(slice(start, start + _SAMPLES_PER_UPDATE))
                parts.append(self._fit.predictive.log_density(rows))
                advance(len(rows))
        return np.concatenate(parts)

    def predict_proba(self, X: Any) -> FloatArray:
        """(sample, class) probabilities. Each sample is treated as new, even a training one."""
        return correction.probabilities(self._fit.idata, self.class_log_density(X))

    def predict(self, X: Any) -> np.ndarray:
        """(sample,) the most probable class."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def conditional_error(self, X: Any) -> FloatArray:
        """(sample,) the chance that each call of `predict` is wrong."""
        return decision.conditional_error(self.predict_proba(X))

    def error_estimate(
        self, classifier: Any = None, *, draws: int = simulated.DRAWS
    ) -> ErrorEstimate:
        """The posterior of the error rate on new samples.

        Where the labels chose the genes or shaped the prior, it comes from cross-validation
        that repeats those steps. Otherwise it is the paper's, simulated from the posterior.

        Parameters
        ----------
        classifier : optional
            Any classifier fitted on the raw counts of `genes_`, to be judged in place of this one.
        draws : how many posterior draws to simulate from; more reduce `mcse`.
        """
        fit = self._fit
        if classifier is None or classifier is self:
            if "folds" in fit.idata:
                return cross_validated.own_error(fit.idata, fit.rng("error"))
            rule = rules.optimal_rule(fit.predictive, self.class_prior_)
        elif training.chose_genes(trace.settings_of(fit.idata), fit.idata, len(fit.schema.genes)):
            return cross_validated.rival_error(fit.idata, classifier, fit.rng("error"))
        else:
            rule = rules.rule_of(classifier, trace.data_of(fit.idata))
        return simulated.posterior_error(fit.idata, fit.predictive, rule, fit.rng("error"), draws)

    def gene_effects(self, probability: float = 0.9) -> pd.DataFrame:
        """The modelled genes, with those that carry most of the decision first.

        Returns
        -------
        By gene: its `share` of the squared Mahalanobis distance between classes (these sum to 1);
        the classes that it is `higher_in` and `lower_in`; and the `log2_fold_change` between
        those, with the `lower` and `upper` ends of an interval of this `probability`.
        """
        return effects.gene_effects(self._fit.idata, probability)

    def fits_no_class(self, X: Any) -> BoolArray:
        """(sample,) true where a sample is far from every class, so that its call means little."""
        return self._fit.novelty.flags(self._samples(X))

    def check_fit(
        self, statistic: str | checks.Statistic = "iqr", probability: float = 0.95
    ) -> pd.DataFrame:
        """Compare a statistic of the training counts with its posterior predictive distribution.

        Parameters
        ----------
        statistic : "iqr", "mean", "variance", "zeros", "correlation", or a function
            A function gets one class's (sample, gene) counts divided by depth, and returns a
            number for each gene, or a single number.
        probability : the mass between `lower` and `upper`.

        Returns
        -------
        `observed`, `lower`, `upper` and the mid-`p_value`, by label and gene. A p-value near 0
        or 1 marks a misfit.
        """
        self._fit.add_replicates()
        return checks.check_fit(self.trace_, statistic, probability)

    def save(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write the whole fit, training counts included, to a netCDF file for `tallymc.load`."""
        if callable(self.prior):
            self._fit.add_log_prior(self.prior)  # A loaded fit will lack the code for it.
        write_fit(self._fit.idata, path, overwrite=overwrite)
