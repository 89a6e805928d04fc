"""Finished repeats on disk, each filed under a digest of all that it depends on."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path
from typing import TextIO

from tallymc.errors import InputError
from tallymc.io.outputs import check_writable

_HEADER = '{"format": "tallymc study", "version": 1}\n'


class Checkpoint:
    """Each class's error by (digest, repeat), with a line appended to a file for each."""

    def __init__(self, file: TextIO | None = None) -> None:
        self.errors: dict[tuple[str, int], list[float]] = {}
        self._file = file

    def add(self, digest: str, repeat: int, errors: list[float]) -> None:
        self.errors[digest, repeat] = errors
        if self._file is not None:
            self._file.write(json.dumps([digest, repeat, errors]) + "\n")


@contextmanager
def open_checkpoint(path: str | PathLike[str] | None) -> Iterator[Checkpoint]:
    """What the file holds, to add to; without a path, a checkpoint in memory."""
    if path is None:
        yield Checkpoint()
        return
    path = Path(path)
    check_writable([path], overwrite=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+", buffering=1, encoding="ascii", errors="replace") as file:
        file.seek(0)
        header = file.readline(len(_HEADER))
        if header not in ("", _HEADER):
            raise InputError(f"{path} is not a study's checkpoint. Name a new file for it.")
        checkpoint = Checkpoint(file)
        for line in file:
            # A line that a kill cut short is no JSON, so its repeat is run again.
            with suppress(json.JSONDecodeError):
                digest, repeat, errors = json.loads(line)
                checkpoint.errors[digest, repeat] = errors
        file.write("\n" if header else _HEADER)
        yield checkpoint
