"""A first neighbour graph, from all pairs within each leaf of a few randomized 2-means trees."""

from collections.abc import Iterator
from itertools import batched

import numpy as np

from fastlle.kernels.integer_product import compute_integer_product
from fastlle.kernels.launch import Kernel, allocate_aligned, allocate_workspace, jitable
from fastlle.kernels.levels import schedule_tree_levels
from fastlle.kernels.selection import hash_integers, quickselect
from fastlle.kernels.simd import compare_less_equal, find_lowest_bit, get_pointer, get_row_pointer
from fastlle.kernels.target import MASK_WIDTH
from fastlle.kernels.types import Array, Pointer, WorkChunk
from fastlle.neighbors.edge_keys import (
    EMPTY_KEY,
    get_distance,
    merge_key,
    pack_edge,
    prefetch_edges,
)
from fastlle.neighbors.partition import get_node_span
from fastlle.neighbors.quantization import (
    QuantizedSamples,
    is_allowed_pair,
    prefetch_sample,
    quantize_vector,
    write_products,
)
from fastlle.runtime import progress
from fastlle.runtime.threads import get_thread_count

# A pair in a leaf is in the cache and serves both samples, so it costs a fifth of a candidate of
# the beam search. Past these sizes, the beam search finds more neighbours in the same time.
_N_TREES = 8
_LEAF_SIZE = 256
# Each split is fitted to a subsample, which is cheap, and makes the trees differ from one another.
_N_ITERATIONS = 3
_FIT_STRIDE = 4
_MAX_FIT_SAMPLES = 512


@jitable
def _write_mean_difference(
    samples: QuantizedSamples, members: Pointer, n_members: int, direction: Pointer
) -> None:
    """direction = the sum of the first half of `members`, minus the sum of the second half."""
    width = samples.codes.shape[1]
    for i in range(width):
        direction[i] = 0
    for member in range(n_members):
        code = get_row_pointer(samples.codes, members[member])
        scale = get_row_pointer(samples.factors, members[member])[0]
        factor = scale if 2 * member < n_members else -scale
        for i in range(width):
            direction[i] += factor * code[i]


