"""The loop that runs a kernel on the Gram matrix of every neighborhood."""

from typing import Any

from fastlle.data import Dataset
from fastlle.data.gram import GramBuffer
from fastlle.graph.neighbor_graph import NeighborGraph
from fastlle.kernels.launch import Kernel, allocate_workspace, jitable
from fastlle.runtime import memory
from fastlle.runtime.threads import get_thread_count


@jitable
def get_eigen_workspace_size(k: int) -> int:
    """For `compute_gram_eigenpairs`: three k x k matrices, k eigenvalues and 46 k for LAPACK."""
    return 3 * k * k + 47 * k


@jitable
def get_affine_workspace_size(k: int) -> int:
    """For `compute_affine_basis`: the patch's centered Gram matrix and its eigenproblem."""
    return get_eigen_workspace_size(k + 1) + (k + 1) ** 2


def require_patch_memory(k: int, n_values: int) -> None:
    """Check that each thread can have `n_values` float64 for neighborhoods of `k` samples."""
    memory.require_memory(
        8.0 * get_thread_count() * n_values,
        f"A neighborhood of {k:,} samples",
        "Lower n_neighbors.",
    )


def apply_to_grams(
    kernel: Kernel,
    dataset: Dataset,
    graph: NeighborGraph,
    *arguments: Any,
    centers: Dataset | None = None,
) -> None:
    """Launch `kernel(chunk, grams, max_rank, workspace, *arguments)` over the graph's samples.

    Sample i's Gram matrix is G[a, b] = (x_a - c_i) . (x_b - c_i), for its neighbors a and b in
    `dataset`, and has rank at most `max_rank`. c_i is from `centers`, which defaults to `dataset`.
    A thread's row of `workspace` holds `get_affine_workspace_size(k) + (k + 1) ** 2` values.
    """
    k = graph.max_degree
    patch_matrix_size = (k + 1) ** 2
    workspace_size = get_affine_workspace_size(k) + patch_matrix_size
    require_patch_memory(k, workspace_size + patch_matrix_size)
    local_dataset, local_graph = dataset.add_halo(graph)
    grams = GramBuffer.from_graph(local_graph, dataset.n_features)
    workspace = allocate_workspace(workspace_size)
    bound_kernel = kernel.bind_arguments(grams, dataset.max_rank, workspace, *arguments)
    local_dataset.apply_gram_kernel(
        local_dataset if centers is None else centers, grams, k, bound_kernel
    )
