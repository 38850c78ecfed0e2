"""Exact search of sparse samples under a compiled metric, through an inverted index.

The difference T of two samples is size(x) + size(y) - 2 * overlap(x, y), where only the columns
that both store add to the overlap. That gives a cheap lower bound on each distance, and only the
candidates that it does not rule out are measured.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastlle.data import Dataset
from fastlle.data.metric_form import (
    BOOLEAN_RATIO,
    CANBERRA,
    CORRELATION,
    HAMMING,
    MINKOWSKI,
    RUSSELL_RAO,
    YULE,
    MetricForm,
    compute_denominator,
    compute_term,
    count_yule_pairs,
)
from fastlle.data.sparse_metric import SparseMetric, compute_squared_sparse_metric
from fastlle.kernels.csr import CSRArrays, drop_empty_columns, get_csr_arrays
from fastlle.kernels.launch import Kernel, allocate_workspace, jitable
from fastlle.kernels.simd import compare_less_equal, find_lowest_bit, get_pointer, get_row_pointer
from fastlle.kernels.target import MASK_WIDTH
from fastlle.kernels.types import Array, Pointer, WorkChunk
from fastlle.neighbors.base import NeighborList, insert_neighbor, reset_neighbors
from fastlle.neighbors.metric_index import MetricIndex

_TILE_SIZE = 256  # candidates that are tested with SIMD against one threshold
# Candidates come in input order, so one that only ties with the k-th neighbour cannot replace it.
# Requiring this relative improvement saves measuring such ties, which can be nearly all samples.
_MIN_IMPROVEMENT = 1e-10
_CANCELLATION_ERROR = 1e-13  # of T, relative to the sizes


class _Samples(NamedTuple):
    matrix: CSRArrays
    sizes: Array  # see `_compute_sizes`


class _Workspace(NamedTuple):
    overlaps: Array  # of the query with each candidate; all zeros between queries
    excess: Array  # for one tile


@Kernel
def _compute_sizes(chunk: WorkChunk, form: MetricForm, samples: _Samples) -> None:
    """size(x) = T(x, 0); under correlation it is sum(x) / sqrt(n_features) instead."""
    X = samples.matrix
    for sample in range(chunk.start, chunk.stop):
        size = 0.0
        for entry in range(X.indptr[sample], X.indptr[sample + 1]):
            if form.kind == CORRELATION:
                size += X.values[entry] / np.sqrt(form.n_features)
            else:
                size += compute_term(form.kind, form.p, X.values[entry], 0.0)
        samples.sizes[sample] = size


@jitable
def _compute_overlap(kind: int, p: float, x: float, y: float) -> float:
    sizes = compute_term(kind, p, x, 0.0) + compute_term(kind, p, y, 0.0)
    return (sizes - compute_term(kind, p, x, y)) / 2


@jitable
def _add_overlaps(
    form: MetricForm, x: float, postings: CSRArrays, column: int, overlaps: Pointer
) -> None:
    """Add the query's value x in one column to its overlap with each sample that stores it."""
    samples = get_pointer(postings.indices, 0)
    values = get_pointer(postings.values, 0)
    entries = range(postings.indptr[column], postings.indptr[column + 1])
    if form.kind >= BOOLEAN_RATIO:
        for entry in entries:
            overlaps[samples[entry]] += 1.0
    elif form.kind == CORRELATION:
        for entry in entries:
            overlaps[samples[entry]] += x * values[entry]
    # Constant arguments let the compiler remove the other kinds' code from each loop.
    elif form.kind == HAMMING:
        for entry in entries:
            overlaps[samples[entry]] += _compute_overlap(HAMMING, 1.0, x, values[entry])
    elif form.kind == CANBERRA:
        for entry in entries:
            overlaps[samples[entry]] += _compute_overlap(CANBERRA, 1.0, x, values[entry])
    elif form.p == 1:
        for entry in entries:
            overlaps[samples[entry]] += _compute_overlap(MINKOWSKI, 1.0, x, values[entry])
    else:
        for entry in entries:
            overlaps[samples[entry]] += _compute_overlap(MINKOWSKI, form.p, x, values[entry])