@Kernel
def _split_nodes(
    chunk: WorkChunk,
    samples: QuantizedSamples,
    seeds: Array,
    levels: tuple[int, int],
    orders: Array,
    keys: Array,
    workspace: tuple[Array, Array],
) -> None:
    """Split each node into equal halves by 2-means, starting from two random samples.

    Nodes are numbered and scheduled as in `partition.py`: `levels` is (first, count). An item is a
    node of one tree, which has a seed and a row of `orders` and of `keys`.
    """
    n_samples, width = samples.codes.shape
    direction = get_row_pointer(workspace[0], chunk.worker)
    direction_code = get_row_pointer(workspace[1], chunk.worker)
    first_level, n_levels = levels
    tree = chunk.start >> first_level
    root = chunk.start - (tree << first_level)
    seed = seeds[tree]
    for level in range(first_level, first_level + n_levels):
        depth = level - first_level
        for node in range(root << depth, root + 1 << depth):
            start, middle, stop = get_node_span(n_samples, level, node)
            n_members = stop - start
            members = get_pointer(get_row_pointer(orders, tree), start)
            node_keys = get_pointer(get_row_pointer(keys, tree), start)
            n_fitted = 2 + 2 * (min(n_members // _FIT_STRIDE, _MAX_FIT_SAMPLES) // 2)
            for i in range(n_fitted):  # draw the subsample to the front
                j = i + hash_integers(start + i, seed + level) % (n_members - i)
                members[i], members[j] = members[j], members[i]
            n_split = 2
            for iteration in range(_N_ITERATIONS + 1):
                _write_mean_difference(samples, members, n_split, direction)
                quantize_vector(direction, width, samples.max_code, direction_code)
                is_final = iteration == _N_ITERATIONS
                n_split = n_members if is_final else n_fitted
                n_left = middle - start if is_final else n_fitted // 2
                write_products(samples, direction_code, members, n_split, node_keys)
                quickselect(node_keys, members, n_split, n_left)


@Kernel
def _compare_leaf_pairs(
    chunk: WorkChunk,
    samples: QuantizedSamples,
    order: Array,
    depth: int,
    edges: Array,
    workspace: tuple[Array, Array],
) -> None:
    """Merge every pair of a leaf into the edge lists of both of its samples.

    A pair is selected if d² - max(limit, limit') <= 0, where a limit is a list's last distance.
    """
    degree = edges.shape[1]
    width = samples.codes.shape[1]
    products = get_row_pointer(workspace[0], chunk.worker)
    scales = get_row_pointer(workspace[1], chunk.worker)
    for leaf in range(chunk.start, chunk.stop):
        start, _, stop = get_node_span(len(order), depth, leaf)
        n_members = stop - start
        members = get_pointer(order, start)
        squared_norms = get_pointer(scales, n_members)
        limits = get_pointer(squared_norms, n_members)
        distances = get_pointer(limits, n_members)
        excesses = get_pointer(distances, n_members)
        for i in range(n_members):
            prefetch_edges(edges, members[i])
            scales[i] = get_row_pointer(samples.factors, members[i])[0]
            squared_norms[i] = get_row_pointer(samples.factors, members[i])[1]
        for i in range(n_members):
            sample = members[i]
            prefetch_sample(samples, members[min(i + 1, n_members - 1)])
            code = get_row_pointer(samples.codes, sample)
            sample_edges = get_row_pointer(edges, sample)
            for j in range(i):
                other_code = get_row_pointer(samples.codes, members[j])
                products[j] = compute_integer_product(code, other_code, width)
            squared_norm = squared_norms[i]
            factor = 2 * scales[i]
            limit = get_distance(sample_edges[degree - 1])
            for j in range(i):
                distances[j] = squared_norm + squared_norms[j] - factor * scales[j] * products[j]
            for j in range(i):
                excesses[j] = distances[j] - (limit if limit > limits[j] else limits[j])
            for first in range(0, i, MASK_WIDTH):
                mask = (
                    compare_less_equal(excesses, first, 0.0) & (1 << min(i - first, MASK_WIDTH)) - 1
                )
                while mask:
                    j = first + find_lowest_bit(mask)
                    mask &= mask - 1
                    other = members[j]
                    if is_allowed_pair(samples, sample, other):
                        other_edges = get_row_pointer(edges, other)
                        merge_key(sample_edges, degree, pack_edge(distances[j], other))
                        merge_key(other_edges, degree, pack_edge(distances[j], sample))
                        limits[j] = get_distance(other_edges[degree - 1])
            limits[i] = get_distance(sample_edges[degree - 1])


def _build_trees(samples: QuantizedSamples, depth: int, seeds: Array) -> Iterator[Array]:
    """Yield the samples in the order of each tree's leaves.

    The top levels have fewer nodes than there are threads, so several trees are built at once.
    """
    n_samples, width = samples.codes.shape
    workspace = (
        allocate_workspace(width),
        allocate_workspace(width, samples.codes.dtype, zeroed=True),
    )
    for batch in batched(seeds, get_thread_count(), strict=False):
        orders = np.tile(np.arange(n_samples, dtype=np.int32), (len(batch), 1))
        keys = np.empty(orders.shape)
        for levels in schedule_tree_levels(n_samples, depth):
            arguments = samples, np.array(batch), levels, orders, keys, workspace
            _split_nodes.launch(len(batch) << levels[0], *arguments, chunk_size=1)
        yield from orders


def search_forest(samples: QuantizedSamples, degree: int, seed: int) -> Array:
    """Return `degree` edge keys for each sample."""
    n_samples = len(samples.codes)
    leaf_size = max(_LEAF_SIZE, 4 * degree)  # a leaf may be half full, and must fill the lists
    depth = ((n_samples - 1) // leaf_size).bit_length()
    edges = allocate_aligned(n_samples, degree, dtype=np.int64)
    edges[:] = EMPTY_KEY
    workspace = (
        allocate_workspace(leaf_size, np.int32),
        allocate_workspace(5 * leaf_size + MASK_WIDTH),
    )
    tree_seeds = np.random.default_rng(seed).integers(2**31, size=_N_TREES)
    for tree, order in enumerate(_build_trees(samples, depth, tree_seeds)):
        with progress.suppress_progress():
            _compare_leaf_pairs.launch_interruptible(
                1 << depth, samples, order, depth, edges, workspace
            )
        progress.report_progress((tree + 1) / _N_TREES)
    return edges
