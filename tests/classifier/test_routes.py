"""Every way into the classifier takes the same inputs, and refuses the same ones."""

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import tallymc as tm

COUNTS, LABELS = tm.studies.simulate_transcriptome(10, 200, 20)
SIZES = COUNTS.sum(axis=1) * 1000


def classifier():
    return tm.OptimalBayesianClassifier(depth_column="size", draws=200, random_state=0)


@pytest.fixture(scope="module")
def fitted():
    return classifier().fit(COUNTS.assign(size=SIZES), LABELS)


def test_an_anndata_gives_what_its_table_gives(fitted):
    matrix, genes = (
        sparse.csr_matrix(COUNTS.to_numpy("float32")),
        pd.DataFrame(index=COUNTS.columns),
    )
    data = anndata.AnnData(matrix, SIZES.to_frame("size"), genes)
    expected = fitted.predict_proba(COUNTS.assign(size=SIZES))
    found = classifier().fit(data, LABELS[::-1]).predict_proba(data[:, ::-1])
    np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (np.log2(COUNTS + 1).round().assign(size=SIZES), "rounded logarithms"),
        (COUNTS.assign(size=np.log(SIZES)), "not its logarithm"),
        (sparse.csr_matrix((40_000, 40_000)), "past the limit"),
    ],
)
def test_training_and_prediction_refuse_alike(table, message, fitted):
    with pytest.raises(tm.InputError, match=message):
        classifier().fit(table, LABELS)
    with pytest.raises(tm.InputError, match=message):
        fitted.predict(table)
