"""Quick measures of a layout: the error in edge lengths, and dependence between axes."""

import numpy as np

from fastlle.graph.neighbor_graph import NeighborGraph
from fastlle.kernels.launch import Kernel
from fastlle.kernels.selection import sample_evenly
from fastlle.kernels.types import Array, WorkChunk
from fastlle.runtime.communicator import SERIAL_COMM, Communicator

MAX_FAITHFUL_DISTORTION = 0.1  # on the graph's own edges; it goes with an R² near 0.98
_N_MEASURED_SAMPLES = 256  # give each measure to within a few percent
_MAX_TESTED_AXES = 4  # among more, so few samples are too sparse to predict one from the others
_MAX_AXES_OF_FULL_METRIC = 8  # with more, the edges are too few to fit off-diagonal entries
_MIN_SAMPLES_FOR_DEPENDENCE = 32
_MAX_DEPENDENT_RESIDUAL = 0.1  # the fraction of a dependent axis's variance that the others miss


def compute_squared_row_norms(vectors: Array) -> Array:
    """A matrix product, because NumPy reduces slowly across a few columns."""
    return np.square(vectors) @ np.ones(vectors.shape[1])


def compute_edge_weights(graph: NeighborGraph) -> Array:
    """For each edge, the inverse of the mean squared length of its source's edges."""
    degrees = graph.degrees[graph.degrees > 0]
    totals = np.add.reduceat(graph.squared_distances, graph.indptr[:-1][graph.degrees > 0])
    return np.repeat(degrees / (totals + 1e-300), degrees)


def compute_length_errors(graph: NeighborGraph, edge_vectors: Array) -> Array:
    """The error in each vector's length, relative to the typical length of its source's edges."""
    errors = np.sqrt(compute_squared_row_norms(edge_vectors)) - np.sqrt(graph.squared_distances)
    return errors * np.sqrt(compute_edge_weights(graph))


def compute_distortion(length_errors: Array) -> float:
    """The root mean square of the relative errors, each at most 1."""
    return float(np.sqrt(np.minimum(length_errors**2, 1).mean()))


def gather_measured_edges(
    Y: Array, graph: NeighborGraph, comm: Communicator, sample_hashes: Array | None = None
) -> tuple[NeighborGraph, Array]:
    """The edges of evenly spaced samples, or of those with the least hashes; their vectors in Y."""
    samples = sample_evenly(comm.count_global(len(graph)), _N_MEASURED_SAMPLES)
    if sample_hashes is not None:
        samples = comm.find_smallest(sample_hashes, len(samples))
    (samples,) = comm.select_local(len(graph), samples)
    edges = graph.take(samples)
    vectors = comm.gather_values(Y, edges.indices) - np.repeat(Y[samples], edges.degrees, axis=0)
    all_edges = NeighborGraph.from_degrees(
        comm.allgather(edges.degrees),
        comm.allgather(edges.indices),
        comm.allgather(edges.squared_distances),
    )
    return all_edges, comm.allgather(vectors)


def fit_linear_isometry(Y: Array, graph: NeighborGraph, comm: Communicator) -> tuple[Array, float]:
    """Return the linear map of Y that best keeps the lengths of some edges, and its distortion."""
    edges, vectors = gather_measured_edges(Y, graph, comm)
    weights = compute_edge_weights(edges)
    d = Y.shape[1]
    # A squared length v' G v is linear in the metric G, so least squares finds G.
    column_norms = np.sqrt(weights @ vectors**2) + 1e-300
    first, second = np.triu_indices(d) if d <= _MAX_AXES_OF_FULL_METRIC else np.diag_indices(d)
    scaled = (vectors * (np.sqrt(weights)[:, None] / column_norms)).T
    terms = scaled[first] * scaled[second]
    metric = np.zeros((d, d))
    right_side = terms @ (weights * edges.squared_distances)
    metric[first, second] = np.linalg.lstsq(terms @ terms.T, right_side)[0]
    eigenvalues, axes = np.linalg.eigh(metric + metric.T)
    stretches = np.sqrt(np.maximum(eigenvalues / 2, 1e-12 * abs(eigenvalues).max()))
    linear_map = axes * stretches / column_norms[:, None]
    return linear_map, compute_distortion(compute_length_errors(edges, vectors @ linear_map))


@Kernel
def _compute_prediction_errors(chunk: WorkChunk, Y: Array, errors: Array) -> None:
    """errors[i, a] = Y[i, a] - Y[j, a], for the sample j nearest to i along the other axes."""
    for i in range(chunk.start, chunk.stop):
        for axis in range(Y.shape[1]):
            min_squared_distance = np.inf
            nearest = i
            for j in range(len(Y)):
                squared_distance = 0.0
                for other in range(Y.shape[1]):
                    squared_distance += (other != axis) * (Y[i, other] - Y[j, other]) ** 2
                if squared_distance < min_squared_distance and j != i:
                    min_squared_distance = squared_distance
                    nearest = j
            errors[i, axis] = Y[i, axis] - Y[nearest, axis]


def has_dependent_axes(Y: Array, comm: Communicator = SERIAL_COMM) -> bool:
    """Whether one of the first few columns is nearly a function of the others."""
    samples = sample_evenly(comm.count_global(len(Y)), _N_MEASURED_SAMPLES)
    Y = comm.gather_values(Y[:, :_MAX_TESTED_AXES], samples)
    if Y.shape[1] < 2 or len(Y) < _MIN_SAMPLES_FOR_DEPENDENCE:
        return False
    Y = np.ascontiguousarray(Y / (Y.std(axis=0) + 1e-300))
    errors = np.empty(Y.shape)
    _compute_prediction_errors.launch(len(Y), Y, errors, chunk_size=16)
    # The difference of two samples has twice the residual variance of one.
    return bool(((errors**2).mean(axis=0) < 2 * _MAX_DEPENDENT_RESIDUAL).any())
