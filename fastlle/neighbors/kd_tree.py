"""Exact search with a k-d tree, for few features. All distances here are squared.

Consecutive queries are usually close together, so a search reuses two results of earlier ones:

- Their *frontier*: the nodes where they stopped descending, whose subtrees partition the samples.
  One SIMD pass over the frontier's boxes replaces the traversal from the root.
- Their k-th distances, which give an initial limit that few candidates pass. If fewer than k do,
  the search is repeated without a limit.
"""

from typing import Any, NamedTuple

import numpy as np

from fastlle.data import Dataset
from fastlle.kernels.launch import Kernel, allocate_workspace, jitable
from fastlle.kernels.simd import (
    compare_less_equal,
    find_lowest_bit,
    fma,
    get_pointer,
    get_row_pointer,
    increment_where_less,
    load_block,
    max_lanes,
    prefetch,
    splat_block,
    store_block,
    subtract_lanes,
)
from fastlle.kernels.target import MASK_WIDTH
from fastlle.kernels.types import Array, Pointer, WorkChunk
from fastlle.neighbors.base import NeighborIndex, NeighborList, is_allowed_neighbor
from fastlle.neighbors.partition import Partition, partition_samples

_LEAF_SIZE = 48  # three SIMD masks; smaller leaves spend more on traversal than they save
_MAX_FRONTIER_SIZE = 1024  # a larger frontier is discarded; its boxes would not stay in cache
_FRONTIER_STRIDE = _MAX_FRONTIER_SIZE + MASK_WIDTH  # the entries past the maximum share one slot
_STACK_SIZE = _MAX_FRONTIER_SIZE + 64  # no tree is deeper than 64
_SPARE_CANDIDATES = 8  # a selection lowers the limit when there are this many more than 2 k
_PREFETCH_DISTANCE = 4  # in queries
_BOX_ROUNDING = 1 - 1e-12  # a box's distance is rounded differently from its samples'
_MAX_FINITE_DISTANCE = 1e308  # excludes the infinite padding of a leaf
# The initial limit is a moving average of the k-th distance, plus a multiple of its mean deviation.
_SMOOTHING_FACTOR = 1 / 16
_LIMIT_DEVIATIONS = 2.0  # fewer cause more repeated searches, and more admit more candidates
_LIMIT_MARGIN = 1.001  # on a grid the deviation is 0, and the average may round below the distance


class _Buffers(NamedTuple):
    """Arrays with a row for each thread."""

    point: Array  # the query's coordinates
    frontier_nodes: Array
    frontier_boxes: Array  # for each axis, _FRONTIER_STRIDE lower bounds, then as many upper bounds
    stack: Array  # pairs of a node and its frontier slot
    stack_bounds: Array  # for each pair, a lower bound on the distance to the node's samples
    block_distances: Array  # to the samples of one leaf, or to one block of boxes
    candidates: Array
    distances: Array  # to each candidate
    ranks: Array


@jitable
def _select_nearest(
    neighbors: NeighborList,
    query: int,
    candidates: Pointer,
    distances: Pointer,
    n_candidates: int,
    ranks: Pointer,
) -> None:
    """Write the k nearest candidates, sorted, to `neighbors` and to the front of the buffers.

    A candidate's rank is the count of nearer ones. Counting with SIMD is faster than an insertion
    sort, whose branches cannot be predicted.
    """
    store_block(distances, n_candidates, splat_block(np.inf))
    for first in range(0, n_candidates, MASK_WIDTH):
        block = load_block(distances, first)
        counts = splat_block(0.0)
        for i in range(n_candidates):
            counts = increment_where_less(counts, splat_block(distances[i]), block)
        store_block(ranks, first, counts)
    sorted_candidates = get_pointer(candidates, n_candidates + MASK_WIDTH)
    sorted_distances = get_pointer(distances, n_candidates + MASK_WIDTH)
    rank_sum = 0
    for i in range(n_candidates):
        rank = ranks[i]
        sorted_candidates[rank] = candidates[i]
        sorted_distances[rank] = distances[i]
        rank_sum += rank
    k = neighbors.indices.shape[1]
    if rank_sum != n_candidates * (n_candidates - 1) // 2:  # break ties by input index
        input_indices = get_pointer(neighbors.input_indices, 0)
        for i in range(n_candidates):
            rank = ranks[i]
            if rank >= k:
                continue
            for first in range(0, n_candidates, MASK_WIDTH):
                ties = compare_less_equal(ranks, first, ranks[i])
                ties &= ~compare_less_equal(ranks, first, ranks[i] - 1)
                while ties:
                    other = candidates[first + find_lowest_bit(ties)]
                    rank += input_indices[other] < input_indices[candidates[i]]
                    ties &= ties - 1
            sorted_candidates[rank] = candidates[i]
            sorted_distances[rank] = distances[i]
    output_indices = get_row_pointer(neighbors.indices, query)
    output_distances = get_row_pointer(neighbors.squared_distances, query)
    for i in range(k):
        candidates[i] = output_indices[i] = sorted_candidates[i]
        distances[i] = output_distances[i] = sorted_distances[i]


