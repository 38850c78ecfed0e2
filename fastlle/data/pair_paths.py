"""Shortest path lengths between pairs of nodes, with one search for each distinct target."""

from typing import NamedTuple

import numpy as np

from fastlle.graph.shortest_paths import heap_pop, heap_push
from fastlle.kernels.csr import CSRArrays
from fastlle.kernels.launch import Kernel, allocate_workspace
from fastlle.kernels.simd import get_row_pointer
from fastlle.kernels.types import Array, WorkChunk


class _Workspace(NamedTuple):
    distances: Array  # the shortest known path to each node; infinite between searches
    visited: Array  # the nodes whose distance is finite
    heap_keys: Array
    heap_nodes: Array


@Kernel
def _search_from_targets(
    chunk: WorkChunk, edges: CSRArrays, targets: Array, pairs: CSRArrays, workspace: _Workspace
) -> None:
    """pairs[t, s] = the path length from targets[t] to s, by Dijkstra's algorithm.

    The search advances only until the distance of each s is final, and resumes for the next s.
    """
    distances = get_row_pointer(workspace.distances, chunk.worker)
    visited = get_row_pointer(workspace.visited, chunk.worker)
    heap_keys = get_row_pointer(workspace.heap_keys, chunk.worker)
    heap_nodes = get_row_pointer(workspace.heap_nodes, chunk.worker)
    for group in range(chunk.start, chunk.stop):
        distances[targets[group]] = 0.0
        visited[0] = targets[group]
        n_visited = 1
        heap_size = heap_push(heap_keys, heap_nodes, 0, 0.0, targets[group])
        for pair in range(pairs.indptr[group], pairs.indptr[group + 1]):
            source = pairs.indices[pair]
            while heap_size and heap_keys[0] < distances[source]:
                distance = heap_keys[0]
                node = heap_nodes[0]
                heap_size = heap_pop(heap_keys, heap_nodes, heap_size)
                if distance > distances[node]:  # a stale heap entry
                    continue
                for edge in range(edges.indptr[node], edges.indptr[node + 1]):
                    neighbor = edges.indices[edge]
                    length = distance + edges.values[edge]
                    if length < distances[neighbor]:
                        visited[n_visited] = neighbor
                        n_visited += distances[neighbor] == np.inf
                        distances[neighbor] = length
                        heap_size = heap_push(heap_keys, heap_nodes, heap_size, length, neighbor)
            pairs.values[pair] = distances[source]
        for slot in range(n_visited):
            distances[visited[slot]] = np.inf


def group_pairs(targets: Array) -> tuple[Array, Array, Array]:
    """Return the order that sorts the pairs by target, the distinct targets, and group offsets."""
    order = np.argsort(targets)
    starts = np.flatnonzero(np.diff(targets[order], prepend=-1))
    return order, targets[order[starts]], np.append(starts, len(targets))


def compute_pair_paths(edges: CSRArrays, sources: Array, targets: Array) -> Array:
    """Return the shortest path length for each pair, in a symmetric graph."""
    n_nodes = len(edges.indptr) - 1
    order, distinct_targets, offsets = group_pairs(targets)
    pairs = CSRArrays(offsets, sources[order].astype(np.int32), np.empty(len(order)))
    max_heap_size = len(edges.indices) + 2
    workspace = _Workspace(
        distances=allocate_workspace(n_nodes),
        visited=allocate_workspace(n_nodes + 1, np.int32),
        heap_keys=allocate_workspace(max_heap_size),
        heap_nodes=allocate_workspace(max_heap_size, np.int32),
    )
    workspace.distances[:] = np.inf
    _search_from_targets.launch_interruptible(
        len(distinct_targets), edges, distinct_targets.astype(np.int32), pairs, workspace
    )
    lengths = np.empty(len(order))
    lengths[order] = pairs.values
    return lengths
