"""The interface of a search index, and the sorted neighbour lists that its kernels fill."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fastlle.data import Dataset
from fastlle.graph.neighbor_graph import NeighborGraph
from fastlle.kernels.launch import jitable
from fastlle.kernels.simd import get_pointer, get_row_pointer
from fastlle.kernels.types import Array


class NeighborList(NamedTuple):
    """The nearest candidates so far of each query, sorted by (distance, input index)."""

    indices: Array  # (queries, k): indices into the indexed dataset; -1 in an empty slot
    squared_distances: Array  # (queries, k); infinite in an empty slot
    input_indices: Array  # the input index of each indexed sample; -1 if no query may find it
    excluded_index: Array  # for each query, the input index that it must not find, or -1
    min_separation: int  # input indices within this distance of `excluded_index` are excluded too


@jitable
def reset_neighbors(neighbors: NeighborList, query: int) -> None:
    for slot in range(neighbors.indices.shape[1]):
        neighbors.indices[query, slot] = -1
        neighbors.squared_distances[query, slot] = np.inf


@jitable
def is_allowed_neighbor(neighbors: NeighborList, query: int, candidate: int) -> bool:
    input_index = get_pointer(neighbors.input_indices, 0)[candidate]
    excluded_index = get_pointer(neighbors.excluded_index, 0)[query]
    return input_index >= 0 and abs(input_index - excluded_index) > neighbors.min_separation


@jitable
def insert_neighbor(
    neighbors: NeighborList, query: int, candidate: int, squared_distance: float
) -> float:
    """Insert `candidate` if it is among the k nearest; return the k-th squared distance."""
    indices = get_row_pointer(neighbors.indices, query)
    distances = get_row_pointer(neighbors.squared_distances, query)
    last = neighbors.indices.shape[1] - 1
    if squared_distance <= distances[last] and is_allowed_neighbor(neighbors, query, candidate):
        slot = last + 1
        while slot > 0 and (
            squared_distance < distances[slot - 1]
            or (
                squared_distance == distances[slot - 1]
                and neighbors.input_indices[candidate] < neighbors.input_indices[indices[slot - 1]]
            )
        ):
            slot -= 1
            if slot < last:
                indices[slot + 1] = indices[slot]
                distances[slot + 1] = distances[slot]
        if slot <= last:
            indices[slot] = candidate
            distances[slot] = squared_distance
    return distances[last]


@dataclass(frozen=True, kw_only=True)
class GraphRequest:
    """A request for the k-nearest-neighbour graph, which may be approximate."""

    k: int
    min_recall: float
    seed: int
    negligible_cost: float  # in float32 multiply-adds; a cheaper exact search is always used
    force_nndescent: bool = False
    initial_graph: NeighborGraph | None = None  # an earlier result, of a lower recall


class NeighborIndex(ABC):
    """A search structure over a dataset, which it reorders so that neighbours are close in memory.

    Results hold indices into `self.dataset`, whose sample i is sample `order[i]` of the original.
    """

    name: str  # for `report_.search`
    recall = 1.0  # of the last graph, as measured
    recall_bound = 1.0  # the lower end of that measurement's confidence interval

    def __init__(self, dataset: Dataset, order: Array | None = None) -> None:
        self.order = np.arange(len(dataset), dtype=np.int32) if order is None else order
        self.dataset = dataset.take(self.order)

    @abstractmethod
    def _search(self, queries: Dataset, neighbors: NeighborList, /) -> None:
        """Fill `neighbors` with the exact nearest samples to each query."""

    def allocate_neighbors(self, queries: Dataset, k: int, skip_self: bool) -> NeighborList:
        k = min(k, len(self.dataset) - skip_self)
        return NeighborList(
            indices=np.empty((len(queries), k), np.int32),
            squared_distances=np.empty((len(queries), k)),
            input_indices=self.dataset.indices,
            excluded_index=queries.indices if skip_self else np.full(len(queries), -1, np.int32),
            min_separation=self.limit_separation(k) if skip_self else 0,
        )

    def limit_separation(self, k: int) -> int:
        """Return `min_separation`, lowered if it would leave a sample fewer than k candidates."""
        separation = self.dataset.min_separation
        max_excluded = len(self.dataset) - k
        if 2 * separation < max_excluded:
            return separation
        input_indices = np.sort(self.dataset.indices)
        spans = input_indices[max_excluded:] - input_indices[:k]
        return min(separation, int(spans.min(initial=2**30) - 1) // 2)

    def rebind_data(self, data: Any) -> None:
        """Read the samples from `data`, a copy of `self.dataset.data`, from now on."""
        self.dataset = replace(self.dataset, data=data, source=None)

    def query_nearest(self, queries: Dataset, k: int, skip_self: bool = False) -> NeighborGraph:
        """Return the k nearest samples to each query, or all samples if there are fewer.

        With `skip_self`, the queries are indexed samples, and none finds itself.
        """
        neighbors = self.allocate_neighbors(queries, k, skip_self)
        if neighbors.indices.size:
            self._search(queries, neighbors)
        return NeighborGraph.from_dense(neighbors.indices, neighbors.squared_distances)

    def build_graph(self, k: int) -> NeighborGraph:
        """Return the exact k nearest other samples to each indexed sample."""
        return self.query_nearest(self.dataset, k, skip_self=True)

    def build_approximate_graph(self, request: GraphRequest) -> NeighborGraph | None:
        """Return a graph of the requested recall, or None if the exact search is the better way.

        With a graph, this sets `name`, `recall` and `recall_bound`.
        """
        return None

    def rerank_candidates(self, samples: Array, candidates: Array, k: int) -> NeighborGraph:
        """Return the k nearest of `candidates[i]` to each of `samples`, by exact distance.

        A row of `candidates` has no repeats, but may hold the sample itself, and -1. A sample with
        fewer than k candidates gets an exact search.
        """
        is_valid = (candidates >= 0) & (candidates != samples[:, None])
        sources = np.repeat(np.arange(len(samples), dtype=np.int32), is_valid.sum(axis=1))
        targets = candidates[is_valid]
        squared_distances = self.dataset.compute_squared_distances(samples[sources], targets)
        graph = NeighborGraph.from_edges(len(samples), sources, targets, squared_distances)
        graph = graph.truncate_neighbors(k)
        return self.complete_neighborhoods(graph, samples, graph.degrees < k, k)

    def complete_neighborhoods(
        self, graph: NeighborGraph, samples: Array, is_incomplete: Array, k: int
    ) -> NeighborGraph:
        """Return the `graph` of `samples`, with exact neighbourhoods where `is_incomplete`."""
        incomplete = np.flatnonzero(is_incomplete)
        if not len(incomplete):
            return graph
        exact = self.query_nearest(self.dataset.take(samples[incomplete]), k, skip_self=True)
        return graph.replace_neighborhoods(incomplete, exact)
