"""The classifier's settings: checked once, and written as JSON text."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from tallymc.classifier.model.priors import FactorPrior, MPPrior
from tallymc.classifier.preprocessing.depth import NORMALIZATIONS
from tallymc.errors import InputError, one_of
from tallymc.sampling.settings import settled_seed, whole_number

PRIORS = ("auto", "paper", "calibrated")
# Of the posterior draws, in memory.
LARGEST_BYTES = 4 * 2**30
SAMPLERS = ("auto", "gibbs", "nuts", "nutpie", "metropolis")


@dataclass(frozen=True)
class UnsavedPrior:
    """Stands for a prior written in PyMC syntax, whose code a saved fit does not hold."""

    name: str

    def __call__(self, data: object) -> None:
        raise InputError(
            f"This needs the code of the prior {self.name!r}, which a fit does not hold. "
            "Pass the function again with set_params(prior=...)."
        )


@dataclass(frozen=True)
class Settings:
    """The parameters of `OptimalBayesianClassifier`, with `random_state` settled as an integer."""

    genes: Any = "auto"
    prior: Any = "auto"
    class_prior: Any = None
    normalization: str = "upper_quartile"
    depth_column: Any = None
    covariate_columns: Any = None
    clinical_columns: Any = None
    sampler: str = "auto"
    nuts: Any = None
    draws: Any = "auto"
    chains: int = 4
    random_state: Any = 0

    @classmethod
    def checked(cls, parameters: Mapping[str, Any]) -> "Settings":
        settings = cls(**parameters)
        one_of("normalization", settings.normalization, NORMALIZATIONS)
        one_of("sampler", settings.sampler, SAMPLERS)
        if not (callable(settings.prior) or isinstance(settings.prior, FactorPrior | MPPrior)):
            one_of("prior", settings.prior, PRIORS, ", a FactorPrior, an MPPrior or a function")
        check_genes(settings.genes)
        if not (isinstance(settings.draws, str) and settings.draws == "auto"):
            whole_number("draws", settings.draws)
        if not isinstance(settings.nuts, Mapping | None):
            raise InputError(
                f"nuts must be a dictionary such as {{'target_accept': 0.95}}, "
                f"not {settings.nuts!r}."
            )
        whole_number("chains", settings.chains)
        return replace(settings, random_state=settled_seed(settings.random_state))

    @property
    def has_code(self) -> bool:
        """Whether every function in the prior is at hand, as it is not in a loaded fit."""
        parts = vars(self.prior).values() if isinstance(self.prior, FactorPrior) else [self.prior]
        return not any(isinstance(part, UnsavedPrior) for part in parts)

    def with_code(self, prior: Any) -> "Settings":
        """A fit's recorded settings, with the estimator's `prior` if they lack its functions."""
        return self if self.has_code or isinstance(prior, str) else replace(self, prior=prior)

    def rng(self, purpose: str) -> np.random.Generator:
        """A stream of its own for each purpose, so that no result depends on what ran before it."""
        return np.random.default_rng([self.random_state, *purpose.encode()])

    def to_json(self) -> str:
        return to_json(vars(self))

    @classmethod
    def from_json(cls, text: str) -> "Settings":
        return cls(**from_json(text))


def check_genes(genes: Any) -> None:
    if isinstance(genes, Integral):
        whole_number("genes", genes)
    elif np.ndim(genes) == 0:
        one_of("genes", genes, ("auto", "all"), ", a number or a list of names")


def to_json(values: Mapping[str, Any]) -> str:
    return json.dumps({name: _encode(value) for name, value in values.items()})


def from_json(text: str) -> dict[str, Any]:
    return {name: _decode(value) for name, value in json.loads(text).items()}


def _encode(value: Any) -> Any:
    match value:
        case MPPrior() | FactorPrior():
            kind = "MPPrior" if isinstance(value, MPPrior) else "FactorPrior"
            return {kind: {f.name: _encode(getattr(value, f.name)) for f in fields(value)}}
        case pd.Series():
            return {"Series": {"data": value.tolist(), "index": value.index.tolist()}}
        case pd.DataFrame():
            return {"DataFrame": value.to_dict("split")}
        case Mapping():  # As pairs, because JSON would turn integer labels into text.
            return {"by_class": [[_encode(key), _encode(item)] for key, item in value.items()]}
        case UnsavedPrior():
            return {"function": value.name}
        case _ if callable(value):
            return {"function": getattr(value, "__name__", type(value).__name__)}
    return np.asarray(value).tolist()


def _decode(value: Any) -> Any:
    match value:
        case {"MPPrior": items}:
            return MPPrior(**{name: _decode(item) for name, item in items.items()})
        case {"FactorPrior": items}:
            return FactorPrior(**{name: _decode(item) for name, item in items.items()})
        case {"Series": items}:
            return pd.Series(items["data"], items["index"])
        case {"DataFrame": items}:
            return pd.DataFrame(items["data"], items["index"], items["columns"])
        case {"by_class": pairs}:
            return {key: _decode(item) for key, item in pairs}
        case {"function": name}:
            return UnsavedPrior(name)
    return value
