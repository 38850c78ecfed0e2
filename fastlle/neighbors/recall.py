"""Measure the recall of an approximate graph on a random sample of exact neighbourhoods."""

from typing import NamedTuple

import numpy as np

from fastlle.graph.neighbor_graph import NeighborGraph
from fastlle.kernels.types import Array
from fastlle.neighbors.base import GraphRequest, NeighborIndex

# The sample count is this over sqrt(1 - min_recall): 1,000 for 0.99, and 316 for 0.9. An exact
# query costs as much as hundreds of approximate ones, and a lower target needs less precision.
_SAMPLE_COUNT_FACTOR = 100
_N_STANDARD_ERRORS = 2  # for a one-sided confidence of 97.7%


class RecallEstimate(NamedTuple):
    mean: float
    lower_bound: float

    def write_to(self, index: NeighborIndex, search_name: str) -> None:
        index.name = search_name
        index.recall = self.mean
        index.recall_bound = self.lower_bound


class ExactNeighborSample:
    """The exact neighbours of some randomly drawn indexed samples."""

    def __init__(self, index: NeighborIndex, request: GraphRequest, attempt: int = 0) -> None:
        n_samples = len(index.dataset)
        size = min(n_samples, round(_SAMPLE_COUNT_FACTOR / np.sqrt(1 - request.min_recall)))
        rng = np.random.default_rng([request.seed, attempt])
        self.samples = np.sort(rng.choice(n_samples, size, replace=False)).astype(np.int32)
        queries = index.dataset.take(self.samples)
        self.graph = index.query_nearest(queries, request.k, skip_self=True)

    @property
    def squared_k_distances(self) -> Array:
        return self.graph.squared_distances[self.graph.indptr[1:] - 1]

    def estimate_recall(self, graph: NeighborGraph) -> RecallEstimate:
        """`graph` has the neighbourhoods of `samples`. Any tie with the k-th neighbour is a hit."""
        distances = graph.squared_distances.reshape(len(self.samples), -1)
        recalls = (distances <= self.squared_k_distances[:, None] * (1 + 1e-9)).mean(axis=1)
        standard_error = recalls.std() / np.sqrt(len(recalls))
        mean = float(recalls.mean())
        return RecallEstimate(mean, mean - _N_STANDARD_ERRORS * float(standard_error))
