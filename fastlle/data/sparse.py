"""Samples that are the rows of a sparse matrix, under the Euclidean or cosine metric."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from fastlle.data import validation
from fastlle.data.base import Dataset, hash_entry, make_index_range
from fastlle.data.gram import GramBatch, GramBuffer, get_local_gram, get_neighbor_indices
from fastlle.graph.neighbor_graph import NeighborGraph
from fastlle.kernels.csr import (
    CSRArrays,
    compute_squared_norms,
    get_csr_arrays,
    get_max_row_nnz,
    validate_csr,
    write_row_difference,
)
from fastlle.kernels.launch import Kernel, allocate_workspace
from fastlle.kernels.linalg import fill_vector
from fastlle.kernels.selection import sample_evenly
from fastlle.kernels.simd import get_pointer, get_row_pointer
from fastlle.kernels.types import Array, WorkChunk

# Workspaces have an element for each column. With this many more columns than stored entries, the
# empty columns are removed, so that memory depends on the entries alone.
_MAX_EXCESS_COLUMNS = 2**16


class GramWorkspace(NamedTuple):
    """For each thread: one neighbourhood's offsets in CSR format, and one offset as a dense row."""

    indptr: Array
    indices: Array
    values: Array
    dense_offset: Array  # all zeros between uses


@Kernel
def _fill_grams(
    chunk: WorkChunk,
    X: CSRArrays,
    rows: Array,
    centers: CSRArrays,
    center_rows: Array,
    grams: GramBuffer,
    workspace: GramWorkspace,
) -> None:
    """G_i[a, b] = (x_a - c_i) · (x_b - c_i), with the first offset scattered into a dense row."""
    indptr = get_row_pointer(workspace.indptr, chunk.worker)
    columns = get_row_pointer(workspace.indices, chunk.worker)
    values = get_row_pointer(workspace.values, chunk.worker)
    dense_offset = get_row_pointer(workspace.dense_offset, chunk.worker)
    for sample in range(chunk.start, chunk.stop):
        gram, k = get_local_gram(grams, chunk, sample)
        neighbors = get_neighbor_indices(grams, sample)
        fill_vector(gram, 0.0, k * k)
        indptr[0] = 0
        for a in range(k):
            start = indptr[a]
            indptr[a + 1] = start + write_row_difference(
                X,
                rows[neighbors[a]],
                centers,
                center_rows[sample],
                get_pointer(columns, start),
                get_pointer(values, start),
            )
            for entry in range(start, indptr[a + 1]):
                dense_offset[columns[entry]] = values[entry]
            for b in range(a + 1):
                product = 0.0
                for entry in range(indptr[b], indptr[b + 1]):
                    product += values[entry] * dense_offset[columns[entry]]
                gram[a * k + b] = product
                gram[b * k + a] = product
            for entry in range(start, indptr[a + 1]):
                dense_offset[columns[entry]] = 0.0


@Kernel
def _write_edge_distances(
    chunk: WorkChunk, X: CSRArrays, rows: Array, sources: Array, pairs: CSRArrays, workspace: Array
) -> None:
    """pairs.values[e] = |X[rows[sources[e]]] - X[rows[pairs.indices[e]]]|².

    The difference is formed in a dense row, since a merge is limited by the latency of its steps.
    """
    difference = get_row_pointer(workspace, chunk.worker)  # all zeros between edges
    columns = get_pointer(X.indices, 0)
    values = get_pointer(X.values, 0)
    for edge in range(chunk.start, chunk.stop):
        source = get_pointer(X.indptr, rows[sources[edge]])
        target = get_pointer(X.indptr, rows[pairs.indices[edge]])
        for entry in range(source[0], source[1]):
            difference[columns[entry]] = values[entry]
        total = 0.0
        for entry in range(target[0], target[1]):
            total += (difference[columns[entry]] - values[entry]) ** 2
            difference[columns[entry]] = 0.0
        for entry in range(source[0], source[1]):
            total += difference[columns[entry]] ** 2
            difference[columns[entry]] = 0.0
        pairs.values[edge] = total


@Kernel
def _compute_fingerprints(
    chunk: WorkChunk, X: CSRArrays, rows: Array, inverse_grid: float, out: Array
) -> None:
    """out[i] = sum over the stored entries of hash_entry(X[rows[i], f], f)."""
    for sample in range(chunk.start, chunk.stop):
        out[sample] = 0
        for entry in range(X.indptr[rows[sample]], X.indptr[rows[sample] + 1]):
            out[sample] += hash_entry(X.values[entry], X.indices[entry], inverse_grid)


def compute_row_fingerprints(matrix: sparse.csr_array) -> Array:
    return SparseDataset(matrix, make_index_range(matrix.shape[0])).compute_fingerprints()


