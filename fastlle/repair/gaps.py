"""Detection of gaps that random sampling leaves in a curve or a thin region.

Let g be the distance from component A to component B. The *boundary layer* is the n samples of A
within 2g of B. If A continues across the gap, the layer and the gap have equal volumes, so all n
samples fall in the layer with probability 2 ** -n, at any density and in any dimension. The gap is
bridged unless that is implausible among N samples. Parts that face each other along their length,
or that are far apart, have a large n.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import gammaincinv

from fastlle.data import Dataset
from fastlle.graph.components import GraphClasses, count_labels
from fastlle.graph.neighbor_graph import EdgeList, NeighborGraph, counts_to_offsets
from fastlle.kernels.types import Array
from fastlle.neighbors.search import NeighborSearch
from fastlle.repair import thresholds
from fastlle.repair.outliers import compute_squared_k_distances
from fastlle.runtime.communicator import Communicator


class _Contacts(NamedTuple):
    """Ordered pairs of components that come close to each other; the same on every rank."""

    endpoints: Array  # the global index of a sample of the source component, next to the gap
    source_components: Array
    target_components: Array


def sum_log_distance_ratios(graph: NeighborGraph) -> Array:
    """Return the sum of log(d_k / d_j) over each sample's neighbors j, of which it must have some.

    In dimension D, D times this sum has the distribution Gamma(k - 1) (Levina and Bickel 2004).
    """
    log_lengths = np.log(graph.squared_distances + 1e-300) / 2
    log_ratios = np.repeat(log_lengths[graph.indptr[1:] - 1], graph.degrees) - log_lengths
    return np.add.reduceat(log_ratios, graph.indptr[:-1])


def _find_endpoints(graph: NeighborGraph, comm: Communicator) -> Array:
    """Return the samples that could end a thin region, so that no others need a second search.

    An endpoint has all its neighbors on one side, so none of them has a larger k-distance. And its
    distances do not rule out dimension 1.
    """
    squared_k_distances = compute_squared_k_distances(graph)
    neighbor_values = comm.gather_values(squared_k_distances, graph.indices)
    samples = np.flatnonzero(graph.degrees)
    is_maximum = squared_k_distances[samples] >= np.maximum.reduceat(
        neighbor_values, graph.indptr[samples]
    )
    samples = samples[is_maximum]
    graph = graph.take(samples)
    sums = sum_log_distance_ratios(graph)
    limits = gammaincinv(np.arange(graph.max_degree), thresholds.GAP_SIGNIFICANCE)
    return samples[~(sums < limits[graph.degrees - 1])]  # the limit for one neighbor is NaN


class GapFinder:
    """Finds the edges that bridge sampling gaps, in time linear in the number of components."""

    def __init__(self, dataset: Dataset, classes: GraphClasses, search: NeighborSearch) -> None:
        self._dataset = dataset
        self._comm = dataset.comm
        self._search = replace(search, radius=None)
        self._labels = classes.component
        self._sizes = count_labels(classes.component, classes.n_components, dataset.comm)
        # The largest n with N * 2 ** -n >= GAP_SIGNIFICANCE.
        self._max_layer_size = int(np.log2(self._sizes.sum() / thresholds.GAP_SIGNIFICANCE))

    def find_bridges(self, graph: NeighborGraph) -> EdgeList:
        """Return this rank's part of the k shortest edges across each sampling gap of `graph`."""
        comm = self._comm
        k = self._search.k
        if k >= self._max_layer_size:  # a layer holds at least one whole neighborhood
            return EdgeList.create_empty()
        endpoints = _find_endpoints(graph.truncate_neighbors(k), comm)
        if not comm.count_global(len(endpoints)):
            return EdgeList.create_empty()
        contacts = self._find_contacts(endpoints)
        n_contacts = len(contacts.endpoints)
        if not n_contacts:
            return EdgeList.create_empty()

        samples, contact_indices = self._find_nearby_samples(contacts)
        target_components = contacts.target_components[contact_indices]
        crossing = self._query_components(samples, target_components, (k + 1) // 2)
        squared_depths = crossing.squared_distances[crossing.indptr[:-1]]
        squared_gaps = _select_group_kth(contact_indices, squared_depths, 0, comm)
        is_in_layer = squared_depths <= 4 * squared_gaps[contact_indices]
        layer_sizes = count_labels(contact_indices[is_in_layer], n_contacts, comm)
        # A component must extend well beyond its layer, or its size caps n. And if n <= k, it was
        # not the gap that kept the graph from having these edges: the user's graph omits them.
        max_sizes = np.minimum(self._sizes[contacts.source_components] // 2, self._max_layer_size)
        is_sampling_gap = (k < layer_sizes) & (layer_sizes <= max_sizes)

        edge_contacts = np.repeat(contact_indices, crossing.degrees)
        max_lengths = _select_group_kth(edge_contacts, crossing.squared_distances, k - 1, comm)
        is_short = crossing.squared_distances <= max_lengths[edge_contacts]
        bridges = crossing.filter_edges(is_short & is_sampling_gap[edge_contacts])
        return EdgeList(
            sources=samples[bridges.get_sources()] + comm.exscan(len(self._dataset)),
            targets=bridges.indices,
            squared_distances=bridges.squared_distances,
        )

    def _find_contacts(self, endpoints: Array) -> _Contacts:
        """Return the closest endpoint for each pair of components that could have a small layer.

        All of A within g of an endpoint is in the layer, so B is among its n nearest samples.
        """
        comm = self._comm
        search = replace(self._search, k=self._max_layer_size)
        graph = search.query_subset(self._dataset, endpoints, np.flatnonzero(self._labels >= 0))
        sources = endpoints[graph.get_sources()]
        target_components = comm.gather_values(self._labels, graph.indices)
        edges = np.flatnonzero(self._labels[sources] != target_components)
        sources = sources[edges]
        contacts = _Contacts(
            endpoints=comm.allgather(sources + comm.exscan(len(self._dataset))),
            source_components=comm.allgather(self._labels[sources]),
            target_components=comm.allgather(target_components[edges]),
        )
        input_indices = comm.allgather(self._dataset.get_input_indices()[sources])
        order = np.lexsort((input_indices, comm.allgather(graph.squared_distances[edges])))
        pairs = contacts.source_components.astype(np.int64) << 32 | contacts.target_components
        _, first_occurrences = np.unique(pairs[order], return_index=True)
        return _Contacts._make(column[order[first_occurrences]] for column in contacts)

    def _find_nearby_samples(self, contacts: _Contacts) -> tuple[Array, Array]:
        """Return the local samples near each endpoint in its own component, and their contact."""
        n_local = len(self._dataset)
        endpoints, contact_indices = self._comm.select_local(
            n_local, contacts.endpoints, np.arange(len(contacts.endpoints))
        )
        n_nearby = thresholds.LAYER_SEARCH_FACTOR * self._max_layer_size
        graph = self._query_components(endpoints, self._labels[endpoints], n_nearby)
        samples, sample_contacts = self._comm.send_to_owners(
            n_local, graph.indices, np.repeat(contact_indices, graph.degrees)
        )
        return np.r_[endpoints, samples], np.r_[contact_indices, sample_contacts]

    def _query_components(self, queries: Array, components: Array, k: int) -> NeighborGraph:
        """Return the `k` nearest samples to `queries[i]` in the component `components[i]`."""
        search = replace(self._search, k=k)
        samples, sample_offsets = _sort_by_label(self._labels, len(self._sizes))
        order, query_offsets = _sort_by_label(components, len(self._sizes))
        graphs = []
        for label in np.unique(self._comm.allgather(components)):
            batch = queries[order[query_offsets[label] : query_offsets[label + 1]]]
            subset = samples[sample_offsets[label] : sample_offsets[label + 1]]
            graphs.append(search.query_subset(self._dataset, batch, subset))
        return NeighborGraph.concatenate(graphs).take(np.argsort(order))


def _sort_by_label(labels: Array, n_labels: int) -> tuple[Array, Array]:
    """Return the order that sorts `labels`, and where each label in [0, n_labels) starts in it."""
    offsets = counts_to_offsets(np.bincount(labels + 1, minlength=n_labels + 1))
    return np.argsort(labels, kind="stable"), offsets[1:]


def _select_group_kth(labels: Array, values: Array, k: int, comm: Communicator) -> Array:
    """Return the value of rank `k` for each label, or its largest. No label may be unused."""
    labels = comm.allgather(labels)
    values = comm.allgather(values)
    offsets = counts_to_offsets(np.bincount(labels))
    return values[np.lexsort((values, labels))[np.minimum(offsets[:-1] + k, offsets[1:] - 1)]]
