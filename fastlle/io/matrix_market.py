"""Reading Matrix Market files, alone or in a Cell Ranger directory of version 2 or 3."""

import gzip
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from scipy import io, sparse

from fastlle.errors import InputError
from fastlle.io.cell_ranger import build_cell_data
from fastlle.io.formats import find_matrix_files
from fastlle.io.input_data import InputData, ReadOptions
from fastlle.io.names import choose_key
from fastlle.kernels.csr import validate_csr


def _open_text(path: Path) -> Any:
    return (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8")


def _read_sibling_table(matrix_path: Path, *stems: str) -> list[list[str]] | None:
    """Return the rows of the first STEM.tsv beside the matrix that has the same name prefix."""
    prefix, separator, _ = matrix_path.name.rpartition("matrix.mtx")
    for name in (f"{prefix}{stem}.tsv{suffix}" for stem in stems for suffix in ("", ".gz")):
        if separator and (path := matrix_path.with_name(name)).is_file():
            with _open_text(path) as file:
                return [line.rstrip("\n").split("\t") for line in file if line.strip()]
    return None


def _may_be_cell_ranger(path: Path) -> bool:
    """Whether a matrix without its tables has Cell Ranger's name and type, or its comment."""
    if "matrix.mtx" in path.name and io.mminfo(path)[3:5] == ("coordinate", "integer"):
        return True
    with _open_text(path) as file:
        return "metadata_json" in file.readline() + file.readline()


@contextmanager
def open_matrix_market(path: Path, read_options: ReadOptions) -> Iterator[InputData]:
    if path.is_dir():
        matrices = {file.relative_to(path).as_posix(): file for file in find_matrix_files(path)}
        path = matrices[choose_key(read_options.key, list(matrices), "matrix")]
    try:
        X = io.mmread(path, spmatrix=False)  # given a stream, SciPy aborts on a bad header
    except (ValueError, OverflowError, RuntimeError) as error:
        raise InputError(f"It is not a valid Matrix Market file: {error}") from None
    barcodes = _read_sibling_table(path, "barcodes")
    features = _read_sibling_table(path, "features", "genes")
    if barcodes and features and read_options.transpose is not False:
        has_types = min(map(len, features)) > 2  # version 2 has no column of types
        yield build_cell_data(
            sparse.coo_array(X),
            barcodes=[row[0] for row in barcodes],
            feature_ids=[row[0] for row in features],
            feature_types=[row[2] for row in features] if has_types else None,
            read_options=read_options,
        )
        return
    if read_options.transpose is None and (barcodes or features or _may_be_cell_ranger(path)):
        raise InputError(
            f"It could be Cell Ranger's matrix of {X.shape[0]:,} features by {X.shape[1]:,} cells, "
            "but barcodes.tsv or features.tsv is not beside it. Pass --transpose if its columns "
            "are the samples, or --no-transpose if its rows are."
        )
    yield InputData(X=validate_csr(X, "It") if sparse.issparse(X) else X)
