"""Contracting a graph to a much smaller one of the same shape.

A search index orders samples so that neighbors are close. A coarse vertex is therefore one
connected component of a short run of consecutive vertices, and threads need no communication.
"""

from typing import NamedTuple

import numpy as np

from fastlle.eigensolvers.multifrontal.adjacency import Adjacency, get_entries, get_neighbor
from fastlle.graph.neighbor_graph import counts_to_offsets
from fastlle.kernels.launch import Kernel, allocate_workspace, jitable
from fastlle.kernels.simd import find_lowest_bit, get_pointer, get_row_pointer
from fastlle.kernels.types import Array, WorkChunk

_RUN_LENGTH = 32  # longer runs leave too little detail to bisect the smallest parts
_RUNS_PER_CHUNK = 32
_MAX_COARSE_DEGREE = 32  # few coarse vertices have more, in a graph that is cheap to factor


class Contraction(NamedTuple):
    """The map from vertices to coarse vertices; see `get_coarse_vertex`."""

    run_offsets: Array  # the first coarse vertex of each run, and their total
    components: Array  # for each vertex, the index of its component in its run


@jitable
def get_coarse_vertex(contraction: Contraction, v: int) -> int:
    run_offset = get_pointer(contraction.run_offsets, 0)[v // _RUN_LENGTH]
    return run_offset + get_pointer(contraction.components, 0)[v]


@Kernel
def _label_run_components(
    chunk: WorkChunk, graph: Adjacency, components: Array, counts: Array, workspace: Array
) -> None:
    """Label and count the components of each run, by a search over bit masks of its vertices."""
    neighbor_masks = get_row_pointer(workspace, chunk.worker)
    for run in range(chunk.start, chunk.stop):
        first = run * _RUN_LENGTH
        length = min(_RUN_LENGTH, len(components) - first)
        for i in range(length):
            mask = 0
            for entry in get_entries(graph, first + i):
                u = get_neighbor(graph, entry)
                mask |= (u // _RUN_LENGTH == run) << (u % _RUN_LENGTH)
            neighbor_masks[i] = mask
        unvisited = (1 << length) - 1
        count = 0
        while unvisited:
            frontier = unvisited & -unvisited
            while frontier:
                i = find_lowest_bit(frontier)
                components[first + i] = count
                unvisited ^= 1 << i
                frontier = (frontier | neighbor_masks[i]) & unvisited
            count += 1
        counts[run] = count


@Kernel
def _list_coarse_neighbors(
    chunk: WorkChunk, graph: Adjacency, contraction: Contraction, table: Array, workspace: Array
) -> None:
    """Fill each coarse vertex's row of `table` with its neighbors, and then with -1."""
    last_source = get_row_pointer(workspace, chunk.worker)  # for each coarse vertex, that one + 1
    for run in range(chunk.start, chunk.stop):
        first = run * _RUN_LENGTH
        for source in range(contraction.run_offsets[run], contraction.run_offsets[run + 1]):
            row = get_row_pointer(table, source)
            last_source[source] = source + 1
            degree = 0
            for v in range(first, min(first + _RUN_LENGTH, len(contraction.components))):
                if get_coarse_vertex(contraction, v) != source:
                    continue
                for entry in get_entries(graph, v):
                    target = get_coarse_vertex(contraction, get_neighbor(graph, entry))
                    if last_source[target] != source + 1 and degree < _MAX_COARSE_DEGREE:
                        last_source[target] = source + 1
                        row[degree] = target
                        degree += 1
            for slot in range(degree, _MAX_COARSE_DEGREE):
                row[slot] = -1


def coarsen_graph(graph: Adjacency) -> tuple[Adjacency, Contraction]:
    """Return the coarse graph, which omits edges beyond `_MAX_COARSE_DEGREE`, and the map to it."""
    components = np.empty(len(graph.indptr) - 1, np.int8)
    n_runs = -(-len(components) // _RUN_LENGTH)
    counts = np.empty(n_runs, np.int64)
    masks = allocate_workspace(_RUN_LENGTH, np.int64)
    _label_run_components.launch(
        n_runs, graph, components, counts, masks, chunk_size=_RUNS_PER_CHUNK
    )
    contraction = Contraction(counts_to_offsets(counts), components)
    table = np.empty((contraction.run_offsets[-1], _MAX_COARSE_DEGREE), np.int32)
    markers = allocate_workspace(len(table), np.int32, zeroed=True)
    _list_coarse_neighbors.launch(
        n_runs, graph, contraction, table, markers, chunk_size=_RUNS_PER_CHUNK
    )
    is_edge = table >= 0
    return Adjacency(counts_to_offsets(is_edge.sum(axis=1)), table[is_edge]), contraction
