import numpy as np

from tallymc.classifier.preprocessing.screening import choose_genes
from tests.factor_tables import table_of


def test_one_distinct_class_does_not_claim_every_gene():
    label_index = np.repeat([0, 1, 2], 10)
    log_rate = np.full((3, 40), 4.0)
    log_rate[0, :10], log_rate[1, 10], log_rate[2, 11] = 9, 6, 6
    rng = np.random.default_rng(0)
    table = table_of(rng.poisson(rng.lognormal(log_rate[label_index], 0.3)), label_index)
    first, *others = choose_genes(table, 3).genes
    assert first < 10
    assert set(others) == {10, 11}
