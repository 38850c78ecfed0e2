"""Small ridge regressions, solved side by side: each lane of a SIMD block holds a different one.

A matrix is a row-major array of blocks. Z has k rows of d + 1 columns, and the last column is the
right side b. Each solver returns the coefficients c of the fit Z c to b.
"""

from typing import Any

from fastlle.kernels.launch import jitable
from fastlle.kernels.simd import (
    compare_less_equal,
    fma,
    get_pointer,
    increment_where_less,
    invert_sqrt_lanes,
    load_block,
    max_lanes,
    multiply_lanes,
    scale_lanes,
    splat_block,
    store_block,
    subtract_lanes,
)
from fastlle.kernels.target import MASK_WIDTH
from fastlle.kernels.types import Pointer

MAX_JACOBI_SWEEPS = 30  # a safeguard only, since convergence is quadratic
CONVERGED_SQUARED_COSINE = 1e-14  # between two vectors; the rest of that sweep squares it
_NEGLIGIBLE_EIGENVALUE = 1e-14  # beside a ridge of 1
_ALL_LANES = 2**MASK_WIDTH - 1


@jitable
def get_block_pointer(matrix: Pointer, index: int) -> Pointer:
    return get_pointer(matrix, index * MASK_WIDTH)


@jitable
def dot_blocks(a: Pointer, a_stride: int, b: Pointer, b_stride: int, n: int) -> Any:
    """Return the dot product in each lane of two vectors of `n` blocks. Strides are in blocks."""
    sums = splat_block(0.0)
    for i in range(n):
        a_block = load_block(a, i * a_stride * MASK_WIDTH)
        sums = fma(a_block, load_block(b, i * b_stride * MASK_WIDTH), sums)
    return sums


@jitable
def solve_ridge(Z: Pointer, k: int, d: int, ridge: Any, L: Pointer) -> Pointer:
    """Solve (Z'Z + ridge * I) c = Z'b. `L` is workspace for d + 1 rows of d blocks.

    L becomes the Cholesky factor, with reciprocals on its diagonal. Its last row then holds
    L^-1 Z'b, and backward substitution turns that into c.
    """
    for j in range(d):
        pivot_row = get_block_pointer(L, j * d)
        for i in range(j, d + 1):
            row = get_block_pointer(L, i * d)
            entry = subtract_lanes(
                dot_blocks(get_block_pointer(Z, i), d + 1, get_block_pointer(Z, j), d + 1, k),
                dot_blocks(row, 1, pivot_row, 1, j),
            )
            if i > j:
                entry = multiply_lanes(entry, load_block(pivot_row, j * MASK_WIDTH))
            else:  # only rounding can make `entry` negative
                entry = invert_sqrt_lanes(fma(1.0, max_lanes(entry, splat_block(0.0)), ridge))
            store_block(row, j * MASK_WIDTH, entry)
    c = get_block_pointer(L, d * d)
    for j in range(d - 1, -1, -1):
        pivot = get_block_pointer(L, j * d + j)
        column = get_block_pointer(pivot, d)
        solved = dot_blocks(column, d, get_block_pointer(c, j + 1), 1, d - 1 - j)
        entry = subtract_lanes(load_block(c, j * MASK_WIDTH), solved)
        store_block(c, j * MASK_WIDTH, multiply_lanes(entry, load_block(pivot, 0)))
    return c


@jitable
def _orthogonalize_pair(x: Pointer, y: Pointer, k: int, stride: int, workspace: Pointer) -> bool:
    """Rotate two columns so that they are orthogonal; return whether they almost were."""
    xx = yy = xy = zero = splat_block(0.0)
    for i in range(0, k * stride * MASK_WIDTH, stride * MASK_WIDTH):
        xx = fma(load_block(x, i), load_block(x, i), xx)
        yy = fma(load_block(y, i), load_block(y, i), yy)
        xy = fma(load_block(x, i), load_block(y, i), xy)
    # tan(2 * angle) = xy / half_gap, and the offset of 1e-150 gives the angle 0 for 0 / 0.
    half_gap = scale_lanes(0.5, subtract_lanes(yy, xx))
    sign = fma(-2.0, increment_where_less(zero, half_gap, zero), splat_block(1.0))
    adjacent = fma(sign, half_gap, splat_block(1e-150))
    half_scale = scale_lanes(
        0.5, invert_sqrt_lanes(fma(adjacent, adjacent, multiply_lanes(xy, xy)))
    )
    squared_cosine = fma(adjacent, half_scale, splat_block(0.5))
    secant = invert_sqrt_lanes(squared_cosine)
    cosine = multiply_lanes(squared_cosine, secant)
    sine = multiply_lanes(multiply_lanes(sign, xy), multiply_lanes(half_scale, secant))
    for i in range(0, k * stride * MASK_WIDTH, stride * MASK_WIDTH):
        old_x = load_block(x, i)
        old_y = load_block(y, i)
        store_block(
            x, i, subtract_lanes(multiply_lanes(cosine, old_x), multiply_lanes(sine, old_y))
        )
        store_block(y, i, fma(sine, old_x, multiply_lanes(cosine, old_y)))
    floor = splat_block(_NEGLIGIBLE_EIGENVALUE)
    norms = multiply_lanes(max_lanes(xx, floor), max_lanes(yy, floor))
    store_block(workspace, 0, fma(-CONVERGED_SQUARED_COSINE, norms, multiply_lanes(xy, xy)))
    return compare_less_equal(workspace, 0, 0.0) == _ALL_LANES


@jitable
def solve_truncated_ridge(Z: Pointer, k: int, d: int, rank: int, workspace: Pointer) -> Pointer:
    """Solve with ridge = 1, on Z's `rank` leading principal axes. `workspace` holds 2 d blocks.

    One-sided Jacobi rotations first turn the columns of Z into those axes, to which c refers.
    """
    for _ in range(MAX_JACOBI_SWEEPS):
        has_converged = True
        for i in range(d):
            for j in range(i + 1, d):
                x = get_block_pointer(Z, i)
                has_converged &= _orthogonalize_pair(
                    x, get_block_pointer(Z, j), k, d + 1, workspace
                )
        if has_converged:
            break
    zero = splat_block(0.0)
    eigenvalues = workspace
    c = get_block_pointer(workspace, d)
    for i in range(d):
        column = get_block_pointer(Z, i)
        store_block(eigenvalues, i * MASK_WIDTH, dot_blocks(column, d + 1, column, d + 1, k))
    for i in range(d):
        eigenvalue = load_block(eigenvalues, i * MASK_WIDTH)
        position = splat_block(i)  # in a stable sort by decreasing eigenvalue
        for j in range(d):
            other = load_block(eigenvalues, j * MASK_WIDTH)
            if j < i:
                position = subtract_lanes(position, increment_where_less(zero, other, eigenvalue))
            else:
                position = increment_where_less(position, eigenvalue, other)
        is_kept = increment_where_less(zero, position, splat_block(rank))
        root = invert_sqrt_lanes(fma(1.0, eigenvalue, splat_block(1.0)))
        product = dot_blocks(get_block_pointer(Z, i), d + 1, get_block_pointer(Z, d), d + 1, k)
        gain = multiply_lanes(is_kept, multiply_lanes(root, root))
        store_block(c, i * MASK_WIDTH, multiply_lanes(gain, product))
    return c
