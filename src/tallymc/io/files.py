"""From a path to UTF-8 text, and the limits on what is read."""

import io
import os
import re
import warnings
from pathlib import Path

import charset_normalizer
from xopen import xopen

from tallymc.errors import InputError
from tallymc.io.text import tidy

type FilePath = str | os.PathLike[str]

MAX_BYTES = 2 * 2**30
MAX_CELLS = 500_000_000
MAX_COLUMNS = 2_000_000
WAYS_OUT = "save it as UTF-8, or name its code page (mac_roman, cp1250, cp932, gbk) with encoding=."


def read_bytes(path: FilePath) -> bytes:
    """The content of a file or pipe, unpacked if it is compressed."""
    content = io.BytesIO()
    try:
        _check_bytes(path, Path(path).stat().st_size)
        # Opened without its name, since browsers unpack downloads and leave them called ".gz".
        with (
            os.fdopen(os.open(path, os.O_RDONLY), "rb") as file,
            xopen(file, "rb", threads=0) as unpacked,
        ):
            while content.write(unpacked.read(2**20)):
                _check_bytes(path, content.tell())
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Each decompressor has errors of its own.
        reason = getattr(error, "strerror", None) or "the compressed file is cut off or damaged"
        raise InputError(f"Cannot read {path}: {reason}.") from error
    if not content.tell():
        raise InputError(f"{path} is empty.")
    return content.getvalue()


def to_utf8(content: bytes, path: FilePath, encoding: str | None) -> bytes:
    """Text as UTF-8 with no byte-order mark. `encoding` is its code page if it is not Unicode."""
    # A few names are too little to tell code pages apart by, so only one is offered. Given no
    # text to judge, the library takes the first encoding that fits every byte.
    offered = ["utf_8", "utf_16", encoding or "cp1252"]
    text = charset_normalizer.from_bytes(
        content, steps=1, chunk_size=1, cp_isolation=offered, preemptive_behaviour=False
    ).best()
    if text is None or "\0" in str(text):
        raise InputError(
            f"{path} is not a text file in UTF-8, UTF-16 or {offered[-1]}. "
            f"If it is text, {WAYS_OUT}"
        )
    if encoding is None and text.encoding == "cp1252":
        cells = (found[0] for found in re.finditer(r"[^\t\r\n,;]+", str(text)))
        word = next(word for word in cells if not word.isascii())
        warnings.warn(
            f"{path} is not in UTF-8. Read as cp1252, which Windows uses in the West, it has "
            f"{word[:50]!r}. If that is wrong, {WAYS_OUT}",
            UnicodeWarning,
            stacklevel=2,
        )
    return content if text.encoding == "utf_8" and not text.bom else text.output()


def read_lines(path: FilePath, encoding: str | None) -> list[str]:
    """The lines of a small file that are not blank, tidied."""
    lines = to_utf8(read_bytes(path), path, encoding).decode().splitlines()
    return list(filter(None, map(tidy, lines)))


def check_size(rows: int, columns: int, source: object) -> None:
    """Refuse a table past the limits before any memory is spent on it."""
    if rows * columns > MAX_CELLS or columns > MAX_COLUMNS:
        raise InputError(
            f"{source} has {rows:,} rows and {columns:,} columns, past the limit of "
            f"{MAX_CELLS:,} cells or {MAX_COLUMNS:,} columns. Read a part of it."
        )


def _check_bytes(path: FilePath, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{path} holds more than the limit of {MAX_BYTES / 2**30:g} GiB.")
