"""The directed neighbor graph that the stages of a fit pass to one another."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastlle.graph.row_selection import filter_entries, take_rows
from fastlle.kernels.csr import CSRArrays, transpose_csr
from fastlle.kernels.elementwise import ELEMENTWISE_CHUNK_SIZE, gather_indices
from fastlle.kernels.launch import Kernel, allocate_workspace
from fastlle.kernels.simd import get_pointer, get_row_pointer
from fastlle.kernels.sorting import shell_sort, sort_by_bucket
from fastlle.kernels.types import Array, WorkChunk
from fastlle.runtime.communicator import SERIAL_COMM, Communicator

# A neighborhood costs its degree squared, so a hub keeps only its shortest reversed edges: the
# larger of this count and this multiple of the graph's maximum degree.
_HUB_DEGREE = 256
_HUB_DEGREE_FACTOR = 4


def counts_to_offsets(counts: Array) -> Array:
    """Return the prefix sums of `counts`, from 0 to their total."""
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


def concatenate_ranges(starts: Array, counts: Array) -> Array:
    """Concatenate `range(start, start + count)` for each start and count."""
    offsets = counts_to_offsets(counts)
    return np.repeat(starts - offsets[:-1], counts) + np.arange(offsets[-1])


def invert_indices(indices: Array, size: int) -> Array:
    """Return `inverse` of length `size`, with `inverse[indices[i]] = i` and -1 elsewhere."""
    inverse = np.full(size, -1, np.int32)
    inverse[indices] = np.arange(len(indices), dtype=np.int32)
    return inverse


def build_csr_array(
    values: Array, indices: Array, indptr: Array, n_columns: int
) -> sparse.csr_array:
    """Return a SciPy matrix that shares `values` and `indices`."""
    return CSRArrays(indptr, indices, values).to_csr_array(n_columns)


@Kernel
def _sort_edges(
    chunk: WorkChunk,
    unsorted: CSRArrays,
    order: Array,
    edges: CSRArrays,
    is_first: Array,
    workspace: Array,
) -> None:
    """Gather each sample's edges by `order`, Shell-sort them, and flag the first to each target."""
    last_source = get_row_pointer(workspace, chunk.worker)  # for each target, that sample + 1
    for sample in range(chunk.start, chunk.stop):
        start = edges.indptr[sample]
        degree = edges.indptr[sample + 1] - start
        targets = get_pointer(edges.indices, start)
        lengths = get_pointer(edges.values, start)
        for edge in range(degree):
            targets[edge] = unsorted.indices[order[start + edge]]
            lengths[edge] = unsorted.values[order[start + edge]]
        shell_sort(lengths, targets, degree, False)
        for edge in range(degree):
            is_first[start + edge] = last_source[targets[edge]] != sample + 1
            last_source[targets[edge]] = sample + 1


class EdgeList(NamedTuple):
    """Edges between global sample indices, in any order."""

    sources: Array
    targets: Array
    squared_distances: Array

    @classmethod
    def create_empty(cls) -> EdgeList:
        return cls(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0))

    def reverse(self) -> EdgeList:
        return EdgeList(self.targets, self.sources, self.squared_distances)


