"""Detection of samples that lie far outside their neighbors' neighborhoods."""

import numpy as np

from fastlle.graph.components import find_crossing_edges
from fastlle.graph.neighbor_graph import NeighborGraph
from fastlle.kernels.csr import CSRArrays
from fastlle.kernels.launch import Kernel
from fastlle.kernels.types import Array, WorkChunk
from fastlle.repair import thresholds
from fastlle.runtime.communicator import Communicator

_CHUNK_SIZE = 8192  # a sample costs only a few loads, so chunks are long


@Kernel
def _copy_last_values(chunk: WorkChunk, matrix: CSRArrays, out: Array) -> None:
    for row in range(chunk.start, chunk.stop):
        stop = matrix.indptr[row + 1]
        out[row] = matrix.values[stop - 1] if stop > matrix.indptr[row] else 0.0


def compute_squared_k_distances(graph: NeighborGraph) -> Array:
    """Return each sample's squared distance to its farthest neighbor, or 0 if it has none."""
    squared_k_distances = np.empty(len(graph))
    _copy_last_values.launch(len(graph), graph.arrays, squared_k_distances, chunk_size=_CHUNK_SIZE)
    return squared_k_distances


@Kernel
def _flag_outliers(
    chunk: WorkChunk, edges: CSRArrays, squared_k_distances: Array, factor: float, is_outlier: Array
) -> None:
    """Flag a sample if d_1 > factor * ISOLATED * max(r_1, r_2) or d_k > factor * REMOTE * r_k.

    d_j is the distance to its j-th neighbor, and r_j is that neighbor's k-distance.
    """
    isolated_limit = (thresholds.ISOLATED_RATIO * factor) ** 2
    remote_limit = (thresholds.REMOTE_RATIO * factor) ** 2
    targets = edges.indices
    for sample in range(chunk.start, chunk.stop):
        first = edges.indptr[sample]
        last = edges.indptr[sample + 1] - 1
        if last - first + 1 < thresholds.MIN_DEGREE_FOR_SCALE:
            is_outlier[sample] = False
            continue
        scale = max(squared_k_distances[targets[first]], squared_k_distances[targets[first + 1]])
        is_outlier[sample] = (
            edges.values[first] > isolated_limit * scale
            or edges.values[last] > remote_limit * squared_k_distances[targets[last]]
        )


def find_outliers(graph: NeighborGraph, comm: Communicator, conservative: bool) -> Array:
    """Return a mask of the outliers; if `conservative`, only of the extreme ones."""
    is_outlier = np.empty(len(graph), bool)
    factor = thresholds.CONSERVATIVE_FACTOR if conservative else 1.0
    squared_k_distances, local_targets = comm.exchange_halo(
        compute_squared_k_distances(graph), graph.indices
    )
    edges = CSRArrays(graph.indptr, local_targets, graph.squared_distances)
    _flag_outliers.launch(
        len(graph), edges, squared_k_distances, factor, is_outlier, chunk_size=_CHUNK_SIZE
    )
    # A candidate that an inlier has as a neighbor is in a sparse region next to a dense one.
    if comm.count_global(is_outlier.any()):
        crossing = find_crossing_edges(graph, is_outlier.astype(np.int32), comm)
        (inliers,) = comm.send_to_owners(
            len(graph), graph.indices[crossing.edge_indices[crossing.target_labels == 1]]
        )
        candidates = np.flatnonzero(is_outlier)
        edges_of_candidates = graph.take(candidates)
        sources = candidates[edges_of_candidates.get_sources()]
        is_outlier[inliers] = False
        for _ in range(thresholds.DEPENDENCY_DEPTH - 1):
            targets = edges_of_candidates.indices[~is_outlier[sources]]
            (inliers,) = comm.send_to_owners(len(graph), targets)
            is_outlier[inliers] = False
    return is_outlier
