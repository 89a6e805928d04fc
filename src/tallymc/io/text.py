"""From a path to UTF-8 text, whatever the file's compression and encoding."""

import bz2
import gzip
import lzma
import unicodedata
import zlib
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any

import charset_normalizer

from tallymc.errors import InputError

type FilePath = str | PathLike[str]

MAX_BYTES = 2 * 2**30
# What editors and spreadsheets write. A wider choice misreads files that have few accents.
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
OPENERS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh91AY": bz2.open,
    b"\xfd7zXZ": lzma.open,
}


def read_bytes(path: FilePath) -> bytes:
    """The content of a file or pipe, unpacked if it is compressed."""
    try:
        _check_size(path, Path(path).stat().st_size)
        with Path(path).open("rb") as file:
            start = file.peek(8)
            opener = next((OPENERS[magic] for magic in OPENERS if start.startswith(magic)), None)
            content = (opener(file) if opener else file).read(MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        reason = getattr(error, "strerror", None) or "the compressed file is cut off or damaged"
        raise InputError(f"Cannot read {path}: {reason}.") from error
    _check_size(path, len(content))
    return content


def to_utf8(content: bytes, path: FilePath) -> bytes:
    """Text as UTF-8 with no byte-order mark. Parsers take that without a further copy."""
    text = charset_normalizer.from_bytes(
        content, cp_isolation=ENCODINGS, threshold=float("inf"), preemptive_behaviour=False
    ).best()
    if text is None or b"\0" in (utf8 := text.output()):
        raise InputError(f"{path} is not a text file in UTF-8, UTF-16 or Windows-1252.")
    return utf8


def tidy(name: str) -> str:
    """A name without what cannot be seen: spaces around it, and how its accents are composed."""
    if name.isascii():
        return name.strip()
    return unicodedata.normalize("NFC", name).replace("\xa0", " ").strip(" \t\r\n\u200b\ufeff")


def _check_size(path: FilePath, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{path} holds more than the limit of {MAX_BYTES / 2**30:g} GiB.")
