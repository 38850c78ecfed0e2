"""Samples quantized to small integers, whose distances cost a fraction of the exact ones."""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fastlle.data import Dataset
from fastlle.data.scaled_matrix import (
    PREFETCH_DISTANCE,
    ScaledMatrix,
    as_scaled_matrix,
    get_scaled_row,
    prefetch_row,
)
from fastlle.kernels.integer_product import PRODUCT_WIDTH_MULTIPLE, compute_integer_product
from fastlle.kernels.launch import Kernel, allocate_aligned, allocate_workspace, jitable
from fastlle.kernels.simd import get_pointer, get_row_pointer, prefetch
from fastlle.kernels.types import Array, Pointer, WorkChunk

_CACHE_LINE_BYTES = 64
_MAX_CODE_NORM = 40_000  # the product of two codes then fits in int32, after rounding too
_MAX_PREFETCH_BYTES = 1024  # of one code; the processor fetches the rest of a longer one itself
_CODE_PREFETCH_DISTANCE = 6  # in samples


class QuantizedSamples(NamedTuple):
    """Sample i is approximately origin + s * codes[i], with a scale s of its own."""

    codes: Array  # (samples, width), int8 or int16, padded with zeros
    factors: Array  # (samples, 2): s, and s² |codes[i]|²
    max_code: int
    input_indices: Array
    min_separation: int


@jitable
def quantize_vector(values: Pointer, n_values: int, max_code: int, code: Pointer) -> float:
    """Write code = round(values / s), and return s: the smallest that overflows no product."""
    squared_norm = 0.0
    for i in range(n_values):
        squared_norm += values[i] ** 2
    min_scale = max(np.sqrt(squared_norm), 1e-150) / _MAX_CODE_NORM
    max_value = np.int32(0)  # LLVM vectorizes a maximum of integers, but not of floats
    for i in range(n_values):
        max_value = max(max_value, np.int32(abs(values[i]) / min_scale))
    scale = min_scale * max(1.0, (max_value + 1) / max_code)
    for i in range(n_values):
        code[i] = np.int32(np.rint(values[i] / scale))
    return scale


@Kernel
def _quantize_rows(
    chunk: WorkChunk,
    X: ScaledMatrix,
    rows: Array,
    origin: Array,
    samples: QuantizedSamples,
    workspace: Array,
) -> None:
    n_features = X.values.shape[1]
    width = samples.codes.shape[1]
    offsets = get_row_pointer(workspace, chunk.worker)
    center = get_pointer(origin, 0)
    for feature in range(n_features, width):
        offsets[feature] = 0
    for i in range(chunk.start, chunk.stop):
        prefetch_row(X, rows[min(i + PREFETCH_DISTANCE, len(rows) - 1)])
        values, row_scale = get_scaled_row(X, rows[i])
        for feature in range(n_features):
            offsets[feature] = values[feature] * row_scale - center[feature]
        code = get_row_pointer(samples.codes, i)
        scale = quantize_vector(offsets, width, samples.max_code, code)
        samples.factors[i, 0] = scale
        samples.factors[i, 1] = scale**2 * compute_integer_product(code, code, width)


def quantize_samples(
    dataset: Dataset, origin: Array, min_separation: int, dtype: DTypeLike
) -> QuantizedSamples:
    width = -(-dataset.n_features // PRODUCT_WIDTH_MULTIPLE) * PRODUCT_WIDTH_MULTIPLE
    codes = allocate_aligned(len(dataset), width, dtype=dtype)
    samples = QuantizedSamples(
        codes=codes,
        factors=allocate_aligned(len(dataset), 2),
        max_code=int(np.iinfo(codes.dtype).max),
        input_indices=dataset.indices,
        min_separation=min_separation,
    )
    X = as_scaled_matrix(dataset.data)
    workspace = allocate_workspace(width)
    _quantize_rows.launch(
        len(dataset), X, dataset.indices, origin, samples, workspace, chunk_size=64
    )
    return samples


@jitable
def is_allowed_pair(samples: QuantizedSamples, a: int, b: int) -> bool:
    """For two different samples. It reads no memory unless `min_separation` is set."""
    input_indices = get_pointer(samples.input_indices, 0)
    separation = samples.min_separation
    return separation == 0 or abs(input_indices[a] - input_indices[b]) > separation


@jitable
def prefetch_sample(samples: QuantizedSamples, sample: int) -> None:
    codes = samples.codes
    prefetch(get_row_pointer(samples.factors, sample), 0)
    n_entries = min(codes.shape[1], _MAX_PREFETCH_BYTES // codes.itemsize)
    for offset in range(0, n_entries, _CACHE_LINE_BYTES // codes.itemsize):
        prefetch(get_row_pointer(codes, sample), offset)


@jitable
def write_products(
    samples: QuantizedSamples, code: Pointer, members: Pointer, n_members: int, products: Pointer
) -> None:
    """Write code · (x - origin) for each sample x in `members`."""
    for i in range(min(_CODE_PREFETCH_DISTANCE, n_members)):
        prefetch_sample(samples, members[i])
    for i in range(n_members):
        if i + _CODE_PREFETCH_DISTANCE < n_members:
            prefetch_sample(samples, members[i + _CODE_PREFETCH_DISTANCE])
        other_code = get_row_pointer(samples.codes, members[i])
        product = compute_integer_product(code, other_code, samples.codes.shape[1])
        products[i] = product * get_row_pointer(samples.factors, members[i])[0]


@jitable
def compute_code_distance(samples: QuantizedSamples, a: int, b: int) -> float:
    """Return the squared distance between two quantized samples."""
    a_factors = get_row_pointer(samples.factors, a)
    b_factors = get_row_pointer(samples.factors, b)
    product = compute_integer_product(
        get_row_pointer(samples.codes, a), get_row_pointer(samples.codes, b), samples.codes.shape[1]
    )
    return a_factors[1] + b_factors[1] - 2 * a_factors[0] * b_factors[0] * product
