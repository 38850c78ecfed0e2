"""Assembly of M as the sum of one positive semidefinite block for each sample's patch.

A patch is a sample, in slot 0, followed by its k neighbors, in slots 1 to k.
"""

from typing import NamedTuple

import numpy as np

from fastlle.graph.neighbor_graph import NeighborGraph, counts_to_offsets
from fastlle.kernels.csr import CSRArrays, transpose_csr
from fastlle.kernels.launch import Kernel, allocate_workspace, jitable
from fastlle.kernels.linalg import axpy, fill_vector
from fastlle.kernels.simd import get_pointer, get_row_pointer
from fastlle.kernels.types import Array, Pointer, WorkChunk
from fastlle.runtime import memory
from fastlle.runtime.communicator import Communicator

_ROWS_PER_CHUNK = 128  # a row of M costs about k ** 2 operations, so short chunks balance better


class LocalAlignmentBlocks(NamedTuple):
    """Each block in low-rank form: D + sum(v v' for the first `n_positive` v) - sum(other v v').

    D is diagonal, with 0 before slot `identity_start` of the patch and 1 from there on.
    """

    offsets: Array  # where each sample's vectors start; each vector has k + 1 entries
    vectors: Array
    n_positive: Array
    identity_start: Array


def allocate_blocks(
    graph: NeighborGraph, n_vectors: Array | int, n_positive: int, identity_start: int | None = None
) -> LocalAlignmentBlocks:
    """Allocate `n_vectors` uninitialized vectors for each patch; D = 0 without `identity_start`."""
    offsets = counts_to_offsets(n_vectors * (graph.degrees + 1))
    memory.require_memory(
        8.0 * offsets[-1], "The local bases", "Lower n_neighbors or n_components."
    )
    if identity_start is None:
        identity_start = graph.max_degree + 1
    return LocalAlignmentBlocks(
        offsets=offsets,
        vectors=np.empty(offsets[-1]),
        n_positive=np.full(len(graph), n_positive, np.int32),
        identity_start=np.full(len(graph), identity_start, np.int32),
    )


class _Workspace(NamedTuple):
    """Arrays with a row for each thread."""

    last_row: Array  # for each column, 1 + the last row of M that listed it
    columns: Array  # the current row's columns
    accumulator: Array  # the current row, dense; zero between rows
    block_row: Array  # one row of one block


@jitable
def _get_patch(reverse_neighbors: CSRArrays, row: int, entry: int) -> int:
    """Return a patch that holds sample `row`: its own, for the entry before the row's first."""
    if entry < reverse_neighbors.indptr[row]:
        return row
    return get_pointer(reverse_neighbors.indices, 0)[entry]


@jitable
def _list_columns(
    graph: CSRArrays, reverse_neighbors: CSRArrays, row: int, last_row: Pointer, columns: Pointer
) -> int:
    """Write to `columns` the samples that share a patch with sample `row`; return their count."""
    n_columns = 0
    for entry in range(reverse_neighbors.indptr[row] - 1, reverse_neighbors.indptr[row + 1]):
        patch = _get_patch(reverse_neighbors, row, entry)
        k = graph.indptr[patch + 1] - graph.indptr[patch]
        neighbors = get_pointer(graph.indices, graph.indptr[patch])
        for j in range(-1 if k else 0, k):
            column = patch if j < 0 else neighbors[j]
            columns[n_columns] = column
            n_columns += last_row[column] != row + 1
            last_row[column] = row + 1
    return n_columns


@jitable
def _accumulate_block_row(
    graph: CSRArrays,
    blocks: LocalAlignmentBlocks,
    patch: int,
    row: int,
    accumulator: Pointer,
    block_row: Pointer,
) -> None:
    """Add to `accumulator` the row of the block of `patch` that belongs to sample `row`."""
    k = graph.indptr[patch + 1] - graph.indptr[patch]
    if k == 0:  # a halo sample, whose block is on another rank
        return
    neighbors = get_pointer(graph.indices, graph.indptr[patch])
    slot = 0
    for j in range(k):
        slot = j + 1 if neighbors[j] == row else slot
    fill_vector(block_row, 0.0, k + 1)
    for index, start in enumerate(range(blocks.offsets[patch], blocks.offsets[patch + 1], k + 1)):
        vector = get_pointer(blocks.vectors, start)
        coefficient = vector[slot] if index < blocks.n_positive[patch] else -vector[slot]
        axpy(block_row, coefficient, vector, k + 1)
    block_row[slot] += slot >= blocks.identity_start[patch]
    accumulator[patch] += block_row[0]
    for j in range(k):
        accumulator[neighbors[j]] += block_row[j + 1]


