"""Barycenter weights, which reconstruct each sample from its neighbors and sum to 1."""

from typing import NamedTuple

import numpy as np

from fastlle.alignment.gram_loop import apply_to_grams
from fastlle.alignment.spectrum import compute_gram_eigenpairs, compute_local_spectra, compute_trace
from fastlle.alignment.woodbury import (
    MIN_RIDGE,
    SampleRidges,
    compute_ridge,
    solve_woodbury_weights,
)
from fastlle.data import Dataset
from fastlle.data.dense import DenseDataset
from fastlle.data.gram import GramBuffer, get_local_gram
from fastlle.graph.neighbor_graph import NeighborGraph, concatenate_ranges
from fastlle.kernels.launch import Kernel, jitable
from fastlle.kernels.linalg import (
    axpy,
    copy_scaled,
    dot,
    factor_cholesky,
    fill_vector,
    solve_cholesky,
)
from fastlle.kernels.simd import get_pointer, get_row_pointer
from fastlle.kernels.types import Array, Pointer, WorkChunk

# Ridges relative to the trace.
_MIN_TANGENT_RIDGE = 1e3 * MIN_RIDGE  # the weights may cancel, and their sum must stay nonzero
_MIN_AUTO_REG = 1e-7  # with less, M's lowest eigenvalues are too small for the iterative solvers

# reg="auto", in terms of the median residual eigenvalue: see `estimate_ridge`.
_MAX_CLEAN_RESIDUAL = 4e-5  # above it, the residual is mostly noise, and not curvature
_TRACE_REG_FACTOR = 0.7  # near 1, so that the ridge just masks the residual directions
_TANGENT_REG_FACTOR = 0.25  # smaller, since that rule has already removed those directions

# With more features, the d x d systems leave the cache, and are faster only if k is at least 2 d.
_MAX_CACHED_FEATURES = 32
_MAX_TRUNCATED_FEATURES = 5  # with more, Jacobi sweeps over all of them can cost more than G does


class Ridge(NamedTuple):
    """The regularization of each Gram matrix.

    `rule` is a value of `reg_rule`, or one of two rules for interpolation: "distance", which scales
    G's diagonal, and "inverse", which uses inverse distance weights and no Gram matrix.
    """

    reg: float
    rule: str = "trace"
    tangent_dimension: int = 0  # the number of eigenvectors of G that the "tangent" rule keeps


def estimate_ridge(residuals: Array, d: int) -> Ridge:
    """Choose a ridge from each sample's fraction of trace(G) beyond d eigenvalues, divided by k.

    That residual measures noise and curvature. With a smaller ridge, the weights fit the curvature
    and the embedding is a linear projection. With a larger one, they do not reproduce the tangent
    coordinates. On clean data, truncating G to rank d does better than any compromise.
    """
    residual = float(np.median(residuals))
    if _MIN_AUTO_REG < residual < _MAX_CLEAN_RESIDUAL:
        return Ridge(reg=residual * _TANGENT_REG_FACTOR, rule="tangent", tangent_dimension=d)
    return Ridge(max(residual * _TRACE_REG_FACTOR, _MIN_AUTO_REG))


@jitable
def _normalize_sum(w: Pointer, k: int) -> None:
    total = 0.0
    for j in range(k):
        total += w[j]
    copy_scaled(w, 1 / total, w, k)


@Kernel
def _solve_barycenter_weights(
    chunk: WorkChunk,
    grams: GramBuffer,
    max_rank: int,
    workspace: Array,
    ridges: SampleRidges,
    weights: Array,
) -> None:
    """Solve (G + ridge * I + diagonal_reg * k * diag(G)) w = 1, and normalize w.

    The last term vanishes with a neighbor's distance, so its weight tends to 1 as a query nears it.
    """
    # Not 1 where the ridge can be 1e-300, so that dividing by that cannot overflow the sum.
    right_side = 1e-150 if ridges.diagonal_reg > 0 else 1.0
    for sample in range(chunk.start, chunk.stop):
        gram, k = get_local_gram(grams, chunk, sample)
        w = get_pointer(weights, grams.indptr[sample])
        ridge = compute_ridge(ridges, sample, compute_trace(gram, k))
        for j in range(k):
            gram[j * k + j] *= 1 + ridges.diagonal_reg * k
        factor_cholesky(gram, k, ridge)
        fill_vector(w, right_side, k)
        solve_cholesky(gram, k, w)
        _normalize_sum(w, k)


@Kernel
def _solve_tangent_weights(
    chunk: WorkChunk,
    grams: GramBuffer,
    max_rank: int,
    workspace: Array,
    ridges: SampleRidges,
    weights: Array,
) -> None:
    """Solve (G_d + ridge * I) w = 1, and normalize w (after Goldberg and Ritov 2008).

    G_d is the best approximation of G with rank d = `ridges.rank`.
    """
    d = ridges.rank
    eigenvalues = get_row_pointer(workspace, chunk.worker)
    for sample in range(chunk.start, chunk.stop):
        gram, k = get_local_gram(grams, chunk, sample)
        w = get_pointer(weights, grams.indptr[sample])
        ridge = compute_ridge(ridges, sample, compute_trace(gram, k))
        fill_vector(w, 1.0, k)
        rank = compute_gram_eigenpairs(gram, k, max_rank, d, eigenvalues)
        for axis in range(min(d, rank)):
            vector = get_pointer(eigenvalues, (axis + 1) * k)
            value = eigenvalues[axis]
            axpy(w, -dot(w, vector, k) * value / (value + ridge), vector, k)
        _normalize_sum(w, k)


