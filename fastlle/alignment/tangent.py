"""Tangent coordinates of a patch, which is a sample followed by its neighbors."""

import numpy as np

from fastlle.alignment.gram_loop import get_eigen_workspace_size
from fastlle.alignment.spectrum import compute_gram_eigenpairs
from fastlle.kernels.launch import jitable
from fastlle.kernels.linalg import axpy, copy_scaled, dot, fill_vector
from fastlle.kernels.simd import get_pointer
from fastlle.kernels.types import Pointer

MIN_VARIANCE_RATIO = 1e-12  # to the largest variance: below it, a direction is rounding error
_REORTHOGONALIZATION_RATIO = 1e-4  # of squared norms: below it, cancellation needs a second pass


@jitable
def compute_affine_basis(
    gram: Pointer, k: int, max_rank: int, d: int, basis: Pointer, workspace: Pointer
) -> None:
    """Write d + 1 orthonormal rows of length k + 1: a constant, then the principal coordinates.

    Those are the top eigenvectors of J G J, where J centers the patch and G has a zero row and
    column for the sample itself. A direction without variance gets a zero row. `workspace` is left
    with the eigenvalues at its start.
    """
    size = k + 1
    row_means = workspace
    centered = get_pointer(workspace, get_eigen_workspace_size(size))
    row_means[0] = 0.0
    grand_mean = 0.0
    for i in range(k):
        row_sum = 0.0
        for j in range(k):
            row_sum += gram[i * k + j]
        row_means[i + 1] = row_sum / size
        grand_mean += row_sum / (size * size)
    for i in range(size):
        for j in range(size):
            product = gram[(i - 1) * k + j - 1] if i and j else 0.0
            centered[i * size + j] = product - row_means[i] - row_means[j] + grand_mean

    rank = compute_gram_eigenpairs(centered, size, max_rank, d, workspace)
    eigenvalues = workspace
    fill_vector(basis, 1 / np.sqrt(size), size)
    for axis in range(d):
        vector = get_pointer(basis, (axis + 1) * size)
        if axis < rank and eigenvalues[axis] > MIN_VARIANCE_RATIO * eigenvalues[0]:
            copy_scaled(vector, 1.0, get_pointer(workspace, (axis + 1) * size), size)
            orthonormalize_row(basis, axis + 1, size, 0.0)
        else:
            fill_vector(vector, 0.0, size)


@jitable
def orthonormalize_row(basis: Pointer, row: int, size: int, tolerance: float) -> None:
    """Apply Gram-Schmidt to `row`; zero it if at most `tolerance` of its norm remains."""
    vector = get_pointer(basis, row * size)
    initial_square = dot(vector, vector, size)
    final_square = initial_square
    for _ in range(2):
        for previous_row in range(row):
            previous = get_pointer(basis, previous_row * size)
            axpy(vector, -dot(vector, previous, size), previous, size)
        final_square = dot(vector, vector, size)
        if final_square > _REORTHOGONALIZATION_RATIO * initial_square:
            break
    is_independent = final_square > tolerance**2 * initial_square
    copy_scaled(vector, 1 / np.sqrt(final_square) if is_independent else 0.0, vector, size)
