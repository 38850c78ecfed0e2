"""A triangular factor in single or double precision. Solves with it are in double precision.

A panel of w pivots stores its inverted w x w diagonal block, and then its w off-diagonal rows.
"""

import ctypes
import platform
from typing import NamedTuple

import numpy as np

from fastlle.kernels.launch import allocate_aligned, jitable
from fastlle.kernels.simd import get_pointer
from fastlle.kernels.types import Array, Pointer

_MIN_ENTRIES_FOR_TRIM = 1 << 25  # beside a smaller factor, reusing the heap saves more


class TriangularFactor(NamedTuple):
    """Two views of one buffer, so that a kernel serves both precisions without recompiling."""

    double: Array
    single: Array
    is_single: bool

    @property
    def entries(self) -> Array:
        return self.single if self.is_single else self.double


def allocate_factor(n_entries: int, is_single: bool) -> TriangularFactor:
    if n_entries >= _MIN_ENTRIES_FOR_TRIM and platform.libc_ver()[0] == "glibc":
        # The ordering's freed arrays stay in the heap, where no allocation this large reuses them.
        ctypes.CDLL(None).malloc_trim(0)
    buffer = allocate_aligned(n_entries // 2 + 1 if is_single else n_entries)
    return TriangularFactor(buffer, buffer.view(np.float32), is_single)


@jitable
def load_entries(factor: TriangularFactor, offset: int, count: int, buffer: Pointer) -> Pointer:
    """Return factor[offset : offset + count] as float64, converted in `buffer` if necessary."""
    if not factor.is_single:
        return get_pointer(factor.double, offset)
    single = get_pointer(factor.single, offset)
    for i in range(count):
        buffer[i] = single[i]
    return buffer


@jitable
def get_prefetch_pointer(factor: TriangularFactor, offset: int) -> Pointer:
    """The address of an entry, which need not exist."""
    return get_pointer(factor.double, offset // 2 if factor.is_single else offset)
