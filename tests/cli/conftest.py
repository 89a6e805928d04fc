from types import SimpleNamespace

import pytest

import tallymc as tm
from tallymc.cli import main


@pytest.fixture
def tallymc(capsys, tmp_path, monkeypatch):
    """Run a command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TALLYMC_DEBUG", raising=False)

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return SimpleNamespace(status=status, **capsys.readouterr()._asdict())

    return run


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    """Counts, their sheet, new samples with their true classes, and an alignment with its own."""
    folder = tmp_path_factory.mktemp("files")
    counts, labels = tm.studies.simulate_transcriptome(14, 60, 6, log_fold_change=2.5)
    counts[:20].T.to_csv(folder / "counts.csv")
    counts[20:].T.to_csv(folder / "new.csv")
    labels.to_frame().assign(
        batch=[1, 2] * 14, age=range(28), reads=counts.sum(axis=1), patient=[*range(14)] * 2
    ).to_csv(folder / "samples.csv")
    table, clusters, _ = tm.planted_clusters(24, 20, 2, markers=6, random_state=0)
    records = (f">{name}\n{''.join(letters)}\n" for name, *letters in table.itertuples())
    (folder / "aligned.fasta").write_text("".join(records))
    return SimpleNamespace(
        counts=folder / "counts.csv",
        new=folder / "new.csv",
        sheet=folder / "samples.csv",
        alignment=folder / "aligned.fasta",
        labels=labels,
        clusters=clusters,
    )
