"""The kernels of `fastlle.neighbors` as bounds-checked Python (NUMBA_DISABLE_JIT=1)."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

import fastlle
from fastlle.data import create_dataset
from fastlle.gallery import curved_box
from fastlle.neighbors import descent, forest
from fastlle.neighbors.parallel_split import split_level_in_parallel
from fastlle.neighbors.rare_columns import plan_rare_column_search
from fastlle.neighbors.search import NeighborSearch
from fastlle.runtime.threads import limit_threads
from helpers.shapes import make_sheet, make_sparse


def make_sheet_with_near_duplicates(rng):
    X = make_sheet(70)[0]
    return make_sparse(np.r_[X, X[:5] + 1e-4])


def assert_graph_is_exact(graph, X, k):
    expected = np.sort(cdist(X, X, "sqeuclidean"))[:, 1 : k + 1]
    np.testing.assert_allclose(graph.squared_distances.reshape(-1, k), expected)


@pytest.mark.parametrize(
    ("make_input", "algorithm"),
    [
        (lambda rng: rng.integers(0, 6, (130, 3)).astype(float), "kd_tree"),
        (lambda rng: curved_box(280, 2, 40)[0], "brute"),
        (lambda rng: rng.integers(0, 255, (40, 9), np.uint8), "brute"),
        (lambda rng: sparse.random_array((150, 400), density=0.01, format="csr", rng=rng), "auto"),
        (make_sheet_with_near_duplicates, "auto"),
    ],
)
def test_exact_search_matches_cdist(rng, make_input, algorithm):
    data = make_input(rng)
    X = data.toarray() if sparse.issparse(data) else data.astype(float)
    distances = fastlle.neighbor_graph(data, 4, neighbors_algorithm=algorithm).data.reshape(-1, 4)
    np.testing.assert_allclose(distances, np.sort(cdist(X, X))[:, 1:5], atol=1e-12)


def test_all_pairs_search_matches_cdist():
    X = curved_box(270, 3, 9)[0]
    with limit_threads():
        index = NeighborSearch(3).build_index(create_dataset(X))
        index._all_pairs = True
        assert_graph_is_exact(index.build_graph(3), X[index.order], 3)


def test_rare_column_search_finds_the_nearest_neighbors():
    X = curved_box(60, 3, 9)[0]
    samples = np.arange(3)
    with limit_threads():
        index = NeighborSearch(12).build_index(create_dataset(make_sparse(X)))
        exact_graph = index.query_nearest(index.dataset.take(samples), 12, skip_self=True)
        (plan,) = plan_rare_column_search(index, samples, exact_graph, 0.99)
        assert_graph_is_exact(plan.run().truncate_neighbors(3), X[index.order], 3)


def test_descent_reaches_the_requested_recall(rng, monkeypatch):
    monkeypatch.setattr(forest, "_LEAF_SIZE", 1)
    monkeypatch.setattr(forest, "_N_TREES", 2)
    monkeypatch.setattr(descent, "_MIN_DEGREE", 1)
    X = rng.standard_normal((40, 4)) @ np.eye(4, 30)  # of low rank, so the forest uses a sketch
    rule = NeighborSearch(3, algorithm="nndescent")
    with limit_threads():
        index = rule.build_index(create_dataset(X))
        graph = rule.build_graph(index, min_recall=0.5)
        expected = np.sort(cdist(X, X, "sqeuclidean"))[index.order, 3:4] * (1 + 1e-9)
        assert index.name == "nndescent"
        assert index.recall == (graph.squared_distances.reshape(-1, 3) <= expected).mean() < 0.9
        graph = rule.build_graph(index, min_recall=0.9, initial_graph=graph)
        assert index.name == "nndescent"
        assert (graph.squared_distances.reshape(-1, 3) <= expected).mean() >= 0.9


def test_parallel_split_divides_each_node_at_its_median(rng):
    X = rng.standard_normal((301, 2)) * [1, 5]
    samples = np.arange(301, dtype=np.int32)
    with limit_threads():
        order, axes = split_level_in_parallel(X, samples, samples, 0)
    assert list(axes) == [1]
    assert set(order[:150]) == set(np.argsort(X[:, 1])[:150])
