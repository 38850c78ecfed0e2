"""LLVM microkernels of matrix products, which keep one tile of the result in registers.

`simd.compute_product_tile` and `simd.compute_dot_tile` specify their arguments and results.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import product
from typing import Any

from llvmlite import ir
from numba import types

from fastlle.kernels.target import DOT_TILE, LANES, NARROW_TILE_ROWS, TILE_ROWS, TILE_VECTORS
from fastlle.kernels.vectors import (
    FLOAT64_VECTOR,
    INT32,
    INT64,
    allocate_variable,
    define_intrinsic,
    emit_fma,
    emit_horizontal_sums,
    emit_load,
    emit_loop,
    emit_prefetch,
    emit_splat,
    emit_store,
    get_register_type,
    unpack_tuple,
)

_POINTER = types.CPointer(types.float64)
_INTEGER = types.int64
_SHORT_TILE_ROWS = 4  # a second tile height halves the wasted work at the bottom edge of C


def _emit_min(builder: Any, value: Any, limit: int) -> Any:
    return builder.select(builder.icmp_signed("<", value, INT64(limit)), value, INT64(limit))


def _emit_row_pointers(
    builder: Any, base: Any, row_stride: Any, n_rows: Any, n_pointers: int
) -> list[Any]:
    """Pointers to the first `n_pointers` rows, clamped to row `n_rows - 1`."""
    last_row = builder.sub(n_rows, INT64(1))
    return [
        builder.gep(base, [builder.mul(_emit_min(builder, last_row, i), row_stride)])
        for i in range(n_pointers)
    ]


def _emit_unrolled_loop(builder: Any, count: Any, max_count: int) -> Iterator[int]:
    """Yield 0 to `max_count - 1`. The code emitted for i > 0 runs only if i < `count`."""
    with ExitStack() as branches:
        for i in range(max_count):
            yield i
            branches.enter_context(builder.if_then(builder.icmp_signed(">", count, INT64(i + 1))))


def _emit_size_branches(builder: Any, required_size: Any, sizes: list[int]) -> Iterator[int]:
    """Yield each of the ascending `sizes` in its own branch.

    At run time the first size >= `required_size` is selected, or else the last.
    """
    if len(sizes) == 1:
        yield sizes[0]
        return
    is_sufficient = builder.icmp_signed("<=", required_size, INT64(sizes[0]))
    with builder.if_else(is_sufficient) as (then_branch, else_branch):
        with then_branch:
            yield sizes[0]
        with else_branch:
            yield from _emit_size_branches(builder, required_size, sizes[1:])


def _allocate_accumulators(
    builder: Any, vector_type: Any, n_rows: int, n_columns: int
) -> dict[tuple[int, int], Any]:
    return {
        index: allocate_variable(builder, vector_type(None))
        for index in product(range(n_rows), range(n_columns))
    }


def _emit_accumulate(builder: Any, accumulator: Any, x: Any, y: Any) -> None:
    """accumulator += x * y"""
    builder.store(emit_fma(builder, x, y, builder.load(accumulator)), accumulator)


def _emit_result(builder: Any, target: Any, count: Any, add: Any, factor: Any, sums: Any) -> None:
    """target[:count] = factor * sums, or += that if `add`."""
    n_lanes = sums.type.count
    n_loaded = builder.select(add, INT64(n_lanes) if count is None else count, INT64(0))
    previous = emit_load(builder, target, INT64(0), n_loaded, sums.type)
    result = emit_fma(builder, emit_splat(builder, factor, n_lanes), sums, previous)
    emit_store(builder, target, INT64(0), count, result)


def _define_tuple_intrinsic(item_types: list[Any], emit_body: Callable[..., None]) -> Any:
    return define_intrinsic(
        types.none(types.Tuple(item_types)),
        lambda builder, packed: emit_body(builder, *unpack_tuple(builder, packed)),
    )


def _emit_product_tile(
    builder: Any, vector_type: Any, n_rows: int, n_vectors: int, *arguments: Any
) -> None:
    n_lanes = vector_type.count
    prefetch_pointer, m, n, k, sign, a, a_row_stride, a_column_stride = arguments[:8]
    b, b_stride, c, c_stride, add = arguments[8:]
    a_rows = _emit_row_pointers(builder, a, a_row_stride, m, n_rows)
    sums = _allocate_accumulators(builder, vector_type, n_rows, n_vectors)
    lane_counts = [None] * (n_vectors - 1) + [builder.sub(n, INT64((n_vectors - 1) * n_lanes))]
    with emit_loop(builder, k) as p:
        emit_prefetch(builder, prefetch_pointer, builder.mul(p, INT64(n_rows)))
        b_row = builder.gep(b, [builder.mul(p, b_stride)])
        b_vectors = [
            emit_load(builder, b_row, INT64(j * n_lanes), count, vector_type)
            for j, count in enumerate(lane_counts)
        ]
        for i, a_row in enumerate(a_rows):
            a_value = builder.load(builder.gep(a_row, [builder.mul(p, a_column_stride)]))
            a_vector = emit_splat(builder, a_value, n_lanes)
            for j, b_vector in enumerate(b_vectors):
                _emit_accumulate(builder, sums[i, j], a_vector, b_vector)
    for i in _emit_unrolled_loop(builder, m, n_rows):
        for j, count in enumerate(lane_counts):
            offset = builder.add(builder.mul(INT64(i), c_stride), INT64(j * n_lanes))
            target = builder.gep(c, [offset])
            _emit_result(builder, target, count, add, sign, builder.load(sums[i, j]))


def _emit_product_tile_branches(vector_type: Any, builder: Any, *arguments: Any) -> None:
    n_lanes = vector_type.count
    m, n = arguments[1:3]
    widths = [n_lanes * (j + 1) for j in range(TILE_VECTORS)]
    for width in _emit_size_branches(builder, n, widths):
        heights = sorted({_SHORT_TILE_ROWS, NARROW_TILE_ROWS if width == n_lanes else TILE_ROWS})
        for n_rows in _emit_size_branches(builder, m, heights):
            _emit_product_tile(builder, vector_type, n_rows, width // n_lanes, *arguments)


def define_product_tile(_: Any, arguments: Any) -> Any:
    pointer = arguments[0]  # A, B and C have this type too
    item_types = [
        pointer,  # prefetch_pointer
        _INTEGER, _INTEGER, _INTEGER, pointer.dtype,  # m, n, k, sign
        pointer, _INTEGER, _INTEGER,  # A and its strides
        pointer, _INTEGER,  # B and its row stride
        pointer, _INTEGER, types.bool_,  # C, its row stride, add
    ]  # fmt: skip
    emit_body = partial(_emit_product_tile_branches, get_register_type(pointer.dtype))
    return _define_tuple_intrinsic(item_types, emit_body)


def _emit_dot_tile(builder: Any, *arguments: Any) -> None:
    a, m, b, n, k, c, c_stride, add = arguments
    n_rows, n_columns = DOT_TILE
    a_rows = _emit_row_pointers(builder, a, k, m, n_rows)
    b_rows = _emit_row_pointers(builder, b, k, n, n_columns)
    sums = _allocate_accumulators(builder, FLOAT64_VECTOR, n_rows, n_columns)

    def emit_step(offset: Any, count: Any) -> None:
        b_vectors = [emit_load(builder, b_row, offset, count) for b_row in b_rows]
        for i, a_row in enumerate(a_rows):
            a_vector = emit_load(builder, a_row, offset, count)
            for j, b_vector in enumerate(b_vectors):
                _emit_accumulate(builder, sums[i, j], a_vector, b_vector)

    tail_start = builder.and_(k, INT64(-LANES))
    with emit_loop(builder, builder.udiv(k, INT64(LANES))) as step:
        emit_step(builder.mul(step, INT64(LANES)), None)
    with builder.if_then(builder.icmp_signed("<", tail_start, k)):
        emit_step(tail_start, builder.sub(k, tail_start))

    # One vector of horizontal sums holds several rows of the tile.
    partial_sums = [builder.load(accumulator) for accumulator in sums.values()]
    rows_per_vector = LANES // n_columns
    count = _emit_min(builder, n, n_columns)
    for i in _emit_unrolled_loop(builder, m, n_rows):
        if i % rows_per_vector == 0:
            dots = emit_horizontal_sums(builder, partial_sums[i * n_columns :][:LANES])
        rotation = [(i * n_columns + lane) % LANES for lane in range(LANES)]
        row_dots = builder.shuffle_vector(dots, dots, ir.VectorType(INT32, LANES)(rotation))
        c_row = builder.gep(c, [builder.mul(INT64(i), c_stride)])
        _emit_result(builder, c_row, count, add, ir.DoubleType()(1), row_dots)


def define_dot_tile(_: Any, arguments: Any) -> Any:
    item_types = [_POINTER, _INTEGER, _POINTER, _INTEGER, _INTEGER, _POINTER, _INTEGER, types.bool_]
    return _define_tuple_intrinsic(item_types, _emit_dot_tile)
