"""Tiles of nearby samples, and the lower bounds on squared distances that blocked searches use."""

from typing import NamedTuple

import numpy as np

from fastlle.data import Dataset
from fastlle.data.base import make_index_range
from fastlle.data.scaled_matrix import ScaledMatrix, as_scaled_matrix
from fastlle.data.validation import to_kernel_array
from fastlle.kernels.blas import NO_TRANSPOSE, TRANSPOSED, sgemm
from fastlle.kernels.launch import Kernel, allocate_workspace, jitable
from fastlle.kernels.simd import get_pointer, get_row_pointer
from fastlle.kernels.types import Array, Pointer, WorkChunk
from fastlle.neighbors.partition import Partition, partition_samples
from fastlle.neighbors.sketch import Sketch

TILE_SIZE = 256  # the products of two tiles fit in a core's L2 cache
_RELATIVE_ERROR = 2e-5  # exceeds float32's error in a projection or product, relative to the norms
_UNDERFLOW_NORM = 1e-17  # smaller norms lose digits when float32 squares them


class Tiles(NamedTuple):
    """Samples in tiles, which are the leaves of a k-d tree on the leading axes of a sketch."""

    X: ScaledMatrix
    rows: Array  # the row of X for each sample, in tile order
    tree: Partition
    centers: Array  # (tiles, width)
    sketches: Array  # (samples, width + 1): relative to the tile's center; then the squared norm
    scale: float  # of the sketches, relative to X