@jitable
def _write_excess(
    form: MetricForm,
    squared_bound: float,
    x_size: float,
    sizes: Pointer,
    overlaps: Pointer,
    n: int,
    excess: Pointer,
) -> None:
    """Write a number for each of n candidates that is positive if it cannot beat the bound."""
    squared_bound *= 1 - _MIN_IMPROVEMENT
    bound = squared_bound ** (form.p / 2)
    if squared_bound == np.inf:
        for j in range(n):
            excess[j] = 0.0
    elif form.kind == CORRELATION:
        for j in range(n):
            product = x_size * sizes[j]
            error = _CANCELLATION_ERROR * (1 + abs(product))
            excess[j] = 2 * (1 - overlaps[j] + product - error) - squared_bound
    elif form.kind == YULE:
        for j in range(n):
            discordant, concordant = count_yule_pairs(form, x_size, sizes[j], overlaps[j])
            excess[j] = 2 * discordant - squared_bound * (discordant + concordant)
    elif form.kind == RUSSELL_RAO:
        for j in range(n):  # a duplicate is at distance 0
            difference = x_size + sizes[j] - 2 * overlaps[j]
            excess[j] = min(form.max_overlap - overlaps[j] - bound * form.n_features, difference)
    else:
        for j in range(n):
            difference = (1 - _CANCELLATION_ERROR) * (x_size + sizes[j]) - 2 * overlaps[j]
            excess[j] = difference - bound * compute_denominator(form, difference, overlaps[j])


@Kernel
def _search_postings(
    chunk: WorkChunk,
    metric: SparseMetric,
    queries: _Samples,
    query_columns: Array,
    candidates: _Samples,
    postings: CSRArrays,
    local_indices: Array,
    neighbors: NeighborList,
    workspace: _Workspace,
) -> None:
    """Accumulate each query's overlaps, and measure the candidates that pass `_write_excess`."""
    overlaps = get_row_pointer(workspace.overlaps, chunk.worker)
    excess = get_row_pointer(workspace.excess, chunk.worker)
    Q = queries.matrix
    n_candidates = len(local_indices)
    for query in range(chunk.start, chunk.stop):
        reset_neighbors(neighbors, query)
        for entry in range(Q.indptr[query], Q.indptr[query + 1]):
            if query_columns[entry] >= 0:
                _add_overlaps(
                    metric.form, Q.values[entry], postings, query_columns[entry], overlaps
                )
        bound = np.inf
        start = 0
        while start < n_candidates:
            # The first tiles are short, because the bound falls quickly there.
            n = min(_TILE_SIZE, max(start, MASK_WIDTH), n_candidates - start)
            sizes = get_pointer(candidates.sizes, start)
            tile = get_pointer(overlaps, start)
            _write_excess(metric.form, bound, queries.sizes[query], sizes, tile, n, excess)
            for j in range(n):
                tile[j] = 0.0
            for offset in range(0, n, MASK_WIDTH):
                mask = compare_less_equal(excess, offset, 0.0)
                while mask:
                    j = start + offset + find_lowest_bit(mask)
                    mask &= mask - 1
                    if j < start + n:
                        squared = compute_squared_sparse_metric(
                            metric, chunk.worker, Q, query, candidates.matrix, j
                        )
                        bound = insert_neighbor(neighbors, query, local_indices[j], squared)
            start += n


def _measure_samples(matrix: sparse.csr_array, form: MetricForm) -> _Samples:
    samples = _Samples(get_csr_arrays(matrix), np.empty(matrix.shape[0]))
    _compute_sizes.launch(matrix.shape[0], form, samples)
    return samples


class SparseMetricIndex(MetricIndex):
    name = "sparse"

    @cached_property
    def _candidates(self) -> _Samples:
        return _measure_samples(self._samples, self.dataset.form)

    @cached_property
    def _inverted_index(self) -> tuple[Array, CSRArrays]:
        """The nonempty columns, and a row for each with the samples that store it."""
        matrix, columns = drop_empty_columns(self._samples)
        return columns, get_csr_arrays(matrix.tocsc())

    def _find_neighbors(self, queries: Dataset, neighbors: NeighborList) -> None:
        form = self.dataset.form
        columns, postings = self._inverted_index
        Q = queries.data[queries.indices]
        query_columns = np.searchsorted(columns, Q.indices)
        query_columns[np.append(columns, -1)[query_columns] != Q.indices] = -1
        workspace = _Workspace(
            overlaps=allocate_workspace(len(self.dataset), zeroed=True),
            excess=allocate_workspace(_TILE_SIZE),
        )
        _search_postings.launch_interruptible(
            len(queries),
            SparseMetric.allocate(form, Q, self._samples),
            _measure_samples(Q, form),
            query_columns,
            self._candidates,
            postings,
            self._local_indices,
            neighbors,
            workspace,
            chunk_size=16,
        )
