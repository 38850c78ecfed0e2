"""Similarities with a zero diagonal are rejected, and distances never are."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn.datasets import load_digits
from sklearn.neighbors import kneighbors_graph

from fastlle import InputError
from fastlle.data import create_dataset
from fastlle.gallery import swiss_roll

KERNELS = {
    "gaussian": lambda distances: np.exp(-((distances / distances.mean()) ** 2)),
    "inverse": lambda distances: 100 / (1 + distances),
    "nearly constant": lambda distances: 1 - 0.1 * distances / distances.max(),
}


@pytest.mark.parametrize("kernel", KERNELS.values(), ids=KERNELS)
@pytest.mark.parametrize(
    "X", [swiss_roll(500)[0], load_digits().data[:500]], ids=["roll", "digits"]
)
def test_similarities_are_rejected(X, kernel):
    condensed = kernel(pdist(X))
    graph = kneighbors_graph(X, 15, mode="distance")
    graph.data = kernel(graph.data)
    square = squareform(condensed)
    for matrix in condensed, square, square[:40, :40], sparse.csr_array(square), graph:
        with pytest.raises(InputError, match="holds similarities"):
            create_dataset(matrix, "precomputed")
    with pytest.raises(InputError, match="holds similarities"):
        create_dataset(graph.maximum(graph.T), "precomputed")
    assert len(create_dataset(square, "precomputed", is_fitted=True)) == 500


@pytest.mark.parametrize("seed", range(40))
def test_random_distances_are_accepted(seed):
    rng = np.random.default_rng(seed)
    n_samples = int(np.geomspace(4, 400, 40)[seed])
    draw = [rng.standard_normal, rng.standard_cauchy, rng.random][seed % 3]
    X = draw((n_samples, rng.choice([2, 10, 500])))
    metric = rng.choice(["euclidean", "sqeuclidean", "cosine", "chebyshev"])
    k = rng.integers(2, min(n_samples, 40))
    graph = kneighbors_graph(X, k, mode="distance", metric=metric)
    unstructured = rng.random(n_samples * (n_samples - 1) // 2)
    for matrix in cdist(X, X, metric), graph, graph.maximum(graph.T), unstructured:
        assert len(create_dataset(matrix, "precomputed")) == n_samples


@pytest.mark.parametrize("shape", [(30, 30), (10, 10, 10), (5, 5, 5, 5)])
def test_lattice_graphs_are_accepted(shape):
    X = np.indices(shape).reshape(len(shape), -1).T
    for k in range(len(shape) + 1, 16):
        graph = kneighbors_graph(X, k, mode="distance")
        assert len(create_dataset(graph, "precomputed")) == len(X)


@pytest.mark.parametrize("spread", [1e-22, 0.01, 0.5])
@pytest.mark.parametrize("fraction", [0.2, 0.45, 0.7])
def test_clusters_of_unequal_spread_are_accepted(spread, fraction, rng):
    X = rng.standard_normal((200, 130)) * np.where(rng.random((200, 1)) < fraction, spread, 1)
    assert len(create_dataset(cdist(X, X), "precomputed")) == 200
