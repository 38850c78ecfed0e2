"""Barycenter weights for samples with fewer features than neighbors, without their Gram matrices.

Let Z be the k x d matrix of a sample's offsets to its neighbors, so that G = Z Z'. By Woodbury's
identity, ridge * (G + ridge * I)^-1 1 = 1 - Z c, where (Z'Z + ridge * I) c = Z'1. That system is
too small for SIMD, so each lane of a block holds a different sample: see `batched_linalg`.

For a diagonal ridge D, the same system gives (G + D)^-1 1 = s * (s - Z c), once row a of Z and of
the vector 1 has been scaled by s[a] = D[a, a] ** -0.5, and with ridge = 1.
"""

from typing import Any, NamedTuple

import numpy as np

from fastlle.alignment.batched_linalg import (
    dot_blocks,
    get_block_pointer,
    solve_ridge,
    solve_truncated_ridge,
)
from fastlle.alignment.gram_loop import require_patch_memory
from fastlle.data import Dataset
from fastlle.graph.neighbor_graph import NeighborGraph
from fastlle.kernels.csr import CSRArrays
from fastlle.kernels.launch import Kernel, allocate_workspace, jitable
from fastlle.kernels.simd import (
    fma,
    get_pointer,
    get_row_pointer,
    increment_where_less,
    invert_sqrt_lanes,
    load_block,
    multiply_lanes,
    prefetch,
    scale_lanes,
    splat_block,
    store_block,
    subtract_lanes,
)
from fastlle.kernels.target import MASK_WIDTH
from fastlle.kernels.types import Array, Pointer, WorkChunk

MIN_RIDGE = 1e-13  # of the trace; keeps Cholesky stable, and does not affect a reconstruction
_MIN_SUM_RATIO = 1e-5  # to its value at c = 0; a smaller sum of weights has lost over 5 digits
_PREFETCH_DISTANCE = 4 * MASK_WIDTH  # samples; each is first read as a neighbor of earlier ones
_N_LANE_VARIABLES = 4  # the blocks at the start of the workspace


class SampleRidges(NamedTuple):
    values: Array  # one for each sample, or one for all
    is_relative: bool = False  # whether `values` are fractions of tr(G)
    diagonal_reg: float = 0.0  # if positive, the ridge is this times k * diag(G), not `values`
    rank: int = 2**31  # G is first replaced by its best approximation of this rank


@jitable
def compute_ridge(ridges: SampleRidges, sample: int, trace: float) -> float:
    """Return the multiple of I to add to G. With a `diagonal_reg`, it only prevents a zero."""
    if ridges.diagonal_reg > 0:
        return MIN_RIDGE**2 * trace + 1e-300
    ridge = get_pointer(ridges.values, 0)[min(sample, len(ridges.values) - 1)]
    return max(ridge * (trace if ridges.is_relative else 1), MIN_RIDGE * trace) if trace else 1.0


@jitable
def _gather_rows(X: Array, rows: Pointer, out: Pointer) -> None:
    """Write `X[rows[lane]]` to each lane of the vector `out`."""
    for feature in range(X.shape[1]):
        for lane in range(MASK_WIDTH):
            out[feature * MASK_WIDTH + lane] = get_row_pointer(X, rows[lane])[feature]


@jitable
def _scale_rows(Z: Pointer, k: int, d: int, factor: Any, ridge: Any) -> None:
    """Divide each row z of Z, and its extra column, by sqrt(factor * |z|^2 + ridge)."""
    for a in range(k):
        z = get_block_pointer(Z, a * (d + 1))
        scale = invert_sqrt_lanes(fma(factor, dot_blocks(z, 1, z, 1, d), ridge))
        for i in range(0, (d + 1) * MASK_WIDTH, MASK_WIDTH):
            store_block(z, i, multiply_lanes(scale, load_block(z, i)))


