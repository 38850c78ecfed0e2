"""Lowering a layout's LLE cost, trace(Y' M Y), by a few steps of descent instead of a solve."""

import numpy as np

from fastlle.eigensolvers import multivector
from fastlle.eigensolvers.operators import create_operator
from fastlle.kernels.csr import CSRArrays
from fastlle.kernels.launch import Kernel
from fastlle.kernels.types import Array, WorkChunk
from fastlle.runtime.communicator import Communicator

# They damp M's largest eigenvalues, which hold the discontinuities between charts.
_SMOOTHING_STEPS = 3
# M's diagonal is near 1 or above, so a longer step would also shrink the low-eigenvalue directions.
_MAX_STEP_LENGTH = 1.0
# Of the distance to a sample's k-th neighbour, in one step. A short-circuit edge between two folds
# of the manifold has a large gradient, which would displace its samples.
_MAX_DISPLACEMENT_FRACTION = 0.25


@Kernel
def _move_samples(
    chunk: WorkChunk, gradient: Array, step_length: float, squared_k_distances: Array, Y: Array
) -> None:
    """Y -= step_length * gradient, with each row of the step clipped in norm."""
    for i in range(chunk.start, chunk.stop):
        squared_norm = 1e-300
        for axis in range(Y.shape[1]):
            squared_norm += gradient[i, axis] ** 2
        factor = min(
            step_length, _MAX_DISPLACEMENT_FRACTION * np.sqrt(squared_k_distances[i] / squared_norm)
        )
        for axis in range(Y.shape[1]):
            Y[i, axis] -= factor * gradient[i, axis]


class AlignmentCost:
    """Products of M with a layout whose rows may be divided between ranks."""

    def __init__(self, matrix: CSRArrays, method: str, comm: Communicator) -> None:
        self._comm = comm
        indptr, indices, values = matrix
        self._n_local = len(indptr) - 1
        # Index the halo after the local samples, with empty rows that make the matrix square.
        indices, self._halo = comm.index_halo(self._n_local, indices)
        if len(self._halo):
            indptr = np.pad(indptr, (0, len(self._halo)), "edge")
        self._operator = create_operator(CSRArrays(indptr, indices, values), method)

    def _apply_stored_matrix(self, Y: Array) -> Array:
        """(I - W) Y, or M Y plus a negligible shift, with zeros in the halo's rows."""
        if self._comm.size > 1:
            Y = np.vstack([Y, self._comm.gather_values(Y, self._halo)])
        product = self._operator.shifted_matrix.apply(Y)
        product[self._n_local :] = 0
        return product

    def compute_gradient(self, Y: Array) -> Array:
        """M Y."""
        product = self._apply_stored_matrix(Y)
        if self._operator.is_normal:  # M = (I - W)'(I - W)
            product = self._operator.transposed.apply(product)
            rows, remote_contributions = self._comm.send_to_owners(
                self._n_local, self._halo, product[self._n_local :]
            )
            np.add.at(product, rows, remote_contributions)
        return product[: self._n_local]

    def _dot_columns(self, A: Array, B: Array) -> Array:
        return self._comm.allreduce_sum(multivector.compute_inner_products(A, B)).diagonal()

    def compute_rayleigh_quotients(self, Y: Array) -> Array:
        product = self._apply_stored_matrix(Y)[: self._n_local]
        costs = self._dot_columns(product if self._operator.is_normal else Y, product)
        return np.maximum(costs, 0) / (self._dot_columns(Y, Y) + 1e-300)

    def smooth_layout(self, Y: Array, squared_k_distances: Array) -> None:
        """Take steepest-descent steps in place, of one length for all columns."""
        for _ in range(_SMOOTHING_STEPS):
            gradient = self.compute_gradient(Y)
            squared_norms = self._dot_columns(gradient, gradient)
            curvature = (
                squared_norms
                @ self.compute_rayleigh_quotients(gradient)
                / (squared_norms.sum() + 1e-300)
            )
            step_length = 1 / max(float(curvature), 1 / _MAX_STEP_LENGTH)
            _move_samples.launch(
                len(Y), gradient, step_length, squared_k_distances, Y, chunk_size=8192
            )
