"""The local linear map from input to output, as each feature's share of its squared entries.

For sample i, let the rows of A be the offsets to its neighbors in the input, and those of B the
offsets in the embedding. Ridge regression gives the Jacobian J = B'(G + ridge * I)^-1 A, where
G = A A' is the Gram matrix. Feature f's share of axis a is J[a, f]² / |J[a]|².
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from fastlle.alignment.gram_loop import apply_to_grams
from fastlle.alignment.spectrum import compute_trace
from fastlle.data import Dataset, SparseDataset
from fastlle.data.gram import GramBuffer, get_local_gram
from fastlle.data.scaled_matrix import ScaledMatrix, as_scaled_matrix, get_scaled_row
from fastlle.graph.neighbor_graph import NeighborGraph
from fastlle.kernels.csr import CSRArrays
from fastlle.kernels.launch import Kernel
from fastlle.kernels.linalg import dot, factor_cholesky, fill_vector, solve_cholesky
from fastlle.kernels.simd import get_pointer, get_row_pointer
from fastlle.kernels.types import Array, WorkChunk

# Relative to G's mean eigenvalue. It damps the directions of curvature and noise, which are weaker,
# and shrinks the tangent directions by a few percent.
_RIDGE = 0.1
_VALUES_PER_BATCH = 2**20  # 8 MB of Jacobians, however many samples there are
_CHUNK_SIZE = 32  # short, since a batch of wide samples has few of them


@Kernel
def _solve_dual_coefficients(
    chunk: WorkChunk, grams: GramBuffer, max_rank: int, workspace: Array, offsets: Array
) -> None:
    """Overwrite each sample's b in each row of `offsets` with tr(G) (G + ridge * I)^-1 b."""
    for sample in range(chunk.start, chunk.stop):
        gram, k = get_local_gram(grams, chunk, sample)
        scale = 1 / max(compute_trace(gram, k), 1e-300)  # shares do not depend on the unit
        for entry in range(k * k):
            gram[entry] *= scale
        factor_cholesky(gram, k, _RIDGE / k)
        for axis in range(len(offsets)):
            b = get_pointer(get_row_pointer(offsets, axis), grams.indptr[sample])
            solve_cholesky(gram, k, b)


@Kernel
def _compute_dense_shares(
    chunk: WorkChunk,
    X: ScaledMatrix,
    center_rows: Array,
    edges: CSRArrays,
    coefficients: Array,
    out: Array,
) -> None:
    """J[a] = sum over edges e of coefficients[a, e] (x_e - x); write J[a]² / |J[a]|²."""
    n_features = X.values.shape[1]
    for sample in range(chunk.start, chunk.stop):
        center, center_scale = get_scaled_row(X, center_rows[sample])
        for axis in range(len(coefficients)):
            gradient = get_pointer(get_row_pointer(out, sample), axis * n_features)
            fill_vector(gradient, 0.0, n_features)
            for edge in range(edges.indptr[sample], edges.indptr[sample + 1]):
                neighbor, scale = get_scaled_row(X, edges.indices[edge])
                coefficient = coefficients[axis, edge]
                for f in range(n_features):
                    offset = np.float64(neighbor[f]) * scale - np.float64(center[f]) * center_scale
                    gradient[f] += coefficient * offset
            inverse_square = 1 / max(dot(gradient, gradient, n_features), 1e-300)
            for f in range(n_features):
                gradient[f] *= gradient[f] * inverse_square


def _compute_sparse_shares(
    X: sparse.csr_array, center_rows: Array, edges: CSRArrays, coefficients: Array
) -> sparse.csr_array:
    """The same as `_compute_dense_shares`, with products of sparse matrices."""
    offsets = X[edges.indices] - X[center_rows[edges.get_row_indices()]]
    edge_indices = np.arange(len(edges.indices), dtype=np.int32)
    axis_shares = []
    for values in coefficients:
        gradients = (
            CSRArrays(edges.indptr, edge_indices, values).to_csr_array(len(values)) @ offsets
        )
        gradients.data **= 2
        gradients.data /= np.repeat(gradients.sum(axis=1) + 1e-300, np.diff(gradients.indptr))
        axis_shares.append(gradients)
    return sparse.hstack(axis_shares, format="csr")


def iterate_feature_shares(
    dataset: Dataset, graph: NeighborGraph, Y: Array
) -> Iterator[tuple[slice, Any]]:
    """Yield batches of samples, and their shares in shape (batch size, d * dataset.data.shape[1]).

    `dataset` is dense or sparse, and the shares are too. `graph` and `Y` have its samples.
    """
    d = Y.shape[1]
    is_sparse = isinstance(dataset, SparseDataset)
    mean_degree = 1 + len(graph.indices) // len(graph)
    width = dataset.data.shape[1]
    if is_sparse:
        width = 2 * mean_degree * (1 + dataset.data.nnz // dataset.data.shape[0])
    batch_size = 1 + _VALUES_PER_BATCH // (d * (width + mean_degree))
    for start in range(0, len(graph), batch_size):
        batch = slice(start, min(start + batch_size, len(graph)))
        samples = np.arange(batch.start, batch.stop)
        neighborhoods = graph.take(samples)
        centers = dataset.take(samples)
        offsets = Y[neighborhoods.indices] - np.repeat(Y[batch], neighborhoods.degrees, axis=0)
        coefficients = np.ascontiguousarray(offsets.T)
        apply_to_grams(
            _solve_dual_coefficients, dataset, neighborhoods, coefficients, centers=centers
        )
        edges = neighborhoods.arrays._replace(indices=dataset.indices[neighborhoods.indices])
        if is_sparse:
            yield batch, _compute_sparse_shares(dataset.data, centers.indices, edges, coefficients)
            continue
        shares = np.empty((len(samples), d * width))
        X = as_scaled_matrix(dataset.data)
        _compute_dense_shares.launch(
            len(samples), X, centers.indices, edges, coefficients, shares, chunk_size=_CHUNK_SIZE
        )
        yield batch, shares
