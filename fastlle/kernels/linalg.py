"""Small dense operations on row-major float64 blocks, for use inside kernels."""

import numpy as np

from fastlle.kernels.entry_points import inlined
from fastlle.kernels.launch import jitable
from fastlle.kernels.simd import (
    compute_dot_tile,
    compute_product_tile,
    fma,
    get_lane_count,
    get_pointer,
    load,
    scale_lanes,
    splat,
    store,
    sum_lanes,
)
from fastlle.kernels.target import DOT_TILE, LANES, NARROW_TILE_ROWS, TILE_ROWS, TILE_VECTORS
from fastlle.kernels.types import Pointer

_MAX_PANEL_SIZE = 40_000  # values in a column panel of B, which should stay in the L2 cache


@jitable
def dot(x: Pointer, y: Pointer, n: int) -> float:
    """x' y"""
    partial_sums = splat(0.0)
    for j in range(0, n, LANES):
        partial_sums = fma(load(x, j, n - j), load(y, j, n - j), partial_sums)
    return sum_lanes(partial_sums)


@jitable
def axpy(y: Pointer, factor: float, x: Pointer, n: int) -> None:
    """y += factor * x"""
    for j in range(0, n, LANES):
        store(y, j, n - j, fma(factor, load(x, j, n - j), load(y, j, n - j)))


@jitable
def copy_scaled(y: Pointer, factor: float, x: Pointer, n: int) -> None:
    """y = factor * x"""
    for j in range(0, n, LANES):
        store(y, j, n - j, scale_lanes(factor, load(x, j, n - j)))


@jitable
def fill_vector(y: Pointer, value: float, n: int) -> None:
    for j in range(0, n, LANES):
        store(y, j, n - j, splat(value))


@jitable
def subtract_row_combination(
    out: Pointer, source: Pointer, n: int, factors: Pointer, rows: Pointer, stride: int, n_rows: int
) -> None:
    """out[:n] = source[:n] - sum over i < n_rows of factors[i * stride] * rows[i * stride :][:n]"""
    for j in range(0, n, LANES):
        residual = load(source, j, n - j)
        for i in range(n_rows):
            residual = fma(-factors[i * stride], load(rows, i * stride + j, n - j), residual)
        store(out, j, n - j, residual)


@jitable
def gemm_prefetch(
    prefetch_pointer: Pointer,
    shape: tuple[int, int, int],
    sign: float,
    a: Pointer,
    a_strides: tuple[int, int],
    b: Pointer,
    b_stride: int,
    c: Pointer,
    c_stride: int,
    add: bool,
) -> None:
    """`gemm`, which also prefetches m * k values from `prefetch_pointer`."""
    m, n, k = shape
    a_row_stride, a_column_stride = a_strides
    tile_columns = TILE_VECTORS * get_lane_count(c)
    panel_width = n + 1
    if n * k > _MAX_PANEL_SIZE:
        panel_width = max(_MAX_PANEL_SIZE // k // tile_columns, 1) * tile_columns
    tile_rows = TILE_ROWS if n > get_lane_count(c) else NARROW_TILE_ROWS
    for panel_start in range(0, n, panel_width):
        for i in range(0, m, tile_rows):
            a_rows = get_pointer(a, i * a_row_stride)
            prefetched_rows = get_pointer(prefetch_pointer, i * k)
            for j in range(panel_start, min(panel_start + panel_width, n), tile_columns):
                compute_product_tile((
                    prefetched_rows, min(m - i, tile_rows), n - j, k, sign,
                    a_rows, a_row_stride, a_column_stride,
                    get_pointer(b, j), b_stride,
                    get_pointer(c, i * c_stride + j), c_stride, add,
                ))  # fmt: skip


@inlined
def gemm(
    shape: tuple[int, int, int],
    sign: float,
    a: Pointer,
    a_strides: tuple[int, int],
    b: Pointer,
    b_stride: int,
    c: Pointer,
    c_stride: int,
    add: bool,
) -> None:
    """C = sign * A B, or C += sign * A B if `add`.

    For `shape` (m, n, k), A is m x k and B is k x n. A[i, p] is
    `a[i * a_strides[0] + p * a_strides[1]]`, so A may be stored transposed. All three are
    float64, or all float32.
    """
    gemm_prefetch(a, shape, sign, a, a_strides, b, b_stride, c, c_stride, add)


@jitable
def gemm_transposed(
    shape: tuple[int, int, int], a: Pointer, b: Pointer, c: Pointer, c_stride: int, add: bool
) -> None:
    """C = A B', or C += A B' if `add`. For `shape` (m, n, k), A is m x k and B is n x k."""
    m, n, k = shape
    for i in range(0, m, DOT_TILE[0]):
        for j in range(0, n, DOT_TILE[1]):
            a_rows = get_pointer(a, i * k)
            b_rows = get_pointer(b, j * k)
            c_tile = get_pointer(c, i * c_stride + j)
            compute_dot_tile((a_rows, m - i, b_rows, n - j, k, c_tile, c_stride, add))


@inlined
def syrk(a: Pointer, n: int, k: int, c: Pointer, add: bool) -> None:
    """C = A A', or C += A A' if `add`, for an n x k matrix A. Only C's upper triangle is valid."""
    for i in range(0, n, DOT_TILE[0]):
        shape = (min(DOT_TILE[0], n - i), n - i, k)
        a_rows = get_pointer(a, i * k)
        gemm_transposed(shape, a_rows, a_rows, get_pointer(c, i * n + i), n, add)


@jitable
def mirror_upper_triangle(a: Pointer, k: int) -> None:
    """Copy the upper triangle to the lower."""
    for i in range(1, k):
        for j in range(i):
            a[i * k + j] = a[j * k + i]


@jitable
def factor_cholesky(a: Pointer, k: int, ridge: float) -> None:
    """Overwrite A's upper triangle with R, where R'R = A + ridge I; the diagonal holds 1 / R."""
    for j in range(k):
        row = get_pointer(a, j * k + j)
        subtract_row_combination(row, row, k - j, get_pointer(a, j), get_pointer(a, j), k, j)
        # For a positive semi-definite A, only rounding can make a pivot less than `ridge`.
        inverse_pivot = 1 / np.sqrt(max(row[0] + ridge, ridge))
        copy_scaled(row, inverse_pivot, row, k - j)
        row[0] = inverse_pivot


@jitable
def solve_cholesky(r: Pointer, k: int, x: Pointer) -> None:
    """Overwrite x with the solution of R'R y = x, for R from `factor_cholesky`."""
    for j in range(k):
        value = x[j]
        for i in range(j):
            value -= r[i * k + j] * x[i]
        x[j] = value * r[j * k + j]
    for j in range(k - 1, -1, -1):
        value = x[j]
        for i in range(k - 1, j, -1):
            value -= r[j * k + i] * x[i]
        x[j] = value * r[j * k + j]
