"""Exact search of sparse samples, through the list of samples that are nonzero in each column.

The distance to a sample that shares no column with the query depends only on the two norms. So of
those samples, only the ones of smallest norm are candidates.
"""

from typing import NamedTuple

import numpy as np

from fastlle.data import Dataset
from fastlle.graph.neighbor_graph import NeighborGraph
from fastlle.kernels.csr import (
    CSRArrays,
    compute_squared_norms,
    get_csr_arrays,
    get_max_row_nnz,
    write_row_difference,
)
from fastlle.kernels.launch import Kernel, allocate_workspace, jitable
from fastlle.kernels.simd import compare_less_equal, find_lowest_bit, get_pointer, get_row_pointer
from fastlle.kernels.target import MASK_WIDTH
from fastlle.kernels.types import Array, WorkChunk
from fastlle.neighbors.base import (
    GraphRequest,
    NeighborIndex,
    NeighborList,
    insert_neighbor,
    reset_neighbors,
)
from fastlle.neighbors.sparse_approximation import search_sparse_approximately

_RELATIVE_ERROR = 3e-12  # exceeds the rounding of |x|² + |y|² - 2 x·y, relative to its terms
_CANCELLATION_RATIO = 1e-3  # of |x|²; a smaller squared distance is recomputed from x - y
_SCANS_PER_POSTING = 8  # samples that SIMD scans in the time of one entry of a posting list
_POSTING_COST = 100  # of one entry of a posting list, in float32 multiply-adds
_VISITED = np.nan  # a score that passes no limit


class _SearchArrays(NamedTuple):
    """The inputs and workspace of a search. For query x, sample y scores |y|² - 2 x·y."""

    queries: CSRArrays
    query_rows: Array
    samples: CSRArrays
    postings: CSRArrays  # the transpose of the indexed samples
    squared_norms: Array
    norm_order: Array  # the samples by increasing norm
    scores: Array  # for each thread; equal to `squared_norms` between queries
    difference_columns: Array  # for each thread, the sparse vector x - y
    difference_values: Array


@jitable
def _compute_exact_distance(
    chunk: WorkChunk, arrays: _SearchArrays, query_row: int, sample_row: int
) -> float:
    columns = get_row_pointer(arrays.difference_columns, chunk.worker)
    values = get_row_pointer(arrays.difference_values, chunk.worker)
    nnz = write_row_difference(
        arrays.samples, sample_row, arrays.queries, query_row, columns, values
    )
    squared_distance = 0.0
    for entry in range(nnz):
        squared_distance += values[entry] ** 2
    return squared_distance


@jitable
def _insert_candidate(
    chunk: WorkChunk,
    arrays: _SearchArrays,
    neighbors: NeighborList,
    query: int,
    sample: int,
    squared_norm: float,
) -> float:
    """Insert `sample` in the query's list; return the largest score that can still enter it."""
    distance = arrays.scores[chunk.worker, sample] + squared_norm
    if distance <= _CANCELLATION_RATIO * squared_norm:
        sample_row = neighbors.input_indices[sample]
        distance = _compute_exact_distance(chunk, arrays, arrays.query_rows[query], sample_row)
    k_distance = insert_neighbor(neighbors, query, sample, distance)
    return k_distance - squared_norm + _RELATIVE_ERROR * (k_distance + squared_norm)


@jitable
def _scan_all_samples(
    chunk: WorkChunk,
    arrays: _SearchArrays,
    neighbors: NeighborList,
    query: int,
    squared_norm: float,
) -> None:
    """Select the query's neighbours from all scores, and reset the scores."""
    n_samples = len(arrays.squared_norms)
    scores = get_row_pointer(arrays.scores, chunk.worker)
    limit = np.inf
    for start in range(0, n_samples, MASK_WIDTH):
        mask = compare_less_equal(scores, start, limit)
        while mask:
            sample = start + find_lowest_bit(mask)
            mask &= mask - 1
            if sample < n_samples and scores[sample] <= limit:
                limit = _insert_candidate(chunk, arrays, neighbors, query, sample, squared_norm)
    for sample in range(n_samples):
        scores[sample] = get_pointer(arrays.squared_norms, 0)[sample]


