"""Exact search by blocked matrix products, for many features.

Three tests of increasing cost exclude a pair: the bounding box of a tile, a float32 product of
sketches, and the exact distance. The first two give lower bounds, so the result is exact.
"""

from typing import Any

import numpy as np

from fastlle.data import Dataset
from fastlle.data.scaled_matrix import (
    ScaledMatrix,
    ScaledRow,
    as_scaled_matrix,
    compute_squared_distance,
    get_scaled_row,
)
from fastlle.kernels.launch import Kernel, allocate_workspace, jitable
from fastlle.kernels.selection import quickselect, sample_evenly
from fastlle.kernels.simd import (
    compare_less_equal,
    count_bits,
    find_lowest_bit,
    get_pointer,
    get_row_pointer,
)
from fastlle.kernels.target import MASK_WIDTH
from fastlle.kernels.types import Array, Pointer, WorkChunk
from fastlle.neighbors.all_pairs import search_all_pairs
from fastlle.neighbors.base import (
    NeighborList,
    insert_neighbor,
    reset_neighbors,
)
from fastlle.neighbors.descent import SketchedIndex
from fastlle.neighbors.search import NeighborSearch
from fastlle.neighbors.sketch import Sketch, estimate_distance_cost
from fastlle.neighbors.tiling import (
    TILE_SIZE,
    Tiles,
    allocate_bounds_workspace,
    build_tiles,
    compute_bound_limit,
    compute_box_bound,
    compute_sketch_bounds,
    find_maximum,
    get_tile_box,
    get_tile_span,
    restore_sketches,
    write_rounding_errors,
)
from fastlle.runtime.threads import get_thread_count

_MIN_ALL_PAIRS_FEATURES = (
    96  # with fewer, testing a bound for both samples costs more than it saves
)
_BISECTION_STEPS = 12  # enough to separate the smallest few of a tile's bounds
_N_TRIAL_TILES = 8  # searched to estimate the cost of all tiles
_MIN_TILES_PER_SHARD = 16  # in a smaller shard, most samples pass its loose first limits
# Measured costs, in float32 multiply-adds.
_BOUND_TEST_COST = 12
_BOX_TEST_COST = 40
_TILE_LOAD_COST = 30  # in queries: loading a tile costs as much as multiplying it by this many
# A trial stops at this multiple of the cost in question, which allows for tiles of unequal cost.
_TRIAL_COST_MARGIN = 2


