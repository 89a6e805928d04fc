import os
import subprocess
import sys
import time
from functools import cached_property, partial

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import make_scorer
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import tallymc as tm
from tallymc import studies
from tallymc.studies import running
from tallymc.studies.checkpoint import fingerprint

COUNTS, LABELS = studies.simulate_transcriptome(20, 100, 30, 1.0)
CLASSIFIERS = {
    "OBC": studies.QuickOBC(prior="calibrated", pairs=4, draws=64),
    "LDA": studies.LDA(),
    "coin": DummyClassifier(strategy="uniform"),
}


def run(**changes):
    arguments = {"counts": COUNTS, "labels": LABELS, "classifiers": CLASSIFIERS}
    arguments |= {"n_train": [10, 20], "repeats": 4, "random_genes": 3}
    return studies.holdout_study(**arguments | changes).errors


@pytest.fixture
def fits(monkeypatch):
    """The names of the classifiers that are fitted, as they are."""
    names, original = [], running._run_repeat

    def counted(*arguments):
        names.extend(name for name, _ in arguments[-1].values())
        return original(*arguments)

    monkeypatch.setattr(running, "_run_repeat", counted)
    return names


@pytest.mark.slow
def test_two_workers_give_the_same_table():
    pd.testing.assert_frame_equal(run(), run(n_jobs=2), check_exact=True)


@pytest.mark.slow
def test_a_dask_cluster_gives_the_same_table():
    distributed = pytest.importorskip("distributed")
    expected = run()
    local = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with (
        distributed.LocalCluster(n_workers=2, **local) as cluster,
        distributed.Client(cluster) as client,
        joblib.parallel_config(backend="dask"),
    ):
        pd.testing.assert_frame_equal(run(n_jobs=-1), expected, check_exact=True)
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) > 0


def test_a_killed_study_resumes_without_running_a_repeat_twice(tmp_path, fits):
    path = tmp_path / "repeats.jsonl"
    code = (
        f"import runpy; runpy.run_path({__file__!r})['run'](repeats=9999, checkpoint={str(path)!r})"
    )
    with subprocess.Popen([sys.executable, "-c", code]) as process:
        while process.poll() is None and not (path.exists() and path.stat().st_size > 1000):
            time.sleep(0.01)
        process.kill()
    finished = path.read_text().count("\n") - 1
    repeats = finished // 6 + 2
    resumed = run(repeats=repeats, checkpoint=path)
    assert finished > 0
    assert len(fits) == 6 * repeats - finished
    pd.testing.assert_frame_equal(resumed, run(repeats=repeats), check_exact=True)


def test_a_line_cut_short_is_run_again(tmp_path, fits):
    path = tmp_path / "repeats.jsonl"
    expected = run(checkpoint=path)
    path.write_bytes(path.read_bytes()[:-4])
    for due in (["coin"], []):
        fits.clear()
        pd.testing.assert_frame_equal(run(checkpoint=path), expected, check_exact=True)
        assert fits == due


def test_a_checkpoint_is_extended_by_classifiers_and_sizes(tmp_path, fits):
    path = tmp_path / "new" / "repeats.jsonl"
    run(checkpoint=path, n_train=20, classifiers={"renamed": studies.LDA()})
    fits.clear()
    extended = run(checkpoint=path, counts=COUNTS.copy())
    assert pd.Series(fits).value_counts().to_dict() == {"OBC": 8, "coin": 8, "LDA": 4}
    pd.testing.assert_frame_equal(extended, run())


