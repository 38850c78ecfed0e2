"""The k-d tree splits every node at its median, also where all threads split one node together."""

import numpy as np
import pytest

from fastlle.neighbors import partition
from fastlle.runtime.threads import limit_threads

GENERATORS = {
    "normal": lambda rng, n: rng.standard_normal((n, 3)),
    "ties": lambda rng, n: rng.integers(0, 3, (n, 3)).astype(float),
    "constant": lambda rng, n: np.ones((n, 3)),
    # The period divides the subsample's stride, so the pivots miss the median.
    "periodic": lambda rng, n: rng.random((n, 3)) + 10.0 * (np.arange(n) % 5 == 0)[:, None],
}


@pytest.mark.parametrize("distribution", GENERATORS)
def test_tree_has_median_splits_and_ignores_the_thread_count(rng, monkeypatch, distribution):
    n_samples = 80_003
    monkeypatch.setattr(partition, "_MIN_PARALLEL_NODE_SIZE", 10_000)
    X = GENERATORS[distribution](rng, n_samples)
    rows = np.arange(n_samples, dtype=np.int32)[::-1].copy()
    with limit_threads(1):
        expected_order, _ = partition.partition_samples(X, rows, 48)
    with limit_threads(2):
        order, tree = partition.partition_samples(X, rows, 48)
    np.testing.assert_array_equal(order, expected_order)
    np.testing.assert_array_equal(np.sort(order), np.arange(n_samples))
    n_leaves = len(tree.split_axes)
    leaf_minima = np.minimum.reduceat(X[rows[order]], tree.leaf_starts[:-1])
    np.testing.assert_array_equal(tree.lower_bounds[n_leaves:], leaf_minima)
    nodes = np.arange(1, n_leaves)
    axes = tree.split_axes[nodes]
    assert (tree.upper_bounds[2 * nodes, axes] <= tree.lower_bounds[2 * nodes + 1, axes]).all()
