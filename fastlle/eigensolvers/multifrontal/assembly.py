"""Assembling a range of a front's rows. A symmetric front has only its upper triangle."""

from typing import NamedTuple

from fastlle.eigensolvers.multifrontal.fronts import ArenaLayout, Fronts, get_arena_offset
from fastlle.eigensolvers.shifted_matrix import ShiftedMatrix
from fastlle.kernels.launch import jitable
from fastlle.kernels.simd import find_lowest_bit, get_pointer
from fastlle.kernels.types import Array, Pointer

_CACHED_ENTRIES = 16384  # a block of rows this large stays in cache between zeroing and adding
_MASK_BITS = 32


class FrontArena(NamedTuple):
    """The fronts of one phase, and the Schur complements that it receives and passes on."""

    values: Array
    layout: ArenaLayout
    schur_offsets: Array  # in the next two, for the nodes whose parent is in a later phase
    schur_inputs: Array
    schur_outputs: Array
    is_symmetric: bool


@jitable
def get_front(arena: FrontArena, node: int, worker: int) -> Pointer:
    return get_pointer(arena.values, get_arena_offset(arena.layout, node, worker))


@jitable
def export_schur(fronts: Fronts, node: int, arena: FrontArena, front: Pointer, rows: range) -> None:
    """Copy the Schur complement in front[rows] to `schur_outputs`."""
    size = fronts.size[node]
    n_pivots = fronts.n_pivots[node]
    n_updates = size - n_pivots
    for i in range(max(rows.start, n_pivots), rows.stop):
        out = get_pointer(
            arena.schur_outputs, arena.schur_offsets[node] + (i - n_pivots) * n_updates
        )
        source = get_pointer(front, i * size + n_pivots)
        for j in range(n_updates):
            out[j] = source[j]


@jitable
def extend_add(fronts: Fronts, node: int, arena: FrontArena, worker: int, rows: range) -> None:
    """front[rows] = the sum of the children's Schur complements, scattered to its indices."""
    size = fronts.size[node]
    front = get_front(arena, node, worker)
    block_rows = 1 + _CACHED_ENTRIES // size
    for block_start in range(rows.start, rows.stop, block_rows):
        block_stop = min(block_start + block_rows, rows.stop)
        for entry in range(block_start * size, block_stop * size):
            front[entry] = 0.0
        for child in range(2 * node, min(2 * node + 2, len(fronts.size))):
            n_pivots = fronts.n_pivots[child]
            n_updates = fronts.size[child] - n_pivots
            targets = get_pointer(fronts.parent_rows, fronts.update_start[child])
            if child < len(arena.schur_offsets):
                stride = n_updates
                schur = get_pointer(arena.schur_inputs, arena.schur_offsets[child])
            else:
                stride = fronts.size[child]
                schur = get_pointer(get_front(arena, child, worker), n_pivots * (stride + 1))
            for i in range(n_updates):
                if targets[i] < block_start:
                    continue
                if targets[i] >= block_stop:
                    break
                row = get_pointer(front, targets[i] * size)
                source = get_pointer(schur, i * stride)
                for j in range(i if arena.is_symmetric else 0, n_updates):
                    row[targets[j]] += source[j]


@jitable
def add_matrix_entries(
    fronts: Fronts,
    node: int,
    matrix: ShiftedMatrix,
    is_symmetric: bool,
    front: Pointer,
    rows: range,
    front_rows: Pointer,
) -> None:
    """front[rows] += the entries of `matrix` in the rows and columns of the node's pivots.

    `front_rows` is workspace for the map from positions to rows of the front.
    """
    size = fronts.size[node]
    n_pivots = fronts.n_pivots[node]
    first = fronts.first_pivot[node]
    order = get_pointer(fronts.order, 0)
    position = get_pointer(fronts.position, 0)
    update_indices = get_pointer(fronts.update_indices, fronts.update_start[node])
    indptr = get_pointer(matrix.arrays.indptr, 0)
    indices = get_pointer(matrix.arrays.indices, 0)
    values = get_pointer(matrix.arrays.values, 0)
    for i in range(size):
        front_rows[first + i if i < n_pivots else update_indices[i - n_pivots]] = i
    # Searching the other rows for the pivots' columns is cheaper than storing the transpose.
    for i in range(rows.start, min(rows.stop, n_pivots) if is_symmetric else rows.stop):
        row = get_pointer(front, i * size)
        if i < n_pivots:
            v = order[first + i]
            row[i] += matrix.diagonal[v]
            stop = len(fronts.order)
        else:
            v = order[update_indices[i - n_pivots]]
            stop = first + n_pivots
        for start in range(indptr[v], indptr[v + 1], _MASK_BITS):
            mask = 0  # a branch for each entry would be mispredicted
            for bit in range(min(_MASK_BITS, indptr[v + 1] - start)):
                column = position[indices[start + bit]]
                mask |= ((column >= first) & (column < stop)) << bit
            while mask:
                entry = start + find_lowest_bit(mask)
                row[front_rows[position[indices[entry]]]] += matrix.sign * values[entry]
                mask &= mask - 1
