"""What fitting asks of a family of models, and the folds that every family shares."""

from abc import ABC, abstractmethod
from typing import ClassVar, Protocol

import numpy as np
import pymc as pm
import xarray as xr

from tallymc.arrays import FloatArray, IntArray
from tallymc.classifier.posterior.decision import ClassPrior
from tallymc.classifier.preprocessing.data import Samples, TrainingData
from tallymc.classifier.settings import Settings
from tallymc.classifier.validation.correction import folds_group
from tallymc.classifier.validation.folds import assign_folds, held_out, on_genes
from tallymc.sampling.threads import one_blas_thread

# For a refit that samples. Ten lose less of a small training set, where refits are cheap.
FOLDS = 5


class Densities(Protocol):
    def log_density(self, samples: Samples) -> FloatArray:
        """(sample, class) log p(x | class, training data)."""


class Family(ABC):
    """Fits tables under one classifier's settings. What it reads or compiles serves its refits."""

    # Whether a refit draws no random numbers and builds no model, so that folds can share threads.
    refits_in_threads = False
    auto_genes: ClassVar[int]

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @abstractmethod
    def sample(
        self, table: TrainingData, rng: np.random.Generator, *, short: bool = False
    ) -> tuple[pm.Model, xr.DataTree]:
        """Choose the genes, declare the model and sample it. `short` asks for one brief chain."""

    @abstractmethod
    def refit(
        self, table: TrainingData, rng: np.random.Generator
    ) -> tuple[TrainingData, Densities]:
        """The chosen genes' data and their densities, as cheaply as an average over fits allows."""

    @abstractmethod
    def read(self, model: pm.Model, drawn: xr.DataTree, origin: xr.DataTree) -> xr.DataTree:
        """A trace from the result of `pm.sample`, on the model of the fit `origin`."""

    @abstractmethod
    def model_of(self, idata: xr.DataTree) -> pm.Model:
        """The model behind a trace."""

    @abstractmethod
    def class_prior(self, data: TrainingData) -> ClassPrior:
        """The classes' shares, as given or as learnt from these labels."""

    @abstractmethod
    def n_folds(self, table: TrainingData) -> int:
        """Zero where the labels decide nothing before the model sees them."""

    def add_log_prior(self, idata: xr.DataTree, model: pm.Model | None) -> None:  # noqa: B027
        """Add the `log_prior` group, in a family with few enough variables to keep one."""

    @one_blas_thread()
    def fit(
        self,
        table: TrainingData,
        groups: IntArray | None,
        rng: np.random.Generator,
        *,
        short: bool = False,
    ) -> tuple[pm.Model, xr.DataTree]:
        """Every step that sees the labels: the model's trace, and the folds that correct it."""
        model, idata = self.sample(table, rng, short=short)
        if number := self.n_folds(table):
            folds = assign_folds(table, groups, number, self.settings.rng("folds"))
            log_density = held_out(
                table,
                folds,
                lambda rest, new: self.held_out_density(rest, new, rng),
                threaded=self.refits_in_threads,
            )
            idata["folds"] = folds_group(table, folds, log_density)
        return model, idata

    def held_out_density(
        self, table: TrainingData, new: Samples, rng: np.random.Generator
    ) -> FloatArray:
        """(sample, class) log densities of samples on all the table's genes, from a refit to it."""
        data, densities = self.refit(table, rng)
        return densities.log_density(on_genes(new, table, data))