@jitable
def _order_tiles(
    queries: Tiles, query_tile: int, tiles: Tiles, keys: Pointer, tile_order: Pointer
) -> None:
    """Partially sort the tiles by distance, so that the first set tight limits for the rest."""
    n_tiles = len(tiles.centers)
    query_lower, query_upper = get_tile_box(queries, query_tile)
    for tile in range(n_tiles):
        lower, upper = get_tile_box(tiles, tile)
        distance = 0.0
        for axis in range(tiles.tree.lower_bounds.shape[1]):
            offset = lower[axis] + upper[axis] - query_lower[axis] - query_upper[axis]
            distance += np.float64(offset) ** 2
        keys[tile] = distance
        tile_order[tile] = tile
    while n_tiles > 1:
        quickselect(keys, tile_order, n_tiles, n_tiles // 2)
        n_tiles //= 2


@jitable
def _select_queries(
    queries: Tiles,
    query_tile: int,
    tiles: Tiles,
    tile: int,
    limits: Pointer,
    query_slots: Pointer,
) -> int:
    """Write the slots of the queries within their limit of the tile's box; return their count."""
    _, n_axes, n_slots = queries.tree.leaf_coordinates.shape
    lower_corner, upper_corner = get_tile_box(tiles, tile)
    coordinates = get_row_pointer(queries.tree.leaf_coordinates, query_tile)
    box_bounds = get_pointer(limits, TILE_SIZE)
    for slot in range(n_slots):
        box_bounds[slot] = 0
    for axis in range(n_axes):
        lower = lower_corner[axis]
        upper = upper_corner[axis]
        values = get_pointer(coordinates, axis * n_slots)
        for slot in range(n_slots):
            gap = max(max(lower - values[slot], values[slot] - upper), np.float32(0))
            box_bounds[slot] += gap * gap
    n_selected = 0
    for slot in range(get_tile_span(queries, query_tile)[1]):
        query_slots[n_selected] = slot
        n_selected += box_bounds[slot] <= limits[slot]
    return n_selected


@jitable
def bisect_order_statistic(values: Pointer, n_values: int, rank: int) -> float:
    """Return a threshold that the `rank` smallest values do not exceed, and few others.

    Pads `values` with infinity to a multiple of MASK_WIDTH.
    """
    low = values[0]
    high = find_maximum(values, n_values)
    for j in range(n_values):
        low = values[j] if values[j] < low else low
    for j in range(n_values, -(-n_values // MASK_WIDTH) * MASK_WIDTH):
        values[j] = np.inf
    for _ in range(_BISECTION_STEPS):
        middle = (low + high) * np.float32(0.5)
        count = 0
        for j in range(0, n_values, MASK_WIDTH):
            count += count_bits(compare_less_equal(values, j, middle))
        if count < rank:
            low = middle
        else:
            high = middle
    return high


@jitable
def _measure_tile_samples(
    x: ScaledRow,
    query: int,
    tile: tuple[ScaledMatrix, Pointer, int, int, float],
    bounds: Pointer,
    query_state: tuple[float, float, float],
    neighbors: NeighborList,
) -> tuple[float, int]:
    """Measure the tile's samples whose bound passes; return the query's limit and their count.

    Sample j passes if bounds[j] + squared_norm <= limit.
    """
    X, rows, start, size, scale = tile
    limit, error, squared_norm = query_state
    n_measured = 0
    # With no limit yet, a first pass over the smallest bounds excludes most of the others.
    first_threshold = np.inf
    if limit == np.inf:
        first_threshold = bisect_order_statistic(bounds, size, neighbors.indices.shape[1] + 1)
    for threshold in (np.float64(first_threshold), np.inf):
        for first_slot in range(0, size, MASK_WIDTH):
            max_bound = min(threshold, limit - squared_norm)
            mask = compare_less_equal(bounds, first_slot, max_bound)
            while mask:
                slot = first_slot + find_lowest_bit(mask)
                mask &= mask - 1
                if slot < size and bounds[slot] <= limit - squared_norm:
                    y = get_scaled_row(X, rows[slot])
                    distance = compute_squared_distance(x, y, X.values.shape[1])
                    k_distance = insert_neighbor(neighbors, query, start + slot, distance)
                    limit = compute_bound_limit(k_distance, scale, error)
                    n_measured += 1
                    bounds[slot] = np.nan  # fails the comparison of the second pass
        if threshold == np.inf:
            break
    return limit, n_measured


@Kernel
def _search_query_tile(
    chunk: WorkChunk,
    query_tiles: Array,
    n_shards: int,
    queries: Tiles,
    tiles: Tiles,
    neighbors: NeighborList,
    cost_model: tuple[float, float],
    costs: Array,
    workspace: tuple[Array, Array, Array, Array],
) -> None:
    """Search one shard for one tile of queries, and write its cost. Stop early above `max_cost`.

    A shard is one in every `n_shards` tiles, and has its own block of rows in `neighbors`.
    """
    distance_cost, max_cost = cost_model
    bounds_workspace = get_row_pointer(workspace[0], chunk.worker)
    keys = get_row_pointer(workspace[1], chunk.worker)
    query_slots = get_row_pointer(workspace[2], chunk.worker)
    tile_order = get_pointer(query_slots, TILE_SIZE + 1)
    errors = get_row_pointer(workspace[3], chunk.worker)
    limits = get_pointer(errors, TILE_SIZE)
    query_tile = query_tiles[chunk.start // n_shards]
    shard = chunk.start % n_shards
    query_start, n_queries = get_tile_span(queries, query_tile)
    first_list = shard * len(queries.rows) + query_start
    max_limit = np.inf
    cost = 0.0
    write_rounding_errors(queries, query_tile, errors)
    for slot in range(n_queries):
        reset_neighbors(neighbors, first_list + slot)
        limits[slot] = np.inf
    _order_tiles(queries, query_tile, tiles, keys, tile_order)
    for rank in range(shard, len(tiles.centers), n_shards):
        tile = tile_order[rank]
        if compute_box_bound(queries, query_tile, tiles, tile) > max_limit:
            continue
        n_selected = _select_queries(queries, query_tile, tiles, tile, limits, query_slots)
        if n_selected == 0:
            continue
        products, squared_norms = compute_sketch_bounds(
            queries, query_tile, query_slots, n_selected, tiles, tile, bounds_workspace
        )
        start, size = get_tile_span(tiles, tile)
        tile_samples = tiles.X, get_pointer(tiles.rows, start), start, size, tiles.scale
        for i in range(n_selected):
            slot = query_slots[i]
            query_state = (
                np.float64(limits[slot]),
                np.float64(errors[slot]),
                np.float64(squared_norms[i]),
            )
            x = get_scaled_row(queries.X, queries.rows[query_start + slot])
            bounds = get_pointer(products, i * TILE_SIZE)
            limits[slot], n_measured = _measure_tile_samples(
                x, first_list + slot, tile_samples, bounds, query_state, neighbors
            )
            cost += n_measured * distance_cost
        max_limit = find_maximum(limits, n_queries)
        cost += (n_selected + _TILE_LOAD_COST) * size * (tiles.centers.shape[1] + _BOUND_TEST_COST)
        if cost > max_cost:
            break
    costs[chunk.start] = cost


@Kernel
def _merge_shards(
    chunk: WorkChunk, lists: NeighborList, order: Array, neighbors: NeighborList
) -> None:
    """Fill the list of query `order[i]` from row i of each shard's block in `lists`."""
    for i in range(chunk.start, chunk.stop):
        reset_neighbors(neighbors, order[i])
        for row in range(i, len(lists.indices), len(order)):
            for slot in range(lists.indices.shape[1]):
                if lists.indices[row, slot] >= 0:
                    distance = lists.squared_distances[row, slot]
                    insert_neighbor(neighbors, order[i], lists.indices[row, slot], distance)


class BruteForceIndex(SketchedIndex):
    name = "brute"

    def __init__(self, dataset: Dataset, search: NeighborSearch) -> None:
        """The sketch is tuned for `search.k` neighbours, but queries may ask for any count."""
        self.sketch = Sketch.fit(dataset, search.k)
        order, self._tiles = build_tiles(dataset, self.sketch)
        self._all_pairs = (
            self.sketch.is_ineffective and dataset.n_features >= _MIN_ALL_PAIRS_FEATURES
        )
        self._min_exact_cost = 0.0  # of the graph, as far as trial searches have shown
        super().__init__(dataset, order)

    def rebind_data(self, data: Any) -> None:
        super().rebind_data(data)
        self._tiles = self._tiles._replace(X=as_scaled_matrix(data))

    def _search_tiles(
        self,
        queries: Tiles,
        neighbors: NeighborList,
        query_tiles: Array | None = None,
        max_tile_cost: float = np.inf,
        n_shards: int = 1,
    ) -> Array:
        """Search for `query_tiles`, by default all; return each one's cost in multiply-adds."""
        if query_tiles is None:
            query_tiles = np.arange(len(queries.centers))
        n_tiles = len(self._tiles.centers)
        costs = np.empty(len(query_tiles) * n_shards)
        cost_model = estimate_distance_cost(self.dataset), float(max_tile_cost)
        workspace = (
            allocate_bounds_workspace(self._tiles),
            allocate_workspace(n_tiles),
            allocate_workspace(TILE_SIZE + 1 + n_tiles, np.int32),
            allocate_workspace(3 * TILE_SIZE, np.float32),
        )
        arguments = query_tiles, n_shards, queries, self._tiles, neighbors, cost_model, costs
        _search_query_tile.launch_interruptible(len(costs), *arguments, workspace)
        return costs

    def _search_queries(self, queries: Dataset, neighbors: NeighborList) -> None:
        """If the queries fill fewer tiles than there are threads, those share the indexed tiles."""
        order, tiles = build_tiles(queries, self.sketch)
        max_shards = len(self._tiles.centers) // _MIN_TILES_PER_SHARD
        n_shards = max(1, min(get_thread_count() // len(tiles.centers), max_shards))
        shape = n_shards * len(queries), neighbors.indices.shape[1]
        lists = neighbors._replace(
            indices=np.empty(shape, np.int32),
            squared_distances=np.empty(shape),
            excluded_index=np.tile(neighbors.excluded_index[order], n_shards),
        )
        self._search_tiles(tiles, lists, n_shards=n_shards)
        _merge_shards.launch(len(queries), lists, order, neighbors, chunk_size=32)

    def _search(self, queries: Dataset, neighbors: NeighborList) -> None:
        if queries is not self.dataset:
            self._search_queries(queries, neighbors)
        elif self._all_pairs:
            self._repeat_search(search_all_pairs(self._tiles, neighbors), neighbors)
        else:
            self._search_tiles(self._tiles, neighbors)

    def _repeat_search(self, samples: Array, neighbors: NeighborList) -> None:
        """Replace the lists of some indexed samples by the results of a search by tiles."""
        if not len(samples):
            return
        subset = neighbors._replace(
            indices=neighbors.indices[samples],
            squared_distances=neighbors.squared_distances[samples],
            excluded_index=neighbors.excluded_index[samples],
        )
        self._search(self.dataset.take(samples), subset)
        neighbors.indices[samples] = subset.indices
        neighbors.squared_distances[samples] = subset.squared_distances

    def is_exact_cheaper(self, k: int, cost: float) -> bool:
        """Extrapolate from a search for a few tiles, which stops once it exceeds `cost`."""
        n_samples = len(self.dataset)
        if n_samples**2 * (self.dataset.n_features + _BOUND_TEST_COST) < cost:
            return True
        if cost <= self._min_exact_cost:
            return False
        n_tiles = len(self._tiles.centers)
        n_equivalent_tiles = n_tiles / 2 if self._all_pairs else n_tiles
        tile_costs = self._search_tiles(
            self._tiles,
            self.allocate_neighbors(self.dataset, k, skip_self=True),
            query_tiles=sample_evenly(n_tiles, _N_TRIAL_TILES),
            max_tile_cost=_TRIAL_COST_MARGIN * cost / n_equivalent_tiles,
        )
        self._min_exact_cost = n_equivalent_tiles * (tile_costs.mean() + n_samples * _BOX_TEST_COST)
        return bool(self._min_exact_cost < cost)

    def get_sketches(self, max_axes: int) -> Array | None:
        return restore_sketches(self._tiles, max_axes) if self.sketch.basis.size else None
