"""Generated source code that connects kernels and worker loops to the launch descriptor."""

import struct
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from fastlle.kernels import abi
from fastlle.kernels.cache import CacheEntry
from fastlle.kernels.cache_key import compute_digest
from fastlle.kernels.target import JIT_OPTIONS
from fastlle.kernels.types import WorkChunk

_KERNEL_SOURCE = """def {name}(descriptor, start, stop, worker):
    kernel(WorkChunk(start, stop, worker), {arguments})
    return 1
"""
_SERIAL_LOOP_SOURCE = """def entry_serial(descriptor, worker):
    run_worker_loop(descriptor, worker)
"""
_PARALLEL_LOOP_SOURCE = """def entry_parallel(descriptor, n_threads):
    for worker in numba.prange(n_threads):
        run_worker_loop(descriptor, np.int64(worker))
"""


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `jitable`, but Numba inlines `function` before it generates any LLVM code.

    LLVM compiles a `jitable` function once by itself, and again inside each function above it in
    the call graph. So this saves compilation for a function that mostly calls large ones. Call it
    only from compiled code.
    """
    return numba.njit(inline="always", **JIT_OPTIONS)(function)


def flatten_arguments(values: tuple[Any, ...], type_key: list[Any], words: list[Any]) -> None:
    """Append the types of `values` to `type_key`, and their descriptor words to `words`."""
    for value in values:
        if isinstance(value, np.ndarray):
            type_key += value.dtype, value.ndim, value.flags.c_contiguous
            words.append(id(value))
        elif isinstance(value, tuple):
            type_key += type(value), len(value)
            flatten_arguments(value, type_key, words)
        else:
            type_key.append(type(value))
            words.append(value)


def _generate_argument(value: Any, format_codes: list[str], namespace: dict[str, Any]) -> str:
    """An expression that reads a value of this type from the descriptor's next words.

    Appends the `struct` codes of those words to `format_codes`, and adds any named tuple classes
    to `namespace`.
    """
    if isinstance(value, tuple):
        items = "".join(f"{_generate_argument(item, format_codes, namespace)}, " for item in value)
        if type(value) is tuple:
            return f"({items})"
        class_name = f"{type(value).__name__}_{len(namespace)}"  # two classes may share a name
        namespace[class_name] = type(value)
        return f"{class_name}({items})"
    index = abi.FIRST_ARGUMENT + len(format_codes)
    if isinstance(value, float | np.floating):
        format_codes.append("d")
        return f"cast_to_pointer(descriptor, np.float64)[{index}]"
    format_codes.append("q")
    word = f"load_word(descriptor, {index})"
    if isinstance(value, bool | np.bool_):
        return f"{word} != 0"
    if not isinstance(value, np.ndarray):
        return word
    if not value.flags.c_contiguous:
        raise TypeError(f"Kernels take only C-contiguous arrays, got strides={value.strides}.")
    dtype_name = "bool_" if value.dtype == bool else value.dtype.name
    data = f"cast_to_pointer(load_word({word}, {abi.ARRAY_DATA}), np.{dtype_name})"
    shape = "".join(
        f"load_word(load_word({word}, {abi.ARRAY_SHAPE}), {axis}), " for axis in range(value.ndim)
    )
    return f"numba.carray({data}, ({shape}))"


def generate_entry_point(
    kernel: Callable[..., None], arguments: tuple[Any, ...]
) -> tuple[CacheEntry, struct.Struct]:
    """The C function that runs `kernel` on these argument types, and its descriptor's layout.

    The C function returns 1. An exception cannot propagate from it: Numba prints the exception and
    returns 0.
    """
    format_codes: list[str] = []
    namespace = {
        "kernel": inlined(kernel),
        "WorkChunk": WorkChunk,
        "load_word": abi.load_word,
        "cast_to_pointer": abi.cast_to_pointer,
        "numba": numba,
        "np": np,
    }
    expressions = [_generate_argument(value, format_codes, namespace) for value in arguments]
    name = f"{kernel.__module__.rpartition('.')[2]}_{kernel.__name__.strip('_')}"
    # All entry points have one C signature, so only the name can make their symbols unique.
    unique_name = f"entry_{name}_{compute_digest(kernel.__module__, expressions)}"
    entry = CacheEntry(
        name,
        _KERNEL_SOURCE.format(name=unique_name, arguments=", ".join(expressions)),
        namespace,
        lambda cache: numba.cfunc("i8(i8, i8, i8, i8)", cache=cache, **JIT_OPTIONS),
    )
    return entry, struct.Struct("".join([f"={8 * abi.ENTRY_POINT}xq", *format_codes]))


def compile_worker_loop(parallel: bool) -> Callable[[int, int], None]:
    """Compile f(descriptor, n), which runs on n threads if `parallel`, else as thread n."""
    return CacheEntry(
        "loop",
        _PARALLEL_LOOP_SOURCE if parallel else _SERIAL_LOOP_SOURCE,
        {"run_worker_loop": abi.run_worker_loop, "numba": numba, "np": np},
        lambda cache: numba.njit("void(i8, i8)", cache=cache, nogil=True, parallel=parallel),
    ).load_function()
