"""Parallel copies of some rows, or some entries, of a sparse matrix."""

from typing import NamedTuple

import numpy as np

from fastlle.kernels.csr import CSRArrays
from fastlle.kernels.launch import Kernel
from fastlle.kernels.simd import get_pointer
from fastlle.kernels.types import Array, WorkChunk

_CHUNK_SIZE = 1024  # rows; a row costs only a short copy


class _RowSelection(NamedTuple):
    """Rows of `first` stacked on `second`."""

    first: CSRArrays
    second: CSRArrays
    rows: Array  # int64; empty selects every row of `first`
    entry_mask: Array  # uint8, for the entries of `first`; empty keeps them all


@Kernel
def _copy_rows(chunk: WorkChunk, selection: _RowSelection, cursors: Array, out: CSRArrays) -> None:
    """Advance the chunk's cursor past its entries, and write them unless `out.indptr` is empty."""
    n_first_rows = len(selection.first.indptr) - 1
    is_writing = len(out.indptr) > 0
    cursor = cursors[chunk.start // _CHUNK_SIZE]
    for i in range(chunk.start, chunk.stop):
        row = selection.rows[i] if len(selection.rows) else i
        matrix = selection.first
        if row >= n_first_rows:
            matrix = selection.second
            row -= n_first_rows
        start = get_pointer(matrix.indptr, row)[0]
        stop = get_pointer(matrix.indptr, row)[1]
        if not (is_writing or len(selection.entry_mask)):
            cursor += stop - start
            continue
        for entry in range(start, stop):
            if len(selection.entry_mask) and not get_pointer(selection.entry_mask, 0)[entry]:
                continue
            if is_writing:
                get_pointer(out.indices, 0)[cursor] = get_pointer(matrix.indices, 0)[entry]
                get_pointer(out.values, 0)[cursor] = get_pointer(matrix.values, 0)[entry]
            cursor += 1
        if is_writing:
            out.indptr[i + 1] = cursor
    cursors[chunk.start // _CHUNK_SIZE] = cursor


def _copy_selection(selection: _RowSelection, n_rows: int) -> CSRArrays:
    def copy_rows(cursors: Array, n_offsets: int, n_entries: int) -> CSRArrays:
        out = CSRArrays(
            indptr=np.empty(n_offsets, np.int64),
            indices=np.empty(n_entries, selection.first.indices.dtype),
            values=np.empty(n_entries, selection.first.values.dtype),
        )
        out.indptr[:1] = 0
        _copy_rows.launch(n_rows, selection, cursors, out, chunk_size=_CHUNK_SIZE)
        return out

    offsets = np.zeros(-(-n_rows // _CHUNK_SIZE) + 1, np.int64)
    copy_rows(offsets[1:], 0, 0)
    offsets = offsets.cumsum()
    return copy_rows(offsets, n_rows + 1, offsets[-1])


def take_rows(first: CSRArrays, rows: Array, second: CSRArrays | None = None) -> CSRArrays:
    """Return `rows` of `first`, stacked on `second` if that is given."""
    rows = np.ascontiguousarray(rows, np.int64)
    n_rows = len(first.indptr) - 1 + (len(second.indptr) - 1 if second else 0)
    if rows.view(np.uint64).max(initial=0) >= n_rows and len(rows):
        raise IndexError(f"Rows {rows.min()} to {rows.max()} are out of range [0, {n_rows}).")
    selection = _RowSelection(first, second or first, rows, np.empty(0, np.uint8))
    return _copy_selection(selection, len(rows))


def filter_entries(matrix: CSRArrays, mask: Array) -> CSRArrays:
    """Return the entries of `matrix` where `mask` is true."""
    assert mask.shape == matrix.indices.shape
    mask = np.ascontiguousarray(mask, bool).view(np.uint8)
    selection = _RowSelection(matrix, matrix, np.empty(0, np.int64), mask)
    return _copy_selection(selection, len(matrix.indptr) - 1)
