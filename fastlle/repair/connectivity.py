"""The repair loop, which leaves one closed class in each component, and no tiny component.

Samples that would distort the eigenvectors are excluded, and interpolated after the solve. A graph
without defects is returned unchanged.
"""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastlle.alignment.registry import METHODS
from fastlle.data import Dataset
from fastlle.graph.components import GraphClasses, count_labels, find_classes, find_crossing_edges
from fastlle.graph.neighbor_graph import EdgeList, NeighborGraph, concatenate_ranges
from fastlle.kernels.types import Array
from fastlle.neighbors.search import NeighborSearch
from fastlle.options import MAX_PLOT_DIMENSION, Options
from fastlle.repair import thresholds
from fastlle.repair.gaps import GapFinder, sum_log_distance_ratios
from fastlle.repair.near_duplicates import find_coincident_samples, find_near_duplicates
from fastlle.repair.outliers import compute_squared_k_distances, find_outliers
from fastlle.report import get_status_code
from fastlle.runtime.communicator import Communicator


class _Surroundings(NamedTuple):
    """What lies outside the small closed classes."""

    squared_distances: Array  # for each class, the mean to its surroundings; 0 if it is not small
    exit_edges: EdgeList  # from each sample of a small class to the nearest sample outside it


def _compute_group_max(labels: Array, values: Array, n_labels: int, comm: Communicator) -> Array:
    maxima = np.zeros(n_labels)
    np.maximum.at(maxima, labels, values)
    return comm.allreduce_max(maxima)


def _compute_group_mean(labels: Array, values: Array, n_labels: int, comm: Communicator) -> Array:
    sums = np.bincount(labels, values, n_labels).astype(float)  # empty `values` give integers
    return comm.allreduce_sum(sums) / np.maximum(count_labels(labels, n_labels, comm), 1)


