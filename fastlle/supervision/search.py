"""Neighbors under the modified distances of supervised LLE (de Ridder and Duin 2002).

The squared distance of two samples grows by `label_distance`² times the disagreement of their
labels. Only the choice of neighbors uses these distances; the weights use the true ones.
"""

from dataclasses import dataclass

import numpy as np

from fastlle.data import Dataset
from fastlle.graph.neighbor_graph import NeighborGraph
from fastlle.kernels.selection import sample_evenly
from fastlle.kernels.types import Array
from fastlle.neighbors.search import NeighborSearch
from fastlle.runtime import progress
from fastlle.supervision.target import Target

_N_DIAMETER_SAMPLES = 512  # give the median distance to within a few percent
_DIAMETER_PER_MEDIAN = 2  # the largest distance itself would be an outlier's
_MAX_WEIGHT_RATIO = 100  # stands for target_weight=1: no neighbor of another class is that close


def _estimate_diameter(dataset: Dataset) -> float:
    samples = sample_evenly(len(dataset), _N_DIAMETER_SAMPLES)
    others = np.random.default_rng(0).permutation(samples)
    distances = np.sqrt(dataset.compute_squared_distances(samples, others))
    return _DIAMETER_PER_MEDIAN * float(np.median(distances))


@dataclass(frozen=True, kw_only=True)
class SupervisedSearch(NeighborSearch):
    """Its `query_subset` returns modified distances, so that repairs respect the labels."""

    target: Target
    label_distance: float  # in the dataset's units

    def compute_penalties(self, dataset: Dataset, sources: Array, targets: Array) -> Array:
        """Return what the labels add to the squared distances of pairs of local indices."""
        indices = dataset.indices
        disagreements = self.target.compute_disagreements(indices[sources], indices[targets])
        return self.label_distance**2 * disagreements

    def query_subset(self, dataset: Dataset, queries: Array, subset: Array) -> NeighborGraph:
        graph = super().query_subset(dataset, queries, subset)
        return self.modify_neighborhoods(dataset, queries, subset, graph)

    def modify_neighborhoods(
        self, dataset: Dataset, queries: Array, subset: Array, graph: NeighborGraph
    ) -> NeighborGraph:
        """Turn `graph`, the true neighborhoods of `queries` in `subset`, into modified ones.

        A neighbor can be displaced only by a sample that agrees better, so only queries with a
        disagreeing neighbor are searched again, and only among samples with similar labels.
        """
        sources = graph.get_sources()
        affected = np.unique(
            sources[self.compute_penalties(dataset, queries[sources], graph.indices) > 0]
        )
        if not len(affected):
            return graph
        old = graph.take(affected)
        queries = queries[affected]
        edge_lists = [(old.get_sources(), old.indices, old.squared_distances)]
        indices = dataset.indices
        for batch, members in self.target.iterate_groups(indices[queries], indices[subset]):
            if len(members) > 1:
                with progress.suppress_progress():
                    new = super().query_subset(dataset, queries[batch], subset[members])
                edge_lists.append((batch[new.get_sources()], new.indices, new.squared_distances))
        sources, targets, lengths = map(np.concatenate, zip(*edge_lists, strict=True))
        lengths += self.compute_penalties(dataset, queries[sources], targets)
        merged = NeighborGraph.from_edges(len(queries), sources, targets, lengths)
        return graph.replace_neighborhoods(affected, _truncate_to_degrees(merged, old.degrees))

    def restore_distances(
        self, dataset: Dataset, queries: Array, graph: NeighborGraph
    ) -> NeighborGraph:
        """Return the neighborhoods of `queries`, with true distances in place of modified ones."""
        sources = graph.get_sources()
        is_modified = self.compute_penalties(dataset, queries[sources], graph.indices) > 0
        if not is_modified.any():
            return graph
        lengths = graph.squared_distances.copy()
        lengths[is_modified] = dataset.compute_squared_distances(
            queries[sources[is_modified]], graph.indices[is_modified]
        )
        return NeighborGraph.from_edges(len(graph), sources, graph.indices, lengths)


def create_search(
    search: NeighborSearch, dataset: Dataset, target: Target | None, target_weight: float
) -> NeighborSearch:
    """Return `search`, supervised if there is a target."""
    if target is None:
        return search
    ratio = target_weight / max(1 - target_weight, 1 / _MAX_WEIGHT_RATIO)
    label_distance = ratio * _estimate_diameter(dataset)
    return SupervisedSearch(**vars(search), target=target, label_distance=label_distance)


def _truncate_to_degrees(graph: NeighborGraph, degrees: Array) -> NeighborGraph:
    """Keep at most the `degrees[i]` nearest neighbors of sample i."""
    limits = np.repeat(graph.indptr[:-1] + degrees, graph.degrees)
    return graph.filter_edges(np.arange(len(graph.indices)) < limits)
