"""Numba intrinsics that implement the functions of `simd.py` in compiled code.

Each `define_*` function takes the typing context and the Numba types of the arguments, and returns
a signature with its code generator.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

from fastlle.kernels.abi import cast_to_pointer
from fastlle.kernels.target import FLOAT32_PER_CACHE_LINE, JIT_ENABLED, LANES, MASK_WIDTH
from fastlle.kernels.vectors import (
    FLOAT64_VECTOR,
    INT64,
    define_intrinsic,
    emit_call,
    emit_fma,
    emit_load,
    emit_prefetch,
    emit_splat,
    emit_store,
    get_element_type,
    get_register_type,
)

_FLOAT32_POINTER = types.CPointer(types.float32)
_INTEGER = types.int64


class _VectorType(types.Type):
    """The Numba type of a SIMD vector."""

    def __init__(self, dtype: Any, n_lanes: int) -> None:
        self.dtype = dtype
        self.n_lanes = n_lanes
        self.llvm_type = ir.VectorType(get_element_type(dtype), n_lanes)
        super().__init__(name=f"fastlle.vector({dtype} x {n_lanes})")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: _VectorType) -> None:
        super().__init__(manager, vector_type, vector_type.llvm_type)


_VECTOR = _VectorType(types.float64, LANES)
_BLOCK = _VectorType(types.float64, MASK_WIDTH)
_CACHE_LINE = _VectorType(types.float32, FLOAT32_PER_CACHE_LINE)


def compile_as[Function: Callable[..., Any]](
    definition: Callable[..., Any],
) -> Callable[[Function], Function]:
    """Replace the decorated function by the intrinsic `definition`, unless the JIT is disabled."""
    return lambda function: intrinsic(definition) if JIT_ENABLED else function


def overload_with[Function: Callable[..., Any]](
    select_implementation: Callable[..., Any],
) -> Callable[[Function], Function]:
    """Like `compile_as`, with Numba's `overload`, whose Python code can read array attributes."""

    def decorate(function: Function) -> Function:
        overload(function, strict=False)(select_implementation)
        # Cache keys follow this attribute.
        function.__wrapped__ = select_implementation  # type: ignore[attr-defined]
        return function

    return decorate


@intrinsic
def _advance_pointer(_: Any, pointer: Any, offset: Any) -> Any:
    return define_intrinsic(pointer(pointer, _INTEGER), lambda builder, p, i: builder.gep(p, [i]))


def select_get_pointer(source: Any, offset: Any) -> Any:
    if isinstance(source, types.CPointer):
        return lambda source, offset: _advance_pointer(source, offset)
    if source.layout != "C":
        return None
    return lambda source, offset: _advance_pointer(
        cast_to_pointer(source.ctypes.data, source.dtype), offset
    )


def select_get_row_pointer(array: Any, index: Any) -> Any:
    return lambda array, index: cast_to_pointer(
        np.int64(array.ctypes.data) + np.int64(index) * array.strides[0], array.dtype
    )


def define_is_uint8_pointer(_: Any, pointer: Any) -> Any:
    result = ir.IntType(1)(pointer.dtype == types.uint8)
    return define_intrinsic(types.boolean(pointer), lambda *_: result)


def define_get_lane_count(_: Any, pointer: Any) -> Any:
    result = INT64(get_register_type(pointer.dtype).count)
    return define_intrinsic(_INTEGER(pointer), lambda *_: result)


def define_prefetch(_: Any, pointer: Any, offset: Any) -> Any:
    return define_intrinsic(types.none(pointer, _INTEGER), emit_prefetch)


def define_splat(_: Any, value: Any) -> Any:
    return define_intrinsic(_VECTOR(types.float64), emit_splat)


def define_load(_: Any, pointer: Any, offset: Any, count: Any) -> Any:
    def emit_body(builder: Any, base: Any, start: Any, n_lanes: Any) -> Any:
        vector_type = ir.VectorType(get_element_type(pointer.dtype), LANES)
        vector = emit_load(builder, base, start, n_lanes, vector_type)
        if isinstance(pointer.dtype, types.Integer):
            convert = builder.sitofp if pointer.dtype.signed else builder.uitofp
            return convert(vector, FLOAT64_VECTOR)
        return vector if vector_type == FLOAT64_VECTOR else builder.fpext(vector, FLOAT64_VECTOR)

    return define_intrinsic(_VECTOR(pointer, _INTEGER, _INTEGER), emit_body)


def define_store(_: Any, pointer: Any, offset: Any, count: Any, vector: Any) -> Any:
    def emit_body(builder: Any, base: Any, start: Any, n_lanes: Any, value: Any) -> None:
        if pointer.dtype == types.float32:
            value = builder.fptrunc(value, ir.VectorType(ir.FloatType(), LANES))
        emit_store(builder, base, start, n_lanes, value)

    if pointer.dtype not in (types.float32, types.float64):
        return None
    return define_intrinsic(types.none(pointer, _INTEGER, _INTEGER, _VECTOR), emit_body)


