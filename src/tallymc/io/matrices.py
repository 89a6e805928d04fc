"""Counts that come as matrices: AnnData, Matrix Market files, and sparse or dense arrays."""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tallymc.errors import InputError, name_some
from tallymc.io.files import FilePath, check_size, read_bytes, to_utf8
from tallymc.io.text import tidy

MATRIX_MARKET = re.compile(r"(?i)(.*?)(matrix)?\.mtx(\.gz)?")
# The files that name the rows and the columns, as Cell Ranger and Expression Atlas call them.
ROW_FILES = ("features.", "genes.", ".mtx_rows")
COLUMN_FILES = ("barcodes.", "samples.", ".mtx_cols")


def is_anndata_file(path: FilePath) -> bool:
    return Path(path).suffix.lower() == ".h5ad"


def is_anndata(data: object) -> bool:
    return hasattr(data, "obs_names") and hasattr(data, "layers")


@contextmanager
def open_anndata(path: FilePath) -> Iterator[Any]:
    """An .h5ad file, with its main matrix left on disk."""
    try:
        import anndata
    except ImportError as error:
        raise InputError(f"To read {path}, install tallymc[anndata].") from error
    try:
        data = anndata.read_h5ad(path, backed="r")
    except Exception as error:  # What a foreign or damaged file raises is not documented.
        raise InputError(f"{path} is missing, damaged or not an AnnData file.") from error
    try:
        yield data
    finally:
        data.file.close()


def from_anndata(data: Any, layer: str | None, source: object) -> tuple[pd.DataFrame, list[str]]:
    """(sample, gene) values of the named layer, or else of the one that holds raw counts."""
    matrices = {"X": data} | dict.fromkeys(filter(None, data.layers), data)
    if data.raw is not None:
        matrices.setdefault("raw", data.raw)
    if layer is None:
        layer = "counts" if "counts" in matrices else "X"
        # Scanpy normalises X in place, and users keep the counts in `raw`.
        if layer == "X" and data.raw is not None and not _is_whole(data.X):
            layer = "raw" if _is_whole(data.raw.X) else "X"
    if layer not in matrices:
        raise InputError(f"{source} has no layer {layer!r}; it has {name_some(matrices, 20)}.")
    owner = matrices[layer]
    matrix = owner.X if layer in ("X", "raw") else data.layers[layer]
    if matrix is None:
        raise InputError(f"{source} has no X. Choose from {name_some(matrices, 20)} with layer=.")
    values = from_matrix(matrix, data.obs_names, owner.var_names, source)
    return values, [f"Read the AnnData matrix {layer!r}."]


def _is_whole(matrix: Any) -> bool:
    """Whether the first rows of a matrix hold only counts."""
    if matrix is None:
        return False
    head = matrix[:10]
    values = head.data if hasattr(head, "toarray") else np.asarray(head)
    return bool((values == np.abs(np.rint(values))).all())


def from_matrix(
    matrix: Any, rows: Sequence[object], columns: Sequence[object], source: object
) -> pd.DataFrame:
    """A sparse or dense matrix as a table with these names."""
    if matrix.shape != (len(rows), len(columns)):
        raise InputError(
            f"{source} has the shape {matrix.shape}, but there are names for "
            f"{len(rows):,} rows and {len(columns):,} columns."
        )
    check_size(len(rows), len(columns), source)
    matrix = matrix.to_memory() if hasattr(matrix, "to_memory") else matrix
    dense = matrix.toarray() if hasattr(matrix, "toarray") else np.array(matrix)
    if dense.dtype.kind not in "iuf" or not dense.size:
        raise InputError(f"{source} must hold numbers, and nothing else.")
    index, header = ([tidy(str(name)) for name in names] for names in (rows, columns))
    return pd.DataFrame(dense, index, header, copy=False)


def read_matrix_market(path: Path, encoding: str | None) -> pd.DataFrame:
    """A .mtx file as it is laid out, named by the lists of genes and samples beside it."""
    from scipy.io import mminfo, mmread

    content = read_bytes(path)
    rows, columns = (_names_beside(path, kinds, encoding) for kinds in (ROW_FILES, COLUMN_FILES))
    try:
        height, width, entries, *_ = mminfo(io.BytesIO(content))
        check_size(height, width, path)
        if entries > len(content):
            raise ValueError("it has fewer entries than it announces")
        matrix = mmread(io.BytesIO(content + b"\n"), spmatrix=False)
    except InputError:
        raise
    except (ValueError, OverflowError) as error:
        raise InputError(f"{path} is not a sound Matrix Market file: {error}") from error
    if matrix.shape != (len(rows), len(columns)) and matrix.shape == (len(columns), len(rows)):
        matrix = matrix.T
    return from_matrix(matrix, rows, columns, path)


def _names_beside(path: Path, kinds: tuple[str, ...], encoding: str | None) -> list[str]:
    prefix = MATRIX_MARKET.sub(r"\1", path.name)
    starts = tuple(prefix + joint + kind for kind in kinds for joint in ("", ".", "_"))
    beside = sorted(other for other in path.parent.iterdir() if other.name.startswith(starts))
    beside += [other for kind in kinds for other in sorted(path.parent.glob(f"{kind}t*"))]
    if not beside:
        raise InputError(f"{path} needs a list of names beside it, such as {kinds[0]}tsv.")
    lines = to_utf8(read_bytes(beside[0]), beside[0], encoding).decode().splitlines()
    return [line.partition("\t")[0] for line in lines if line.strip()]
