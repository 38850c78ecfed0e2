"""Symbolic factorization: the structure of the fronts, and their schedule on threads."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastlle.eigensolvers.multifrontal.adjacency import (
    Adjacency,
    get_entries,
    get_neighbor,
    prefetch_neighbors,
)
from fastlle.eigensolvers.multifrontal.fronts import MAX_PANEL_WIDTH, ArenaLayout, Fronts
from fastlle.eigensolvers.multifrontal.ordering import DissectionTree
from fastlle.graph.neighbor_graph import counts_to_offsets, invert_indices
from fastlle.kernels.launch import Kernel, allocate_workspace, jitable
from fastlle.kernels.simd import compare_less_equal, count_bits, get_pointer, get_row_pointer
from fastlle.kernels.target import MASK_WIDTH
from fastlle.kernels.types import Array, Pointer, WorkChunk
from fastlle.runtime.threads import get_thread_count

# The panel width doubles at each of these front sizes. Wide panels make products faster, but each
# stores a full square where a triangle would do.
_PANEL_DOUBLING_SIZES = (60, 200, 600, 2000)
_INITIAL_UPDATES_PER_VERTEX = 6  # enough for a two-dimensional manifold; the arrays grow

# The time of one core for the factorization and a few solves. An entry of a front takes 1 ns.
_NS_PER_FLOP = 0.01
_NS_PER_FACTOR_ENTRY = 8
_NS_PER_FRONT_ROW = 70
_MIN_SUBTREE_NS = 3e6  # a smaller subtree does not repay a thread
_MAX_SUBTREE_NS = 1e9  # a larger one delays a keyboard interrupt
_SUBTREES_PER_THREAD = 8  # balances the load, and keeps the stacks of fronts small


@jitable
def _append_if_new(
    position: int, min_position: int, mark: int, markers: Pointer, out: Pointer, count: int
) -> int:
    """Append an unmarked `position` >= `min_position` without branching; return the new count."""
    is_new = (position >= min_position) & (markers[position] != mark)
    out[count] = position
    markers[position] = mark
    return count + is_new


@Kernel
def _find_update_indices(
    chunk: WorkChunk,
    level: int,
    graph: Adjacency,
    fronts: Fronts,
    is_writing: bool,
    workspaces: tuple[Array, ...],
) -> None:
    """updates(node) = (updates(children) ∪ neighbors(pivots)) - subtree, for nodes of `level`.

    Writes only `fronts.size`, unless `is_writing`.
    """
    markers = get_row_pointer(workspaces[0], chunk.worker)
    unsorted = get_row_pointer(workspaces[1], chunk.worker)
    front_rows = get_row_pointer(workspaces[2], chunk.worker)
    position = get_pointer(fronts.position, 0)
    update_indices = get_pointer(fronts.update_indices, 0)
    order = get_pointer(fronts.order, 0)
    n = len(fronts.order)
    last_node = len(fronts.size) - 1
    for node in range((1 << level) + chunk.start, (1 << level) + chunk.stop):
        first = fronts.first_pivot[node]
        stop = first + fronts.n_pivots[node]
        mark = -node if is_writing else node
        count = 0
        child_entries = range(0)
        if 2 * node < last_node:  # the update indices of the two children are contiguous
            right = 2 * node + 1
            end = fronts.update_start[right] + fronts.size[right] - fronts.n_pivots[right]
            child_entries = range(fronts.update_start[2 * node], end)
        for entry in child_entries:
            count = _append_if_new(update_indices[entry], stop, mark, markers, unsorted, count)
        near = fronts.first_pivot[min(node + 2, last_node)]
        far = fronts.first_pivot[min(node + 4, last_node)]
        for i in range(stop - first):
            v = order[first + i]
            prefetch_neighbors(graph, order[min(near + i, n - 1)], order[min(far + i, n - 1)])
            for entry in get_entries(graph, v):
                neighbor = position[get_neighbor(graph, entry)]
                count = _append_if_new(neighbor, stop, mark, markers, unsorted, count)
        fronts.size[node] = stop - first + count
        if not is_writing:
            continue
        for i in range(count, count + MASK_WIDTH):
            unsorted[i] = 2**31 - 1
        for i in range(count):  # a rank sort: quadratic, but far cheaper than factoring the front
            rank = -1
            for j in range(0, count, MASK_WIDTH):
                rank += count_bits(compare_less_equal(unsorted, j, unsorted[i]))
            update_indices[fronts.update_start[node] + rank] = unsorted[i]
            front_rows[unsorted[i]] = stop - first + rank
        for entry in child_entries:
            index = update_indices[entry]
            fronts.parent_rows[entry] = index - first if index < stop else front_rows[index]


def _ensure_capacity(array: Array, n_used: int, capacity: int) -> Array:
    if capacity <= len(array):
        return array
    larger = np.empty(2 * capacity, array.dtype)
    larger[:n_used] = array[:n_used]
    return larger


def _count_panel_entries(fronts: Fronts) -> Array:
    """The entries that each node stores in one triangular factor."""
    n_full = fronts.n_pivots // fronts.panel_width * fronts.panel_width
    full_panels = n_full * fronts.size - n_full * (n_full - fronts.panel_width) // 2
    return full_panels + (fronts.n_pivots - n_full) * (fronts.size - n_full)


def factor_symbolically(graph: Adjacency, tree: DissectionTree) -> SymbolicFactorization:
    n = len(tree.order)
    n_nodes = len(tree.stop)
    fronts = Fronts(
        order=tree.order,
        position=invert_indices(tree.order, n),
        update_indices=np.empty(_INITIAL_UPDATES_PER_VERTEX * n, np.int32),
        parent_rows=np.empty(_INITIAL_UPDATES_PER_VERTEX * n, np.int32),
        first_pivot=tree.separator_start,
        n_pivots=tree.stop - tree.separator_start,
        size=np.zeros(n_nodes, np.int64),
        update_start=np.zeros(n_nodes, np.int64),
        panel_width=np.zeros(n_nodes, np.int64),
        factor_start=np.zeros(n_nodes, np.int64),
    )
    workspaces = (
        allocate_workspace(n, np.int32, zeroed=True),
        allocate_workspace(n + MASK_WIDTH, np.int32),
        allocate_workspace(n, np.int32),
    )
    n_used = 0
    for level in reversed(range(n_nodes.bit_length() - 1)):
        count = 1 << level
        nodes = slice(count, 2 * count)
        size = max(1, count // (8 * get_thread_count()))
        _find_update_indices.launch(count, level, graph, fronts, False, workspaces, chunk_size=size)
        offsets = n_used + counts_to_offsets(fronts.size[nodes] - fronts.n_pivots[nodes])
        fronts.update_start[nodes] = offsets[:-1]
        fronts = fronts._replace(
            update_indices=_ensure_capacity(fronts.update_indices, n_used, offsets[-1]),
            parent_rows=_ensure_capacity(fronts.parent_rows, n_used, offsets[-1]),
        )
        n_used = offsets[-1]
        _find_update_indices.launch(count, level, graph, fronts, True, workspaces, chunk_size=size)
    n_halvings = len(_PANEL_DOUBLING_SIZES) - np.searchsorted(_PANEL_DOUBLING_SIZES, fronts.size)
    fronts.panel_width[:] = MAX_PANEL_WIDTH >> n_halvings
    entry_counts = _count_panel_entries(fronts)
    plan = SymbolicFactorization(fronts, int(entry_counts.sum()))
    # Panels are stored in the order of the schedule, so that a solve reads them sequentially.
    schedule = np.concatenate([phase.ravel() for phase in plan.phases])
    fronts.factor_start[schedule] = counts_to_offsets(entry_counts[schedule])[:-1]
    return plan


class PhaseStorage(NamedTuple):
    """A phase has its own fronts, and passes only its last nodes' Schur complements to the next."""

    front_layout: ArenaLayout
    schur_offsets: Array  # for the subtrees' roots and the nodes above them
    n_front_entries: int
    n_schur_entries: int


