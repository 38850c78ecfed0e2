"""Dense samples as kernels read them: unchanged, or scaled to unit norm during the read."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastlle.data.validation import to_kernel_array
from fastlle.kernels.launch import Kernel, jitable
from fastlle.kernels.simd import get_pointer, get_row_pointer, is_uint8_pointer, prefetch
from fastlle.kernels.types import Array, Pointer, WorkChunk

type ScaledRow = tuple[Pointer, float]  # a row's stored values, and the scale to apply to them

PREFETCH_DISTANCE = 4  # rows between a prefetch and its read; hides the latency of memory
_CACHE_LINE_BYTES = 64
_MAX_INT32_TERMS = 32768  # a sum of this many squared uint8 differences fits in int32
_MIN_FEATURES_TO_AVOID_COPY = 32  # a copy of fewer features is small beside the graph


class ScaledMatrix(NamedTuple):
    """diag(row_scales) @ values."""

    values: Array
    row_scales: Array = np.empty(0)  # empty if every scale is 1


@jitable
def get_scaled_row(X: ScaledMatrix, row: int) -> ScaledRow:
    scale = get_pointer(X.row_scales, 0)[row] if len(X.row_scales) else 1.0
    return get_row_pointer(X.values, row), scale


@jitable
def prefetch_row(X: ScaledMatrix, row: int) -> None:
    for feature in range(0, X.values.shape[1], _CACHE_LINE_BYTES // X.values.itemsize):
        prefetch(get_row_pointer(X.values, row), feature)


@jitable
def get_scaled_entry(x: ScaledRow, feature: int) -> float:
    """Rounding to float32 makes multiples of a row equal, and prevents a fused multiply-add."""
    return np.float64(np.float32(x[0][feature] * x[1]))


@jitable
def get_entry(x: ScaledRow, feature: int) -> float:
    """Like `get_scaled_entry`, but exact for a row whose scale is 1."""
    return np.float64(x[0][feature]) if x[1] == 1 else get_scaled_entry(x, feature)


@jitable
def compute_squared_distance(x: ScaledRow, y: ScaledRow, n_features: int) -> float:
    """Return |x - y|², exactly for uint8 and in float64 otherwise."""
    total = 0.0
    if is_uint8_pointer(x[0]) and is_uint8_pointer(y[0]):
        for start in range(0, n_features, _MAX_INT32_TERMS):
            a = get_pointer(x[0], start)
            b = get_pointer(y[0], start)
            partial_sum = np.int32(0)
            for feature in range(min(_MAX_INT32_TERMS, n_features - start)):
                difference = np.int16(np.int16(a[feature]) - np.int16(b[feature]))
                square = np.int32(np.int32(difference) * np.int32(difference))
                partial_sum = np.int32(partial_sum + square)
            total += partial_sum
    elif x[1] == y[1] == 1:
        for feature in range(n_features):
            total += (np.float64(x[0][feature]) - np.float64(y[0][feature])) ** 2
    else:
        for feature in range(n_features):
            total += (get_scaled_entry(x, feature) - get_scaled_entry(y, feature)) ** 2
    return total


@Kernel
def _compute_inverse_norms(chunk: WorkChunk, X: Array, out: Array) -> None:
    """out[i] = 1 / |X[i]|, or 1 for a row of zeros."""
    for row in range(chunk.start, chunk.stop):
        x = get_row_pointer(X, row)
        squared_norm = 0.0
        for feature in range(X.shape[1]):
            squared_norm += np.float64(x[feature]) ** 2
        out[row] = 1 / np.sqrt(squared_norm) if squared_norm else 1.0


@dataclass(frozen=True)
class NormalizedRows:
    """A lazy float32 array of unit rows: indexing computes the requested rows."""

    matrix: ScaledMatrix
    dtype = np.dtype(np.float32)
    itemsize = dtype.itemsize

    @property
    def shape(self) -> tuple[int, ...]:
        return self.matrix.values.shape

    def __len__(self) -> int:
        return len(self.matrix.values)

    def __getitem__(self, rows: Any) -> Array:
        values = self.matrix.values[rows]
        out = np.empty(values.shape, self.dtype)
        return np.multiply(values, self.matrix.row_scales[rows][..., None], out=out)


def as_scaled_matrix(data: Array | NormalizedRows) -> ScaledMatrix:
    return data.matrix if isinstance(data, NormalizedRows) else ScaledMatrix(data)


def normalize_rows(data: Array) -> Array | NormalizedRows:
    """Scale each nonzero row to unit norm. Wide float32 data is not copied."""
    if np.result_type(data.dtype, np.float32) == np.float32:
        row_scales = np.empty(len(data))
        _compute_inverse_norms.launch(len(data), data, row_scales)
        normalized = NormalizedRows(ScaledMatrix(data, row_scales))
        if data.dtype == np.float32 and data.shape[1] >= _MIN_FEATURES_TO_AVOID_COPY:
            return normalized
        return to_kernel_array(normalized[:])
    out = data.astype(np.float64)
    # Dividing by the largest entry first avoids overflow, and makes multiples of a row equal.
    max_magnitudes = np.maximum(out.max(axis=1), -out.min(axis=1))
    out /= np.where(max_magnitudes > 0, max_magnitudes, 1)[:, None]
    out /= np.maximum(np.sqrt(np.einsum("ij,ij->i", out, out)), 1)[:, None]
    return to_kernel_array(out)
