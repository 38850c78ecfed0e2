"""Median splits of the top levels of a k-d tree, where nodes are too few to occupy all threads.

A subsample gives two pivots that enclose each node's median. All threads then move the samples
below, between and above the pivots, and only the few between them need a serial selection.
"""

from typing import NamedTuple

import numpy as np

from fastlle.kernels.launch import Kernel
from fastlle.kernels.simd import get_pointer, get_row_pointer
from fastlle.kernels.types import Array, WorkChunk

_BLOCK_LEVEL = 8  # threads claim the nodes of this level as blocks, so that blocks nest in nodes
_N_PIVOT_SAMPLES = 4096
_PIVOT_QUANTILES = np.array([0.475, 0.525])  # three standard errors from that subsample's median
_N_CLASSES = 3  # below, between and above the pivots


class _Blocks(NamedTuple):
    """Ranges of the tree order, each with its node's split axis and pivots."""

    starts: Array
    axes: Array
    pivots: Array  # (blocks, 2)


@Kernel
def _distribute_samples(
    chunk: WorkChunk,
    X: Array,
    rows: Array,
    order: Array,
    blocks: _Blocks,
    classes: Array,
    cursors: Array,
    keys: Array,
    out: Array,
) -> None:
    """Advance each block's cursor for each class past the samples of that class.

    If `out` is empty, first write the `classes`. Otherwise write the samples at the cursors, with
    the `keys` of those between the pivots.
    """
    members = get_pointer(order, 0)
    labels = get_pointer(classes, 0)
    for block in range(chunk.start, chunk.stop):
        start = blocks.starts[block]
        stop = blocks.starts[block + 1]
        axis = blocks.axes[block]
        if not len(out):
            low_pivot = blocks.pivots[block, 0]
            high_pivot = blocks.pivots[block, 1]
            for i in range(start, stop):
                value = get_row_pointer(X, get_pointer(rows, 0)[members[i]])[axis]
                labels[i] = 1 - (value < low_pivot) + (value > high_pivot)
        below = cursors[block, 0]
        between = cursors[block, 1]
        above = cursors[block, 2]
        for i in range(start, stop):
            label = labels[i]
            if len(out):
                target = below + (label == 1) * (between - below) + (label == 2) * (above - below)
                get_pointer(out, 0)[target] = members[i]
                if label == 1:
                    keys[target] = get_row_pointer(X, rows[members[i]])[axis]
            below += label == 0
            between += label == 1
            above += label == 2
        cursors[block, 0] = below
        cursors[block, 1] = between
        cursors[block, 2] = above


def split_level_in_parallel(X: Array, rows: Array, order: Array, level: int) -> tuple[Array, Array]:
    """Split each node of `level` at its median; return the new order, and each node's axis."""
    n_nodes = 1 << level
    n_blocks = 1 << _BLOCK_LEVEL
    blocks_per_node = n_blocks // n_nodes
    starts = np.arange(n_blocks + 1) * len(order) >> _BLOCK_LEVEL
    axes = np.empty(n_nodes, np.int64)
    pivots = np.empty((n_nodes, 2))
    for node, members in enumerate(np.split(order, starts[blocks_per_node:-1:blocks_per_node])):
        subsample = X.take(rows.take(members[:: 1 + len(members) // _N_PIVOT_SAMPLES]), axis=0)
        columns = subsample.T.astype(float, "C")
        axes[node] = columns.var(axis=1).argmax()
        pivot_ranks = (_PIVOT_QUANTILES * len(subsample)).astype(int)
        pivots[node] = np.sort(columns[axes[node]])[pivot_ranks]

    classes = np.empty(len(order), np.uint8)
    counts = np.zeros((n_blocks, _N_CLASSES), np.int64)
    blocks = _Blocks(starts, axes.repeat(blocks_per_node), pivots.repeat(blocks_per_node, axis=0))
    arguments = X, rows, order, blocks, classes
    _distribute_samples.launch(n_blocks, *arguments, counts, np.empty(0), order[:0], chunk_size=1)

    # The new order is by node, then by class, then by block.
    range_sizes = counts.reshape(n_nodes, blocks_per_node, _N_CLASSES).transpose(0, 2, 1)
    stops = range_sizes.cumsum().reshape(range_sizes.shape)
    offsets = (stops - range_sizes).transpose(0, 2, 1).reshape(n_blocks, _N_CLASSES).copy()
    new_order = np.empty_like(order)
    keys = np.empty(len(order))
    _distribute_samples.launch(n_blocks, *arguments, offsets, keys, new_order, chunk_size=1)

    class_bounds = np.r_[0, stops[:, :, -1].ravel()]
    for axis, middle in zip(axes, starts[blocks_per_node // 2 :: blocks_per_node], strict=True):
        median_class = np.searchsorted(class_bounds, middle, "right")
        start, stop = class_bounds[median_class - 1 : median_class + 1]
        members = new_order[start:stop]
        if (median_class - 1) % _N_CLASSES != 1:  # the pivots missed the median
            keys[start:stop] = X[rows[members], axis]
        members[:] = members.take(np.argpartition(keys[start:stop], middle - start))
    return new_order, axes
