"""Open a saved fit of either model."""

from __future__ import annotations

from os import PathLike
from typing import TYPE_CHECKING

from tallymc import migrations
from tallymc.errors import InputError
from tallymc.io.fits import FORMAT_VERSION, read_fit

if TYPE_CHECKING:
    from tallymc.bicluster.estimator import BiClustering
    from tallymc.classifier.estimator import OptimalBayesianClassifier


def load(path: str | PathLike[str]) -> OptimalBayesianClassifier | BiClustering:
    """The fitted estimator that `save` wrote. No code in the file is run.

    Parameters
    ----------
    path : str or path
        A fit that this or any earlier release saved.

    Returns
    -------
    OptimalBayesianClassifier or BiClustering

    See Also
    --------
    OptimalBayesianClassifier.save : Writes a classifier.
    BiClustering.save : Writes a bi-clustering.

    Examples
    --------
    >>> import tallymc as tm
    >>> counts, labels = tm.studies.simulate_transcriptome(5, 60)
    >>> tm.OptimalBayesianClassifier().fit(counts, labels).save("fit.nc")
    >>> tm.load("fit.nc").classes_.tolist()
    ['control', 'tumour']
    """
    idata = read_fit(path)
    try:
        if idata.attrs["format_version"] < FORMAT_VERSION:
            idata = migrations.upgrade(idata)
        return _estimator(idata.attrs["model"]).from_idata(idata)
    except KeyError as error:
        raise InputError(f"{path} is damaged: part of the fit is missing ({error}).") from error


def _estimator(model: str) -> type[OptimalBayesianClassifier | BiClustering]:
    # Each import is paid only by the users of that model.
    if model == "classifier":
        from tallymc.classifier.estimator import OptimalBayesianClassifier

        return OptimalBayesianClassifier
    from tallymc.bicluster.estimator import BiClustering

    return BiClustering
