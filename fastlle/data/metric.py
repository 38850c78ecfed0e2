"""Samples under a metric that is not Euclidean. Its distances fill the Gram matrices."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
from scipy import sparse

from fastlle.data import validation
from fastlle.data.base import Dataset, make_index_range
from fastlle.data.dense import DenseDataset
from fastlle.data.distance_gram import allocate_distance_workspace, convert_distances_to_gram
from fastlle.data.gram import GramBatch, GramBuffer, get_local_gram, get_neighbor_indices
from fastlle.data.metric_form import (
    BOOLEAN_METRICS,
    CHEBYSHEV,
    EXTERNAL,
    MINKOWSKI,
    MINKOWSKI_METRICS,
    MetricForm,
    compute_squared_metric,
    get_library_metric,
)
from fastlle.data.pair_paths import group_pairs
from fastlle.data.sparse import SparseDataset, compute_row_fingerprints, validate_sparse_samples
from fastlle.errors import InputError
from fastlle.graph.neighbor_graph import NeighborGraph
from fastlle.kernels.launch import Kernel
from fastlle.kernels.selection import sample_evenly
from fastlle.kernels.simd import get_row_pointer
from fastlle.kernels.types import Array, WorkChunk

_CHUNKS_PER_BATCH = 16  # bounds the memory of the distances that Python computes ahead


@Kernel
def _fill_grams(
    chunk: WorkChunk,
    X: Array,
    rows: Array,
    centers: Array,
    center_rows: Array,
    form: MetricForm,
    grams: GramBuffer,
    workspace: Array,
) -> None:
    """G_i[a, b] = (d(i, a)² + d(i, b)² - d(a, b)²) / 2."""
    n_features = X.shape[1]
    for sample in range(chunk.start, chunk.stop):
        gram, k = get_local_gram(grams, chunk, sample)
        neighbors = get_neighbor_indices(grams, sample)
        center = get_row_pointer(centers, center_rows[sample])
        for a in range(k):
            x = get_row_pointer(X, rows[neighbors[a]])
            gram[a * k + a] = compute_squared_metric(form, x, center, n_features)
            for b in range(a):
                y = get_row_pointer(X, rows[neighbors[b]])
                gram[a * k + b] = compute_squared_metric(form, x, y, n_features)
        convert_distances_to_gram(gram, k, get_row_pointer(workspace, chunk.worker))


@Kernel
def _convert_distances(
    chunk: WorkChunk, distances: Array, first_sample: int, grams: GramBuffer, workspace: Array
) -> None:
    """Fill each G_i from its k x k block in the concatenated squared `distances` of a batch."""
    for sample in range(chunk.start, chunk.stop):
        gram, k = get_local_gram(grams, chunk, sample)
        start = grams.offsets[sample] - grams.offsets[first_sample]
        for entry in range(k * k):
            gram[entry] = distances[start + entry]
        convert_distances_to_gram(gram, k, get_row_pointer(workspace, chunk.worker))


@dataclass(frozen=True)
class MetricDataset(Dataset):
    """`data` is float64. It is sparse only for an EXTERNAL metric, or in a subclass."""

    metric_params: dict[str, Any] = field(default_factory=dict)
    form: MetricForm = MetricForm(EXTERNAL)
    # By row of sparse `data`, the fingerprint before conversion to Boolean. It tells apart samples
    # that are duplicates here, but have coordinates of their own in a model file of version 2.
    input_fingerprints: Array | None = None

    @classmethod
    def from_form(cls, X: Any, metric: Any, metric_params: Any, form: MetricForm) -> Self:
        scale_factor = 1.0
        if metric in MINKOWSKI_METRICS:  # only these distances are proportional to the samples
            values = X.data if sparse.issparse(X) else X.flat
            subsample = values[sample_evenly(len(values), validation.N_SCALE_VALUES)]
            scale_factor = validation.choose_scale_factor(
                abs(validation.to_kernel_array(subsample))
            )
        return cls(
            data=X,
            indices=make_index_range(0),
            metric=metric,
            scale_factor=scale_factor,
            metric_params=metric_params,
            form=form,
        ).prepare_queries(X)

    @property
    def max_rank(self) -> int:
        return self.data.shape[0]

    @property
    def is_sparse(self) -> bool:
        return sparse.issparse(self.data)

    def _convert_values(self, values: Array, max_magnitude: float) -> Array:
        """Return finite float64 `values` as the metric reads them."""
        if self.metric in BOOLEAN_METRICS:
            return (values != 0).astype(float)
        validation.check_magnitude(max_magnitude * self.scale_factor, self.scale_factor)
        return values if self.scale_factor == 1 else values * self.scale_factor

    def prepare_queries(self, X: Any) -> Self:
        if self.is_sparse:
            matrix = validate_sparse_samples(X)
            fingerprints = compute_row_fingerprints(matrix)
            matrix.data = self._convert_values(matrix.data, float(abs(matrix.data).max(initial=0)))
            matrix.eliminate_zeros()
            return replace(self.with_data(matrix), input_fingerprints=fingerprints)
        X = validation.to_dense_array(X)
        validation.check_shape(X.shape)
        X = X.astype(float, copy=False)
        X = self._convert_values(X, validation.compute_max_magnitude(X))
        return self.with_data(validation.to_kernel_array(X))

    def compute_fingerprints(self, grid: float = 0.0) -> Array:
        dataset_type = SparseDataset if self.is_sparse else DenseDataset
        return dataset_type(self.data, self.indices).compute_fingerprints(grid)

    def iterate_fingerprints(self) -> Iterator[Array]:
        """Yield the fingerprints that identify a training sample, the most specific last."""
        yield self.compute_fingerprints()
        if self.input_fingerprints is not None:
            yield self.input_fingerprints[self.indices]

    def compute_rounding_grid(self) -> float:
        return 0.0

    @contextmanager
    def translate_metric_errors(self) -> Iterator[None]:
        """Raise InputError where SciPy or scikit-learn rejects the metric or its parameters."""
        try:
            yield
        except (ValueError, TypeError) as error:
            raise InputError(f"metric={self.metric!r} is not valid here. {error}") from error

    def check_finite_distances(self, distances: Array) -> None:
        if not np.isfinite(distances).all():
            raise InputError(
                f"metric={self.metric!r} is undefined for some samples (it gave NaN or infinity). "
                "Drop samples that are constant or all zero, or change the metric."
            )

    def compute_pairwise_distances(self, X: Any, Y: Any) -> Array:
        """Return the distance from each row of X to each row of Y; both are rows of `data`."""
        from scipy.spatial.distance import cdist
        from sklearn.metrics import pairwise_distances

        if self.form.kind in (MINKOWSKI, CHEBYSHEV):
            p = self.form.p if self.form.kind == MINKOWSKI else np.inf
            return cdist(X, Y, "minkowski", p=p) / self.scale_factor
        # cdist has far less overhead for each call, but no sparse input.
        compute = pairwise_distances if self.is_sparse or self.metric == "haversine" else cdist
        with self.translate_metric_errors():
            distances = compute(X, Y, get_library_metric(self.metric), **self.metric_params)
        return abs(distances) / self.scale_factor  # rounding can leave a distance below zero

    def _compute_squared_from(self, center: Any, others: Any) -> Array:
        """Return the squared lengths from one row to others. Its duplicates are at exactly 0."""
        if self.is_sparse:
            is_duplicate = abs(others - center[np.zeros(others.shape[0], int)]).sum(axis=1) == 0
        else:
            is_duplicate = (others == center).all(axis=1)
        distances = self.compute_pairwise_distances(others, center)[:, 0]
        return np.where(is_duplicate, 0, self.from_input_distances(distances))

    def _compute_local_distances(self, center: Any, neighbors: Any) -> Array:
        """Return the k x k squared distances that `convert_distances_to_gram` takes, flattened."""
        squared = self.from_input_distances(self.compute_pairwise_distances(neighbors, neighbors))
        np.fill_diagonal(squared, self._compute_squared_from(center, neighbors))
        return squared.ravel()

    def write_edge_distances(self, sources: Array, pairs: NeighborGraph) -> None:
        if self.form.kind != EXTERNAL:
            super().write_edge_distances(sources, pairs)
        else:  # one call of the library for each distinct target
            order, targets, offsets = group_pairs(pairs.indices)
            for target, (start, stop) in zip(targets, pairwise(offsets), strict=True):
                edges = order[start:stop]
                pairs.squared_distances[edges] = self._compute_squared_from(
                    self.data[self.indices[target : target + 1]],
                    self.data[self.indices[sources[edges]]],
                )
        self.check_finite_distances(pairs.squared_distances)

    def iterate_gram_batches(
        self, centers: Dataset, grams: GramBuffer, max_degree: int
    ) -> Iterator[GramBatch]:
        workspace = allocate_distance_workspace(max_degree)
        if self.form.kind != EXTERNAL:
            kernel = _fill_grams.bind_arguments(
                self.data, self.indices, centers.data, centers.indices, self.form, grams, workspace
            )
            yield GramBatch(range(grams.n_samples), kernel)
            return
        batch_size = grams.chunk_size * _CHUNKS_PER_BATCH
        for start in range(0, grams.n_samples, batch_size):
            batch = range(start, min(start + batch_size, grams.n_samples))
            blocks = [np.empty(0)]
            for sample in batch:
                neighbors = grams.indices[grams.indptr[sample] : grams.indptr[sample + 1]]
                if len(neighbors):
                    center = centers.data[centers.indices[sample : sample + 1]]
                    neighbor_rows = self.data[self.indices[neighbors]]
                    blocks.append(self._compute_local_distances(center, neighbor_rows))
            distances = np.concatenate(blocks)
            self.check_finite_distances(distances)
            kernel = _convert_distances.bind_arguments(distances, start, grams, workspace)
            yield GramBatch(batch, kernel)
