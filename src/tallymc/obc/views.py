"""What is derived from a classifier's trace on first use, because it is slow or seldom needed."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from tallymc.obc import checks, trace, training
from tallymc.obc.likelihood import log_likelihood
from tallymc.obc.novelty import Novelty
from tallymc.obc.predictive import Predictive, predictive_of
from tallymc.obc.settings import UnsavedPrior
from tallymc.obc.tables import Schema

if TYPE_CHECKING:
    import pymc as pm


class Views:
    """`prior` is always the estimator's, which has a function's code where the trace does not."""

    def __init__(self, idata: xr.DataTree, model: pm.Model | None = None) -> None:
        self.idata, self._model = idata, model

    def __reduce__(self) -> tuple[type, tuple[xr.DataTree]]:
        # All else can be made again, and a PyMC model cannot be pickled.
        return type(self), (self.idata,)

    @cached_property
    def predictive(self) -> Predictive:
        return predictive_of(self.idata)

    @cached_property
    def schema(self) -> Schema:
        return trace.schema_of(self.idata)

    @cached_property
    def novelty(self) -> Novelty:
        return Novelty(self.idata)

    def rng(self, purpose: str) -> np.random.Generator:
        return trace.settings_of(self.idata).rng(purpose)

    def model(self, prior: object) -> pm.Model:
        if self._model is None:
            self._model = training.model_of(self.idata, prior)
        return self._model

    def add_replicates(self) -> None:
        if "posterior_predictive" not in self.idata:
            replicates = checks.replicate(self.idata, self.predictive, self.rng("replicates"))
            self.idata["posterior_predictive"] = replicates

    def add_log_likelihood(self) -> None:
        if "log_likelihood" not in self.idata:
            self.idata["log_likelihood"] = log_likelihood(self.idata, self.predictive)

    def add_log_prior(self, prior: object) -> None:
        no_code = self._model is None and isinstance(prior, UnsavedPrior)
        # The default prior keeps too few of its variables for their density to be found.
        default = trace.settings_of(self.idata).has_default_prior
        if not ("log_prior" in self.idata or no_code or default):
            from tallymc.mp.dense.posterior import log_prior

            posterior = self.idata["posterior"].to_dataset()
            self.idata["log_prior"] = log_prior(self.model(prior), posterior)

    def for_arviz(self, prior: object) -> xr.DataTree:
        from tallymc.mp.label_dimension import free_label_dimension

        free_label_dimension()
        self.add_replicates()
        self.add_log_likelihood()
        self.add_log_prior(prior)
        return self.idata
