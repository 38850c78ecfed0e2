"""The rank of a sample's true neighbours among all samples of an embedding."""

import numpy as np

from fastlle.kernels.launch import Kernel, allocate_workspace
from fastlle.kernels.linalg import fill_vector
from fastlle.kernels.simd import compare_less_equal, count_bits, get_pointer, get_row_pointer
from fastlle.kernels.target import MASK_WIDTH
from fastlle.kernels.types import Array, WorkChunk

N_TRUE_NEIGHBORS = 10  # the usual choice in published comparisons
BLUR = 0.005  # of an axis's standard deviation: nobody can see finer differences


@Kernel
def _count_within_limits(
    chunk: WorkChunk, queries: Array, limits: Array, columns: Array, counts: Array, workspace: Array
) -> None:
    """counts[q, m] = the number of samples j with |columns[:, j] - queries[q]|² <= limits[q, m]."""
    squared_distances = get_row_pointer(workspace, chunk.worker)
    n_samples = columns.shape[1]
    for query in range(chunk.start, chunk.stop):
        fill_vector(squared_distances, 0.0, n_samples)
        fill_vector(get_pointer(squared_distances, n_samples), np.inf, MASK_WIDTH)
        for axis in range(len(columns)):
            column = get_row_pointer(columns, axis)
            query_value = queries[query, axis]
            for j in range(n_samples):
                squared_distances[j] += (column[j] - query_value) ** 2
        for slot in range(limits.shape[1]):
            count = 0
            for j in range(0, n_samples, MASK_WIDTH):
                count += count_bits(compare_less_equal(squared_distances, j, limits[query, slot]))
            counts[query, slot] = count


def count_closer_samples(queries: Array, targets: Array, others: Array, blur: float = 0.0) -> Array:
    """For each query and each of its `targets`, how many `others` are nearer to it.

    With a `blur`, a target counts as that much further away as noise of that size would put it.
    """
    limits = ((targets - queries[:, None]) ** 2).sum(axis=2) + 2 * queries.shape[1] * blur**2
    counts = np.empty(limits.shape, np.int64)
    arguments = queries.copy("C"), (limits * (1 - 1e-12)).copy("C"), others.T.copy("C"), counts
    _count_within_limits.launch(
        len(queries), *arguments, allocate_workspace(len(others) + MASK_WIDTH), chunk_size=16
    )
    return counts
