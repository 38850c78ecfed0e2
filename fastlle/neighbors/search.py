"""The rule that defines a neighbourhood, and the queries that apply it to an index."""

from dataclasses import dataclass, field
from pkgutil import resolve_name

import numpy as np

from fastlle.data import Dataset
from fastlle.graph.neighbor_graph import NeighborGraph
from fastlle.kernels.selection import sample_evenly
from fastlle.kernels.types import Array
from fastlle.neighbors.base import GraphRequest, NeighborIndex
from fastlle.neighbors.masked_index import MaskedIndex, can_mask_samples
from fastlle.neighbors.registry import find_search_entry
from fastlle.runtime import memory

DEFAULT_MIN_RECALL = 0.99
# In float32 multiply-adds, of which one core does 4e10 to 8e10 a second. A cheaper exact search is
# always used, so that results agree with scikit-learn's wherever that can be run.
_NEGLIGIBLE_COST = 6e11
_FITTED_COST_FRACTION = 0.2  # of that cost; fitted coordinates have no such result to agree with
# A radius query is a k-nearest query. Its first k covers most queries, by the degrees of a few
# trial queries, and is multiplied for those whose k-th neighbour is still inside the radius.
_N_TRIAL_QUERIES = 64
_DEGREE_QUANTILE = 0.8
_DEGREE_MARGIN = 1.1
_K_GROWTH = 3
# The peak memory of a fit, for each edge and for each entry of the largest local Gram matrix.
_BYTES_PER_EDGE = 160.0
_BYTES_PER_GRAM_ENTRY = 32.0


@dataclass(frozen=True)
class NeighborSearch:
    """A neighbourhood is the k nearest samples and, if `radius` is set, all others within it."""

    k: int
    radius: float | None = None
    algorithm: str = "auto"
    seed: int = 0
    min_degree: int | None = None  # a sample of a user's graph is searched only below this degree
    # An existing index, which `query_subset` reuses for large subsets of its dataset.
    index: NeighborIndex | None = field(default=None, compare=False, repr=False)

    def build_index(self, dataset: Dataset) -> NeighborIndex:
        """Build the index that the registry lists for `dataset` and `algorithm`."""
        entry = find_search_entry(type(dataset), dataset.n_features, self.algorithm)
        factory = resolve_name(entry.factory)
        return factory(dataset, self) if entry.takes_search else factory(dataset)

    def build_graph(
        self,
        index: NeighborIndex,
        fitted: bool = False,
        min_recall: float = DEFAULT_MIN_RECALL,
        initial_graph: NeighborGraph | None = None,
    ) -> NeighborGraph:
        """Return the neighbourhoods of the indexed samples; set `index.name` and `index.recall`.

        For `fitted` coordinates, the search becomes approximate at a smaller size. An
        `initial_graph`, the previous result for this index, is improved until it has `min_recall`.
        """
        if initial_graph is not None and index.recall_bound >= min_recall:
            return initial_graph
        if self.radius is not None:
            return self.query_neighborhoods(index, index.dataset, skip_self=True)
        if self.algorithm in ("auto", "nndescent"):
            request = GraphRequest(
                k=min(self.k, len(index.dataset) - 1),
                min_recall=min_recall,
                seed=self.seed,
                negligible_cost=_NEGLIGIBLE_COST * (_FITTED_COST_FRACTION if fitted else 1),
                force_nndescent=self.algorithm == "nndescent",
                initial_graph=initial_graph,
            )
            if (graph := index.build_approximate_graph(request)) is not None:
                return graph
        index.name = type(index).name
        index.recall = index.recall_bound = 1.0
        return index.build_graph(self.k)

    def query_neighborhoods(
        self, index: NeighborIndex, queries: Dataset, skip_self: bool = False
    ) -> NeighborGraph:
        """Return the exact neighbourhoods of `queries`."""
        if self.radius is None or not len(queries):
            return index.query_nearest(queries, self.k, skip_self)
        trial_queries = queries.take(sample_evenly(len(queries), _N_TRIAL_QUERIES))
        trial_graph = self._query_radius(index, trial_queries, 2 * self.k, skip_self, len(queries))
        initial_k = int(np.quantile(trial_graph.degrees, _DEGREE_QUANTILE) * _DEGREE_MARGIN) + 1
        return self._query_radius(index, queries, initial_k, skip_self, len(queries))

    def _query_radius(
        self, index: NeighborIndex, queries: Dataset, k: int, skip_self: bool, n_represented: int
    ) -> NeighborGraph:
        """Query k neighbours, and recursively more where all k are inside the radius.

        The memory check takes `queries` for a subsample of `n_represented` queries.
        """
        assert self.radius is not None
        nearest = index.query_nearest(queries, k, skip_self)
        distances = queries.to_input_distances(nearest.squared_distances)
        is_inside = distances.reshape(len(queries), -1) <= self.radius
        has_more_samples = k < len(index.dataset) - skip_self
        incomplete = np.flatnonzero(is_inside[:, -1] & has_more_samples)
        is_inside[:, : self.k] = True
        graph = nearest.filter_edges(is_inside.ravel())
        if not len(incomplete):
            return graph
        n_incomplete = n_represented * len(incomplete) // len(queries)
        memory.require_memory(
            _BYTES_PER_EDGE * n_incomplete * k + _BYTES_PER_GRAM_ENTRY * k * k,
            f"radius={self.radius:g}, with over {k:,} neighbours for about {n_incomplete:,} "
            "samples,",
            "Choose a smaller radius.",
        )
        completed = self._query_radius(
            index, queries.take(incomplete), _K_GROWTH * k, skip_self, n_incomplete
        )
        return graph.replace_neighborhoods(incomplete, completed)

    def query_subset(self, dataset: Dataset, queries: Array, subset: Array) -> NeighborGraph:
        """Return the neighbourhoods within `subset` of `queries`, which are some of its samples.

        Both index the local samples of `dataset`. The result holds global indices.
        """
        index = self.index
        if (
            index
            and index.dataset is dataset
            and not dataset.min_separation  # `limit_separation` would count the masked samples
            and can_mask_samples(index, len(dataset) - len(subset))
        ):
            is_masked = np.ones(len(dataset), bool)
            is_masked[subset] = False
            index = MaskedIndex(index, np.flatnonzero(is_masked))
            return self.query_neighborhoods(index, dataset.take(queries), skip_self=True)
        index = self.build_index(dataset.take(subset))
        graph = self.query_neighborhoods(index, dataset.take(queries), skip_self=True)
        global_indices = subset[index.order] + dataset.comm.exscan(len(dataset))
        return graph.relabel_targets(global_indices, dataset.comm)
