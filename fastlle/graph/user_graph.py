"""Validating the neighbour graph that a user passes as `neighbors=`."""

from typing import Any

import numpy as np
from scipy import sparse

from fastlle.errors import InputError
from fastlle.kernels.csr import get_csr_arrays, validate_csr
from fastlle.kernels.types import Array


def _parse_sparse_matrix(neighbors: Any, n_samples: int) -> tuple[Array, Array]:
    if neighbors.shape != (n_samples, n_samples):
        raise InputError(
            f"neighbors has shape {neighbors.shape}, but a sparse graph of X's {n_samples} samples "
            f"must have shape {(n_samples, n_samples)}. Build it from the same samples as X."
        )
    matrix = get_csr_arrays(validate_csr(neighbors, "neighbors"))
    return matrix.get_row_indices(), matrix.indices


def _is_search_result(neighbors: Any) -> bool:
    """Whether `neighbors` is a pair of matrices, or UMAP's triple, and not a list of rows."""
    is_short = isinstance(neighbors, tuple | list) and len(neighbors) in (2, 3)
    return is_short and len(getattr(neighbors[0], "shape", ())) == 2


def _select_indices(first: Array, second: Array) -> Array:
    """Return the indices of a search result, with -1 where the distance is not finite."""
    is_integer = [array.dtype.kind in "iu" for array in (first, second)]
    indices, distances = (first, second) if is_integer[0] else (second, first)
    if first.shape != second.shape or not any(is_integer) or distances.dtype.kind != "f":
        raise InputError(
            f"neighbors is a pair of {first.dtype} {first.shape} and {second.dtype} {second.shape}"
            ", but must be integer indices and floating-point distances of one shape, in either "
            "order. Pass the indices alone."
        )
    return np.where(np.isfinite(distances), indices.astype(np.int64), -1)


def _parse_index_array(neighbors: Any, n_samples: int) -> tuple[Array, Array]:
    if _is_search_result(neighbors):
        neighbors = _select_indices(np.asarray(neighbors[0]), np.asarray(neighbors[1]))
    try:
        indices = np.asarray(neighbors)
    except ValueError:
        raise InputError(
            "neighbors has rows of different lengths. Pad the indices with -1, or pass a SciPy "
            "sparse matrix."
        ) from None
    if indices.ndim != 2 or len(indices) != n_samples:
        raise InputError(
            f"neighbors has shape {indices.shape}, but an index array for X's {n_samples} samples "
            f"must have shape ({n_samples}, k). Build it from the same samples as X."
        )
    if indices.dtype.kind not in "iu":
        raise InputError(
            f"neighbors has dtype {indices.dtype}, but must hold integer sample indices. Pass the "
            "indices, not the distances; pass an adjacency matrix as a SciPy sparse matrix."
        )
    if indices.shape[1] == n_samples > 2 and indices.max() <= 1:
        raise InputError(
            "neighbors is square and holds only 0 and 1, but an array must hold sample indices. "
            "Pass an adjacency matrix as a SciPy sparse matrix."
        )
    return np.repeat(np.arange(n_samples), indices.shape[1]), indices.ravel()


def parse_user_edges(neighbors: Any, n_samples: int) -> tuple[Array, Array]:
    """Return the source and target of each edge, without self-loops and the padding -1."""
    parse = _parse_sparse_matrix if sparse.issparse(neighbors) else _parse_index_array
    sources, targets = parse(neighbors, n_samples)
    is_invalid = (targets < -1) | (targets >= n_samples)
    if is_invalid.any():
        edge = is_invalid.argmax()
        raise InputError(
            f"neighbors gives sample {sources[edge]} the neighbour {targets[edge]}, which is out "
            f"of range: indices must be from 0 to {n_samples - 1}, or -1 for padding."
        )
    is_edge = (targets >= 0) & (targets != sources)
    if not is_edge.any():
        raise InputError("neighbors holds no edge between two different samples. Check the graph.")
    return sources[is_edge].astype(np.int64, copy=False), targets[is_edge].astype(np.int32)
