import anndata
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import tallymc as tm
from tallymc.classifier.preprocessing.counts import as_table, check_counts, check_depths


def transcriptome(seed=0, samples=12, genes=20_000, reads=2e7):
    rng = np.random.default_rng(seed)
    profile = rng.lognormal(0, 2.5, genes) * rng.lognormal(0, 0.3, (samples, genes))
    depth = reads * rng.lognormal(0, 0.4, (samples, 1))
    return rng.poisson(depth * profile / profile.sum(axis=1, keepdims=True))


def annotated(X):
    obs = pd.DataFrame({"sex": pd.Categorical(["f", "m"]), "size": [1.5, 2.0]}, ["s1", "s2"])
    return anndata.AnnData(X, obs, pd.DataFrame(index=["A", "B", "C"]))


COUNTS = np.array([[1, 0, 30], [4, 5, 0]])


@pytest.mark.parametrize("kind", [np.array, sparse.csr_array, sparse.csc_matrix])
def test_every_kind_of_matrix_gives_the_same_table(kind):
    assert as_table(kind(COUNTS)).to_numpy().tolist() == COUNTS.tolist()
    table = as_table(annotated(kind(COUNTS)), ["size", "sex"])
    assert table.loc["s2"].to_dict() == {"A": 4, "B": 5, "C": 0, "size": 2.0, "sex": "m"}


def test_the_raw_counts_of_an_anndata_are_found():
    data = annotated(sparse.csr_matrix(COUNTS.astype(float)))
    data.raw = data.copy()
    data.X = data.X.log1p()
    assert as_table(data).to_numpy().tolist() == COUNTS.tolist()
    data.layers["counts"] = 2 * COUNTS
    assert as_table(data).to_numpy().tolist() == (2 * COUNTS).tolist()
    with pytest.raises(tm.InputError, match="no column 'age'; it has 'sex', 'size'"):
        as_table(data, ["age"])


@pytest.mark.parametrize("wrap", [lambda matrix: matrix, anndata.AnnData])
def test_a_huge_sparse_matrix_is_refused_before_it_is_made_dense(wrap):
    with pytest.raises(tm.InputError, match="past the limit"):
        as_table(wrap(sparse.csr_matrix((40_000, 40_000))))


@pytest.mark.parametrize("log", [np.log2, np.log, np.log10])
@pytest.mark.parametrize("samples", [1, 2, 12])
def test_rounded_logarithms_are_refused(log, samples):
    with pytest.raises(tm.InputError, match="rounded logarithms"):
        check_counts(np.rint(log(transcriptome()[:samples] + 1)))


def test_logged_samples_among_counts_are_named():
    table = pd.DataFrame(transcriptome(), [f"s{i}" for i in range(12)])
    table.iloc[[3, 7]] = np.rint(np.log2(table.iloc[[3, 7]] + 1)).astype(int)
    with pytest.raises(tm.InputError, match="Sample 's3', 's7' of the table seems"):
        check_counts(table)


@given(
    seed=st.integers(0, 10_000),
    samples=st.sampled_from([1, 2, 30]),
    genes=st.sampled_from([1, 20, 500]),
    mean=st.sampled_from([0.01, 0.5, 3, 10]),
    spread=st.sampled_from([0, 0.3, 2]),
    copies=st.sampled_from([1, 3]),
)
def test_low_counts_pass(seed, samples, genes, mean, spread, copies):
    rng = np.random.default_rng(seed)
    counts = rng.poisson(mean * rng.lognormal(0, spread, genes), (samples, genes)).repeat(copies, 0)
    assert (check_counts(counts) == counts).all()


@pytest.mark.parametrize("reads", [1e5, 2e7])
def test_rounded_counts_per_million_are_refused_and_thinned_reads_pass(reads):
    counts = transcriptome(reads=reads)
    with pytest.raises(tm.InputError, match="sums to a million"):
        check_counts(np.rint(1e6 * counts / counts.sum(axis=1, keepdims=True)))
    deep = transcriptome()
    thinned = np.random.default_rng(0).multinomial(10**6, deep / deep.sum(axis=1, keepdims=True))
    check_counts(thinned)
    check_counts(thinned[:, thinned.sum(axis=0) > 12])


@pytest.mark.parametrize("log", [np.log2, np.log, np.log10])
@pytest.mark.parametrize("genes", [10, 20_000])
def test_logged_library_sizes_are_refused_and_millions_pass(log, genes):
    counts = transcriptome(samples=30, reads=1e7)
    sizes = pd.Series(counts.sum(axis=1), name="size")
    with pytest.raises(tm.InputError, match=r"column 'size'.*logarithm"):
        check_depths(log(sizes), counts[:, :genes])
    for depths in (sizes, sizes / 1e6, sizes / sizes.mean(), sizes * 0 + 10):
        assert check_depths(depths, counts[:, :genes]).tolist() == depths.tolist()


def test_one_new_depth_is_held_against_the_training_scale():
    with pytest.raises(tm.InputError, match="training had about 20,000,000"):
        check_depths([16.2], usual=2e7)
    assert check_depths([16.2], usual=20.0) == 16.2
    with pytest.raises(tm.InputError, match="'b' has no positive depth"):
        check_depths(pd.Series({"a": 1.0, "b": -0.3}))
