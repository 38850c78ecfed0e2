"""Approximate searches reach the requested recall, report it, and store exact distances."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

import fastlle
from fastlle.data import create_dataset
from fastlle.gallery import curved_box
from fastlle.neighbors import descent, search, sparse_approximation
from fastlle.neighbors.brute_force import BruteForceIndex
from fastlle.neighbors.search import NeighborSearch
from fastlle.runtime.threads import limit_threads
from helpers.shapes import make_sparse

GENERATORS = {
    "offset noise": lambda rng: rng.standard_normal((3000, 24)) + 1e6,
    "bytes with ties": lambda rng: rng.integers(0, 3, (3000, 20)).astype(np.uint8),
    "outliers": lambda rng: (
        rng.standard_normal((3000, 20), np.float32)
        * np.where(rng.random((3000, 1)) < 0.003, np.float32(1e7), np.float32(1))
    ),
    # These are finer than the step of an int8 code.
    "distant clusters": lambda rng: (
        rng.standard_normal((3000, 20)) + 100 * rng.standard_normal((3, 20))[np.arange(3000) % 3]
    ),
    # A third of the samples are in separate groups that are finer than the step of an int16 code.
    "near duplicates": lambda rng: np.r_[
        rng.standard_normal((2000, 20)),
        3 * rng.standard_normal((10, 20))[np.arange(1000) % 10] + 1e-6 * rng.random((1000, 20)),
    ],
}


def compute_recall(graph, X, metric="euclidean"):
    exact = fastlle.neighbor_graph(X, 12, metric=metric, neighbors_algorithm="brute")
    return ((graph != 0) * (exact != 0)).sum() / exact.nnz


def check_graph(index, graph, X, k, min_recall):
    """Compare the graph and its reported recall with `cdist`."""
    distances = cdist(X[index.order], X[index.order], "sqeuclidean")
    np.fill_diagonal(distances, np.inf)
    neighbors = graph.indices.reshape(-1, k)
    actual = graph.squared_distances.reshape(-1, k)
    np.testing.assert_allclose(actual, np.take_along_axis(distances, neighbors, 1), rtol=1e-9)
    assert (np.diff(actual) >= 0).all()
    assert (np.diff(np.sort(neighbors)) > 0).all()
    recall = (actual <= np.partition(distances, k - 1)[:, k - 1, None] * (1 + 1e-9)).mean()
    assert index.name == "nndescent"
    assert recall >= min_recall
    assert index.recall == pytest.approx(recall, abs=(1 - min_recall) / 2)


@pytest.mark.parametrize("distribution", GENERATORS)
@pytest.mark.parametrize(("k", "min_recall"), [(12, 0.9), (3, 0.99), (40, 0.99)])
def test_descent_reaches_the_requested_recall(rng, distribution, k, min_recall):
    X = GENERATORS[distribution](rng)
    rule = NeighborSearch(k, algorithm="nndescent")
    index = rule.build_index(create_dataset(X))
    check_graph(index, rule.build_graph(index, min_recall=min_recall), X, k, min_recall)


def test_descent_continues_from_a_lower_recall(rng):
    X = rng.standard_normal((3000, 24))
    rule = NeighborSearch(12, algorithm="nndescent")
    index = rule.build_index(create_dataset(X))
    initial_graph = rule.build_graph(index, min_recall=0.8)
    assert index.recall < 0.95
    graph = rule.build_graph(index, initial_graph=initial_graph)
    check_graph(index, graph, X, 12, 0.99)
    assert rule.build_graph(index, initial_graph=graph) is graph


def test_descent_is_independent_of_the_thread_count(rng):
    X = rng.standard_normal((9000, 40), np.float32)
    rule = NeighborSearch(12, algorithm="nndescent")
    graphs = []
    for n_threads in (1, 2):
        with limit_threads(n_threads):
            index = rule.build_index(create_dataset(X, "cosine"))
            graph = rule.build_graph(index, min_recall=0.8)
        assert index.recall < 0.95
        graphs.append(graph.relabel_targets(index.order).take(np.argsort(index.order)))
    np.testing.assert_array_equal(graphs[0].indices, graphs[1].indices)
    np.testing.assert_array_equal(graphs[0].squared_distances, graphs[1].squared_distances)


@pytest.mark.parametrize("min_separation", [5, 480])
def test_descent_respects_min_separation(rng, min_separation):
    X = rng.standard_normal((1000, 10)).cumsum(axis=0)
    options = {"min_separation": min_separation, "n_neighbors": 12}
    graph = fastlle.neighbor_graph(X, neighbors_algorithm="nndescent", **options).tocoo()
    exact = fastlle.neighbor_graph(X, neighbors_algorithm="brute", **options)
    assert graph.nnz == exact.nnz
    assert abs(graph.row - graph.col).min() > min_separation
    assert ((graph != 0) * (exact != 0)).sum() >= 0.99 * exact.nnz


@pytest.mark.parametrize("n_samples", [2, 3, 14, 257])
def test_descent_is_exact_on_few_samples(rng, n_samples):
    X = rng.standard_normal((n_samples, 5))
    k = n_samples - 1
    graph = fastlle.neighbor_graph(X, k, neighbors_algorithm="nndescent")
    np.testing.assert_allclose(graph.toarray(), cdist(X, X))


def test_auto_stops_a_descent_that_would_cost_more_than_the_exact_search(rng, monkeypatch):
    X = rng.standard_normal((4000, 100))
    costs = []

    def is_exact_cheaper(index, k, cost):
        costs.append(cost)
        return cost > costs[0]

    monkeypatch.setattr(search, "_NEGLIGIBLE_COST", 0)
    monkeypatch.setattr(BruteForceIndex, "is_exact_cheaper", is_exact_cheaper)
    rule = NeighborSearch(12)
    index = rule.build_index(create_dataset(X))
    rule.build_graph(index)
    assert len(costs) == 2
    assert (index.name, index.recall) == ("brute", 1)


def test_auto_approximates_fitted_coordinates_at_a_lower_cost(rng, monkeypatch):
    X = rng.standard_normal((3000, 24))  # the exact search takes about 4e8 multiply-adds
    monkeypatch.setattr(search, "_NEGLIGIBLE_COST", 1e9)
    monkeypatch.setattr(descent, "_CANDIDATE_COST", 0)
    rule = NeighborSearch(12)
    for fitted, expected in (False, "brute"), (True, "nndescent"):
        index = rule.build_index(create_dataset(X))
        rule.build_graph(index, fitted, min_recall=0.9)
        assert index.name == expected


def test_nndescent_accepts_sparse_input(monkeypatch):
    X = curved_box(800, 3, 20)[0]
    formats = []
    find_candidates = sparse_approximation._find_candidates

    def find_dense_candidates(data, *arguments):  # pynndescent's sparse code compiles for minutes
        formats.append(data.format)
        return find_candidates(data.toarray(), *arguments)

    monkeypatch.setattr(sparse_approximation, "_find_candidates", find_dense_candidates)
    graph = fastlle.neighbor_graph(make_sparse(X), 12, neighbors_algorithm="nndescent")
    assert formats == ["csr"]
    assert compute_recall(graph, X) > 0.99


def test_sparse_samples_without_candidates_are_searched_exactly(monkeypatch):
    X = curved_box(500, 3, 20)[0]

    def find_no_candidates(data, n_candidates, seed):
        return np.full((data.shape[0], n_candidates), -1, np.int32)

    monkeypatch.setattr(sparse_approximation, "_find_candidates", find_no_candidates)
    graph = fastlle.neighbor_graph(make_sparse(X), 12, neighbors_algorithm="nndescent")
    assert compute_recall(graph, X) == 1


@pytest.mark.parametrize("min_recall", [0.9, 0.99])
def test_rare_column_search_reaches_the_requested_recall(monkeypatch, min_recall):
    words = (5000 ** np.random.default_rng(0).random(6000 * 60)).astype(int)
    X = sparse.csr_array((np.log(words + 1), words, 60 * np.arange(6001)))
    monkeypatch.setattr(search, "_NEGLIGIBLE_COST", 0)
    monkeypatch.setattr("fastlle.neighbors.inverted_index._POSTING_COST", 1e4)
    rule = NeighborSearch(12)
    index = rule.build_index(create_dataset(X, "cosine"))
    graph = rule.build_graph(index, min_recall=min_recall)
    neighbors = graph.indices.reshape(-1, 12, 1)
    recall = (neighbors == index.build_graph(12).indices.reshape(-1, 1, 12)).any(axis=2).mean()
    assert index.name == "pruned"
    assert min_recall < recall < 1
    assert index.recall == pytest.approx(recall, abs=0.4 * (1 - min_recall))
