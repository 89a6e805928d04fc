"""One self-contained HTML page for a fit of either model."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from sklearn.utils.validation import check_is_fitted

from tallymc.io.files import FilePath
from tallymc.io.outputs import check_writable, write_files
from tallymc.report.page import Page

if TYPE_CHECKING:
    from tallymc.bicluster.estimator import BiClustering
    from tallymc.classifier.estimator import OptimalBayesianClassifier

    type Fit = OptimalBayesianClassifier | BiClustering

__all__ = ["write_evaluation", "write_report"]


def write_report(fit: Fit, path: FilePath, *, overwrite: bool = False) -> None:
    """Write the answer, figures, convergence verdict, input notes and settings as one HTML file.

    The page runs no script and loads nothing, so it can be mailed or archived as it is.

    Parameters
    ----------
    fit : OptimalBayesianClassifier or BiClustering
        Fitted or loaded.
    path : str or path
        The file to write.
    overwrite : bool, default False
        Replace a file that is already there.

    See Also
    --------
    load : Opens a saved fit.

    Examples
    --------
    >>> import tallymc as tm
    >>> clf = tm.OptimalBayesianClassifier().fit(*tm.studies.simulate_transcriptome(5, 60))
    >>> tm.write_report(clf, "report.html")
    """
    check_writable([path], overwrite=overwrite)
    write_files({Path(path): page_of(fit).html()}, overwrite=overwrite)


def write_evaluation(
    fit: OptimalBayesianClassifier,
    path: FilePath,
    X: Any = None,
    y: Any = None,
    *,
    groups: Any = None,
    overwrite: bool = False,
    **question: Any,
) -> None:
    """Write a classifier's figures as a diagnostic test to one HTML file.

    Parameters
    ----------
    fit : OptimalBayesianClassifier
        Fitted or loaded.
    path : str or path
        The file to write.
    X, y : DataFrame and Series, optional
        A validation set. Without one, the figures are those that the training samples promise.
    groups : Series or array-like, optional
        Each validation sample's patient.
    overwrite : bool, default False
        Replace a file that is already there.
    **question
        The arguments of the classifier's `performance`, such as `positive` and `prevalence`.

    See Also
    --------
    write_report : The report of the fit itself.

    Examples
    --------
    >>> import tallymc as tm
    >>> counts, labels = tm.studies.simulate_transcriptome(20, 100, 10)
    >>> clf = tm.OptimalBayesianClassifier().fit(counts[:20], labels)
    >>> tm.write_evaluation(clf, "evaluation.html", counts[20:], labels, positive="tumour")
    """
    from tallymc.classifier.diagnostic.assessment import Assessment, Validation
    from tallymc.report.diagnostic import evaluation_page

    check_writable([path], overwrite=overwrite)
    validation = None if X is None and y is None else Validation.of(fit, X, y, groups)
    page = evaluation_page(Assessment(fit, validation, **question), [])
    write_files({Path(path): page.html()}, overwrite=overwrite)


def page_of(fit: Fit) -> Page:
    check_is_fitted(fit)
    if hasattr(fit, "classes_"):
        from tallymc.report.classifier import classifier_page

        return classifier_page(fit)
    from tallymc.report.clusters import clusters_page

    return clusters_page(fit)
