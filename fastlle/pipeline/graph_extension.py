"""Adding samples to a neighbor graph, with a search for the new samples only."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastlle.data import Dataset, DenseDataset
from fastlle.graph.neighbor_graph import NeighborGraph, concatenate_ranges
from fastlle.kernels.types import Array
from fastlle.neighbors.search import NeighborSearch
from fastlle.pipeline.approximate_insertion import search_through_graph
from fastlle.supervision.search import SupervisedSearch

# A new sample displaces a neighbor of an old one that is among its own nearest so many times k.
# An old sample that this misses keeps a neighbor of a rank just above k.
_CANDIDATE_FACTOR = 2


class ExtendedGraph(NamedTuple):
    graph: NeighborGraph  # of the old samples, followed by the new ones
    old_neighbors: NeighborGraph  # for each new sample, its nearest old samples


def _get_edge_ranks(graph: NeighborGraph) -> Array:
    return concatenate_ranges(np.zeros(len(graph), np.int64), graph.degrees)


def _is_within_radius(dataset: Dataset, graph: NeighborGraph, search: NeighborSearch) -> Array:
    if search.radius is None:
        return np.zeros(len(graph.indices), bool)
    return dataset.to_input_distances(graph.squared_distances) <= search.radius


def _insert_reverse_edges(
    graph: NeighborGraph, candidates: NeighborGraph, dataset: Dataset, search: NeighborSearch
) -> NeighborGraph:
    """Let each new sample displace the k-th neighbor of the old samples that it is closer to.

    Edges beyond the k-th stay, since a radius or a repair put them there.
    """
    is_old = candidates.indices < len(graph)
    candidates = candidates.filter_edges(is_old)
    kth_edges = graph.indptr[:-1] + np.minimum(graph.degrees, search.k) - 1
    is_closer = (
        candidates.squared_distances < graph.squared_distances[kth_edges[candidates.indices]]
    )
    candidates = candidates.filter_edges(is_closer | _is_within_radius(dataset, candidates, search))
    samples, sources = np.unique(candidates.indices, return_inverse=True)
    old = graph.take(samples)
    merged = NeighborGraph.from_edges(
        len(samples),
        np.concatenate([old.get_sources(), sources]),
        np.concatenate([old.indices, len(graph) + candidates.get_sources()]),
        np.concatenate([old.squared_distances, candidates.squared_distances]),
    )
    ranks = _get_edge_ranks(merged) - search.k
    is_displaced = (ranks >= 0) & (ranks < np.repeat(merged.degrees - old.degrees, merged.degrees))
    merged = merged.filter_edges(~is_displaced | _is_within_radius(dataset, merged, search))
    return graph.replace_neighborhoods(samples, merged)


def _find_candidates(
    graph: NeighborGraph, dataset: Dataset, search: NeighborSearch, min_recall: float
) -> NeighborGraph:
    samples = np.arange(len(dataset))
    new = samples[len(graph) :]
    wide_search = replace(search, k=_CANDIDATE_FACTOR * search.k)
    candidates = None
    if min_recall < 1 and isinstance(dataset, DenseDataset):
        unsupervised = NeighborSearch(search.k, algorithm=search.algorithm, seed=search.seed)
        candidates = search_through_graph(graph, dataset, unsupervised, wide_search.k, min_recall)
    if candidates is None:
        return wide_search.query_subset(dataset, new, samples)
    if isinstance(wide_search, SupervisedSearch):
        return wide_search.modify_neighborhoods(dataset, new, samples, candidates)
    return candidates


def extend_graph(
    graph: NeighborGraph, dataset: Dataset, search: NeighborSearch, min_recall: float
) -> ExtendedGraph:
    """Add the samples of `dataset` that follow those of `graph`; exactly, if `min_recall` is 1."""
    n_old = len(graph)
    new = np.arange(n_old, len(dataset))
    k = search.k

    def restore_distances(edges: NeighborGraph) -> NeighborGraph:
        if isinstance(search, SupervisedSearch):
            return search.restore_distances(dataset, new, edges)
        return edges

    candidates = _find_candidates(graph, dataset, search, min_recall)
    is_neighbor = (_get_edge_ranks(candidates) < k) | _is_within_radius(dataset, candidates, search)
    old_neighbors = candidates.filter_edges(candidates.indices < n_old).truncate_neighbors(k)
    if len(isolated := np.flatnonzero(old_neighbors.degrees == 0)):
        nearest = replace(search, radius=None).query_subset(
            dataset, new[isolated], np.arange(n_old)
        )
        old_neighbors = old_neighbors.replace_neighborhoods(isolated, nearest)
    neighborhoods = [
        _insert_reverse_edges(graph, restore_distances(candidates), dataset, search),
        restore_distances(candidates.filter_edges(is_neighbor)),
    ]
    return ExtendedGraph(NeighborGraph.concatenate(neighborhoods), restore_distances(old_neighbors))
