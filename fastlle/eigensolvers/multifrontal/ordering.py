"""Nested dissection: an elimination order that keeps the factor of a thin manifold sparse.

Each part is bisected along a combination of vertex coordinates, and its separator is then refined.
The tree of parts is a binary heap: node 1 is the root, and node i has the children 2i and 2i + 1.
"""

from typing import NamedTuple

import numpy as np

from fastlle.eigensolvers.multifrontal.adjacency import Adjacency
from fastlle.eigensolvers.multifrontal.bisection import (
    DIRECTION_WORKSPACE_SIZE,
    MAX_SAMPLE_SIZE,
    N_COORDINATES,
    compute_vertex_coordinates,
    find_bisection_direction,
)
from fastlle.eigensolvers.multifrontal.separator import (
    ELIMINATED,
    SEPARATOR,
    VertexState,
    mark_separator,
    refine_separator,
)
from fastlle.kernels.launch import Kernel, allocate_workspace, jitable
from fastlle.kernels.levels import schedule_tree_levels
from fastlle.kernels.simd import get_pointer, get_row_pointer
from fastlle.kernels.types import Array, Pointer, WorkChunk
from fastlle.runtime.threads import get_thread_count

# Smaller leaves take longer to order, but their factor takes less memory.
_LEAF_SIZE = 30
_SMALL_LEAF_SIZE = 16
_MIN_VERTICES_FOR_SMALL_LEAVES = 200_000
_MIN_FLOPS_PER_CUBED_SEPARATOR = 3  # with the updates of its children; seldom less

# The steps of a bisection. Several threads can share one part in the first two.
_ASSIGN_SIDES, _MARK_SEPARATOR, _REFINE_SEPARATOR, _ALL_STEPS = range(4)


class DissectionTree(NamedTuple):
    """The subtree of node i is `order[start[i]:stop[i]]`; its separator is the end of that."""

    order: Array
    start: Array
    separator_start: Array
    stop: Array

    def move_to_end(self, vertex: int) -> None:
        """Make `vertex` the last of the root's separator."""
        position = int((self.order == vertex).argmax())
        self.order[position:-1] = self.order[position + 1 :]
        self.order[-1] = vertex
        for bounds in self.start, self.separator_start, self.stop[2:]:
            bounds -= bounds > position


class _BisectionTask(NamedTuple):
    level: int
    n_levels: int  # the depth to which a thread continues in the subtree of its node
    step: int
    n_slices: int  # chunks that share one part
    leaf_size: int


@jitable
def _sort_by_side(side: Pointer, part: Pointer, sizes: Pointer, buffer: Pointer) -> None:
    """Counting-sort `part` by side, and mark its separator as eliminated. Overwrites `sizes`."""
    separator_start = sizes[0] + sizes[1]
    size = separator_start + sizes[SEPARATOR]
    cursors = sizes
    cursors[1] = sizes[0]
    cursors[0] = 0
    cursors[SEPARATOR] = separator_start
    for i in range(size):
        buffer[cursors[side[part[i]]]] = part[i]
        cursors[side[part[i]]] += 1
    for i in range(size):
        part[i] = buffer[i]
    for i in range(separator_start, size):
        side[part[i]] = ELIMINATED


@Kernel
def _bisect_parts(
    chunk: WorkChunk,
    task: _BisectionTask,
    graph: Adjacency,
    coordinates: Array,
    tree: DissectionTree,
    state: VertexState,
    workspaces: tuple[Array, Array, Array],
) -> None:
    """Run `task.step` on one slice of a node of `task.level`, and on its descendants."""
    direction = get_row_pointer(workspaces[0], chunk.worker)
    sizes = get_row_pointer(workspaces[1], chunk.worker)
    side = get_pointer(state.side, 0)
    root = (1 << task.level) + chunk.start // task.n_slices
    slice_index = chunk.start % task.n_slices
    for depth in range(task.n_levels):
        for node in range(root << depth, (root + 1) << depth):
            start = tree.start[node]
            size = tree.stop[node] - start
            part = get_pointer(tree.order, start)
            low = slice_index * size // task.n_slices
            high = (slice_index + 1) * size // task.n_slices
            is_split = size > task.leaf_size
            if is_split and task.step in (_ASSIGN_SIDES, _ALL_STEPS):
                median = find_bisection_direction(graph, coordinates, part, size, direction, sizes)
                for i in range(low, high):
                    point = get_row_pointer(coordinates, part[i])
                    projection = 0.0
                    for axis in range(N_COORDINATES):  # unrolled, unlike a call to `dot`
                        projection += point[axis] * direction[axis]
                    side[part[i]] = projection >= median
            if is_split and task.step in (_MARK_SEPARATOR, _ALL_STEPS):
                mark_separator(graph, side, get_pointer(part, low), high - low)
            if task.step not in (_REFINE_SEPARATOR, _ALL_STEPS):
                continue
            middle = start
            separator_start = start
            if is_split:
                buffer = get_pointer(workspaces[2], 3 * start)
                refine_separator(graph, state, part, size, buffer, sizes, chunk.worker)
                middle = start + sizes[0]
                separator_start = middle + sizes[1]
                _sort_by_side(side, part, sizes, buffer)
            tree.separator_start[node] = separator_start
            tree.start[2 * node] = start
            tree.stop[2 * node] = middle
            tree.start[2 * node + 1] = middle
            tree.stop[2 * node + 1] = separator_start


def dissect_graph(graph: Adjacency, max_flops: float = np.inf) -> DissectionTree | None:
    """Return the separator tree, or None as soon as one separator would exceed `max_flops`."""
    n = len(graph.indptr) - 1
    leaf_size = _LEAF_SIZE if n < _MIN_VERTICES_FOR_SMALL_LEAVES else _SMALL_LEAF_SIZE
    depth = (n // leaf_size).bit_length()
    tree = DissectionTree(np.arange(n, dtype=np.int32), *np.zeros((3, 2 << depth), np.int64))
    tree.stop[1] = n
    coordinates = compute_vertex_coordinates(graph)
    state = VertexState.allocate(n)
    workspaces = (
        allocate_workspace(DIRECTION_WORKSPACE_SIZE),
        allocate_workspace(MAX_SAMPLE_SIZE, np.int32),
        np.empty(3 * n, np.int32),
    )
    for level, n_levels in schedule_tree_levels(n, depth):
        threads_per_part = get_thread_count() >> level  # above one only where `n_levels` is one
        steps = {_ALL_STEPS: 1}
        if threads_per_part > 1:
            steps = dict.fromkeys((_ASSIGN_SIDES, _MARK_SEPARATOR), threads_per_part)
            steps[_REFINE_SEPARATOR] = 1
        for step, n_slices in steps.items():
            task = _BisectionTask(
                level=level, n_levels=n_levels, step=step, n_slices=n_slices, leaf_size=leaf_size
            )
            _bisect_parts.launch(
                n_slices << level, task, graph, coordinates, tree, state, workspaces, chunk_size=1
            )
        nodes = slice(1 << level, 2 << level)
        max_separator_size = float((tree.stop[nodes] - tree.separator_start[nodes]).max())
        if _MIN_FLOPS_PER_CUBED_SEPARATOR * max_separator_size**3 > max_flops:
            return None
    tree.separator_start[1 << depth :] = tree.start[1 << depth :]
    return tree
