"""Vertex coordinates that follow a graph, and the direction in which to bisect a part of it.

Each coordinate is the smoothed hop distance from one source vertex. A breadth-first search is
serial, so the searches run on a coarse graph, and all threads interpolate their results.
"""

import numpy as np

from fastlle.eigensolvers.multifrontal.adjacency import (
    Adjacency,
    get_entries,
    get_neighbor,
    prefetch_neighbors,
)
from fastlle.eigensolvers.multifrontal.coarsening import (
    Contraction,
    coarsen_graph,
    get_coarse_vertex,
)
from fastlle.kernels.launch import Kernel, allocate_aligned, allocate_workspace, jitable
from fastlle.kernels.linalg import copy_scaled, dot, factor_cholesky, gemm, solve_cholesky
from fastlle.kernels.selection import hash_to_range, quickselect, sample_evenly
from fastlle.kernels.simd import fma, get_pointer, get_row_pointer, load, scale_lanes, store
from fastlle.kernels.target import LANES
from fastlle.kernels.types import Array, Pointer, WorkChunk

N_COORDINATES = 8  # enough directions for a manifold of up to about four dimensions
MAX_SAMPLE_SIZE = 256  # vertices that determine a part's direction
DIRECTION_WORKSPACE_SIZE = (2 * MAX_SAMPLE_SIZE + 2 * N_COORDINATES + 2) * N_COORDINATES
_MIN_VERTICES_TO_COARSEN = 4000  # with fewer, searching the graph itself is as fast
_N_SMOOTHING_STEPS = 2  # enough to remove the plateaus of integer distances and coarse vertices
_PREFETCH_DISTANCE = 24  # queue entries between a prefetch and its use
_RELATIVE_RIDGE = 1e-3  # in a small part, the coordinates are nearly dependent
_MIN_SIZE_FOR_ACCURATE_DIRECTION = 500  # smaller parts gain nothing from more power steps


@Kernel
def _run_breadth_first_search(
    chunk: WorkChunk, graph: Adjacency, sources: Array, hops: Array, queues: Array
) -> None:
    """hops[s, v] = 1 + distance(sources[s], v), or 0 if v is unreachable, for s = chunk.start."""
    distances = get_row_pointer(hops, chunk.start)
    queue = get_row_pointer(queues, chunk.worker)
    for v in range(hops.shape[1]):
        distances[v] = 0
    queue[0] = sources[chunk.start]
    distances[queue[0]] = 1
    head = 0
    tail = 1
    while head < tail:
        v = queue[head]
        near_vertex = queue[min(head + _PREFETCH_DISTANCE, tail - 1)]
        prefetch_neighbors(graph, near_vertex, queue[min(head + 2 * _PREFETCH_DISTANCE, tail - 1)])
        head += 1
        first_new = tail
        for entry in get_entries(graph, v):
            u = get_neighbor(graph, entry)
            queue[tail] = u  # overwritten unless it is new, since a branch would be mispredicted
            tail += distances[u] == 0
        for i in range(first_new, tail):
            distances[queue[i]] = distances[v] + 1


@Kernel
def _expand_coordinates(
    chunk: WorkChunk, contraction: Contraction, coarse_coordinates: Array, out: Array
) -> None:
    """Give each vertex the coordinates of its coarse vertex."""
    for v in range(chunk.start, chunk.stop):
        source = get_row_pointer(coarse_coordinates, get_coarse_vertex(contraction, v))
        for axis in range(N_COORDINATES):
            get_row_pointer(out, v)[axis] = source[axis]


@Kernel
def _average_neighbors(chunk: WorkChunk, graph: Adjacency, coordinates: Array, out: Array) -> None:
    """out[v] = the mean of `coordinates` over v and its neighbors."""
    points = get_pointer(coordinates, 0)
    for v in range(chunk.start, chunk.stop):
        entries = get_entries(graph, v)
        for axis in range(0, N_COORDINATES, LANES):
            sums = load(points, v * N_COORDINATES + axis, LANES)
            for entry in entries:
                sums = fma(
                    1.0,
                    load(points, get_neighbor(graph, entry) * N_COORDINATES + axis, LANES),
                    sums,
                )
            mean = scale_lanes(1 / (1 + entries.stop - entries.start), sums)
            store(get_row_pointer(out, v), axis, LANES, mean)


def _smooth_coordinates(graph: Adjacency, buffers: Array) -> Array:
    """Smooth `buffers[0]`, and return whichever of the two buffers has the result."""
    coordinates, out = buffers
    for _ in range(_N_SMOOTHING_STEPS):
        _average_neighbors.launch(len(out), graph, coordinates, out)
        coordinates, out = out, coordinates
    return coordinates


