"""Statistics of single samples, training or new."""

from typing import Any

import numpy as np

from fastlle.graph.neighbor_graph import NeighborGraph
from fastlle.kernels.types import Array
from fastlle.pipeline.model import Model
from fastlle.report import STATUSES


def _compute_sample_distortions(
    graph: NeighborGraph, sources: Array, targets: Array, zooms: Array
) -> Array:
    """For each sample, the root mean square error of its edges' lengths, relative to them."""
    vectors = targets[graph.indices] - np.repeat(sources, graph.degrees, axis=0)
    lengths = np.linalg.norm(vectors, axis=1) * np.repeat(zooms, graph.degrees)
    squared_errors = (lengths - np.sqrt(graph.squared_distances)) ** 2
    starts = graph.indptr[:-1]
    totals = np.add.reduceat(graph.squared_distances, starts)
    return np.sqrt(np.add.reduceat(squared_errors, starts) / (totals + 1e-300))


def describe_training_samples(model: Model) -> dict[str, Array]:
    """The status, the component and the local distortion of each input sample."""
    model.check_input()
    Y = model.embedding * model.scales * model.dataset.scale_factor
    graph = model.graph
    solved = model.solved
    component = model.component.copy()
    # Each component has a scale of its own.
    edge_labels = component[solved][graph.get_sources()]
    lengths = np.linalg.norm(graph.compute_edge_vectors(Y[solved]), axis=1)
    zooms = np.bincount(edge_labels, np.sqrt(graph.squared_distances))
    zooms /= np.bincount(edge_labels, lengths) + 1e-300
    distortion = np.empty(len(Y))
    distortion[solved] = _compute_sample_distortions(
        graph, Y[solved], Y[solved], zooms[component[solved]]
    )
    unsolved = np.setdiff1d(np.arange(len(Y)), solved, assume_unique=True)
    if len(unsolved):
        index = model.solved_index
        edges = index.query_nearest(model.dataset.take(unsolved), model.search.k)
        edges = edges.relabel_targets(index.dataset.indices)
        nearest = edges.indices[edges.indptr[:-1]]
        is_duplicate = edges.squared_distances[edges.indptr[:-1]] == 0
        component[unsolved] = component[nearest]
        measured = _compute_sample_distortions(edges, Y[unsolved], Y, zooms[component[unsolved]])
        distortion[unsolved] = np.where(is_duplicate, distortion[nearest], measured)
    status = np.array(list(STATUSES.values()), object)[model.status]
    return {"status": status, "component": component, "distortion": distortion}


def describe_new_samples(model: Model, X: Any) -> dict[str, Array]:
    """The distance to the nearest solved sample, and that over the solved sample's k-distance."""
    index = model.solved_index
    nearest = index.query_nearest(model.prepare_queries(X), 1)
    farthest_edges = model.graph.indptr[1:][index.order[nearest.indices]] - 1
    squared_k_distances = model.graph.squared_distances[farthest_edges]
    return {
        "distance": model.dataset.to_input_distances(nearest.squared_distances),
        "relative_distance": np.sqrt(nearest.squared_distances / (squared_k_distances + 1e-300)),
    }