@Kernel
def _center_tiles(chunk: WorkChunk, starts: Array, sketches: Array, centers: Array) -> None:
    """Subtract each tile's middle sketch from all of its sketches, which reduces cancellation."""
    width = centers.shape[1]
    for tile in range(chunk.start, chunk.stop):
        center = get_row_pointer(centers, tile)
        middle_sketch = get_row_pointer(sketches, (starts[tile] + starts[tile + 1]) // 2)
        for axis in range(width):
            center[axis] = middle_sketch[axis]
        for sample in range(starts[tile], starts[tile + 1]):
            sketch = get_row_pointer(sketches, sample)
            squared_norm = np.float32(0)
            for axis in range(width):
                sketch[axis] -= center[axis]
                squared_norm += sketch[axis] * sketch[axis]
            sketch[width] = squared_norm * (1 - _RELATIVE_ERROR)


def build_tiles(dataset: Dataset, sketch: Sketch) -> tuple[Array, Tiles]:
    """Return the tile order of the samples, and the tiles."""
    coordinates = to_kernel_array(sketch.project(dataset, sketch.axes))
    order, tree = partition_samples(coordinates, make_index_range(len(dataset)), TILE_SIZE)
    dataset = dataset.take(order)
    sketches = sketch.project(dataset, sketch.basis, n_extra_columns=1)
    centers = np.empty((len(tree.leaf_coordinates), sketches.shape[1] - 1), np.float32)
    _center_tiles.launch(len(centers), tree.leaf_starts, sketches, centers, chunk_size=4)
    return order, Tiles(
        X=as_scaled_matrix(dataset.data),
        rows=dataset.indices,
        tree=tree,
        centers=centers,
        sketches=sketches,
        scale=sketch.scale,
    )


@Kernel
def _add_centers(
    chunk: WorkChunk, starts: Array, sketches: Array, centers: Array, out: Array
) -> None:
    """Undo `_center_tiles` on the columns that `out` has."""
    for tile in range(chunk.start, chunk.stop):
        center = get_row_pointer(centers, tile)
        for sample in range(starts[tile], starts[tile + 1]):
            sketch = get_row_pointer(sketches, sample)
            row = get_row_pointer(out, sample)
            for axis in range(out.shape[1]):
                row[axis] = center[axis] + sketch[axis]


def restore_sketches(tiles: Tiles, n_axes: int) -> Array:
    """Return the first `n_axes` columns of the sketches, relative to their common origin."""
    n_tiles, width = tiles.centers.shape
    out = np.empty((len(tiles.sketches), min(n_axes, width)), np.float32)
    arguments = tiles.tree.leaf_starts, tiles.sketches, tiles.centers, out
    _add_centers.launch(n_tiles, *arguments, chunk_size=4)
    return out


@jitable
def find_maximum(values: Pointer, count: int) -> float:
    maximum = values[0]
    for i in range(count):
        maximum = values[i] if values[i] > maximum else maximum
    return maximum


@jitable
def get_tile_span(tiles: Tiles, tile: int) -> tuple[int, int]:
    """Return the index of the tile's first sample, and its sample count."""
    starts = tiles.tree.leaf_starts
    return starts[tile], starts[tile + 1] - starts[tile]


@jitable
def get_tile_box(tiles: Tiles, tile: int) -> tuple[Pointer, Pointer]:
    """Return the lower and upper corners of the tile's bounding box."""
    node = len(tiles.centers) + tile
    return (
        get_row_pointer(tiles.tree.lower_bounds, node),
        get_row_pointer(tiles.tree.upper_bounds, node),
    )


@jitable
def compute_box_bound(queries: Tiles, query_tile: int, tiles: Tiles, tile: int) -> float:
    """Return the squared distance between the boxes of two tiles."""
    query_lower, query_upper = get_tile_box(queries, query_tile)
    lower, upper = get_tile_box(tiles, tile)
    bound = 0.0
    for axis in range(tiles.tree.lower_bounds.shape[1]):
        gap = max(lower[axis] - query_upper[axis], query_lower[axis] - upper[axis])
        gap = max(gap, np.float32(0))
        bound += gap * gap
    return bound


@jitable
def write_rounding_errors(tiles: Tiles, tile: int, errors: Pointer) -> None:
    """For each sample of a tile, bound how far rounding has moved the sketches near it."""
    start, size = get_tile_span(tiles, tile)
    width = tiles.centers.shape[1]
    center_squared_norm = 0.0
    for axis in range(width):
        center_squared_norm += np.float64(tiles.centers[tile, axis]) ** 2
    for slot in range(size):
        max_norm = np.sqrt(center_squared_norm) + np.sqrt(tiles.sketches[start + slot, width])
        errors[slot] = _RELATIVE_ERROR * max_norm / 4 + _UNDERFLOW_NORM


@jitable
def compute_bound_limit(squared_distance: float, scale: float, error: float) -> float:
    """Return the largest lower bound that a sample within `squared_distance` can have."""
    return (np.sqrt(squared_distance) * scale * (1 + _RELATIVE_ERROR) + error) ** 2


@jitable
def subtract_rounding_error(bound: float, error: float) -> float:
    """Return at most (sqrt(bound) - error)², without taking a square root."""
    return bound * (1 - _RELATIVE_ERROR) - error * error / _RELATIVE_ERROR


def allocate_bounds_workspace(tiles: Tiles) -> Array:
    return allocate_workspace(TILE_SIZE * (TILE_SIZE + tiles.centers.shape[1] + 2), np.float32)


@jitable
def compute_sketch_bounds(
    queries: Tiles,
    query_tile: int,
    query_slots: Pointer,
    n_queries: int,
    tiles: Tiles,
    tile: int,
    workspace: Pointer,
) -> tuple[Pointer, Pointer]:
    """Return P and s, where |x - y|² = P[i * TILE_SIZE + j] + s[i] up to rounding.

    x is the sketch in `query_slots[i]` of `query_tile`, and y the sketch in slot j of `tile`.
    P holds |y|² - 2 x·y, from one matrix product, and s holds |x|².
    """
    products = workspace
    squared_norms = get_pointer(workspace, TILE_SIZE * TILE_SIZE)
    query_block = get_pointer(workspace, TILE_SIZE * (TILE_SIZE + 1))
    query_start = queries.tree.leaf_starts[query_tile]
    start, size = get_tile_span(tiles, tile)
    query_center = get_row_pointer(queries.centers, query_tile)
    center = get_row_pointer(tiles.centers, tile)
    width = tiles.centers.shape[1]
    for i in range(n_queries):
        sketch = get_row_pointer(queries.sketches, query_start + query_slots[i])
        block_row = get_pointer(query_block, i * (width + 1))
        squared_norm = np.float32(0)
        for axis in range(width):
            offset = sketch[axis] + (query_center[axis] - center[axis])
            block_row[axis] = np.float32(-2) * offset
            squared_norm += offset * offset
        block_row[width] = 1
        squared_norms[i] = squared_norm * (1 - _RELATIVE_ERROR)
    sgemm((
        TRANSPOSED, NO_TRANSPOSE, size, n_queries, width + 1,
        1, get_row_pointer(tiles.sketches, start), width + 1, query_block, width + 1,
        0, products, TILE_SIZE,
    ))  # fmt: skip
    return products, squared_norms