def _compute_hop_coordinates(graph: Adjacency) -> Array:
    n = len(graph.indptr) - 1
    buffers = allocate_aligned(2, n, N_COORDINATES, dtype=np.float32)
    hops = buffers[1].view(np.int32).reshape(N_COORDINATES, n)
    sources = np.resize(sample_evenly(n, N_COORDINATES), N_COORDINATES)
    queues = allocate_workspace(n + 1, np.int32)
    _run_breadth_first_search.launch(N_COORDINATES, graph, sources, hops, queues, chunk_size=1)
    buffers[0] = hops.T
    return _smooth_coordinates(graph, buffers)


def compute_vertex_coordinates(graph: Adjacency) -> Array:
    """Return a float32 array of shape (n_vertices, N_COORDINATES)."""
    n = len(graph.indptr) - 1
    if n < _MIN_VERTICES_TO_COARSEN:
        return _compute_hop_coordinates(graph)
    coarse_graph, contraction = coarsen_graph(graph)
    coarse_coordinates = _compute_hop_coordinates(coarse_graph)
    # One large allocation returns to the operating system; malloc would keep two smaller ones.
    buffers = allocate_aligned(2, n, N_COORDINATES, dtype=np.float32)
    _expand_coordinates.launch(n, contraction, coarse_coordinates, buffers[0])
    return _smooth_coordinates(graph, buffers)


@jitable
def find_bisection_direction(
    graph: Adjacency,
    coordinates: Array,
    part: Pointer,
    size: int,
    workspace: Pointer,
    index_workspace: Pointer,
) -> float:
    """Write a direction to the start of `workspace`; return the part's median along it.

    The direction maximizes the variance over the part, divided by the squared differences along
    edges. It is a Rayleigh-Ritz estimate of the part's Fiedler vector, from a sample of vertices.
    """
    m = N_COORDINATES
    direction = workspace
    iterate = get_pointer(direction, m)
    covariance = get_pointer(iterate, m)
    laplacian = get_pointer(covariance, m * m)
    samples = get_pointer(laplacian, m * m)
    edges = get_pointer(samples, MAX_SAMPLE_SIZE * m)
    n_samples = min(size, MAX_SAMPLE_SIZE, 3 * m + size // 16)
    mean = iterate
    for axis in range(m):
        mean[axis] = 0.0
    for i in range(n_samples):
        v = part[i * size // n_samples]
        degree = graph.indptr[v + 1] - graph.indptr[v]
        u = graph.indices[graph.indptr[v] + hash_to_range(i, degree)] if degree else v
        for axis in range(m):
            value = get_row_pointer(coordinates, v)[axis]
            samples[i * m + axis] = value
            edges[i * m + axis] = get_row_pointer(coordinates, u)[axis] - value
            mean[axis] += value / n_samples
    for i in range(n_samples):
        for axis in range(m):
            samples[i * m + axis] -= mean[axis]
    gemm((m, m, n_samples), 1.0, samples, (1, m), samples, m, covariance, m, False)
    gemm((m, m, n_samples), 1.0, edges, (1, m), edges, m, laplacian, m, False)
    widest_axis = 0
    ridge = 1e-12
    for axis in range(m):
        ridge += _RELATIVE_RIDGE * laplacian[axis * (m + 1)]
        if covariance[axis * (m + 1)] > covariance[widest_axis * (m + 1)]:
            widest_axis = axis
    factor_cholesky(laplacian, m, ridge)
    center = edges
    copy_scaled(center, 1.0, mean, m)
    copy_scaled(iterate, 1.0, get_pointer(covariance, widest_axis * m), m)
    for _ in range(4 if size < _MIN_SIZE_FOR_ACCURATE_DIRECTION else 12):  # power iteration
        solve_cholesky(laplacian, m, iterate)
        copy_scaled(direction, 1 / np.sqrt(dot(iterate, iterate, m) + 1e-300), iterate, m)
        for axis in range(m):
            iterate[axis] = dot(get_pointer(covariance, axis * m), direction, m)
    offset = dot(center, direction, m)
    projections = edges
    for i in range(n_samples):
        projections[i] = dot(get_pointer(samples, i * m), direction, m)
    quickselect(projections, index_workspace, n_samples, n_samples // 2)
    median = projections[n_samples // 2]
    for i in range(n_samples // 2, n_samples):
        median = min(median, projections[i])
    return offset + median
