"""One self-contained HTML page for a fit of either model."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from sklearn.utils.validation import check_is_fitted

from tallymc.io.files import FilePath
from tallymc.io.outputs import check_writable, write_files
from tallymc.report.page import Page

if TYPE_CHECKING:
    from tallymc.bicluster.estimator import BiClustering
    from tallymc.classifier.estimator import OptimalBayesianClassifier

    type Fit = OptimalBayesianClassifier | BiClustering

__all__ = ["write_report"]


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


def page_of(fit: Fit) -> Page:
    check_is_fitted(fit)
    if hasattr(fit, "classes_"):
        from tallymc.report.classifier import classifier_page

        return classifier_page(fit)
    from tallymc.report.clusters import clusters_page

    return clusters_page(fit)
