"""Turning a bisection into a small vertex separator, by Fiduccia-Mattheyses (FM) refinement."""

from typing import NamedTuple, Self

import numpy as np

from fastlle.eigensolvers.multifrontal.adjacency import Adjacency, get_entries, get_neighbor
from fastlle.kernels.launch import jitable
from fastlle.kernels.simd import get_pointer
from fastlle.kernels.types import Array, Pointer
from fastlle.runtime.threads import get_thread_count

# A vertex is on side 0, on side 1, or in one of these states.
SEPARATOR = 2
ELIMINATED = 3  # in the separator of an ancestor part

_N_BUCKETS = 64  # moves of a higher cost share the last bucket
_MAX_SIDE_FRACTION = 0.62  # more imbalance costs more fill than a smaller separator saves
_MAX_NONIMPROVING_MOVES = 400  # a pass seldom leaves a local minimum after more
_MAX_PASSES = 8
_MIN_SIZE_FOR_MULTIPLE_PASSES = 400  # smaller parts gain little from a second pass


class VertexState(NamedTuple):
    """Per-vertex workspace. Parts are disjoint, so threads share it."""

    side: Array
    move_cost: Array  # of a separator vertex: the neighbors that its move adds to the separator
    # The bucket queue: a circular list for each move cost. After the vertices come each thread's
    # list heads, so that no update needs a branch.
    next_vertex: Array
    previous_vertex: Array

    @classmethod
    def allocate(cls, n_vertices: int) -> Self:
        links = np.empty((2, n_vertices + 2 * _N_BUCKETS * get_thread_count()), np.int32)
        return cls(np.empty(n_vertices, np.int8), np.empty(n_vertices, np.int32), *links)


@jitable
def _count_neighbors_on_side(graph: Adjacency, side: Pointer, v: int, target_side: int) -> int:
    count = 0
    for entry in get_entries(graph, v):
        count += side[get_neighbor(graph, entry)] == target_side
    return count


@jitable
def _remove_vertex(state: VertexState, v: int) -> None:
    next_vertex = get_pointer(state.next_vertex, 0)
    previous_vertex = get_pointer(state.previous_vertex, 0)
    before = previous_vertex[v]
    after = next_vertex[v]
    next_vertex[before] = after
    previous_vertex[after] = before


@jitable
def _insert_vertex(state: VertexState, first_head: int, v: int, cost: int) -> None:
    """Put v at the front of the bucket for `cost`."""
    next_vertex = get_pointer(state.next_vertex, 0)
    previous_vertex = get_pointer(state.previous_vertex, 0)
    head = first_head + min(cost, _N_BUCKETS - 1)
    after = next_vertex[head]
    next_vertex[v] = after
    previous_vertex[v] = head
    previous_vertex[after] = v
    next_vertex[head] = v
    get_pointer(state.move_cost, 0)[v] = cost


@jitable
def _add_to_separator(
    graph: Adjacency, state: VertexState, first_head: int, v: int, workspace: Pointer
) -> None:
    """Move v from its side to the separator, and lower the move cost of its neighbors there."""
    side = get_pointer(state.side, 0)
    old_side = side[v]
    side[v] = ELIMINATED  # so that a self-loop is not counted
    cost = 0
    n_adjacent = 0
    for entry in get_entries(graph, v):
        u = get_neighbor(graph, entry)
        cost += side[u] == old_side
        workspace[n_adjacent] = u  # overwritten unless counted; a branch would be mispredicted
        n_adjacent += side[u] == SEPARATOR
    for i in range(n_adjacent):
        u = workspace[i]
        _remove_vertex(state, u)
        _insert_vertex(state, first_head, u, get_pointer(state.move_cost, 0)[u] - 1)
    side[v] = SEPARATOR
    _insert_vertex(state, first_head, v, cost)


