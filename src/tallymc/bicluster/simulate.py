"""Tables with a planted partition, for trying the model out."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from tallymc.bicluster.preprocessing.encoding import MISSING, batches
from tallymc.errors import InputError

AMINO_ACIDS = "ACDEFGHIKLMNPQRSTVWY"


class Planted(NamedTuple):
    """A simulated table and the truth behind it."""

    table: pd.DataFrame  # (row, site), as `read_alignment` returns it
    labels: pd.Series  # each row's cluster
    characteristic: pd.DataFrame  # cluster, site and value of each marker


def planted_clusters(
    n_rows: int = 120,
    n_sites: int = 60,
    n_clusters: int = 4,
    *,
    markers: int = 4,
    fidelity: float = 0.99,
    variation: float = 0.05,
    missing: float = 0.0,
    alphabet: str = AMINO_ACIDS,
    random_state: int | np.random.Generator | None = None,
) -> Planted:
    """Simulate an alignment in which every site has a usual letter and a rarer one.

    Parameters
    ----------
    n_rows, n_sites, n_clusters : int
        The table's shape, and its number of clusters.
    markers : int, default 4
        Sites for each cluster at which it, and no other, has the rarer letter.
    fidelity : float, default 0.99
        The chance that a row follows its cluster at a marker site. Lower it for overlap.
    variation : float, default 0.05
        The mean chance of the rarer letter at the other sites, which are noise.
    missing : float, default 0
        The chance that a cell is missing.
    alphabet : str, optional
        The letters; by default the amino acids.
    random_state : int or numpy.random.Generator, optional
        Fixes the table.

    Returns
    -------
    Planted
        The `table`, each row's cluster in `labels`, and the markers in `characteristic`.

    See Also
    --------
    BiClustering : Finds such clusters.

    Examples
    --------
    >>> import tallymc as tm
    >>> tm.planted_clusters(20, 30, 2, random_state=0).table.shape
    (20, 30)
    """
    if n_clusters * markers > n_sites or n_clusters > n_rows:
        raise InputError("There must be a row for each cluster and a site for each marker.")
    rng = np.random.default_rng(random_state)
    labels = rng.permutation(n_rows) % n_clusters
    usual = rng.integers(len(alphabet), size=n_sites)
    rarer = (usual + rng.integers(1, len(alphabet), size=n_sites)) % len(alphabet)
    marked = rng.permutation(n_sites)[: n_clusters * markers]
    owner = np.arange(n_clusters).repeat(markers)
    chance = np.tile(rng.uniform(0, 2 * variation, n_sites), (n_clusters, 1))
    chance[:, marked] = 1 - fidelity
    chance[owner, marked] = fidelity

    codes = np.empty((n_rows, n_sites), np.int8)
    for rows in batches(n_rows, n_sites):
        cells = codes[rows]
        cells[:] = np.where(rng.random(cells.shape) < chance[labels[rows]], rarer, usual)
        cells[rng.random(cells.shape) < missing] = MISSING
    letters = pd.CategoricalDtype(list(alphabet))
    names = pd.Index([f"sequence{row + 1}" for row in range(n_rows)], name="id")
    columns = (
        pd.Categorical.from_codes(site, dtype=letters, validate=False) for site in codes.T.copy()
    )
    return Planted(
        pd.DataFrame(dict(enumerate(columns, start=1)), names, copy=False).rename_axis(
            columns="site"
        ),
        pd.Series(labels, names, name="cluster"),
        pd.DataFrame(
            {"cluster": owner, "site": marked + 1, "value": letters.categories[rarer[marked]]}
        ),
    )
