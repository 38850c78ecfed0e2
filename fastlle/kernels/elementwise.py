"""Parallel versions of elementwise NumPy operations, which would be serial bottlenecks."""

import numpy as np

from fastlle.kernels.launch import Kernel
from fastlle.kernels.simd import get_pointer
from fastlle.kernels.target import FLOAT64_PER_PAGE
from fastlle.kernels.types import Array, WorkChunk

ELEMENTWISE_CHUNK_SIZE = 16384  # long enough that claiming a chunk costs little beside its work
_MIN_PARALLEL_GATHER_SIZE = 400_000  # NumPy's few gathers of fewer take less than a kernel's load
_MIN_RESIDENT_SIZE = 2**20  # float64 in four huge pages; fewer faults cost less than that load


@Kernel
def _copy_elements(chunk: WorkChunk, out: Array, source: Array) -> None:
    """out.flat[i] = source.flat[i]"""
    target = get_pointer(out, chunk.start)
    values = get_pointer(source, chunk.start)
    for i in range(chunk.stop - chunk.start):
        target[i] = values[i]


def copy_array(out: Array, source: Array) -> Array:
    """`out[:] = source`, for C-contiguous arrays of one shape."""
    assert out.shape == source.shape
    _copy_elements.launch(out.size, out, source, chunk_size=ELEMENTWISE_CHUNK_SIZE)
    return out


@Kernel
def _touch_pages(chunk: WorkChunk, out: Array) -> None:
    for i in range(chunk.start, chunk.stop, FLOAT64_PER_PAGE):
        out[i] = 0


def allocate_resident(shape: tuple[int, ...]) -> Array:
    """`np.empty(shape)`, with its page faults taken in parallel.

    For an array that is filled in batches, in each of which all threads would wait for one fault.
    """
    out = np.empty(shape)
    if out.size >= _MIN_RESIDENT_SIZE:
        _touch_pages.launch(out.size, out.reshape(-1), chunk_size=ELEMENTWISE_CHUNK_SIZE)
    return out


@Kernel
def _gather_elements(chunk: WorkChunk, source: Array, indices: Array, out: Array) -> None:
    for i in range(chunk.start, chunk.stop):
        out[i] = source[indices[i]]


def gather_indices(source: Array, indices: Array) -> Array:
    """`source[indices]`, for indices in range. Parallel for long int32 `indices` into integers."""
    is_supported = source.dtype in (np.int32, np.int64) and indices.dtype == np.int32
    is_supported &= source.ndim == indices.ndim == 1
    if not is_supported or len(indices) < _MIN_PARALLEL_GATHER_SIZE:
        return source[indices]
    out = np.empty(len(indices), source.dtype)
    arguments = np.ascontiguousarray(source), np.ascontiguousarray(indices), out
    _gather_elements.launch(len(out), *arguments, chunk_size=ELEMENTWISE_CHUNK_SIZE)
    return out
