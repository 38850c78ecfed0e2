"""Selection of items: evenly spaced, by hash, and by rank."""

import numpy as np

from fastlle.kernels.launch import jitable
from fastlle.kernels.types import Array, Pointer


@jitable
def hash_to_range(seed: int, count: int) -> int:
    """An integer in [0, count), by Fibonacci hashing of `seed`."""
    return (((seed + 1) * 2654435769) & 0xFFFFFFFF) * count >> 32


@jitable
def hash_integers(bits: int, salt: int) -> int:
    """A 64-bit xorshift-multiply hash of two integers."""
    bits = np.int64(bits)  # type: ignore[assignment]
    salt = np.int64(salt)  # type: ignore[assignment]
    bits = (bits ^ (bits >> 32) ^ (salt * 0x2545F4914F6CDD1D)) * 0x5851F42D4C957F2D
    bits = (bits ^ (bits >> 29)) * 0x14057B7EF767814F
    return bits ^ (bits >> 32)


@jitable
def _partition_keys(keys: Pointer, ids: Pointer, low: int, high: int, pivot: float) -> int:
    """Move the keys below `pivot` to the front of [low, high), and return where they end.

    This is Lomuto's partition, without branches, which would be mispredicted.
    """
    boundary = low
    for i in range(low, high):
        key = keys[i]
        item_id = ids[i]
        keys[i] = keys[boundary]
        ids[i] = ids[boundary]
        keys[boundary] = key
        ids[boundary] = item_id
        boundary += key < pivot
    return boundary


@jitable
def quickselect(keys: Pointer, ids: Pointer, count: int, nth: int) -> None:
    """Reorder `keys` and `ids` together so that max(keys[:nth]) <= min(keys[nth:count])."""
    low = 0
    high = count
    seed = 0
    while low < nth < high:
        a = keys[low + hash_to_range(seed, high - low)]
        b = keys[low + hash_to_range(seed + 1, high - low)]
        c = keys[low + hash_to_range(seed + 2, high - low)]
        seed += 3
        pivot = np.float64(max(min(a, b), min(max(a, b), c)))  # the median of three
        boundary = _partition_keys(keys, ids, low, high, pivot)
        if boundary == low:  # the pivot is the minimum, so move the keys that equal it
            boundary = _partition_keys(keys, ids, low, high, np.nextafter(pivot, np.inf))
            if nth <= boundary or boundary == low:
                return
        if nth < boundary:
            high = boundary
        else:
            low = boundary


def sample_evenly(n: int, count: int) -> Array:
    """min(n, count) evenly spaced indices in [0, n)."""
    count = min(n, count)
    return (2 * np.arange(count) + 1) * n // (2 * max(count, 1))
