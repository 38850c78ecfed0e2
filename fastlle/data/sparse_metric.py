"""Sparse samples under a compiled metric that is not Euclidean, and all Boolean samples."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from fastlle.data import validation
from fastlle.data.base import Dataset
from fastlle.data.distance_gram import allocate_distance_workspace, convert_distances_to_gram
from fastlle.data.gram import GramBatch, GramBuffer, get_local_gram, get_neighbor_indices
from fastlle.data.metric import MetricDataset
from fastlle.data.metric_form import CORRELATION, RUSSELL_RAO, MetricForm, compute_squared_metric
from fastlle.kernels.csr import CSRArrays, get_csr_arrays, get_max_row_nnz
from fastlle.kernels.launch import Kernel, allocate_workspace, jitable
from fastlle.kernels.simd import get_pointer, get_row_pointer
from fastlle.kernels.types import Array, WorkChunk


class SparseMetric(NamedTuple):
    """A metric, and space for each thread to align two sparse samples on their nonzero columns."""

    form: MetricForm
    x_values: Array
    y_values: Array

    @classmethod
    def allocate(cls, form: MetricForm, *matrices: sparse.csr_array) -> Self:
        size = 2 * max(map(get_max_row_nnz, matrices))
        return cls(form, allocate_workspace(size), allocate_workspace(size))


@jitable
def compute_squared_sparse_metric(
    metric: SparseMetric, worker: int, X: CSRArrays, i: int, Y: CSRArrays, j: int
) -> float:
    """Return `compute_squared_metric` of X[i] and Y[j], whose columns are sorted."""
    x = get_row_pointer(metric.x_values, worker)
    y = get_row_pointer(metric.y_values, worker)
    x_columns = get_pointer(X.indices, 0)
    y_columns = get_pointer(Y.indices, 0)
    x_values = get_pointer(X.values, 0)
    y_values = get_pointer(Y.values, 0)
    a = X.indptr[i]
    b = Y.indptr[j]
    a_stop = X.indptr[i + 1]
    b_stop = Y.indptr[j + 1]
    n = 0
    while a < a_stop and b < b_stop:
        # Products with a bool, because a branch would be mispredicted half of the time.
        in_x = x_columns[a] <= y_columns[b]
        in_y = y_columns[b] <= x_columns[a]
        x[n] = x_values[a] * in_x
        y[n] = y_values[b] * in_y
        a += in_x
        b += in_y
        n += 1
    for entry in range(a, a_stop):
        x[n] = x_values[entry]
        y[n] = 0.0
        n += 1
    for entry in range(b, b_stop):
        x[n] = 0.0
        y[n] = y_values[entry]
        n += 1
    return compute_squared_metric(metric.form, x, y, n)


@Kernel
def _fill_grams(
    chunk: WorkChunk,
    X: CSRArrays,
    rows: Array,
    centers: CSRArrays,
    center_rows: Array,
    metric: SparseMetric,
    grams: GramBuffer,
    workspace: Array,
) -> None:
    """G_i[a, b] = (d(i, a)² + d(i, b)² - d(a, b)²) / 2."""
    worker = chunk.worker
    for sample in range(chunk.start, chunk.stop):
        gram, k = get_local_gram(grams, chunk, sample)
        neighbors = get_neighbor_indices(grams, sample)
        for a in range(k):
            row = rows[neighbors[a]]
            for b in range(a + 1):
                Y = centers if b == a else X
                other = center_rows[sample] if b == a else rows[neighbors[b]]
                gram[a * k + b] = compute_squared_sparse_metric(metric, worker, X, row, Y, other)
        convert_distances_to_gram(gram, k, get_row_pointer(workspace, worker))


@Kernel
def _compute_all_pairs(
    chunk: WorkChunk, X: CSRArrays, Y: CSRArrays, metric: SparseMetric, out: Array
) -> None:
    """out[i, j] = d(X[i], Y[j])²."""
    for i in range(chunk.start, chunk.stop):
        for j in range(out.shape[1]):
            out[i, j] = compute_squared_sparse_metric(metric, chunk.worker, X, i, Y, j)


def _divide_by_centered_norms(matrix: sparse.csr_array) -> None:
    """Scale each row in place, so that it would have unit norm if its mean were subtracted."""
    n_samples, n_features = matrix.shape
    rows = get_csr_arrays(matrix).get_row_indices()
    max_magnitudes = np.zeros(n_samples)
    np.maximum.at(max_magnitudes, rows, abs(matrix.data))
    matrix.data /= max_magnitudes[rows]  # avoids overflow, and makes multiples of a row equal
    means = np.bincount(rows, matrix.data, n_samples) / n_features
    squared_norms = np.bincount(rows, (matrix.data - means[rows]) ** 2, n_samples)
    squared_norms = squared_norms + (n_features - np.diff(matrix.indptr)) * means**2
    validation.check_not_constant(squared_norms == 0)
    matrix.data /= np.sqrt(squared_norms)[rows]


@dataclass(frozen=True)
class SparseMetricDataset(MetricDataset):
    """`data` is a float64 CSR matrix without stored zeros, even if the input was dense."""

    @classmethod
    def from_form(cls, X: Any, metric: Any, metric_params: Any, form: MetricForm) -> Self:
        dataset = super().from_form(X, metric, metric_params, form)
        if form.kind == RUSSELL_RAO:
            form = form._replace(max_overlap=float(get_max_row_nnz(dataset.data)))
        return replace(dataset, form=form)

    @property
    def is_sparse(self) -> bool:
        return True

    def prepare_queries(self, X: Any) -> Self:
        queries = super().prepare_queries(X)
        if self.form.kind == CORRELATION:
            _divide_by_centered_norms(queries.data)
        return queries

    @property
    def _distance_offset(self) -> float:
        """Russell-Rao is far from 0 between equal samples, so its least value is subtracted."""
        return 1 - self.form.max_overlap / self.n_features if self.form.kind == RUSSELL_RAO else 0

    def to_input_distances(self, squared_distances: Array) -> Array:
        return super().to_input_distances(squared_distances) + self._distance_offset

    def from_input_distances(self, distances: Array) -> Array:
        return super().from_input_distances(distances - self._distance_offset)

    def compute_pairwise_distances(self, X: Any, Y: Any) -> Array:
        out = np.empty((X.shape[0], Y.shape[0]))
        metric = SparseMetric.allocate(self.form, X, Y)
        _compute_all_pairs.launch_interruptible(
            len(out), get_csr_arrays(X), get_csr_arrays(Y), metric, out
        )
        return self.to_input_distances(out)

    def iterate_gram_batches(
        self, centers: Dataset, grams: GramBuffer, max_degree: int
    ) -> Iterator[GramBatch]:
        kernel = _fill_grams.bind_arguments(
            get_csr_arrays(self.data),
            self.indices,
            get_csr_arrays(centers.data),
            centers.indices,
            SparseMetric.allocate(self.form, self.data, centers.data),
            grams,
            allocate_distance_workspace(max_degree),
        )
        yield GramBatch(range(grams.n_samples), kernel)
