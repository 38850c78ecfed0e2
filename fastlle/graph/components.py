"""Connected components and closed classes of a directed graph.

A closed class is a strongly connected component that no edge leaves. Each gives I - W a null
vector, so the embedding of a connected component with two closed classes collapses.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from fastlle.errors import InputError
from fastlle.graph.neighbor_graph import counts_to_offsets, invert_indices
from fastlle.kernels.csr import CSRArrays
from fastlle.kernels.elementwise import gather_indices
from fastlle.kernels.entry_points import inlined
from fastlle.kernels.launch import Kernel
from fastlle.kernels.selection import hash_integers
from fastlle.kernels.simd import get_pointer, get_row_pointer
from fastlle.kernels.types import Array, WorkChunk
from fastlle.runtime.communicator import Communicator
from fastlle.runtime.threads import get_thread_count

_UNION, _OFFSET, _SCAN = range(3)  # the phases of `_run_labeling_phase`
_MAX_NODES_FOR_SCIPY = 50_000  # its serial search then takes less time than loading the kernel
_CROSSING_CHUNK_SIZE = 4096  # a node costs only a few comparisons, so chunks are long
_N_RECENT_PAIRS = 2048  # a direct-mapped cache of label pairs, which fits in the L1 cache


class SparsityPattern(Protocol):
    """The edges of a `NeighborGraph`, or the stored entries of a square `CSRArrays`."""

    @property
    def indptr(self) -> Array: ...

    @property
    def indices(self) -> Array: ...


class GraphClasses(NamedTuple):
    """Labels, counted from 0 over all ranks. A node without edges has -1 in both arrays."""

    component: Array  # each node's weakly connected component
    closed: Array  # each node's closed class, or -1 if it is in none
    closed_component: Array  # each closed class's component

    @property
    def n_components(self) -> int:
        return int(self.closed_component.max()) + 1

    @property
    def n_closed(self) -> int:
        return len(self.closed_component)

    def require_single_closed_class(self, subject: str, hint: str) -> None:
        """Raise InputError about the graph named `subject` if it has several closed classes."""
        if self.n_closed > 1:
            raise InputError(
                f"{subject} has {self.n_closed:,} closed classes (groups with no neighbor outside "
                f"the group) in {self.n_components:,} component(s), but must have 1. Each gives M "
                f"a null vector, so the embedding would collapse. {hint}, or raise n_neighbors."
            )


class CrossingEdges(NamedTuple):
    """The edges whose source and target have different labels."""

    sources: Array  # local indices
    edge_indices: Array  # into the graph's `indices`
    target_labels: Array


class _ChunkValues(NamedTuple):
    """One integer for each chunk of a launch."""

    values: Array
    chunk_size: int


def count_labels(labels: Array, n_labels: int, comm: Communicator) -> Array:
    """Count the occurrences of each label in [0, n_labels) over all ranks, ignoring -1."""
    if n_labels == 1:
        return np.array([comm.count_global(np.count_nonzero(labels == 0))])
    return comm.allreduce_sum(np.bincount(labels + 1, minlength=n_labels + 1)[1:])


@inlined
def _scan_crossing_edges(
    chunk: WorkChunk,
    indptr: Array,
    targets: Array,
    labels: Array,
    cursors: _ChunkValues,
    recent_pairs: Array,
    out: CrossingEdges,
) -> None:
    """Advance the chunk's cursor past its crossing edges, and write them unless `out` is empty.

    Unless `recent_pairs` is empty, skip an edge whose two labels are in this thread's row of it.
    """
    recent = get_row_pointer(recent_pairs, chunk.worker)
    for slot in range(_N_RECENT_PAIRS if recent_pairs.size else 0):
        recent[slot] = 0  # no crossing edge has the labels (0, 0)
    chunk_index = chunk.start // cursors.chunk_size
    cursor = cursors.values[chunk_index]
    for source in range(chunk.start, chunk.stop):
        for edge in range(indptr[source], indptr[source + 1]):
            target_label = get_pointer(labels, 0)[get_pointer(targets, 0)[edge]]
            if target_label != labels[source]:
                if recent_pairs.size:
                    pair: Any = np.int64(labels[source]) << 32 | np.int64(target_label)
                    slot = hash_integers(pair, 0) & (_N_RECENT_PAIRS - 1)
                    if recent[slot] == pair:
                        continue
                    recent[slot] = pair
                if len(out.sources):
                    out.sources[cursor] = source
                    out.edge_indices[cursor] = edge
                    out.target_labels[cursor] = target_label
                cursor += 1
    cursors.values[chunk_index] = cursor


@inlined
def _union_mutual_edges(
    chunk: WorkChunk, indptr: Array, indices: Array, labels: Array, set_counts: _ChunkValues
) -> None:
    """Union-find over the mutual edges within `chunk`; label its sets from 0, and count them."""
    parent = get_pointer(labels, 0)
    targets = get_pointer(indices, 0)
    for node in range(chunk.start, chunk.stop):
        parent[node] = node
        node_root = node
        for edge in range(indptr[node], indptr[node + 1]):
            target = np.int64(targets[edge])
            if not chunk.start <= target < node:
                continue
            root = target
            while parent[root] != root:  # path halving
                grandparent = np.int64(parent[parent[root]])
                parent[root] = grandparent
                root = grandparent
            if root != node_root:
                is_mutual = False
                for reverse_edge in range(indptr[target], indptr[target + 1]):
                    is_mutual |= targets[reverse_edge] == node
                if is_mutual:
                    smaller_root = min(int(root), node_root)
                    parent[max(root, node_root)] = smaller_root
                    node_root = smaller_root
    # A parent precedes its children, so one pass replaces every parent index by a set label.
    n_sets = 0
    for node in range(chunk.start, chunk.stop):
        starts_set = parent[node] == node and indptr[node + 1] > indptr[node]
        if parent[node] < node:
            parent[node] = parent[parent[node]]
        else:
            parent[node] = n_sets if starts_set else -1
        n_sets += starts_set
    set_counts.values[chunk.start // set_counts.chunk_size] = n_sets


@Kernel
def _run_labeling_phase(
    chunk: WorkChunk,
    phase: int,
    indptr: Array,
    targets: Array,
    labels: Array,
    chunk_values: _ChunkValues,
    recent_pairs: Array,
    out: CrossingEdges,
) -> None:
    """The phases share one kernel, because loading one takes longer than any of them runs."""
    if phase == _UNION:
        _union_mutual_edges(chunk, indptr, targets, labels, chunk_values)
    elif phase == _OFFSET:
        offset = chunk_values.values[chunk.start // chunk_values.chunk_size]
        chunk_labels = get_pointer(labels, chunk.start)
        for i in range(chunk.stop - chunk.start):
            chunk_labels[i] += offset if chunk_labels[i] >= 0 else 0
    else:
        _scan_crossing_edges(chunk, indptr, targets, labels, chunk_values, recent_pairs, out)


def _launch_phase(
    phase: int,
    indptr: Array,
    targets: Array,
    labels: Array,
    values: _ChunkValues,
    n_out: int = 0,
    skip_repeats: bool = False,
) -> CrossingEdges:
    out = CrossingEdges(
        sources=np.empty(n_out, np.int32),
        edge_indices=np.empty(n_out, np.int64),
        target_labels=np.empty(n_out, labels.dtype),
    )
    recent_pairs = np.empty((get_thread_count(), _N_RECENT_PAIRS * skip_repeats), np.int64)
    arguments = phase, indptr, targets, labels, values, recent_pairs, out
    _run_labeling_phase.launch(len(indptr) - 1, *arguments, chunk_size=values.chunk_size)
    return out


def find_crossing_edges(
    graph: SparsityPattern, labels: Array, comm: Communicator, skip_repeats: bool = False
) -> CrossingEdges:
    """Return this rank's edges between nodes with different `labels`.

    With `skip_repeats`, omit most edges with the same nonnegative labels as an earlier one.
    """
    n_nodes = len(graph.indptr) - 1
    labels, targets = comm.exchange_halo(labels, graph.indices)
    arguments = _SCAN, graph.indptr, targets, labels
    counts = np.zeros(-(-n_nodes // _CROSSING_CHUNK_SIZE), np.int64)
    _launch_phase(*arguments, _ChunkValues(counts, _CROSSING_CHUNK_SIZE), 0, skip_repeats)
    offsets = counts_to_offsets(counts)
    cursors = _ChunkValues(offsets[:-1], _CROSSING_CHUNK_SIZE)
    return _launch_phase(*arguments, cursors, offsets[-1], skip_repeats)


def _label_mutual_sets(graph: SparsityPattern, comm: Communicator) -> tuple[Array, int]:
    """Partition the nodes into strongly connected sets; return the global labels and their count.

    The sets are not maximal: each thread follows only the mutual edges within its own chunk.
    """
    n_nodes = len(graph.indptr) - 1
    targets, _ = comm.index_halo(n_nodes, graph.indices)
    chunk_size = 1 + n_nodes // get_thread_count()  # longer chunks leave fewer sets
    labels = np.empty(n_nodes, np.int32)
    set_counts = _ChunkValues(np.empty(-(-n_nodes // chunk_size), np.int64), chunk_size)
    _launch_phase(_UNION, graph.indptr, targets, labels, set_counts)
    offsets = counts_to_offsets(set_counts.values)
    n_local_sets = int(offsets[-1])
    first_labels = _ChunkValues(offsets[:-1] + comm.exscan(n_local_sets), chunk_size)
    _launch_phase(_OFFSET, graph.indptr, targets, labels, first_labels)
    return labels, comm.count_global(n_local_sets)


def _gather_quotient_edges(
    graph: SparsityPattern, labels: Array, comm: Communicator
) -> tuple[Array, Array]:
    """Return, on every rank, the source and target labels of the edges between different sets."""
    crossing = find_crossing_edges(graph, labels, comm, skip_repeats=True)
    pairs = np.sort(labels[crossing.sources].astype(np.int64) << 32 | crossing.target_labels)
    pairs = comm.allgather(pairs[np.diff(pairs, prepend=-1) > 0])
    return pairs >> 32, pairs & 0xFFFFFFFF


def find_classes(graph: SparsityPattern, comm: Communicator) -> GraphClasses:
    """Label the weakly connected components and the closed classes of `graph`."""
    if len(graph.indptr) - 1 <= _MAX_NODES_FOR_SCIPY and comm.size == 1:
        adjacency = CSRArrays(graph.indptr, graph.indices, np.ones(len(graph.indices)))
        n_strong, labels = connected_components(adjacency.to_csr_array(), connection="strong")
        if n_strong == 1:
            return GraphClasses(component=labels, closed=labels, closed_component=np.zeros(1, int))

    # Contracting the sets leaves a quotient graph that is small enough for every rank to hold.
    set_labels, n_sets = _label_mutual_sets(graph, comm)
    sources, targets = _gather_quotient_edges(graph, set_labels, comm)
    quotient = sparse.csr_array((np.ones(len(sources)), (sources, targets)), (n_sets, n_sets))
    n_strong, strong = connected_components(quotient, connection="strong")
    is_exit = strong[sources] != strong[targets]
    exits = strong[sources[is_exit]], strong[targets[is_exit]]
    condensation = sparse.csr_array((np.ones(len(exits[0])), exits), (n_strong, n_strong))
    component = connected_components(condensation, connection="weak")[1][strong]
    has_exit = np.zeros(n_sets, bool)
    has_exit[exits[0]] = True
    closed_labels = np.unique(strong[~has_exit[strong]])
    closed = invert_indices(closed_labels, n_sets)[strong]
    closed_component = np.empty(len(closed_labels), int)
    closed_component[closed[closed >= 0]] = component[closed >= 0]
    return GraphClasses(  # a set label of -1 selects the appended value
        component=gather_indices(np.append(component, np.int32(-1)), set_labels),
        closed=gather_indices(np.append(closed, np.int32(-1)), set_labels),
        closed_component=closed_component,
    )
