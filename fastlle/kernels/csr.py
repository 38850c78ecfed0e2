"""Sparse matrices in the form that kernels take."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastlle.errors import InputError
from fastlle.kernels.launch import Kernel, jitable
from fastlle.kernels.linalg import dot
from fastlle.kernels.simd import get_pointer, get_row_pointer
from fastlle.kernels.target import FLOAT64_PER_PAGE
from fastlle.kernels.types import Array, Pointer, WorkChunk
from fastlle.runtime.threads import get_thread_count

_COUNT, _SCAN, _SCATTER = range(3)  # the phases of a transpose
_SCAN_CHUNK_SIZE = 8192  # a column costs a few additions, so chunks must be long


class CSRArrays(NamedTuple):
    """A general matrix in compressed sparse row format. `NeighborGraph` is for distances."""

    indptr: Array  # int64
    indices: Array  # int32
    values: Array

    def get_row_indices(self) -> Array:
        """The row of each stored entry."""
        return np.repeat(np.arange(len(self.indptr) - 1, dtype=np.int32), np.diff(self.indptr))

    def to_csr_array(self, n_columns: int | None = None) -> sparse.csr_array:
        """A SciPy matrix that shares `values` and `indices`; square unless `n_columns` is given."""
        n_rows = len(self.indptr) - 1
        indptr = self.indptr.astype(np.int32) if self.indptr[-1] < 2**31 else self.indptr
        return sparse.csr_array((self.values, self.indices, indptr), (n_rows, n_columns or n_rows))


def get_csr_arrays(matrix: Any) -> CSRArrays:
    """The arrays of a SciPy CSR matrix, or of the transpose of a CSC matrix."""
    indptr = matrix.indptr.astype(np.int64, copy=False)
    return CSRArrays(indptr, matrix.indices.astype(np.int32, copy=False), matrix.data)


def get_max_row_nnz(matrix: Any) -> int:
    return int(np.diff(matrix.indptr).max(initial=0))


@Kernel
def _compute_squared_norms(chunk: WorkChunk, X: CSRArrays, out: Array) -> None:
    """out[i] = |X[i]|^2"""
    for i in range(chunk.start, chunk.stop):
        values = get_pointer(X.values, X.indptr[i])
        out[i] = dot(values, values, X.indptr[i + 1] - X.indptr[i])


def compute_squared_norms(matrix: Any) -> Array:
    """The squared Euclidean norm of each row of a float64 CSR matrix."""
    squared_norms = np.empty(matrix.shape[0])
    _compute_squared_norms.launch(matrix.shape[0], get_csr_arrays(matrix), squared_norms)
    return squared_norms


@jitable
def write_row_difference(
    A: CSRArrays, i: int, B: CSRArrays, j: int, columns: Pointer, values: Pointer
) -> int:
    """Write the entries of A[i] - B[j] to `columns` and `values`, and return their count."""
    a = A.indptr[i]
    a_stop = A.indptr[i + 1]
    a_columns = get_pointer(A.indices, 0)
    a_values = get_pointer(A.values, 0)
    b = B.indptr[j]
    b_stop = B.indptr[j + 1]
    b_columns = get_pointer(B.indices, 0)
    b_values = get_pointer(B.values, 0)
    count = 0
    while a < a_stop and b < b_stop:
        # Arithmetic on booleans, because a branch would be mispredicted half of the time.
        use_a = a_columns[a] <= b_columns[b]
        use_b = b_columns[b] <= a_columns[a]
        columns[count] = min(a_columns[a], b_columns[b])
        values[count] = a_values[a] * use_a - b_values[b] * use_b
        a += use_a
        b += use_b
        count += 1
    for entry in range(a, a_stop):
        columns[count] = a_columns[entry]
        values[count] = a_values[entry]
        count += 1
    for entry in range(b, b_stop):
        columns[count] = b_columns[entry]
        values[count] = -b_values[entry]
        count += 1
    return count


@Kernel
def _run_transpose_phase(
    chunk: WorkChunk, phase: int, matrix: CSRArrays, offsets: Array, out: CSRArrays
) -> None:
    """One phase of out = matrix', as a counting sort by column over blocks of rows.

    _COUNT: for each block, offsets[block, j] = its number of entries in column j.
    _SCAN: for each column, replace those counts by their exclusive prefix sum over the blocks.
    _SCATTER: for each block, write its entries of column j from out.indptr[j] + offsets[block, j].
    The phases share one kernel, which is cheaper to compile than three.
    """
    n_blocks = offsets.shape[0]
    n_rows = len(matrix.indptr) - 1
    columns = get_pointer(matrix.indices, 0)
    values = get_pointer(matrix.values, 0)
    if phase == _SCAN:
        for j in range(chunk.start, chunk.stop):
            total = 0
            for block in range(n_blocks):
                count = offsets[block, j]
                offsets[block, j] = total
                total += count
            out.indptr[j + 1] = total
        return
    for block in range(chunk.start, chunk.stop):
        row_start = block * n_rows // n_blocks
        row_stop = (block + 1) * n_rows // n_blocks
        block_offsets = get_row_pointer(offsets, block)
        if phase == _COUNT:
            for j in range(n_rows):
                block_offsets[j] = 0
            for entry in range(matrix.indptr[row_start], matrix.indptr[row_stop]):
                block_offsets[columns[entry]] += 1
            # Fault in the output evenly; in _SCATTER, a few long edges would reach every page.
            for entry in range(matrix.indptr[row_start], matrix.indptr[row_stop], FLOAT64_PER_PAGE):
                out.indices[entry] = 0
                out.values[entry] = 0
            continue
        for i in range(row_start, row_stop):
            for entry in range(matrix.indptr[i], matrix.indptr[i + 1]):
                j = columns[entry]
                target = get_pointer(out.indptr, 0)[j] + block_offsets[j]
                block_offsets[j] += 1
                get_pointer(out.indices, 0)[target] = i
                get_pointer(out.values, 0)[target] = values[entry]


def transpose_csr(matrix: CSRArrays) -> CSRArrays:
    """The transpose of a square matrix, with sorted column indices."""
    n_rows = len(matrix.indptr) - 1
    # Each block has a counter for every column, which should take less memory than the matrix.
    n_blocks = min(get_thread_count(), 1 + 2 * len(matrix.indices) // (n_rows + 1))
    out = CSRArrays(
        indptr=np.zeros(n_rows + 1, np.int64),
        indices=np.empty_like(matrix.indices),
        values=np.empty_like(matrix.values),
    )
    offsets = np.empty((n_blocks, n_rows), np.int32)
    _run_transpose_phase.launch(n_blocks, _COUNT, matrix, offsets, out, chunk_size=1)
    _run_transpose_phase.launch(n_rows, _SCAN, matrix, offsets, out, chunk_size=_SCAN_CHUNK_SIZE)
    np.cumsum(out.indptr, out=out.indptr)
    _run_transpose_phase.launch(n_blocks, _SCATTER, matrix, offsets, out, chunk_size=1)
    return out


def validate_csr(matrix: Any, name: str = "X") -> sparse.csr_array:
    """Convert a sparse matrix to CSR, with the checks that SciPy's conversions omit."""
    try:
        if matrix.ndim != 2:
            raise ValueError(f"ndim={matrix.ndim}, expected 2")
        if matrix.format in ("csr", "csc", "bsr"):
            if (np.diff(matrix.indptr) < 0).any():
                raise ValueError("indptr must not decrease")
            matrix = type(matrix)((matrix.data, matrix.indices, matrix.indptr), matrix.shape)
            matrix.check_format(full_check=True)
        elif matrix.format == "coo":
            matrix = sparse.coo_array((matrix.data, matrix.coords), matrix.shape)
        elif matrix.format == "dia":
            matrix = sparse.dia_array((matrix.data, matrix.offsets), matrix.shape)
        elif matrix.format == "lil":
            row_lengths = list(map(len, matrix.rows))
            if row_lengths != list(map(len, matrix.data)) or len(row_lengths) != matrix.shape[0]:
                raise ValueError("the lists in `rows` and `data` differ in length")
        matrix = sparse.csr_array(matrix)
        matrix.check_format(full_check=True)
    except (ValueError, OverflowError) as error:
        raise InputError(
            f"{name} is not a valid sparse matrix: {error}. Indices count from 0."
        ) from None
    return matrix


def drop_empty_columns(matrix: sparse.csr_array) -> tuple[sparse.csr_array, Array]:
    """The matrix without its empty columns, and the original indices of the remaining ones."""
    columns, indices = np.unique(matrix.indices, return_inverse=True)
    shape = (matrix.shape[0], len(columns))
    return sparse.csr_array((matrix.data, indices, matrix.indptr), shape), columns
