"""The minimum spanning tree of a symmetric graph whose rows are sorted by length."""

import numpy as np

from fastlle.graph.neighbor_graph import NeighborGraph
from fastlle.graph.shortest_paths import heap_pop, heap_push
from fastlle.kernels.csr import CSRArrays
from fastlle.kernels.launch import Kernel
from fastlle.kernels.simd import get_pointer
from fastlle.kernels.types import Array, WorkChunk


@Kernel
def _run_prim(
    chunk: WorkChunk, edges: CSRArrays, cursors: Array, heap: tuple[Array, Array], parents: Array
) -> None:
    """Prim's algorithm. The heap holds each tree vertex once, keyed by the edge at its cursor."""
    keys = get_pointer(heap[0], 0)
    vertices = get_pointer(heap[1], 0)
    for root in range(len(parents)):
        if parents[root] >= 0:
            continue
        parents[root] = root
        size = heap_push(keys, vertices, 0, -np.inf, root)
        while size:
            vertex = vertices[0]
            is_new = keys[0] < 0  # it has no cursor edge yet
            size = heap_pop(keys, vertices, size)
            edge = cursors[vertex]
            if not is_new and parents[edges.indices[edge]] < 0:
                parents[edges.indices[edge]] = vertex
                size = heap_push(keys, vertices, size, -np.inf, edges.indices[edge])
            while edge < edges.indptr[vertex + 1] and parents[edges.indices[edge]] >= 0:
                edge += 1
            cursors[vertex] = edge
            if edge < edges.indptr[vertex + 1]:
                size = heap_push(keys, vertices, size, edges.values[edge], vertex)


def find_spanning_tree(graph: NeighborGraph) -> Array:
    """Return each vertex's parent. The root of each component is its own parent."""
    parents = np.full(len(graph), -1, np.int32)
    heap = np.empty(len(graph)), np.empty(len(graph), np.int32)
    _run_prim.launch(1, graph.arrays, graph.indptr[:-1].copy(), heap, parents)
    return parents