@Kernel
def _assemble_rows(
    chunk: WorkChunk,
    graph: CSRArrays,
    reverse_neighbors: CSRArrays,
    blocks: LocalAlignmentBlocks,
    out: CSRArrays,
    workspace: _Workspace,
) -> None:
    """Write rows of M = sum(S_i B_i S_i'), where S_i selects patch i and B_i is its block.

    If `out.values` is empty, write only each row's entry count, to `out.indptr[row + 1]`.
    """
    last_row = get_row_pointer(workspace.last_row, chunk.worker)
    columns = get_row_pointer(workspace.columns, chunk.worker)
    accumulator = get_row_pointer(workspace.accumulator, chunk.worker)
    block_row = get_row_pointer(workspace.block_row, chunk.worker)
    for row in range(chunk.start, chunk.stop):
        n_columns = _list_columns(graph, reverse_neighbors, row, last_row, columns)
        if len(out.values) == 0:
            out.indptr[row + 1] = n_columns
            continue
        for entry in range(reverse_neighbors.indptr[row] - 1, reverse_neighbors.indptr[row + 1]):
            patch = _get_patch(reverse_neighbors, row, entry)
            _accumulate_block_row(graph, blocks, patch, row, accumulator, block_row)
        row_indices = get_pointer(out.indices, out.indptr[row])
        row_values = get_pointer(out.values, out.indptr[row])
        for j in range(n_columns):
            column = columns[j]
            row_indices[j] = column
            row_values[j] = accumulator[column]
            accumulator[column] = 0.0


def _sum_blocks(graph: NeighborGraph, blocks: LocalAlignmentBlocks) -> CSRArrays:
    """Assemble M in two passes, the first of which counts the entries of each row."""
    n_samples = len(graph)
    reverse_neighbors = transpose_csr(graph.arrays)
    workspace = _Workspace(
        last_row=allocate_workspace(n_samples, np.int32, zeroed=True),
        columns=allocate_workspace(n_samples + 1, np.int32),
        accumulator=allocate_workspace(n_samples, zeroed=True),
        block_row=allocate_workspace(graph.max_degree + 1),
    )

    def run_pass(indptr: Array, nnz: int) -> CSRArrays:
        out = CSRArrays(indptr, np.empty(nnz, np.int32), np.empty(nnz))
        arguments = graph.arrays, reverse_neighbors, blocks, out, workspace
        _assemble_rows.launch_interruptible(n_samples, *arguments, chunk_size=_ROWS_PER_CHUNK)
        return out

    indptr = np.cumsum(run_pass(np.zeros(n_samples + 1, np.int64), nnz=0).indptr)
    memory.require_memory(
        12.0 * indptr[-1], "The matrix M", "Lower n_neighbors, or set n_landmarks."
    )
    workspace.last_row[:] = 0
    return run_pass(indptr, nnz=indptr[-1])


def assemble_alignment_matrix(
    graph: NeighborGraph, blocks: LocalAlignmentBlocks, comm: Communicator
) -> CSRArrays:
    """Return this rank's rows of M. With several ranks, a column may repeat within a row."""
    if comm.size == 1:
        return _sum_blocks(graph, blocks)
    local_graph, global_indices = graph.add_halo(comm)
    partial_sum = _sum_blocks(local_graph, blocks)
    rows, columns, values = comm.send_to_owners(
        len(graph),
        global_indices[partial_sum.get_row_indices()],
        global_indices[partial_sum.indices],
        partial_sum.values,
    )
    order = np.argsort(rows, kind="stable")
    indptr = counts_to_offsets(np.bincount(rows, minlength=len(graph)))
    return CSRArrays(indptr, columns[order], values[order])