@jitable
def _compute_node_distance(tree: Partition, node: int, x: Pointer) -> float:
    """Return the distance from x to the box of `node`."""
    distance = 0.0
    for axis in range(tree.lower_bounds.shape[1]):
        below = get_row_pointer(tree.lower_bounds, node)[axis] - x[axis]
        above = x[axis] - get_row_pointer(tree.upper_bounds, node)[axis]
        distance += max(max(below, above), 0.0) ** 2
    return distance


@jitable
def _copy_box(tree: Partition, node: int, boxes: Pointer) -> None:
    """Write the box of `node` as the first of the frontier's `boxes`."""
    for axis in range(tree.lower_bounds.shape[1]):
        boxes[2 * axis * _FRONTIER_STRIDE] = get_row_pointer(tree.lower_bounds, node)[axis]
        boxes[(2 * axis + 1) * _FRONTIER_STRIDE] = get_row_pointer(tree.upper_bounds, node)[axis]


@jitable
def _compute_box_distances(boxes: Pointer, x: Pointer, n_axes: int, out: Pointer) -> None:
    """Write the distances from x to the first MASK_WIDTH of the frontier's `boxes`."""
    sums = splat_block(0.0)
    for axis in range(n_axes):
        coordinate = splat_block(x[axis])
        below = subtract_lanes(load_block(boxes, 2 * axis * _FRONTIER_STRIDE), coordinate)
        above = subtract_lanes(coordinate, load_block(boxes, (2 * axis + 1) * _FRONTIER_STRIDE))
        gaps = max_lanes(max_lanes(below, above), splat_block(0.0))
        sums = fma(gaps, gaps, sums)
    store_block(out, 0, sums)


@jitable
def _scan_leaf(tree: Partition, leaf: int, x: Pointer, limit: float, out: Pointer) -> int:
    """Write the distances from x to the leaf's samples; return the mask of those within `limit`."""
    _, n_axes, n_slots = tree.leaf_coordinates.shape
    coordinates = get_row_pointer(tree.leaf_coordinates, leaf)
    mask = 0
    for first in range(0, n_slots, MASK_WIDTH):
        sums = splat_block(0.0)
        for axis in range(n_axes):
            values = load_block(coordinates, axis * n_slots + first)
            offsets = subtract_lanes(values, splat_block(x[axis]))
            sums = fma(offsets, offsets, sums)
        store_block(out, first, sums)
        mask |= compare_less_equal(out, first, limit) << first
    return mask