def validate_sparse_samples(X: Any) -> sparse.csr_array:
    """Return dense or sparse X as a finite float64 CSR copy, with sorted, distinct indices."""
    X = X if sparse.issparse(X) else validation.to_kernel_array(X)
    validation.check_shape(X.shape)
    matrix = validate_csr(X) if sparse.issparse(X) else sparse.csr_array(X)
    matrix = CSRArrays(
        indptr=matrix.indptr.copy(),
        indices=matrix.indices.astype(np.int32),
        values=validation.to_kernel_array(matrix.data).astype(np.float64),
    ).to_csr_array(matrix.shape[1])
    matrix.sum_duplicates()
    is_finite = np.isfinite(matrix.data)
    if not is_finite.all():
        entry = is_finite.argmin()
        row = np.searchsorted(matrix.indptr, entry, "right") - 1
        raise validation.make_nonfinite_error(matrix.data[entry], row, matrix.indices[entry])
    return matrix


def _compress_columns(matrix: sparse.csr_array, columns: Array) -> sparse.csr_array:
    """Return `matrix[:, columns]`, with the norm of each row's other entries as a last column.

    Training samples are zero outside `columns`, so distances and Gram matrices do not change.
    """
    entries = matrix.tocoo()
    positions = np.searchsorted(columns, matrix.indices)
    is_kept = np.append(columns, -1)[positions] == matrix.indices
    n_rows = matrix.shape[0]
    kept = sparse.csr_array(
        (entries.data[is_kept], (entries.row[is_kept], positions[is_kept])), (n_rows, len(columns))
    )
    other_norms = np.sqrt(np.bincount(entries.row[~is_kept], entries.data[~is_kept] ** 2, n_rows))
    return sparse.hstack([kept, sparse.csr_array(other_norms[:, None])], "csr")


@dataclass(frozen=True)
class SparseDataset(Dataset):
    nonempty_columns: Array | None = None  # set if `data` has only these; see `_compress_columns`
    n_input_features: int = 0

    @classmethod
    def from_input(cls, X: Any, metric: str = "euclidean") -> Self:
        matrix = validate_sparse_samples(X)
        stride = max(1, matrix.nnz // validation.N_SCALE_VALUES)
        is_mostly_empty = matrix.shape[1] > matrix.nnz + _MAX_EXCESS_COLUMNS
        return cls(
            data=matrix,
            indices=make_index_range(0),
            metric=metric,
            scale_factor=validation.choose_scale_factor(np.abs(matrix.data[::stride])),
            nonempty_columns=np.unique(matrix.indices) if is_mostly_empty else None,
            n_input_features=matrix.shape[1],
        )._wrap_samples(matrix)

    @property
    def n_features(self) -> int:
        return self.n_input_features or self.data.shape[1]

    def _wrap_samples(self, matrix: sparse.csr_array) -> Self:
        """Return a dataset of the validated `matrix`, which is rescaled in place."""
        matrix.data *= self.scale_factor
        max_magnitude = max(matrix.data.max(initial=0), -matrix.data.min(initial=0))
        validation.check_magnitude(max_magnitude, self.scale_factor)
        if self.metric == "cosine":
            norms = np.sqrt(compute_squared_norms(matrix))
            matrix.data /= np.repeat(np.where(norms > 0, norms, 1), np.diff(matrix.indptr))
        if self.nonempty_columns is not None:
            matrix = _compress_columns(matrix, self.nonempty_columns)
        return self.with_data(matrix)

    def prepare_queries(self, X: Any) -> Self:
        return self._wrap_samples(validate_sparse_samples(X))

    def compute_fingerprints(self, grid: float = 0.0) -> Array:
        fingerprints = np.empty(len(self), np.int64)
        X = get_csr_arrays(self.data)
        _compute_fingerprints.launch(len(self), X, self.indices, grid and 1 / grid, fingerprints)
        return fingerprints

    def compute_rounding_grid(self) -> float:
        magnitudes = abs(self.data.data[sample_evenly(self.data.nnz, validation.N_GRID_SAMPLES)])
        dtype = float if self.source is None else self.source.dtype
        return validation.compute_rounding_grid(magnitudes, dtype)

    def write_edge_distances(self, sources: Array, pairs: NeighborGraph) -> None:
        sources = np.ascontiguousarray(sources, np.int32)
        workspace = allocate_workspace(self.data.shape[1], zeroed=True)
        arguments = get_csr_arrays(self.data), self.indices, sources, pairs.arrays, workspace
        _write_edge_distances.launch_interruptible(len(sources), *arguments, chunk_size=256)

    def iterate_gram_batches(
        self, centers: Dataset, grams: GramBuffer, max_degree: int
    ) -> Iterator[GramBatch]:
        max_nnz = max_degree * (get_max_row_nnz(self.data) + get_max_row_nnz(centers.data))
        workspace = GramWorkspace(
            indptr=allocate_workspace(max_degree + 1, np.int64),
            indices=allocate_workspace(max_nnz, np.int32),
            values=allocate_workspace(max_nnz),
            dense_offset=allocate_workspace(self.data.shape[1], zeroed=True),
        )
        kernel = _fill_grams.bind_arguments(
            get_csr_arrays(self.data),
            self.indices,
            get_csr_arrays(centers.data),
            centers.indices,
            grams,
            workspace,
        )
        yield GramBatch(range(grams.n_samples), kernel)
