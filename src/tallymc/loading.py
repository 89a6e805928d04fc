"""Open a saved fit of either model."""

from __future__ import annotations

from os import PathLike
from typing import TYPE_CHECKING

from tallymc.io.fits import read_fit

if TYPE_CHECKING:
    from tallymc.bicluster.estimator import BiClustering
    from tallymc.obc.classifier import OptimalBayesianClassifier


def load(path: str | PathLike[str]) -> OptimalBayesianClassifier | BiClustering:
    """The fitted estimator that `save` wrote to `path`. No code in the file is run."""
    idata = read_fit(path)
    # Each import is paid only by the users of that model.
    if idata.attrs["model"] == "classifier":
        from tallymc.obc.classifier import OptimalBayesianClassifier

        return OptimalBayesianClassifier.from_idata(idata)
    from tallymc.bicluster.estimator import BiClustering

    return BiClustering.from_idata(idata)
