"""Eigenpairs of local Gram matrices, at a cost that depends on their rank."""

from typing import NamedTuple

import numpy as np

from fastlle.alignment.batched_linalg import CONVERGED_SQUARED_COSINE, MAX_JACOBI_SWEEPS
from fastlle.alignment.gram_loop import apply_to_grams
from fastlle.data import Dataset
from fastlle.data.gram import GramBuffer, get_local_gram
from fastlle.graph.neighbor_graph import NeighborGraph
from fastlle.kernels.blas import BY_INDEX, LOWER, NO_TRANSPOSE, VECTORS, check_lapack_info, dsyevr
from fastlle.kernels.launch import Kernel, jitable
from fastlle.kernels.linalg import (
    copy_scaled,
    dot,
    fill_vector,
    gemm,
    subtract_row_combination,
    syrk,
)
from fastlle.kernels.simd import fma, get_pointer, get_row_pointer, load, scale_lanes, store
from fastlle.kernels.target import LANES
from fastlle.kernels.types import Array, Pointer, WorkChunk

RANK_TOLERANCE = 1e-14  # relative to the trace: the rounding error of a zero eigenvalue
_MAX_JACOBI_RANK = 16  # above it, LAPACK is faster
_ORTHOGONAL_SQUARED_COSINE = 1e-26  # between two rows, which then need no rotation
_VALUES_ONLY = NO_TRANSPOSE  # LAPACK's "N", as the JOBZ argument


@jitable
def compute_trace(gram: Pointer, k: int) -> float:
    trace = 0.0
    for j in range(k):
        trace += gram[j * k + j]
    return trace


@jitable
def factor_pivoted_cholesky(
    gram: Pointer, k: int, max_rank: int, factor: Pointer, diagonal: Pointer
) -> int:
    """Write the rank x k matrix L with L'L = G to `factor`, and return the rank.

    `diagonal` is workspace for the k diagonal entries of the Schur complement.
    """
    min_pivot = RANK_TOLERANCE * compute_trace(gram, k)
    for j in range(k):
        diagonal[j] = gram[j * k + j]
    for rank in range(min(k, max_rank)):
        pivot_index = 0
        pivot = diagonal[0]
        for j in range(1, k):
            pivot_index = j if diagonal[j] > pivot else pivot_index
            pivot = max(diagonal[j], pivot)
        if pivot <= min_pivot:
            return rank
        row = get_pointer(factor, rank * k)
        gram_row = get_pointer(gram, pivot_index * k)
        subtract_row_combination(
            row, gram_row, k, get_pointer(factor, pivot_index), factor, k, rank
        )
        scale = 1 / np.sqrt(pivot)
        for j in range(0, k, LANES):
            lanes = scale_lanes(scale, load(row, j, k - j))
            store(row, j, k - j, lanes)
            remainder = fma(lanes, scale_lanes(-1.0, lanes), load(diagonal, j, k - j))
            store(diagonal, j, k - j, remainder)
    return min(k, max_rank)


@jitable
def _run_one_sided_jacobi(rows: Pointer, n_rows: int, k: int, squared_norms: Pointer) -> None:
    """Rotate pairs of rows until all are orthogonal, and sorted by decreasing `squared_norms`."""
    for i in range(n_rows):
        squared_norms[i] = dot(get_pointer(rows, i * k), get_pointer(rows, i * k), k)
    for _ in range(MAX_JACOBI_SWEEPS):
        has_converged = True
        for offset in range(1, n_rows):  # in this order, successive pairs seldom share a row
            for i in range(n_rows - offset):
                x = get_pointer(rows, i * k)
                y = get_pointer(rows, (i + offset) * k)
                xx = squared_norms[i]
                yy = squared_norms[i + offset]
                xy = dot(x, y, k)
                squared_cosine = (xy / xx) * (xy / yy)
                if squared_cosine < _ORTHOGONAL_SQUARED_COSINE and xx >= yy:
                    continue
                has_converged &= squared_cosine < CONVERGED_SQUARED_COSINE and xx >= yy
                half_difference = (xx - yy) / 2
                radius = np.sqrt(half_difference * half_difference + xy * xy)
                shift = xy * xy / (abs(half_difference) + radius)
                tangent = shift / xy if xy != 0 else 0.0
                cosine = 1 / np.sqrt(1 + tangent * tangent)
                c = cosine if xx >= yy else cosine * tangent  # otherwise, also swap the rows
                s = cosine * tangent if xx >= yy else cosine
                squared_norms[i] = max(xx, yy) + shift
                squared_norms[i + offset] = max(min(xx, yy) - shift, 1e-300)
                for j in range(0, k, LANES):
                    u = load(x, j, k - j)
                    v = load(y, j, k - j)
                    store(x, j, k - j, fma(c, u, scale_lanes(s, v)))
                    store(y, j, k - j, fma(c, v, scale_lanes(-s, u)))
        if has_converged:
            break


