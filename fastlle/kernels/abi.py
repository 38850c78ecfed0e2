"""The launch descriptor: the binary interface between Python and compiled kernels.

A descriptor is an array of 8-byte words that holds a range of items, the address of a kernel's
entry point, and the kernel's arguments. Every entry point is a C function of a descriptor, so one
worker loop runs all kernels. docs/kernels.md describes the layout.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, register_jitable

from fastlle.kernels.vectors import INT64, define_intrinsic, get_element_type

# Word indices in a descriptor. Threads increment NEXT_ITEM, so words 1 to 7 pad its cache line.
NEXT_ITEM = 0
STOP = 8
CHUNK_SIZE = 9
NEXT_DESCRIPTOR = 10
FAILED_DESCRIPTOR = 11
ENTRY_POINT = 12
FIRST_ARGUMENT = 13

# Word indices in a NumPy array object, whose C struct has data, ndim and shape after the header.
ARRAY_DATA = object.__basicsize__ // 8
ARRAY_SHAPE = ARRAY_DATA + 2


@intrinsic
def load_word(_: Any, address: Any, index: Any) -> Any:
    """((int64 *) address)[index]"""

    def emit_body(builder: Any, base: Any, offset: Any) -> Any:
        return builder.load(builder.gep(builder.inttoptr(base, INT64.as_pointer()), [offset]))

    return define_intrinsic(types.int64(types.int64, types.int64), emit_body)


@intrinsic
def cast_to_pointer(_: Any, address: Any, dtype: Any) -> Any:
    """(dtype *) address"""
    pointer_type = get_element_type(dtype.dtype).as_pointer()
    signature = types.CPointer(dtype.dtype)(types.int64, dtype)
    return define_intrinsic(
        signature, lambda builder, base, _: builder.inttoptr(base, pointer_type)
    )


@intrinsic
def _fetch_add(_: Any, address: Any, increment: Any) -> Any:
    """Add `increment` to the word at `address` atomically, and return its previous value."""

    def emit_body(builder: Any, base: Any, value: Any) -> Any:
        counter = builder.inttoptr(base, INT64.as_pointer())
        return builder.atomic_rmw("add", counter, value, "monotonic")

    return define_intrinsic(types.int64(types.int64, types.int64), emit_body)


@intrinsic
def _call_entry_point(
    _: Any, address: Any, descriptor: Any, start: Any, stop: Any, worker: Any
) -> Any:
    pointer_type = ir.FunctionType(INT64, [INT64] * 4).as_pointer()

    def emit_body(builder: Any, function: Any, *arguments: Any) -> Any:
        return builder.call(builder.inttoptr(function, pointer_type), arguments)

    return define_intrinsic(types.int64(*[types.int64] * 5), emit_body)


@register_jitable
def run_worker_loop(descriptor: int, worker: int) -> None:
    """Claim chunks and run the linked descriptors' kernels on each, until none is left."""
    stop = load_word(descriptor, STOP)
    chunk_size = load_word(descriptor, CHUNK_SIZE)
    while not load_word(descriptor, FAILED_DESCRIPTOR):
        chunk_start = _fetch_add(descriptor + 8 * NEXT_ITEM, chunk_size)
        if chunk_start >= stop:
            return
        chunk_stop = min(chunk_start + chunk_size, stop)
        current = descriptor
        while current:
            entry_point = load_word(current, ENTRY_POINT)
            if not _call_entry_point(entry_point, current, chunk_start, chunk_stop, worker):
                cast_to_pointer(descriptor, np.int64)[FAILED_DESCRIPTOR] = current
                return
            current = load_word(current, NEXT_DESCRIPTOR)
