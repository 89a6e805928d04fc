"""Writing results: whole or not at all, over an earlier result only on request."""

import errno
import os
import re
import secrets
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from tallymc.errors import InputError
from tallymc.io.files import FilePath

# Text that a spreadsheet would run. A signed number or a sign alone, as in "+" and "-1", is safe.
# Apostrophes before it count too, so that taking one away always restores the name.
FORMULA = re.compile(r"'*(?:(?![-+][\d.]*\Z)\s*[-+=@]|[\t\r])")


class ResultExistsError(InputError, FileExistsError):
    """An earlier result is in the way."""


def check_writable(paths: Sequence[FilePath], *, overwrite: bool) -> None:
    """Refuse now what could not be written after a long fit."""
    for path in map(Path, paths):
        if path.exists() and not path.is_file():
            raise InputError(f"Cannot write {path}: it is a folder or a device, not a file.")
        if path.exists() and not overwrite:
            raise ResultExistsError(f"{path} already exists. To replace it, use overwrite=True.")
        folder = next(parent for parent in path.resolve().parents if parent.exists())
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise InputError(f"Cannot write {path}: {folder} is not a folder open to writing.")


@contextmanager
def staged(paths: Sequence[FilePath], *, overwrite: bool) -> Iterator[list[Path]]:
    """Yield a stand-in for each path in one folder. They take its place once all are written."""
    check_writable(paths, overwrite=overwrite)
    targets = [Path(path).resolve() for path in paths]
    # On the same disk, so that the last step is a rename; and no new folder is left by a failure.
    nearest = next(parent for parent in targets[0].parents if parent.exists())
    folder = unused_name(nearest, ".tallymc-")
    drafts = [folder / f"{i}-{target.name}" for i, target in enumerate(targets)]
    try:
        folder.mkdir()
        for draft, target in zip(drafts, targets, strict=True):
            if target.exists():  # The successor of a private file is never open to others.
                draft.touch(target.stat().st_mode & 0o777 | 0o600)
        yield drafts
        check_writable(paths, overwrite=overwrite)
        for draft, target in zip(drafts, targets, strict=True):
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, draft)
        targets[0].parent.mkdir(parents=True, exist_ok=True)
        for draft, target in zip(drafts, targets, strict=True):
            draft.replace(target)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            error.filename = str(paths[0] if len(paths) == 1 else Path(paths[0]).parent)
        raise
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def unused_name(parent: Path, prefix: str) -> Path:
    """A path for a new folder. `tempfile` makes private ones, whose files on Windows stay so."""
    return parent / f"{prefix}{secrets.token_hex(4)}"


def write_files(contents: Mapping[Path, bytes], *, overwrite: bool) -> None:
    """Write files in one folder, all or none."""
    with staged(list(contents), overwrite=overwrite) as drafts:
        for draft, content in zip(drafts, contents.values(), strict=True):
            draft.write_bytes(content)


def as_csv(table: pd.DataFrame) -> bytes:
    """A table without its index, with an apostrophe before text that looks like a formula."""
    guarded = table.rename(columns=_guard)
    for name, column in guarded.items():
        if not pd.api.types.is_numeric_dtype(column):
            guarded[name] = column.astype(object).map(_guard)
    return guarded.to_csv(index=False, lineterminator="\n").encode()


def unguard(name: str) -> str:
    """A name as it was before `as_csv` wrote it."""
    return name[1:] if name.startswith("'") and FORMULA.match(name[1:]) else name


def _guard(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell
