"""Detection of groups of samples that are much closer to each other than to their neighbors."""

import numpy as np
from scipy.sparse.csgraph import connected_components

from fastlle.graph.neighbor_graph import NeighborGraph
from fastlle.kernels.selection import sample_evenly
from fastlle.kernels.types import Array
from fastlle.repair import thresholds
from fastlle.repair.outliers import compute_squared_k_distances
from fastlle.runtime.communicator import Communicator


def _flag_short_edges(graph: NeighborGraph, include_clusters: bool) -> Array:
    """Return a mask of the edges before the last significant jump in each sample's edge lengths."""
    lengths = graph.squared_distances
    next_lengths = np.maximum(np.append(lengths[1:], 0), lengths + 1e-300)
    squared_ratios = lengths / next_lengths
    squared_ratios[graph.indptr[1:][graph.degrees > 0] - 1] = 1  # a last edge has no next one
    jumps = np.flatnonzero(squared_ratios < thresholds.CLUSTER_JUMP_RATIO**2)
    ratios = np.sqrt(squared_ratios[jumps])
    sources = graph.get_sources()
    samples = sources[jumps]

    squared_k_distances = lengths[graph.indptr[samples + 1] - 1]
    is_significant = ratios < thresholds.NEAR_DUPLICATE_JUMP_RATIO
    is_significant &= (
        lengths[jumps] < thresholds.NEAR_DUPLICATE_LENGTH_RATIO**2 * squared_k_distances
    )
    if include_clusters:
        n_shorter_edges = jumps + 1 - graph.indptr[samples]
        is_significant |= ratios**n_shorter_edges < thresholds.CLUSTER_P_VALUE
    last_jump = np.full(len(graph), -1)
    last_jump[samples[is_significant]] = jumps[is_significant]
    return np.arange(len(sources)) <= last_jump[sources]


def _label_groups(graph: NeighborGraph, comm: Communicator) -> Array:
    """Label each sample with the smallest global index in its weakly connected component."""
    n_local = len(graph)
    local_graph, global_indices = graph.add_halo(comm)
    adjacency = local_graph.to_csr_array(np.ones(len(local_graph.indices)))
    n_components, components = connected_components(adjacency, connection="weak")
    labels = np.full(n_components, global_indices.max(initial=0))
    np.minimum.at(labels, components, global_indices)
    halo_indices = global_indices[n_local:]
    halo_components = components[n_local:]
    owned_components = components[:n_local]
    while True:  # propagate the minimum between ranks, in both directions of each edge
        previous_labels = labels.copy()
        samples, received = comm.send_to_owners(n_local, halo_indices, labels[halo_components])
        np.minimum.at(labels, components[samples], received)
        owner_labels = comm.gather_values(labels[owned_components], halo_indices)
        np.minimum.at(labels, halo_components, owner_labels)
        if not comm.count_global((labels < previous_labels).any()):
            return labels[owned_components]


def find_near_duplicates(
    graph: NeighborGraph, comm: Communicator, include_clusters: bool
) -> Array | None:
    """Return a group label for each sample, or None if few neighborhoods hold near duplicates.

    With `include_clusters`, a separated cluster of fewer than k samples is a group too.
    """
    probe_indices = sample_evenly(comm.count_global(len(graph)), thresholds.N_PROBE_SAMPLES)
    (samples,) = comm.select_local(len(graph), probe_indices)
    probes = graph.take(samples[graph.get_degrees(samples) >= thresholds.MIN_DEGREE_FOR_SCALE])
    affected = np.unique(probes.get_sources()[_flag_short_edges(probes, include_clusters)])
    n_probes = comm.count_global(len(probes))
    if comm.count_global(len(affected)) <= thresholds.MIN_AFFECTED_FRACTION * n_probes:
        return None
    return _label_groups(graph.filter_edges(_flag_short_edges(graph, include_clusters)), comm)


def find_coincident_samples(graph: NeighborGraph, comm: Communicator) -> Array | None:
    """Like `find_near_duplicates`, for almost equal samples, however few there are."""
    samples = np.flatnonzero(graph.degrees)
    limits = thresholds.COINCIDENT_LENGTH_RATIO**2 * compute_squared_k_distances(graph)
    shortest_edges = graph.squared_distances[graph.indptr[samples]]
    if not comm.count_global((shortest_edges < limits[samples]).any()):
        return None
    is_coincident = graph.squared_distances < np.repeat(limits, graph.degrees)
    return _label_groups(graph.filter_edges(is_coincident), comm)
