"""The registry selects the index for each kind of input and each algorithm."""

import numpy as np
import pytest
from scipy import sparse

from fastlle import InputError
from fastlle.data import create_dataset
from fastlle.neighbors.search import NeighborSearch


@pytest.mark.parametrize(
    ("n_features", "algorithm", "expected"),
    [
        (7, "auto", "kd_tree"),
        (8, "auto", "brute"),
        (8, "ball_tree", "kd_tree"),
        (2, "brute", "brute"),
    ],
)
def test_dense_index_follows_algorithm_and_feature_count(rng, n_features, algorithm, expected):
    dataset = create_dataset(rng.random((40, n_features)))
    assert NeighborSearch(3, algorithm=algorithm).build_index(dataset).name == expected


def test_unsupported_algorithm_lists_the_supported_ones():
    dataset = create_dataset(sparse.csr_array(np.eye(20)))
    with pytest.raises(InputError, match=r"'kd_tree' .* 'auto' or 'brute' or 'nndescent'"):
        NeighborSearch(3, algorithm="kd_tree").build_index(dataset)