def _compute_shepard_weights(graph: NeighborGraph) -> Array:
    """Return weights in inverse proportion to the fourth power of the distance."""
    starts = graph.indptr[:-1][graph.degrees > 0]
    degrees = graph.degrees[graph.degrees > 0]
    squared_distances = graph.squared_distances + 1e-300
    weights = (np.repeat(squared_distances[starts], degrees) / squared_distances) ** 2
    return weights / np.repeat(np.add.reduceat(weights, starts), degrees)


def _compute_sample_ridges(
    dataset: Dataset, graph: NeighborGraph, ridge: Ridge, centers: Dataset | None
) -> SampleRidges:
    values = np.array([float(ridge.reg)])
    if ridge.rule == "distance":
        return SampleRidges(values, diagonal_reg=float(ridge.reg))
    if ridge.rule == "tangent":
        values = np.maximum(values, _MIN_TANGENT_RIDGE)
        return SampleRidges(values, is_relative=True, rank=int(ridge.tangent_dimension))
    if ridge.rule == "mean":
        values = values / np.maximum(graph.degrees, 1)
    elif ridge.rule == "fixed":
        values[:] = min(ridge.reg * dataset.scale_factor * dataset.scale_factor, 1e300)
    elif ridge.rule == "condition":  # so that (smallest + ridge) / (largest + ridge) = reg
        eigenvalues = np.append(compute_local_spectra(dataset, graph, 0, centers).values, 0.0)
        largest = eigenvalues[graph.indptr[:-1]]
        smallest = eigenvalues[graph.indptr[1:] - 1]
        values = (values * largest - smallest) / (1 - values)
    return SampleRidges(values, is_relative=ridge.rule in ("trace", "mean"))


def _has_coordinates(dataset: Dataset) -> bool:
    return isinstance(dataset, DenseDataset) and isinstance(dataset.data, np.ndarray)


def _prefers_woodbury(dataset: Dataset, centers: Dataset, k: int, is_truncated: bool) -> bool:
    """Whether the d x d system is available, and faster than the k x k one."""
    d = dataset.n_features
    if not (_has_coordinates(dataset) and _has_coordinates(centers)):
        return False
    if is_truncated:
        return d < k and d <= _MAX_TRUNCATED_FEATURES
    return d < k if d <= _MAX_CACHED_FEATURES else 2 * d <= k


def solve_weights(
    dataset: Dataset,
    graph: NeighborGraph,
    ridge: Ridge,
    centers: Dataset | None = None,
    buffer: Array | None = None,
) -> Array:
    """Return one weight for each edge of `graph`; `centers` is as for `apply_to_grams`.

    The result may be a view of `buffer`, which has at least one float64 for each edge.
    """
    if ridge.rule == "inverse":
        return _compute_shepard_weights(graph)
    ridges = _compute_sample_ridges(dataset, graph, ridge, centers)
    is_truncated = ridge.rule == "tangent"
    kernel = _solve_tangent_weights if is_truncated else _solve_barycenter_weights
    weights = np.empty(len(graph.indices)) if buffer is None else buffer[: len(graph.indices)]
    dataset, graph = dataset.add_halo(graph)
    centers = dataset if centers is None else centers
    if not _prefers_woodbury(dataset, centers, graph.max_degree, is_truncated):
        apply_to_grams(kernel, dataset, graph, ridges, weights, centers=centers)
    elif len(inaccurate := solve_woodbury_weights(dataset, graph, centers, ridges, weights)):
        subgraph = graph.take(inaccurate)
        corrected = np.empty(len(subgraph.indices))
        ridges = ridges._replace(values=ridges.values.take(inaccurate, mode="clip"))
        apply_to_grams(
            kernel, dataset, subgraph, ridges, corrected, centers=centers.take(inaccurate)
        )
        weights[concatenate_ranges(graph.indptr[inaccurate], subgraph.degrees)] = corrected
    return weights


@Kernel
def _compute_residuals(
    chunk: WorkChunk, grams: GramBuffer, max_rank: int, workspace: Array, weights: Array, out: Array
) -> None:
    """Write w' G w for each sample."""
    for sample in range(chunk.start, chunk.stop):
        gram, k = get_local_gram(grams, chunk, sample)
        w = get_pointer(weights, grams.indptr[sample])
        squared_residual = 0.0
        for j in range(k):
            squared_residual += w[j] * dot(get_pointer(gram, j * k), w, k)
        out[sample] = max(squared_residual, 0.0)


def compute_squared_residuals(dataset: Dataset, graph: NeighborGraph, weights: Array) -> Array:
    """Return each sample's squared distance to the weighted mean of its neighbors."""
    squared_residuals = np.empty(len(graph))
    apply_to_grams(_compute_residuals, dataset, graph, weights, squared_residuals)
    return squared_residuals
