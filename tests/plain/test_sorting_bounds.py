"""The kernel of `fastlle.kernels.sorting` as bounds-checked Python (NUMBA_DISABLE_JIT=1)."""

import numpy as np

from fastlle.kernels import sorting
from fastlle.runtime.threads import limit_threads


def test_hash_sort_handles_long_and_extreme_buckets(monkeypatch, rng):
    monkeypatch.setattr(sorting, "_MIN_PARALLEL_SIZE", 0)
    hashes = rng.permutation(np.r_[-(2**63), 2**63 - 1, rng.integers(-50, 50, 130)])
    with limit_threads():
        order, sorted_hashes = sorting.sort_hashes(hashes)
    np.testing.assert_array_equal(sorted_hashes, np.sort(hashes))
    np.testing.assert_array_equal(hashes[order], sorted_hashes)
