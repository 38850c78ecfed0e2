"""An atlas: overlapping patches of landmarks, each projected on its own principal axes.

The nodes of a `Level` are a prefix of the landmarks, which are in random order. The first third of
them are the centres of Voronoi cells, and are the next level's nodes. A cell's patch is the nodes
of the cells around it, and its chart is their coordinates on the patch's principal axes.

A chart's residual ratio is the variance of the first axis that it omits, over that of its last.
Noise raises it in small patches, and curvature in large ones, so the finest level with a low ratio
is used.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from fastlle.alignment.gram_loop import apply_to_grams, get_affine_workspace_size
from fastlle.alignment.tangent import compute_affine_basis
from fastlle.coordinates.distortion import compute_squared_row_norms
from fastlle.coordinates.spanning_tree import find_spanning_tree
from fastlle.coordinates.voronoi import Coarsening, coarsen_graph
from fastlle.data import Dataset
from fastlle.data.gram import GramBuffer, get_local_gram
from fastlle.graph.neighbor_graph import NeighborGraph
from fastlle.graph.shortest_paths import find_nearest_nodes
from fastlle.kernels.csr import CSRArrays
from fastlle.kernels.launch import Kernel
from fastlle.kernels.simd import get_pointer, get_row_pointer
from fastlle.kernels.types import Array, WorkChunk

_NODES_PER_CELL = 3  # fewer would add levels, and more could skip the scale that is flat
_MIN_CELLS = 12  # with fewer, each patch covers most of the data, so one chart takes their place
_MAX_NODES_PER_CENTER = 6  # in higher dimensions, patches overlap through many adjacent cells
# Cells are not adjacent if the path between them costs this many times that to the (d + 1)-th
# nearest cell, since it then crosses a region without samples.
_MAX_ADJACENT_COST_FACTOR = 4
_SAMPLED_CHART_COUNT = 48  # for a level's mean residual ratio
# Patches beside hubs have hundreds of nodes. Their ratios vary little, so fewer of them are used.
_MAX_SAMPLED_GRAM_ENTRIES = _SAMPLED_CHART_COUNT * 128**2
_MIN_SAMPLED_CHART_COUNT = 8
# Limits on that mean. Up to the first, noise distorts narrow parts of the manifold less than the
# curvature of larger patches would. At the second, a chart shortens lengths by about 0.5%.
_ACCEPTABLE_RATIO = 0.3
_NEGLIGIBLE_RATIO = 1e-3
_MAX_RATIO_INCREASE = 1.5  # from level to level: more than the sampling error of the mean


@dataclass(frozen=True)
class Charts:
    patches: CSRArrays  # row c lists the nodes in chart c
    coordinates: Array  # (entries of `patches`, dimension), relative to the chart's centre node
    variances: Array  # (charts, dimension + 1), along the patch's principal axes

    @cached_property
    def squared_lengths(self) -> Array:
        """For each entry of `patches`, the squared distance to the chart's centre node."""
        return compute_squared_row_norms(self.coordinates)

    def get_residual_ratios(self, dimension: int) -> Array:
        """The variance along the first axis that a chart omits, over that along its last."""
        epsilon = 1e-12 * self.variances[:, 0] + 1e-300  # 0 / 0 counts as flat
        return self.variances[:, dimension] / (self.variances[:, dimension - 1] + epsilon)


@Kernel
def _project_patches(
    chunk: WorkChunk,
    grams: GramBuffer,
    max_rank: int,
    workspace: Array,
    coordinates: Array,
    variances: Array,
) -> None:
    """Classical scaling of each patch: coordinate a is sqrt(eigenvalue a) * eigenvector a."""
    eigenvalues = get_row_pointer(workspace, chunk.worker)  # they lead the workspace
    for chart in range(chunk.start, chunk.stop):
        gram, k = get_local_gram(grams, chunk, chart)
        axis_count = min(variances.shape[1], k)
        basis = get_pointer(eigenvalues, get_affine_workspace_size(k))
        compute_affine_basis(gram, k, max_rank, axis_count, basis, eigenvalues)
        for axis in range(axis_count):
            eigenvalue = max(eigenvalues[axis], 0.0)
            variances[chart, axis] = eigenvalue / (k + 1)
            vector = get_pointer(basis, (axis + 1) * (k + 1))  # row 0 is the constant
            for member in range(k if axis < coordinates.shape[1] else 0):
                offset = np.sqrt(eigenvalue) * (vector[member + 1] - vector[0])
                coordinates[grams.indptr[chart] + member, axis] = offset


def measure_patch_edges(
    dataset: Dataset, centers: Array, node_indices: Array, graph: NeighborGraph
) -> None:
    """Fill the squared distances of `graph`, if the dataset's Gram matrices read them.

    Its edges are from the samples `centers` to nodes, which are the samples `node_indices`.
    """
    if dataset.needs_edge_distances:
        sources = centers[graph.get_sources()]
        graph.squared_distances[:] = dataset.compute_squared_distances(
            sources, node_indices[graph.indices]
        )


def _build_sparsity_pattern(indptr: Array, columns: Array, column_count: int) -> sparse.csr_array:
    shape = len(indptr) - 1, column_count
    return sparse.csr_array((np.ones(len(columns), bool), columns, indptr), shape)


