"""Samples given by a sparse graph of distances. Shortest paths estimate the missing distances."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from fastlle.data import validation
from fastlle.data.base import Dataset, FingerprintTable, make_index_range
from fastlle.data.distance_gram import allocate_distance_workspace, convert_distances_to_gram
from fastlle.data.gram import GramBatch, GramBuffer, get_local_gram, get_neighbor_indices
from fastlle.data.hashing import SampleSummaries
from fastlle.data.pair_paths import compute_pair_paths
from fastlle.data.precomputed import (
    N_HASHED_DISTANCES,
    NEGATIVE_TOLERANCE,
    ZERO_TOLERANCE,
    check_square,
    summarize_distances,
)
from fastlle.data.sparse import compute_row_fingerprints, validate_sparse_samples
from fastlle.errors import InputError
from fastlle.graph.neighbor_graph import NeighborGraph, counts_to_offsets, invert_indices
from fastlle.graph.shortest_paths import compute_path_lengths, find_nearest_by_path
from fastlle.kernels.csr import CSRArrays, get_csr_arrays, transpose_csr
from fastlle.kernels.launch import Kernel, allocate_workspace
from fastlle.kernels.selection import sample_evenly
from fastlle.kernels.simd import get_pointer, get_row_pointer
from fastlle.kernels.types import Array, WorkChunk

# Edges this many times the longest join the connected components, so that every path search ends.
_BRIDGE_LENGTH_RATIO = 1e4
_SUBSAMPLE_DEGREE = 64  # edges per sample in a subsample; most pairs in an atlas patch have one


@Kernel
def _fill_grams(
    chunk: WorkChunk,
    D: CSRArrays,
    rows: Array,
    grams: GramBuffer,
    dense_rows: Array,
    workspace: Array,
) -> None:
    """G_i[a, b] = (d(i, a)² + d(i, b)² - d(a, b)²) / 2.

    d(a, b) is the edge D[a, b], or else the shortest path of two edges; and at most the path
    through i. `dense_rows` is infinite between uses, and holds row a of D during one.
    """
    lengths = get_pointer(D.values, 0)
    columns = get_pointer(D.indices, 0)
    distances_from_a = get_row_pointer(dense_rows, chunk.worker)
    for sample in range(chunk.start, chunk.stop):
        gram, k = get_local_gram(grams, chunk, sample)
        neighbors = get_neighbor_indices(grams, sample)
        squared = get_pointer(grams.squared_distances, grams.indptr[sample])
        for a in range(k):
            row_a = rows[neighbors[a]]
            edges_of_a = range(D.indptr[row_a], D.indptr[row_a + 1])
            for edge in edges_of_a:
                distances_from_a[columns[edge]] = lengths[edge]
            for b in range(a):
                row_b = rows[neighbors[b]]
                distance = min(distances_from_a[row_b], np.sqrt(squared[a]) + np.sqrt(squared[b]))
                if distances_from_a[row_b] == np.inf:
                    for edge in range(D.indptr[row_b], D.indptr[row_b + 1]):
                        distance = min(distance, distances_from_a[columns[edge]] + lengths[edge])
                gram[a * k + b] = distance * distance
            gram[a * k + a] = squared[a]
            for edge in edges_of_a:
                distances_from_a[columns[edge]] = np.inf
        convert_distances_to_gram(gram, k, get_row_pointer(workspace, chunk.worker))


def _validate_distances(X: Any) -> sparse.csr_array:
    """Return a float64 copy of X, in which rounding errors below zero are zeros."""
    if not sparse.issparse(X):
        raise InputError("This model was fitted on sparse distances, but X is a dense array.")
    matrix = validate_sparse_samples(X)
    minimum = matrix.data.min(initial=0)
    if minimum < -NEGATIVE_TOLERANCE * matrix.data.max(initial=0):
        raise InputError(
            f"Negative values in data: a stored distance is {minimum:g}. metric='precomputed' "
            "takes distances, not similarities."
        )
    np.maximum(matrix.data, 0, out=matrix.data)
    return matrix


def _build_sorted_matrix(
    shape: tuple[int, int], sources: Array, targets: Array, lengths: Array
) -> sparse.csr_array:
    """Return a matrix whose rows are sorted by length, with the shortest of repeated edges."""
    graph = NeighborGraph.from_edges(shape[0], sources, targets, lengths)
    return graph.arrays.to_csr_array(shape[1])


def _build_connected_graph(
    n: int, sources: Array, targets: Array, lengths: Array
) -> sparse.csr_array:
    """Return the edges in both directions, a zero diagonal, and bridges between components.

    `sources` must be sorted, and `targets` int32.
    """
    adjacency = sparse.coo_array((np.ones(len(sources), bool), (sources, targets)), (n, n))
    _, labels = connected_components(adjacency, directed=False)
    _, roots = np.unique(labels, return_index=True)
    bridge_targets = roots[np.arange(len(roots) - 1) // 2]  # a binary tree keeps paths short
    bridge_lengths = np.full(len(bridge_targets), _BRIDGE_LENGTH_RATIO * lengths.max(initial=0))
    # With the transpose, both large parts are sorted by source, so the sort is only a merge.
    edges = CSRArrays(counts_to_offsets(np.bincount(sources, minlength=n)), targets, lengths)
    reverse = transpose_csr(edges)
    diagonal = np.arange(n)
    parts = (
        (diagonal, diagonal, np.zeros(n)),
        (sources, targets, lengths),
        (roots[1:], bridge_targets, bridge_lengths),
        (reverse.get_row_indices(), reverse.indices, reverse.values),
        (bridge_targets, roots[1:], bridge_lengths),
    )
    all_sources, all_targets, all_lengths = zip(*parts, strict=True)
    return _build_sorted_matrix(
        (n, n),
        sources=np.concatenate(all_sources, dtype=np.int32),
        targets=np.concatenate(all_targets, dtype=np.int32),
        lengths=np.concatenate(all_lengths),
    )


@dataclass(frozen=True)
class SparsePrecomputedDataset(Dataset):
    """`data` has each sample's known distances to the training samples, times `scale_factor`."""

    input_fingerprints: Any = None  # of the rows of the training matrix, as the user stored them

    needs_edge_distances = True

    @classmethod
    def from_input(cls, X: Any) -> Self:
        check_square(X)
        matrix = _validate_distances(X)
        n = matrix.shape[0]
        entries = matrix.tocoo()
        is_edge = entries.row != entries.col
        lengths = entries.data[is_edge]
        if (
            not len(lengths)
            or np.ptp(lengths) == 0
            or entries.data[~is_edge].max(initial=0) > ZERO_TOLERANCE * lengths.max()
        ):
            raise InputError(
                "The sparse matrix holds no distances: its entries are missing, all equal, or not "
                "zero on the diagonal. Pass distances, as from mode='distance', not connectivities."
            )
        scale_factor = validation.choose_scale_factor(
            lengths[sample_evenly(len(lengths), validation.N_SCALE_VALUES)]
        )
        bridge_scale = _BRIDGE_LENGTH_RATIO * scale_factor
        validation.check_magnitude(lengths.max() * bridge_scale, bridge_scale)
        return cls(
            data=_build_connected_graph(
                n,
                entries.row[is_edge],
                get_csr_arrays(matrix).indices[is_edge],
                lengths * scale_factor,
            ),
            indices=make_index_range(n),
            metric="precomputed",
            scale_factor=scale_factor,
            input_fingerprints=compute_row_fingerprints(matrix),
        )

    def prepare_queries(self, X: Any) -> Self:
        matrix = _validate_distances(X)
        is_empty = np.diff(matrix.indptr) == 0
        if is_empty.any():
            raise InputError(
                f"Row {is_empty.argmax()} (counting from 0) has no stored distance to any training "
                "sample, so it cannot be transformed. Store more neighbours for each sample."
            )
        validation.check_magnitude(matrix.data.max() * self.scale_factor, self.scale_factor)
        # Many graphs omit the diagonal. A row that equals a training row gets its zero distance
        # back, so that the training sample keeps its coordinates.
        fingerprints = compute_row_fingerprints(matrix)
        matches = FingerprintTable.from_fingerprints(self.input_fingerprints).find(fingerprints)
        is_match = (matches >= 0) & (fingerprints != 0)
        entries = matrix.tocoo()
        data = _build_sorted_matrix(
            (len(fingerprints), len(self.input_fingerprints)),
            sources=np.r_[np.flatnonzero(is_match), entries.row],
            targets=np.r_[matches[is_match], entries.col],
            lengths=np.r_[np.zeros(is_match.sum()), entries.data * self.scale_factor],
        )
        return self.with_data(data)

    def find_nearest(
        self, queries: Dataset, k: int, excluded_index: Array, min_separation: int
    ) -> tuple[Array, Array]:
        """Return the local indices of each query's k nearest samples, and squared path lengths."""
        indices, lengths = find_nearest_by_path(
            get_csr_arrays(self.data),
            get_csr_arrays(queries.data),
            queries.indices,
            invert_indices(self.indices, self.data.shape[0]),
            k,
            excluded_index,
            min_separation,
        )
        return indices, lengths**2

    def gather_samples(self, global_indices: Array) -> Self:
        """Return the subset with a graph of its own, whose edges are paths in this graph."""
        subset = self.take(global_indices)
        n = len(subset)
        k = min(_SUBSAMPLE_DEGREE, n - 1)
        targets, squared = subset.find_nearest(subset, k, subset.indices, 0)
        sources = np.repeat(np.arange(n), k)
        data = _build_connected_graph(n, sources, targets.ravel(), np.sqrt(squared.ravel()))
        return replace(self.with_data(data), min_separation=0)

    def compute_paths_from(self, rows: Array) -> Array:
        """Return the path lengths from these rows of `data` to all of its rows."""
        return compute_path_lengths(get_csr_arrays(self.data), rows)

    def compute_squared_distances(self, sources: Array, targets: Array) -> Array:
        D = get_csr_arrays(self.data)
        return compute_pair_paths(D, self.indices[sources], self.indices[targets]) ** 2

    def compute_fingerprints(self, grid: float = 0.0) -> Array:
        """Identify each sample by j, the first sample at distance 0 from it.

        The high 32 bits are a hash of row j that ignores its order, and the low 32 bits are j.
        """
        D = get_csr_arrays(self.data)
        is_zero = D.values == 0
        zero_edges = D.get_row_indices()[is_zero], D.indices[is_zero]
        adjacency = sparse.coo_array((np.ones(is_zero.sum()), zero_edges), self.data.shape)
        _, labels = connected_components(adjacency, directed=False)
        first = np.unique(labels, return_index=True)[1][labels]
        totals = np.add.reduceat(D.values.view(np.int64) >> 24, D.indptr[:-1])
        return ((totals * 0x5851F42D4C957F2D >> 32 << 32)[first] | first)[self.indices]

    def summarize_samples(self) -> SampleSummaries:
        D = get_csr_arrays(self.data)
        # Each row is sorted, and starts with the zeros of the diagonal and of any duplicates.
        starts = D.indptr[:-1] + np.add.reduceat(D.values == 0, D.indptr[:-1], dtype=np.int64)
        entries = starts[self.indices, None] + np.arange(N_HASHED_DISTANCES)
        is_stored = entries < D.indptr[self.indices + 1, None]
        smallest = np.where(is_stored, D.values.take(entries, mode="clip"), np.inf)
        return summarize_distances(smallest, np.add.reduceat(D.values, D.indptr[:-1])[self.indices])

    def compute_rounding_grid(self) -> float:
        return 0.0

    def iterate_gram_batches(
        self, centers: Dataset, grams: GramBuffer, max_degree: int
    ) -> Iterator[GramBatch]:
        dense_rows = allocate_workspace(self.data.shape[0])
        dense_rows[:] = np.inf
        workspace = allocate_distance_workspace(max_degree)
        kernel = _fill_grams.bind_arguments(
            get_csr_arrays(self.data), self.indices, grams, dense_rows, workspace
        )
        yield GramBatch(range(grams.n_samples), kernel)
