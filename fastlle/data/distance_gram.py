"""Local Gram matrices from distances, which need not be Euclidean.

Every neighborhood needs a full eigendecomposition of an indefinite matrix. LAPACK's `dsyev` takes
three times as long at these sizes, because it neither inlines nor vectorizes its rotations.
"""

import numpy as np

from fastlle.kernels.launch import allocate_workspace, jitable
from fastlle.kernels.linalg import axpy, copy_scaled, dot, fill_vector, gemm
from fastlle.kernels.simd import fma, get_pointer, load, scale_lanes, store
from fastlle.kernels.target import LANES
from fastlle.kernels.types import Array, Pointer

# Both are relative to the largest entry of the matrix.
_DEFLATION_TOLERANCE = 1e-15  # a smaller off-diagonal entry is rounding error
_EIGENVALUE_TOLERANCE = 1e-13  # so is a smaller negative eigenvalue
_MAX_QL_ITERATIONS = 30  # for each eigenvalue; a safeguard only, since convergence is cubic


@jitable
def _tridiagonalize(a: Pointer, k: int, basis: Pointer, off_diagonal: Pointer, p: Pointer) -> None:
    """Find Q A Q' = T by Householder reflections. T's diagonal stays in A; Q goes to `basis`."""
    fill_vector(basis, 0.0, k * k)
    for i in range(k):
        basis[i * k + i] = 1.0
    for i in range(k - 1):
        n = k - 1 - i
        u = get_pointer(a, i * k + i + 1)
        norm = np.sqrt(dot(u, u, n))
        off_diagonal[i] = u[0]
        if n == 1 or norm <= _DEFLATION_TOLERANCE:
            continue
        off_diagonal[i] = -norm if u[0] > 0 else norm
        u[0] -= off_diagonal[i]
        beta = 1 / (norm * abs(u[0]))  # H = I - beta u u'
        # H B H = B - u p' - p u' for the trailing block B, and p = beta (B u - beta (u'B u) u / 2).
        block = get_pointer(u, k)
        for row in range(n):
            p[row] = beta * dot(get_pointer(block, row * k), u, n)
        axpy(p, -beta / 2 * dot(u, p, n), u, n)
        for row in range(n):
            axpy(get_pointer(block, row * k), -u[row], p, n)
            axpy(get_pointer(block, row * k), -p[row], u, n)
        rows = get_pointer(basis, (i + 1) * k)
        fill_vector(p, 0.0, k)
        for row in range(n):
            axpy(p, u[row], get_pointer(rows, row * k), k)
        for row in range(n):
            axpy(get_pointer(rows, row * k), -beta * u[row], p, k)
    off_diagonal[k - 1] = 0.0


@jitable
def _run_implicit_ql(d: Pointer, e: Pointer, k: int, basis: Pointer) -> None:
    """Diagonalize the matrix of diagonal `d` and off-diagonal `e`, rotating the rows of `basis`."""
    for first in range(k):
        for _ in range(_MAX_QL_ITERATIONS):
            last = first
            while abs(e[last]) > _DEFLATION_TOLERANCE:
                last += 1
            if last == first:
                break
            g = (d[first + 1] - d[first]) / (2 * e[first])
            root = np.sqrt(g * g + 1)
            g = d[last] - d[first] + e[first] / (g + root if g > 0 else g - root)  # Wilkinson shift
            s = 1.0
            c = 1.0
            p = 0.0
            for i in range(last - 1, first - 1, -1):
                f = s * e[i]
                b = c * e[i]
                norm = np.sqrt(f * f + g * g)
                e[i + 1] = norm
                s = f / norm if norm else 0.0
                c = g / norm if norm else 1.0
                g = d[i + 1] - p
                r = (d[i] - g) * s + 2 * c * b
                p = s * r
                d[i + 1] = g + p
                g = c * r - b
                for j in range(0, k, LANES):
                    x = load(basis, i * k + j, k - j)
                    y = load(basis, (i + 1) * k + j, k - j)
                    store(basis, i * k + j, k - j, fma(c, x, scale_lanes(-s, y)))
                    store(basis, (i + 1) * k + j, k - j, fma(c, y, scale_lanes(s, x)))
            d[first] -= p
            e[first] = g
            e[last] = 0.0


@jitable
def convert_distances_to_gram(gram: Pointer, k: int, workspace: Pointer) -> None:
    """G[a, b] = (d(i, a)² + d(i, b)² - d(a, b)²) / 2, in place.

    On entry the diagonal holds d(i, a)² and the lower triangle d(a, b)². Distances that are not
    Euclidean give negative eigenvalues, which are replaced by their absolute values: zeros would
    leave large weights without a penalty. `workspace` is from `allocate_distance_workspace`.
    """
    scale = 0.0
    for a in range(k):
        for b in range(a):
            product = (gram[a * k + a] + gram[b * k + b] - gram[a * k + b]) / 2
            gram[a * k + b] = product
            gram[b * k + a] = product
            scale = max(scale, abs(product), gram[a * k + a], gram[b * k + b])
    if scale == 0:
        return
    matrix = workspace
    eigenvectors = get_pointer(matrix, k * k)
    eigenvalues = get_pointer(eigenvectors, k * k)
    off_diagonal = get_pointer(eigenvalues, k)
    for entry in range(k * k):
        matrix[entry] = gram[entry] / scale
    _tridiagonalize(matrix, k, eigenvectors, off_diagonal, eigenvalues)
    for a in range(k):
        eigenvalues[a] = matrix[a * k + a]
    _run_implicit_ql(eigenvalues, off_diagonal, k, eigenvectors)
    n_negative = 0
    for a in range(k):
        if eigenvalues[a] < -_EIGENVALUE_TOLERANCE:
            factor = np.sqrt(-2 * eigenvalues[a]) * np.sqrt(scale)
            vector = get_pointer(eigenvectors, a * k)
            copy_scaled(get_pointer(matrix, n_negative * k), factor, vector, k)
            n_negative += 1
    if n_negative:
        gemm((k, k, n_negative), 1.0, matrix, (1, k), matrix, k, gram, k, True)


def allocate_distance_workspace(max_degree: int) -> Array:
    return allocate_workspace(2 * max_degree * (max_degree + 1))
