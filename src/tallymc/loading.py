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
    """The fitted estimator that `save` wrote to `path`. No code in the file is run."""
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
