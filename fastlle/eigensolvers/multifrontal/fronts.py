"""The frontal matrices of a factorization, as kernels read them.

Each node of the dissection tree has one dense front. Its rows are the node's own vertices, the
pivots, and then its update indices: the later vertices that are adjacent to its subtree. Pivots
are eliminated one panel at a time.
"""

from typing import NamedTuple

from fastlle.kernels.launch import jitable
from fastlle.kernels.simd import get_pointer
from fastlle.kernels.types import Array

MAX_PANEL_WIDTH = 128  # wider panels gain no speed in products


class Fronts(NamedTuple):
    """A position is an index into `order`."""

    order: Array  # the vertices in elimination order
    position: Array  # the inverse permutation of `order`
    update_indices: Array  # positions, ascending for each node
    parent_rows: Array  # for each update index, its row in the parent's front
    # One entry for each node:
    first_pivot: Array  # a position
    n_pivots: Array
    size: Array  # the number of pivots and update indices
    update_start: Array  # the offset in `update_indices`
    panel_width: Array
    factor_start: Array  # the offset of the node's panels in a triangular factor


class ArenaLayout(NamedTuple):
    """The offset of each front in an arena. Nodes from `first_private` on have one per thread."""

    offsets: Array
    first_private: int
    thread_stride: int


@jitable
def get_arena_offset(layout: ArenaLayout, node: int, worker: int) -> int:
    thread_offset = (node >= layout.first_private) * worker * layout.thread_stride
    return get_pointer(layout.offsets, 0)[node] + thread_offset


@jitable
def get_panel_offset(fronts: Fronts, node: int, pivot: int) -> int:
    """The offset in a factor of the panel that starts at `pivot`; it has size - pivot columns."""
    skipped = pivot * (pivot - fronts.panel_width[node]) // 2
    return fronts.factor_start[node] + pivot * fronts.size[node] - skipped
