"""Validation and conversion that all kinds of input share."""

from typing import Any

import numpy as np
from scipy import sparse

from fastlle.errors import InputError
from fastlle.kernels.csr import validate_csr
from fastlle.kernels.elementwise import ELEMENTWISE_CHUNK_SIZE
from fastlle.kernels.launch import Kernel
from fastlle.kernels.simd import get_pointer
from fastlle.kernels.types import Array, WorkChunk

MAX_SAMPLES = 2**31 - 1  # sample and feature indices are int32
N_SCALE_VALUES = 64  # `choose_scale_factor` needs only the median's order of magnitude
N_GRID_SAMPLES = 61  # for `compute_rounding_grid`; a prime, so periodic data is not aliased
_MAX_EXACT_FLOAT32_INTEGER = 2**24
_MAX_TYPICAL_MAGNITUDE = 1e50  # from its inverse to this, fourth powers stay far inside float64
_MAX_SCALE_EXPONENT = 1000  # keeps the scale factor itself finite
_MAX_MAGNITUDE = 1e140  # sums of squares of such values stay finite
_MIN_PARALLEL_SIZE = 2**23  # NumPy scans fewer values in less time than a kernel takes to load


def check_shape(shape: tuple[int, ...]) -> None:
    """Raise InputError unless `shape` is that of a nonempty matrix with int32 indices."""
    if len(shape) == 3:
        raise InputError(
            f"Expected a 2D array of samples by features, got 3D input of shape {shape}. Reshape "
            f"your data: for a stack of {shape[0]:,} images, use X.reshape(len(X), -1); for a cube "
            f"of {shape[0] * shape[1]:,} pixels with {shape[2]:,} bands each, use "
            "X.reshape(-1, X.shape[-1])."
        )
    if len(shape) != 2:
        raise InputError(
            f"Expected a 2D array of samples by features, got {len(shape)}D input of shape "
            f"{shape}. Reshape your data with X.reshape(len(X), -1), or X.reshape(1, -1) for a "
            "single sample."
        )
    if 0 in shape:
        raise InputError(
            f"X is empty: it has 0 {'sample' if shape[0] == 0 else 'feature'}(s) (shape={shape}) "
            "while a minimum of 1 is required. Check the step that loads or filters the data."
        )
    if shape[0] > MAX_SAMPLES:
        raise InputError(
            f"X has {shape[0]:,} samples, and the limit is {MAX_SAMPLES:,}. Embed a subsample."
        )
    if shape[1] > MAX_SAMPLES:
        raise InputError(
            f"X has {shape[1]:,} features, and the limit is {MAX_SAMPLES:,}. Drop the empty ones."
        )


def _convert_data_frame(frame: Any) -> Array:
    """Return the frame's values, with NaN for missing ones. Errors name the column."""
    for name, dtype in frame.dtypes.items():
        if dtype.kind in "mM":
            raise InputError(f"Column {name!r} holds times ({dtype}). Convert or drop it.")
    array = np.asarray(frame)
    if array.dtype.kind != "O":
        return array
    array = np.where(frame.isna(), np.nan, array)
    converted = np.empty(array.shape)
    for column, name in enumerate(frame.columns):
        try:
            converted[:, column] = array[:, column]
        except ValueError as error:
            raise InputError(
                f"Column {name!r} is not numeric ({error}). Convert or drop it."
            ) from None
    return converted


def to_numeric_array(values: Any) -> Array:
    """Return an array of real numbers, in the dtype of `values` if that is numeric."""
    if hasattr(values, "obsm"):
        raise InputError(
            "X is an AnnData object. Use fastlle.tl.lle(adata), or pass adata.X or "
            "adata.obsm['X_pca']."
        )
    if hasattr(values, "iloc") and values.ndim == 2:
        values = _convert_data_frame(values)
    if np.ma.is_masked(values):
        values = np.ma.filled(values.astype(float), np.nan)
    try:
        array = np.asarray(values)
        if array.dtype.kind == "O":
            array = array.astype(np.float64)
    except ValueError as error:
        raise InputError(f"X must be a table of numbers: {error}") from None
    if array.dtype.kind == "c":
        raise InputError(
            f"Complex data not supported: X has dtype {array.dtype}. Pass real values."
        )
    if array.dtype.kind not in "biuf":
        raise InputError(f"X has dtype {array.dtype}, but must hold numbers. Convert or drop text.")
    return array


def to_dense_array(values: Any) -> Array:
    """Like `to_numeric_array`, but also converts a sparse matrix."""
    return to_numeric_array(validate_csr(values).toarray() if sparse.issparse(values) else values)


