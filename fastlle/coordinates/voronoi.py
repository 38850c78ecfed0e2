"""Coarsening a neighbour graph into geodesic Voronoi cells.

The cost of a path is the sum of its edges' squared lengths, so paths follow dense regions and avoid
a long edge between two folds. Cells are adjacent where an edge joins them, so a coarse graph is
connected whenever the fine one is.
"""

from typing import NamedTuple

import numpy as np

from fastlle.graph.neighbor_graph import NeighborGraph, counts_to_offsets
from fastlle.kernels.csr import CSRArrays, transpose_csr
from fastlle.kernels.launch import Kernel, allocate_workspace, jitable
from fastlle.kernels.simd import get_pointer, get_row_pointer
from fastlle.kernels.sorting import shell_sort, sort_by_bucket
from fastlle.kernels.types import Array, WorkChunk
from fastlle.runtime.communicator import SERIAL_COMM, Communicator

# A key holds an integer path cost above the index of a seed. The least keys are then unique, and
# do not depend on the order in which threads or ranks update them.
_SEED_BITS = 20
_SEED_MASK = (1 << _SEED_BITS) - 1
_UNREACHED = 1 << 62
_COST_RESOLUTION = 256  # integer steps in the cost of a typical edge
_MAX_EDGE_COST = 2.0**30  # leaves room for 4,096 such edges in one path


class Coarsening(NamedTuple):
    cell: Array  # the seed that is nearest to each local vertex
    graph: NeighborGraph  # symmetric, between seeds; its squared distances are path costs


@jitable
def _quantize_cost(squared_distance: float, cost_scale: float) -> int:
    return 1 + int(min(squared_distance * cost_scale, _MAX_EDGE_COST))


@Kernel
def _relax_keys(
    chunk: WorkChunk,
    edges: CSRArrays,
    cost_scale: float,
    is_reversed: bool,
    keys: Array,
    cells: Array,
    changed: Array,
) -> None:
    """One Bellman-Ford sweep: keys[i] = min over edges (i, j) of keys[j] + cost(i, j)."""
    all_keys = get_pointer(keys, 0)
    targets = get_pointer(edges.indices, 0)
    squared_distances = get_pointer(edges.values, 0)
    any_changed = False
    for position in range(chunk.start, chunk.stop):
        i = chunk.start + chunk.stop - 1 - position if is_reversed else position
        best_key = all_keys[i]
        for edge in range(edges.indptr[i], edges.indptr[i + 1]):
            cost = _quantize_cost(squared_distances[edge], cost_scale)
            best_key = min(best_key, all_keys[targets[edge]] + (cost << _SEED_BITS))
        any_changed |= best_key < all_keys[i]
        all_keys[i] = best_key
        cells[i] = best_key & _SEED_MASK
    if any_changed:
        changed[0] = 1


@Kernel
def _list_adjacent_cells(
    chunk: WorkChunk,
    edges: CSRArrays,
    cost_scale: float,
    keys: Array,
    members: tuple[Array, Array],
    out: CSRArrays,
    slots: Array,
) -> None:
    """Write the cheapest path from each cell's seed to those of the cells that its edges enter.

    Each row is sorted by cost. While `out` has no entries, only count those cells in `out.indptr`.
    """
    member_offsets, vertices = members
    all_keys = get_pointer(keys, 0)
    slot_of_cell = get_row_pointer(slots, chunk.worker)  # zero between cells
    is_counting = len(out.indices) == 0
    for cell in range(chunk.start, chunk.stop):
        start = 0 if is_counting else out.indptr[cell]
        count = 0
        for i in vertices[member_offsets[cell] : member_offsets[cell + 1]]:
            for edge in range(edges.indptr[i], edges.indptr[i + 1]):
                key = all_keys[get_pointer(edges.indices, 0)[edge]]
                other = key & _SEED_MASK
                if other == cell:
                    continue
                if is_counting:
                    count += slot_of_cell[other] != cell + 1
                    slot_of_cell[other] = cell + 1
                    continue
                cost = ((all_keys[i] >> _SEED_BITS) + (key >> _SEED_BITS)) / cost_scale
                cost += edges.values[edge]
                if slot_of_cell[other] == 0:
                    count += 1
                    slot_of_cell[other] = count
                    out.indices[start + count - 1] = other
                    out.values[start + count - 1] = cost
                entry = start + slot_of_cell[other] - 1
                out.values[entry] = min(out.values[entry], cost)
        if is_counting:
            out.indptr[cell + 1] = count
        else:
            for entry in range(start, start + count):
                slot_of_cell[out.indices[entry]] = 0
            shell_sort(get_pointer(out.values, start), get_pointer(out.indices, start), count)


