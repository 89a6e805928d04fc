"""From a path to UTF-8 text, and the rules for the names in it."""

import bz2
import gzip
import io
import lzma
import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import charset_normalizer

from tallymc.errors import InputError, name_some

type FilePath = str | PathLike[str]

MAX_BYTES = 2 * 2**30
# What editors and spreadsheets write. A wider choice misreads files that have few accents.
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
OPENERS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh91AY": bz2.open,
    b"\xfd7zXZ": lzma.open,
}


def read_bytes(path: FilePath, most: int = MAX_BYTES + 1) -> bytes:
    """The content of a file or pipe, or its start, unpacked if it is compressed."""
    try:
        _check_size(path, Path(path).stat().st_size)
        with Path(path).open("rb") as file:
            start = file.peek(8)
            opener = next((OPENERS[magic] for magic in OPENERS if start.startswith(magic)), None)
            unpacked = opener(file) if opener else file
            content = io.BytesIO()
            while content.write(unpacked.read(min(2**24, most - content.tell()))):
                _check_size(path, content.tell())
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        reason = getattr(error, "strerror", None) or "the compressed file is cut off or damaged"
        raise InputError(f"Cannot read {path}: {reason}.") from error
    if not content.tell():
        raise InputError(f"{path} is empty.")
    return content.getvalue()


def to_utf8(content: bytes, path: FilePath) -> bytes:
    """Text as UTF-8 with no byte-order mark. Parsers take that without a further copy."""
    # With next to no text to judge by, the first encoding that fits every byte wins. Judging by
    # how the text reads would turn a short "xAé" in UTF-8 into "xAÃ©".
    text = charset_normalizer.from_bytes(
        content, steps=1, chunk_size=1, cp_isolation=ENCODINGS, preemptive_behaviour=False
    ).best()
    if text is None or "\0" in str(text):
        raise InputError(f"{path} is not a text file in UTF-8, UTF-16 or Windows-1252.")
    return content if text.encoding == "utf_8" and not text.bom else text.output()


def read_lines(path: FilePath) -> list[str]:
    """The lines of a small file that are not blank, tidied."""
    lines = to_utf8(read_bytes(path), path).decode().splitlines()
    return list(filter(None, map(tidy, lines)))


def tidy(name: str) -> str:
    """A name without what cannot be seen: stray spaces, and how its accents are composed."""
    if name.isascii() and name.isprintable():
        return name.strip()
    visible = re.sub("[\u200b\ufeff]", "", unicodedata.normalize("NFC", name))
    return re.sub(r"[\xa0\t\r\n]+", " ", visible).strip()


def keyword(heading: str) -> str:
    """A heading as the readers look it up: "Sample ID" and "sample_id" give "sampleid"."""
    return re.sub(r"[\W_]+", "", heading.casefold())


def listed(names: Iterable[object]) -> list[str]:
    """Names as a list. One name alone is not taken apart into letters."""
    return [names] if isinstance(names, str) else [str(name) for name in names]


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def check_choice(option: str, value: object, choices: Sequence[object]) -> None:
    if value not in choices:
        raise InputError(f"{option} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def check_unique(names: Iterable[object], what: str, source: object, advice: str = "") -> None:
    """Refuse names that occur twice, and list them."""
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise InputError(f"{source} has duplicate {what} names: {name_some(repeated)}.{advice}")


def _check_size(path: FilePath, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{path} holds more than the limit of {MAX_BYTES / 2**30:g} GiB.")
