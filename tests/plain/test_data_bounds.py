"""The kernels of `fastlle.data` as bounds-checked Python (NUMBA_DISABLE_JIT=1)."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.neighbors import kneighbors_graph

import fastlle
from fastlle.data import create_dataset, dense_gram
from fastlle.gallery import recovery
from fastlle.runtime.threads import limit_threads
from helpers import references
from helpers.shapes import fit_lle, make_sheet, make_sparse, rotate_to_features

X, FLAT = make_sheet(70)


def test_lazily_normalized_samples(rng):
    data = rng.standard_normal((20, 40), np.float32)
    normalized = data / np.linalg.norm(data.astype(float), axis=1, keepdims=True)
    W = fit_lle(data, metric="cosine", n_neighbors=6, reg=1e-3).weights_.toarray()
    expected = references.compute_weights(normalized, references.find_nearest(normalized, 6))
    np.testing.assert_allclose(W, expected, atol=1e-5)
    with limit_threads():
        dataset = create_dataset(data, "cosine")
        squared = dataset.compute_squared_distances(np.arange(3), np.arange(3, 6))
    np.testing.assert_allclose(squared, ((normalized[:3] - normalized[3:6]) ** 2).sum(axis=1), 1e-6)


@pytest.mark.parametrize(
    ("data", "metric", "distances"),
    [
        (X[:30], "manhattan", cdist(X[:30], X[:30], "cityblock")),
        (X[:30], "chebyshev", cdist(X[:30], X[:30], "chebyshev")),
        (X[:30], "canberra", cdist(X[:30], X[:30], "canberra")),
        (X[:30], "nan_euclidean", cdist(X[:30], X[:30])),
        (X[:30], "mahalanobis", cdist(X[:30], X[:30], "mahalanobis")),
        (FLAT[:30] / 1e3, "haversine", cdist(FLAT[:30], FLAT[:30])),
        (make_sparse(X[:30]), "euclidean", cdist(X[:30], X[:30])),
        (sparse.csr_array(cdist(X[:30], X[:30])), "precomputed", cdist(X[:30], X[:30])),
    ],
)
def test_weights_match_those_of_precomputed_distances(data, metric, distances):
    W = fit_lle(data, n_neighbors=6, metric=metric).weights_
    expected = fit_lle(distances, n_neighbors=6, metric="precomputed").weights_
    np.testing.assert_allclose(W.toarray(), expected.toarray(), atol=1e-3)


@pytest.mark.parametrize(
    ("metric", "metric_params"),
    [
        *((metric, {}) for metric in ("jaccard", "yule", "russellrao", "hamming", "canberra")),
        ("correlation", {}),
        ("braycurtis", {}),
        ("minkowski", {"p": 3}),
    ],
)
def test_sparse_and_dense_metrics(metric, metric_params, rng):
    counts = rng.poisson(0.25, (35, 20)) + np.eye(35, 20) + np.eye(35, 20, -20)
    counts = np.pad(counts, ((0, 0), (0, 10)))
    values = counts != 0 if metric in ("jaccard", "yule", "russellrao") else counts
    distances = cdist(values, values, metric, **metric_params)
    np.fill_diagonal(distances, np.inf)
    options = {"metric": metric, "metric_params": metric_params}
    for data in counts, sparse.csr_array(counts):
        graph = fastlle.neighbor_graph(data, 3, **options)
        np.testing.assert_allclose(graph.data, np.sort(distances)[:, :3].ravel(), atol=1e-12)
    with limit_threads():
        dataset = create_dataset(data, **options)
        squared = dataset.compute_squared_distances(graph.tocoo().row, graph.indices)
        block = dataset.compute_pairwise_distances(dataset.data[:3], dataset.data[3:6])
    np.testing.assert_allclose(dataset.to_input_distances(squared), graph.data, atol=1e-12)
    np.testing.assert_allclose(block, distances[:3, 3:6], atol=1e-12)
    W = fastlle.reconstruction_weights(data, graph, reg=1e-3, **options)
    np.testing.assert_allclose(W.sum(axis=1), 1)


def test_function_metric():
    W = fit_lle(X[:20], n_neighbors=4, metric=lambda a, b: np.linalg.norm(a - b)).weights_
    np.testing.assert_allclose(W.toarray(), fit_lle(X[:20], n_neighbors=4).weights_.toarray())


def test_imputation():
    plane = rotate_to_features(FLAT[:40], 6)
    incomplete = plane.copy()
    incomplete[np.arange(30), np.arange(30) % 6] = np.nan
    with limit_threads():
        imputed = create_dataset(incomplete, "nan_euclidean").data
    assert abs(imputed - plane).mean() < 0.01


def test_hashes_and_pair_distances():
    distances = cdist(X[:20], X[:20])
    inputs = [
        (X[:20], "euclidean"),
        (make_sparse(X[:20]), "euclidean"),
        (distances, "precomputed"),
        (sparse.csr_array(distances), "precomputed"),
    ]
    with limit_threads():
        for data, metric in inputs:
            dataset = create_dataset(data, metric)
            hashes = dataset.compute_sample_hashes()
            assert len(set(hashes)) == 20
            assert (create_dataset(3 * data, metric).compute_sample_hashes() == hashes).all()
            squared = dataset.compute_squared_distances(np.arange(20), np.full(20, 3))
            np.testing.assert_allclose(squared, distances[3] ** 2)


def test_missing_sparse_distances_are_estimated():
    graph = kneighbors_graph(X, 8, mode="distance")
    model = fit_lle(graph, n_neighbors=8, metric="precomputed", reg=0.01)
    assert recovery(model.embedding_, FLAT).max() > 0.8


def test_product_table(monkeypatch):
    monkeypatch.setattr(dense_gram, "_TABLE_TILE_SIZE", 16)
    monkeypatch.setattr(dense_gram, "_MIN_FEATURES_FOR_TABLE", 0)
    data = rotate_to_features(X[:36], 30)
    indices = references.find_nearest(data, 14)
    W = fastlle.reconstruction_weights(data, indices, reg=1e-3)
    np.testing.assert_allclose(W.toarray(), references.compute_weights(data, indices), atol=1e-8)
    errors = fastlle.reconstruction_error(data, W, per_point=True)
    np.testing.assert_allclose(errors, ((data - W @ data) ** 2).sum(axis=1), atol=1e-12)
