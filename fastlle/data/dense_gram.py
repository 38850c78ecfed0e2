"""Local Gram matrices of dense samples: G_i[a, b] = (x_a - x_i) · (x_b - x_i).

Each is computed on its own, unless neighbourhoods overlap so much that one table of inner products
for a whole group of samples takes fewer operations.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fastlle.data.base import Dataset
from fastlle.data.gram import GramBatch, GramBuffer, get_local_gram, get_neighbor_indices
from fastlle.data.scaled_matrix import (
    PREFETCH_DISTANCE,
    ScaledMatrix,
    ScaledRow,
    as_scaled_matrix,
    get_entry,
    get_scaled_entry,
    get_scaled_row,
)
from fastlle.graph.neighbor_graph import invert_indices
from fastlle.kernels.launch import Kernel, allocate_aligned, allocate_workspace, jitable
from fastlle.kernels.linalg import gemm, gemm_transposed, mirror_upper_triangle, syrk
from fastlle.kernels.simd import get_pointer, get_row_pointer, load, prefetch, store, subtract_lanes
from fastlle.kernels.target import FLOAT32_PER_CACHE_LINE, LANES
from fastlle.kernels.types import Array, Pointer, WorkChunk

# Up to this many features, offsets are stored feature by feature, so SIMD runs along neighbours.
_MAX_NARROW_FEATURES = 24
_NARROW_PREFETCH_DISTANCE = 24  # samples; narrow ones take too little time to hide a shorter one
_FEATURE_BLOCK_SIZE = 256  # a neighbourhood's offsets in this many features fit in the L1 cache

_MIN_FEATURES_FOR_TABLE = 256  # with fewer, a table lookup costs about as much as the product
_GROUP_SIZES = (256, 1024, 4096)  # candidates; the cheapest depends on how neighbourhoods overlap
_MAX_TABLE_SAMPLES = 4096  # bounds a table at 134 MB
_MAX_TABLE_COST_RATIO = 0.6  # of the separate matrices' products; the rest pays for the lookups
_TABLE_TILE_SIZE = 128  # samples on each side of one work item, whose offsets fit in the L2 cache


class ProductTable(NamedTuple):
    """P[a, b] = (x_a - o) · (x_b - o) for a group of samples and their neighbours."""

    products: Array
    table_rows: Array  # for each sample of the dataset, its row in `products`; empty if no table


@jitable
def _write_offsets(
    X: ScaledMatrix,
    rows: Pointer,
    samples: Array,
    span: range,
    center: ScaledRow,
    features: range,
    out: Pointer,
) -> None:
    """Write x - center for each x in `samples[span]`, and prefetch the samples that follow."""
    n_features = features.stop - features.start
    for position in range(span.start, span.stop):
        x = get_scaled_row(X, rows[samples[position]])
        offset = get_pointer(out, (position - span.start) * n_features - features.start)
        upcoming_sample = samples[min(position + PREFETCH_DISTANCE, len(samples) - 1)]
        upcoming = get_row_pointer(X.values, rows[upcoming_sample])
        if x[1] == center[1] == 1:  # neither row is scaled
            for feature in range(features.start, features.stop, LANES):
                prefetch(upcoming, feature)
                remaining = features.stop - feature
                difference = subtract_lanes(
                    load(x[0], feature, remaining), load(center[0], feature, remaining)
                )
                store(offset, feature, remaining, difference)
            continue
        for feature in range(features.start, features.stop, FLOAT32_PER_CACHE_LINE):
            prefetch(upcoming, feature)
        for feature in range(features.start, features.stop):
            offset[feature] = get_scaled_entry(x, feature) - get_scaled_entry(center, feature)


@jitable
def _look_up_gram(table: ProductTable, i: int, neighbors: Pointer, k: int, gram: Pointer) -> bool:
    """Write the upper triangle of G_i[a, b] = P[a, b] - P[i, b] - P[i, a] + P[i, i].

    Return False if P[i, i] exceeds the trace of G_i, where the subtraction loses precision.
    """
    table_rows = get_pointer(table.table_rows, 0)
    center_products = get_row_pointer(table.products, table_rows[i])
    squared_norm = center_products[table_rows[i]]
    trace = 0.0
    for row in range(k):
        a = table_rows[neighbors[row]]
        neighbor_products = get_row_pointer(table.products, a)
        row_term = squared_norm - center_products[a]
        for column in range(row, k):
            b = table_rows[neighbors[column]]
            gram[row * k + column] = neighbor_products[b] - center_products[b] + row_term
        trace += gram[row * k + row]
    return squared_norm <= trace


@Kernel
def _fill_grams(
    chunk: WorkChunk,
    X: ScaledMatrix,
    rows: Array,
    centers: ScaledMatrix,
    center_rows: Array,
    table: ProductTable,
    grams: GramBuffer,
    workspace: Array,
) -> None:
    """G_i = Z Zᵀ, where Z has a row x_a - c_i for each neighbour a of centre i."""
    n_features = X.values.shape[1]
    offsets = get_row_pointer(workspace, chunk.worker)
    for sample in range(chunk.start, chunk.stop):
        gram, k = get_local_gram(grams, chunk, sample)
        neighbors = get_neighbor_indices(grams, sample)
        if k == 0:
            continue
        center = get_scaled_row(centers, center_rows[sample])
        if n_features <= _MAX_NARROW_FEATURES:
            upcoming = min(sample + _NARROW_PREFETCH_DISTANCE, chunk.stop - 1)
            prefetch(get_row_pointer(centers.values, center_rows[upcoming]), 0)
            for a in range(k):
                x = get_scaled_row(X, get_pointer(rows, 0)[neighbors[a]])
                for feature in range(n_features):
                    offsets[feature * k + a] = get_entry(x, feature) - get_entry(center, feature)
            gemm((k, k, n_features), 1.0, offsets, (1, k), offsets, k, gram, k, False)
            continue
        if not (len(table.table_rows) and _look_up_gram(table, sample, neighbors, k, gram)):
            edges = range(grams.indptr[sample], grams.indptr[sample + 1])
            for start in range(0, n_features, _FEATURE_BLOCK_SIZE):
                features = range(start, min(start + _FEATURE_BLOCK_SIZE, n_features))
                _write_offsets(
                    X, get_pointer(rows, 0), grams.indices, edges, center, features, offsets
                )
                syrk(offsets, k, features.stop - start, gram, start > 0)
        mirror_upper_triangle(gram, k)


@Kernel
def _fill_product_tile(
    chunk: WorkChunk,
    X: ScaledMatrix,
    rows: Array,
    samples: Array,
    origin_sample: int,
    products: Array,
    workspace: Array,
) -> None:
    """Fill tile `chunk.start` of P[a, b] = (x_a - o) · (x_b - o), and its transpose."""
    n = len(samples)
    tiles_per_side = -(-n // _TABLE_TILE_SIZE)
    top = chunk.start // tiles_per_side * _TABLE_TILE_SIZE
    left = chunk.start % tiles_per_side * _TABLE_TILE_SIZE
    if left < top:
        return
    height = min(_TABLE_TILE_SIZE, n - top)
    width = min(_TABLE_TILE_SIZE, n - left)
    n_features = X.values.shape[1]
    origin = get_scaled_row(X, rows[origin_sample])
    data_rows = get_pointer(rows, 0)
    A = get_row_pointer(workspace, chunk.worker)
    B = get_pointer(A, _TABLE_TILE_SIZE * min(n_features, _FEATURE_BLOCK_SIZE))
    tile = get_pointer(get_row_pointer(products, top), left)
    for start in range(0, n_features, _FEATURE_BLOCK_SIZE):
        features = range(start, min(start + _FEATURE_BLOCK_SIZE, n_features))
        _write_offsets(X, data_rows, samples, range(top, top + height), origin, features, A)
        _write_offsets(X, data_rows, samples, range(left, left + width), origin, features, B)
        gemm_transposed((height, width, features.stop - start), A, B, tile, n, start > 0)
    if left > top:
        for column in range(width):
            for row in range(height):
                get_row_pointer(products, left + column)[top + row] = tile[row * n + column]


def _find_table_samples(grams: GramBuffer, group: range) -> Array:
    """Return the samples in `group` and their neighbours."""
    in_table = np.zeros(grams.n_samples, bool)
    in_table[grams.indices[grams.indptr[group.start] : grams.indptr[group.stop]]] = True
    in_table[group.start : group.stop] = True
    return np.flatnonzero(in_table).astype(np.int32)


def _compute_cost_ratio(grams: GramBuffer, group: range, table_samples: Array) -> float:
    """Return the number of products in the group's table, over that in its Gram matrices."""
    if len(table_samples) > _MAX_TABLE_SAMPLES:
        return np.inf
    return len(table_samples) ** 2 / max(grams.offsets[group.stop] - grams.offsets[group.start], 1)


