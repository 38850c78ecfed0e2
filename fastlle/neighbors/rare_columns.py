"""Approximate search of sparse samples, such as word counts, through their rare columns.

A column that is nonzero in a tenth of the samples touches a hundredth of all pairs, and says little
about them. So only the rare columns give a first estimate of each distance. Where that is within a
margin of the query's limit, an int8 product adds the common columns, and the best few candidates
get exact distances.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastlle.graph.neighbor_graph import NeighborGraph, counts_to_offsets
from fastlle.kernels.csr import CSRArrays, compute_squared_norms, get_csr_arrays
from fastlle.kernels.launch import Kernel, allocate_aligned, allocate_workspace, jitable
from fastlle.kernels.simd import (
    compare_less_equal,
    find_lowest_bit,
    get_pointer,
    get_row_pointer,
    prefetch,
)
from fastlle.kernels.target import MASK_WIDTH
from fastlle.kernels.types import Array, Pointer, WorkChunk
from fastlle.neighbors.base import (
    NeighborIndex,
    NeighborList,
    insert_neighbor,
    reset_neighbors,
)

_COMMON_DENSITIES = 0.04, 0.08, 0.16  # the densities that are tried, above which a column is common
_BLOCK_SIZE = 8192  # samples that are made dense at a time
_PREFETCH_DISTANCE = 64  # in candidates
_CACHE_LINE_BYTES = 64
# Fractions of the neighbours that the request allows to be missed. The rest is a reserve, so that
# the graph passes validation on other samples.
_MARGIN_MISS_FRACTION = 0.6  # lost to the margins
_TOTAL_MISS_FRACTION = 0.7  # lost to the margins and to quantization
# Measured costs, in float32 multiply-adds.
_POSTING_COST = 45  # one entry of a posting list
_SCAN_COST = 12  # comparing one score with the limit
_CANDIDATE_COST = 500  # loading one candidate's common columns
_COMMON_COLUMN_COST = 4


class ApproximateSearchPlan(NamedTuple):
    """An approximate search that is tuned and ready to run."""

    name: str  # for `report_.search`
    cost: float  # estimated, in float32 multiply-adds
    run: Callable[[], NeighborGraph]


class _SplitColumns(NamedTuple):
    """Each sample as rare columns p, and common columns less their means, r.

    The squared distance of two samples is b + b' - 2 p·p' - 2 r·r'.
    """

    samples: CSRArrays
    rare_postings: CSRArrays  # the transpose of p, in float32
    biases: Array  # b
    common_codes: Array  # r, quantized to int8
    code_scales: Array  # r = code_scales * common_codes
    margins: Array  # for each query, how far 2 r·r' may lower a neighbour's estimate


@jitable
def _write_rare_scores(columns: _SplitColumns, query: int, scores: Pointer) -> None:
    """Write b' - 2 p·p' for every sample."""
    X = columns.samples
    query_columns = get_pointer(X.indices, 0)
    starts = get_pointer(columns.rare_postings.indptr, 0)
    posted_samples = get_pointer(columns.rare_postings.indices, 0)
    posted_values = get_pointer(columns.rare_postings.values, 0)
    biases = get_pointer(columns.biases, 0)
    for sample in range(len(columns.biases)):
        scores[sample] = biases[sample]
    for entry in range(X.indptr[query], X.indptr[query + 1]):
        column = query_columns[entry]
        factor = np.float32(2 * get_pointer(X.values, 0)[entry])
        next_start = starts[query_columns[min(entry + 1, X.indptr[query + 1] - 1)]]
        for offset in range(0, 128, 16):  # eight cache lines of the next posting list
            prefetch(posted_samples, next_start + offset)
            prefetch(posted_values, next_start + offset)
        for posting in range(starts[column], starts[column + 1]):
            scores[posted_samples[posting]] -= factor * posted_values[posting]


@jitable
def _select_below(scores: Pointer, samples: range, limit: float, selected: Pointer) -> int:
    """Write those of `samples` whose score is at most `limit`; return their count."""
    n_selected = 0
    for start in range(samples.start, samples.stop, MASK_WIDTH):
        mask = compare_less_equal(scores, start, limit)
        while mask:
            sample = start + find_lowest_bit(mask)
            mask &= mask - 1
            selected[n_selected] = sample
            n_selected += sample < samples.stop
    return n_selected


@Kernel
def _find_candidates(
    chunk: WorkChunk,
    columns: _SplitColumns,
    queries: Array,
    k: int,
    candidates: NeighborList,
    product_counts: Array,
    workspace: tuple[Array, Array],
) -> None:
    """Rank samples by b' - 2 p·p' - 2 r·r', and count each query's products r·r'."""
    n_samples, n_common = columns.common_codes.shape
    code_scales = get_pointer(columns.code_scales, 0)
    scores = get_row_pointer(workspace[0], chunk.worker)
    selected = get_row_pointer(workspace[1], chunk.worker)
    last_slot = candidates.indices.shape[1] - 1
    for i in range(chunk.start, chunk.stop):
        query = queries[i]
        candidate_scores = get_row_pointer(candidates.squared_distances, i)
        query_codes = get_row_pointer(columns.common_codes, query)
        factor = 2 * code_scales[query]
        product_counts[i] = 0
        reset_neighbors(candidates, i)
        _write_rare_scores(columns, query, scores)
        # The limit tightens over ranges of doubling length; then the margin widens in two steps.
        samples = range(min(MASK_WIDTH, n_samples))
        margin_fraction = 0.0
        while margin_fraction <= 1:
            limit = candidate_scores[k - 1] + margin_fraction * columns.margins[query]
            n_selected = _select_below(scores, samples, limit, selected)
            for slot in range(n_selected):
                upcoming = selected[min(slot + _PREFETCH_DISTANCE, n_selected - 1)]
                prefetch(code_scales, upcoming)
                for offset in range(0, n_common, _CACHE_LINE_BYTES):
                    prefetch(get_row_pointer(columns.common_codes, upcoming), offset)
                sample = selected[slot]
                codes = get_row_pointer(columns.common_codes, sample)
                product = np.int32(0)
                for column in range(n_common):
                    term = np.int32(np.int32(query_codes[column]) * np.int32(codes[column]))
                    product = np.int32(product + term)
                score = scores[sample] - factor * code_scales[sample] * product
                if score <= candidate_scores[last_slot]:
                    insert_neighbor(candidates, i, sample, score)
                scores[sample] = np.nan  # passes no later limit
            product_counts[i] += n_selected
            if samples.stop < n_samples:
                samples = range(samples.stop, min(2 * samples.stop, n_samples))
            else:
                samples = range(n_samples)
                margin_fraction += 0.5


