"""The landmarks of an atlas, and the interpolation of all samples from them."""

from dataclasses import replace

import numpy as np

from fastlle.alignment.weights import Ridge, solve_weights
from fastlle.coordinates.atlas import Charts, Level, measure_patch_edges
from fastlle.coordinates.layout import Component
from fastlle.coordinates.voronoi import coarsen_graph
from fastlle.data.base import make_index_range
from fastlle.eigensolvers.multivector import generate_noise
from fastlle.graph.neighbor_graph import NeighborGraph
from fastlle.kernels.csr import CSRArrays
from fastlle.kernels.elementwise import allocate_resident
from fastlle.kernels.launch import Kernel
from fastlle.kernels.simd import get_pointer, get_row_pointer
from fastlle.kernels.types import Array, WorkChunk
from fastlle.options import MAX_PLOT_DIMENSION
from fastlle.runtime import progress
from fastlle.runtime.threads import get_thread_count

# Landmarks for each axis. Their number grows as sqrt(N), so the atlas resolves finer detail in
# larger data, and its serial cost stays below that of the parallel stages.
_MIN_LANDMARKS_PER_AXIS = 1500
_LANDMARKS_PER_AXIS_AND_ROOT = 8
# A squared k-distance over its neighbours' mean. Above this, a sample lies off the manifold, where
# it could join two folds; one in a corner has about 2.
_MAX_OUTLIER_FACTOR = 2.5
_RIDGE_PER_RATIO = 0.03  # damps the noise in the weights, and shrinks offsets by under 2%
_MIN_RIDGE = 1e-10  # on exactly flat data, a long tail is extrapolated without shrinking
_EXTRA_NODES = 6  # beyond two per axis, so that the nodes surround a cell at the boundary too
_BATCH_SIZE_PER_THREAD = 32_768  # samples whose weights stay in the cache
_MAX_BATCH_FACTOR = 4  # larger batches save few launches, and cause more page faults


@Kernel
def _gather_patches(
    chunk: WorkChunk, patches: Array, cells: Array, samples: Array, out: Array
) -> None:
    """out = patches[cells[samples]]"""
    for i in range(chunk.start, chunk.stop):
        patch = get_row_pointer(patches, cells[samples[i]])
        row = get_row_pointer(out, i)
        for slot in range(out.shape[1]):
            row[slot] = patch[slot]


@Kernel
def _combine_nodes(
    chunk: WorkChunk, weights: CSRArrays, node_positions: Array, samples: Array, Y: Array
) -> None:
    """Y[samples] = weights @ node_positions"""
    for i in range(chunk.start, chunk.stop):
        nodes = get_pointer(weights.indices, weights.indptr[i])
        w = get_pointer(weights.values, weights.indptr[i])
        for axis in range(Y.shape[1]):
            total = 0.0
            for slot in range(weights.indptr[i + 1] - weights.indptr[i]):
                total += w[slot] * get_row_pointer(node_positions, nodes[slot])[axis]
            Y[samples[i], axis] = total


def _draw_landmarks(component: Component, draw: int) -> Array:
    """Return global indices in random order; each value of `draw` gives other ones."""
    comm = component.comm
    per_axis = max(_MIN_LANDMARKS_PER_AXIS, _LANDMARKS_PER_AXIS_AND_ROOT * component.n_samples**0.5)
    count = int(per_axis * min(component.n_components, MAX_PLOT_DIMENSION))
    hashes = component.sample_hashes
    if draw:
        hashes = np.ravel(generate_noise(hashes, 1, draw))
    landmarks = comm.find_smallest(hashes, min(component.n_samples, count))

    k_distances = component.squared_k_distances
    samples, positions = comm.select_local(len(hashes), landmarks, np.arange(len(landmarks)))
    edges = component.graph.take(samples)
    totals = np.bincount(
        edges.get_sources(), comm.gather_values(k_distances, edges.indices), len(edges)
    )
    is_outlier = np.zeros(len(landmarks), bool)
    is_outlier[positions] = k_distances[samples] * edges.degrees > _MAX_OUTLIER_FACTOR * totals
    landmarks = landmarks[~comm.allreduce_max(is_outlier)]
    if not comm.gather_values(component.is_closed, landmarks).any():
        landmarks[-1] = component.grounded_index  # so that every sample reaches a landmark
    return landmarks


class Landmarks:
    """A random subset of a component, with the graph of its Voronoi cells."""

    def __init__(self, component: Component, draw: int = 0) -> None:
        self._component = component
        self._indices = _draw_landmarks(component, draw)
        self._sample_cells, graph = coarsen_graph(component.graph, self._indices, component.comm)
        self.finest_level = Level(
            nodes=component.dataset.gather_samples(self._indices),
            graph=graph,
            landmark_nodes=np.arange(len(graph)),
            max_dimension=component.n_components,
        )

    def select_node_rows(self, Y: Array, level: Level) -> Array:
        """The rows of a layout of all samples that belong to the level's nodes, on every rank."""
        return self._component.comm.gather_values(Y, self._indices[: len(level.graph)])

    def interpolate_samples(
        self, level: Level, charts: Charts, node_positions: Array, samples: Array | None
    ) -> Array:
        """Write each sample as the LLE combination of the nodes around its Voronoi cell.

        Given some local `samples`, the other rows are zero.
        """
        dataset = self._component.dataset
        dimension = charts.coordinates.shape[1]
        nearest_nodes = level.find_nearest_nodes(len(level.graph), 2 * dimension + _EXTRA_NODES)
        landmark_patches = nearest_nodes[level.landmark_nodes]
        ratio = float(np.median(charts.get_residual_ratios(dimension)))
        ridge = Ridge(_RIDGE_PER_RATIO * ratio + _MIN_RIDGE)
        shape = len(dataset), node_positions.shape[1]
        Y = allocate_resident(shape) if samples is None else np.zeros(shape)
        centers = dataset if samples is None else dataset.take(samples)
        samples = make_index_range(len(dataset)) if samples is None else samples.astype(np.int32)
        node_positions = np.ascontiguousarray(node_positions)
        k = nearest_nodes.shape[1]
        batch_size = _BATCH_SIZE_PER_THREAD * min(get_thread_count(), _MAX_BATCH_FACTOR)
        patches = np.empty((min(len(samples), batch_size), k), np.int32)
        weight_buffer = np.empty(patches.size)
        graph = NeighborGraph.from_dense(patches, np.empty(patches.shape))  # a view of `patches`
        for start in range(0, len(samples), batch_size):
            batch = samples[start : start + batch_size]
            _gather_patches.launch(len(batch), landmark_patches, self._sample_cells, batch, patches)
            if len(batch) < len(graph):
                graph = NeighborGraph.from_dense(patches[: len(batch)], np.empty((len(batch), k)))
            measure_patch_edges(dataset, batch, self._indices, graph)
            batch_centers = replace(centers, indices=centers.indices[start : start + batch_size])
            with progress.suppress_progress():
                weights = solve_weights(level.nodes, graph, ridge, batch_centers, weight_buffer)
            matrix = graph.arrays._replace(values=weights)
            _combine_nodes.launch(len(batch), matrix, node_positions, batch, Y)
        return Y
