"""Parallel sorts of int64 keys. The thread count does not change the order."""

from typing import NamedTuple

import numpy as np

from fastlle.kernels.launch import Kernel, jitable
from fastlle.kernels.simd import get_pointer, get_row_pointer
from fastlle.kernels.types import Array, Pointer, WorkChunk
from fastlle.runtime.threads import get_thread_count

_COUNT, _SCAN, _SCATTER, _SORT = range(4)
_SIGN_BIT = -(2**63)  # flipping it makes the leading bits ascend with the signed key
_MIN_PARALLEL_SIZE = 2**16  # NumPy sorts fewer hashes in less time than the kernel takes to load
_HASHES_PER_BUCKET = 8  # few enough for an insertion sort, and enough to amortize the counters
_MAX_INSERTION_SORT_LENGTH = 40  # for longer lists, Shell sort's coarse passes pay off
_BUCKETS_PER_CHUNK = 512


class SortedKeys(NamedTuple):
    offsets: Array  # bucket b is offsets[b] to offsets[b + 1] of the other two arrays
    order: Array  # the original index of each key
    keys: Array


@jitable
def shell_sort(keys: Pointer, ids: Pointer, count: int, breaks_ties: bool = True) -> None:
    """Sort `keys` and `ids` together: by (key, id) if `breaks_ties`, and else by key alone."""
    stride = count
    while stride > 1:
        stride = stride // 3 if stride > _MAX_INSERTION_SORT_LENGTH else 1
        for entry in range(stride, count):
            key = keys[entry]
            item_id = ids[entry]
            slot = entry
            while slot >= stride and (
                keys[slot - stride] > key
                or (breaks_ties and keys[slot - stride] == key and ids[slot - stride] > item_id)
            ):
                keys[slot] = keys[slot - stride]
                ids[slot] = ids[slot - stride]
                slot -= stride
            keys[slot] = key
            ids[slot] = item_id


@Kernel
def _run_sort_phase(
    chunk: WorkChunk, phase: int, keys: Array, bits: tuple[int, int], counts: Array, out: SortedKeys
) -> None:
    """One phase of a counting sort over blocks of keys; `bits` is a bucket's (shift, mask).

    _COUNT: for each block, counts[block, b] = its number of keys in bucket b.
    _SCAN: for each bucket, replace those counts by their exclusive prefix sum over the blocks.
    _SCATTER: for each block, write its keys of bucket b from out.offsets[b] + counts[block, b].
    _SORT: Shell-sort each bucket by key.
    """
    shift, mask = bits
    n_blocks = len(counts)
    offsets = get_pointer(out.offsets, 0)
    order = get_pointer(out.order, 0)
    sorted_keys = get_pointer(out.keys, 0)
    for item in range(chunk.start, chunk.stop):
        if phase == _SCAN:
            total = 0
            for block in range(n_blocks):
                count = counts[block, item]
                counts[block, item] = total
                total += count
            offsets[item + 1] = total
        elif phase == _SORT:
            start = offsets[item]
            count = offsets[item + 1] - start
            shell_sort(get_pointer(sorted_keys, start), get_pointer(order, start), count)
        else:
            block_counts = get_row_pointer(counts, item)
            for i in range(item * len(keys) // n_blocks, (item + 1) * len(keys) // n_blocks):
                bucket = (keys[i] ^ _SIGN_BIT) >> shift & mask
                if phase == _SCATTER:
                    target = offsets[bucket] + block_counts[bucket]
                    order[target] = i
                    if len(out.keys):
                        sorted_keys[target] = keys[i]
                block_counts[bucket] += 1


def _sort_buckets(keys: Array, n_buckets: int, bits: tuple[int, int], is_total: bool) -> SortedKeys:
    """Sort by bucket and, if `is_total`, by key within each. Otherwise no keys are returned."""
    # Each block has a counter for every bucket, which should cost no more than its keys.
    n_blocks = min(get_thread_count(), 1 + 2 * len(keys) // (n_buckets + 1))
    index_type = np.int32 if len(keys) < 2**31 else np.int64
    out = SortedKeys(
        offsets=np.zeros(n_buckets + 1, np.int64),
        order=np.empty(len(keys), index_type),
        keys=np.empty(len(keys) * is_total, np.int64),
    )
    arguments = keys, bits, np.zeros((n_blocks, n_buckets), index_type), out
    _run_sort_phase.launch(n_blocks, _COUNT, *arguments, chunk_size=1)
    _run_sort_phase.launch(n_buckets, _SCAN, *arguments, chunk_size=_BUCKETS_PER_CHUNK)
    np.cumsum(out.offsets, out=out.offsets)
    _run_sort_phase.launch(n_blocks, _SCATTER, *arguments, chunk_size=1)
    if is_total:
        _run_sort_phase.launch(n_buckets, _SORT, *arguments, chunk_size=_BUCKETS_PER_CHUNK)
    return out


def sort_by_bucket(keys: Array, n_buckets: int, mask: int = 2**31 - 1) -> tuple[Array, Array]:
    """Stably sort indices by `keys & mask`, which is below `n_buckets`; return offsets, order."""
    keys = np.ascontiguousarray(keys, np.int64)
    return _sort_buckets(keys, n_buckets, (0, mask), is_total=False)[:2]


def sort_hashes(hashes: Array) -> tuple[Array, Array]:
    """Return the order and the sorted values of int64 keys whose leading bits are uniform."""
    if len(hashes) < _MIN_PARALLEL_SIZE:
        order = np.argsort(hashes)
        return order, hashes[order]
    n_bits = (len(hashes) // _HASHES_PER_BUCKET).bit_length() - 1
    bits = 64 - n_bits, 2**n_bits - 1
    return _sort_buckets(np.ascontiguousarray(hashes), 2**n_bits, bits, is_total=True)[1:]