@pytest.mark.parametrize("random_genes", [3, None])
@pytest.mark.parametrize(
    "change",
    [
        {"counts": COUNTS + np.pad([[1]], ((39, 0), (99, 0)))},
        {"labels": pd.Series(LABELS.to_numpy()[::-1], LABELS.index)},
        {"groups": np.arange(40) // 2},
        {"class_prior": "equal"},
        {"random_genes": 4},
        {"random_state": 1},
        {"n_train": 12},
        {"classifiers": {"NB": MultinomialNB(alpha=2)}},
    ],
    ids=lambda change: next(iter(change)),
)
def test_another_study_never_takes_these_results(tmp_path, fits, change, random_genes):
    first = {"classifiers": {"NB": MultinomialNB()}, "n_train": 10, "repeats": 1}
    first |= {"random_genes": random_genes, "checkpoint": tmp_path / "repeats.jsonl"}
    for arguments in (first, first, first | change):
        run(**arguments)
    assert len(fits) == 2


def edited(source, **values):
    scope = {"__name__": "__main__", "np": np} | values
    exec(source, scope)
    return scope["it"]


@pytest.mark.parametrize(
    "make",
    [
        lambda n: tm.OptimalBayesianClassifier(prior=edited(f"def it(data): return {n}")),
        lambda n: tm.OptimalBayesianClassifier(prior=tm.MPPrior(eta=np.full(3, n))),
        lambda n: make_pipeline(FunctionTransformer(edited("it = lambda x: np.log(x + k)", k=n))),
        lambda n: edited(f"def inner(): return {n}\ndef it(): return inner() + it()"),
        lambda n: edited(f"class it(LDA):\n def fit(self): super().fit({n})", LDA=studies.LDA)(),
        lambda n: lambda rng: studies.ic_problem(rng, mean_gap=n),
        lambda n: edited(f"class it:\n def __call__(self): return {n}")(),
        lambda n: FrozenEstimator(MultinomialNB().fit(n * COUNTS, LABELS)),
        lambda n: partial(studies.ic_problem, mean_gap=n),
        lambda n: make_scorer(edited(f"def it(truth, calls): return {n}")),
        lambda n: edited(f"class it:\n @property\n def size(self): return {n}")(),
        lambda n: edited(f"class it:\n @staticmethod\n def size(): return {n}")(),
        lambda n: edited(f"class it:\n size = lazy(lambda self: {n})", lazy=cached_property),
        lambda n: edited(f"class it:\n sizes = [{n}]")(),
        lambda n: edited(f"import functools\n@functools.cache\ndef it(): return {n}"),
        lambda n: edited(f"from dataclasses import *\n@dataclass\nclass it:\n a: int = {n}")(),
    ],
)
def test_a_fingerprint_follows_edits_to_a_users_code(make):
    assert fingerprint(make(1)) == fingerprint(make(1)) != fingerprint(make(2))


SCRIPT = """
import numpy as np, helper
from sklearn.base import BaseEstimator
from tallymc.studies.checkpoint import fingerprint

class Mine(BaseEstimator):
    def fit(self, X, y):
        return np.log(X) + helper.offset() if y in {"a", "b", "c", "d"} else X

print(fingerprint(Mine()))
"""


def test_a_fingerprint_survives_a_new_process_but_not_an_edit_to_an_imported_module(tmp_path):
    def digest(blank_lines, offset):
        (tmp_path / "study.py").write_text("\n" * blank_lines + SCRIPT)
        (tmp_path / "helper.py").write_text("from inner import offset")
        (tmp_path / "inner.py").write_text(f"def offset(): return {offset}")
        environment = os.environ | {"PYTHONHASHSEED": str(blank_lines)}
        line = [sys.executable, "-B", tmp_path / "study.py"]
        return subprocess.check_output(line, env=environment)

    assert digest(1, offset=0) == digest(2, offset=0) != digest(1, offset=1)


def test_a_checkpoint_of_an_earlier_release_is_kept_and_added_to(tmp_path, fits):
    path = tmp_path / "run.jsonl"
    earlier = f'{{"format": "tallymc study", "version": 1}}\n["{"0" * 40}", 0, [1.0, 1.0]]\n'
    path.write_text(earlier)
    run(checkpoint=path, classifiers={"LDA": studies.LDA()})
    assert len(fits) == 8
    assert path.read_text().startswith(earlier)


def test_another_file_is_left_alone(tmp_path):
    path = tmp_path / "counts.csv"
    path.write_bytes(b"gene,\xe9\n")
    with pytest.raises(tm.InputError, match="not a study's checkpoint"):
        run(checkpoint=path)
    assert path.read_bytes() == b"gene,\xe9\n"