class GraphRepair:
    """The state of one repair. An excluded sample keeps its index, and loses all its edges.

    After `run`, `status` has each sample's status code, and `counts` has the report's counters.
    Each repair step returns whether it changed the graph, and the same value on every rank.
    """

    def __init__(
        self, dataset: Dataset, graph: NeighborGraph, search: NeighborSearch, options: Options
    ) -> None:
        method = METHODS[options.method]
        d = int(options.n_components)
        self._dataset = dataset
        self._comm = dataset.comm
        self._n_samples = dataset.n_global
        self._search = search
        # Symmetrized only for the result, since reverse edges would hide outliers.
        self._input_graph = graph
        self._symmetric = options.symmetric
        self._merges_coincident_samples = method.merges_coincident_samples
        # To match scikit-learn's result, exclude only the samples that would ruin it.
        is_plain_lle = options.coordinates == "lowest" or d > MAX_PLOT_DIMENSION
        self._conservative = is_plain_lle and method.uses_weights

        self._min_solved = max(search.k, d) + 2
        self._min_solvable_size = d + 2  # a constant, d eigenvectors and one to spare
        useful_size = min(
            max(thresholds.SMALL_CLASS_PATCHES * (search.k + 1), thresholds.SMALL_CLASS_SIZE),
            int(thresholds.MAX_COMPACT_FRACTION * self._n_samples),
        )
        self._min_useful_size = max(useful_size, self._min_solvable_size)
        max_small_size = int(thresholds.MAX_SMALL_CLASS_FRACTION * self._n_samples)
        self._reset_state(max(min(self._min_useful_size, max_small_size), self._min_solvable_size))

    def _reset_state(self, min_class_size: int) -> None:
        """Start from the input graph. A closed class below `min_class_size` counts as small."""
        n_local = len(self._dataset)
        self.status = np.zeros(n_local, np.int8)
        self.counts: Counter[str] = Counter()
        self._graph = self._input_graph
        self._is_solved = np.ones(n_local, bool)
        self._n_solved = self._n_samples
        self._merged_counts = np.zeros(n_local, np.int32)  # the other samples that each represents
        self._min_class_size = min_class_size
        self._outlier_rounds_left = thresholds.MAX_OUTLIER_ROUNDS
        self._merge_rounds_left = thresholds.MAX_MERGE_ROUNDS
        self._has_too_few_representatives = False

    def run(self) -> tuple[NeighborGraph, GraphClasses]:
        """Return the repaired graph and its classes."""
        graph, classes = self._repair_until_stable()
        if self._min_class_size > self._min_solvable_size and self._has_contracted_too_much():
            self._reset_state(self._min_solvable_size)
            graph, classes = self._repair_until_stable()
        if classes.n_components > 1:
            bridges = GapFinder(self._dataset, classes, self._search).find_bridges(self._graph)
            if self._add_edges(bridges, bridges.reverse()):
                # A bridge is long by design, and must not get its endpoints excluded.
                self._outlier_rounds_left = 0
                self._merge_rounds_left = 0
                return self._repair_until_stable()
        return graph, classes

    def _has_contracted_too_much(self) -> bool:
        """Whether the small classes are the data's structure, and so must each be embedded."""
        excluded = 1 + self._merged_counts[~self._is_solved]
        n_lost = self._comm.count_global(excluded[excluded > self._search.k].sum())
        max_lost = thresholds.MAX_CONTRACTED_FRACTION * self._n_samples
        return self._has_too_few_representatives or n_lost > max_lost

    def _repair_until_stable(self) -> tuple[NeighborGraph, GraphClasses]:
        """Apply the first repair that changes the graph, and repeat until none does."""
        while True:
            if self._merge_rounds_left and self._merge_near_duplicates(not self._conservative):
                self._merge_rounds_left -= 1
                continue
            graph = self._graph.symmetrize_edges() if self._symmetric else self._graph
            classes = find_classes(graph, self._comm)
            sizes = count_labels(classes.closed, classes.n_closed, self._comm)
            if len(sizes) == 1 and sizes[0] >= min(self._min_class_size, self._n_solved / 2):
                if self._exclude_outliers():
                    continue
                return graph, classes

            if self._merge_rounds_left and self._merge_near_duplicates(include_clusters=True):
                self._merge_rounds_left -= 1
                continue
            surroundings = self._find_surroundings(classes, sizes)
            # Before outliers: next to a compact class, every sample looks like an outlier.
            if self._merge_rounds_left and self._contract_compact_classes(
                classes, sizes, surroundings
            ):
                self._merge_rounds_left -= 1
                continue
            if self._exclude_outliers():
                continue
            if len(sizes) == 1 or not self._open_closed_classes(classes, surroundings):
                return graph, classes

    def _to_global_indices(self, samples: Array) -> Array:
        return samples + self._comm.exscan(len(self._dataset))

    def _exclude_samples(self, mask: Array, reason: str) -> bool:
        """Exclude the samples in `mask`, and search again for those that lose a neighbor."""
        comm = self._comm
        mask = mask & self._is_solved
        n_excluded = comm.count_global(np.count_nonzero(mask))
        if not n_excluded or self._n_solved - n_excluded < self._min_solved:
            return False
        self.counts[reason] += n_excluded
        self.status[mask] = get_status_code(reason)
        self._n_solved -= n_excluded
        self._is_solved &= ~mask

        crossing = find_crossing_edges(self._graph, mask.astype(np.int32), comm)
        excluded = np.flatnonzero(mask)
        starts = self._graph.indptr[excluded]
        is_kept = np.ones(len(self._graph.indices), bool)
        is_kept[crossing.edge_indices] = False
        is_kept[concatenate_ranges(starts, self._graph.get_degrees(excluded))] = False
        graph = self._graph.filter_edges(is_kept)
        sources = np.unique(crossing.sources[crossing.target_labels == 1])
        deficient = sources[graph.get_degrees(sources) < (self._search.min_degree or np.inf)]
        if comm.count_global(len(deficient)):
            solved = np.flatnonzero(self._is_solved)
            neighborhoods = self._search.query_subset(self._dataset, deficient, solved)
            graph = graph.replace_neighborhoods(deficient, neighborhoods)
        self._graph = graph
        return True

    def _exclude_outliers(self) -> bool:
        if not self._outlier_rounds_left:
            return False
        is_outlier = find_outliers(self._graph, self._comm, self._conservative)
        has_changed = self._exclude_samples(is_outlier, "outliers")
        self._outlier_rounds_left -= has_changed
        return has_changed

    def _choose_representatives(self, samples: Array, labels: Array) -> Array:
        """Return, for each of `samples`, the global index of the most central one with its label.

        That is the one with the smallest k-distance, which does not depend on the sample order.
        """
        input_indices = self._dataset.get_input_indices()[samples]
        squared_k_distances = compute_squared_k_distances(self._graph)[samples]
        return self._comm.find_group_leaders(
            len(self._dataset), samples, labels, input_indices, squared_k_distances
        )

    def _merge_samples(self, samples: Array, representatives: Array, reason: str) -> bool:
        """Exclude each of `samples` that is not its own representative."""
        is_merged = self._to_global_indices(samples) != representatives
        merged = samples[is_merged]
        mask = np.zeros(len(self._dataset), bool)
        mask[merged] = True
        if not self._exclude_samples(mask, reason):
            return False
        receivers, multiplicities = self._comm.send_to_owners(
            len(self._dataset), representatives[is_merged], 1 + self._merged_counts[merged]
        )
        np.add.at(self._merged_counts, receivers, multiplicities)
        self._merged_counts[merged] = 0
        return True

    def _merge_near_duplicates(self, include_clusters: bool) -> bool:
        labels = find_near_duplicates(self._graph, self._comm, include_clusters)
        if labels is None and self._merges_coincident_samples:
            labels = find_coincident_samples(self._graph, self._comm)
        if labels is None:
            return False
        samples = np.flatnonzero(self._is_solved)
        representatives = self._choose_representatives(samples, labels[samples])
        return self._merge_samples(samples, representatives, "near_duplicates")

    def _find_surroundings(self, classes: GraphClasses, sizes: Array) -> _Surroundings:
        """Search from each sample of a small class for its k / 2 nearest outside that class."""
        is_small = sizes < self._min_class_size
        samples = np.flatnonzero(np.append(is_small, False)[classes.closed])  # -1 selects False
        if not is_small.any():
            return _Surroundings(np.zeros(len(sizes)), EdgeList.create_empty())
        labels = classes.closed[samples]
        n_outside = (self._search.k + 1) // 2
        search = replace(self._search, k=int(sizes[is_small].max()) - 1 + n_outside, radius=None)
        graph = search.query_subset(self._dataset, samples, np.flatnonzero(self._is_solved))
        target_labels = self._comm.gather_values(classes.closed, graph.indices)
        is_outside = target_labels != labels[graph.get_sources()]
        graph = graph.filter_edges(is_outside).truncate_neighbors(n_outside)
        nearest = graph.indptr[:-1]
        farthest = graph.indptr[1:] - 1
        return _Surroundings(
            squared_distances=_compute_group_mean(
                labels, graph.squared_distances[farthest], len(sizes), self._comm
            ),
            exit_edges=EdgeList(
                sources=self._to_global_indices(samples),
                targets=graph.indices[nearest],
                squared_distances=graph.squared_distances[nearest],
            ),
        )

    def _flag_curve_segments(self, classes: GraphClasses, sizes: Array) -> Array:
        """Return whether each class is small and one-dimensional."""
        samples = np.flatnonzero(np.append(sizes < self._min_class_size, False)[classes.closed])
        graph = self._graph.take(samples)
        inverse_dimensions = sum_log_distance_ratios(graph) / np.maximum(graph.degrees - 1, 1)
        means = _compute_group_mean(
            classes.closed[samples], inverse_dimensions, len(sizes), self._comm
        )
        return means > 1 / thresholds.MAX_CURVE_DIMENSION

    def _compute_compact_limits(
        self, classes: GraphClasses, sizes: Array, surroundings: _Surroundings
    ) -> Array:
        """Return the squared radius below which each class is compact; 0 if it never is."""
        incoming = find_crossing_edges(self._graph, classes.closed, self._comm)
        incoming_lengths = self._graph.squared_distances[incoming.edge_indices]
        mean_incoming_lengths = _compute_group_mean(
            incoming.target_labels, incoming_lengths, len(sizes), self._comm
        )
        component_sizes = count_labels(classes.component, classes.n_components, self._comm)
        max_sizes = thresholds.MAX_COMPACT_FRACTION * component_sizes[classes.closed_component]
        # Two sampling gaps can isolate a segment of a curve, and contracting it would join them.
        small_ratios = np.where(
            self._flag_curve_segments(classes, sizes),
            thresholds.STRICT_COMPACT_RATIO,
            thresholds.COMPACT_RATIO,
        )
        return np.where(
            (sizes >= self._min_class_size) & (sizes < max_sizes),
            thresholds.STRICT_COMPACT_RATIO**2 * mean_incoming_lengths,
            small_ratios**2 * surroundings.squared_distances,
        )

    def _contract_compact_classes(
        self, classes: GraphClasses, sizes: Array, surroundings: _Surroundings
    ) -> bool:
        """Keep one sample of each class whose radius is small against its surroundings."""
        limits = self._compute_compact_limits(classes, sizes, surroundings)
        samples = np.flatnonzero(np.append(limits, 0)[classes.closed] > 0)
        labels = classes.closed[samples]
        centers = self._choose_representatives(samples, labels)
        squared_distances = self._dataset.compute_squared_distances(samples, centers)
        is_compact = _compute_group_max(labels, squared_distances, len(sizes), self._comm) < limits
        n_merged = (sizes[is_compact] - 1).sum()
        if n_merged and self._n_solved - n_merged < self._min_useful_size:
            self._has_too_few_representatives = True
        mask = is_compact[labels]
        return self._merge_samples(samples[mask], centers[mask], "tight_groups")

    def _open_closed_classes(self, classes: GraphClasses, surroundings: _Surroundings) -> bool:
        """Connect small classes to their surroundings, and classes in one component to each other.

        For the latter, each edge that enters such a class gets its reverse.
        """
        incoming = find_crossing_edges(self._graph, classes.closed, self._comm)
        shares_component = np.bincount(classes.closed_component)[classes.closed_component] > 1
        mask = shares_component[incoming.target_labels]
        incoming_edges = EdgeList(
            sources=self._to_global_indices(incoming.sources[mask]),
            targets=self._graph.indices[incoming.edge_indices[mask]],
            squared_distances=self._graph.squared_distances[incoming.edge_indices[mask]],
        )
        exit_edges = surroundings.exit_edges
        return self._add_edges(exit_edges, exit_edges.reverse(), incoming_edges.reverse())

    def _add_edges(self, *edge_lists: EdgeList) -> bool:
        columns = [np.concatenate(column) for column in zip(*edge_lists, strict=True)]
        sources, targets, squared_distances = self._comm.send_to_owners(len(self._graph), *columns)
        if not self._comm.count_global(len(sources)):
            return False
        n_edges = len(self._graph.indices)
        self._graph = self._graph.add_edges(sources, targets, squared_distances)
        self.counts["added_edges"] += self._comm.count_global(len(self._graph.indices) - n_edges)
        return True
