"""The report of a classifier: how often it errs, and on which genes it rests."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from tallymc import plots
from tallymc.classifier.estimator import OptimalBayesianClassifier
from tallymc.classifier.posterior.error import ErrorEstimate
from tallymc.classifier.posterior.trace import data_of, n_draws_of
from tallymc.errors import counted, name_some
from tallymc.report.page import Page, Section, percent

MOST_GENES = 15
MOST_CHECKS = 12
MOST_CHECKED_GENES = 50
CHECKED_DRAWS = 500


def classifier_page(fit: OptimalBayesianClassifier) -> Page:
    error, effects = fit.error_estimate(), fit.gene_effects()
    training = fit.trace_["training"]
    sizes = f"{counted(training.sizes['obs'], 'sample')} and {len(fit.genes_):,}"
    return Page(
        title=f"Classifier of {name_some(fit.classes_)}",
        answer=list(_answer(fit, error, effects)),
        sections=list(_sections(fit, error, effects)),
        converged=fit.converged_,
        verdict=fit.convergence_report(),
        notes=[f"The model uses {sizes} of {counted(training.sizes['table_gene'], 'gene')}."],
        attrs=fit.trace_.attrs,
    )


def _answer(
    fit: OptimalBayesianClassifier, error: ErrorEstimate, effects: pd.DataFrame
) -> Iterator[str]:
    lower, upper = error.interval(0.9)
    yield (
        f"The classifier is expected to get {percent(error.mean)} of new samples wrong "
        f"(90% interval: {percent(lower)} to {percent(upper)})."
    )
    guessing = 1 - float(fit.class_prior_.max())
    commonest = name_some([fit.classes_[fit.class_prior_.argmax()]])
    baseline = f"Calling every sample {commonest} would get {percent(guessing)} wrong"
    if upper < guessing:
        yield f"{baseline}."
        if len(effects) > len(leading := effects[:3]):
            yield (
                f"The decision rests most on {name_some(leading.index)}, with "
                f"{percent(min(leading['share'].sum(), 1))} of the distance between the classes."
            )
    else:
        yield f"{baseline}, so these data do not show that the counts tell the classes apart."


def _sections(
    fit: OptimalBayesianClassifier, error: ErrorEstimate, effects: pd.DataFrame
) -> Iterator[Section]:
    classes = {
        "Class": fit.classes_,
        "Training samples": np.bincount(data_of(fit.trace_).label_index),
        "Assumed share of new samples": [*map(percent, fit.class_prior_)],
        "Chance of a wrong call": [*map(percent, error.by_class)],
    }
    yield Section(
        "The error rate",
        f"The estimate comes from {error.method}. It holds for new samples that are collected and "
        "sequenced as these were, with the classes in the shares below. If the genes in the table "
        "were picked beforehand with the same labels, it is too hopeful.",
        lambda: plots.plot_error_posterior(error),
        pd.DataFrame(classes),
    )

    shown = effects[:MOST_GENES]
    cut = f"The first {len(shown)} of " if len(shown) < len(effects) else "The "
    genes = {
        "Gene": shown.index,
        "Share": shown["share"].map("{:z.1%}".format),
        "Higher in": shown["higher_in"],
        "than in": shown["lower_in"],
        "log₂ fold change": shown["log2_fold_change"].map("{:.2f}".format),
        "90% interval": [f"{gene.lower:z.2f} to {gene.upper:.2f}" for gene in shown.itertuples()],
    }
    yield Section(
        "The genes that carry the decision",
        f"{cut}{counted(len(effects), 'modelled gene')}, by share of the squared distance between "
        "the classes.",
        table=pd.DataFrame(genes),
    )

    if len(effects) > 1:
        yield Section(
            "The two leading genes",
            "The training samples, over the call that the model would make from these two genes "
            "alone. Genes picked for separating these samples will separate new ones less well.",
            lambda: plots.plot_decision_boundary(fit, list(effects.index[:2])),
        )
    checks = _margin(fit, effects.index[:MOST_CHECKED_GENES]).check_fit()
    yield Section(
        "Does the model fit the counts?",
        "The leading genes' spread (interquartile range) in each class is set against the 95% "
        "interval of data simulated from the model. If many more than one in twenty fall outside, "
        "the fit is poor.",
        lambda: plots.plot_checks(checks, MOST_CHECKS),
    )


def _margin(fit: OptimalBayesianClassifier, genes: pd.Index) -> OptimalBayesianClassifier:
    """The fit over some of its genes and draws, which is far quicker to simulate from."""
    kept = np.flatnonzero(pd.Index(fit.genes_).isin(genes))
    draws = slice(None, None, max(n_draws_of(fit.trace_) // CHECKED_DRAWS, 1))
    trace = fit.trace_.drop_nodes("posterior_predictive", errors="ignore")
    margin = trace.isel(gene=kept, gene_other=kept, draw=draws, missing_dims="ignore")
    return OptimalBayesianClassifier.from_idata(margin)
