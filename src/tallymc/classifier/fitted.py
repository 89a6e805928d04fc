"""What is derived from a classifier's trace on first use, because it is slow or seldom needed."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import xarray as xr

from tallymc.classifier.posterior import checks, trace
from tallymc.classifier.posterior.predictive import Predictive, predictive_of
from tallymc.classifier.preprocessing.tables import Schema
from tallymc.classifier.settings import Settings
from tallymc.classifier.validation.novelty import Novelty
from tallymc.sampling.settings import free_label_dimension

if TYPE_CHECKING:
    import pymc as pm

    from tallymc.classifier.fitting import Family

_GROUPS_OF_DRAWS = "posterior", "posterior_predictive", "log_likelihood", "log_prior", "predictive"


class Origin(NamedTuple):
    """What `from_trace` needs beside a `model_` and its draws: the table and the folds of its fit.

    No step reads it. The terms show whether the model is still the one that the folds tested.
    """

    trace: xr.DataTree
    settings: Settings
    terms: list[object]

    @staticmethod
    def of(model: pm.Model) -> Origin | None:
        origin = getattr(model, "origin", None)
        return origin if origin and origin.terms == [*model.basic_RVs, *model.potentials] else None


class Fitted:
    """`prior` is always the estimator's, which has a function's code where the trace does not."""

    def __init__(self, idata: xr.DataTree, model: pm.Model | None = None) -> None:
        self.idata, self._model = idata, model

    def __reduce__(self) -> tuple[type, tuple[xr.DataTree]]:
        # All else can be made again, and a PyMC model cannot be pickled.
        return type(self), (self.idata,)

    @cached_property
    def settings(self) -> Settings:
        return trace.settings_of(self.idata)

    @cached_property
    def predictive(self) -> Predictive:
        return predictive_of(self.idata)

    @cached_property
    def schema(self) -> Schema:
        return trace.schema_of(self.idata)

    @cached_property
    def novelty(self) -> Novelty:
        return Novelty(self.idata)

    def family(self, prior: object) -> Family:
        # This imports PyMC, which predicting does without.
        from tallymc.classifier.fitting import family_of

        return family_of(self.settings.with_code(prior))

    def model(self, prior: object) -> pm.Model:
        if self._model is None:
            self._model = self.family(prior).model_of(self.idata)
        if not hasattr(self._model, "origin"):
            without_draws = self.idata.drop_nodes(_GROUPS_OF_DRAWS, errors="ignore")
            terms = [*self._model.basic_RVs, *self._model.potentials]
            self._model.origin = Origin(without_draws, self.settings.with_code(prior), terms)
        return self._model

    def add_replicates(self) -> None:
        if "posterior_predictive" not in self.idata:
            rng = self.settings.rng("replicates")
            self.idata["posterior_predictive"] = checks.replicate(self.idata, self.predictive, rng)

    def add_log_likelihood(self) -> None:
        if "log_likelihood" not in self.idata:
            self.idata["log_likelihood"] = checks.log_likelihood(self.idata, self.predictive)

    def add_log_prior(self, prior: object) -> None:
        has_code = self._model is not None or self.settings.with_code(prior).has_code
        if has_code and "log_prior" not in self.idata:
            self.family(prior).add_log_prior(self.idata, self._model)

    def for_arviz(self, prior: object) -> xr.DataTree:
        free_label_dimension()
        self.add_replicates()
        self.add_log_likelihood()
        self.add_log_prior(prior)
        return self.idata
