"""Clinical variables beside the counts."""

import numpy as np
import pytest

import tallymc as tm

pytestmark = pytest.mark.filterwarnings("ignore::tallymc.ConvergenceWarning")

COUNTS, LABELS = tm.studies.simulate_transcriptome(300, 200, 10, log_fold_change=0.6)
IS_TUMOUR, RNG = (LABELS == "tumour").to_numpy(), np.random.default_rng(0)
TABLE = COUNTS.assign(
    score=50 + 10 * (2 * IS_TUMOUR + RNG.normal(size=600)),
    smoker=np.where(RNG.random(600) < 0.15 + 0.7 * IS_TUMOUR, "yes", "no"),
    height=RNG.normal(170, 10, 600),
)
NEW = TABLE[60:]


def fit(columns, **settings):
    settings = {"genes": 40, "draws": 60, "chains": 1, "clinical_columns": columns} | settings
    return tm.OptimalBayesianClassifier(**settings).fit(TABLE[:60][[*COUNTS, *columns]], LABELS)


@pytest.fixture(scope="module")
def genes_alone():
    return 1 - fit([]).score(NEW, LABELS)


@pytest.mark.parametrize(
    ("column", "alone"), [("score", NEW["score"] > 60), ("smoker", NEW["smoker"] == "yes")]
)
def test_an_informative_variable_beats_either_source_alone(column, alone, genes_alone):
    both = fit([column])
    error = 1 - both.score(NEW, LABELS)
    assert error < min(genes_alone, np.mean(alone != IS_TUMOUR[60:]))
    lower, upper = both.error_estimate().interval()
    assert lower < error < upper


def test_a_useless_variable_costs_little(genes_alone):
    assert 1 - fit(["height"]).score(NEW, LABELS) < genes_alone + 0.02


def test_named_genes_under_the_papers_prior_gain_too():
    settings = {"genes": COUNTS.attrs["informative"][:2], "prior": "paper"}
    assert (
        fit(["score"], **settings).score(NEW, LABELS)
        > fit([], **settings).score(NEW, LABELS) + 0.05
    )


@pytest.mark.parametrize("prediction_only", [False, True])
def test_it_survives_saving_and_a_missing_value_leaves_the_genes(
    prediction_only, tmp_path, genes_alone
):
    both = fit(["score"])
    both.save(tmp_path / "fit.nc", prediction_only=prediction_only)
    loaded = tm.load(tmp_path / "fit.nc")
    np.testing.assert_array_equal(loaded.predict_proba(NEW), both.predict_proba(NEW))
    with pytest.warns(UserWarning, match="'score' is missing"):
        error = 1 - loaded.score(NEW.assign(score=np.nan), LABELS)
    assert error == pytest.approx(genes_alone, abs=0.02)


def test_a_comparison_sees_the_gain():
    table = tm.compare({"genes": fit([]), "both": fit(["score"])}, score="labels")
    assert table.index[0] == "both"


def test_bad_columns_are_named():
    with pytest.raises(tm.InputError, match="no column 'age'"):
        fit([], clinical_columns=["age"])
    with pytest.raises(tm.InputError, match="'ward' does not vary"):
        tm.OptimalBayesianClassifier(clinical_columns="ward").fit(COUNTS.assign(ward="a"), LABELS)
