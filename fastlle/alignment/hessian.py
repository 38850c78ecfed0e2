"""Hessian eigenmaps (Donoho and Grimes 2003)."""

from fastlle.alignment.assembly import (
    LocalAlignmentBlocks,
    allocate_blocks,
    assemble_alignment_matrix,
)
from fastlle.alignment.gram_loop import apply_to_grams, get_affine_workspace_size
from fastlle.alignment.methods import choose_ridge
from fastlle.alignment.tangent import MIN_VARIANCE_RATIO, compute_affine_basis, orthonormalize_row
from fastlle.alignment.weights import Ridge
from fastlle.data import Dataset
from fastlle.data.gram import GramBuffer, get_local_gram
from fastlle.graph.neighbor_graph import NeighborGraph
from fastlle.kernels.csr import CSRArrays
from fastlle.kernels.launch import Kernel
from fastlle.kernels.linalg import copy_scaled, fill_vector
from fastlle.kernels.simd import get_pointer, get_row_pointer
from fastlle.kernels.types import Array, WorkChunk
from fastlle.options import Options

_MIN_TOLERANCE = 1e-10  # a smaller remainder of a quadratic is rounding error


@Kernel
def _compute_hessian_blocks(
    chunk: WorkChunk,
    grams: GramBuffer,
    max_rank: int,
    workspace: Array,
    d: int,
    tolerance: float,
    blocks: LocalAlignmentBlocks,
) -> None:
    """B = H H', where H is the products u_a * u_b, orthonormalized against 1 and u_1 ... u_d.

    The u are the patch's tangent coordinates. A one-dimensional patch gets LTSA's block instead.
    """
    for sample in range(chunk.start, chunk.stop):
        gram, k = get_local_gram(grams, chunk, sample)
        size = k + 1
        vectors = get_pointer(blocks.vectors, blocks.offsets[sample])
        variances = get_row_pointer(workspace, chunk.worker)
        basis = get_pointer(variances, get_affine_workspace_size(k))
        compute_affine_basis(gram, k, max_rank, d, basis, variances)
        if d == 1 or variances[1] <= MIN_VARIANCE_RATIO * variances[0]:
            # On a curve, samples share patches, so one quadratic each leaves M rank-deficient.
            fill_vector(vectors, 0.0, blocks.offsets[sample + 1] - blocks.offsets[sample])
            copy_scaled(vectors, 1.0, basis, 2 * size)
            blocks.n_positive[sample] = 0
            blocks.identity_start[sample] = 0
            continue
        row = d + 1
        for a in range(1, d + 1):
            for b in range(a, d + 1):
                for j in range(size):
                    basis[row * size + j] = basis[a * size + j] * basis[b * size + j]
                orthonormalize_row(basis, row, size, tolerance)
                row += 1
        quadratics = get_pointer(basis, (d + 1) * size)
        copy_scaled(vectors, 1.0, quadratics, blocks.n_positive[sample] * size)


def build_hessian_matrix(
    dataset: Dataset, graph: NeighborGraph, options: Options
) -> tuple[CSRArrays, Ridge]:
    """Return M, whose blocks project on the quadratic functions of each patch's coordinates."""
    d = int(options.n_components)
    n_quadratics = d * (d + 1) // 2
    # The block of a one-dimensional patch needs two vectors.
    blocks = allocate_blocks(graph, n_vectors=max(n_quadratics, 2), n_positive=n_quadratics)
    tolerance = max(float(options.hessian_tol), _MIN_TOLERANCE)
    apply_to_grams(_compute_hessian_blocks, dataset, graph, d, tolerance, blocks)
    matrix = assemble_alignment_matrix(graph, blocks, dataset.comm)
    return matrix, choose_ridge(dataset, graph, options)
