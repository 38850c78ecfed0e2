"""Kernels: serial functions over a range of items, which all threads run concurrently.

Kernels neither allocate nor check bounds: their callers validate shapes and pass a workspace. With
NUMBA_DISABLE_JIT=1 they run as plain Python, and every access is checked.
"""

import ctypes
import math
import time
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable
from numpy.typing import DTypeLike

from fastlle.kernels import abi, pool, precompile
from fastlle.kernels.entry_points import flatten_arguments, generate_entry_point
from fastlle.kernels.target import JIT_ENABLED, JIT_OPTIONS
from fastlle.kernels.types import Array, WorkChunk
from fastlle.runtime import progress
from fastlle.runtime.threads import get_thread_count

_CACHE_LINE_BYTES = 64
_DEFAULT_CHUNK_SIZE = 1024  # amortizes the atomic claim over items of about a microsecond
_POISON_VALUE = -(2**30)  # fills a workspace in plain Python, to expose uninitialized reads

# An interruptible launch runs in batches. They grow until one takes long enough to hide the launch
# overhead, but still short enough for Ctrl-C.
_INITIAL_CHUNKS_PER_THREAD = 8
_BATCH_GROWTH_FACTOR = 4
_MIN_BATCH_SECONDS = 0.25


def jitable[Function: Callable[..., Any]](function: Function) -> Function:
    """Make `function` callable from kernels."""
    return register_jitable(**JIT_OPTIONS)(function)


class BoundKernel(NamedTuple):
    """A kernel with its arguments."""

    function: Callable[..., None]
    arguments: tuple[Any, ...]  # keeps alive the arrays whose addresses `descriptor` holds
    descriptor: Any = None


class Kernel:
    """A function of a `WorkChunk` and of numbers, C-contiguous arrays and tuples of those."""

    def __init__(self, function: Callable[..., None]) -> None:
        self.function = function
        self._specializations: dict[tuple[Any, ...], Any] = {}

    def bind_arguments(self, *arguments: Any) -> BoundKernel:
        """Pack `arguments` in a launch descriptor. The first call with these types compiles."""
        if not JIT_ENABLED:
            return BoundKernel(self.function, arguments)
        type_key: list[Any] = []
        words: list[Any] = []
        flatten_arguments(arguments, type_key, words)
        specialization = self._specializations.get(tuple(type_key))
        if specialization is None:
            entry, layout = generate_entry_point(self.function, arguments)
            precompile.request_entry(entry, self.function, arguments)
            entry_point = entry.load_function()
            specialization = (entry_point, layout, ctypes.c_int64 * (layout.size // 8))
            self._specializations[tuple(type_key)] = specialization
        entry_point, layout, descriptor_type = specialization
        descriptor = descriptor_type()
        layout.pack_into(descriptor, 0, entry_point.address, *words)
        return BoundKernel(self.function, arguments, descriptor)

    def launch(self, n_items: int, *arguments: Any, chunk_size: int = _DEFAULT_CHUNK_SIZE) -> None:
        """Run on the items [0, n_items), which threads claim `chunk_size` at a time."""
        items = range(0, n_items, chunk_size)
        launch_kernels([self.bind_arguments(*arguments)], items, get_thread_count())

    def launch_interruptible(self, n_items: int, *arguments: Any, chunk_size: int = 1) -> None:
        """Like `launch`, for long-running work; see `launch_kernels_interruptible`."""
        items = range(0, n_items, chunk_size)
        launch_kernels_interruptible([self.bind_arguments(*arguments)], items, n_items)


def _interpret_kernels(kernels: list[BoundKernel], items: range, n_threads: int) -> None:
    # The last thread's workspace ends where the array does, so an overrun raises IndexError.
    worker = n_threads - 1
    with np.errstate(all="ignore"):
        for start in items:
            chunk = WorkChunk(start, min(start + items.step, items.stop), worker)
            for kernel in kernels:
                kernel.function(chunk, *kernel.arguments)


def launch_kernels(kernels: list[BoundKernel], items: range, n_threads: int) -> None:
    """Each thread claims chunks of `items.step` items, and runs all `kernels` on each in order."""
    if not JIT_ENABLED:
        _interpret_kernels(kernels, items, n_threads)
        return
    for kernel, successor in pairwise(kernels):
        kernel.descriptor[abi.NEXT_DESCRIPTOR] = ctypes.addressof(successor.descriptor)
    descriptor = kernels[0].descriptor
    descriptor[abi.NEXT_ITEM] = items.start
    descriptor[abi.STOP] = items.stop
    descriptor[abi.CHUNK_SIZE] = items.step
    pool.dispatch_to_threads(ctypes.addressof(descriptor), min(n_threads, len(items)), kernels)
    if failed_address := descriptor[abi.FAILED_DESCRIPTOR]:
        function = next(
            kernel.function
            for kernel in kernels
            if ctypes.addressof(kernel.descriptor) == failed_address
        )
        raise RuntimeError(
            f"The kernel {function.__module__}.{function.__name__} failed with the exception "
            "printed above. Run with NUMBA_DISABLE_JIT=1 for a traceback."
        )


def launch_kernels_interruptible(kernels: list[BoundKernel], items: range, n_total: int) -> None:
    """`launch_kernels` in batches, between which Python handles signals and reports progress.

    The reported fraction reaches 1 at item `n_total`.
    """
    n_threads = get_thread_count()
    batch_size = _INITIAL_CHUNKS_PER_THREAD * items.step * n_threads
    start = items.start
    while start < items.stop:
        start_time = time.perf_counter()
        stop = min(items.stop, start + batch_size)
        launch_kernels(kernels, range(start, stop, items.step), n_threads)
        progress.report_progress(stop / n_total)
        if time.perf_counter() - start_time < _MIN_BATCH_SECONDS:
            batch_size *= _BATCH_GROWTH_FACTOR
        start = stop


def allocate_workspace(size: int, dtype: DTypeLike = np.float64, zeroed: bool = False) -> Array:
    """An array with one row of at least `size` elements for each thread."""
    n_threads = get_thread_count()
    if not JIT_ENABLED:
        return np.full((n_threads, size), 0 if zeroed else _POISON_VALUE, dtype)
    # Rows are aligned and at least two cache lines apart, which prevents false sharing.
    padded_size = (math.ceil(size / _CACHE_LINE_BYTES) + 2) * _CACHE_LINE_BYTES
    return allocate_aligned(n_threads, padded_size, dtype=dtype, zeroed=zeroed)


def allocate_aligned(*shape: int, dtype: DTypeLike = np.float64, zeroed: bool = False) -> Array:
    """A new array that starts on a cache line, so that no SIMD load straddles two."""
    buffer = (np.zeros if zeroed else np.empty)(math.prod(shape) + _CACHE_LINE_BYTES, dtype)
    address = ctypes.addressof(ctypes.c_char.from_buffer(buffer.data))
    return np.ndarray(shape, dtype, buffer, offset=-address % _CACHE_LINE_BYTES)
