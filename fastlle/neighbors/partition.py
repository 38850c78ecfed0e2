"""A balanced k-d tree: median splits into leaves of equal size, with a bounding box for each node.

Node 1 is the root, and the children of node i are 2i and 2i + 1. Leaf j is node n_leaves + j.
"""

from typing import NamedTuple

import numpy as np

from fastlle.kernels.launch import Kernel, jitable
from fastlle.kernels.levels import schedule_tree_levels
from fastlle.kernels.selection import quickselect
from fastlle.kernels.simd import get_pointer, get_row_pointer
from fastlle.kernels.target import MASK_WIDTH
from fastlle.kernels.types import Array, Pointer, WorkChunk
from fastlle.neighbors.parallel_split import split_level_in_parallel

# A node's split axis is chosen on this many of its samples, plus one in _VARIANCE_SAMPLE_STRIDE.
_MIN_VARIANCE_SAMPLES = 24
_VARIANCE_SAMPLE_STRIDE = 64
_SAMPLES_PER_CHUNK = 512
# All threads split one node together where the nodes are few and large. The rule ignores the thread
# count, because the order of the samples must not depend on it.
_MIN_NODES_FOR_SERIAL_SPLITS = 16
_MIN_PARALLEL_NODE_SIZE = 250_000  # one thread splits a smaller node faster than the kernels load


class Partition(NamedTuple):
    leaf_starts: Array  # leaf j holds samples leaf_starts[j] to leaf_starts[j + 1], in tree order
    leaf_coordinates: Array  # (leaves, axes, slots), padded with infinity
    lower_bounds: Array  # (nodes, axes)
    upper_bounds: Array
    split_axes: Array  # for each inner node


@jitable
def get_node_span(n_samples: int, level: int, node: int) -> tuple[int, int, int]:
    """Return where the `node`-th node of `level` starts, is split, and stops, in tree order."""
    start = node * n_samples >> level
    middle = (2 * node + 1) * n_samples >> (level + 1)
    return start, middle, (node + 1) * n_samples >> level


@jitable
def _find_max_variance_axis(X: Array, rows: Pointer, members: Pointer, n_members: int) -> int:
    """Return the column of largest variance over a subsample of `X[rows[members]]`."""
    best_axis = 0
    best_variance = -1.0
    stride = 1 + n_members // (_MIN_VARIANCE_SAMPLES + n_members // _VARIANCE_SAMPLE_STRIDE)
    for axis in range(X.shape[1]):
        origin = np.float64(get_row_pointer(X, rows[members[0]])[axis])
        count = 0
        offset_sum = 0.0
        square_sum = 0.0
        for i in range(0, n_members, stride):
            offset = get_row_pointer(X, rows[members[i]])[axis] - origin
            count += 1
            offset_sum += offset
            square_sum += offset * offset
        variance = square_sum - offset_sum * offset_sum / count
        if variance > best_variance:
            best_axis = axis
            best_variance = variance
    return best_axis


@Kernel
def _split_nodes(
    chunk: WorkChunk,
    X: Array,
    rows: Array,
    levels: tuple[int, int],
    order: Array,
    keys: Array,
    split_axes: Array,
) -> None:
    """Split the nodes of `chunk`, and their subtrees, at the median: `levels` is (first, count)."""
    n_samples = len(order)
    first_level, n_levels = levels
    for level in range(first_level, first_level + n_levels):
        depth = level - first_level
        for node in range(chunk.start << depth, chunk.stop << depth):
            start, middle, stop = get_node_span(n_samples, level, node)
            n_members = stop - start
            members = get_pointer(order, start)
            node_keys = get_pointer(keys, start)
            axis = _find_max_variance_axis(X, get_pointer(rows, 0), members, n_members)
            split_axes[(1 << level) + node] = axis
            for i in range(n_members):
                node_keys[i] = get_row_pointer(X, get_pointer(rows, 0)[members[i]])[axis]
            quickselect(node_keys, members, n_members, middle - start)


@Kernel
def _fill_leaves(chunk: WorkChunk, X: Array, rows: Array, order: Array, tree: Partition) -> None:
    """Write the coordinates and the bounding box of each leaf."""
    n_leaves, n_axes, n_slots = tree.leaf_coordinates.shape
    for leaf in range(chunk.start, chunk.stop):
        start = tree.leaf_starts[leaf]
        n_members = tree.leaf_starts[leaf + 1] - start
        for axis in range(n_axes):
            values = get_pointer(get_row_pointer(tree.leaf_coordinates, leaf), axis * n_slots)
            lower = np.inf
            upper = -np.inf
            for slot in range(n_members):
                values[slot] = get_row_pointer(X, rows[order[start + slot]])[axis]
                lower = min(lower, values[slot])
                upper = max(upper, values[slot])
            for slot in range(n_members, n_slots):
                values[slot] = np.inf
            tree.lower_bounds[n_leaves + leaf, axis] = lower
            tree.upper_bounds[n_leaves + leaf, axis] = upper


def partition_samples(X: Array, rows: Array, leaf_size: int) -> tuple[Array, Partition]:
    """Split `X[rows]` into leaves of at most `leaf_size`; return the tree order and the tree."""
    n_samples = len(rows)
    n_axes = X.shape[1]
    depth = ((n_samples - 1) // leaf_size).bit_length()
    n_leaves = 1 << depth
    n_slots = -(-n_samples // (n_leaves * MASK_WIDTH)) * MASK_WIDTH
    dtype = np.result_type(X.dtype, np.float32)
    tree = Partition(
        leaf_starts=np.arange(n_leaves + 1) * n_samples >> depth,
        leaf_coordinates=np.empty((n_leaves, n_axes, n_slots), dtype),
        lower_bounds=np.empty((2 * n_leaves, n_axes), dtype),
        upper_bounds=np.empty((2 * n_leaves, n_axes), dtype),
        split_axes=np.empty(n_leaves, np.int32),
    )
    order = np.arange(n_samples, dtype=np.int32)
    keys = np.empty(n_samples)
    for levels in schedule_tree_levels(n_samples, depth):
        level = levels[0]
        n_nodes = 1 << level
        if n_nodes < _MIN_NODES_FOR_SERIAL_SPLITS and n_samples >> level >= _MIN_PARALLEL_NODE_SIZE:
            order, axes = split_level_in_parallel(X, rows, order, level)
            tree.split_axes[n_nodes : 2 * n_nodes] = axes
        else:
            arguments = X, rows, levels, order, keys, tree.split_axes
            _split_nodes.launch(n_nodes, *arguments, chunk_size=1)
    chunk_size = 1 + _SAMPLES_PER_CHUNK // leaf_size
    _fill_leaves.launch(n_leaves, X, rows, order, tree, chunk_size=chunk_size)
    for level in reversed(range(depth)):
        first = 1 << level
        parents = slice(first, 2 * first)
        left = slice(2 * first, 4 * first, 2)
        right = slice(2 * first + 1, 4 * first, 2)
        for combine, bounds in (np.minimum, tree.lower_bounds), (np.maximum, tree.upper_bounds):
            combine(bounds[left], bounds[right], out=bounds[parents])
    return order, tree