@jitable
def _run_fm_pass(
    graph: Adjacency,
    state: VertexState,
    separator: Pointer,
    sizes: Pointer,
    target_side: int,
    max_nonimproving_moves: int,
    worker: int,
) -> bool:
    """Move separator vertices to `target_side`, then roll back to the smallest separator seen.

    `separator` lists its vertices, and has a capacity of three times the part's size. `sizes`
    counts the two sides and the separator. Returns whether it shrank.
    """
    side = get_pointer(state.side, 0)
    next_vertex = get_pointer(state.next_vertex, 0)
    first_head = len(state.side) + 2 * _N_BUCKETS * worker  # the gaps prevent false sharing
    part_size = sizes[0] + sizes[1] + sizes[SEPARATOR]
    moved = get_pointer(separator, part_size + 1)
    n_listed = np.int64(sizes[SEPARATOR])  # vertices that have been in the separator in this pass
    other_side = 1 - target_side
    for head in range(first_head, first_head + _N_BUCKETS):
        next_vertex[head] = head
        get_pointer(state.previous_vertex, 0)[head] = head
    for i in range(n_listed):
        cost = _count_neighbors_on_side(graph, side, separator[i], other_side)
        _insert_vertex(state, first_head, separator[i], cost)
    n_moves = 0
    best_n_moves = 0
    best_n_listed = n_listed
    while (
        n_moves - best_n_moves < max_nonimproving_moves
        and sizes[target_side] + n_moves < _MAX_SIDE_FRACTION * part_size
    ):
        bucket = 0
        while bucket < _N_BUCKETS and next_vertex[first_head + bucket] >= first_head:
            bucket += 1
        if bucket == _N_BUCKETS:
            break
        v = next_vertex[first_head + bucket]
        _remove_vertex(state, v)
        side[v] = target_side
        moved[n_moves] = v
        n_moves += 1
        first_added = n_listed
        for entry in get_entries(graph, v) if bucket else range(0):
            separator[n_listed] = get_neighbor(graph, entry)
            n_listed += side[get_neighbor(graph, entry)] == other_side
        for i in range(first_added, n_listed):
            _add_to_separator(graph, state, first_head, separator[i], get_pointer(moved, n_moves))
        if n_listed - n_moves < best_n_listed - best_n_moves:
            best_n_moves = n_moves
            best_n_listed = n_listed
    for i in range(best_n_moves, n_moves):
        side[moved[i]] = SEPARATOR
    for i in range(best_n_listed, n_listed):
        side[separator[i]] = other_side
    sizes[target_side] += best_n_moves
    sizes[other_side] -= best_n_listed - sizes[SEPARATOR]
    sizes[SEPARATOR] = 0
    for i in range(best_n_listed):
        separator[sizes[SEPARATOR]] = separator[i]
        sizes[SEPARATOR] += side[separator[i]] == SEPARATOR
    return best_n_moves > 0


@jitable
def mark_separator(graph: Adjacency, side: Pointer, vertices: Pointer, n_vertices: int) -> None:
    """Move the vertices of side 0 that touch side 1 to the separator. Threads may share a part."""
    for i in range(n_vertices):
        if side[vertices[i]] == 0 and _count_neighbors_on_side(graph, side, vertices[i], 1):
            side[vertices[i]] = SEPARATOR


@jitable
def refine_separator(
    graph: Adjacency,
    state: VertexState,
    part: Pointer,
    size: int,
    separator: Pointer,
    sizes: Pointer,
    worker: int,
) -> None:
    """Shrink the separator, and write the sizes of the two sides and the separator to `sizes`."""
    side = get_pointer(state.side, 0)
    sizes[0] = sizes[1] = sizes[SEPARATOR] = 0
    for i in range(size):
        separator[sizes[SEPARATOR]] = part[i]  # overwritten, unless the next line counts it
        sizes[side[part[i]]] += 1
    max_moves = min(8 + sizes[SEPARATOR], _MAX_NONIMPROVING_MOVES)
    n_failures = 0
    for index in range(1 if size < _MIN_SIZE_FOR_MULTIPLE_PASSES else _MAX_PASSES):
        has_improved = _run_fm_pass(graph, state, separator, sizes, index % 2, max_moves, worker)
        n_failures = 0 if has_improved else n_failures + 1
        if n_failures == 2:  # once in each direction
            break
