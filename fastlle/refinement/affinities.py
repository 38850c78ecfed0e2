"""The symmetric edge weights along which samples attract each other."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastlle.graph.neighbor_graph import NeighborGraph
from fastlle.kernels.csr import CSRArrays, get_csr_arrays, transpose_csr
from fastlle.kernels.launch import Kernel
from fastlle.kernels.simd import get_pointer
from fastlle.kernels.types import Array, WorkChunk
from fastlle.runtime.communicator import Communicator

# Makes a row of affinities sum to about 1 when half of the edges are mutual, as is typical.
_OUT_WEIGHT = 0.4
_NO_COLUMN = 2**31  # follows the last entry of a sorted row


class Affinities(NamedTuple):
    matrix: CSRArrays  # float32; a row for each local sample, and columns for those and the halo
    halo_indices: Array  # the global indices of the neighbors that other ranks own


@Kernel
def _merge_directions(
    chunk: WorkChunk, is_counting: bool, forward: CSRArrays, reverse: CSRArrays, out: CSRArrays
) -> None:
    """out = F + R + √(F ∘ R), where a row of F has equal values, and those of R are sorted.

    If `is_counting`, sort the rows of F, and write only the lengths of the rows to `out.indptr`.
    """
    targets = get_pointer(forward.indices, 0)
    sources = get_pointer(reverse.indices, 0)
    for i in range(chunk.start, chunk.stop):
        a = forward.indptr[i]
        a_stop = forward.indptr[i + 1]
        for entry in range(a + 1, a_stop if is_counting else 0):
            target = targets[entry]
            slot = entry
            while slot > a and targets[slot - 1] > target:
                targets[slot] = targets[slot - 1]
                slot -= 1
            targets[slot] = target
        b = reverse.indptr[i]
        b_stop = reverse.indptr[i + 1]
        count = 0
        while a < a_stop or b < b_stop:
            target = targets[a] if a < a_stop else _NO_COLUMN
            source = sources[b] if b < b_stop else _NO_COLUMN
            if not is_counting:
                p = np.float32(get_pointer(forward.values, 0)[a] if target <= source else 0)
                q = np.float32(get_pointer(reverse.values, 0)[b] if source <= target else 0)
                get_pointer(out.indices, out.indptr[i])[count] = min(target, source)
                get_pointer(out.values, out.indptr[i])[count] = p + q + np.sqrt(p * q)
            a += target <= source
            b += source <= target
            count += 1
        if is_counting:
            out.indptr[i + 1] = count


def _transpose_edges(edges: CSRArrays, comm: Communicator) -> CSRArrays:
    """Return the edges that end at each local sample, sorted by the global index of the source."""
    if comm.size == 1:
        return transpose_csr(edges)
    n_local = len(edges.indptr) - 1
    sources = edges.get_row_indices() + np.int32(comm.exscan(n_local))
    rows, columns, values = comm.send_to_owners(n_local, edges.indices, sources, edges.values)
    shape = n_local, comm.count_global(n_local)
    return get_csr_arrays(sparse.csr_array((values, (rows, columns)), shape))


def build_affinities(graph: NeighborGraph, comm: Communicator) -> Affinities:
    """Return P + Pᵀ + √(P ∘ Pᵀ), where each row of P spreads `_OUT_WEIGHT` over its edges.

    The last term favors mutual neighbors, which more often belong to the same cluster.
    Each row is ordered by global index, so its sums do not depend on the number of ranks.
    """
    n_local = len(graph)
    weights = np.repeat(_OUT_WEIGHT / np.maximum(graph.degrees, 1), graph.degrees)
    forward = CSRArrays(graph.indptr, graph.indices.copy(), weights)
    reverse = _transpose_edges(forward, comm)

    def merge_directions(indptr: Array, is_counting: bool) -> CSRArrays:
        out = CSRArrays(indptr, np.empty(indptr[-1], np.int32), np.empty(indptr[-1], np.float32))
        _merge_directions.launch(n_local, is_counting, forward, reverse, out)
        return out

    counts = merge_directions(np.zeros(n_local + 1, np.int64), is_counting=True).indptr
    matrix = merge_directions(np.cumsum(counts), is_counting=False)
    local_indices, halo_indices = comm.index_halo(n_local, matrix.indices)
    return Affinities(matrix._replace(indices=local_indices), halo_indices)
