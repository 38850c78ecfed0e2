"""t-SNE's loss (van der Maaten and Hinton 2008), minimized over coefficients on a smooth basis."""

from typing import NamedTuple

import numpy as np

from fastlle.coordinates.mds import compute_mds_positions
from fastlle.coordinates.subsample import Subsample
from fastlle.graph.neighbor_graph import NeighborGraph
from fastlle.kernels.launch import Kernel, allocate_workspace, jitable
from fastlle.kernels.linalg import copy_scaled, fill_vector, gemm, gemm_transposed
from fastlle.kernels.selection import hash_to_range
from fastlle.kernels.simd import get_pointer, get_row_pointer
from fastlle.kernels.types import Array, Pointer, WorkChunk

_N_STEPS = 100  # more do not raise the score
_LEARNING_RATE = 0.5  # of Newton's step for the attraction
_MOMENTUM = 0.85
_NEGATIVE_SAMPLES = 32  # that repel each sample in a step; they change from step to step
_EXAGGERATION = 4.0  # of the attraction at first, so that neighbours gather before clusters part
_LAPLACIAN_RIDGE = 0.1  # of its mean eigenvalue: keeps weakly attached clusters from diverging
_MIN_SAMPLES_FOR_RESTARTS = 1000  # from here, the loss has many local minima
_INITIAL_DEVIATION = 8.0  # of a start, in widths of the affinity


class _Optimization(NamedTuple):
    """Layout s is `coefficients[s] @ basis`, of shape (d, n)."""

    basis: Array  # (m, n)
    coefficients: Array  # (starts, d, m)
    velocities: Array  # like `coefficients`


@jitable
def _add_repulsion(
    Y: Pointer, forces: Pointer, d: int, n: int, shift: int, buffer: Pointer
) -> float:
    """Repel each sample i from sample (i + shift) % n; return the sum of their affinities."""
    affinity_sum = 0.0
    for first, second, count in ((0, shift, n - shift), (n - shift, 0, shift)):
        for i in range(count):
            buffer[i] = 1.0
        for axis in range(d):
            a = get_pointer(Y, axis * n + first)
            b = get_pointer(Y, axis * n + second)
            for i in range(count):
                buffer[i] += (a[i] - b[i]) ** 2
        for i in range(count):
            affinity = 1 / buffer[i]
            buffer[i] = affinity * affinity
            affinity_sum += affinity
        for axis in range(d):
            a = get_pointer(Y, axis * n + first)
            b = get_pointer(Y, axis * n + second)
            forces_on_a = get_pointer(forces, axis * n + first)
            forces_on_b = get_pointer(forces, axis * n + second)
            for i in range(count):
                forces_on_a[i] += buffer[i] * (a[i] - b[i])
            for i in range(count):
                forces_on_b[i] -= buffer[i] * (a[i] - b[i])
    return affinity_sum


@jitable
def _add_attraction(Y: Pointer, forces: Pointer, d: int, n: int, i: int, j: int) -> None:
    """Pull i and j together by (y_j - y_i) / (1 + |y_j - y_i|²)."""
    squared_distance = 0.0
    for axis in range(d):
        squared_distance += (Y[axis * n + i] - Y[axis * n + j]) ** 2
    affinity = 1 / (1 + squared_distance)
    for axis in range(d):
        force = affinity * (Y[axis * n + j] - Y[axis * n + i])
        forces[axis * n + i] += force
        forces[axis * n + j] -= force


