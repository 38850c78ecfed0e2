"""Storage for local Gram matrices. A thread fills a chunk, and uses it while it is in cache."""

from typing import NamedTuple, Self

import numpy as np

from fastlle.graph.neighbor_graph import NeighborGraph, counts_to_offsets
from fastlle.kernels.launch import BoundKernel, allocate_workspace, jitable
from fastlle.kernels.simd import get_pointer, get_row_pointer
from fastlle.kernels.types import Array, Pointer, WorkChunk

_ENTRIES_PER_CHUNK = 10_000  # 80 kB, which fits in the L2 cache
_FEATURES_PER_COST_UNIT = 256  # wider samples get smaller chunks, so threads stay balanced
_MAX_CHUNK_SIZE = 256  # larger chunks save no more scheduling time


class GramBuffer(NamedTuple):
    """A graph, and space for the k x k Gram matrix of each sample's offsets to its neighbours."""

    indptr: Array
    indices: Array
    squared_distances: Array
    offsets: Array  # where each matrix would start, if all were concatenated
    values: Array  # a row for each thread, with the matrices of its current chunk
    chunk_size: int  # samples per chunk; chunks start at multiples of this

    @classmethod
    def from_graph(cls, graph: NeighborGraph, n_features: int) -> Self:
        offsets = counts_to_offsets(graph.degrees**2)
        mean_entries = 1 + offsets[-1] // max(len(graph), 1)
        sample_cost = mean_entries * (1 + n_features // _FEATURES_PER_COST_UNIT)
        chunk_size = int(np.clip(_ENTRIES_PER_CHUNK // sample_cost, 1, _MAX_CHUNK_SIZE))
        max_chunk_entries = int(np.diff(offsets[::chunk_size], append=offsets[-1]).max())
        return cls(
            indptr=graph.indptr,
            indices=graph.indices,
            squared_distances=graph.squared_distances,
            offsets=offsets,
            values=allocate_workspace(max_chunk_entries),
            chunk_size=chunk_size,
        )

    @property
    def n_samples(self) -> int:
        return len(self.indptr) - 1


class GramBatch(NamedTuple):
    """A kernel that fills the Gram matrices of a range of samples."""

    samples: range
    kernel: BoundKernel


@jitable
def get_local_gram(grams: GramBuffer, chunk: WorkChunk, sample: int) -> tuple[Pointer, int]:
    """Return the sample's row-major k x k matrix, and k."""
    indptr = get_pointer(grams.indptr, sample)
    offsets = get_pointer(grams.offsets, 0)
    values = get_row_pointer(grams.values, chunk.worker)
    return get_pointer(values, offsets[sample] - offsets[chunk.start]), indptr[1] - indptr[0]


@jitable
def get_neighbor_indices(grams: GramBuffer, sample: int) -> Pointer:
    return get_pointer(grams.indices, grams.indptr[sample])
