"""Samples that are the rows of a dense array, under a metric that reduces to the Euclidean one."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from fastlle.data import dense_gram, validation
from fastlle.data.base import Dataset, hash_entry, make_index_range
from fastlle.data.gram import GramBatch, GramBuffer
from fastlle.data.hashing import SampleSummaries, summarize_rows
from fastlle.data.linear_map import LinearMap
from fastlle.data.scaled_matrix import (
    PREFETCH_DISTANCE,
    ScaledMatrix,
    as_scaled_matrix,
    compute_squared_distance,
    get_entry,
    get_scaled_row,
    normalize_rows,
    prefetch_row,
)
from fastlle.graph.neighbor_graph import NeighborGraph
from fastlle.kernels.csr import CSRArrays
from fastlle.kernels.launch import Kernel
from fastlle.kernels.selection import sample_evenly
from fastlle.kernels.types import Array, WorkChunk

_N_SCALE_SAMPLES = 32  # the scale factor needs only the order of magnitude of the differences
_MEAN_BATCH_SIZE = 1024  # samples; bounds the size of their float64 copy


@Kernel
def _compute_fingerprints(
    chunk: WorkChunk, X: ScaledMatrix, rows: Array, inverse_grid: float, out: Array
) -> None:
    """out[i] = sum over f of hash_entry(X[rows[i], f], f)."""
    for sample in range(chunk.start, chunk.stop):
        prefetch_row(X, rows[min(sample + PREFETCH_DISTANCE, chunk.stop - 1)])
        x = get_scaled_row(X, rows[sample])
        fingerprint = 0
        for feature in range(X.values.shape[1]):
            fingerprint += hash_entry(get_entry(x, feature), feature, inverse_grid)
        out[sample] = fingerprint


@Kernel
def _write_edge_distances(
    chunk: WorkChunk, X: ScaledMatrix, rows: Array, sources: Array, pairs: CSRArrays
) -> None:
    """pairs.values[e] = |X[rows[sources[e]]] - X[rows[pairs.indices[e]]]|²."""
    for edge in range(chunk.start, chunk.stop):
        prefetch_row(X, rows[pairs.indices[min(edge + PREFETCH_DISTANCE, chunk.stop - 1)]])
        x = get_scaled_row(X, rows[sources[edge]])
        y = get_scaled_row(X, rows[pairs.indices[edge]])
        pairs.values[edge] = compute_squared_distance(x, y, X.values.shape[1])


def _validate_samples(X: Any, linear_map: LinearMap | None) -> tuple[Array, float]:
    """Return the kernel array after `linear_map`, and its largest magnitude (0 for integers)."""
    if linear_map:
        X = linear_map.apply(_validate_samples(X, None)[0])
    data = validation.to_kernel_array(X)
    validation.check_shape(data.shape)
    return data, validation.compute_max_magnitude(data) if data.dtype.kind == "f" else 0.0


def _center_rows(data: Array) -> Array:
    """Subtract each row's mean. The result is float32 if that holds `data` exactly."""
    validation.check_not_constant(data.min(axis=1) == data.max(axis=1))
    means = np.empty((len(data), 1))
    for start in range(0, len(data), _MEAN_BATCH_SIZE):
        batch = slice(start, start + _MEAN_BATCH_SIZE)
        # Dividing first avoids overflow.
        means[batch, 0] = np.divide(data[batch], data.shape[1], dtype=float).sum(axis=1)
    out = np.empty(data.shape, np.result_type(data.dtype, np.float32))
    return validation.to_kernel_array(np.subtract(data, means, out=out))


@dataclass(frozen=True)
class DenseDataset(Dataset):
    linear_map: LinearMap | None = None  # turns the user's metric into the Euclidean one
    origin: Array | None = None  # subtracted before scaling, if `scale_factor` is not 1

    @classmethod
    def from_input(
        cls, X: Any, metric: str = "euclidean", linear_map: LinearMap | None = None
    ) -> Self:
        data, max_magnitude = _validate_samples(X, linear_map)
        dataset = cls(data, make_index_range(len(data)), metric, linear_map=linear_map)
        if data.dtype == np.float64 and metric not in ("cosine", "correlation"):
            halves = data[sample_evenly(len(data), _N_SCALE_SAMPLES)] / 2  # cannot overflow below
            differences = np.abs(np.diff(halves, axis=0)).max(axis=1)
            scale_factor = validation.choose_scale_factor(
                differences if differences.any() else np.array([max_magnitude])
            )
            if scale_factor != 1:
                dataset = replace(dataset, scale_factor=scale_factor, origin=data[0].copy())
        return dataset._wrap_samples(data, max_magnitude)

    def _wrap_samples(self, data: Any, max_magnitude: float) -> Self:
        """Return a dataset of the validated `data`, normalized or rescaled as this one is."""
        if self.metric in ("cosine", "correlation"):
            data = normalize_rows(_center_rows(data) if self.metric == "correlation" else data)
            max_magnitude = 1.0
        elif self.origin is not None:
            with np.errstate(over="ignore"):
                data = validation.to_kernel_array(
                    (data / 2 - self.origin / 2) * (2 * self.scale_factor)
                )
            max_magnitude = max(data.max(), -data.min())
        validation.check_magnitude(max_magnitude, self.scale_factor)
        return self.with_data(data)

    def prepare_queries(self, X: Any) -> Self:
        data, max_magnitude = _validate_samples(validation.to_dense_array(X), self.linear_map)
        return self._wrap_samples(data, max_magnitude)

    def compute_fingerprints(self, grid: float = 0.0) -> Array:
        fingerprints = np.empty(len(self), np.int64)
        X = as_scaled_matrix(self.data)
        _compute_fingerprints.launch(
            len(self), X, self.indices, grid and 1 / grid, fingerprints, chunk_size=2048
        )
        return fingerprints

    def summarize_samples(self) -> SampleSummaries:
        # A map or an origin depends on the other samples, so the user's own values are hashed.
        if self.source is not None and (self.linear_map or self.origin is not None):
            source = validation.to_kernel_array(validation.to_dense_array(self.complete_source))
            return summarize_rows(source, self.indices)
        return super().summarize_samples()

    def compute_rounding_grid(self) -> float:
        rows = self.indices[sample_evenly(len(self), validation.N_GRID_SAMPLES)]
        ranges = np.ptp(self.data[rows].astype(float), axis=0)
        return validation.compute_rounding_grid(ranges, self.data.dtype)

    def write_edge_distances(self, sources: Array, pairs: NeighborGraph) -> None:
        X = as_scaled_matrix(self.data)
        sources = np.ascontiguousarray(sources, np.int32)
        _write_edge_distances.launch_interruptible(
            len(sources), X, self.indices, sources, pairs.arrays, chunk_size=256
        )

    def iterate_gram_batches(
        self, centers: Dataset, grams: GramBuffer, max_degree: int
    ) -> Iterator[GramBatch]:
        return dense_gram.iterate_gram_batches(self, centers, grams, max_degree)
