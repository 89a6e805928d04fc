"""One question about a fit, checked once: which class, which population, and which rule."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from tallymc.arrays import BoolArray
from tallymc.classifier.diagnostic import performance
from tallymc.classifier.diagnostic.decisions import (
    Decision,
    class_position,
    decision_of,
    proportion,
)
from tallymc.classifier.diagnostic.evidence import FoldEvidence, LabelledCalls, PosteriorEvidence
from tallymc.classifier.diagnostic.summary import summarise
from tallymc.classifier.fitted import Fitted
from tallymc.classifier.posterior.decision import ClassPrior
from tallymc.classifier.posterior.trace import class_prior_of, data_of
from tallymc.classifier.prediction import ADAPTATION
from tallymc.classifier.preprocessing.tables import NewSamples, by_sample, samples_in_rows
from tallymc.errors import DataWarning, InputError, counted, name_some

PROMISED = ["promised", "promised_lower", "promised_upper"]
# Two samples whose log counts sum to this are equal by chance about once in a million.
_TELLING_LOG_COUNTS = 14.0
# Simulating from the posterior takes a second or so, and every table and plot asks for it.
_EVIDENCE: WeakKeyDictionary[Any, FoldEvidence | PosteriorEvidence] = WeakKeyDictionary()


@dataclass(frozen=True)
class Validation:
    """A labelled validation set, without the samples that were in training."""

    calls: LabelledCalls
    names: pd.Index
    fits_no_class: BoolArray
    notes: list[str]

    @classmethod
    def of(cls, classifier: Any, X: Any, y: Any, groups: Any = None) -> Self:
        if X is None or y is None:
            raise InputError("A validation set needs both its counts and its labels.")
        X = samples_in_rows(X, y)
        fit, labels = classifier._fit, pd.Series(by_sample(y, X, "label"))
        what = "Each label of the validation set"
        known = {label: class_position(classifier.classes_, label, what) for label in set(labels)}
        new = fit.read(X)
        seen, notes = _seen_in_training(fit, X, new)
        if seen.all():
            raise InputError(
                "Every sample of the validation set was in training, so it can say nothing of new "
                "samples. The training samples' own figures come from `performance`."
            )
        probability, strange = (by_row[~seen] for by_row in fit.predictor.calls(new))
        if strange.any():
            notes.append(
                f"Far from every class, and counted all the same: {strange.sum():,} of the "
                f"{counted(len(strange), 'validation sample')}."
            )
        for note in notes:
            warnings.warn(note, DataWarning, stacklevel=4)
        label_index = labels.map(known).to_numpy(int)[~seen]
        weights = np.ones(len(label_index))
        if groups is not None:
            members = pd.DataFrame(
                {"group": by_sample(groups, X, "group")[~seen], "y": label_index}
            )
            weights /= members.groupby(["group", "y"]).transform("size").to_numpy()
        calls = LabelledCalls(probability, label_index, weights)
        return cls(calls, new.names[~seen], strange, new.notes + notes)


def _seen_in_training(fit: Fitted, X: Any, new: NewSamples) -> tuple[BoolArray, list[str]]:
    """(sample,) where a sample was in training, and what to say of it."""
    if not _has_training(fit):
        note = "This fit was saved without its training samples, so none of them can be recognised."
        return np.zeros(len(new.names), dtype=bool), [note]
    ours = data_of(fit.idata, all_genes=True)
    named_alike = new.names.isin(ours.samples) & (new.names.dtype.kind not in "iu")
    # Too few genes for the search for repeats can still show a copy, if their counts are high.
    rows = {row.tobytes() for row in ours.counts[:, new.columns >= 0].astype(np.int64)}
    copied = np.array([row.tobytes() in rows for row in new.table.counts.astype(np.int64)])
    telling = named_alike | (np.log1p(new.table.counts).sum(axis=1) > _TELLING_LOG_COUNTS)
    seen, notes = new.names.isin(fit.repeats_of(X).index) | (copied & telling), []
    if seen.any():
        notes.append(
            f"Left out {counted(seen.sum(), 'validation sample')} whose counts repeat those of a "
            f"training sample: {name_some(new.names[seen], 10)}."
        )
    if (doubtful := named_alike & ~seen).any():
        notes.append(
            f"Kept {counted(doubtful.sum(), 'validation sample')} with a training sample's name "
            f"but other counts: {name_some(new.names[doubtful])}. If they are the same specimens, "
            "leave them out."
        )
    return seen, notes


def require_own_study(fit: Fitted, purpose: str) -> None:
    fit.require_training(purpose)
    if ADAPTATION in fit.idata:
        raise InputError(
            f"{purpose} says nothing of the study that this fit was adapted to. Use the fit that "
            "it came from, or `evaluate` on labelled samples of the new study."
        )


def _has_training(fit: Fitted) -> bool:
    return "counts" in fit.idata["training"]


class Assessment:
    """See `OptimalBayesianClassifier.performance` for the arguments."""

    def __init__(
        self,
        classifier: Any,
        validation: Validation | None = None,
        positive: Any = None,
        prevalence: Any = None,
        *,
        threshold: Any = None,
        sensitivity: float | None = None,
        costs: Any = None,
        undecided: float | None = None,
    ) -> None:
        self.classifier, self.fit, self.validation = classifier, classifier._fit, validation
        self.labels, self.prevalence = classifier.classes_, prevalence
        rules = {
            "threshold": threshold,
            "sensitivity": sensitivity,
            "costs": costs,
            "undecided": undecided,
        }
        if len(given := [name for name, value in rules.items() if value is not None]) > 1:
            raise InputError(f"Give {' or '.join(given)}, not both: each is a rule for the calls.")
        self.position = 1 if len(self.labels) == 2 else None
        if positive is not None:
            self.position = class_position(self.labels, positive)
        for_one_class = {"threshold", "sensitivity"} & {*given}
        if prevalence is not None and not isinstance(prevalence, dict | pd.Series):
            for_one_class.add("prevalence")
        if for_one_class and self.position is None:
            raise InputError(
                f"Say which of {name_some(self.labels, 20)} the {min(for_one_class)} is for, with "
                "`positive`."
            )
        if sensitivity is not None:
            assert self.position is not None
            required = proportion("sensitivity", sensitivity)
            if not self.own.can_rank(self.position):
                raise InputError(f"No threshold can promise a sensitivity. {self.caveat}")
            threshold = performance.threshold_for(self.own.recall, self.position, required)
        self.decision: Decision = decision_of(
            self.labels, self.position, threshold, costs, undecided
        )

    @property
    def positive(self) -> Any:
        return None if self.position is None else self.labels.tolist()[self.position]

    @property
    def own(self) -> FoldEvidence | PosteriorEvidence:
        """What the training samples say."""
        fit = self.fit
        if fit not in _EVIDENCE:
            require_own_study(fit, "Judging a fit by its training samples")
            if "folds" in fit.idata:
                _EVIDENCE[fit] = FoldEvidence(fit.idata)
            else:
                rng = fit.settings.rng("simulated samples")
                _EVIDENCE[fit] = PosteriorEvidence(fit.idata, fit.predictive, rng)
        return _EVIDENCE[fit]

    @property
    def can_promise(self) -> bool:
        return _has_training(self.fit) and ADAPTATION not in self.fit.idata

    @property
    def caveat(self) -> str:
        """Why the training samples leave some class's error unknown, if they do."""
        return self.own.caveat if self.can_promise and isinstance(self.own, FoldEvidence) else ""

    @cached_property
    def shares(self) -> ClassPrior:
        """The population: as given, or else as in the validation set, or as the fit assumes."""
        usual = class_prior_of(self.fit.idata)
        if self.validation is not None:
            sizes = self.validation.calls.class_sizes
            usual = ClassPrior(sizes / sizes.sum(), float(sizes.sum()))
        return performance.class_shares(self.labels, usual, self.position, self.prevalence)

    def _rng(self) -> np.random.Generator:
        return self.fit.settings.rng("performance")

    def _named(self, table: pd.DataFrame) -> pd.DataFrame:
        table.attrs["positive"] = self.positive
        if thresholds := self.decision.thresholds:
            table.attrs["threshold"] = thresholds if self.decision.can_abstain else thresholds[0]
        return table

    def promised(self) -> pd.DataFrame:
        table = performance.figures(self.own, self.decision, self.shares, self._rng())
        if self.decision.is_default and self.prevalence is None and self.validation is None:
            # The same quantity, so it is given without Monte Carlo error of its own.
            table.update(summarise({"error": self.classifier.error_estimate().draws}))
        return table

    def figures(self) -> pd.DataFrame:
        if self.validation is None:
            table = self.promised()
            if self.caveat:
                warnings.warn(self.caveat, DataWarning, stacklevel=3)
        else:
            calls = self.validation.calls
            table = performance.observed_figures(calls, self.decision, self.shares, self._rng())
            table[PROMISED] = self.promised() if self.can_promise else np.nan
            if not self.can_promise and self.decision.is_default and len(self.labels) == 2:
                by_class = self.classifier.error_estimate().by_class.to_numpy()
                table["promised"] = performance.figures_of_two_errors(
                    by_class, self.decision, self.shares.mean
                )
        subject = "each class in turn" if self.positive is None else self.positive
        return self._named(table.rename_axis(columns=f"positive: {subject}"))

    def roc_curve(self) -> pd.DataFrame:
        if self.position is None:
            raise InputError(
                f"A ROC curve sets one class against the rest. Say which of "
                f"{name_some(self.labels, 20)}, with `positive`."
            )
        evidence = self.own if self.validation is None else self.validation.calls
        curve = performance.roc_curve(evidence, self.position, self.shares.mean, self._rng())
        return self._named(curve)

    def calibration_curve(self) -> pd.DataFrame:
        if self.validation is not None:
            calls = self.validation.calls
        elif isinstance(self.own, FoldEvidence):
            calls = self.own.tested
        else:
            raise InputError(
                "This fit has no folds, because the labels chose nothing in it, so its calibration "
                "curve needs a validation set: pass counts and labels."
            )
        return self._named(performance.calibration_curve(calls, self.position))

    def confusion_table(self) -> pd.DataFrame:
        if self.validation is not None:
            counts = self.validation.calls.counts(self.decision, weighted=False).astype(int)
        elif isinstance(self.own, FoldEvidence):
            counts = self.own.tested.counts(self.decision, weighted=False).astype(int)
        else:
            rates = self.own.outcomes(self.decision, self._rng()).mean(axis=0)
            counts = data_of(self.fit.idata).class_sizes[:, None] * rates
        return performance.confusion_table(counts, self.labels, self.decision)

    def calls(self, probability: np.ndarray, names: pd.Index) -> pd.Series:
        choices = performance.call_names(self.labels, self.decision)
        return pd.Series(choices[self.decision.calls(probability)], names, name="call")

    def call_table(self) -> pd.DataFrame:
        """Each validation sample's class, call and probabilities."""
        assert self.validation is not None
        calls, names = self.validation.calls, self.validation.names.rename("sample")
        columns = {
            "label": self.labels[calls.label_index],
            "call": self.calls(calls.probability, names).to_numpy(),
            **{f"p_{label}": p for label, p in zip(self.labels, calls.probability.T, strict=True)},
            "fits_no_class": self.validation.fits_no_class,
        }
        return pd.DataFrame(columns, names)
