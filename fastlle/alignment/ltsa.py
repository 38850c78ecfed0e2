"""Local tangent space alignment (Zhang and Zha 2004)."""

from fastlle.alignment.assembly import (
    LocalAlignmentBlocks,
    allocate_blocks,
    assemble_alignment_matrix,
)
from fastlle.alignment.gram_loop import apply_to_grams
from fastlle.alignment.methods import choose_ridge
from fastlle.alignment.tangent import compute_affine_basis
from fastlle.alignment.weights import Ridge
from fastlle.data import Dataset
from fastlle.data.gram import GramBuffer, get_local_gram
from fastlle.graph.neighbor_graph import NeighborGraph
from fastlle.kernels.csr import CSRArrays
from fastlle.kernels.launch import Kernel
from fastlle.kernels.simd import get_pointer, get_row_pointer
from fastlle.kernels.types import Array, WorkChunk
from fastlle.options import Options


@Kernel
def _compute_ltsa_blocks(
    chunk: WorkChunk,
    grams: GramBuffer,
    max_rank: int,
    workspace: Array,
    d: int,
    blocks: LocalAlignmentBlocks,
) -> None:
    """B = I - Q Q', where Q is an orthonormal basis of 1 and the patch's d tangent coordinates."""
    thread_workspace = get_row_pointer(workspace, chunk.worker)
    for sample in range(chunk.start, chunk.stop):
        gram, k = get_local_gram(grams, chunk, sample)
        basis = get_pointer(blocks.vectors, blocks.offsets[sample])
        compute_affine_basis(gram, k, max_rank, d, basis, thread_workspace)


def build_ltsa_matrix(
    dataset: Dataset, graph: NeighborGraph, options: Options
) -> tuple[CSRArrays, Ridge]:
    """Return M, whose blocks project out the affine functions of each patch's coordinates."""
    d = int(options.n_components)
    blocks = allocate_blocks(graph, n_vectors=d + 1, n_positive=0, identity_start=0)
    apply_to_grams(_compute_ltsa_blocks, dataset, graph, d, blocks)
    matrix = assemble_alignment_matrix(graph, blocks, dataset.comm)
    return matrix, choose_ridge(dataset, graph, options)
