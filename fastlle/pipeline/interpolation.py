"""Coordinates for samples outside the solved graph, from samples that have some."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from fastlle.alignment.weights import Ridge, solve_weights
from fastlle.data import Dataset
from fastlle.graph.neighbor_graph import NeighborGraph, build_csr_array
from fastlle.kernels.types import Array
from fastlle.neighbors.base import NeighborIndex
from fastlle.neighbors.search import NeighborSearch
from fastlle.refinement import interpolate_refined
from fastlle.runtime import progress

_BATCH_EDGES = 3_000_000  # bounds a batch's graph and weights at about 60 MB
_RADIUS_DEGREE_FACTOR = 8  # allowance for how many times k neighbours a radius gives
_MIN_INTERPOLATION_REG = 1e-3  # with less, weights extrapolate a distant sample too far

# Weights by inverse distance: an outlier stays among its neighbours, and a tight group stays tight.
SHEPARD_RIDGE = Ridge(0.0, "inverse")
# Labels are noisy, and weights that reconstruct a query exactly would amplify that noise.
_VOTE_RIDGE = Ridge(0.05, "distance")


def get_interpolation_ridge(ridge: Ridge) -> Ridge:
    """A ridge under which the weights are continuous at each training sample."""
    return Ridge(max(ridge.reg if ridge.rule == "trace" else 0, _MIN_INTERPOLATION_REG), "distance")


@dataclass(frozen=True)
class Interpolator:
    """Writes queries as weighted means of the indexed samples."""

    index: NeighborIndex
    component: Array  # for each input sample
    search: NeighborSearch
    ridge: Ridge
    classes: Array | None = None  # of a supervised fit: for each input sample, a code or -1

    @cached_property
    def _input_indices(self) -> Array:
        """The global index of each indexed sample among the input samples."""
        return self.index.dataset.indices + self.index.dataset.comm.exscan(len(self.component))

    def _keep_winning_class(
        self, queries: Dataset, graph: NeighborGraph, classes: Array
    ) -> NeighborGraph:
        """Drop the labeled neighbors outside the class with the largest sum of LLE weights."""
        edge_classes = classes[self._input_indices[graph.indices]]
        weights = solve_weights(self.index.dataset, graph, _VOTE_RIDGE, centers=queries)
        keys = (edge_classes + 1) * len(graph) + graph.get_sources()
        groups = np.unique(keys, return_inverse=True)[1]
        votes = np.where(edge_classes < 0, -np.inf, np.bincount(groups, weights)[groups])
        is_winner = votes == np.repeat(np.maximum.reduceat(votes, graph.indptr[:-1]), graph.degrees)
        return graph.filter_edges(is_winner | (edge_classes < 0) | (graph.squared_distances == 0))

    def find_neighbors(self, queries: Dataset) -> NeighborGraph:
        """Those in the nearest one's component; only the nearest, if the query equals it."""
        comm = queries.comm
        graph = self.search.query_neighborhoods(self.index, queries)
        if self.classes is not None:
            graph = self._keep_winning_class(queries, graph, self.classes)
        nearest = graph.indptr[:-1]
        is_duplicate = graph.squared_distances[nearest] == 0
        if not comm.count_global(self.component.max(initial=0) > 0 or is_duplicate.any()):
            return graph
        neighbors = comm.gather_values(self._input_indices, graph.indices)
        labels = comm.gather_values(self.component, neighbors)
        is_kept = labels == np.repeat(np.where(is_duplicate, -1, labels[nearest]), graph.degrees)
        is_kept[nearest] = True
        return graph.filter_edges(is_kept)

    def iterate_weights(self, queries: Dataset) -> Iterator[tuple[slice, sparse.csr_array]]:
        """Yield the weights of one batch of queries at a time, with a column per input sample."""
        comm = queries.comm
        degree = self.search.k * (_RADIUS_DEGREE_FACTOR if self.search.radius else 1)
        batch_size = max(1, _BATCH_EDGES // degree)
        n_columns = comm.count_global(len(self.component))
        # Every rank takes part in every search, even with no queries left.
        for start in range(0, int(comm.allreduce_max(np.array(len(queries)))), batch_size):
            rows = slice(start, start + batch_size)
            batch = queries.take(np.arange(len(queries))[rows])
            with progress.suppress_progress():
                graph = self.find_neighbors(batch)
                weights = solve_weights(self.index.dataset, graph, self.ridge, centers=batch)
            weights[graph.indptr[:-1][graph.degrees == 1]] = 1  # exactly, for duplicates
            graph = graph.relabel_targets(self._input_indices, comm)
            yield rows, graph.to_csr_array(weights, n_columns)
            progress.report_progress(min(1, rows.stop / max(1, len(queries))))

    def interpolate(
        self, queries: Dataset, values: Array, refinement_scales: Array | None = None
    ) -> Array:
        """The queries' weighted means of `values`, which has a row for each input sample.

        If `values * refinement_scales` is a refined layout, each mean keeps to one cluster of it.
        """
        comm = queries.comm
        out = np.empty((len(queries), values.shape[1]))
        for rows, weights in self.iterate_weights(queries):
            halo_values, columns = comm.exchange_halo(values, weights.indices)
            matrix = build_csr_array(weights.data, columns, weights.indptr, len(halo_values))
            out[rows] = matrix @ halo_values
            if refinement_scales is not None:
                modes = interpolate_refined(weights, values * refinement_scales, comm)
                is_mixture = np.diff(weights.indptr) > 1  # duplicates stay exact
                out[rows][is_mixture] = modes[is_mixture] / refinement_scales
        return out
