"""Dijkstra's algorithm on a CSR matrix of edge lengths, with one search on each thread."""

from typing import NamedTuple

import numpy as np

from fastlle.kernels.csr import CSRArrays
from fastlle.kernels.launch import Kernel, allocate_workspace, jitable
from fastlle.kernels.simd import get_pointer, get_row_pointer, prefetch
from fastlle.kernels.types import Array, Pointer, WorkChunk

_RESULTS_PER_CHUNK = 512  # enough work to hide the cost of claiming a chunk
_FLOAT64_PER_CACHE_LINE = 8


@jitable
def heap_push(keys: Pointer, items: Pointer, size: int, key: float, item: int) -> int:
    """Insert into a binary min-heap of `size` entries, and return its new size."""
    slot = size
    while slot and keys[(slot - 1) // 2] > key:
        parent = (slot - 1) // 2
        keys[slot] = keys[parent]
        items[slot] = items[parent]
        slot = parent
    keys[slot] = key
    items[slot] = item
    return size + 1


@jitable
def heap_pop(keys: Pointer, items: Pointer, size: int) -> int:
    """Remove entry 0, which has the smallest key, and return the heap's new size."""
    last = size - 1
    slot = 0
    while 2 * slot + 1 < last:
        child = 2 * slot + 1 + (keys[2 * slot + 2] < keys[2 * slot + 1])
        if keys[child] >= keys[last]:
            break
        keys[slot] = keys[child]
        items[slot] = items[child]
        slot = child
    keys[slot] = keys[last]
    items[slot] = items[last]
    return last


class _SearchState(NamedTuple):
    """Workspace arrays with a row for each thread, or pointers to one thread's rows."""

    distances: Pointer  # the shortest known path to each node; infinite between searches
    visited: Pointer  # the nodes whose distance is finite
    heap_keys: Pointer
    heap_nodes: Pointer


class _Queries(NamedTuple):
    """The arguments of `find_nearest_by_path` that describe the queries."""

    entry_edges: CSRArrays
    rows: Array
    node_labels: Array
    reference_nodes: Array
    min_separation: int


@jitable
def _relax_edges(
    edges: CSRArrays, row: int, distance: float, state: _SearchState, heap_size: int, n_visited: int
) -> tuple[int, int]:
    """Relax the edges in `row`, reached at `distance`; return `heap_size` and `n_visited`."""
    offsets = get_pointer(edges.indptr, row)
    targets = get_pointer(edges.indices, 0)
    lengths = get_pointer(edges.values, 0)
    for edge in range(offsets[0], offsets[1]):
        target = targets[edge]
        candidate = distance + lengths[edge]
        if candidate < state.distances[target]:
            state.visited[n_visited] = target
            n_visited += state.distances[target] == np.inf
            state.distances[target] = candidate
            heap_size = heap_push(state.heap_keys, state.heap_nodes, heap_size, candidate, target)
    return heap_size, n_visited


@jitable
def _prefetch_edges(edges: CSRArrays, node: int) -> None:
    """The rows of nearby nodes are far apart in memory, unless the input was sorted."""
    start = get_pointer(edges.indptr, node)[0]
    prefetch(get_pointer(edges.indices, 0), start)
    prefetch(get_pointer(edges.values, 0), start)
    prefetch(get_pointer(edges.values, 0), start + _FLOAT64_PER_CACHE_LINE)


@Kernel
def _run_dijkstra(
    chunk: WorkChunk,
    edges: CSRArrays,
    queries: _Queries,
    labels: Array,
    path_lengths: Array,
    workspace: _SearchState,
) -> None:
    """Settle nodes in order of distance from each query, until its row of `labels` is full."""
    state = _SearchState(
        get_row_pointer(workspace.distances, chunk.worker),
        get_row_pointer(workspace.visited, chunk.worker),
        get_row_pointer(workspace.heap_keys, chunk.worker),
        get_row_pointer(workspace.heap_nodes, chunk.worker),
    )
    node_labels = queries.node_labels
    for query in range(chunk.start, chunk.stop):
        reference = queries.reference_nodes[query]
        row = queries.rows[query]
        heap_size, n_visited = _relax_edges(queries.entry_edges, row, 0.0, state, 0, 0)
        n_results = 0
        while heap_size and n_results < labels.shape[1]:
            distance = state.heap_keys[0]
            node = state.heap_nodes[0]
            heap_size = heap_pop(state.heap_keys, state.heap_nodes, heap_size)
            _prefetch_edges(edges, state.heap_nodes[0])
            if distance > state.distances[node]:  # a stale heap entry
                continue
            if len(node_labels):
                is_result = (
                    node_labels[node] >= 0 and abs(node - reference) > queries.min_separation
                )
            else:
                is_result = node == reference
            if is_result:
                labels[query, n_results] = node_labels[node] if len(node_labels) else node
                path_lengths[query, n_results] = distance
                n_results += 1
            heap_size, n_visited = _relax_edges(edges, node, distance, state, heap_size, n_visited)
        for slot in range(n_visited):
            state.distances[state.visited[slot]] = np.inf


def find_nearest_by_path(
    edges: CSRArrays,
    entry_edges: CSRArrays,
    query_rows: Array,
    node_labels: Array,
    k: int,
    reference_nodes: Array,
    min_separation: int,
) -> tuple[Array, Array]:
    """Return the labels of each query's `k` nearest eligible nodes, and the path lengths to them.

    Query q enters the graph by row `query_rows[q]` of `entry_edges`. A node is eligible if its
    label is not negative and its index differs from `reference_nodes[q]` by more than
    `min_separation`. If `node_labels` is empty, only `reference_nodes[q]` is eligible. Where fewer
    than `k` are reachable, the label is -1 and the length is infinite.
    """
    n_nodes = len(edges.indptr) - 1
    max_heap_size = len(edges.indices) + len(edges.indptr)
    workspace = _SearchState(
        distances=allocate_workspace(n_nodes),
        visited=allocate_workspace(n_nodes + 1, np.int32),
        heap_keys=allocate_workspace(max_heap_size),
        heap_nodes=allocate_workspace(max_heap_size, np.int32),
    )
    workspace.distances[:] = np.inf
    queries = _Queries(
        entry_edges=entry_edges,
        rows=query_rows.astype(np.int32),
        node_labels=node_labels,
        reference_nodes=reference_nodes.astype(np.int32),
        min_separation=min_separation,
    )
    n_queries = len(query_rows)
    labels = np.full((n_queries, k), -1, np.int32)
    path_lengths = np.full((n_queries, k), np.inf)
    chunk_size = 1 + _RESULTS_PER_CHUNK // k
    _run_dijkstra.launch_interruptible(
        n_queries, edges, queries, labels, path_lengths, workspace, chunk_size=chunk_size
    )
    return labels, path_lengths


@Kernel
def _settle_nearest(chunk: WorkChunk, edges: CSRArrays, nodes: Array, lengths: Array) -> None:
    """Dijkstra's algorithm with the sorted result as its queue: no other node can enter it."""
    k = nodes.shape[1]
    targets = get_pointer(edges.indices, 0)
    edge_lengths = get_pointer(edges.values, 0)
    for source in range(chunk.start, chunk.stop):
        nearest = get_row_pointer(nodes, source)
        distances = get_row_pointer(lengths, source)
        for slot in range(k):
            nearest[slot] = -1 if slot else source
            distances[slot] = np.inf if slot else 0.0
        for rank in range(k - 1):
            node = nearest[rank]
            if node < 0:
                break
            for edge in range(edges.indptr[node], edges.indptr[node + 1]):
                distance = distances[rank] + edge_lengths[edge]
                if distance >= distances[k - 1]:
                    break
                slot = k - 1
                for other in range(k - 1):
                    slot = other if nearest[other] == targets[edge] else slot
                if distance < distances[slot]:
                    while distances[slot - 1] > distance:
                        nearest[slot] = nearest[slot - 1]
                        distances[slot] = distances[slot - 1]
                        slot -= 1
                    nearest[slot] = targets[edge]
                    distances[slot] = distance


def find_nearest_nodes(edges: CSRArrays, n_sources: int, k: int) -> Array:
    """Return the k nearest nodes by path to each of the first `n_sources`, starting with itself.

    Each row of `edges` is sorted by length, and k is small. An unreachable slot has -1.
    """
    nodes = np.empty((n_sources, k), np.int32)
    chunk_size = 1 + _RESULTS_PER_CHUNK // k
    _settle_nearest.launch(n_sources, edges, nodes, np.empty(nodes.shape), chunk_size=chunk_size)
    return nodes


def compute_path_lengths(edges: CSRArrays, sources: Array) -> Array:
    """Return the shortest path length from each source to every node; infinite if unreachable."""
    n_nodes = len(edges.indptr) - 1
    n_sources = len(sources)
    nodes, sorted_lengths = find_nearest_by_path(
        edges,
        CSRArrays(np.arange(n_sources + 1), sources.astype(np.int32), np.zeros(n_sources)),
        query_rows=np.arange(n_sources),
        node_labels=np.arange(n_nodes, dtype=np.int32),
        k=n_nodes,
        reference_nodes=np.full(n_sources, -1),
        min_separation=0,
    )
    path_lengths = np.full((n_sources, n_nodes + 1), np.inf)  # the last column absorbs label -1
    np.put_along_axis(path_lengths, nodes, sorted_lengths, axis=1)
    return path_lengths[:, :n_nodes]
