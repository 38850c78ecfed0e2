"""Exact searches without Euclidean coordinates: for precomputed distances and other metrics."""

from abc import abstractmethod
from functools import cached_property
from typing import Any

import numpy as np

from fastlle.data import Dataset, MetricDataset, SparsePrecomputedDataset
from fastlle.data.base import FingerprintTable
from fastlle.data.metric_form import (
    MetricForm,
    compute_squared_metric,
    get_library_metric,
)
from fastlle.kernels.launch import Kernel
from fastlle.kernels.simd import get_row_pointer
from fastlle.kernels.types import Array, WorkChunk
from fastlle.neighbors.base import NeighborIndex, NeighborList, insert_neighbor, reset_neighbors
from fastlle.runtime.threads import get_thread_count

_CANDIDATES_PER_BATCH = 2**22  # bounds the memory of scikit-learn's results
# The least squared distance between different samples: below rounding error, but not zero.
_MIN_RELATIVE_SQUARE = 1e-30
_MIN_SQUARE = 1e-300


@Kernel
def _scan_distances(
    chunk: WorkChunk, D: Array, rows: Array, scale_factor: float, neighbors: NeighborList
) -> None:
    """Keep the smallest (scale_factor * D[rows[query], j])² over the indexed samples j."""
    for query in range(chunk.start, chunk.stop):
        reset_neighbors(neighbors, query)
        distances = get_row_pointer(D, rows[query])
        bound = np.inf
        for candidate in range(len(neighbors.input_indices)):
            squared = (max(distances[neighbors.input_indices[candidate]], 0) * scale_factor) ** 2
            if squared <= bound:
                bound = insert_neighbor(neighbors, query, candidate, squared)


class DistanceIndex(NeighborIndex):
    """Scans the rows of a dense distance matrix."""

    name = "precomputed"

    def _search(self, queries: Dataset, neighbors: NeighborList) -> None:
        _scan_distances.launch_interruptible(
            len(queries),
            queries.data,
            queries.indices,
            queries.scale_factor,
            neighbors,
            chunk_size=32,
        )


class PathIndex(NeighborIndex):
    """Follows shortest paths in a sparse distance matrix, so it can exceed the stored degree."""

    name = "paths"
    dataset: SparsePrecomputedDataset

    def _search(self, queries: Dataset, neighbors: NeighborList) -> None:
        k = neighbors.indices.shape[1]
        neighbors.indices[:], neighbors.squared_distances[:] = self.dataset.find_nearest(
            queries, k, neighbors.excluded_index, neighbors.min_separation
        )


class MetricIndex(NeighborIndex):
    """A search under the metric of a `MetricDataset`. Subclasses implement `_find_neighbors`."""

    dataset: MetricDataset

    def __init__(self, dataset: MetricDataset) -> None:
        super().__init__(dataset)
        # In input order, ties are broken alike whatever order `dataset` has.
        self._local_indices = np.argsort(dataset.indices).astype(np.int32)
        self._samples = dataset.data[dataset.indices[self._local_indices]]
        self._fingerprint_tables = [
            FingerprintTable.from_fingerprints(fingerprints[self._local_indices])
            for fingerprints in dataset.iterate_fingerprints()
        ]

    @abstractmethod
    def _find_neighbors(self, queries: Dataset, neighbors: NeighborList) -> None:
        """Fill `neighbors`. Row j of `_samples` is sample `_local_indices[j]` of the dataset."""

    def _search(self, queries: Dataset, neighbors: NeighborList) -> None:
        self._find_neighbors(queries, neighbors)
        indices = neighbors.indices
        squared = neighbors.squared_distances
        self.dataset.check_finite_distances(squared)
        # Metrics round, and some give 0 for different samples. Only a duplicate may be at 0.
        np.maximum(squared, _MIN_RELATIVE_SQUARE * squared.max() + _MIN_SQUARE, out=squared)
        assert isinstance(queries, MetricDataset)
        lookups = zip(self._fingerprint_tables, queries.iterate_fingerprints(), strict=True)
        for table, fingerprints in lookups:
            matches = table.find(fingerprints)
            rows = np.flatnonzero((matches >= 0) & (neighbors.excluded_index < 0))
            duplicates = self._local_indices[matches[rows]]
            indices[rows, (indices[rows] == duplicates[:, None]).argmax(axis=1)] = indices[rows, 0]
            indices[rows, 0] = duplicates
            squared[rows, 0] = 0