def _search_samples(
    index: NeighborIndex, columns: _SplitColumns, queries: Array, k: int
) -> tuple[NeighborGraph, float]:
    """Return the neighbours of some indexed samples, and the mean count of int8 products."""
    n_candidates = k + 2 + k // 8  # the margin allows for the quantization error
    candidates = index.allocate_neighbors(index.dataset.take(queries), n_candidates, skip_self=True)
    product_counts = np.empty(len(queries))
    workspace_size = len(index.dataset) + MASK_WIDTH
    workspace = (
        allocate_workspace(workspace_size, np.float32, zeroed=True),
        allocate_workspace(workspace_size, np.int32),
    )
    _find_candidates.launch_interruptible(
        len(queries), columns, queries, k, candidates, product_counts, workspace, chunk_size=16
    )
    return index.rerank_candidates(queries, candidates.indices, k), float(product_counts.mean())


def _quantize_residuals(common: Any, means: Array) -> tuple[Array, Array, Array]:
    """Return r = `common` - `means` as int8 codes, each row's scale, and each row's norm."""
    n_samples = common.shape[0]
    scales = np.empty(n_samples, np.float32)
    norms = np.empty(n_samples, np.float32)
    width = max(1, -(-len(means) // _CACHE_LINE_BYTES)) * _CACHE_LINE_BYTES
    codes = allocate_aligned(n_samples, width, dtype=np.int8, zeroed=True)
    for start in range(0, n_samples, _BLOCK_SIZE):
        block = slice(start, start + _BLOCK_SIZE)
        residuals = common[block].toarray() - means
        scales[block] = abs(residuals).max(axis=1, initial=1e-30) / 127
        norms[block] = np.linalg.norm(residuals, axis=1)
        codes[block, : len(means)] = np.rint(residuals / scales[block, None])
    return codes, scales, norms


def _split_columns(
    X: Any,
    X_csc: Any,
    is_common: Array,
    samples: Array,
    exact_graph: NeighborGraph,
    miss_rate: float,
) -> _SplitColumns:
    """Split X, with margins that lose `miss_rate` of the exact neighbours of `samples`."""
    column_counts = np.diff(X_csc.indptr)
    is_rare_entry = np.repeat(~is_common, column_counts)
    rare_postings = CSRArrays(
        counts_to_offsets(column_counts * ~is_common),
        X_csc.indices[is_rare_entry].astype(np.int32),
        X_csc.data[is_rare_entry],
    )
    common = X_csc[:, is_common].tocsr()
    means = common.mean(axis=0)
    codes, scales, norms = _quantize_residuals(common, means)
    k = exact_graph.max_degree
    sources = np.repeat(samples, k)
    targets = exact_graph.indices
    products = np.einsum("ij,ij->i", codes[sources], codes[targets], dtype=float)
    estimates = exact_graph.squared_distances + 2 * scales[sources] * scales[targets] * products
    excesses = estimates - np.repeat(exact_graph.squared_distances[k - 1 :: k], k)
    relative_margin = np.quantile(excesses / (norms[sources] + 1e-30), 1 - miss_rate)
    biases = compute_squared_norms(X) - 2 * (common @ means) + means @ means
    return _SplitColumns(
        samples=get_csr_arrays(X),
        rare_postings=rare_postings,
        biases=biases.astype(np.float32),
        common_codes=codes,
        code_scales=scales,
        margins=(max(relative_margin, 0.0) * norms).astype(np.float32),
    )


def _build_graph(index: NeighborIndex, columns: _SplitColumns, k: int) -> NeighborGraph:
    return _search_samples(index, columns, np.arange(len(index.dataset)), k)[0]


def plan_rare_column_search(
    index: NeighborIndex, samples: Array, exact_graph: NeighborGraph, min_recall: float
) -> list[ApproximateSearchPlan]:
    """Return the cheapest plan among _COMMON_DENSITIES that reaches `min_recall`, if any."""
    X = index.dataset.data[index.dataset.indices]
    X_csc = X.astype(np.float32).tocsc()
    n_samples = len(index.dataset)
    k = exact_graph.max_degree
    column_counts = np.diff(X_csc.indptr)
    limits = np.repeat(exact_graph.squared_distances[k - 1 :: k], k) * (1 + 1e-9)
    max_miss_rate = 1 - min_recall
    plans = []
    best_cost = np.inf
    for density in _COMMON_DENSITIES:
        is_common = column_counts > density * n_samples
        n_postings = (column_counts[~is_common].astype(float) ** 2).sum()
        cost = _POSTING_COST * n_postings + _SCAN_COST * n_samples**2
        if cost > best_cost:
            break
        columns = _split_columns(
            X, X_csc, is_common, samples, exact_graph, _MARGIN_MISS_FRACTION * max_miss_rate
        )
        graph, n_products = _search_samples(index, columns, samples, k)
        product_cost = _CANDIDATE_COST + _COMMON_COLUMN_COST * columns.common_codes.shape[1]
        cost += n_samples * n_products * product_cost
        miss_rate = (graph.squared_distances > limits).mean()
        if miss_rate < _TOTAL_MISS_FRACTION * max_miss_rate and cost <= best_cost:
            best_cost = cost
            run = partial(_build_graph, index, columns, k)
            plans = [ApproximateSearchPlan("pruned", cost, run)]
    return plans