@Kernel
def _minimize_loss(
    chunk: WorkChunk, state: _Optimization, neighbors: Array, workspace: Array
) -> None:
    """Gradient descent with momentum on the coefficients of start `chunk.start`."""
    n, k = neighbors.shape
    _, d, m = state.coefficients.shape
    basis = get_pointer(state.basis, 0)
    coefficients = get_row_pointer(state.coefficients, chunk.start)
    velocity = get_row_pointer(state.velocities, chunk.start)
    Y = get_row_pointer(workspace, chunk.worker)
    forces = get_pointer(Y, d * n)
    normalizer = 0.0
    for step in range(_N_STEPS):
        gemm((d, n, m), 1.0, coefficients, (m, 1), basis, n, Y, n, False)
        fill_vector(forces, 0.0, d * n)
        affinity_sum = 0.0
        for draw in range(step * _NEGATIVE_SAMPLES, (step + 1) * _NEGATIVE_SAMPLES):
            shift = 1 + hash_to_range(draw, n - 1)
            affinity_sum += _add_repulsion(Y, forces, d, n, shift, get_pointer(forces, d * n))
        normalizer = affinity_sum if step == 0 else 0.7 * normalizer + 0.3 * affinity_sum
        # Exaggeration ends within the first third of the steps, and the rate falls in the last.
        fraction_done = step / _N_STEPS
        exaggeration = max(1.0, _EXAGGERATION * (1 - 3 * fraction_done))
        rate = _LEARNING_RATE * min(1, 3 * (1 - fraction_done))
        copy_scaled(forces, n * k / normalizer / exaggeration, forces, d * n)
        for i in range(n):
            for slot in range(k):
                _add_attraction(Y, forces, d, n, i, neighbors[i, slot])
        copy_scaled(velocity, _MOMENTUM, velocity, d * m)
        gemm_transposed((d, m, n), forces, basis, velocity, m, True)
        for entry in range(d * m):
            coefficients[entry] += rate * velocity[entry]


def _compute_preconditioner(basis: Array, graph: NeighborGraph) -> Array:
    """A change of basis in which the graph's Laplacian is nearly the identity."""
    adjacency = graph.to_csr_array(np.ones(len(graph.indices)))
    degrees = np.bincount(graph.indices, minlength=len(graph)) + graph.degrees
    cross_terms = basis.T @ (adjacency @ basis)
    eigenvalues, axes = np.linalg.eigh((basis.T * degrees) @ basis - cross_terms - cross_terms.T)
    return axes / np.sqrt(eigenvalues + _LAPLACIAN_RIDGE * eigenvalues.mean() + 1e-300)


def fit_spread_coefficients(subsample: Subsample, basis: Array, d: int) -> Array:
    """Return the coefficients on `basis`, the subsample's rows, that keep the most neighbours.

    The starts are the first vectors, and the input's principal axes. Those also compete unchanged,
    so the result is never much worse than PCA's.
    """
    graph = subsample.graph
    n = subsample.n_training
    lowest = basis[:n, :d]
    principal = compute_mds_positions(subsample.training, np.arange(n), d)
    principal = principal / (principal[:, 0].std() + 1e-300) + 0.01 * lowest  # no zero column
    starts = [principal, lowest]
    if n > _MIN_SAMPLES_FOR_RESTARTS and basis.shape[1] >= 2 * d:
        starts += basis[:n, 1 : d + 1], principal + basis[:n, d : 2 * d]

    preconditioner = _compute_preconditioner(basis[:n], graph)
    columns = basis[:n] @ preconditioner
    centered = columns - columns.mean(axis=0)
    inverse = np.linalg.pinv(centered.T @ centered, 1e-13, hermitian=True)
    coefficients = np.array([_INITIAL_DEVIATION * start.T @ centered @ inverse for start in starts])
    unchanged = coefficients[0].copy()
    state = _Optimization(columns.T.copy(), coefficients, np.zeros_like(coefficients))
    workspace = allocate_workspace((2 * d + 1) * n)
    _minimize_loss.launch(len(starts), state, graph.indices.reshape(n, -1), workspace, chunk_size=1)
    candidates = [preconditioner @ candidate.T for candidate in (*coefficients, unchanged)]
    return max(candidates, key=lambda each: subsample.compute_neighbor_recall(basis @ each))
