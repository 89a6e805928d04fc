"""The report of a classifier: how often it errs, and on which genes it rests."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from tallymc import plots
from tallymc.classifier.estimator import OptimalBayesianClassifier
from tallymc.classifier.posterior.error import ErrorEstimate
from tallymc.classifier.posterior.trace import data_of, n_draws_of, require_training, settings_of
from tallymc.classifier.validation.design import repeats_note
from tallymc.errors import counted, name_some
from tallymc.report import diagnostic
from tallymc.report.page import Page, Section, percent

MOST_GENES = 15
MOST_SAMPLES = 30
MOST_CHECKS = 12
MOST_CHECKED_GENES = 50
CHECKED_DRAWS = 500


def classifier_page(fit: OptimalBayesianClassifier) -> Page:
    require_training(fit.trace_, "A report")
    error, effects, samples = fit.error_estimate(), fit.gene_effects(), fit.sample_table()
    training = fit.trace_["training"]
    sizes = f"{counted(training.sizes['obs'], 'sample')} and {len(fit.genes_):,}"
    return Page(
        title=f"Classifier of {name_some(fit.classes_)}",
        answer=[
            *_answer(fit, error, effects),
            *diagnostic.study_sentences(fit, error),
            *_findings(fit, samples),
        ],
        sections=[
            *_error_sections(fit, error),
            *_sample_sections(fit, samples),
            *_gene_sections(fit, effects),
        ],
        converged=fit.converged_,
        verdict=fit.convergence_report(),
        notes=[f"The model uses {sizes} of {counted(training.sizes['table_gene'], 'gene')}."],
        attrs=fit.trace_.attrs,
    )


def _answer(
    fit: OptimalBayesianClassifier, error: ErrorEstimate, effects: pd.DataFrame
) -> Iterator[str]:
    if error.unknown:
        yield f"No error rate can be stated. {error.unknown}"
        return
    lower, upper = error.interval(0.9)
    yield (
        f"The classifier is expected to get {percent(error.mean)} of new samples wrong "
        f"(90% interval: {percent(lower)} to {percent(upper)})."
    )
    yield from diagnostic.class_error_sentences(error)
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
    elif diagnostic.ranks_above_chance(fit, error):
        yield f"{baseline}. The counts do tell the classes apart, so consider a threshold or costs."
    else:
        yield f"{baseline}, so these data do not show that the counts tell the classes apart."


def _findings(fit: OptimalBayesianClassifier, samples: pd.DataFrame) -> Iterator[str]:
    if clinical := settings_of(fit.trace_).clinical_columns:
        yield f"The calls use {name_some(np.atleast_1d(clinical), 20)} beside the counts."
    if repeats := repeats_note(data_of(fit.trace_, all_genes=True)):
        yield f"{repeats} Each set counts as one sample."
    for column, finding in (
        ("atypical", "Far from every class"),
        ("probably_mislabelled", "Probably mislabelled"),
    ):
        if samples[column].any():
            yield f"{finding}: training sample {name_some(samples.index[samples[column]])}."


def _share(value: float, otherwise: str) -> str:
    return otherwise if np.isnan(value) else percent(value) if value else "0%"


def _error_sections(fit: OptimalBayesianClassifier, error: ErrorEstimate) -> Iterator[Section]:
    classes = {
        "Class": fit.classes_,
        "Training samples": data_of(fit.trace_, all_genes=True).class_sizes,
        "Assumed share of new samples": [*map(percent, fit.class_prior_)],
        "Chance of a wrong call": [_share(rate, "unknown") for rate in error.by_class],
    }
    study = "the new study's" if error.source == "adaptation" else "these"
    text = (
        f"The estimate comes from {error.method}. It holds for new samples that are collected and "
        f"sequenced as {study} were, with the classes in the shares below. If the genes in the "
        "table were picked beforehand with the same labels, it is too hopeful."
    )
    draw = None if error.unknown else lambda: plots.plot_error_posterior(error)
    yield Section("The error rate", error.unknown or text, draw, pd.DataFrame(classes))
    yield from diagnostic.study_sections(fit, error)

    if len(batches := fit.batch_table()):
        left_out = [_share(rate, "cannot be left out") for rate in batches.iloc[:, -1]]
        table = batches.iloc[:, :-1].rename_axis(["Factor", "Level"]).rename(columns=str)
        table = table.reset_index(allow_duplicates=True)
        table.insert(table.shape[1], "Wrong when left out", left_out, allow_duplicates=True)
        yield Section(
            "Classes and batches",
            "The training samples of each class in each level. The error rate weighs the classes "
            "equally within a level, so that a batch cannot pass for the class. The last column "
            "is from a fit that never saw that level, as it will not have seen a future batch.",
            table=table,
        )


def _sample_sections(fit: OptimalBayesianClassifier, samples: pd.DataFrame) -> Iterator[Section]:
    odd = samples[samples["atypical"] | samples["probably_mislabelled"]][:MOST_SAMPLES]
    table = {
        "Sample": odd.index,
        "Label": odd["label"],
        "Finding": np.where(odd["atypical"], "far from every class", "probably mislabelled"),
        "Call when held out": odd["held_out_call"].fillna("none"),
        "Probability of its label": [_share(p, "unknown") for p in odd["held_out_probability"]],
        "Depth": odd["depth"].map("{:.3g}".format),
    }
    advice = (
        "Check the samples below against your records. They stay in the fit: dropping samples "
        "because they are hard to call would make the error rate too hopeful."
    )
    yield Section(
        "The training samples",
        "The main directions in which the samples differ, found without the labels. Lines join "
        f"repeats and groups. {advice if len(odd) else 'None looks atypical or mislabelled.'}",
        lambda: plots.plot_samples(fit),
        pd.DataFrame(table) if len(odd) else None,
    )


def _gene_sections(fit: OptimalBayesianClassifier, effects: pd.DataFrame) -> Iterator[Section]:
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
