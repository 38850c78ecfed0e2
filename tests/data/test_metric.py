"""Each metric finds SciPy's neighbours, weights them by the same distances, and unrolls a sheet."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

import fastlle
from fastlle import LocallyLinearEmbedding
from fastlle.data import create_dataset
from fastlle.data.metric_form import BOOLEAN_METRICS
from fastlle.gallery import recovery
from helpers.comparisons import assert_models_agree
from helpers.references import compute_subspace_angle
from helpers.shapes import assert_unrolled, embed_lle, fit_lle, make_sheet, rotate_to_features

SHEET, FLAT = make_sheet(400)
X = rotate_to_features(SHEET, 6) + 3
QUERIES = rotate_to_features(make_sheet(20, 1)[0], 6) + 3
WEIGHTS = np.arange(1.0, 7)
SCIPY_NAMES = {"manhattan": "cityblock", "sokalmichener": "rogerstanimoto"}
QUADRATIC_METRICS = ("sqeuclidean", "correlation", "yule")
SPARSE_METRICS = (*BOOLEAN_METRICS, "hamming", "correlation", "braycurtis", "manhattan", "canberra")


def compute_reference_distances(A, B, metric, metric_params=None):
    if metric in BOOLEAN_METRICS:
        A = A != 0
        B = B != 0
    return abs(cdist(A, B, SCIPY_NAMES.get(metric, metric), **metric_params or {}))


def compute_reference_lengths(A, B, metric, metric_params):
    distances = compute_reference_distances(A, B, metric, metric_params)
    return np.sqrt(distances) if metric in QUADRATIC_METRICS else distances


@pytest.mark.parametrize(
    ("metric", "metric_params"),
    [
        ("manhattan", {}),
        ("chebyshev", {}),
        ("canberra", {}),
        ("braycurtis", {}),
        ("correlation", {}),
        ("sqeuclidean", {}),
        ("sqeuclidean", {"w": WEIGHTS}),
        ("minkowski", {}),
        ("minkowski", {"p": 3}),
        ("minkowski", {"p": 2, "w": WEIGHTS}),
        ("minkowski", {"p": 1.5, "w": WEIGHTS}),
        ("seuclidean", {"V": WEIGHTS}),
        ("mahalanobis", {"VI": np.eye(6) + 0.3}),
        (lambda a, b, power: (abs(a - b) ** power).sum() ** (1 / power), {"power": 2.5}),
    ],
)
def test_metric_matches_its_precomputed_lengths(metric, metric_params):
    model = fit_lle(X, metric=metric, metric_params=metric_params)
    expected = fit_lle(compute_reference_lengths(X, X, metric, metric_params), metric="precomputed")
    query_lengths = compute_reference_lengths(QUERIES, X, metric, metric_params)
    assert_models_agree(model, expected, QUERIES, query_lengths)
    np.testing.assert_array_equal(model.transform(X), model.embedding_)
    np.testing.assert_array_equal(model.transform(X[7:8]), model.embedding_[7:8])
    nearest_distances = model.nbrs_.kneighbors(QUERIES, 1)[0][:, 0]
    np.testing.assert_allclose(model.training_distance(QUERIES), nearest_distances, rtol=1e-6)


def test_weighted_correlation_is_cosine_after_weighted_centering():
    data = X[:30]  # SciPy computes each of these distances in Python
    centered = (data - np.average(data, 1, WEIGHTS, keepdims=True)) * np.sqrt(WEIGHTS)
    model = fit_lle(data, metric="correlation", metric_params={"w": WEIGHTS}, n_neighbors=6)
    expected = fit_lle(centered, metric="cosine", n_neighbors=6)
    np.testing.assert_allclose(model.weights_.toarray(), expected.weights_.toarray(), atol=1e-7)
    np.testing.assert_allclose(model.neighbors_.toarray(), expected.neighbors_.toarray())


@pytest.mark.parametrize("metric", ["sqeuclidean", "correlation"])
def test_quadratic_metric_keeps_its_own_radius_on_the_euclidean_path(metric):
    distances = cdist(X, X, metric)
    radius = np.quantile(distances, 0.04)
    model = fit_lle(X, metric=metric, radius=radius, n_neighbors=5, repair=False)
    assert model.report_.search == "kd_tree"
    is_neighbor = (distances <= radius) | (distances <= np.sort(distances)[:, 5:6])
    np.testing.assert_allclose(model.neighbors_.toarray(), distances * is_neighbor, atol=1e-12)


def draw_counts(rng, n_samples, is_signed):
    """Sparse counts with many tied distances, duplicates and unequal column frequencies."""
    counts = rng.poisson(0.6 * rng.random(60) ** 2, (n_samples, 60)).astype(float)
    counts[:, 0] += ~counts.any(axis=1)
    counts[-3:] = counts[:3]
    return counts * rng.normal(1, 1, counts.shape) if is_signed else counts


@pytest.mark.parametrize("is_signed", [False, True])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("metric", "metric_params"),
    [*((metric, {}) for metric in SPARSE_METRICS), ("minkowski", {"p": 3}), ("sqeuclidean", {})],
)
def test_search_is_exact(metric, metric_params, convert, is_signed, rng):
    counts = draw_counts(rng, 300, is_signed)
    graph = fastlle.neighbor_graph(convert(counts), 7, metric=metric, metric_params=metric_params)
    distances = compute_reference_distances(counts, counts, metric, metric_params)
    if metric == "russellrao":  # duplicates come first, at the least possible distance
        distances[cdist(counts != 0, counts != 0) == 0] = distances.min()
    np.fill_diagonal(distances, np.inf)
    expected = np.sort(distances)[:, :7]
    np.testing.assert_allclose(graph.data.reshape(-1, 7), expected, atol=1e-12)
    returned = np.take_along_axis(distances, graph.indices.reshape(-1, 7), axis=1)
    np.testing.assert_allclose(returned, expected, atol=1e-12)


@pytest.mark.parametrize("metric", SPARSE_METRICS)
def test_weights_use_the_distances_of_the_search(metric, rng):
    counts = draw_counts(rng, 120, is_signed=False)[:-3]
    indices = fastlle.neighbor_graph(counts, 6, metric=metric).indices.reshape(-1, 6)
    lengths = compute_reference_lengths(counts, counts, metric, {})
    if metric == "russellrao":
        lengths -= lengths.min()
    np.fill_diagonal(lengths, 0)
    for data in counts, sparse.csr_array(counts):
        W = fastlle.reconstruction_weights(data, indices, metric=metric, reg=1e-3).toarray()
        for sample in np.flatnonzero(np.take_along_axis(lengths, indices, axis=1).all(axis=1))[:30]:
            neighbors = indices[sample]
            squared = lengths[sample, neighbors] ** 2
            gram = (squared + squared[:, None] - lengths[np.ix_(neighbors, neighbors)] ** 2) / 2
            values, vectors = np.linalg.eigh(gram)
            gram = vectors * (abs(values) + 1e-3 * abs(values).sum()) @ vectors.T
            weights = np.linalg.solve(gram, np.ones(6))
            np.testing.assert_allclose(W[sample, neighbors], weights / weights.sum(), atol=1e-7)


@pytest.mark.parametrize("metric", [*SPARSE_METRICS, "chebyshev"])
def test_tied_neighbors_do_not_depend_on_the_order_of_the_index(metric, rng, tmp_path):
    n_features = 9 if metric in ("manhattan", "chebyshev") else 60  # few enough for a tree
    counts = draw_counts(rng, 330, is_signed=False)[:, :n_features]
    model = LocallyLinearEmbedding(metric=metric).fit(counts[:300])
    model.save(tmp_path / "model")
    loaded = fastlle.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.transform(counts[:300]), model.embedding_)
    np.testing.assert_allclose(loaded.transform(counts), model.transform(counts), atol=1e-9)


@pytest.mark.parametrize("metric", SPARSE_METRICS)
def test_eigenvectors_of_a_sparse_binary_code_span_its_sheet(metric, rng):
    flat = rng.random((600, 2)) * [3, 1.5]
    # Few bits flip within a neighbourhood, so no metric is near its upper bound there.
    bits = np.cos(0.7 * flat @ rng.standard_normal((2, 1000)) + rng.uniform(0, 7, 1000)) > 0.8
    model = LocallyLinearEmbedding(metric=metric, n_components=5, coordinates="lowest")
    model.fit(sparse.csr_array(bits))
    assert model.report_.search == "sparse"
    assert recovery(model.embedding_, flat).min() > 0.9
    np.testing.assert_array_equal(model.transform(bits), model.embedding_)
    assert fastlle.quality(sparse.csr_array(bits), flat, metric=metric, sample=30).continuity > 0.98


@pytest.mark.parametrize("metric", ["jaccard", "hamming", "correlation", "braycurtis"])
def test_memory_of_a_sparse_metric_depends_on_stored_entries(metric, rng):
    counts = sparse.csr_array(draw_counts(rng, 300, is_signed=False))
    wide = sparse.csr_array((counts.data, counts.indices << 22, counts.indptr), (300, 2**28))
    LocallyLinearEmbedding(metric=metric).fit(counts)  # loads the kernels
    tracemalloc.start()
    model = LocallyLinearEmbedding(metric=metric).fit(wide)
    np.testing.assert_array_equal(model.transform(wide), model.embedding_)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 5e7


@pytest.mark.parametrize(
    ("metric", "metric_params"),
    [("manhattan", {}), ("minkowski", {"p": 3}), ("minkowski", {"p": 3, "w": WEIGHTS})],
)
@pytest.mark.parametrize("unit", [1e-120, 1e120])
def test_minkowski_metrics_work_in_extreme_units(metric, metric_params, unit):
    model = fit_lle(unit * X, metric=metric, metric_params=metric_params)
    expected = fit_lle(X, metric=metric, metric_params=metric_params)
    assert_models_agree(model, expected, unit * QUERIES, QUERIES)
    np.testing.assert_allclose(model.neighbors_.toarray() / unit, expected.neighbors_.toarray())


def test_function_is_called_once_for_each_pair(rng):
    calls = []

    def count_calls(a, b):
        calls.append(None)
        return abs(a - b).sum()

    sources = rng.integers(400, size=500)
    targets = rng.integers(20, size=500)
    squared = create_dataset(X, count_calls).compute_squared_distances(sources, targets)
    np.testing.assert_allclose(squared, abs(X[sources] - X[targets]).sum(axis=1) ** 2)
    assert len(calls) == 500


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("value", [0, 0.1])
def test_constant_sample_is_rejected_under_correlation(convert, value, rng):
    counts = draw_counts(rng, 50, is_signed=False)
    counts[17] = value
    with pytest.raises(fastlle.InputError, match="undefined for row 17"):
        fit_lle(convert(counts), metric="correlation")


@pytest.mark.parametrize("metric", ["seuclidean", "mahalanobis"])
def test_default_variances_are_those_of_the_input(metric):
    data = SHEET * [1, 1e3, 1e-3]
    model = fit_lle(data, metric=metric)
    assert model.report_.search == "kd_tree"
    expected = embed_lle(cdist(data, data, metric), metric="precomputed")
    assert compute_subspace_angle(model.embedding_, expected) < 0.1


def test_haversine_crosses_the_antimeridian():
    positions = FLAT[:, ::-1] / 10 + [0.5, np.pi - 0.2]
    positions[:, 1] -= 2 * np.pi * (positions[:, 1] > np.pi)
    assert_unrolled(LocallyLinearEmbedding(metric="haversine").fit_transform(positions), ..., FLAT)
