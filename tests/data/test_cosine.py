"""The cosine metric is the Euclidean one on normalized samples."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse

import fastlle
from helpers.comparisons import assert_models_agree
from helpers.shapes import METHODS, fit_lle, make_sheet, make_sparse, rotate_to_features


def make_lifted_sheet(n_samples):
    """A sheet away from the origin, so that normalizing it keeps two dimensions."""
    return np.c_[make_sheet(n_samples)[0], np.full(n_samples, 3)]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array, make_sparse])
def test_cosine_ignores_the_norm(method, convert, rng):
    X = make_lifted_sheet(600)
    normalized = X / np.linalg.norm(X, axis=1, keepdims=True)
    assert_models_agree(
        fit_lle(convert(X * rng.uniform(0.1, 9, (600, 1))), method=method, metric="cosine"),
        fit_lle(normalized, method=method),
        convert(5 * X[:9] + 0.01),
        normalized[:9] + 0.0005,
    )


@pytest.mark.parametrize(
    "options",
    [{}, {"n_neighbors": 60}, {"neighbors_algorithm": "kd_tree"}, {"n_landmarks": 400}],
    ids=str,
)
def test_wide_float32_samples_are_normalized_on_read(options):
    rng = np.random.default_rng(0)
    X = rotate_to_features(make_lifted_sheet(600), 300) + 0.01 * rng.random((600, 300))
    X = np.rint(1000 * X)  # integers, so that multiples of a sample are exact
    X = np.r_[X * rng.integers(1, 9, (600, 1)), 3 * X[:5], np.zeros((1, 300))]
    normalized = (X / np.maximum(np.linalg.norm(X, axis=1, keepdims=True), 1)).astype(np.float32)
    X = X.astype(np.float32)
    model = fit_lle(X, metric="cosine", random_state=0, **options)
    expected = fit_lle(normalized, random_state=0, **options)
    assert model.report_.duplicates == expected.report_.duplicates
    assert_models_agree(model, expected, 2 * X[:9].astype(float), normalized[:9])
    assert fastlle.quality(X, expected.embedding_, metric="cosine").trustworthiness == (
        pytest.approx(fastlle.quality(normalized, expected.embedding_).trustworthiness)
    )

    queries = X[:9].copy()
    coordinates = model.transform(queries)
    X[:] = 1  # the model has its own copy
    np.testing.assert_array_equal(model.transform(queries), coordinates)
    np.testing.assert_array_equal(model.training_distance(queries), 0)


def test_cosine_does_not_copy_wide_float32_samples():
    X = rotate_to_features(make_lifted_sheet(3000), 2000).astype(np.float32)
    peak_bytes = {}
    for metric in 2 * ["cosine", "euclidean"]:  # the first pass also loads code
        tracemalloc.start()
        fit_lle(X, metric=metric)
        peak_bytes[metric] = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak_bytes["cosine"] < peak_bytes["euclidean"] + X.nbytes / 4