@dataclass(frozen=True)
class SymbolicFactorization:
    """The fronts, and how threads share them."""

    fronts: Fronts
    entries: int  # in one triangular factor

    @cached_property
    def _node_flops(self) -> Array:
        size = self.fronts.size
        n_pivots = self.fronts.n_pivots.astype(float)
        return n_pivots * (2 * size * (size - n_pivots) + 2 / 3 * n_pivots**2)

    @property
    def flops(self) -> float:
        """The operation count of an LU factorization; Cholesky takes half."""
        return float(self._node_flops.sum())

    @cached_property
    def _subtree_costs(self) -> Array:
        """The predicted nanoseconds for the subtree of each node."""
        size = self.fronts.size
        row_costs = _NS_PER_FACTOR_ENTRY * self.fronts.n_pivots + size + _NS_PER_FRONT_ROW
        costs = _NS_PER_FLOP * self._node_flops + size * row_costs
        for level in reversed(range(self._depth)):
            child_costs = costs[2 << level : 4 << level]
            costs[1 << level : 2 << level] += child_costs[::2] + child_costs[1::2]
        return costs

    @cached_property
    def _depth(self) -> int:
        return len(self.fronts.size).bit_length() - 2

    @cached_property
    def _subtree_level(self) -> int:
        """The level of the nodes whose subtrees are each processed by one thread."""
        costs = self._subtree_costs
        balanced_cost = costs[1] / (_SUBTREES_PER_THREAD * get_thread_count())
        max_cost = np.clip(balanced_cost, _MIN_SUBTREE_NS, _MAX_SUBTREE_NS)
        level = min(1, self._depth)
        while level < self._depth and costs[1 << level : 2 << level].max() > max_cost:
            level += 1
        return level

    @cached_property
    def phases(self) -> list[Array]:
        """The schedule, leaves first. Each row of a phase lists nodes for one thread, in order.

        The first phase has the subtrees in postorder. Each later one has a level above them.
        """
        top = self._subtree_level
        height = self._depth - top
        levels = np.repeat(np.arange(height + 1), 1 << np.arange(height + 1))
        nodes = np.arange(1, 2 << height)
        postorder = np.lexsort((-levels, (nodes + 1) << (height - levels)))
        roots = np.arange(1 << top, 2 << top)[:, None]
        subtrees = ((roots - 1) << levels[postorder]) + nodes[postorder]
        upper = (np.arange(1 << level, 2 << level)[:, None] for level in reversed(range(top)))
        phases = []
        for rows in subtrees, *upper:
            costs = self._subtree_costs[rows[:, -1]]
            phases.append(rows[np.argsort(-costs, kind="stable")[: np.count_nonzero(costs)]])
        return phases

    @property
    def _first_private_node(self) -> int:
        """The first node below the subtrees' roots, whose parent is on the same thread."""
        return 2 << self._subtree_level

    def _place_on_stacks(self, sizes: Array, offsets: Array, root_size: int = 0) -> int:
        """Write the `offsets` of the nodes below the subtrees' roots; return one thread's total.

        A buffer is live only until its parent has read it. So levels alternate between two stacks,
        on which only left siblings wait. A root can use the first `root_size` entries.
        """
        levels = [slice(1 << level, 2 << level) for level in range(self._depth + 1)]
        end = root_size
        base = 0
        for stack in levels[self._subtree_level + 2 :: 2], levels[self._subtree_level + 1 :: 2]:
            for level in stack:
                left_size, right_size = sizes[level].reshape(-1, 2).max(axis=0).tolist()
                offsets[level].reshape(-1, 2)[:] = base, base + left_size
                base += left_size
                end = max(end, base + right_size)
            base = end
        return end + 16  # with a cache line of padding

    @cached_property
    def solve_layout(self) -> tuple[ArenaLayout, int]:
        """The layout of a forward substitution's buffers, and their total, counted in rows."""
        sizes = self.fronts.size
        first_private = self._first_private_node
        offsets = np.zeros(len(sizes), np.int64)
        thread_stride = self._place_on_stacks(sizes, offsets)
        shared_offsets = counts_to_offsets(sizes[:first_private])
        offsets[:first_private] = shared_offsets[:-1]
        offsets[first_private:] += shared_offsets[-1]
        n_rows = int(shared_offsets[-1]) + thread_stride * get_thread_count()
        return ArenaLayout(offsets, first_private, thread_stride), n_rows

    @cached_property
    def phase_storage(self) -> list[PhaseStorage]:
        """The memory of each phase of the numeric factorization."""
        front_sizes = self.fronts.size**2
        schur_sizes = (self.fronts.size - self.fronts.n_pivots) ** 2
        front_offsets = np.zeros(len(front_sizes), np.int64)
        schur_offsets = np.zeros(self._first_private_node, np.int64)
        first_root = self._first_private_node // 2
        root_size = int(front_sizes[first_root : 2 * first_root].max())
        thread_stride = self._place_on_stacks(front_sizes, front_offsets, root_size)
        layout = ArenaLayout(front_offsets, first_root, thread_stride)
        storage = []
        for level in reversed(range(self._subtree_level + 1)):
            nodes = slice(1 << level, 2 << level)
            schur_offsets[nodes] = counts_to_offsets(schur_sizes[nodes])[:-1]
            n_front_entries = thread_stride * get_thread_count()
            if level < self._subtree_level:
                front_offsets[nodes] = counts_to_offsets(front_sizes[nodes])[:-1]
                n_front_entries = int(front_sizes[nodes].sum())
            n_schur_entries = int(schur_sizes[nodes].sum())
            storage.append(PhaseStorage(layout, schur_offsets, n_front_entries, n_schur_entries))
        return storage

    @property
    def workspace_entries(self) -> int:
        """A bound on the workspace of the numeric factorization."""
        storage = self.phase_storage
        n_schur_entries = max(phase.n_schur_entries for phase in storage)
        return n_schur_entries + max(phase.n_front_entries for phase in storage)
