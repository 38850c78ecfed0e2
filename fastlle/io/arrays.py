"""Reading arrays: NumPy, SciPy sparse, Matrix Market, MATLAB, HDF5 and AnnData files."""

import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import io, sparse
from scipy.spatial.distance import squareform

from fastlle.data.validation import check_shape
from fastlle.errors import InputError
from fastlle.io.formats import get_input_format
from fastlle.io.hdf5 import open_anndata, open_hdf5
from fastlle.io.input_data import VALUES_PER_BATCH, InputData, ReadOptions
from fastlle.io.matrix_market import open_matrix_market
from fastlle.io.names import choose_key, find_columns, make_position_names
from fastlle.kernels.csr import validate_csr

_MIN_BATCH_SIZE = 1024  # samples; amortizes the fixed cost of a neighbor search


class _MappedArray:
    """A .npy file that is mapped again for each slice, so that earlier pages are released."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self.shape = self[...].shape
        except ValueError as error:
            raise InputError(f"It is truncated, or not a numeric .npy array ({error}).") from None

    def __getitem__(self, rows: Any) -> Any:
        return np.lib.format.open_memmap(self._path, "r")[rows]


@contextmanager
def _open_npy(path: Path, read_options: ReadOptions) -> Iterator[InputData]:
    yield InputData(X=_MappedArray(path))


@contextmanager
def _open_npz(path: Path, read_options: ReadOptions) -> Iterator[InputData]:
    if not zipfile.is_zipfile(path):
        raise InputError("It is truncated, or not an .npz archive.")
    with np.load(path) as arrays:
        if "format" in arrays and "shape" in arrays:
            yield InputData(X=validate_csr(sparse.load_npz(path), "It"))
        else:
            yield InputData(X=arrays[choose_key(read_options.key, list(arrays))])


def _load_matlab_matrices(path: Path, names: list[str] | None) -> dict[str, Any]:
    """Return the numeric matrices among the variables `names`, or among all variables."""
    try:
        # Not `whosmat`, which fails if the file has a variable of class string.
        variables = io.loadmat(path, variable_names=names, spmatrix=False)
    except NotImplementedError:
        raise InputError("It is a MATLAB 7.3 file. Save it with save(..., '-v7').") from None
    except (io.matlab.MatReadError, IndexError) as error:
        raise InputError(f"It is not a valid MATLAB file ({error}).") from None
    return {
        name: value
        for name, value in variables.items()
        if getattr(value, "ndim", 0) == 2 and min(value.shape) > 1 and value.dtype.kind in "biufc"
    }


@contextmanager
def _open_matlab(path: Path, read_options: ReadOptions) -> Iterator[InputData]:
    matrices = _load_matlab_matrices(path, [read_options.key or "X"])
    matrices = matrices or _load_matlab_matrices(path, None)
    key = choose_key(read_options.key, list(matrices))
    X = matrices[key]
    yield InputData(X=validate_csr(X, key) if sparse.issparse(X) else X)


_OPENERS: dict[str, Callable[[Path, ReadOptions], AbstractContextManager[InputData]]] = {
    "npy": _open_npy,
    "npz": _open_npz,
    "matrix_market": open_matrix_market,
    "matlab": _open_matlab,
    "hdf5": open_hdf5,
    "anndata": open_anndata,
}


def open_array(path: Path, read_options: ReadOptions) -> AbstractContextManager[InputData]:
    """Open an array, whose `X` has a shape and may read its rows only when it is sliced."""
    file_format = get_input_format(path)
    if file_format != "anndata" and read_options.passthrough_names:
        raise InputError(
            "An array has no columns for --id-column, --label-column or --keep. Leave out that "
            "flag, or use a table."
        )
    return _OPENERS[file_format](path, read_options)


def _transpose(data: InputData, path: Path) -> InputData:
    if not data.passthrough:
        X = data.X[:]
        return InputData(X=validate_csr(X.T) if sparse.issparse(X) else X.T, key=data.key)
    if get_input_format(path) == "matrix_market":
        return data  # Cell Ranger's file does have a column for each sample, and was read so
    raise InputError("Its rows are the samples already. Leave out --transpose.")


def _select_features(data: InputData, read_options: ReadOptions) -> list[int] | None:
    """Return the indices of the selected features, or None for all, and record their names."""
    if not (
        read_options.columns
        or read_options.exclude
        or (read_options.model_features and data.feature_names)
    ):
        return None
    names = data.feature_names or make_position_names(data.X.shape[1])
    read_options = read_options.split_comma_lists(names)
    excluded = set(find_columns(read_options.exclude or [], names))
    indices = read_options.find_features(names, match_model=bool(data.feature_names))
    if indices is None:
        indices = [index for index in range(len(names)) if index not in excluded]
    if data.feature_names:
        data.feature_names = [names[index] for index in indices]
    else:
        data.column_positions = [names[index] for index in indices]
    return None if indices == list(range(len(names))) else indices


def read_array(path: Path, read_options: ReadOptions, stream: bool) -> Iterator[InputData]:
    with open_array(path, read_options) as data:
        if read_options.allow_condensed and len(data.X.shape) == 1:
            data.X = squareform(data.X[:])
        check_shape(data.X.shape)
        if read_options.transpose:
            data = _transpose(data, path)
        n_samples, n_features = data.X.shape
        feature_indices = _select_features(data, read_options)
        batch_size = max(_MIN_BATCH_SIZE, VALUES_PER_BATCH // n_features) if stream else n_samples
        for start in range(0, n_samples, batch_size):
            rows = slice(start, start + batch_size)
            X = data.X[rows]
            if sparse.issparse(X):
                X = validate_csr(X, "It")
            yield replace(
                data,
                X=X if feature_indices is None else X[:, feature_indices],
                passthrough={name: column[rows] for name, column in data.passthrough.items()},
            )
