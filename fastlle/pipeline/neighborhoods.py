"""The first stage of a fit: from the input to distinct samples and their neighbour graph."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fastlle.data import Dataset
from fastlle.errors import InputError
from fastlle.graph.neighbor_graph import NeighborGraph, invert_indices
from fastlle.graph.user_graph import parse_user_edges
from fastlle.kernels.elementwise import gather_indices
from fastlle.kernels.types import Array
from fastlle.neighbors.base import NeighborIndex
from fastlle.neighbors.registry import find_search_entry
from fastlle.neighbors.search import DEFAULT_MIN_RECALL, NeighborSearch
from fastlle.options import Options
from fastlle.repair.duplicates import find_first_duplicates
from fastlle.runtime import memory, progress
from fastlle.supervision.class_graph import build_class_graph
from fastlle.supervision.target import Target

# What a fit needs at its peak, measured on a refined Swiss roll. Eigensolvers check their own need.
_BYTES_PER_EDGE = 60.0
_BYTES_PER_SAMPLE = 550


@dataclass(frozen=True, kw_only=True)
class NeighborResult:
    landmark_indices: Array  # the input samples to embed directly: all, or the landmarks
    duplicate_of: Array  # for each of those, the first input sample that is identical to it
    dataset: Dataset  # the distinct ones, in the graph's order
    graph: NeighborGraph
    search: NeighborSearch
    algorithm: str
    recall: float = 1.0
    index: NeighborIndex | None = None
    target: Target | None = None  # `prepare_graph` applies it, where `graph` does not yet

    @cached_property
    def rounded_duplicates(self) -> Array:
        """The input samples that differ from their `duplicate_of`, though only by rounding."""
        duplicates = np.flatnonzero(self.duplicate_of != self.landmark_indices)
        if not len(duplicates):
            return duplicates
        copies = replace(self.dataset, indices=self.landmark_indices[duplicates])
        originals = replace(self.dataset, indices=self.duplicate_of[duplicates])
        return copies.indices[copies.compute_fingerprints() != originals.compute_fingerprints()]

    def improve_recall(self, index: NeighborIndex) -> NeighborResult:
        """Continue the search of `index`, which found this graph, to the default recall."""
        with progress.track_stage("neighbours"):
            graph = self.search.build_graph(index, fitted=True, initial_graph=self.graph)
        return replace(self, graph=graph, algorithm=index.name, recall=index.recall)

    def truncate_neighbors(self, k: int) -> NeighborResult:
        """What a search for fewer neighbours would have found."""
        return replace(
            self, graph=self.graph.truncate_neighbors(k), search=replace(self.search, k=k)
        )


def check_size(n_samples: int, n_distinct: int, n_features: int, options: Options) -> None:
    """Refuse a fit that the number of samples or features rules out."""
    d = options.n_components
    k = options.n_neighbors
    if d > n_features:
        raise InputError(
            f"n_components={d} exceeds the input's n_features={n_features}: the output dimension "
            "must be less than or equal to the input dimension. Lower n_components."
        )
    if n_distinct == 1 and n_samples > 1:
        raise InputError(
            f"All {n_samples:,} samples of X are identical, so there is nothing to embed."
        )
    available = f"n_samples={n_samples}"
    if n_distinct < n_samples:
        available = f"only {n_distinct:,} distinct samples among {n_samples:,}"
    if k != "auto" and k >= n_distinct:
        raise InputError(
            f"n_neighbors={k} must be less than the number of distinct samples, but there are "
            f"{available}. Lower n_neighbors, or use n_neighbors='auto'."
        )
    if n_distinct < (min_samples := max(d, options.min_neighbors) + 1):
        raise InputError(
            f"method={options.method!r} with n_components={d} needs at least {min_samples} "
            f"distinct samples, but there are {available}. Add samples, or lower n_components."
        )


def configure_search(dataset: Dataset, options: Options, seed: int) -> NeighborSearch:
    """The search that the options ask for, if the dataset allows it and its result would fit."""
    find_search_entry(type(dataset), dataset.n_features, options.neighbors_algorithm)
    k = options.get_neighbor_count(dataset.n_global)
    separation = dataset.min_separation
    if separation and 2 * separation + k >= np.ptp(dataset.indices) + 1:
        raise InputError(
            f"min_separation={separation} leaves some of the {len(dataset):,} samples fewer than "
            f"{k} candidates for neighbours. Lower it."
        )
    memory.require_memory(
        len(dataset) * (_BYTES_PER_EDGE * k + _BYTES_PER_SAMPLE),
        f"Embedding {len(dataset):,} samples with {k:,} neighbours each",
        "Use n_landmarks, or fewer neighbours.",
    )
    radius = options.radius and float(options.radius)
    return NeighborSearch(k, radius, options.neighbors_algorithm, seed)


def _adopt_user_graph(
    dataset: Dataset, duplicate_of: Array, user_graph: Any, options: Options, search: NeighborSearch
) -> NeighborResult:
    """Merge the duplicates in the user's graph, and search for samples with too few neighbours."""
    sources, targets = parse_user_edges(user_graph, len(dataset))
    is_allowed = abs(sources - targets) > dataset.min_separation
    sources = sources[is_allowed]
    targets = targets[is_allowed]
    typical_degree = int(np.median(np.bincount(sources, minlength=len(dataset))))

    distinct_indices = np.flatnonzero(duplicate_of == dataset.indices)
    distinct = dataset.take(distinct_indices)
    merged_indices = invert_indices(distinct_indices, len(dataset))[duplicate_of]
    is_loop = merged_indices[sources] == merged_indices[targets]
    sources = merged_indices[sources[~is_loop]]
    targets = merged_indices[targets[~is_loop]]
    squared_distances = distinct.compute_squared_distances(sources, targets)
    graph = NeighborGraph.from_edges(len(distinct), sources, targets, squared_distances)
    if options.n_neighbors != "auto":
        graph = graph.truncate_neighbors(options.n_neighbors)
        typical_degree = min(typical_degree, options.n_neighbors)

    k = min(max(typical_degree, options.min_neighbors), len(distinct) - 1)
    min_degree = min(k, max(options.min_neighbors, options.n_components + 1))
    search = replace(search, k=k, min_degree=min_degree)
    if len(incomplete := np.flatnonzero(graph.degrees < min_degree)):
        neighborhoods = search.query_subset(distinct, incomplete, np.arange(len(distinct)))
        graph = graph.replace_neighborhoods(incomplete, neighborhoods)
    return NeighborResult(
        landmark_indices=dataset.indices,
        duplicate_of=duplicate_of,
        dataset=distinct,
        graph=graph,
        search=search,
        algorithm="given",
    )