@jitable
def _run_lapack_eigensolver(
    rows: Pointer, rank: int, k: int, n_vectors: int, eigenvalues: Pointer
) -> None:
    """Solve L L' z = value * z for the factor L in `rows`, and overwrite it with the rows z'L."""
    product = get_pointer(rows, k * k)
    factor = get_pointer(rows, 2 * k * k)
    # LAPACK's integers may have 64 bits, so each takes one float64 slot.
    isuppz = get_pointer(factor, k * k)
    iwork = get_pointer(isuppz, 2 * k)
    work = get_pointer(iwork, 10 * k)
    copy_scaled(factor, 1.0, rows, rank * k)
    syrk(factor, rank, k, product, False)
    copy_scaled(product, -1.0, product, rank * rank)  # LAPACK sorts in ascending order
    job = VECTORS if n_vectors else _VALUES_ONLY
    n_values = min(n_vectors or rank, rank)
    check_lapack_info(dsyevr((
        job, BY_INDEX, LOWER, rank, product, rank, 0, 0, 1, n_values, 0, 0, eigenvalues, rows, rank,
        isuppz, work, 34 * k, iwork, 10 * k, 0,
    )))  # fmt: skip
    copy_scaled(eigenvalues, -1.0, eigenvalues, n_values)
    fill_vector(get_pointer(eigenvalues, n_values), 0.0, rank - n_values)
    n_rows = min(n_vectors, rank)
    gemm((n_rows, k, rank), 1.0, rows, (rank, 1), factor, k, product, k, False)
    copy_scaled(rows, 1.0, product, n_rows * k)


@jitable
def compute_gram_eigenpairs(
    gram: Pointer, k: int, max_rank: int, n_vectors: int, workspace: Pointer
) -> int:
    """Write G's k eigenvalues in descending order, then `n_vectors` unit eigenvectors as rows.

    Returns the rank, beyond which there are no vectors. If `n_vectors` > 0, only that many
    eigenvalues are guaranteed. `workspace` needs `get_eigen_workspace_size(k)` values.
    """
    eigenvalues = workspace
    vectors = get_pointer(workspace, k)
    rank = factor_pivoted_cholesky(gram, k, max_rank, vectors, eigenvalues)
    if rank <= _MAX_JACOBI_RANK:
        _run_one_sided_jacobi(vectors, rank, k, eigenvalues)
    else:
        _run_lapack_eigensolver(vectors, rank, k, n_vectors, eigenvalues)
    fill_vector(get_pointer(eigenvalues, rank), 0.0, k - rank)
    for i in range(min(n_vectors, rank)):
        vector = get_pointer(vectors, i * k)
        copy_scaled(vector, 1 / np.sqrt(dot(vector, vector, k)), vector, k)
    return rank


class LocalSpectra(NamedTuple):
    values: Array  # each sample's eigenvalues in descending order, laid out like the graph's edges
    residual_fraction: Array  # for each sample, the fraction of the trace beyond the first d


@Kernel
def _compute_spectra(
    chunk: WorkChunk, grams: GramBuffer, max_rank: int, workspace: Array, d: int, out: LocalSpectra
) -> None:
    """Write each G's eigenvalues, and sum(values[d:]) / sum(values)."""
    eigenvalues = get_row_pointer(workspace, chunk.worker)
    for sample in range(chunk.start, chunk.stop):
        gram, k = get_local_gram(grams, chunk, sample)
        compute_gram_eigenpairs(gram, k, max_rank, 0, eigenvalues)
        head = 0.0
        tail = 0.0
        for j in range(k):
            value = max(eigenvalues[j], 0.0)
            out.values[grams.indptr[sample] + j] = value
            head += value * (j < d)
            tail += value * (j >= d)
        out.residual_fraction[sample] = tail / (head + tail) if tail > 0 else 0.0


def compute_local_spectra(
    dataset: Dataset, graph: NeighborGraph, d: int, centers: Dataset | None = None
) -> LocalSpectra:
    """Return the eigenvalues of every Gram matrix; `centers` is as for `apply_to_grams`."""
    spectra = LocalSpectra(np.empty(len(graph.indices)), np.empty(len(graph)))
    apply_to_grams(_compute_spectra, dataset, graph, d, spectra, centers=centers)
    return spectra