def _choose_kernel_dtype(array: Array) -> Any:
    """Prefer uint8, float32 and float64 where they are exact: each dtype compiles new kernels."""
    dtype = array.dtype
    if dtype.kind in "bu" and dtype.itemsize == 1:
        return np.uint8
    if dtype.itemsize > 8:
        return np.float64
    if dtype.itemsize <= 2:
        return np.float32
    if dtype.kind != "f" and array.size:
        max_magnitude = max(-int(array.min()), int(array.max()))
        if max_magnitude < _MAX_EXACT_FLOAT32_INTEGER:
            return np.float32
    return dtype.newbyteorder("=")


def to_kernel_array(values: Any) -> Array:
    """Return `values` as a read-only, row-major array, in a dtype that kernels read."""
    array = to_numeric_array(values)
    array = np.require(array, _choose_kernel_dtype(array), ["C", "A"]).view(np.ndarray)
    array.flags.writeable = False
    return array


def make_nonfinite_error(value: float, row: Any, column: Any) -> InputError:
    return InputError(
        f"X contains {'NaN' if np.isnan(value) else 'infinity'} at row {row}, column {column} "
        "(counting from 0), but every value must be finite. Drop such samples, impute the values "
        "with sklearn.impute, or use metric='nan_euclidean'."
    )


@Kernel
def _find_max_magnitudes(chunk: WorkChunk, bits: Array, magnitude_mask: int, out: Array) -> None:
    """Without their signs, floats are ordered as their bits are, and NaN is above infinity."""
    values = get_pointer(bits, chunk.start)
    largest = 0
    for i in range(chunk.stop - chunk.start):
        largest = max(largest, values[i] & magnitude_mask)
    out[chunk.start // ELEMENTWISE_CHUNK_SIZE] = largest


def _find_max_magnitude(X: Array) -> float:
    if X.size < _MIN_PARALLEL_SIZE or not X.flags.c_contiguous or X.dtype not in ("f4", "f8"):
        return float(np.maximum(-float(X.min(initial=0)), float(X.max(initial=0))))
    bits = np.asarray(X).reshape(-1).view(f"i{X.itemsize}")
    out = np.empty(-(-len(bits) // ELEMENTWISE_CHUNK_SIZE), bits.dtype)
    mask = int(np.iinfo(bits.dtype).max)
    _find_max_magnitudes.launch(len(bits), bits, mask, out, chunk_size=ELEMENTWISE_CHUNK_SIZE)
    return float(out.max().view(X.dtype))


def compute_max_magnitude(X: Array) -> float:
    """Return the largest absolute value in the matrix X, or raise InputError if not finite."""
    magnitude = _find_max_magnitude(X)
    if not np.isfinite(magnitude):
        row, column = divmod(int(np.isfinite(X).argmin()), X.shape[1])
        raise make_nonfinite_error(X[row, column], row, column)
    return magnitude


def check_not_constant(is_constant: Array) -> None:
    if is_constant.any():
        raise InputError(
            f"metric='correlation' is undefined for row {is_constant.argmax()} of X (counting from "
            "0), whose values are all equal. Drop such samples, or use metric='cosine'."
        )


def choose_scale_factor(lengths: Array) -> float:
    """Return 1, or a power of two that brings an extreme median of `lengths` close to 1."""
    lengths = np.sort(lengths[lengths > 0])
    median = float(lengths[len(lengths) // 2]) if len(lengths) else 1.0
    if 1 / _MAX_TYPICAL_MAGNITUDE < median < _MAX_TYPICAL_MAGNITUDE:
        return 1.0
    return 2.0 ** -int(np.clip(np.log2(median), -_MAX_SCALE_EXPONENT, _MAX_SCALE_EXPONENT))


def compute_rounding_grid(ranges: Array, dtype: Any) -> float:
    """Return a power of two halfway, in bits, from the median of `ranges` to its rounding error.

    Return 0 for an integer `dtype`, which has no rounding error.
    """
    ranges = ranges[ranges > 0]
    if np.dtype(dtype).kind != "f" or not len(ranges):
        return 0.0
    return float(2.0 ** (np.floor(np.log2(np.median(ranges))) - np.finfo(dtype).nmant // 2 - 2))


def check_magnitude(max_magnitude: float, scale_factor: float) -> None:
    """Raise InputError if the square of a value, already times `scale_factor`, could overflow."""
    if max_magnitude > _MAX_MAGNITUDE:
        raise InputError(
            f"X holds a value of magnitude {max_magnitude / scale_factor:.3g}, too far from the "
            "others to square in float64. It may mark missing data: drop or replace it."
        )