def find_duplicates(dataset: Dataset, target: Target | None) -> Array:
    """Return, for each sample, the input index of the first with equal features and label."""
    first = find_first_duplicates(dataset)
    if target is not None:
        keys = (target.codes[dataset.indices] + 1) * len(dataset) + first
        _, starts, groups = np.unique(keys, return_index=True, return_inverse=True)
        first = starts[groups]
    return gather_indices(dataset.indices, first)


def find_neighborhoods(
    dataset: Dataset,
    options: Options,
    user_graph: Any = None,
    target: Target | None = None,
    min_recall: float = DEFAULT_MIN_RECALL,
) -> NeighborResult:
    """Merge duplicates and search, or take `user_graph`."""
    if options.target_weight and target is None:
        raise InputError(
            f"target_weight={options.target_weight} requires y to be passed, but the target y is "
            "None. Pass y to a fit, or use target_weight=0; sweep and diagnose take no labels."
        )
    for name in ("radius", "n_landmarks"):
        if user_graph is not None and getattr(options, name) is not None:
            raise InputError(f"{name} and neighbors= each choose the neighbours. Pass only one.")
    seed = options.get_seed()
    is_fitted = options.resolve_coordinates().coordinates != "lowest"
    if options.n_landmarks is not None and options.n_landmarks < len(dataset):
        landmarks = np.random.default_rng(seed).choice(
            len(dataset), options.n_landmarks, replace=False
        )
        dataset = dataset.take(np.sort(landmarks))
    with progress.track_stage("input"):
        duplicate_of = dataset.indices
        if options.repair:
            duplicate_of = find_duplicates(dataset, target)
        is_distinct = duplicate_of == dataset.indices
        has_duplicates = dataset.comm.count_global(not is_distinct.all())
        distinct = dataset.take(np.flatnonzero(is_distinct)) if has_duplicates else dataset
        if is_fitted and user_graph is None:
            # An optimization magnifies rounding, so the order of the samples must not reach it.
            distinct = distinct.sort_by_hash()
    check_size(dataset.n_global, distinct.n_global, dataset.n_features, options)
    with progress.track_stage("neighbours"):
        search = configure_search(distinct, options, seed)
        if user_graph is not None:
            result = _adopt_user_graph(dataset, duplicate_of, user_graph, options, search)
            return replace(result, target=target)
        if target and (
            by_class := build_class_graph(distinct, search, target, options, is_fitted, min_recall)
        ):
            return NeighborResult(
                landmark_indices=dataset.indices,
                duplicate_of=duplicate_of,
                search=search,
                target=target,
                **by_class._asdict(),
            )
        index = search.build_index(distinct)
        graph = search.build_graph(index, is_fitted, min_recall)
    return NeighborResult(
        landmark_indices=dataset.indices,
        duplicate_of=duplicate_of,
        dataset=index.dataset,
        graph=graph,
        search=search,
        algorithm=index.name,
        recall=index.recall,
        index=index,
        target=target,
    )