@dataclass(kw_only=True)
class Level:
    """One scale of the atlas."""

    nodes: Dataset
    graph: NeighborGraph  # between nodes; its squared distances are path costs
    landmark_nodes: Array  # the nearest node to each landmark
    max_dimension: int

    @cached_property
    def cells(self) -> Coarsening:
        cell_count = len(self.graph) // _NODES_PER_CELL
        is_last = cell_count < max(_MIN_CELLS, 2 * self.max_dimension)
        return coarsen_graph(self.graph, np.arange(1 if is_last else cell_count))

    def find_nearest_nodes(self, query_count: int, k: int) -> Array:
        """The k nearest nodes by path to each of the first nodes, the node itself included."""
        return find_nearest_nodes(self.graph.arrays, query_count, min(k, len(self.graph)))

    @cached_property
    def adjacency(self) -> sparse.csr_array:
        """Each cell, its nearest cells, and a spanning tree that keeps the atlas connected."""
        graph = self.cells.graph
        nearest = graph.truncate_neighbors(2 * self.max_dimension + 2)  # enough to surround a cell
        if len(graph) > 1:
            reference_edges = graph.indptr[:-1] + np.minimum(graph.degrees - 1, self.max_dimension)
            limits = _MAX_ADJACENT_COST_FACTOR * graph.squared_distances[reference_edges]
            edge_limits = np.minimum(limits[nearest.get_sources()], limits[nearest.indices])
            nearest = nearest.filter_edges(nearest.squared_distances <= edge_limits)
        cell_count = len(graph)
        offsets = np.arange(cell_count + 1)
        edges = _build_sparsity_pattern(nearest.indptr, nearest.indices, cell_count)
        edges += _build_sparsity_pattern(offsets, find_spanning_tree(graph), cell_count)
        edges += _build_sparsity_pattern(offsets, offsets[:-1], cell_count)
        # Each transposition sorts the rows, in less time than a sort.
        reverse = edges.T.tocsr()
        return reverse + reverse.T.tocsr()

    @cached_property
    def patches(self) -> sparse.csr_array:
        """A patch has the nodes in adjacent cells, and those nearest to their centres."""
        cell_count = len(self.cells.graph)
        node_count = len(self.graph)
        # Two charts must share over d nodes to fix a rotation, even if their cells are small.
        k = min(self.max_dimension + 3, _MAX_NODES_PER_CENTER)
        nearest = self.find_nearest_nodes(cell_count, k)
        offsets = nearest.shape[1] * np.arange(cell_count + 1)
        nearby = _build_sparsity_pattern(offsets, nearest.ravel(), node_count).sorted_indices()
        node_cells = _build_sparsity_pattern(np.arange(node_count + 1), self.cells.cell, cell_count)
        return self.adjacency @ (nearby + node_cells.T)

    def compute_charts(self, dimension: int, max_count: int | None = None) -> Charts:
        """The charts of the first `max_count` cells, which are a random sample; by default all."""
        indptr = self.patches.indptr[: None if max_count is None else max_count + 1].astype(
            np.int64
        )
        members = self.patches.indices[: indptr[-1]].astype(np.int32)
        node_indices = np.arange(len(self.graph))
        graph = NeighborGraph(indptr, members, np.empty(len(members)))
        measure_patch_edges(self.nodes, node_indices, node_indices, graph)
        centers = self.nodes.take(node_indices[: len(graph)])
        coordinates = np.zeros((len(members), dimension))
        variances = np.zeros((len(centers), dimension + 1))
        apply_to_grams(_project_patches, self.nodes, graph, coordinates, variances, centers=centers)
        return Charts(CSRArrays(indptr, members, np.ones(len(members))), coordinates, variances)

    @cached_property
    def sampled_charts(self) -> Charts:
        sizes = np.diff(self.patches.indptr[: _SAMPLED_CHART_COUNT + 1]).astype(np.int64)
        count = int(np.count_nonzero(np.cumsum(sizes**2) <= _MAX_SAMPLED_GRAM_ENTRIES))
        return self.compute_charts(self.max_dimension, max(count, _MIN_SAMPLED_CHART_COUNT))

    def get_mean_ratio(self, dimension: int) -> float:
        return float(self.sampled_charts.get_residual_ratios(dimension).mean())

    @cached_property
    def coarser_level(self) -> Level | None:
        node_cells, graph = self.cells
        if len(graph) == 1:
            return None
        return Level(
            nodes=self.nodes.gather_samples(np.arange(len(graph))),
            graph=graph,
            landmark_nodes=node_cells[self.landmark_nodes],
            max_dimension=self.max_dimension,
        )

    def get_coarsest(self) -> Level:
        """The level at which one chart covers all nodes."""
        return self.coarser_level.get_coarsest() if self.coarser_level else self


def find_flat_level(
    finest: Level,
    dimension: int,
    max_ratio: float = _ACCEPTABLE_RATIO,
    coarsest: Level | None = None,
) -> Level | None:
    """The finest level whose mean residual ratio is at most `max_ratio`.

    None if no level up to `coarsest` qualifies, or if the ratio increases significantly first. A
    later minimum can be false, since large patches of a curled strip resemble a plane curve.
    """
    min_ratio = np.inf
    level: Level | None = finest
    while level:
        ratio = level.get_mean_ratio(dimension)
        if ratio <= max_ratio:
            return level
        min_ratio = min(min_ratio, ratio)
        is_final = level is coarsest or ratio > _MAX_RATIO_INCREASE * min_ratio
        level = None if is_final else level.coarser_level
    return None


def coarsen_while_accurate(level: Level, dimension: int) -> Level:
    """Coarser levels are cheaper, so take the coarsest one whose error is negligible."""

    def is_accurate(candidate: Level) -> bool:
        return candidate.get_mean_ratio(dimension) <= _NEGLIGIBLE_RATIO

    while is_accurate(level) and level.coarser_level and is_accurate(level.coarser_level):
        level = level.coarser_level
    return level
