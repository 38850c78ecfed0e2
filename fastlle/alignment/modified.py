"""Modified LLE (Zhang and Wang 2006): several weight vectors for each sample.

Let V hold the s eigenvectors of G with the smallest eigenvalues, and U the others. Let p = V V' 1,
a = |p| / sqrt(s), and w be the barycenter weights. The paper's weight vectors are the columns of
V H + (1 - a) w 1', for a Householder reflection H.

Their block needs only U, which has few columns. It is s v v', plus I - U U' - p p' / p'p on the
neighbors. v is -1 on the sample, and the mean weight vector p / (a s) + (1 - a) w on its neighbors.
"""

import numpy as np

from fastlle.alignment.assembly import (
    LocalAlignmentBlocks,
    allocate_blocks,
    assemble_alignment_matrix,
)
from fastlle.alignment.gram_loop import apply_to_grams
from fastlle.alignment.methods import choose_ridge
from fastlle.alignment.spectrum import (
    RANK_TOLERANCE,
    LocalSpectra,
    compute_gram_eigenpairs,
    compute_local_spectra,
)
from fastlle.alignment.weights import Ridge, solve_weights
from fastlle.data import Dataset
from fastlle.data.gram import GramBuffer, get_local_gram
from fastlle.errors import InputError
from fastlle.graph.neighbor_graph import NeighborGraph
from fastlle.kernels.csr import CSRArrays
from fastlle.kernels.launch import Kernel
from fastlle.kernels.linalg import axpy, copy_scaled, dot, fill_vector
from fastlle.kernels.simd import get_pointer, get_row_pointer
from fastlle.kernels.types import Array, WorkChunk
from fastlle.options import Options

_ROUNDING_ERROR = 1e-10  # a smaller |p|, or relative difference of spectra, counts as zero
# Without its reflection, a block maps constants to about |p| ** 2, which is harmless up to here.
_MAX_NEGLIGIBLE_NORM = 1e-5


@Kernel
def _count_dominant_eigenvalues(
    chunk: WorkChunk, indptr: Array, eigenvalues: Array, max_tail_fraction: float, counts: Array
) -> None:
    """Find the smallest r in [1, k - 1] with sum(values[r:]) < max_tail_fraction * sum(values)."""
    for sample in range(chunk.start, chunk.stop):
        k = indptr[sample + 1] - indptr[sample]
        values = get_pointer(eigenvalues, indptr[sample])
        trace = 0.0
        for j in range(k):
            trace += values[j]
        counts[sample] = max(k - 1, 0)
        tail = 0.0
        for j in range(k - 1, 0, -1):
            tail += values[j]
            if tail < max_tail_fraction * trace:
                counts[sample] = j


@Kernel
def _compute_modified_blocks(
    chunk: WorkChunk,
    grams: GramBuffer,
    max_rank: int,
    workspace: Array,
    weights: Array,
    p_norms: Array,
    blocks: LocalAlignmentBlocks,
) -> None:
    """Write each block's vectors: sqrt(s) v, p / |p|, then the columns of U. Also write |p|."""
    eigenpairs = get_row_pointer(workspace, chunk.worker)
    for sample in range(chunk.start, chunk.stop):
        gram, k = get_local_gram(grams, chunk, sample)
        vectors = get_pointer(blocks.vectors, blocks.offsets[sample])
        n_values = blocks.offsets[sample + 1] - blocks.offsets[sample]
        n_dominant = n_values // (k + 1) - 2
        rank = compute_gram_eigenpairs(gram, k, max_rank, n_dominant, eigenpairs)
        n_dominant = min(n_dominant, rank)
        fill_vector(vectors, 0.0, n_values)

        p = get_pointer(vectors, k + 2)
        fill_vector(p, 1.0, k)
        for _ in range(2):  # p may be small, and must still be orthogonal to U
            for j in range(n_dominant):
                u = get_pointer(eigenpairs, (j + 1) * k)
                copy_scaled(get_pointer(vectors, (j + 2) * (k + 1) + 1), 1.0, u, k)
                axpy(p, -dot(p, u, k), u, k)
        p_norm = np.sqrt(dot(p, p, k))
        p_norm = p_norm if p_norm > _ROUNDING_ERROR else 0.0
        p_norms[sample] = p_norm
        copy_scaled(p, 1 / p_norm if p_norm else 0.0, p, k)

        sqrt_s = np.sqrt(k - n_dominant)
        v_neighbors = get_pointer(vectors, 1)
        copy_scaled(v_neighbors, sqrt_s - p_norm, get_pointer(weights, grams.indptr[sample]), k)
        axpy(v_neighbors, 1.0, p, k)
        vectors[0] = -sqrt_s


def _compute_blocks(
    dataset: Dataset, graph: NeighborGraph, spectra: LocalSpectra, ridge: Ridge, tolerance: float
) -> LocalAlignmentBlocks:
    comm = dataset.comm
    weights = solve_weights(dataset, graph, ridge)
    # The median sample lies exactly on the limit, so keep rounding from deciding its side.
    median_fraction = comm.compute_median(spectra.residual_fraction)
    max_tail_fraction = max(median_fraction * (1 - _ROUNDING_ERROR), 10 * RANK_TOLERANCE)
    n_dominant = np.empty(len(graph), np.int64)
    _count_dominant_eigenvalues.launch(
        len(graph), graph.indptr, spectra.values, max_tail_fraction, n_dominant
    )
    blocks = allocate_blocks(graph, n_vectors=n_dominant + 2, n_positive=1, identity_start=1)
    p_norms = np.zeros(len(graph))
    apply_to_grams(_compute_modified_blocks, dataset, graph, weights, p_norms, blocks)
    n_dropped = comm.count_global(((p_norms > _MAX_NEGLIGIBLE_NORM) & (p_norms <= tolerance)).sum())
    if n_dropped:
        raise InputError(
            f"modified_tol={tolerance:g} would drop the Householder reflection of {n_dropped:,} "
            f"samples, which invalidates their weights. Use at most {_MAX_NEGLIGIBLE_NORM:g}."
        )
    return blocks


def build_modified_matrix(
    dataset: Dataset, graph: NeighborGraph, options: Options
) -> tuple[CSRArrays, Ridge]:
    """Return M, which sums the squared residuals of all weight vectors of all samples."""
    spectra = compute_local_spectra(dataset, graph, int(options.n_components))
    ridge = choose_ridge(dataset, graph, options, spectra)
    blocks = _compute_blocks(dataset, graph, spectra, ridge, options.modified_tol)
    return assemble_alignment_matrix(graph, blocks, dataset.comm), ridge