class SklearnIndex(MetricIndex):
    """Searches with scikit-learn's `NearestNeighbors`, under any metric that it accepts."""

    name = "scikit-learn"

    @cached_property
    def _sklearn_index(self) -> Any:
        with self.dataset.translate_metric_errors():
            return create_sklearn_index(self.dataset, n_jobs=get_thread_count()).fit(self._samples)

    def _find_neighbors(self, queries: Dataset, neighbors: NeighborList) -> None:
        dataset = self.dataset
        k = neighbors.indices.shape[1]
        n_candidates = min(k + 1 + 2 * neighbors.min_separation, len(dataset))
        batch_size = 1 + _CANDIDATES_PER_BATCH // n_candidates
        for start in range(0, len(queries), batch_size):
            batch = slice(start, start + batch_size)
            X = queries.data[queries.indices[batch]]
            with dataset.translate_metric_errors():
                distances, rows = self._sklearn_index.kneighbors(X, n_candidates)
            indices = self._local_indices[rows]
            separations = neighbors.input_indices[indices] - neighbors.excluded_index[batch, None]
            is_excluded = abs(separations) <= neighbors.min_separation
            slots = np.lexsort((rows, distances, is_excluded))[:, :k]
            distances = np.take_along_axis(distances, slots, axis=1) / dataset.scale_factor
            neighbors.indices[batch] = np.take_along_axis(indices, slots, axis=1)
            neighbors.squared_distances[batch] = dataset.from_input_distances(distances)


@Kernel
def _scan_samples(
    chunk: WorkChunk,
    form: MetricForm,
    queries: Array,
    query_rows: Array,
    X: Array,
    local_indices: Array,
    neighbors: NeighborList,
) -> None:
    """Measure all pairs. A chunk's queries stay in cache while the candidates stream past."""
    for query in range(chunk.start, chunk.stop):
        reset_neighbors(neighbors, query)
    for candidate in range(len(X)):
        y = get_row_pointer(X, candidate)
        for query in range(chunk.start, chunk.stop):
            x = get_row_pointer(queries, query_rows[query])
            squared = compute_squared_metric(form, x, y, X.shape[1])
            if squared <= neighbors.squared_distances[query, -1]:
                insert_neighbor(neighbors, query, local_indices[candidate], squared)


class ScanIndex(MetricIndex):
    """Compares all pairs of dense samples under a compiled metric."""

    name = "brute"

    def _find_neighbors(self, queries: Dataset, neighbors: NeighborList) -> None:
        _scan_samples.launch_interruptible(
            len(queries),
            self.dataset.form,
            queries.data,
            queries.indices,
            self._samples,
            self._local_indices,
            neighbors,
            chunk_size=16,
        )


def create_sklearn_index(dataset: Dataset, **options: Any) -> Any:
    """Return an unfitted `NearestNeighbors` for the user's own samples and metric."""
    from scipy.spatial.distance import sqeuclidean
    from sklearn.neighbors import NearestNeighbors

    metric = get_library_metric(dataset.metric)
    metric_params = dict(getattr(dataset, "metric_params", {}))
    if linear_map := getattr(dataset, "linear_map", None):
        metric, metric_params = linear_map.to_sklearn_metric()
        if dataset.metric == "sqeuclidean":  # scikit-learn's own ignores the weights
            metric = sqeuclidean
            options["algorithm"] = "brute"
    p = metric_params.pop("p", 2)
    return NearestNeighbors(metric=metric, p=p, metric_params=metric_params or None, **options)