def _contract_cells(
    edges: CSRArrays, cost_scale: float, keys: Array, members: tuple[Array, Array]
) -> CSRArrays:
    """Return the costs between cells. `members` is the offsets and the vertices of the cells."""
    n_cells = len(members[0]) - 1

    def list_adjacent_cells(indptr: Array) -> CSRArrays:
        out = CSRArrays(indptr, np.empty(indptr[-1], np.int32), np.empty(indptr[-1]))
        slots = allocate_workspace(n_cells, np.int32, zeroed=True)
        arguments = edges, cost_scale, keys, members, out, slots
        _list_adjacent_cells.launch(n_cells, *arguments, chunk_size=64)
        return out

    return list_adjacent_cells(np.cumsum(list_adjacent_cells(np.zeros(n_cells + 1, int)).indptr))


def _merge_blocks(degrees: Array, indices: Array, costs: Array, n_vertices: int) -> CSRArrays:
    """Return the least costs among stacked graphs: the copies of each vertex form one cell."""
    rows = np.arange(len(degrees), dtype=np.int32).reshape(-1, n_vertices)
    members = len(rows) * np.arange(n_vertices + 1), rows.T.flatten()
    keys = np.tile(np.arange(n_vertices), len(rows))
    return _contract_cells(
        CSRArrays(counts_to_offsets(degrees), indices, costs), 1.0, keys, members
    )


def symmetrize_costs(edges: CSRArrays) -> NeighborGraph:
    """Join each pair of adjacent vertices in both directions, at its least cost; drop loops."""
    reverse = transpose_csr(edges)
    merged = _merge_blocks(
        np.concatenate([np.diff(edges.indptr), np.diff(reverse.indptr)]),
        np.concatenate([edges.indices, reverse.indices]),
        np.concatenate([edges.values, reverse.values]),
        len(edges.indptr) - 1,
    )
    return NeighborGraph(*merged)


def _propagate_keys(
    graph: NeighborGraph, cost_scale: float, keys: Array, comm: Communicator
) -> tuple[Array, CSRArrays, Array]:
    """Return the least keys with the halo's, the edges as indices into them, and the cells."""
    cells = np.empty(len(graph), np.int32)
    changed = np.ones(1, np.int64)
    is_reversed = False
    while comm.count_global(changed[0]):
        keys, targets = comm.exchange_halo(keys[: len(graph)], graph.indices)
        edges = graph.arrays._replace(indices=targets)
        changed[0] = 0
        _relax_keys.launch(
            len(graph), edges, cost_scale, is_reversed, keys, cells, changed, chunk_size=4096
        )
        is_reversed = not is_reversed
    return keys, edges, cells


def coarsen_graph(
    graph: NeighborGraph, seeds: Array, comm: Communicator = SERIAL_COMM
) -> Coarsening:
    """Assign each vertex to the nearest of `seeds`, which are global indices.

    Every vertex must reach a seed along the graph's edges. All ranks get the whole coarse graph.
    """
    n_seeds = len(seeds)
    local_seeds, labels = comm.select_local(len(graph), seeds, np.arange(n_seeds))
    seed_costs = graph.take(local_seeds).squared_distances
    seed_costs = seed_costs[seed_costs > 0]
    cost_scale = 1.0
    if comm.count_global(len(seed_costs)):
        cost_scale = _COST_RESOLUTION / comm.compute_median(seed_costs)
    keys = np.full(len(graph), _UNREACHED)
    keys[local_seeds] = labels
    keys, edges, cells = _propagate_keys(graph, cost_scale, keys, comm)

    members = sort_by_bucket(keys[: len(graph)], n_seeds, _SEED_MASK)
    adjacent = _contract_cells(edges, cost_scale, keys, members)
    if comm.size > 1:
        degrees = comm.allgather(np.diff(adjacent.indptr))
        indices = comm.allgather(adjacent.indices)
        adjacent = _merge_blocks(degrees, indices, comm.allgather(adjacent.values), n_seeds)
    return Coarsening(cells, symmetrize_costs(adjacent))
