"""Pointers and SIMD vectors for kernels.

LLVM vectorizes long loops, but a loop over a neighborhood has about a dozen iterations, which one
or two masked loads and stores can cover. The function bodies here are the reference semantics, and
run with bounds checks under NUMBA_DISABLE_JIT=1. Compiled code uses the implementations that
their decorators name.
"""

from typing import Any

import numpy as np

from fastlle.kernels import intrinsics, tiles
from fastlle.kernels.intrinsics import compile_as, overload_with
from fastlle.kernels.target import (
    DOT_TILE,
    FLOAT32_PER_CACHE_LINE,
    LANES,
    MASK_WIDTH,
    NARROW_TILE_ROWS,
    TILE_ROWS,
    TILE_VECTORS,
)
from fastlle.kernels.types import Array, Pointer


class CheckedPointer:
    """A bounds-checked pointer into a one-dimensional array."""

    def __init__(self, flat: Array, start: int) -> None:
        self.flat = flat
        self.start = int(start)

    def get_view(self, offset: int, count: int) -> Array:
        start = self.start + int(offset)
        stop = start + max(int(count), 0)
        if start < stop and not (start >= 0 and stop <= len(self.flat)):
            raise IndexError(f"Indices [{start}, {stop}) are out of range [0, {len(self.flat)}).")
        return self.flat[start:stop]

    def __getitem__(self, offset: int) -> Any:
        value = self.get_view(offset, 1)[0]
        # Widened to 64 bits, as in compiled arithmetic.
        return np.float64(value) if self.flat.dtype.kind == "f" else int(value)

    def __setitem__(self, offset: int, value: Any) -> None:
        self.get_view(offset, 1)[0] = value


@overload_with(intrinsics.select_get_pointer)
def get_pointer(source: Any, offset: int) -> Pointer:
    """A pointer to element `offset` of a contiguous array, or `offset` past another pointer."""
    if isinstance(source, CheckedPointer):
        return CheckedPointer(source.flat, source.start + int(offset))
    return CheckedPointer(source.reshape(-1), offset)