def define_load_cache_line(_: Any, pointer: Any) -> Any:
    return define_intrinsic(
        _CACHE_LINE(_FLOAT32_POINTER),
        lambda builder, source: emit_load(builder, source, INT64(0), None, _CACHE_LINE.llvm_type),
    )


def define_store_cache_line(_: Any, pointer: Any, vector: Any) -> Any:
    return define_intrinsic(
        types.none(_FLOAT32_POINTER, _CACHE_LINE),
        lambda builder, target, value: emit_store(builder, target, INT64(0), None, value),
    )


def define_splat_block(_: Any, value: Any) -> Any:
    return define_intrinsic(
        _BLOCK(types.float64), lambda builder, x: emit_splat(builder, x, MASK_WIDTH)
    )


def define_load_block(_: Any, pointer: Any, offset: Any) -> Any:
    def emit_body(builder: Any, base: Any, start: Any) -> Any:
        vector_type = ir.VectorType(get_element_type(pointer.dtype), MASK_WIDTH)
        return builder.fpext(emit_load(builder, base, start, None, vector_type), _BLOCK.llvm_type)

    return define_intrinsic(_BLOCK(pointer, _INTEGER), emit_body)


def define_store_block(_: Any, pointer: Any, offset: Any, block: Any) -> Any:
    def emit_body(builder: Any, base: Any, start: Any, values: Any) -> None:
        vector_type = ir.VectorType(get_element_type(pointer.dtype), MASK_WIDTH)
        if pointer.dtype != types.float64:
            values = builder.fptosi(values, vector_type)
        emit_store(builder, base, start, None, values)

    return define_intrinsic(types.none(pointer, _INTEGER, _BLOCK), emit_body)


def define_fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    is_scalar = a != b

    def emit_body(builder: Any, x: Any, y: Any, z: Any) -> Any:
        return emit_fma(builder, emit_splat(builder, x, b.n_lanes) if is_scalar else x, y, z)

    return define_intrinsic(b(b.dtype if is_scalar else b, b, b), emit_body)


def define_scale_lanes(_: Any, factor: Any, vector: Any) -> Any:
    return define_intrinsic(
        vector(vector.dtype, vector),
        lambda builder, x, y: builder.fmul(emit_splat(builder, x, vector.n_lanes), y),
    )


def define_subtract_lanes(_: Any, a: Any, b: Any) -> Any:
    return define_intrinsic(a(a, a), lambda builder, x, y: builder.fsub(x, y))


def define_multiply_lanes(_: Any, a: Any, b: Any) -> Any:
    return define_intrinsic(a(a, a), lambda builder, x, y: builder.fmul(x, y))


def define_max_lanes(_: Any, a: Any, b: Any) -> Any:
    return define_intrinsic(
        a(a, a), lambda builder, x, y: builder.select(builder.fcmp_ordered(">", x, y), x, y)
    )


def define_invert_sqrt_lanes(_: Any, vector: Any) -> Any:
    def emit_body(builder: Any, x: Any) -> Any:
        roots = emit_call(builder, f"llvm.sqrt.v{vector.n_lanes}f64", x.type, x)
        return builder.fdiv(x.type([1.0] * vector.n_lanes), roots)

    return define_intrinsic(vector(vector), emit_body)


def define_increment_where_less(_: Any, counts: Any, a: Any, b: Any) -> Any:
    def emit_body(builder: Any, totals: Any, x: Any, y: Any) -> Any:
        is_less = builder.fcmp_ordered("<", x, y)
        ones = totals.type([1.0] * counts.n_lanes)
        return builder.fadd(totals, builder.select(is_less, ones, totals.type(None)))

    return define_intrinsic(a(a, a, a), emit_body)


def define_sum_lanes(_: Any, vector: Any) -> Any:
    def emit_body(builder: Any, value: Any) -> Any:
        name = f"llvm.vector.reduce.fadd.v{LANES}f64"
        double = ir.DoubleType()
        return emit_call(builder, name, double, double(-0.0), value, fastmath=("reassoc",))

    return define_intrinsic(types.float64(_VECTOR), emit_body)


def define_compare_less_equal(_: Any, pointer: Any, offset: Any, limit: Any) -> Any:
    def emit_body(builder: Any, base: Any, start: Any, bound: Any) -> Any:
        values = emit_load(builder, base, start, None, ir.VectorType(bound.type, MASK_WIDTH))
        is_float = isinstance(pointer.dtype, types.Float)
        compare = builder.fcmp_ordered if is_float else builder.icmp_signed
        mask = compare("<=", values, emit_splat(builder, bound, MASK_WIDTH))
        return builder.zext(builder.bitcast(mask, ir.IntType(MASK_WIDTH)), INT64)

    return define_intrinsic(_INTEGER(pointer, _INTEGER, pointer.dtype), emit_body)


def define_count_bits(_: Any, mask: Any) -> Any:
    return define_intrinsic(_INTEGER(_INTEGER), lambda builder, bits: builder.ctpop(bits))


def define_find_lowest_bit(_: Any, mask: Any) -> Any:
    is_zero_poison = ir.IntType(1)(1)
    return define_intrinsic(
        _INTEGER(_INTEGER), lambda builder, bits: builder.cttz(bits, is_zero_poison)
    )
