"""Protecting a fitted model's training data from later changes by the caller."""

import os
import zlib
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.sparse import issparse

from fastlle.data.base import Dataset
from fastlle.data.scaled_matrix import NormalizedRows, as_scaled_matrix
from fastlle.data.validation import to_kernel_array
from fastlle.errors import InputError
from fastlle.kernels.elementwise import copy_array
from fastlle.kernels.selection import sample_evenly
from fastlle.kernels.types import Array

_N_CHECKSUM_ROWS = 256  # every use of the model verifies these, so they must be quick to read
_MIN_PARALLEL_COPY_BYTES = 2**24  # NumPy copies fewer in less time than a kernel takes to load


def _copy_source(source: Any) -> Any:
    is_buffer = type(source) is np.ndarray and source.flags.c_contiguous and source.dtype != object
    if not is_buffer or source.nbytes < _MIN_PARALLEL_COPY_BYTES:
        return source.copy()
    out = np.empty_like(source)
    copy_array(out.reshape(-1).view(np.uint8), source.reshape(-1).view(np.uint8))
    return out


def copy_input(dataset: Dataset) -> Dataset:
    """Return the same dataset, sharing no memory with the user's input."""
    source = _copy_source(dataset.source)
    if not isinstance(source, np.ndarray):  # `data` of sparse input is always a copy
        return replace(dataset, source=source)
    source.flags.writeable = False
    data = dataset.data
    matrix = as_scaled_matrix(data)
    if not issparse(data) and np.may_share_memory(matrix.values, dataset.source):
        data = to_kernel_array(source)
        if len(matrix.row_scales):
            data = NormalizedRows(matrix._replace(values=data))
    return replace(dataset, source=source, data=data)


class FileStatus(NamedTuple):
    inode: int
    size: int
    modified_ns: int


def _read_file_status(path: Any) -> FileStatus | None:
    with suppress(OSError, TypeError):  # a deleted or anonymous file stays valid while it is mapped
        status = os.stat(path)
        return FileStatus(status.st_ino, status.st_size, status.st_mtime_ns)
    return None


def _compute_checksum(array: Array) -> int:
    return zlib.crc32(array[sample_evenly(len(array), _N_CHECKSUM_ROWS)].tobytes())


class MappedInput(NamedTuple):
    """A read-only memory-mapped input, and the state of its file at the time of the fit."""

    array: Array
    path: Any
    file_status: FileStatus | None
    checksum: int  # a write through another map need not update the modification time

    @classmethod
    def from_array(cls, array: Any) -> Self | None:
        """Return None unless `array` is a view of a read-only map; any other must be copied."""
        base = array
        while isinstance(base, np.ndarray) and isinstance(base.base, np.ndarray):
            base = base.base
        if not isinstance(base, np.memmap) or base.base is None or base.mode != "r":
            return None
        return cls(
            array=array,
            path=base.filename,
            file_status=_read_file_status(base.filename),
            checksum=_compute_checksum(array),
        )

    def check(self) -> None:
        """Raise InputError if the file has changed since the fit."""
        before = self.file_status
        now = _read_file_status(self.path)
        # The status is compared first, because reading past the end of a truncated file crashes.
        is_modified = now and before and now.inode == before.inode and now != before
        if is_modified or _compute_checksum(self.array) != self.checksum:
            raise InputError(
                f"The model reads its training samples from the memory-mapped file {self.path}, "
                "which has changed since the fit. Fit again, or fit on a copy: np.array(X)."
            )
