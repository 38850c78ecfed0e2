"""Every exact search returns the neighbours and distances of `cdist`."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import fastlle
from fastlle.data import create_dataset
from fastlle.neighbors import brute_force
from fastlle.neighbors.masked_index import MaskedIndex
from fastlle.neighbors.registry import SEARCHES
from fastlle.neighbors.search import NeighborSearch
from helpers.shapes import make_sparse

GENERATORS = {
    "normal": lambda rng, n, d: rng.standard_normal((n, d)),
    "ties and duplicates": lambda rng, n, d: rng.integers(0, 3, (n, d)).astype(np.uint8),
    "float32": lambda rng, n, d: rng.random((n, d), np.float32),
    "low rank": lambda rng, n, d: rng.random((n, 2)) @ rng.random((2, d)),
    "distant clusters": lambda rng, n, d: rng.random((n, d)) + 1e9 * rng.integers(0, 3, (n, 1)),
    "mostly zeros": lambda rng, n, d: (
        rng.integers(-2, 3, (n, d)) * (rng.random((n, d)) < 0.02)
    ).astype(float),
    "outliers": lambda rng, n, d: (
        rng.standard_normal((n, d)) * np.where(rng.random((n, 1)) < 0.05, 1e7, 1)
    ),
    "compact cluster": lambda rng, n, d: (
        rng.standard_normal((n, d)) * np.where(rng.random((n, 1)) < 0.45, 1e-22, 1)
    ),
    "mixed scales": lambda rng, n, d: rng.random((n, d)) * 10.0 ** rng.integers(-15, 15, (n, 1)),
}
# For each dense entry of the registry, the first name that selects it.
DENSE_ALGORITHMS = [
    next(name for name in entry.algorithms if name != "auto")
    for entry in SEARCHES
    if entry.dataset_type == "DenseDataset"
]


@pytest.mark.parametrize("backend", [*DENSE_ALGORITHMS, "sparse", "precomputed"])
@pytest.mark.parametrize("distribution", GENERATORS)
@given(
    st.integers(2, 1200),
    st.sampled_from([1, 2, 3, 9, 33, 130, 300]),
    st.integers(1, 70),
    st.integers(0, 99),
)
def test_search_matches_cdist(backend, distribution, n_samples, n_features, k, seed):
    rng = np.random.default_rng(seed)
    X, Q = np.split(GENERATORS[distribution](rng, n_samples + 20, n_features), [n_samples])
    k = min(k, n_samples - 1)
    sample_distances = cdist(X, X)
    query_distances = cdist(Q, X)
    if backend == "precomputed":
        dataset = create_dataset(sample_distances.copy(), backend)
        queries = dataset.prepare_queries(query_distances)
    else:
        convert = make_sparse if backend == "sparse" else np.asarray
        dataset = create_dataset(convert(X))
        queries = dataset.prepare_queries(convert(Q))
    algorithm = backend if backend in DENSE_ALGORITHMS else "auto"
    index = NeighborSearch(k, algorithm=algorithm).build_index(dataset)
    np.fill_diagonal(sample_distances, np.inf)
    for graph, distances in (
        (index.build_graph(k), sample_distances[index.order]),
        (index.query_nearest(queries, k), query_distances),
    ):
        neighbors = index.order[graph.indices].reshape(-1, k)
        expected = np.sort(distances, axis=1)[:, :k]
        np.testing.assert_allclose(np.take_along_axis(distances, neighbors, 1), expected, rtol=1e-9)
        np.testing.assert_allclose(np.sqrt(graph.squared_distances), expected.ravel(), rtol=1e-9)
        if distribution in ("ties and duplicates", "mostly zeros"):
            expected_neighbors = np.argsort(distances, axis=1, kind="stable")[:, :k]
            np.testing.assert_array_equal(neighbors, expected_neighbors)


@pytest.mark.parametrize("n_features", [2, 16])  # with 16, the frontier exceeds its maximum size
@pytest.mark.parametrize("distribution", ["normal", "outliers", "mixed scales"])
def test_deep_kd_tree_matches_cdist_for_consecutive_queries(rng, distribution, n_features):
    X = GENERATORS[distribution](rng, 50_000, n_features)
    index = NeighborSearch(9, algorithm="kd_tree").build_index(create_dataset(X))
    queries = index.dataset.take(np.arange(20_000, 20_100))
    graph = index.query_nearest(queries, 9, skip_self=True)
    expected = np.sort(np.partition(cdist(X[queries.indices], X), 9)[:, :10])[:, 1:]
    np.testing.assert_allclose(np.sqrt(graph.squared_distances), expected.ravel(), rtol=1e-9)


@pytest.mark.parametrize("distribution", GENERATORS)
@pytest.mark.parametrize("seed", range(4))
def test_all_pairs_search_matches_search_by_tiles(distribution, seed):
    X = GENERATORS[distribution](np.random.default_rng(seed), 1100, 300)
    X[:40] = np.eye(40, 300)  # more equal distances than a sample has candidates
    index = NeighborSearch(9, algorithm="brute").build_index(create_dataset(X))
    index._all_pairs = True
    actual = index.build_graph(9)
    index._all_pairs = False
    expected = index.build_graph(9)
    np.testing.assert_array_equal(actual.indices, expected.indices)
    np.testing.assert_array_equal(actual.squared_distances, expected.squared_distances)


def test_sparse_samples_at_exactly_the_radius_are_neighbors(rng):
    X = np.unique(rng.poisson(0.3, (500, 12)), axis=0)
    graph = fastlle.neighbor_graph(make_sparse(X), 1, radius=2)
    expected_degrees = np.maximum((cdist(X, X) <= 2).sum(axis=1) - 1, 1)
    np.testing.assert_array_equal(np.diff(graph.indptr), expected_degrees)


@pytest.mark.parametrize(
    ("convert", "algorithm"),
    [(np.asarray, "kd_tree"), (np.asarray, "brute"), (make_sparse, "auto")],
)
def test_ties_go_to_the_lower_input_index_in_any_build_order(rng, convert, algorithm):
    X, Q = np.split(rng.integers(0, 2, (700, 10)).astype(float), [600])
    dataset = create_dataset(convert(X))
    search = NeighborSearch(7, algorithm=algorithm)
    index = search.build_index(dataset.take(rng.permutation(len(X))))
    graph = index.query_nearest(dataset.prepare_queries(convert(Q)), 7)
    expected = np.argsort(cdist(Q, X), axis=1, kind="stable")[:, :7]
    np.testing.assert_array_equal(index.dataset.indices[graph.indices].reshape(-1, 7), expected)


@pytest.mark.parametrize("k", [5, 700])  # the second is more than a shard holds
def test_sharded_search_matches_cdist(monkeypatch, rng, k):
    monkeypatch.setattr(brute_force, "_MIN_TILES_PER_SHARD", 1)
    monkeypatch.setattr(brute_force, "get_thread_count", lambda: 7)
    X = np.unique(rng.integers(0, 3, (1500, 20)), axis=0).astype(float)  # many ties
    samples = rng.permutation(len(X))[:300]
    dataset = create_dataset(X)
    index = NeighborSearch(k, algorithm="brute").build_index(dataset)
    graph = index.query_nearest(dataset.take(samples), k, skip_self=True)
    expected = np.argsort(cdist(X[samples], X), axis=1, kind="stable")[:, 1 : k + 1]
    np.testing.assert_array_equal(index.dataset.indices[graph.indices].reshape(-1, k), expected)


@pytest.mark.parametrize("algorithm", ["kd_tree", "brute"])
@pytest.mark.parametrize("n_masked", [0, 300])
@pytest.mark.parametrize(("k", "radius"), [(7, None), (900, None), (7, 2.5), (7, 99.0)])
def test_subset_query_reuses_an_index(rng, monkeypatch, algorithm, n_masked, k, radius):
    search = NeighborSearch(k, radius, algorithm)
    index = search.build_index(create_dataset(rng.integers(0, 9, (900, 4)).astype(float)))
    subset = np.sort(rng.permutation(900)[n_masked:])
    expected = search.query_subset(index.dataset, subset[::9], subset)
    monkeypatch.delattr(NeighborSearch, "build_index")
    search = NeighborSearch(k, radius, algorithm, index=index)
    graph = search.query_subset(index.dataset, subset[::9], subset)
    for actual_array, expected_array in zip(graph.arrays, expected.arrays, strict=True):
        np.testing.assert_array_equal(actual_array, expected_array)


@pytest.mark.parametrize("algorithm", ["kd_tree", "brute"])
@pytest.mark.parametrize("k", [7, 900])  # the second is more than are unmasked
def test_masked_index_skips_masked_samples(rng, algorithm, k):
    X = rng.integers(0, 9, (900, 4)).astype(float)
    index = NeighborSearch(7, algorithm=algorithm).build_index(create_dataset(X))
    is_masked = X[:, 0] < 3  # whole leaves
    masked = np.flatnonzero(is_masked[index.dataset.indices])
    queries = index.dataset.take(masked)
    graph = MaskedIndex(index, masked).query_nearest(queries, k)
    order = np.argsort(cdist(X[queries.indices], X[~is_masked]), axis=1, kind="stable")[:, :k]
    expected = np.flatnonzero(~is_masked)[order]
    np.testing.assert_array_equal(index.dataset.indices[graph.indices], expected.ravel())
