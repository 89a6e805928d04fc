"""From a path to UTF-8 text, and the limits on what is read."""

import io
import os
import warnings
from dataclasses import dataclass
from pathlib import Path

import charset_normalizer
from xopen import xopen

from tallymc.errors import LIBRARY_FAULTS, InputError
from tallymc.io.text import tidy

type FilePath = str | os.PathLike[str]

MAX_BYTES = 2 * 2**30
MAX_CELLS = 500_000_000
MAX_COLUMNS = 2_000_000
NAME_ENCODING = "Name another code page (mac_roman, cp1250, cp932, gbk) with encoding=."
HDF5_START = b"\x89HDF\r\n\x1a\n"
# How the binary files of this field begin, once unpacked.
NOT_TEXT = {
    HDF5_START: "HDF5, of which only AnnData's and Cell Ranger's counts are read",
    b"BCF\x02": "BCF. Convert it to VCF with `bcftools view`",
    b"l\x1b\x01": "PLINK's .bed. Convert it with `plink --recode vcf`",
    b"BAM\x01": "BAM. Count its reads first",
    b"X\n\0\0\0": "an R object (RDS). Export it with write.csv",
    b"RDX2\n": "an R workspace. Export the table with write.csv",
    b"RDX3\n": "an R workspace. Export the table with write.csv",
    b"PAR1\x15": "Parquet. Read it with pandas, and pass the table",
}


@dataclass(frozen=True)
class Loaded(os.PathLike[str]):
    """A path with its content, so that a file can be looked into and then read at no new cost."""

    path: FilePath
    content: bytes

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    __str__ = __fspath__


def read_bytes(path: FilePath) -> bytes:
    """The content of a file or pipe, unpacked if it is compressed."""
    if isinstance(path, Loaded):
        return path.content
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
    except (InputError, *LIBRARY_FAULTS):
        raise
    except Exception as error:  # Each decompressor has errors of its own.
        reason = getattr(error, "strerror", None) or "the compressed file is cut off or damaged"
        raise InputError(f"Cannot read {path}: {reason}.") from error
    if not content.tell():
        raise InputError(f"{path} is empty.")
    return content.getvalue()


def to_utf8(content: bytes, path: FilePath, encoding: str | None) -> bytes:
    """Text as UTF-8 with no byte-order mark. `encoding` is its code page if it is not Unicode."""
    for start, kind in NOT_TEXT.items():
        if content.startswith(start):
            raise InputError(f"{path} is not a text file but {kind}.")
    # A few names are too little to tell code pages apart by, so the library is offered only one.
    offered = ["utf_8", "utf_16", encoding or "cp1252"]
    text = charset_normalizer.from_bytes(
        content, steps=1, chunk_size=1, cp_isolation=offered, preemptive_behaviour=False
    ).best()
    if text is not None and "\0" in str(text):
        raise InputError(f"{path} is not a text file, or is damaged: it holds a NUL character.")
    if text is None:
        raise InputError(f"{path} is not a text file in {' or '.join(offered)}. {NAME_ENCODING}")
    if encoding is None and text.encoding == "cp1252":
        message = f"{path} is not in UTF-8, so check its accents: it was read as cp1252."
        warnings.warn(f"{message} {NAME_ENCODING}", UnicodeWarning, stacklevel=2)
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
