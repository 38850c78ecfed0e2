"""Emitters of LLVM instructions on SIMD vectors. A `count` of None means every lane."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import types

from fastlle.kernels.target import LANES

INT32 = ir.IntType(32)
INT64 = ir.IntType(64)
FLOAT64_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


def define_intrinsic(signature: Any, emit_body: Callable[..., Any]) -> Any:
    """The (signature, codegen) pair of a Numba intrinsic, from `emit_body(builder, *arguments)`."""
    return signature, lambda context, builder, _, arguments: emit_body(builder, *arguments)


def get_element_type(dtype: Any) -> Any:
    """The LLVM type of an array element of this Numba type. A boolean takes one byte."""
    float_types = {types.float32: ir.FloatType(), types.float64: ir.DoubleType()}
    return float_types.get(dtype) or ir.IntType(getattr(dtype, "bitwidth", 8))


def get_register_type(dtype: Any) -> Any:
    """The LLVM type of a SIMD register full of this Numba type."""
    return ir.VectorType(get_element_type(dtype), LANES * 64 // dtype.bitwidth)


def unpack_tuple(builder: Any, packed: Any) -> list[Any]:
    return [builder.extract_value(packed, i) for i in range(len(packed.type.elements))]


def allocate_variable(builder: Any, initial_value: Any) -> Any:
    """A pointer to a stack variable that holds `initial_value`."""
    with builder.goto_entry_block():
        variable = builder.alloca(initial_value.type)
    builder.store(initial_value, variable)
    return variable


@contextmanager
def emit_loop(builder: Any, n_iterations: Any) -> Iterator[Any]:
    """Yield the index of a loop that LLVM must not unroll, because that would spill registers."""
    counter = allocate_variable(builder, INT64(0))
    header = builder.append_basic_block()
    body = builder.append_basic_block()
    exit_block = builder.append_basic_block()
    builder.branch(header)
    builder.position_at_end(header)
    index = builder.load(counter)
    builder.cbranch(builder.icmp_signed("<", index, n_iterations), body, exit_block)
    builder.position_at_end(body)
    yield index
    builder.store(builder.add(index, INT64(1), flags=["nsw"]), counter)
    back_edge = builder.branch(header)
    builder.position_at_end(exit_block)
    module = builder.module
    disable_unrolling = module.add_metadata(["llvm.loop.unroll.disable"])
    loop_id = ir.MDValue(module, [], name=str(len(module.metadata)))
    loop_id.operands = (loop_id, disable_unrolling)  # LLVM requires the self-reference
    back_edge.set_metadata("llvm.loop", loop_id)


def emit_call(builder: Any, name: str, return_type: Any, *arguments: Any, **options: Any) -> Any:
    """Call the external function or LLVM intrinsic `name`, and declare it if necessary."""
    function_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
    function = builder.module.globals.get(name) or ir.Function(builder.module, function_type, name)
    return builder.call(function, arguments, **options)


def emit_splat(builder: Any, value: Any, n_lanes: int = LANES) -> Any:
    """A vector with `value` in every lane."""
    vector = builder.insert_element(ir.VectorType(value.type, n_lanes)(None), value, INT32(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(INT32, n_lanes)(None))


def _emit_vector_pointer(builder: Any, pointer: Any, offset: Any, vector_type: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [offset]), vector_type.as_pointer())


def _emit_lane_mask(builder: Any, count: Any, n_lanes: int) -> Any:
    """A mask that selects the first `count` of `n_lanes` lanes."""
    if n_lanes > LANES:  # so that the comparison takes one register
        count = builder.trunc(count, INT32)
    lane_indices = ir.VectorType(count.type, n_lanes)(list(range(n_lanes)))
    return builder.icmp_signed("<", lane_indices, emit_splat(builder, count, n_lanes))


def _get_type_suffix(vector_type: Any) -> str:
    """The part of an LLVM intrinsic's name that selects `vector_type`."""
    return f"v{vector_type.count}{vector_type.element.intrinsic_name}"


def emit_load(
    builder: Any, pointer: Any, offset: Any, count: Any, vector_type: Any = FLOAT64_VECTOR
) -> Any:
    """Load `count` lanes from `pointer[offset:]`; the other lanes are zero."""
    source = _emit_vector_pointer(builder, pointer, offset, vector_type)
    if count is None:
        return builder.load(source, align=1)
    name = f"llvm.masked.load.{_get_type_suffix(vector_type)}.p0"
    mask = _emit_lane_mask(builder, count, vector_type.count)
    return emit_call(builder, name, vector_type, source, INT32(1), mask, vector_type(None))


def emit_store(builder: Any, pointer: Any, offset: Any, count: Any, vector: Any) -> None:
    """Store `count` lanes to `pointer[offset:]`."""
    target = _emit_vector_pointer(builder, pointer, offset, vector.type)
    if count is None:
        builder.store(vector, target, align=4)
        return
    # The processor forwards an unmasked store to a later load, but stalls on a masked one.
    is_full = builder.icmp_signed(">=", count, count.type(vector.type.count))
    with builder.if_else(is_full) as (full, partial):
        with full:
            builder.store(vector, target, align=4)
        with partial:
            name = f"llvm.masked.store.{_get_type_suffix(vector.type)}.p0"
            mask = _emit_lane_mask(builder, count, vector.type.count)
            emit_call(builder, name, ir.VoidType(), vector, target, INT32(1), mask)


def emit_prefetch(builder: Any, pointer: Any, offset: Any) -> None:
    """Prefetch `pointer[offset]` for reading (0), into all levels (3) of the data cache (1)."""
    target = builder.bitcast(builder.gep(pointer, [offset]), ir.IntType(8).as_pointer())
    emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), target, INT32(0), INT32(3), INT32(1))


def emit_fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c"""
    name = f"llvm.fmuladd.{_get_type_suffix(b.type)}"
    return emit_call(builder, name, b.type, a, b, c)


def emit_horizontal_sums(builder: Any, vectors: list[Any]) -> Any:
    """A vector whose lane i is the sum of `vectors[i]`, for LANES vectors."""
    even = ir.VectorType(INT32, LANES)(list(range(0, 2 * LANES, 2)))
    odd = ir.VectorType(INT32, LANES)(list(range(1, 2 * LANES, 2)))
    while len(vectors) > 1:
        vectors = [
            builder.fadd(builder.shuffle_vector(x, y, even), builder.shuffle_vector(x, y, odd))
            for x, y in zip(vectors[::2], vectors[1::2], strict=True)
        ]
    return vectors[0]
