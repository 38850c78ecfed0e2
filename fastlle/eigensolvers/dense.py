"""LAPACK's eigensolvers, for small matrices."""

from functools import singledispatch

import numpy as np
from scipy import linalg

from fastlle.eigensolvers.operators import Eigenpairs, NormalOperator, Operator
from fastlle.kernels.types import Array
from fastlle.runtime import memory
from fastlle.runtime.threads import enable_blas_threads

# Matrices of size n x n that LAPACK and its inputs hold at the peak.
_EIGH_MATRIX_COUNT = 3
_SVD_MATRIX_COUNT = 7


def _densify(operator: Operator, matrix_count: int) -> tuple[Array, float]:
    """Return the dense `shifted_matrix`, and a weight that exceeds its norm.

    A rank-one term with that weight moves the null vector to the top of the spectrum.
    """
    n = len(operator)
    purpose = f"eigen_solver='dense' on {n:,} samples"
    memory.require_memory(8.0 * matrix_count * n * n, purpose, "Use eigen_solver='auto'.")
    matrix = operator.shifted_matrix.to_csr_array().toarray()
    return matrix, 2 * np.abs(matrix).sum(axis=1).max() + 1


@singledispatch
def solve_dense(operator: Operator, n_pairs: int) -> Eigenpairs:
    """Return M's `n_pairs` lowest eigenpairs, without the null vector."""
    matrix, weight = _densify(operator, _EIGH_MATRIX_COUNT)
    matrix += weight * operator.null_vector * operator.null_vector.T
    with enable_blas_threads(len(operator)):
        values, vectors = linalg.eigh(matrix, subset_by_index=(0, n_pairs - 1))
    return Eigenpairs(np.maximum(values - operator.shift, 0), vectors.copy("C"), "dense")


@solve_dense.register
def _solve_by_svd(operator: NormalOperator, n_pairs: int) -> Eigenpairs:
    """The SVD of A resolves the eigenvalues that forming A'A would lose."""
    matrix, weight = _densify(operator, _SVD_MATRIX_COUNT)
    stacked = np.vstack([matrix, weight * operator.null_vector.T])
    with enable_blas_threads(len(operator)):
        _, singular_values, Vt = linalg.svd(stacked, full_matrices=False, overwrite_a=True)
    return Eigenpairs(singular_values[::-1][:n_pairs] ** 2, Vt[::-1][:n_pairs].T.copy("C"), "dense")
