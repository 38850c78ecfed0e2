"""The k-d tree's frontier as bounds-checked Python (NUMBA_DISABLE_JIT=1)."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from fastlle.data import create_dataset
from fastlle.neighbors import kd_tree
from fastlle.runtime.threads import limit_threads


@pytest.mark.parametrize("max_frontier_size", [3, 20])
def test_search_is_exact_with_a_small_frontier(rng, monkeypatch, max_frontier_size):
    monkeypatch.setattr(kd_tree, "_MAX_FRONTIER_SIZE", max_frontier_size)
    monkeypatch.setattr(kd_tree, "_FRONTIER_STRIDE", max_frontier_size + kd_tree.MASK_WIDTH)
    monkeypatch.setattr(kd_tree, "_LEAF_SIZE", 16)
    X = rng.standard_cauchy((260, 4))
    with limit_threads():
        index = kd_tree.KDTreeIndex(create_dataset(X))
        graph = index.query_nearest(index.dataset.take(np.arange(60)), 5, skip_self=True)
    expected = np.argsort(cdist(X[index.order[:60]], X))[:, 1:6]
    np.testing.assert_array_equal(index.order[graph.indices], expected.ravel())
