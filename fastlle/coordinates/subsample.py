"""A random subsample with held-out validation samples, on which layouts are fitted and scored."""

from functools import cached_property

import numpy as np

from fastlle.coordinates.ranks import N_TRUE_NEIGHBORS, count_closer_samples
from fastlle.data import Dataset, DenseDataset
from fastlle.graph.neighbor_graph import NeighborGraph
from fastlle.kernels.types import Array
from fastlle.neighbors.base import NeighborIndex
from fastlle.neighbors.search import NeighborSearch

MIN_SAMPLES = 32  # fewer leave too few validation samples
_TRAINING_PER_VALIDATION_SAMPLE = 8
_MIN_VISIBLE_RANK = 30  # with the nearest 1%, what a reader of a plot takes for a neighbourhood
_NEARBY_RANK_FACTOR = 3  # noise and mild stretching move a true neighbour this far down the ranks


class Subsample:
    """`indices` are global: `n_training` training samples, and then the validation samples.

    Neighbours in a subsample are farther apart than the noise, however dense the data is.
    """

    def __init__(self, dataset: Dataset, sample_hashes: Array, max_training_size: int) -> None:
        """Draw the samples with the least hashes, so that their order does not matter."""
        n_samples = dataset.n_global
        n_validation = min(max_training_size, n_samples) // _TRAINING_PER_VALIDATION_SAMPLE
        self.n_training = n_training = min(max_training_size, n_samples - n_validation)
        self.indices = dataset.comm.find_smallest(sample_hashes, n_training + n_validation)
        self._comm = dataset.comm
        self._dataset = dataset.gather_samples(self.indices)
        self.training = self._dataset.take(np.arange(n_training))
        # Among few samples, both ranks shrink so that they remain local.
        self._k = min(N_TRUE_NEIGHBORS, 1 + n_training // 12)
        self._visible_rank = min(
            max(_MIN_VISIBLE_RANK, n_training // 100), max(n_training // 6, 2 * self._k)
        )

    def select_rows(self, Y: Array) -> Array:
        """The subsample's rows of a layout of all samples, on every rank."""
        return self._comm.gather_values(Y, self.indices)

    @cached_property
    def _index(self) -> NeighborIndex:
        return NeighborSearch(N_TRUE_NEIGHBORS).build_index(self.training)

    def _find_neighbors(self, queries: Array, k: int) -> NeighborGraph:
        graph = self._index.query_nearest(self._dataset.take(queries), k, skip_self=True)
        return graph.relabel_targets(self._index.order)

    @cached_property
    def graph(self) -> NeighborGraph:
        """The nearest training samples to each training sample."""
        return self._find_neighbors(np.arange(self.n_training), self._k)

    @cached_property
    def _nearby_samples(self) -> Array:
        """The training samples that are near each validation sample in the input, nearest first."""
        queries = np.arange(self.n_training, len(self.indices))
        k = min(_NEARBY_RANK_FACTOR * self._visible_rank, self.n_training // 3)
        return self._find_neighbors(queries, k).indices.reshape(len(queries), -1)

    def compute_neighbor_recall(self, Y: Array) -> float:
        """The fraction of true neighbours that are visible in Y; tears lower it."""
        training, validation = np.split(Y, [self.n_training])
        neighbors = Y[self._nearby_samples[:, : self._k]]
        ranks = count_closer_samples(validation, neighbors, training)
        return float((ranks < self._visible_rank).mean())

    def _find_layout_neighbors(self, Y: Array) -> Array:
        """The training samples that are nearest to each validation sample in Y, nearest first."""
        training, validation = np.split(Y, [self.n_training])
        index = NeighborSearch(self._k).build_index(DenseDataset.from_input(training))
        graph = index.query_nearest(index.dataset.prepare_queries(validation), self._k)
        return index.order[graph.indices].reshape(-1, self._k)

    def compute_max_contraction(self, Y: Array) -> float:
        """The largest ratio of a neighborhood's radius in the input to its radius in Y."""
        neighbors = self._find_layout_neighbors(Y)
        queries = np.arange(self.n_training, len(Y))
        squared_radii = ((Y[neighbors[:, -1]] - Y[queries]) ** 2).sum(axis=1) + 1e-300
        squared_distances = self._dataset.compute_squared_distances(
            queries.repeat(self._k), neighbors.ravel()
        )
        return float((squared_distances.reshape(-1, self._k).T / squared_radii).max() ** 0.5)

    def compute_neighbor_precision(self, Y: Array) -> float:
        """The fraction of neighbours in Y that are nearby in the input; folds lower it."""
        neighbors = self._find_layout_neighbors(Y)[:, :, None]
        return float((neighbors == self._nearby_samples[:, None]).any(axis=2).mean())

    def compute_score(self, Y: Array) -> float:
        return (self.compute_neighbor_recall(Y) + self.compute_neighbor_precision(Y)) / 2