@Kernel
def _search_tree(
    chunk: WorkChunk,
    Q: Array,
    query_rows: Array,
    tree: Partition,
    neighbors: NeighborList,
    buffers: _Buffers,
) -> None:
    """Search for each row of `Q[query_rows]`, depth first from each node of the frontier."""
    n_leaves, n_axes, _ = tree.leaf_coordinates.shape
    k = neighbors.indices.shape[1]
    x = get_row_pointer(buffers.point, chunk.worker)
    nodes = get_row_pointer(buffers.frontier_nodes, chunk.worker)
    boxes = get_row_pointer(buffers.frontier_boxes, chunk.worker)
    stack = get_row_pointer(buffers.stack, chunk.worker)
    stack_bounds = get_row_pointer(buffers.stack_bounds, chunk.worker)
    block_distances = get_row_pointer(buffers.block_distances, chunk.worker)
    candidates = get_row_pointer(buffers.candidates, chunk.worker)
    distances = get_row_pointer(buffers.distances, chunk.worker)
    ranks = get_row_pointer(buffers.ranks, chunk.worker)
    nodes[0] = 1
    frontier_size = 1
    n_boxes = 1  # the boxes of later slots are copied only if the frontier is reused
    mean = 0.0
    deviation = 0.0
    limit = _MAX_FINITE_DISTANCE
    query = chunk.start
    while query < chunk.stop:
        upcoming = min(query + _PREFETCH_DISTANCE, len(query_rows) - 1)
        prefetch(get_row_pointer(Q, query_rows[upcoming]), 0)
        for axis in range(n_axes):
            x[axis] = get_row_pointer(Q, query_rows[query])[axis]
        # Slot 0 holds the leaf that the frontier was built around, and is searched first.
        if frontier_size > _MAX_FRONTIER_SIZE or _compute_node_distance(tree, nodes[0], x) > 0:
            nodes[0] = 1
            frontier_size = n_boxes = 1
        for slot in range(n_boxes, frontier_size):
            _copy_box(tree, nodes[slot], get_pointer(boxes, slot))
        n_boxes = frontier_size
        stack_size = 0
        for first in range(1, frontier_size, MASK_WIDTH):
            _compute_box_distances(get_pointer(boxes, first), x, n_axes, block_distances)
            mask = compare_less_equal(block_distances, 0, limit / _BOX_ROUNDING)
            mask &= (1 << min(frontier_size - first, MASK_WIDTH)) - 1
            while mask:
                lane = find_lowest_bit(mask)
                stack[2 * stack_size] = nodes[first + lane]
                stack[2 * stack_size + 1] = first + lane
                stack_bounds[stack_size] = block_distances[lane]
                stack_size += 1
                mask &= mask - 1
        stack[2 * stack_size] = nodes[0]
        stack[2 * stack_size + 1] = 0
        stack_bounds[stack_size] = 0.0
        stack_size += 1

        n_candidates = 0
        is_sorted = False
        while stack_size > 0:
            stack_size -= 1
            bound = stack_bounds[stack_size]
            node: Any = np.int64(stack[2 * stack_size])
            slot = stack[2 * stack_size + 1]
            if slot >= n_boxes and bound * _BOX_ROUNDING <= limit:
                bound = _compute_node_distance(tree, node, x)
            if node < n_leaves and bound * _BOX_ROUNDING <= limit:
                while node < n_leaves:  # the nearer child keeps the slot; the other gets a new one
                    axis = get_pointer(tree.split_axes, 0)[node]
                    left_gap = x[axis] - get_row_pointer(tree.upper_bounds, 2 * node)[axis]
                    right_gap = get_row_pointer(tree.lower_bounds, 2 * node + 1)[axis] - x[axis]
                    node = 2 * node + (left_gap > right_gap)
                    new_slot = min(frontier_size, _MAX_FRONTIER_SIZE)
                    frontier_size += 1
                    nodes[new_slot] = stack[2 * stack_size] = node ^ 1
                    stack[2 * stack_size + 1] = new_slot
                    stack_bounds[stack_size] = max(left_gap, right_gap) ** 2
                    stack_size += stack_bounds[stack_size] * _BOX_ROUNDING <= limit
                nodes[slot] = node
                if slot < n_boxes:
                    _copy_box(tree, node, get_pointer(boxes, slot))
            if bound * _BOX_ROUNDING <= limit:
                leaf_start = get_pointer(tree.leaf_starts, 0)[node - n_leaves]
                mask = _scan_leaf(tree, node - n_leaves, x, limit, block_distances)
                while mask:
                    lane = find_lowest_bit(mask)
                    candidates[n_candidates] = leaf_start + lane
                    distances[n_candidates] = block_distances[lane]
                    n_candidates += is_allowed_neighbor(neighbors, query, leaf_start + lane)
                    mask &= mask - 1
            can_defer = stack_size > 0 and limit < _MAX_FINITE_DISTANCE
            if n_candidates >= (2 * k + _SPARE_CANDIDATES if can_defer else k + is_sorted):
                _select_nearest(neighbors, query, candidates, distances, n_candidates, ranks)
                limit = distances[k - 1]
                n_candidates = k
                is_sorted = True

        if not is_sorted and limit < _MAX_FINITE_DISTANCE:  # fewer than k were within the limit
            limit = _MAX_FINITE_DISTANCE
            continue
        weight = max(_SMOOTHING_FACTOR, 1 / (1 + query - chunk.start))  # at first, a plain mean
        mean += weight * (limit - mean)
        deviation += weight * (abs(limit - mean) - deviation)
        limit = min(_LIMIT_MARGIN * mean + _LIMIT_DEVIATIONS * deviation, _MAX_FINITE_DISTANCE)
        query += 1


class KDTreeIndex(NeighborIndex):
    name = "kd_tree"

    def __init__(self, dataset: Dataset) -> None:
        order, self._tree = partition_samples(dataset.data[:], dataset.indices, _LEAF_SIZE)
        super().__init__(dataset, order)

    def _search(self, queries: Dataset, neighbors: NeighborList) -> None:
        k = neighbors.indices.shape[1]
        max_candidates = 2 * k + _SPARE_CANDIDATES + _LEAF_SIZE + MASK_WIDTH  # with padding
        buffers = _Buffers(
            point=allocate_workspace(queries.n_features),
            frontier_nodes=allocate_workspace(_FRONTIER_STRIDE, np.int32),
            frontier_boxes=allocate_workspace(2 * queries.n_features * _FRONTIER_STRIDE),
            stack=allocate_workspace(2 * _STACK_SIZE, np.int32),
            stack_bounds=allocate_workspace(_STACK_SIZE),
            block_distances=allocate_workspace(_LEAF_SIZE),
            candidates=allocate_workspace(2 * max_candidates, np.int32),
            distances=allocate_workspace(2 * max_candidates),
            ranks=allocate_workspace(max_candidates, np.int32),
        )
        _search_tree.launch_interruptible(
            len(queries),
            queries.data[:],
            queries.indices,
            self._tree,
            neighbors,
            buffers,
            chunk_size=256,
        )
