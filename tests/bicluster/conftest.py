import pytest

import tallymc as tm
from tallymc.bicluster.simulate import planted_clusters
from tests.bicluster import phylogenies
from tests.bicluster.exact import VARIED


@pytest.fixture(scope="session")
def planted():
    return planted_clusters(90, 40, 3, missing=0.03, random_state=1)


@pytest.fixture(scope="session")
def planted_fit(planted):
    return tm.BiClustering(random_state=0).fit(planted.table)


@pytest.fixture(scope="session")
def small_fit():
    return tm.BiClustering(draws=2_500, random_state=0).fit(VARIED)


@pytest.fixture(scope="session")
def clades():
    """Three clades of three, and the truth at both depths."""
    return phylogenies.nested(108, 400, seed=0, branch=(0.1, 0.03))


@pytest.fixture(scope="session")
def clades_fit(clades):
    return tm.BiClustering(random_state=0).fit(clades[0])
