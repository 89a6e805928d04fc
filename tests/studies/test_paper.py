import pytest

import tallymc as tm
from tallymc import studies


@pytest.fixture(scope="module")
def lung(data_dir):
    folder = data_dir / "counts" / "tcga_lung"
    return tm.read_counts(folder / "counts.csv.gz"), tm.read_labels(folder / "samples.csv")


def clearly_better(study, best, others):
    """Whether `best` leads each of the others by two paired standard errors, at every size."""
    rows = study.summary(best).reset_index().set_index("classifier").loc[others]
    return (rows["difference"] > 2 * rows["difference_se"]).all()


def test_each_panel_of_figure_3_has_problems_of_its_own():
    panels = studies.figure_3a, studies.figure_3b, studies.figure_3c
    assert len({panel(2, 10, n_test=200).errors["error"].sum() for panel in panels}) == 3


def test_figure_3d_runs_from_hard_to_easy():
    errors = studies.figure_3d(8, mean_gaps=[0, 2], n_test=200).summary().loc[20, "error"]
    assert (errors[0] > 0.2).all()
    assert (errors[2] < 0.15).all()


def test_a_simulation_refuses_classes_that_cannot_be_equal():
    with pytest.raises(tm.InputError, match="15 cannot"):
        studies.figure_3b(n_train=[10, 15])


def test_table_1_flags_a_gene_that_is_no_log_normal():
    counts, labels = studies.simulate_transcriptome(100, 100, 0)
    counts["NLRP2|55655"] = counts.median(axis=1).astype(int) * ([0, 9] * 100) + 1
    genes = ["NLRP2", counts.mean().iloc[:100].idxmax()]
    table = studies.table_1(counts, labels, "tumour", genes)
    assert (table["p_value"].between(0.025, 0.975) == [False, True]).all()
    assert table["paper_p_value"].notna().tolist() == [True, False]
    with pytest.raises(tm.InputError, match="no gene 'UPK1A'"):
        studies.table_1(counts, labels, "tumour")


@pytest.mark.slow
def test_lda_on_many_samples_has_the_papers_error_on_ic():
    lda = {"LDA": studies.LDA()}
    study = studies.simulation_study(studies.ic_problem, lda, 2000, 1000, n_test=2000)
    assert study.errors["error"].mean() == pytest.approx(0.32, abs=0.02)


@pytest.mark.slow
def test_calibration_beats_the_obc_which_beats_the_peers_on_ic():
    study = studies.figure_3b(1000, [20, 40], n_test=200)
    assert clearly_better(study, "calibrated OBC", ["OBC"])
    assert clearly_better(study, "OBC", ["LDA", "3NN", "SVM"])


@pytest.mark.slow
def test_the_estimator_beats_the_peers_on_rare_lung_genes(lung):
    obc = tm.OptimalBayesianClassifier(prior="paper")
    classifiers = {"OBC": obc} | studies.paper_peers()
    options = {"class_prior": "equal", "random_genes": 4, "mean_count": (1, 10)}
    study = studies.holdout_study(*lung, classifiers, 20, 200, **options)
    print(study)
    assert clearly_better(study, "OBC", ["LDA", "3NN", "SVM"])


@pytest.mark.slow
def test_table_1_has_the_papers_verdicts(lung):
    genes = ["NLRP2", "DYNLT1", "RARA", "TMEM194A"]
    p_value = studies.table_1(*lung, genes=genes)["p_value"]
    assert p_value["NLRP2"] < 0.01
    assert p_value.drop("NLRP2").between(0.05, 0.95).all()
