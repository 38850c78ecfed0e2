"""The exact graph of samples for which no low-rank sketch gives useful bounds.

Nearly every pair then needs its product, so each product serves both of its samples. Bounds on all
features are so tight that exact distances are needed only at the end, for a few candidates each.
"""

import numpy as np

from fastlle.data.scaled_matrix import compute_squared_distance, get_scaled_row
from fastlle.kernels.launch import Kernel, allocate_workspace
from fastlle.kernels.simd import get_pointer, get_row_pointer
from fastlle.kernels.types import Array, WorkChunk
from fastlle.neighbors.base import NeighborList, insert_neighbor, reset_neighbors
from fastlle.neighbors.tiling import (
    TILE_SIZE,
    Tiles,
    allocate_bounds_workspace,
    compute_bound_limit,
    compute_box_bound,
    compute_sketch_bounds,
    find_maximum,
    get_tile_span,
    subtract_rounding_error,
    write_rounding_errors,
)
from fastlle.runtime import progress


@Kernel
def _compare_tile_pair(
    chunk: WorkChunk,
    round_index: int,
    tiles: Tiles,
    all_slots: Array,
    candidates: NeighborList,
    limits: Array,
    workspace: tuple[Array, Array],
) -> None:
    """Insert the bounds between tile t and tile t XOR `round_index` in the lists of both.

    In a round each tile has one partner, so no two threads write to one list.
    """
    left_tile = chunk.start
    right_tile = left_tile ^ round_index
    if right_tile < left_tile:
        return
    left_start, left_size = get_tile_span(tiles, left_tile)
    right_start, right_size = get_tile_span(tiles, right_tile)
    left_limits = get_pointer(limits, left_start)
    right_limits = get_pointer(limits, right_start)
    max_limit = max(find_maximum(left_limits, left_size), find_maximum(right_limits, right_size))
    if compute_box_bound(tiles, left_tile, tiles, right_tile) > max_limit:
        return
    bounds_workspace = get_row_pointer(workspace[0], chunk.worker)
    products, squared_norms = compute_sketch_bounds(
        tiles, left_tile, get_pointer(all_slots, 0), left_size, tiles, right_tile, bounds_workspace
    )
    errors = get_row_pointer(workspace[1], chunk.worker)
    write_rounding_errors(tiles, left_tile, errors)
    for i in range(left_size):
        left = left_start + i
        bounds = get_pointer(products, i * TILE_SIZE)
        for j in range(right_size):
            right = right_start + j
            bounds[j] += squared_norms[i]
            if bounds[j] <= left_limits[i]:
                left_limits[i] = insert_neighbor(candidates, left, right, bounds[j])
            # The right sample later allows only for its own tile's error, which may be far less.
            reverse_bound = subtract_rounding_error(bounds[j], errors[i])
            if round_index and reverse_bound <= right_limits[j]:
                right_limits[j] = insert_neighbor(candidates, right, left, reverse_bound)


@Kernel
def _measure_candidates(
    chunk: WorkChunk,
    tiles: Tiles,
    candidates: NeighborList,
    neighbors: NeighborList,
    is_complete: Array,
    workspace: Array,
) -> None:
    """Measure each sample's candidates by increasing bound, until a bound excludes the rest."""
    start, size = get_tile_span(tiles, chunk.start)
    errors = get_row_pointer(workspace, chunk.worker)
    write_rounding_errors(tiles, chunk.start, errors)
    for sample in range(start, start + size):
        reset_neighbors(neighbors, sample)
        x = get_scaled_row(tiles.X, tiles.rows[sample])
        limit = np.inf
        for rank in range(candidates.indices.shape[1]):
            other = candidates.indices[sample, rank]
            is_complete[sample] = other < 0 or candidates.squared_distances[sample, rank] > limit
            if is_complete[sample]:
                break
            y = get_scaled_row(tiles.X, tiles.rows[other])
            distance = compute_squared_distance(x, y, tiles.X.values.shape[1])
            k_distance = insert_neighbor(neighbors, sample, other, distance)
            limit = compute_bound_limit(k_distance, tiles.scale, errors[sample - start])


def search_all_pairs(tiles: Tiles, neighbors: NeighborList) -> Array:
    """Fill `neighbors`; return the samples that had too many near ties, and need another search."""
    n_samples, k = neighbors.indices.shape
    n_tiles = len(tiles.centers)
    n_candidates = k + 6 + k // 8  # the margin holds the near ties of almost every sample
    candidates = neighbors._replace(
        indices=np.full((n_samples, n_candidates), -1, np.int32),
        squared_distances=np.full((n_samples, n_candidates), np.inf),
    )
    limits = np.full(n_samples, np.inf, np.float32)
    all_slots = np.arange(TILE_SIZE, dtype=np.int32)
    errors = allocate_workspace(TILE_SIZE, np.float32)
    workspace = allocate_bounds_workspace(tiles), errors
    for round_index in range(n_tiles):
        _compare_tile_pair.launch(
            n_tiles, round_index, tiles, all_slots, candidates, limits, workspace, chunk_size=1
        )
        progress.report_progress(round_index / n_tiles)
    is_complete = np.empty(n_samples, bool)
    _measure_candidates.launch_interruptible(
        n_tiles, tiles, candidates, neighbors, is_complete, errors
    )
    return np.flatnonzero(~is_complete)
