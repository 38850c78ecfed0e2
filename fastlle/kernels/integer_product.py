"""The dot product of small integers. LLVM's loop vectorizer makes it half as fast."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from fastlle.kernels.intrinsics import compile_as
from fastlle.kernels.target import LANES
from fastlle.kernels.types import Pointer
from fastlle.kernels.vectors import (
    INT32,
    INT64,
    allocate_variable,
    define_intrinsic,
    emit_call,
    emit_load,
    get_element_type,
)

PRODUCT_WIDTH_MULTIPLE = 64
_INT16_LANES = 4 * LANES


def _emit_pair_sums(builder: Any, a: Any, b: Any) -> Any:
    """a[0::2] * b[0::2] + a[1::2] * b[1::2] in int32, which is one instruction on x86."""
    wide_type = ir.VectorType(INT32, _INT16_LANES)
    products = builder.mul(builder.sext(a, wide_type), builder.sext(b, wide_type))
    half_type = ir.VectorType(INT32, _INT16_LANES // 2)
    even = builder.shuffle_vector(products, products, half_type(list(range(0, _INT16_LANES, 2))))
    odd = builder.shuffle_vector(products, products, half_type(list(range(1, _INT16_LANES, 2))))
    return builder.add(even, odd)


def _define_integer_product(_: Any, a: Any, b: Any, width: Any) -> Any:
    vector_types = [ir.VectorType(get_element_type(x.dtype), _INT16_LANES) for x in (a, b)]
    sum_type = ir.VectorType(INT32, _INT16_LANES // 2)

    def emit_body(builder: Any, left: Any, right: Any, count: Any) -> Any:
        total = allocate_variable(builder, sum_type(None))
        counter = allocate_variable(builder, INT64(0))
        body = builder.append_basic_block()
        builder.branch(body)
        builder.position_at_end(body)
        start = builder.load(counter)
        for offset in range(0, PRODUCT_WIDTH_MULTIPLE, _INT16_LANES):
            index = builder.add(start, INT64(offset))
            x = emit_load(builder, left, index, None, vector_types[0])
            y = emit_load(builder, right, index, None, vector_types[1])
            builder.store(builder.add(builder.load(total), _emit_pair_sums(builder, x, y)), total)
        stop = builder.add(start, INT64(PRODUCT_WIDTH_MULTIPLE))
        builder.store(stop, counter)
        exit_block = builder.append_basic_block()
        builder.cbranch(builder.icmp_signed("<", stop, count), body, exit_block)
        builder.position_at_end(exit_block)
        name = f"llvm.vector.reduce.add.v{sum_type.count}i32"
        return emit_call(builder, name, INT32, builder.load(total))

    return define_intrinsic(types.int32(a, b, types.int64), emit_body)


@compile_as(_define_integer_product)
def compute_integer_product(a: Pointer, b: Pointer, width: int) -> int:
    """Return a·b in int32, for int8 or int16 vectors of a positive multiple of 64 entries."""
    return int(np.int32(int(a.get_view(0, width).astype(np.int64) @ b.get_view(0, width))))
