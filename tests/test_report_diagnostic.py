import pytest

import tallymc as tm
from tallymc.report import diagnostic
from tallymc.report.page import percent

MARKUP = "<script>x=1</script>"


@pytest.fixture(scope="module")
def rare():
    """A fit whose first class is one in twenty of the population, and new samples."""
    counts, labels = tm.studies.simulate_transcriptome({MARKUP: 25, "well": 25}, 80, 6, 0.9)
    fit = tm.OptimalBayesianClassifier(class_prior={MARKUP: 0.05, "well": 0.95})
    return fit.fit(counts[:30], labels), counts[30:], labels


def test_a_low_error_does_not_hide_the_missed_cases(rare):
    fit, error = rare[0], rare[0].error_estimate()
    (sentence,) = diagnostic.class_error_sentences(error)
    assert sentence.startswith(f"It misses {percent(error.by_class[MARKUP])} of '{MARKUP}' and")
    assert diagnostic.ranks_above_chance(fit, error)
    assert f"positive class is '{MARKUP}'" in next(diagnostic.study_sections(fit, error)).text
    error.by_class[:] = 0.1
    assert not [*diagnostic.class_error_sentences(error)]


def test_the_projection_is_put_in_words(rare):
    fit = rare[0]
    (sentence,) = diagnostic.study_sentences(fit, fit.error_estimate())
    projected = percent(fit.learning_curve([120]).loc[120, "mean"])
    assert f"120 training samples in place of 30, the error is projected at {projected}" in sentence


def test_an_evaluation_keeps_names_as_text(rare, tmp_path):
    tm.write_evaluation(rare[0], tmp_path / "page.html", *rare[1:], positive=MARKUP)
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "<script" not in page
    assert "Called &lt;script&gt;" in page
    assert page.count("<img") == 2
