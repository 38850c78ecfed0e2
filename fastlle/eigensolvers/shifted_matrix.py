"""A sparse matrix plus a diagonal, and its product with a block of vectors."""

from typing import Any, NamedTuple

from scipy import sparse

from fastlle.kernels.csr import CSRArrays
from fastlle.kernels.launch import Kernel, allocate_aligned, jitable
from fastlle.kernels.simd import (
    fma,
    get_pointer,
    get_row_pointer,
    load,
    prefetch,
    scale_lanes,
    splat,
    store,
)
from fastlle.kernels.target import LANES
from fastlle.kernels.types import Array, Pointer, WorkChunk

PREFETCH_LINES = 256  # cache lines between a prefetch and its use, which covers memory latency
_FLOAT64_PER_CACHE_LINE = 8


class ShiftedMatrix(NamedTuple):
    """The matrix diag(`diagonal`) + `sign` * `arrays`."""

    arrays: CSRArrays
    sign: float
    diagonal: Array

    def apply(self, block: Array, out: Array | None = None, first_row: int = 0) -> Array:
        """Return the product with `block`, or the rows from `first_row` on that fill `out`.

        `out` must not overlap `block`.
        """
        out = allocate_aligned(*block.shape) if out is None else out
        _multiply_block.launch(len(out), self, block, out, first_row)
        return out

    def to_csr_array(self) -> sparse.csr_array:
        off_diagonal = self.sign * self.arrays.to_csr_array()
        return sparse.csr_array(sparse.diags_array(self.diagonal) + off_diagonal)


@jitable
def _store_product(
    matrix: ShiftedMatrix, row: int, block: Array, out: Pointer, column: int, sums: Any
) -> None:
    """out = diagonal[row] * block[row] + sign * sums, for one SIMD vector of columns."""
    n_lanes = block.shape[1] - column
    x = load(get_row_pointer(block, row), column, n_lanes)
    diagonal_term = scale_lanes(get_pointer(matrix.diagonal, 0)[row], x)
    store(out, column, n_lanes, fma(matrix.sign, sums, diagonal_term))


@Kernel
def _multiply_block(
    chunk: WorkChunk, matrix: ShiftedMatrix, block: Array, out: Array, first_row: int
) -> None:
    """out = matrix[first_row:] @ block, two SIMD vectors of columns at a time."""
    n_columns = block.shape[1]
    indptr = get_pointer(matrix.arrays.indptr, 0)
    indices = get_pointer(matrix.arrays.indices, 0)
    values = get_pointer(matrix.arrays.values, 0)
    last_entry = len(matrix.arrays.indices) - 1
    lookahead = 1 + _FLOAT64_PER_CACHE_LINE * PREFETCH_LINES // max(
        n_columns, _FLOAT64_PER_CACHE_LINE
    )
    for row in range(first_row + chunk.start, first_row + chunk.stop):
        out_row = get_row_pointer(out, row - first_row)
        for low in range(0, n_columns, 2 * LANES):
            high = low + LANES
            low_sums = splat(0.0)
            high_sums = splat(0.0)
            for entry in range(indptr[row], indptr[row + 1]):
                upcoming = get_row_pointer(block, indices[min(entry + lookahead, last_entry)])
                for offset in range(0, 2 * LANES, _FLOAT64_PER_CACHE_LINE):
                    prefetch(upcoming, low + offset)
                x = get_row_pointer(block, indices[entry])
                low_sums = fma(values[entry], load(x, low, n_columns - low), low_sums)
                high_sums = fma(values[entry], load(x, high, n_columns - high), high_sums)
            _store_product(matrix, row, block, out_row, low, low_sums)
            if high < n_columns:
                _store_product(matrix, row, block, out_row, high, high_sums)
