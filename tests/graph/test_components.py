"""Components and closed classes, against reachability by shortest paths."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.sparse.csgraph import connected_components, shortest_path

from fastlle.graph import components
from fastlle.kernels.csr import get_csr_arrays
from fastlle.runtime.communicator import SERIAL_COMM


@pytest.mark.parametrize("max_nodes_for_scipy", [0, 1000])
@given(st.integers(2, 200), st.integers(1, 3), st.integers(0, 99))
def test_closed_classes_match_reachability(max_nodes_for_scipy, n_nodes, degree, seed):
    steps = np.random.default_rng(seed).choice([-3, -2, -1, 1, 2, 3], (n_nodes, degree))
    nodes = np.arange(n_nodes)[:, None]
    adjacency = np.zeros((n_nodes, n_nodes))
    adjacency[nodes, (nodes + steps) % n_nodes] = 1
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(components, "_MAX_NODES_FOR_SCIPY", max_nodes_for_scipy)
        patch.setattr(components, "_CROSSING_CHUNK_SIZE", 5 + seed)
        classes = components.find_classes(get_csr_arrays(sparse.csr_array(adjacency)), SERIAL_COMM)
    is_reachable = np.isfinite(shortest_path(adjacency))
    is_closed = (is_reachable <= is_reachable.T).all(axis=1)
    np.testing.assert_array_equal(classes.closed >= 0, is_closed)
    is_same_class = classes.closed[:, None] == classes.closed
    np.testing.assert_array_equal(is_same_class[is_closed], is_reachable[is_closed])
    assert classes.n_components == connected_components(adjacency)[0]
