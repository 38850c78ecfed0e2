"""Node positions from lengths in patches: Isomap (Tenenbaum et al. 2000), then stress descent."""

import numpy as np

from fastlle.coordinates.distortion import compute_squared_row_norms
from fastlle.coordinates.mds import compute_landmark_mds
from fastlle.coordinates.voronoi import symmetrize_costs
from fastlle.graph.neighbor_graph import NeighborGraph
from fastlle.graph.shortest_paths import compute_path_lengths
from fastlle.kernels.csr import CSRArrays
from fastlle.kernels.launch import Kernel
from fastlle.kernels.types import Array, WorkChunk

_PIVOTS_PER_AXIS = 32  # fewer make a ring visibly elliptical
_RELAXATION_STEPS = 16  # remove the zigzag of paths, and leave the global shape as it is


def build_length_graph(
    patches: CSRArrays, squared_lengths: Array, node_count: int
) -> NeighborGraph:
    """Edges in both directions between each patch's centre and its members."""
    indptr = np.pad(patches.indptr, (0, node_count + 1 - len(patches.indptr)), "edge")
    return symmetrize_costs(CSRArrays(indptr, patches.indices, squared_lengths))


def scale_paths(graph: NeighborGraph, d: int) -> Array:
    """Classical scaling of path lengths, at the size that keeps the edges' total length."""
    lengths = graph.arrays._replace(values=np.sqrt(graph.squared_distances))
    pivots = np.arange(min(_PIVOTS_PER_AXIS * d, len(graph)))
    positions = compute_landmark_mds(compute_path_lengths(lengths, pivots).T ** 2, d)
    total_length = np.sqrt(compute_squared_row_norms(graph.compute_edge_vectors(positions))).sum()
    return positions * (lengths.values.sum() / total_length)


@Kernel
def _majorize_stress(chunk: WorkChunk, edges: CSRArrays, Y: Array, out: Array) -> None:
    """out[i] = Y[i] + mean over edges of (|r| - length) r / |r|, with r = Y[j] - Y[i]."""
    for i in range(chunk.start, chunk.stop):
        degree = edges.indptr[i + 1] - edges.indptr[i]
        for axis in range(Y.shape[1]):
            out[i, axis] = Y[i, axis]
        for edge in range(edges.indptr[i], edges.indptr[i + 1]):
            j = edges.indices[edge]
            squared_distance = 1e-300
            for axis in range(Y.shape[1]):
                squared_distance += (Y[j, axis] - Y[i, axis]) ** 2
            factor = (1 - np.sqrt(edges.values[edge]) / np.sqrt(squared_distance)) / degree
            for axis in range(Y.shape[1]):
                out[i, axis] += factor * (Y[j, axis] - Y[i, axis])


def relax_positions(graph: NeighborGraph, positions: Array) -> Array:
    """Lower the stress of the graph's edges (de Leeuw 1977)."""
    positions = positions.copy("C")
    out = np.empty_like(positions)
    for _ in range(_RELAXATION_STEPS):
        _majorize_stress.launch(len(graph), graph.arrays, positions, out, chunk_size=256)
        positions, out = out, positions
    return positions