@overload_with(intrinsics.select_get_row_pointer)
def get_row_pointer(array: Array, index: Any) -> Pointer:
    """A pointer to `array[index]`, for a contiguous array of two or more dimensions."""
    return get_pointer(array, int(index) * (array.size // max(len(array), 1)))


@compile_as(intrinsics.define_is_uint8_pointer)
def is_uint8_pointer(pointer: Pointer) -> bool:
    """A compile-time constant, so the branch that is not taken is removed."""
    return pointer.flat.dtype == np.uint8


@compile_as(intrinsics.define_get_lane_count)
def get_lane_count(pointer: Pointer) -> int:
    """The elements of `pointer` that fill a SIMD register; a compile-time constant."""
    return LANES * 8 // pointer.flat.itemsize


@compile_as(intrinsics.define_prefetch)
def prefetch(pointer: Pointer, offset: int) -> None:
    """Start loading `pointer[offset]` into the cache; the address may be invalid."""


@compile_as(intrinsics.define_splat)
def splat(value: float) -> Any:
    return np.full(LANES, float(value))


@compile_as(intrinsics.define_load)
def load(pointer: Pointer, offset: int, count: int) -> Any:
    """The first `count` lanes from `pointer[offset:]`, as float64; the rest are zero."""
    vector = np.zeros(LANES)
    count = int(min(max(count, 0), LANES))
    vector[:count] = pointer.get_view(offset, count)
    return vector


@compile_as(intrinsics.define_store)
def store(pointer: Pointer, offset: int, count: int, vector: Any) -> None:
    """Write the first `count` lanes to `pointer[offset:]`, which is float64 or float32."""
    pointer.get_view(offset, min(count, LANES))[:] = vector[: max(count, 0)]


@compile_as(intrinsics.define_load_cache_line)
def load_cache_line(pointer: Pointer) -> Any:
    """A cache line of float32, as one vector."""
    return pointer.get_view(0, FLOAT32_PER_CACHE_LINE).copy()


@compile_as(intrinsics.define_store_cache_line)
def store_cache_line(pointer: Pointer, vector: Any) -> None:
    pointer.get_view(0, FLOAT32_PER_CACHE_LINE)[:] = vector


@compile_as(intrinsics.define_splat_block)
def splat_block(value: float) -> Any:
    """A block is a vector of MASK_WIDTH float64: several registers, whose latencies overlap."""
    return np.full(MASK_WIDTH, float(value))


@compile_as(intrinsics.define_load_block)
def load_block(pointer: Pointer, offset: int) -> Any:
    """A block from `pointer[offset:]`, which holds float32 or float64."""
    return pointer.get_view(offset, MASK_WIDTH).astype(np.float64)


@compile_as(intrinsics.define_store_block)
def store_block(pointer: Pointer, offset: int, block: Any) -> None:
    """Write a block to `pointer[offset:]`, which holds float64 or int32."""
    pointer.get_view(offset, MASK_WIDTH)[:] = block


@compile_as(intrinsics.define_fma)
def fma(a: Any, b: Any, c: Any) -> Any:
    """a * b + c, where `a` is a vector or a scalar."""
    return a * b + c


@compile_as(intrinsics.define_scale_lanes)
def scale_lanes(factor: float, vector: Any) -> Any:
    return factor * vector


@compile_as(intrinsics.define_subtract_lanes)
def subtract_lanes(a: Any, b: Any) -> Any:
    return a - b


@compile_as(intrinsics.define_multiply_lanes)
def multiply_lanes(a: Any, b: Any) -> Any:
    return a * b


@compile_as(intrinsics.define_max_lanes)
def max_lanes(a: Any, b: Any) -> Any:
    return np.where(a > b, a, b)


@compile_as(intrinsics.define_invert_sqrt_lanes)
def invert_sqrt_lanes(vector: Any) -> Any:
    return 1 / np.sqrt(vector)


@compile_as(intrinsics.define_increment_where_less)
def increment_where_less(counts: Any, a: Any, b: Any) -> Any:
    return counts + (a < b)


@compile_as(intrinsics.define_sum_lanes)
def sum_lanes(vector: Any) -> float:
    return vector.sum()


@compile_as(intrinsics.define_compare_less_equal)
def compare_less_equal(pointer: Pointer, offset: int, limit: float) -> int:
    """Bit i tells whether `pointer[offset + i] <= limit`, for the next MASK_WIDTH values."""
    is_within_limit = pointer.get_view(offset, MASK_WIDTH) <= pointer.flat.dtype.type(limit)
    return int(is_within_limit @ (1 << np.arange(MASK_WIDTH)))


@compile_as(intrinsics.define_count_bits)
def count_bits(mask: int) -> int:
    return int(mask).bit_count()


@compile_as(intrinsics.define_find_lowest_bit)
def find_lowest_bit(mask: int) -> int:
    return int(mask & -mask).bit_length() - 1


@compile_as(tiles.define_product_tile)
def compute_product_tile(arguments: tuple[Any, ...]) -> None:
    """The first tile of `linalg.gemm_prefetch`, whose arguments come as one flat tuple."""
    _, m, n, k, sign, a, a_row_stride, a_column_stride, b, b_stride, c, c_stride, add = arguments
    n = min(n, TILE_VECTORS * get_lane_count(c))
    b_panel = np.array([b.get_view(p * b_stride, n) for p in range(k)]).reshape(k, n)
    a_row_extent = (k - 1) * a_column_stride + 1 if k else 0
    for i in range(min(m, TILE_ROWS if n > get_lane_count(c) else NARROW_TILE_ROWS)):
        a_row = a.get_view(i * a_row_stride, a_row_extent)[::a_column_stride]
        c_row = c.get_view(i * c_stride, n)
        c_row[:] = sign * a_row @ b_panel + (c_row if add else 0)


@compile_as(tiles.define_dot_tile)
def compute_dot_tile(arguments: tuple[Any, ...]) -> None:
    """The first DOT_TILE of C = A B', or of C += A B' if `add`. A is m x k and B is n x k."""
    a, m, b, n, k, c, c_stride, add = arguments
    m = min(m, DOT_TILE[0])
    n = min(n, DOT_TILE[1])
    tile = a.get_view(0, m * k).reshape(m, k) @ b.get_view(0, n * k).reshape(n, k).T
    for i in range(m):
        c_row = c.get_view(i * c_stride, n)
        c_row[:] = tile[i] + (c_row if add else 0)
