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
from tallymc.classifier.diagnostic import DiagnosticMixin
from tallymc.classifier.fitted import Fitted, Origin
from tallymc.classifier.model.priors import MPPrior
from tallymc.classifier.posterior import checks, decision, effects, error, trace
from tallymc.classifier.posterior.error import ErrorEstimate
from tallymc.classifier.preprocessing.data import Samples, TrainingData
from tallymc.classifier.preprocessing.screening import choose_genes
from tallymc.classifier.preprocessing.tables import CountsMixin, Schema, by_sample, samples_in_rows
from tallymc.classifier.settings import Settings, UnsavedPrior, from_json
from tallymc.classifier.validation import correction
from tallymc.errors import ConvergenceWarning, one_of
from tallymc.io.fits import write_fit
from tallymc.progress import progress

if TYPE_CHECKING:
    import pymc as pm

_SAMPLES_PER_UPDATE = 500


class OptimalBayesianClassifier(DiagnosticMixin, CountsMixin, BaseEstimator):
    """The classifier with the least posterior expected error under a multivariate Poisson model.

    Parameters
    ----------
    genes : "auto", "all", a number, or a list of names
        The genes to model. A number chooses that many from the training data.
    prior : "auto", a `FactorPrior`, "paper", "calibrated", an `MPPrior`, or a function
        "auto" is `FactorPrior()`, which is learnt from all genes, scales to a whole transcriptome,
        and has parts that you can replace. The others give each class a full covariance: with the
        paper's prior, one calibrated on the unused genes, your own numbers, or a function in PyMC
        syntax that returns `(mu, cov)`.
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
    nuts : dict, optional
        Settings for NUTS wherever it runs, such as `{"target_accept": 0.95}`.
    draws : int or "auto"
        The draws to keep from each chain. "auto" is 1,000, or fewer of a wide factor model.
    chains : int
        The number of chains.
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
        nuts: dict[str, Any] | None = None,
        draws: int | str = "auto",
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
        self.nuts = nuts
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
        # Each import of `fitting` loads PyMC, which a fit that only predicts does without.
        from tallymc.classifier.fitting import family_of

        X = samples_in_rows(X, y)
        settings, schema, table = self._read(X, y)
        groups = None if groups is None else pd.factorize(by_sample(groups, X, "group"))[0]
        model, idata = family_of(settings).fit(table, groups, settings.rng("fit"))
        notes = X.attrs.get("notes", []) if isinstance(X, pd.DataFrame) else []
        trace.record_training(idata, settings, schema, table, groups, notes)
        return self._adopt(idata, model)._warn_unless_converged()

    @classmethod
    def from_trace(
        cls, idata: xr.DataTree, model: pm.Model, X: Any, y: Any, **settings: Any
    ) -> Self:
        """A classifier from draws that you made with `pm.sample`.

        Parameters
        ----------
        idata : DataTree
            The result of `pm.sample`, with all the model's free variables.
        model : pm.Model
            A classifier's unaltered `model_`, whose settings and folds then carry over. Or your own
            model around one `MultivariatePoisson`, whose `label` counts the sorted labels from 0.
        X, y : DataFrame and Series
            The training table and labels.
        **settings
            `class_prior`. For your own model also `genes`, if it has only some of the table's, and
            `normalization` or `depth_column`, to say where its depths came from.

        Returns
        -------
        OptimalBayesianClassifier
        """
        from tallymc.classifier.fitting import DenseFamily, family_of

        sizes, origin = idata["posterior"].sizes, Origin.of(model)
        settings = {"draws": sizes["draw"], "chains": sizes["chain"], **settings}
        X = samples_in_rows(X, y)
        if origin is None or np.shape(X)[1] != origin.trace["training"].sizes["column"]:
            self = cls(prior=UnsavedPrior(model.name or "model"), **{"genes": "all", **settings})
            checked, schema, table = self._read(X, y)
            ours = DenseFamily(checked).read_own(model, idata, choose_genes(table, checked.genes))
            groups = None
        else:
            self = cls(**vars(origin.settings) | settings | {"genes": origin.settings.genes})
            checked, schema, table = self._read(X, y)
            trace.require_same_table(table, origin.trace)
            ours, groups = (
                family_of(checked).read(model, idata, origin.trace),
                trace.groups_of(origin.trace),
            )
            if "folds" in origin.trace:
                ours["folds"] = origin.trace["folds"].to_dataset()
        trace.record_training(ours, checked, schema, table, groups, [])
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
        self._fitted = Fitted(idata, model)
        data, columns = trace.data_of(idata), self._fitted.schema.columns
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
    def _fit(self) -> Fitted:
        check_is_fitted(self)
        return self._fitted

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
        self, classifier: Any = None, *, source: str = "auto", draws: int = error.DRAWS
    ) -> ErrorEstimate:
        """The error rate on new samples, with its uncertainty.

        Parameters
        ----------
        classifier : estimator, optional
            Any classifier fitted on the raw counts of `genes_`, to be judged in place of this one.
        source : {"auto", "posterior"}
            "posterior" is the paper's MMSE estimate, simulated from the draws. It is too hopeful
            where the labels chose the genes or shaped the prior, so "auto" then goes by
            cross-validation folds that repeat those steps.
        draws : int
            How many posterior draws to simulate from; more reduce `mcse`.

        Returns
        -------
        ErrorEstimate
            Its `source` says which of the two it is.
        """
        one_of("source", source, ("auto", "posterior"))
        fit, rng = self._fit, self._fit.settings.rng("error")
        if classifier is None or classifier is self:
            if source == "auto" and "folds" in fit.idata:
                return correction.error_from_folds(fit.idata, rng)
            rule = error.optimal_rule(fit.predictive, self.class_prior_)
        else:
            from tallymc.classifier import rivals

            if source == "auto" and isinstance(trace.gene_choice(fit.idata), int):
                return rivals.rival_error(fit.idata, classifier, rng)
            rule = rivals.rule_of(classifier, trace.data_of(fit.idata))
        return error.posterior_error(fit.idata, fit.predictive, rule, rng, draws)

    def gene_effects(self, probability: float = 0.9) -> pd.DataFrame:
        """The modelled genes, with those that carry most of the decision first.

        Returns
        -------
        By gene: its `share` of the squared Mahalanobis distance between classes (these sum to 1);
        the classes that it is `higher_in` and `lower_in`; and the `log2_fold_change` between
        those, with the `lower` and `upper` ends of an interval of this `probability`.
        """
        return effects.gene_effects(self._fit.idata, self._fit.predictive, probability)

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
