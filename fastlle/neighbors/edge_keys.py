"""Edges packed in one int64 each, so that a list of them sorts by (distance, target).

The upper 32 bits are those of the squared distance in float64, which keep its order to six digits.
The lower 32 bits are the target's index.
"""

from typing import Any

import numpy as np

from fastlle.graph.neighbor_graph import NeighborGraph
from fastlle.kernels.launch import jitable
from fastlle.kernels.simd import get_row_pointer, prefetch
from fastlle.kernels.types import Array, Pointer

_TARGET_MASK = 2**32 - 1
EMPTY_KEY = 0x7FF << 52 | _TARGET_MASK  # an infinite distance, and a target above every index
_KEYS_PER_CACHE_LINE = 8


@jitable
def replace_target(key: int, target: int) -> int:
    return key & ~_TARGET_MASK | target


@jitable
def get_target(key: int) -> int:
    return key & _TARGET_MASK


@jitable
def get_distance(key: int) -> float:
    """Return the squared distance, rounded down."""
    return np.int64(replace_target(key, 0)).view(np.float64)


@jitable
def pack_edge(squared_distance: float, target: int) -> int:
    bits: Any = np.float64(squared_distance).view(np.int64)
    return replace_target(max(bits, 0), target)  # rounding can make the distance negative


def pack_graph(graph: NeighborGraph) -> Array:
    """Return the keys of a graph of constant degree, with a row for each sample."""
    keys = graph.squared_distances.view(np.int64) & ~_TARGET_MASK | graph.indices
    return np.sort(keys.reshape(len(graph), -1))


@jitable
def prefetch_edges(edges: Array, sample: int) -> None:
    for slot in range(0, edges.shape[1], _KEYS_PER_CACHE_LINE):
        prefetch(get_row_pointer(edges, sample), slot)


@jitable
def insert_key(keys: Pointer, n_keys: int, key: int) -> int:
    """Insert `key` in a sorted list, drop the last key, and return the slot."""
    slot = n_keys - 1
    while slot > 0 and keys[slot - 1] > key:
        keys[slot] = keys[slot - 1]
        slot -= 1
    keys[slot] = key
    return slot


@jitable
def merge_key(keys: Pointer, n_keys: int, key: int) -> None:
    """Insert `key` if it precedes the last key and its target is not in the list yet."""
    if key < keys[n_keys - 1]:
        n_matches = 0
        for slot in range(n_keys):
            n_matches += get_target(keys[slot] ^ key) == 0
        if n_matches == 0:
            insert_key(keys, n_keys, key)
