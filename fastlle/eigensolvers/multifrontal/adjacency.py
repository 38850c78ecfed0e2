"""The undirected graph of a matrix's sparsity pattern."""

from typing import NamedTuple

import numpy as np

from fastlle.eigensolvers.operators import NormalOperator, Operator
from fastlle.graph.neighbor_graph import counts_to_offsets
from fastlle.kernels.csr import CSRArrays, get_csr_arrays, transpose_csr
from fastlle.kernels.launch import Kernel, jitable
from fastlle.kernels.simd import compare_less_equal, get_pointer, prefetch
from fastlle.kernels.target import MASK_WIDTH
from fastlle.kernels.types import Array, WorkChunk

_MAX_SCANNED_DEGREE = 2000  # beyond this, merging sorted rows is faster than scanning them


class Adjacency(NamedTuple):
    """The neighbors of vertex v are `indices[indptr[v]:indptr[v + 1]]`."""

    indptr: Array
    indices: Array


@jitable
def get_entries(graph: Adjacency, v: int) -> range:
    """The range of v's neighbors in `graph.indices`."""
    bounds = get_pointer(graph.indptr, v)
    return range(bounds[0], bounds[1])


@jitable
def get_neighbor(graph: Adjacency, entry: int) -> int:
    return get_pointer(graph.indices, 0)[entry]


@jitable
def prefetch_neighbors(graph: Adjacency, near_vertex: int, far_vertex: int) -> None:
    """Prefetch the neighbor list of `near_vertex`, and the list bounds of `far_vertex`."""
    entries = get_entries(graph, near_vertex)
    prefetch(get_pointer(graph.indices, 0), entries.start)
    prefetch(get_pointer(graph.indices, 0), entries.stop)
    prefetch(get_pointer(graph.indptr, 0), far_vertex)


@jitable
def _has_edge(graph: Adjacency, source: int, target: int) -> bool:
    entries = get_entries(graph, source)
    neighbors = get_pointer(graph.indices, 0)
    entry = entries.start
    matches = 0
    while entry < entries.stop and entry + MASK_WIDTH <= len(graph.indices):
        is_equal = compare_less_equal(neighbors, entry, target)
        is_equal ^= compare_less_equal(neighbors, entry, target - 1)
        matches |= is_equal & ((1 << min(entries.stop - entry, MASK_WIDTH)) - 1)
        entry += MASK_WIDTH
    while entry < entries.stop:  # the end of the array is too short for SIMD
        matches |= get_neighbor(graph, entry) == target
        entry += 1
    return matches != 0


@Kernel
def _flag_one_way_edges(
    chunk: WorkChunk, graph: Adjacency, is_one_way: Array, counts: Array
) -> None:
    """Flag each edge whose reverse is absent, and count them for each source."""
    for v in range(chunk.start, chunk.stop):
        count = 0
        for entry in get_entries(graph, v):
            is_absent = not _has_edge(graph, get_neighbor(graph, entry), v)
            get_pointer(is_one_way, 0)[entry] = is_absent
            count += is_absent
        counts[v] = count


@Kernel
def _copy_flagged_edges(chunk: WorkChunk, graph: Adjacency, flags: Array, out: Adjacency) -> None:
    """Fill `out.indices` with the flagged edges of `graph`."""
    cursor = out.indptr[chunk.start]
    stop = out.indptr[chunk.stop]
    entry = graph.indptr[chunk.start]
    while cursor < stop:  # an edge without a flag is overwritten, which needs no branch
        get_pointer(out.indices, 0)[cursor] = get_pointer(graph.indices, 0)[entry]
        cursor += get_pointer(flags, 0)[entry]
        entry += 1


@Kernel
def _concatenate_neighbors(
    chunk: WorkChunk, graphs: tuple[Adjacency, Adjacency], out: Adjacency
) -> None:
    """Give each vertex of `out` its neighbors in the first graph, then those in the second."""
    cursor = graphs[0].indptr[chunk.start] + graphs[1].indptr[chunk.start]
    for v in range(chunk.start, chunk.stop):
        for graph in graphs:
            for entry in get_entries(graph, v):
                get_pointer(out.indices, 0)[cursor] = get_neighbor(graph, entry)
                cursor += 1
        out.indptr[v + 1] = cursor


def build_adjacency(operator: Operator) -> Adjacency:
    """Return the symmetrized pattern of `operator.shifted_matrix`, which has no repeated entry.

    Most edges of a neighbor graph are mutual, so only the others are transposed.
    """
    graph = Adjacency(operator.arrays.indptr, operator.arrays.indices)
    if not isinstance(operator, NormalOperator):
        return graph
    n = len(operator)
    if np.diff(graph.indptr).max() > _MAX_SCANNED_DEGREE:  # a hub's row is scanned for each edge
        pattern = operator.arrays._replace(values=np.ones(len(graph.indices), bool)).to_csr_array()
        return Adjacency(*get_csr_arrays(pattern + pattern.T)[:2])
    is_one_way = np.empty(len(graph.indices), np.int8)
    counts = np.empty(n, np.int64)
    _flag_one_way_edges.launch(n, graph, is_one_way, counts)
    indptr = counts_to_offsets(counts)
    one_way = Adjacency(indptr, np.empty(indptr[-1], np.int32))
    _copy_flagged_edges.launch(n, graph, is_one_way, one_way)
    # The values are not needed, and the narrowest type is the cheapest to transpose.
    reverse = Adjacency(*transpose_csr(CSRArrays(*one_way, is_one_way[: indptr[-1]]))[:2])
    out = Adjacency(np.zeros(n + 1, np.int64), np.empty(len(graph.indices) + indptr[-1], np.int32))
    _concatenate_neighbors.launch(n, (graph, reverse), out)
    return out
