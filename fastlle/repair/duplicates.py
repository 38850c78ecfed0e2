"""Detection of samples that are equal, or differ only by rounding."""

import numpy as np

from fastlle.data import Dataset
from fastlle.kernels.launch import Kernel
from fastlle.kernels.selection import hash_integers
from fastlle.kernels.simd import get_pointer
from fastlle.kernels.types import Array, WorkChunk
from fastlle.repair import thresholds
from fastlle.runtime.communicator import Communicator
from fastlle.runtime.threads import get_thread_count

_SLOTS_PER_KEY = 2  # a hash table that is at most half full has short probe sequences
_SHARD_SHIFT = 40  # any bits of a fingerprint would do
_MIN_SHARD_SIZE = 8192  # fewer insertions do not amortize a thread's scan of all keys


@Kernel
def _find_first_equal_keys(
    chunk: WorkChunk, keys: Array, tables: Array, distinct_counts: Array, first_indices: Array
) -> None:
    """Insert each shard's keys in its own hash table; write `first_indices` of the repeated ones.

    A table holds indices into `keys`. The number of shards is a power of two.
    """
    shard_mask = len(distinct_counts) - 1
    values = get_pointer(keys, 0)
    for shard in range(chunk.start, chunk.stop):
        n_earlier_keys = 0
        n_keys = 0
        for i in range(len(keys)):
            n_earlier_keys += values[i] >> _SHARD_SHIFT & shard_mask < shard
            n_keys += values[i] >> _SHARD_SHIFT & shard_mask == shard
        table = get_pointer(tables, _SLOTS_PER_KEY * n_earlier_keys)
        n_slots = _SLOTS_PER_KEY * n_keys
        for slot in range(n_slots):
            table[slot] = -1
        for i in range(len(keys)):
            if values[i] >> _SHARD_SHIFT & shard_mask != shard:
                continue
            slot = (hash_integers(values[i], 0) & 0x7FFFFFFF) * n_slots >> 31
            while table[slot] >= 0 and values[table[slot]] != values[i]:
                slot = slot + 1 if slot + 1 < n_slots else 0
            if table[slot] < 0:
                table[slot] = i
            else:
                first_indices[i] = table[slot]
                n_keys -= 1
        distinct_counts[shard] = n_keys


def _group_fingerprints(fingerprints: Array, comm: Communicator) -> tuple[Array, int]:
    """Return the index of the first sample with each one's fingerprint, and the distinct count."""
    n_samples = len(fingerprints)
    n_shards = 1 << min(get_thread_count() - 1, n_samples // _MIN_SHARD_SIZE).bit_length()
    first_indices = np.arange(n_samples, dtype=np.int32)
    counts = np.empty(n_shards, np.int64)
    tables = np.empty(_SLOTS_PER_KEY * n_samples, np.int32)
    _find_first_equal_keys.launch(
        n_shards, fingerprints, tables, counts, first_indices, chunk_size=1
    )
    # Samples are distributed by region, so all duplicates of one are on the same rank.
    return first_indices, comm.count_global(counts.sum())


def _is_rounding_noise(dataset: Dataset, cell_size: float, n_cells: int, n_merged: int) -> bool:
    """Whether the `n_merged` unequal samples that a grid merges differ only by rounding.

    If so, a much coarser grid merges few more. If the data is merely dense, it merges many more.
    """
    if not n_merged or n_cells < thresholds.MIN_ROUNDED_GROUPS:
        return False
    coarse_fingerprints = dataset.compute_fingerprints(thresholds.COARSE_GRID_FACTOR * cell_size)
    _, n_coarse_cells = _group_fingerprints(coarse_fingerprints, dataset.comm)
    return n_cells - n_coarse_cells <= thresholds.MAX_COARSE_MERGE_RATIO * n_merged


def find_first_duplicates(dataset: Dataset) -> Array:
    """Return, for each sample, the local index of its first duplicate, which may be itself."""
    comm = dataset.comm
    cell_size = dataset.compute_rounding_grid()
    first_duplicates, n_cells = _group_fingerprints(dataset.compute_fingerprints(cell_size), comm)
    if n_cells == dataset.n_global:
        return first_duplicates

    if cell_size:
        first_equal, n_distinct = _group_fingerprints(dataset.compute_fingerprints(), comm)
        if not _is_rounding_noise(dataset, cell_size, n_cells, n_distinct - n_cells):
            first_duplicates = first_equal
            cell_size = 0.0

    # A fingerprint is a hash, so confirm that each pair is within one cell's diagonal.
    duplicates = np.flatnonzero(first_duplicates != np.arange(len(dataset), dtype=np.int32))
    squared_distances = dataset.compute_squared_distances(
        duplicates, first_duplicates[duplicates] + comm.exscan(len(dataset))
    )
    collisions = duplicates[squared_distances > dataset.n_features * cell_size * cell_size]
    first_duplicates[collisions] = collisions
    return first_duplicates