@Kernel
def _solve_woodbury_weights(
    chunk: WorkChunk,
    X: Array,
    rows: Array,
    centers: Array,
    center_rows: Array,
    ridges: SampleRidges,
    weights: CSRArrays,
    is_inaccurate: Array,
    workspace: Array,
    row_workspace: Array,
) -> None:
    """Write the normalized weights. Rows of zeros pad a lane's Z to the block's largest degree."""
    d = X.shape[1]
    indptr = get_pointer(weights.indptr, 0)
    targets = get_pointer(weights.indices, 0)
    lane_rows = get_row_pointer(row_workspace, chunk.worker)
    degrees = get_row_pointer(workspace, chunk.worker)
    lane_ridges = get_block_pointer(degrees, 1)
    totals = get_block_pointer(degrees, 2)
    max_totals = get_block_pointer(degrees, 3)
    center = get_block_pointer(degrees, _N_LANE_VARIABLES)
    L = get_block_pointer(center, d)
    Z = get_block_pointer(L, (d + 1) * d)
    zero = splat_block(0.0)
    for first in range(chunk.start, chunk.stop, MASK_WIDTH):
        last = min(first + MASK_WIDTH, chunk.stop) - 1  # spare lanes repeat this sample
        k = 0
        for lane in range(MASK_WIDTH):
            sample = min(first + lane, last)
            upcoming = min(sample + _PREFETCH_DISTANCE, chunk.stop - 1)
            prefetch(get_row_pointer(centers, get_pointer(center_rows, 0)[upcoming]), 0)
            lane_rows[lane] = get_pointer(center_rows, 0)[sample]
            lane_rows[MASK_WIDTH + lane] = indptr[sample]
            degrees[lane] = indptr[sample + 1] - indptr[sample]
            k = max(k, indptr[sample + 1] - indptr[sample])
        _gather_rows(centers, lane_rows, center)

        traces = zero
        last_edge = indptr[last + 1] - 1
        for a in range(k):
            for lane in range(MASK_WIDTH):
                edge = min(lane_rows[MASK_WIDTH + lane] + a, last_edge)
                lane_rows[lane] = get_pointer(rows, 0)[targets[edge]]
            z = get_block_pointer(Z, a * (d + 1))
            _gather_rows(X, lane_rows, z)
            is_edge = increment_where_less(zero, splat_block(a), load_block(degrees, 0))
            store_block(z, d * MASK_WIDTH, is_edge)
            for i in range(0, d * MASK_WIDTH, MASK_WIDTH):
                offset = multiply_lanes(
                    is_edge, subtract_lanes(load_block(z, i), load_block(center, i))
                )
                store_block(z, i, offset)
                traces = fma(offset, offset, traces)
        store_block(lane_ridges, 0, traces)
        for lane in range(MASK_WIDTH):
            lane_ridges[lane] = compute_ridge(ridges, min(first + lane, last), lane_ridges[lane])
        ridge = load_block(lane_ridges, 0)
        if ridges.diagonal_reg > 0 or ridges.rank < d:
            _scale_rows(Z, k, d, scale_lanes(ridges.diagonal_reg, load_block(degrees, 0)), ridge)
            ridge = splat_block(1.0)
        if ridges.rank < d:
            c = solve_truncated_ridge(Z, k, d, ridges.rank, L)
        else:
            c = solve_ridge(Z, k, d, ridge, L)

        sums = zero
        max_sums = zero
        for a in range(k):  # the weights replace the first column of Z
            z = get_block_pointer(Z, a * (d + 1))
            s = load_block(z, d * MASK_WIDTH)
            residual = subtract_lanes(s, dot_blocks(z, 1, c, 1, d))
            store_block(z, 0, multiply_lanes(s, residual))
            sums = fma(s, residual, sums)
            max_sums = fma(s, s, max_sums)
        store_block(totals, 0, sums)
        store_block(max_totals, 0, max_sums)
        for lane in range(last + 1 - first):
            sample = first + lane
            # An overflow gives NaN here.
            is_inaccurate[sample] = not totals[lane] - _MIN_SUM_RATIO * max_totals[lane] >= 0
            out = get_pointer(weights.values, indptr[sample])
            scale = 1 / totals[lane]
            for a in range(indptr[sample + 1] - indptr[sample]):
                out[a] = scale * Z[a * (d + 1) * MASK_WIDTH + lane]


def solve_woodbury_weights(
    dataset: Dataset, graph: NeighborGraph, centers: Dataset, ridges: SampleRidges, out: Array
) -> Array:
    """Write a weight for each edge to `out`; return the samples whose weights are inaccurate."""
    d = dataset.n_features
    n_blocks = _N_LANE_VARIABLES + d + (d + 1) * (d + graph.max_degree)
    require_patch_memory(graph.max_degree, n_blocks * MASK_WIDTH)
    is_inaccurate = np.empty(len(graph), bool)
    _solve_woodbury_weights.launch_interruptible(
        len(graph),
        dataset.data,
        dataset.indices,
        centers.data,
        centers.indices,
        ridges,
        CSRArrays(graph.indptr, graph.indices, out),
        is_inaccurate,
        allocate_workspace(n_blocks * MASK_WIDTH),
        allocate_workspace(2 * MASK_WIDTH, np.int64),
        chunk_size=512,
    )
    return np.flatnonzero(is_inaccurate)