@jitable
def _scan_postings(
    chunk: WorkChunk,
    arrays: _SearchArrays,
    neighbors: NeighborList,
    query: int,
    squared_norm: float,
) -> None:
    """Select them from the query's posting lists and the smallest norms, and reset the scores."""
    Q = arrays.queries
    starts = arrays.postings.indptr
    posted_samples = get_pointer(arrays.postings.indices, 0)
    first_entry = Q.indptr[arrays.query_rows[query]]
    stop_entry = Q.indptr[arrays.query_rows[query] + 1]
    scores = get_row_pointer(arrays.scores, chunk.worker)
    squared_norms = get_pointer(arrays.squared_norms, 0)
    limit = np.inf
    for entry in range(first_entry, stop_entry):
        for posting in range(starts[Q.indices[entry]], starts[Q.indices[entry] + 1]):
            sample = posted_samples[posting]
            if scores[sample] <= limit:
                limit = _insert_candidate(chunk, arrays, neighbors, query, sample, squared_norm)
            scores[sample] = _VISITED
    for short_sample in arrays.norm_order:
        if squared_norms[short_sample] > limit:
            break
        if scores[short_sample] <= limit:
            limit = _insert_candidate(chunk, arrays, neighbors, query, short_sample, squared_norm)
    for entry in range(first_entry, stop_entry):
        for posting in range(starts[Q.indices[entry]], starts[Q.indices[entry] + 1]):
            scores[posted_samples[posting]] = squared_norms[posted_samples[posting]]


@Kernel
def _search_postings(chunk: WorkChunk, arrays: _SearchArrays, neighbors: NeighborList) -> None:
    """For each query x, accumulate |y|² - 2 x·y over its posting lists, and select the smallest."""
    Q = arrays.queries
    starts = arrays.postings.indptr
    scores = get_row_pointer(arrays.scores, chunk.worker)
    posted_samples = get_pointer(arrays.postings.indices, 0)
    posted_values = get_pointer(arrays.postings.values, 0)
    for query in range(chunk.start, chunk.stop):
        reset_neighbors(neighbors, query)
        row = arrays.query_rows[query]
        squared_norm = 0.0
        n_postings = 0
        for entry in range(Q.indptr[row], Q.indptr[row + 1]):
            column = Q.indices[entry]
            value = Q.values[entry]
            squared_norm += value * value
            n_postings += starts[column + 1] - starts[column]
            for posting in range(starts[column], starts[column + 1]):
                scores[posted_samples[posting]] -= 2 * value * posted_values[posting]
        if n_postings * _SCANS_PER_POSTING > len(arrays.squared_norms):
            _scan_all_samples(chunk, arrays, neighbors, query, squared_norm)
        else:
            _scan_postings(chunk, arrays, neighbors, query, squared_norm)


class InvertedIndex(NeighborIndex):
    name = "sparse"

    def __init__(self, dataset: Dataset) -> None:
        super().__init__(dataset)
        matrix = dataset.data[dataset.indices]
        self._postings = get_csr_arrays(matrix.tocsc())
        self._squared_norms = compute_squared_norms(matrix)
        self._norm_order = np.argsort(self._squared_norms)

    def _search(self, queries: Dataset, neighbors: NeighborList) -> None:
        scores = allocate_workspace(len(self.dataset) + MASK_WIDTH)
        scores[:, : len(self.dataset)] = self._squared_norms
        max_nnz = get_max_row_nnz(queries.data) + get_max_row_nnz(self.dataset.data)
        arrays = _SearchArrays(
            queries=get_csr_arrays(queries.data),
            query_rows=queries.indices,
            samples=get_csr_arrays(self.dataset.data),
            postings=self._postings,
            squared_norms=self._squared_norms,
            norm_order=self._norm_order,
            scores=scores,
            difference_columns=allocate_workspace(max_nnz, np.int32),
            difference_values=allocate_workspace(max_nnz),
        )
        _search_postings.launch_interruptible(len(queries), arrays, neighbors, chunk_size=32)

    def build_approximate_graph(self, request: GraphRequest) -> NeighborGraph | None:
        exact_cost = _POSTING_COST * (np.diff(self._postings.indptr).astype(float) ** 2).sum()
        return search_sparse_approximately(self, request, exact_cost)
