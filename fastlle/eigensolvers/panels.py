"""Single-precision sparse products, for the polynomial preconditioners.

Gathering the rows of neighbors takes nearly all the time. So a block is processed in float32
panels, each row of which is one cache line.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastlle.eigensolvers import multivector
from fastlle.eigensolvers.shifted_matrix import PREFETCH_LINES, ShiftedMatrix
from fastlle.kernels.csr import CSRArrays
from fastlle.kernels.launch import Kernel, allocate_aligned
from fastlle.kernels.simd import (
    fma,
    get_pointer,
    get_row_pointer,
    load_cache_line,
    prefetch,
    scale_lanes,
    store_cache_line,
)
from fastlle.kernels.target import FLOAT32_PER_CACHE_LINE
from fastlle.kernels.types import Array, WorkChunk

PANEL_WIDTH = FLOAT32_PER_CACHE_LINE


class Float32Matrix(NamedTuple):
    """The matrix diag(`diagonal`) + `arrays`."""

    arrays: CSRArrays
    diagonal: Array


def allocate_panels(n_panels: int, n: int) -> Array:
    return allocate_aligned(n_panels, n, PANEL_WIDTH, dtype=np.float32, zeroed=True)


@Kernel
def _multiply_panel(
    chunk: WorkChunk,
    matrix: Float32Matrix,
    x: Array,
    factors: Array,
    terms: tuple[Array, Array],
    out: Array,
) -> None:
    """out = f₀ matrix x + f₁ terms[0] + f₂ terms[1] + f₃ out, for f = `factors`."""
    indptr = get_pointer(matrix.arrays.indptr, 0)
    indices = get_pointer(matrix.arrays.indices, 0)
    values = get_pointer(matrix.arrays.values, 0)
    x_start = get_pointer(x, 0)
    f0 = factors[0]
    f1 = factors[1]
    f2 = factors[2]
    f3 = factors[3]
    n_later_entries = len(matrix.arrays.indices) - matrix.arrays.indptr[chunk.stop]
    upcoming = get_pointer(indices, min(PREFETCH_LINES, n_later_entries))
    for i in range(chunk.start, chunk.stop):
        diagonal = get_pointer(matrix.diagonal, 0)[i]
        sums = scale_lanes(diagonal, load_cache_line(get_row_pointer(x, i)))
        for entry in range(indptr[i], indptr[i + 1]):
            prefetch(x_start, PANEL_WIDTH * upcoming[entry])
            neighbor_row = load_cache_line(get_pointer(x_start, PANEL_WIDTH * indices[entry]))
            sums = fma(values[entry], neighbor_row, sums)
        sums = scale_lanes(f0, sums)
        if f1:
            sums = fma(f1, load_cache_line(get_row_pointer(terms[0], i)), sums)
            sums = fma(f3, load_cache_line(get_row_pointer(out, i)), sums)
        if f2:
            sums = fma(f2, load_cache_line(get_row_pointer(terms[1], i)), sums)
        store_cache_line(get_row_pointer(out, i), sums)


def multiply_panel(
    matrix: Float32Matrix, x: Array, terms: tuple[Array, Array], out: Array, *factors: float
) -> None:
    """out = f₀ matrix x + f₁ terms[0] + f₂ terms[1] + f₃ out. f₃ is ignored if f₁ = 0."""
    _multiply_panel.launch(len(x), matrix, x, np.array(factors, np.float32), terms, out)


@Kernel
def _scale_entries(
    chunk: WorkChunk, matrix: ShiftedMatrix, left: Array, right: Array, out: Float32Matrix
) -> None:
    """out = diag(left) matrix diag(right)."""
    arrays = matrix.arrays
    for i in range(chunk.start, chunk.stop):
        out.diagonal[i] = matrix.diagonal[i] * left[i] * right[i]
        for entry in range(arrays.indptr[i], arrays.indptr[i + 1]):
            scale = left[i] * right[arrays.indices[entry]]
            out.arrays.values[entry] = matrix.sign * arrays.values[entry] * scale


def scale_to_float32(matrix: ShiftedMatrix, left: Array, right: Array) -> Float32Matrix:
    """Return diag(`left`) @ `matrix` @ diag(`right`)."""
    arrays = matrix.arrays._replace(values=np.empty(len(matrix.arrays.values), np.float32))
    out = Float32Matrix(arrays, np.empty(len(left), np.float32))
    _scale_entries.launch(len(left), matrix, left, right, out)
    return out


@Kernel
def _copy_panel(
    chunk: WorkChunk,
    block: Array,
    first_column: int,
    scales: tuple[Array, Array],
    panel: Array,
    to_block: bool,
) -> None:
    """panel = diag(r) block[:, columns] diag(c) for (r, c) = `scales`; reversed if `to_block`."""
    row_scales = scales[0]
    column_scales = get_pointer(scales[1], first_column)
    for i in range(chunk.start, chunk.stop):
        block_row = get_pointer(get_row_pointer(block, i), first_column)
        panel_row = get_row_pointer(panel, i)
        for j in range(PANEL_WIDTH):
            if to_block:
                block_row[j] = panel_row[j] * row_scales[i] * column_scales[j]
            else:
                panel_row[j] = block_row[j] * row_scales[i] * column_scales[j]


def map_panels(
    block: Array, row_scales: tuple[Array, Array], panel: Array, transform: Callable[[], Array]
) -> Array:
    """Overwrite `block` with diag(after) T diag(before) block, for (before, after) = `row_scales`.

    `transform()` returns the linear map T applied to `panel`.
    """
    n, block_size = block.shape
    before, after = row_scales
    # Columns are normalized, since float32 has a narrow range of exponents.
    rms = np.sqrt(multivector.compute_inner_products(block, block).diagonal() / n) + 1e-300
    for first_column in range(0, block_size, PANEL_WIDTH):
        _copy_panel.launch(n, block, first_column, (before, 1 / rms), panel, False)
        _copy_panel.launch(n, block, first_column, (after, rms), transform(), True)
    return block
