import pytest

import tallymc as tm
from tallymc.bicluster.simulate import planted_clusters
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
