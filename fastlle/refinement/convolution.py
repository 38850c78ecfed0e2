"""Periodic convolution with a force law, by the separable discrete Hartley transform.

The grids are small, so the transform of an axis is one float32 matrix product. That costs about as
much as an FFT, and threads can share it.
"""

import math

import numpy as np

from fastlle.kernels import launch
from fastlle.kernels.blas import NO_TRANSPOSE, TRANSPOSED, sgemm
from fastlle.kernels.launch import BoundKernel, Kernel, allocate_aligned
from fastlle.kernels.simd import get_pointer, get_row_pointer
from fastlle.kernels.target import FLOAT32_PER_CACHE_LINE
from fastlle.kernels.types import Array, WorkChunk
from fastlle.runtime.threads import get_thread_count

# A chunk writes whole cache lines, and has enough multiply-adds to amortize BLAS's setup. It does
# not depend on the thread count, so neither does the rounding.
_MIN_CHUNK_COST = 300_000
_NODES_PER_CHUNK = 2048
_MIN_PARALLEL_COST = 2_000_000  # multiply-adds of one axis; fewer take no longer than a launch


@Kernel
def _transform_last_axis(chunk: WorkChunk, basis: Array, rows: Array, out: Array) -> None:
    """out = basis @ rows', which makes the transformed axis the first."""
    n_rows, size = rows.shape
    sgemm((
        TRANSPOSED, NO_TRANSPOSE, chunk.stop - chunk.start, size, size,
        1, get_row_pointer(rows, chunk.start), size, get_pointer(basis, 0), size,
        0, get_pointer(out, chunk.start), n_rows,
    ))  # fmt: skip


@Kernel
def _multiply_spectra(
    chunk: WorkChunk, factors: Array, indices: Array, spectrum: Array, out: Array
) -> None:
    """out = factors * spectrum[indices]"""
    values = get_pointer(spectrum, 0)
    for i in range(chunk.start, chunk.stop):
        get_pointer(out, 0)[i] = get_pointer(factors, 0)[i] * values[get_pointer(indices, 0)[i]]


class LineConvolution:
    """`OddConvolution` on one axis, where a matrix would transform only a single row."""

    def __init__(self, filters: Array) -> None:
        self.signal = np.empty(filters.shape[1], np.float32)
        self._spectrum = 1j * np.fft.rfft(filters[0].astype(np.float32)).imag

    def compute_field(self) -> Array:
        return np.fft.irfft(np.fft.rfft(self.signal) * self._spectrum, len(self.signal))[:, None]


class OddConvolution:
    """Convolves `signal`, a flat float32 grid that the caller fills, with each of `filters`.

    Filter c is odd along the grid's axis -1 - c, and even along the others. Its product in the
    Hartley domain takes the signal's coefficient at the frequency that is negated on that axis.
    """

    def __init__(self, filters: Array) -> None:
        n_axes, size = filters.shape[:2]
        n_nodes = size**n_axes
        frequencies = np.arange(size)
        angles = 2 * np.pi / size * frequencies
        basis = (np.cos(angles) + np.sin(angles))[np.outer(frequencies, frequencies) % size]
        self._basis = basis.astype(np.float32)  # its own inverse, up to a factor of `size`

        nodes = np.arange(n_nodes, dtype=np.int32).reshape(filters.shape[1:])
        negated = np.stack([nodes.take(-frequencies, axis=-1 - c).ravel() for c in range(n_axes)])
        filters = filters.reshape(n_axes, n_nodes)
        # The Nyquist offset has no opposite, so only the odd part of a filter is used.
        factors = (filters - np.take_along_axis(filters, negated, axis=1)) / (2 * n_nodes)
        for _ in range(n_axes):
            factors = basis @ factors.reshape(-1, size).T
        factors = factors.reshape(n_nodes, n_axes).T.astype(np.float32, order="C")

        self._is_parallel = n_nodes * size >= _MIN_PARALLEL_COST
        self._launches: list[tuple[BoundKernel, range]] = []
        self.signal = allocate_aligned(n_nodes, dtype=np.float32)
        spectrum = self._append_transform(self.signal, n_axes)
        products = allocate_aligned(n_axes * n_nodes, dtype=np.float32)
        kernel = _multiply_spectra.bind_arguments(factors, negated, spectrum, products)
        self._launches.append((kernel, range(0, len(products), _NODES_PER_CHUNK)))
        self._field = self._append_transform(products, n_axes).reshape(n_nodes, n_axes)

    def _append_transform(self, values: Array, n_axes: int) -> Array:
        """Schedule the transform of the last `n_axes` axes of `values`, and return its buffer."""
        out = allocate_aligned(len(values), dtype=np.float32)
        n_lines = math.ceil(_MIN_CHUNK_COST / (FLOAT32_PER_CACHE_LINE * self._basis.size))
        for _ in range(n_axes):
            rows = values.reshape(-1, len(self._basis))
            kernel = _transform_last_axis.bind_arguments(self._basis, rows, out)
            self._launches.append((kernel, range(0, len(rows), n_lines * FLOAT32_PER_CACHE_LINE)))
            values, out = out, values
        return values

    def compute_field(self) -> Array:
        """Overwrite `signal`, and return the convolutions as the columns of a reused array."""
        for kernel, items in self._launches:
            launch.launch_kernels([kernel], items, get_thread_count() if self._is_parallel else 1)
        return self._field
