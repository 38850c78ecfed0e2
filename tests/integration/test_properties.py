"""Properties that hold for randomly drawn inputs."""

import pickle

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.distance import cdist

import fastlle
from helpers.references import compute_subspace_angle
from helpers.shapes import METHODS, embed_lle, fit_lle, make_sheet, rotate_to_features

seeds = st.integers(0, 10_000)
methods = st.sampled_from(METHODS)


@given(seeds, st.integers(1, 40), st.integers(1, 30), st.sampled_from([0, 1e-9, 1e-3, 10, "auto"]))
def test_weights_sum_to_one(seed, k, n_features, reg):
    X = np.random.default_rng(seed).standard_normal((60, n_features))
    W = fastlle.reconstruction_weights(X, fastlle.neighbor_graph(X, k), reg=reg)
    np.testing.assert_allclose(W.sum(axis=1), 1, atol=1e-9)
    if reg == 0 and k > 2 * n_features + 2:
        np.testing.assert_allclose(W @ X, X, atol=1e-7)


@given(
    seeds,
    methods,
    st.sampled_from([3, 5, 40]),
    st.floats(-100, 100),
    st.sampled_from([1e-3, "auto"]),
)
def test_invariance_to_similarity_transforms_and_sample_order(
    seed, method, n_features, exponent, reg
):
    X = make_sheet(400, seed)[0]
    order = np.random.default_rng(seed).permutation(400)
    transformed = (rotate_to_features(X, n_features, seed) + 100)[order] * 10**exponent
    options = {"method": method, "reg": reg, "coordinates": "lowest"}
    Y = embed_lle(transformed, **options)
    expected = embed_lle(X, **options)[order]
    assert compute_subspace_angle(Y, expected) < 0.05
    np.testing.assert_allclose(Y, expected, atol=2e-4)


@given(
    seeds, methods, st.integers(60, 400), st.integers(1, 3), st.sampled_from(["arpack", "lobpcg"])
)
def test_every_solver_agrees_with_the_dense_one(seed, method, n_samples, d, solver):
    X = make_sheet(n_samples, seed)[0] + 0.02 * np.random.default_rng(seed).standard_normal(
        (n_samples, 3)
    )
    X = np.c_[X, np.sin(X[:, :2] * 2)]
    dense = fit_lle(X, method=method, n_components=d, eigen_solver="dense")
    iterative = fit_lle(X, method=method, n_components=d, eigen_solver=solver)
    assert compute_subspace_angle(dense.embedding_, iterative.embedding_) < 0.1
    np.testing.assert_allclose(iterative.eigenvalues_, dense.eigenvalues_, rtol=1e-4, atol=1e-13)


@given(seeds, methods, st.integers(30, 400), st.integers(1, 5), st.integers(2, 9))
def test_degenerate_data_gets_finite_coordinates_that_transform_reproduces(
    seed, method, n_samples, n_groups, n_levels
):
    rng = np.random.default_rng(seed)
    X = rng.integers(0, n_levels, (n_samples, 4)).astype(float)
    X += 10.0 ** rng.integers(0, 4) * rng.integers(0, n_groups, (n_samples, 1))
    X += 1e-7 * rng.standard_normal(X.shape) * rng.integers(0, 2, (n_samples, 1))
    model = fastlle.LocallyLinearEmbedding(method=method).fit(X)
    assert np.isfinite(model.embedding_).all()
    np.testing.assert_array_equal(model.transform(X), model.embedding_)
    np.testing.assert_allclose(model.weights_.sum(axis=1), 1)


@given(seeds, methods)
def test_thread_count_changes_nothing(seed, method):
    X = make_sheet(3000, seed)[0]
    expected = embed_lle(X, method=method, n_jobs=1)
    np.testing.assert_allclose(embed_lle(X, method=method, n_jobs=2), expected, atol=1e-7)


@given(
    seeds,
    st.sampled_from(["array", "float32", "frame", "sparse", "distances", "manhattan", "sweep"]),
    st.sampled_from([None, 150]),
)
def test_model_shares_no_memory_with_the_caller(seed, kind, n_landmarks):
    X = rotate_to_features(make_sheet(200, seed)[0], 9)
    queries = rotate_to_features(make_sheet(9)[0], 9)
    if kind == "distances":
        queries = cdist(queries, X)
        X = cdist(X, X)
    converters = {"frame": lambda X: pd.DataFrame(X, copy=False), "sparse": sparse.csr_array}
    user_input = converters.get(kind, np.asarray)(X.astype("f4") if kind == "float32" else X)
    metric = {"distances": "precomputed", "manhattan": "manhattan"}.get(kind, "euclidean")
    model = fastlle.LocallyLinearEmbedding(metric=metric, n_landmarks=n_landmarks)
    if kind == "sweep":
        result = fastlle.sweep(user_input, n_neighbors=10, reg="auto")
        model = result.best_
        Y = result.embeddings[0]
    else:
        Y = model.fit_transform(user_input)
    snapshot = pickle.loads(pickle.dumps(model))
    Y *= 3
    np.testing.assert_array_equal(model.embedding_, snapshot.embedding_)
    input_values = user_input.data if kind == "sparse" else np.asarray(user_input)
    for array in X, input_values, model.embedding_, model.scales_, model.neighbors_.data:
        if array.flags.writeable:
            array[...] = 7
    model.rows_["component"][:] = 5
    np.testing.assert_array_equal(model.transform(queries), snapshot.transform(queries))
    np.testing.assert_array_equal(model.weights_.toarray(), snapshot.weights_.toarray())
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(model)).transform(queries), snapshot.transform(queries)
    )


@given(seeds, methods, st.integers(2, 6))
def test_transform_is_continuous_at_training_samples(seed, method, n_features):
    X = np.random.default_rng(seed).standard_normal((150, n_features))
    model = fastlle.LocallyLinearEmbedding(method=method).fit(X)
    for perturbed in X + 1e-7, X.astype(np.float32):
        np.testing.assert_allclose(model.transform(perturbed), model.embedding_, atol=1e-5)
