"""Local PCA, short-circuit edges and the intrinsic dimension, from the local Gram matrices."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastlle.alignment.gram_loop import (
    apply_to_grams,
    get_affine_workspace_size,
    get_eigen_workspace_size,
)
from fastlle.alignment.spectrum import compute_gram_eigenpairs, compute_trace
from fastlle.alignment.tangent import compute_affine_basis
from fastlle.data import Dataset
from fastlle.data.gram import GramBuffer, get_local_gram
from fastlle.graph.neighbor_graph import NeighborGraph
from fastlle.kernels.launch import Kernel, jitable
from fastlle.kernels.linalg import copy_scaled, dot
from fastlle.kernels.simd import get_pointer, get_row_pointer
from fastlle.kernels.types import Array, Pointer, WorkChunk

_TINY = 1e-300  # avoids division by zero

# Variances below this fraction of the largest count as equal, so that noise forms no spectral gap.
_VARIANCE_FLOOR = 0.01
# Sampling alone gives consecutive local variances a ratio of about 2; a gap must be well above it.
_MIN_GAP_RATIO = 4
# k neighbors span at most k axes, so a gap beyond this fraction of k is an artifact of k.
_MAX_GAP_POSITION = 0.7
# The median spectrum has converged at this many samples.
_MAX_DIMENSION_SAMPLES = 20_000
# Equidistant neighbors give an unbounded maximum likelihood estimate.
_MAX_DIMENSION = 1000

# Below this ratio of eigenvalue d to eigenvalue 1, noise determines the tangent space.
_MIN_TANGENT_EIGENVALUE_RATIO = 0.03
# A short circuit is mostly normal to the tangent space: by this fraction of its squared length,
_MIN_NORMAL_FRACTION = 0.6
# and by this multiple of the nearer neighbors' mean squared normal component (5 sigma).
_MIN_NORMAL_TO_NOISE_RATIO = 25


class LocalGeometry(NamedTuple):
    variance_ratios: Array  # (n_samples, n_axes): the explained variance ratios of local PCA
    is_short_circuit: Array  # (n_edges,), uint8


@jitable
def _mark_normal_edges(
    gram: Pointer, k: int, max_rank: int, d: int, is_marked: Pointer, workspace: Pointer
) -> None:
    """Mark those of the farther k/2 neighbors that are nearly normal to the tangent space.

    With eigenpairs (λ_a, v_a) of the nearer k/2 neighbors' Gram matrix, neighbor m has the squared
    normal component G[m, m] - Σ_{a < d} (v_a · G[m, :k/2])² / λ_a.
    """
    n_near = (k + 1) // 2
    if n_near <= d + 1:
        return
    near_gram = get_pointer(workspace, get_eigen_workspace_size(k))
    for m in range(n_near):
        copy_scaled(get_pointer(near_gram, m * n_near), 1.0, get_pointer(gram, m * k), n_near)
    residual = compute_trace(near_gram, n_near)
    rank = compute_gram_eigenpairs(near_gram, n_near, max_rank, d, workspace)
    eigenvalues = workspace
    if rank < d or eigenvalues[d - 1] < _MIN_TANGENT_EIGENVALUE_RATIO * eigenvalues[0]:
        return
    for axis in range(d):
        residual -= eigenvalues[axis]
    for m in range(n_near, k):
        squared_length = gram[m * k + m]
        squared_normal = squared_length
        for axis in range(d):
            eigenvector = get_pointer(workspace, (axis + 1) * n_near)
            projection = dot(eigenvector, get_pointer(gram, m * k), n_near)
            squared_normal -= projection**2 / eigenvalues[axis]
        is_marked[m] = (
            squared_normal > _MIN_NORMAL_FRACTION * squared_length
            and squared_normal > _MIN_NORMAL_TO_NOISE_RATIO * residual / n_near
        )


@Kernel
def _compute_local_pca(
    chunk: WorkChunk,
    grams: GramBuffer,
    max_rank: int,
    workspace: Array,
    d: int,
    out: LocalGeometry,
) -> None:
    """Write λ_a / Σ λ for the eigenvalues λ of each centered Gram matrix; mark normal edges."""
    thread_workspace = get_row_pointer(workspace, chunk.worker)
    for sample in range(chunk.start, chunk.stop):
        gram, k = get_local_gram(grams, chunk, sample)
        basis = get_pointer(thread_workspace, get_affine_workspace_size(k))
        compute_affine_basis(gram, k, max_rank, 0, basis, thread_workspace)
        variances = thread_workspace
        total_variance = _TINY
        for axis in range(k):
            total_variance += variances[axis]
        for axis in range(min(k, out.variance_ratios.shape[1])):
            out.variance_ratios[sample, axis] = variances[axis] / total_variance
        is_marked = get_pointer(out.is_short_circuit, grams.indptr[sample])
        _mark_normal_edges(gram, k, max_rank, d, is_marked, thread_workspace)


def get_edge_endpoints(graph: NeighborGraph, edge_indices: Array) -> tuple[Array, Array]:
    """Return the source and the target sample of each edge in `edge_indices`."""
    return np.searchsorted(graph.indptr, edge_indices, "right") - 1, graph.indices[edge_indices]


def _has_short_detour(graph: NeighborGraph, edge_indices: Array) -> Array:
    """Return whether each edge's endpoints are within 6 hops over the nearer half of the edges."""
    near_graph = graph.truncate_neighbors(graph.max_degree // 2)
    adjacency = near_graph.to_csr_array(np.ones(len(near_graph.indices), bool))
    adjacency = adjacency + adjacency.T + sparse.eye_array(len(graph), dtype=bool)
    sources, targets = get_edge_endpoints(graph, edge_indices)
    reached_from_source = adjacency[sources] @ adjacency @ adjacency
    reached_from_target = adjacency[targets] @ adjacency @ adjacency
    return (reached_from_source * reached_from_target).sum(axis=1) > 0


def compute_local_geometry(
    dataset: Dataset, graph: NeighborGraph, tangent_dimension: int, n_axes: int
) -> LocalGeometry:
    """Return each neighborhood's first `n_axes` variance ratios, and the short-circuit edges."""
    geometry = LocalGeometry(
        variance_ratios=np.zeros((len(graph), n_axes)),
        is_short_circuit=np.zeros(len(graph.indices), np.uint8),
    )
    apply_to_grams(_compute_local_pca, dataset, graph, tangent_dimension, geometry)
    # Noise also produces normal edges, but a short detour joins their endpoints.
    candidates = np.flatnonzero(geometry.is_short_circuit)
    if len(candidates):
        geometry.is_short_circuit[candidates[_has_short_detour(graph, candidates)]] = False
    return geometry


def find_gap_dimensions(variances: Array) -> tuple[Array, Array]:
    """Return, for each row, the number of variances before the widest gap, and that gap's ratio."""
    floor = _VARIANCE_FLOOR * variances[:, :1] + _TINY
    padded = np.maximum(np.hstack([variances, floor]), floor)
    ratios = padded[:, :-1] / padded[:, 1:]
    return ratios.argmax(axis=1) + 1, ratios.max(axis=1)


def estimate_intrinsic_dimension(variances: Array, graph: NeighborGraph) -> int:
    """Return the position of the gap in the median local spectrum.

    Without a gap, return Levina and Bickel's maximum likelihood estimate: the reciprocal of the
    mean of log(r_k / r_j) over the neighbor distances r_j, j < k.
    """
    indices = np.arange(0, len(graph), 1 + len(graph) // _MAX_DIMENSION_SAMPLES)
    subgraph = graph.take(indices)
    (dimension,), (ratio,) = find_gap_dimensions(np.median(variances[indices], axis=0)[None])
    has_gap = ratio >= _MIN_GAP_RATIO and dimension < _MAX_GAP_POSITION * subgraph.degrees.mean()
    if has_gap or subgraph.max_degree < 3:
        return int(dimension)
    squared_distances = np.maximum(subgraph.squared_distances, _TINY)
    squared_k_distances = np.repeat(squared_distances[subgraph.indptr[1:] - 1], subgraph.degrees)
    log_ratio_sum = np.log(squared_k_distances / squared_distances).sum() / 2
    n_ratios = len(squared_distances) - len(subgraph)
    return round(np.clip(n_ratios / max(log_ratio_sum, 1e-9), 1, _MAX_DIMENSION))
