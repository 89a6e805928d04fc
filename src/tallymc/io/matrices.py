"""Counts that come as matrices: AnnData, Cell Ranger and Matrix Market files, and arrays."""

import csv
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
# The lists of genes and of samples, as Cell Ranger, HTSeq and Expression Atlas call them.
GENE_LIST = re.compile(r"(?i)(.*?)((features|genes)\.(tsv|txt|csv)|\.mtx_rows)(\.gz)?")
SAMPLE_LIST = re.compile(r"(?i)(.*?)((barcodes|samples)\.(tsv|txt|csv)|\.mtx_cols)(\.gz)?")
LIST_HEADING = re.compile(r"(?i)x|(gene|feature|sample|barcode|cell)?s?_?(id|name)?")
GENES = "Gene Expression"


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
    except OSError as error:
        raise InputError(f"{path} is missing, damaged or not an AnnData file.") from error
    except Exception as error:  # What a foreign or newer file raises is not documented.
        raise InputError(f"anndata cannot read {path} ({error!r}). Is it too old?") from error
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
    values, notes = _only_genes(values, owner.var.get("feature_types", ()))
    return values, [f"Read the AnnData matrix {layer!r}.", *notes]


def _only_genes(values: pd.DataFrame, kinds: Sequence[str]) -> tuple[pd.DataFrame, list[str]]:
    """Leave out the antibodies, guides and peaks that Cell Ranger lists among the genes."""
    is_gene = np.array([kind == GENES for kind in kinds], bool)
    if is_gene.all() or not is_gene.any():
        return values, []
    others = name_some(dict.fromkeys(kind for kind in kinds if kind != GENES))
    note = f"Set aside features of the kind {others}: {name_some(values.columns[~is_gene])}."
    return values.loc[:, is_gene], [note]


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


def read_cell_ranger(path: Path) -> tuple[pd.DataFrame, list[str]]:
    """(barcode, gene) values of Cell Ranger's HDF5 file, in its present layout or its first."""
    import h5py
    from scipy.sparse import csr_array

    try:
        with h5py.File(path) as file:
            (group,) = [file["matrix"]] if "matrix" in file else file.values()
            genes = group["features/id" if "features" in group else "genes"].asstr("utf-8")[:]
            barcodes = group["barcodes"].asstr("utf-8")[:]
            check_size(len(barcodes), len(genes), path)
            parts = tuple(group[name][:] for name in ("data", "indices", "indptr"))
            matrix = csr_array(parts, (len(barcodes), len(genes)))
            matrix.check_format()
            kinds = group.get("features/feature_type")
            kinds = () if kinds is None else kinds.asstr()[:]
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path} is missing, damaged or not an HDF5 file.") from error
    except (KeyError, ValueError) as error:
        raise InputError(
            f"{path} is HDF5, but not Cell Ranger's matrix of one genome. From kallisto, read "
            "abundance.tsv; an AnnData file must be named .h5ad."
        ) from error
    return _only_genes(from_matrix(matrix, barcodes, genes, path), kinds)


def read_matrix_market(path: Path, encoding: str | None) -> tuple[pd.DataFrame, list[str]]:
    """(gene, sample) values of a .mtx file, named by the lists of genes and samples beside it."""
    from scipy.io import mminfo, mmread

    content = read_bytes(path)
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
    gene_list = _list_beside(path, GENE_LIST, "features.tsv")
    sample_list = _list_beside(path, SAMPLE_LIST, "barcodes.tsv")
    genes, samples = (_read_list(file, matrix.shape, encoding) for file in (gene_list, sample_list))
    # HTSeq and bustools put the samples in rows, which in a square matrix only the names show.
    turned = re.search(r"cells_x_|_samples\.tsv", sample_list.name)
    if matrix.shape != (len(samples), len(genes)) or (height == width and not turned):
        matrix = matrix.T
    values = from_matrix(matrix, [row[0] for row in samples], [row[0] for row in genes], path)
    values, notes = _only_genes(values, [row[2] if len(row) > 2 else GENES for row in genes])
    return values.T, notes


def _list_beside(path: Path, kind: re.Pattern[str], usual_name: str) -> Path:
    """The list that is named after the matrix, or else the only one that is no other matrix's."""

    def by_prefix(pattern: re.Pattern[str]) -> dict[str, Path]:
        found = ((pattern.fullmatch(file.name), file) for file in sorted(path.parent.iterdir()))
        return {m[1].rstrip("._-"): file for m, file in found if m and file.name[0] != "."}

    lists, own = by_prefix(kind), MATRIX_MARKET.sub(r"\1", path.name).rstrip("._-")
    if own in lists:
        return lists[own]
    shared = [lists[prefix] for prefix in lists.keys() - by_prefix(MATRIX_MARKET).keys()]
    if len(shared) != 1:
        name = f"{own}_{usual_name}" if own else usual_name
        raise InputError(f"{path} needs one list of names beside it, such as {name}.")
    return shared[0]


def _read_list(path: Path, shape: tuple[int, int], encoding: str | None) -> list[list[str]]:
    lines = to_utf8(read_bytes(path), path, encoding).decode().splitlines()
    delimiter = "," if ".csv" in path.suffixes else "\t"
    rows = list(csv.reader(filter(str.strip, lines), delimiter=delimiter))
    return rows[1:] if len(rows) - 1 in shape and LIST_HEADING.fullmatch(rows[0][0]) else rows