def _choose_groups(grams: GramBuffer, n_features: int) -> list[range]:
    """Split the samples into groups of the cheapest size; no groups if tables would save little."""
    n = grams.n_samples
    min_table_cost = n * min(n, _GROUP_SIZES[0])
    max_table_cost = _MAX_TABLE_COST_RATIO * grams.offsets[-1]
    if n_features < _MIN_FEATURES_FOR_TABLE or min_table_cost > max_table_cost:
        return []
    best_groups: list[range] = []
    best_ratio = _MAX_TABLE_COST_RATIO
    for size in _GROUP_SIZES:
        boundaries = [*range(0, n, size - size % grams.chunk_size), n]
        groups = [range(start, stop) for start, stop in pairwise(boundaries)]
        middle = groups[(len(groups) - 1) // 2]
        ratio = _compute_cost_ratio(grams, middle, _find_table_samples(grams, middle))
        if ratio < best_ratio:
            best_groups = groups
            best_ratio = ratio
    return best_groups


def _build_product_table(
    dataset: Dataset, grams: GramBuffer, group: range, workspace: Array
) -> ProductTable | None:
    """Return the table about the group's middle sample, or None if it would save little."""
    samples = _find_table_samples(grams, group)
    if _compute_cost_ratio(grams, group, samples) >= _MAX_TABLE_COST_RATIO:
        return None
    products = allocate_aligned(len(samples), len(samples))
    n_tiles = (-(-len(samples) // _TABLE_TILE_SIZE)) ** 2
    X = as_scaled_matrix(dataset.data)
    origin_sample = group[len(group) // 2]
    _fill_product_tile.launch(
        n_tiles, X, dataset.indices, samples, origin_sample, products, workspace, chunk_size=1
    )
    return ProductTable(products, invert_indices(samples, len(dataset)))


def iterate_gram_batches(
    dataset: Dataset, centers: Dataset, grams: GramBuffer, max_degree: int
) -> Iterator[GramBatch]:
    """See `Dataset.iterate_gram_batches`."""
    is_own_graph = centers is dataset and len(dataset) == grams.n_samples
    groups = _choose_groups(grams, dataset.n_features) if is_own_graph else []
    n_offsets = max(max_degree, 2 * _TABLE_TILE_SIZE) if groups else max_degree
    workspace = allocate_workspace(n_offsets * min(dataset.n_features, _FEATURE_BLOCK_SIZE))
    for group in groups or [range(grams.n_samples)]:
        table = _build_product_table(dataset, grams, group, workspace) if groups else None
        kernel = _fill_grams.bind_arguments(
            as_scaled_matrix(dataset.data),
            dataset.indices,
            as_scaled_matrix(centers.data),
            centers.indices,
            table or ProductTable(np.empty((0, 0)), np.empty(0, np.int32)),
            grams,
            workspace,
        )
        yield GramBatch(group, kernel)
