"""The parallel sorts, against NumPy's."""

import numpy as np
import pytest

from fastlle.kernels.sorting import sort_by_bucket, sort_hashes
from fastlle.runtime.threads import limit_threads


@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize("n_keys", [0, 5, 3000])
def test_bucket_sort_is_stable(rng, n_keys, n_jobs):
    buckets = rng.integers(0, 37, n_keys)
    with limit_threads(n_jobs):
        offsets, order = sort_by_bucket(buckets | rng.integers(0, 99, n_keys) << 8, 40, 255)
    np.testing.assert_array_equal(order, np.argsort(buckets, stable=True))
    np.testing.assert_array_equal(offsets, np.searchsorted(np.sort(buckets), np.arange(41)))


@pytest.mark.parametrize("n_distinct", [1, 300, 10**6])
@pytest.mark.parametrize("n_bits", [10, 63])
def test_hash_sort_orders_any_keys(rng, n_distinct, n_bits):
    hashes = rng.choice(rng.integers(-(2**n_bits), 2**n_bits - 1, n_distinct), 70_000)
    with limit_threads():
        order, sorted_hashes = sort_hashes(hashes)
    np.testing.assert_array_equal(sorted_hashes, np.sort(hashes))
    np.testing.assert_array_equal(hashes[order], sorted_hashes)
    np.testing.assert_array_equal(np.sort(order), np.arange(len(hashes)))