@dataclass(frozen=True)
class NeighborGraph:
    """Sample i's neighbors are `indices[indptr[i]:indptr[i + 1]]`, nearest first, never i itself.

    Under MPI, a rank holds the neighborhoods of its own samples, and `indices` are global. The
    values are always distances; any other sparse matrix is a `CSRArrays`.
    """

    indptr: Array  # int64
    indices: Array  # int32
    squared_distances: Array  # float64, one for each edge

    @classmethod
    def from_dense(cls, indices: Array, squared_distances: Array) -> NeighborGraph:
        """Build a graph from two arrays of shape (n_samples, k)."""
        n_samples, k = indices.shape
        return cls(
            indptr=np.arange(0, n_samples * k + 1, k) if k else np.zeros(n_samples + 1, np.int64),
            indices=indices.astype(np.int32, copy=False).ravel(),
            squared_distances=squared_distances.ravel(),
        )

    @classmethod
    def from_degrees(
        cls, degrees: Array, indices: Array, squared_distances: Array
    ) -> NeighborGraph:
        """Build a graph from edges that are already sorted by source, then by length."""
        return cls(counts_to_offsets(degrees), indices, squared_distances)

    @classmethod
    def from_edges(
        cls, n_samples: int, sources: Array, targets: Array, squared_distances: Array
    ) -> NeighborGraph:
        """Build a graph from edges in any order, keeping the shortest of any that repeat."""
        indptr, order = sort_by_bucket(sources, n_samples)
        unsorted = CSRArrays(
            indptr,
            np.ascontiguousarray(targets, np.int32),
            np.ascontiguousarray(squared_distances, np.float64),
        )
        graph = cls(indptr, np.empty(len(targets), np.int32), np.empty(len(targets)))
        is_first = np.empty(len(targets), bool)
        workspace = allocate_workspace(int(targets.max(initial=0)) + 1, np.int32, zeroed=True)
        _sort_edges.launch(
            n_samples, unsorted, order, graph.arrays, is_first, workspace, chunk_size=64
        )
        return graph.filter_edges(is_first)

    @classmethod
    def concatenate(cls, graphs: Sequence[NeighborGraph]) -> NeighborGraph:
        """Stack the neighborhoods of `graphs`, with their targets unchanged."""
        return cls.from_degrees(
            np.concatenate([graph.degrees for graph in graphs]),
            np.concatenate([graph.indices for graph in graphs]),
            np.concatenate([graph.squared_distances for graph in graphs]),
        )

    def __len__(self) -> int:
        return len(self.indptr) - 1

    @cached_property
    def degrees(self) -> Array:
        return np.diff(self.indptr)

    @cached_property
    def max_degree(self) -> int:
        # In chunks, because the page faults of a new array cost more than the subtractions.
        size = ELEMENTWISE_CHUNK_SIZE
        chunks = (self.indptr[start : start + size + 1] for start in range(0, len(self), size))
        return max((int((chunk[1:] - chunk[:-1]).max()) for chunk in chunks), default=0)

    def get_degrees(self, samples: Array) -> Array:
        """Return `degrees[samples]`, in time independent of the graph's size."""
        return self.indptr[1:][samples] - self.indptr[samples]

    @property
    def arrays(self) -> CSRArrays:
        """The matrix of squared distances, in the form that kernels accept."""
        return CSRArrays(self.indptr, self.indices, self.squared_distances)

    def get_sources(self) -> Array:
        """Return the local index of each edge's source."""
        return self.arrays.get_row_indices()

    def compute_edge_vectors(self, Y: Array, comm: Communicator = SERIAL_COMM) -> Array:
        """Return `Y[target] - Y[source]` for each edge."""
        Y_with_halo, targets = comm.exchange_halo(Y, self.indices)
        return Y_with_halo.take(targets, axis=0) - np.repeat(Y[: len(self)], self.degrees, axis=0)

    def to_csr_array(self, values: Array, n_columns: int | None = None) -> sparse.csr_array:
        """Return the SciPy matrix with `values` on the edges; square without `n_columns`."""
        return CSRArrays(self.indptr, self.indices, values).to_csr_array(n_columns)

    def take(self, samples: Array) -> NeighborGraph:
        """Return the neighborhoods of `samples`, with their targets unchanged."""
        return NeighborGraph(*take_rows(self.arrays, samples))

    def filter_edges(self, mask: Array) -> NeighborGraph:
        """Keep the edges where `mask` is true."""
        return NeighborGraph(*filter_entries(self.arrays, mask))

    def truncate_neighbors(self, k: int) -> NeighborGraph:
        """Keep at most the `k` nearest neighbors of each sample."""
        if k >= self.max_degree:
            return self
        neighbor_ranks = concatenate_ranges(np.zeros(len(self), np.int64), self.degrees)
        return self.filter_edges(neighbor_ranks < k)

    def relabel_targets(
        self, new_indices: Array, comm: Communicator = SERIAL_COMM
    ) -> NeighborGraph:
        """Replace each target j by `new_indices[j]`."""
        new_indices = new_indices.astype(np.int32, copy=False)
        return replace(self, indices=gather_indices(*comm.exchange_halo(new_indices, self.indices)))

    def add_halo(self, comm: Communicator) -> tuple[NeighborGraph, Array]:
        """Return this graph with local targets, and the global index of each of its samples.

        Each neighbor that another rank owns is appended as a sample without edges.
        """
        local_targets, halo_indices = comm.index_halo(len(self), self.indices)
        owned_indices = np.arange(len(self), dtype=np.int32) + comm.exscan(len(self))
        indptr = np.pad(self.indptr, (0, len(halo_indices)), "edge")
        graph = NeighborGraph(indptr, local_targets, self.squared_distances)
        return graph, np.r_[owned_indices, halo_indices]

    def replace_neighborhoods(self, samples: Array, replacement: NeighborGraph) -> NeighborGraph:
        """Give `samples[i]` the i-th neighborhood of `replacement`."""
        selection = np.arange(len(self))
        selection[samples] = len(self) + np.arange(len(samples))
        return NeighborGraph(*take_rows(self.arrays, selection, replacement.arrays))

    def scatter_samples(self, samples: Array, n_samples: int) -> NeighborGraph:
        """Return a graph of `n_samples` where `samples[i]` has neighborhood i, and others none."""
        no_edges = np.empty((n_samples, 0))
        return self.from_dense(no_edges, no_edges).replace_neighborhoods(samples, self)

    def add_edges(self, sources: Array, targets: Array, squared_distances: Array) -> NeighborGraph:
        """Add the edges that the graph does not have yet; only their sources are sorted again."""
        samples, compact_sources = np.unique(sources, return_inverse=True)
        merged = self.take(samples)._merge_edges(compact_sources, targets, squared_distances)
        return self.replace_neighborhoods(samples, merged)

    def symmetrize_edges(self) -> NeighborGraph:
        """Add the reverse of every edge, up to a limit for hubs."""
        transposed = transpose_csr(self.arrays)
        edges = transposed.get_row_indices(), transposed.indices, transposed.values
        max_reversed = max(_HUB_DEGREE, _HUB_DEGREE_FACTOR * self.max_degree)
        if np.diff(transposed.indptr).max(initial=0) > max_reversed:
            shortest = self.from_edges(len(self), *edges).truncate_neighbors(max_reversed)
            edges = shortest.get_sources(), shortest.indices, shortest.squared_distances
        return self._merge_edges(*edges)

    def _merge_edges(
        self, sources: Array, targets: Array, squared_distances: Array
    ) -> NeighborGraph:
        return self.from_edges(
            len(self),
            np.concatenate([self.get_sources(), sources]),
            np.concatenate([self.indices, targets]),
            np.concatenate([self.squared_distances, squared_distances]),
        )
