"""What each value of `coordinates` gives, and what "auto" chooses."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import procrustes
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits, make_blobs
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import fastlle
from fastlle import LocallyLinearEmbedding
from fastlle.coordinates import selection
from fastlle.coordinates.component_layout import arrange_components
from fastlle.data import create_dataset
from fastlle.gallery import curved_box, recovery, swiss_roll
from helpers.shapes import (
    METHODS,
    compute_1nn_accuracy,
    compute_roughness,
    make_sparse,
    rotate_to_features,
)

ROLL, SHEET = swiss_roll(8000, noise=0.25, seed=5)
DIGITS, LABELS = load_digits(return_X_y=True)
DIGITS = DIGITS + 0.01 * np.random.default_rng(5).random(DIGITS.shape)  # breaks ties


def test_independent_coordinates_lie_in_the_span_of_low_eigenvectors():
    model = LocallyLinearEmbedding(coordinates="independent").fit(ROLL)
    assert (model.report_.n_solved, model.report_.output_kind) == (len(ROLL), "combination")
    assert model.report_.faithful
    assert recovery(model.embedding_, SHEET).min() > 0.95
    lowest = fastlle.embedding_from_weights(model.weights_, 2 * model.report_.n_eigenvectors)[0]
    assert recovery(lowest, model.embedding_).min() > 0.9999
    quotients = ((model.embedding_ - model.weights_ @ model.embedding_) ** 2).sum(axis=0)
    np.testing.assert_allclose(model.eigenvalues_, quotients, rtol=1e-4)


@pytest.mark.parametrize("method", METHODS)
def test_clusters_are_refined(method):
    model = LocallyLinearEmbedding(method=method).fit(DIGITS)
    scores = fastlle.quality(DIGITS, model.embedding_)
    assert (model.report_.coordinates, model.report_.output_kind) == ("refined", "refined")
    assert scores.visible_neighbors > scores.pca.visible_neighbors + 0.4
    assert compute_1nn_accuracy(model.embedding_, LABELS) > 0.97
    assert compute_1nn_accuracy(PCA(2).fit_transform(DIGITS), LABELS) < 0.7


@pytest.mark.parametrize("method", METHODS)
def test_clusters_are_spread_within_the_span(method):
    model = LocallyLinearEmbedding(method=method, coordinates="independent").fit(DIGITS)
    scores = fastlle.quality(DIGITS, model.embedding_)
    assert model.report_.coordinates == "spread"
    assert scores.visible_neighbors > scores.pca.visible_neighbors + 0.25
    # Hessian LLE assumes d-dimensional patches, so on digits its eigenvectors are the noisiest:
    # perturbing the input by 1e-6 moves its accuracy between 0.905 and 0.93.
    assert compute_1nn_accuracy(model.embedding_, LABELS) > (0.9 if method == "hessian" else 0.93)


def test_a_refinement_that_scores_below_its_start_is_discarded(monkeypatch, rng):
    monkeypatch.setattr(selection, "refine_layout", lambda _, Y, *__: rng.random(Y.shape))
    model = LocallyLinearEmbedding().fit(DIGITS)
    assert model.report_.output_kind == "smoothed"
    assert compute_roughness(model.embedding_, DIGITS).max() < 0.2


@pytest.mark.parametrize("d", [1, 3, 4, 8, 20])
def test_any_number_of_columns_is_no_worse_than_the_lowest(d):
    models = (LocallyLinearEmbedding(n_components=d, coordinates=c) for c in ("auto", "lowest"))
    default, lowest = (fastlle.quality(DIGITS, model.fit_transform(DIGITS)) for model in models)
    assert default.visible_neighbors > lowest.visible_neighbors - 0.01


def test_ten_columns_classify_new_samples_as_well_as_pca():
    accuracies = [
        make_pipeline(reducer, KNeighborsClassifier(10))
        .fit(DIGITS[::2], LABELS[::2])
        .score(DIGITS[1::2], LABELS[1::2])
        for reducer in (LocallyLinearEmbedding(n_components=10), PCA(10))
    ]
    assert accuracies[0] >= accuracies[1]


@pytest.mark.parametrize("convert", [np.asarray, make_sparse, lambda X: X + 1e9])
def test_principal_coordinates_follow_pca(convert):
    Y = LocallyLinearEmbedding(coordinates="principal", n_components=3).fit_transform(
        convert(DIGITS)
    )
    assert recovery(Y, PCA(3).fit_transform(DIGITS)).min() > 0.95


@pytest.mark.parametrize("coordinates", ["auto", "lowest", "independent", "isometric"])
@pytest.mark.parametrize("d", [2, 5, 10])
def test_separate_components_stay_separate(d, coordinates):
    X, labels = make_blobs(600, n_features=40, centers=6, random_state=d)
    Y = LocallyLinearEmbedding(n_components=d, coordinates=coordinates).fit_transform(X)
    assert adjusted_rand_score(labels, KMeans(6, n_init=10, random_state=0).fit_predict(Y)) > 0.95


def test_a_long_tail_does_not_squeeze_its_component(rng):
    Y = rng.standard_normal((2000, 2))
    Y[0] = 300
    dataset = create_dataset(np.r_[rng.random((1000, 3)), rng.random((1000, 3)) + 9])
    tail_ratio = Y[1:1000].std() / np.ptp(Y[:1000])
    arrange_components(dataset, Y, np.array([0, 1000, 2000]), np.array([False, False]))
    assert (Y[1:1000].std(axis=0) / np.ptp(Y[:1000], axis=0)).min() > 2.5 * tail_ratio


@pytest.mark.parametrize("X", [ROLL, DIGITS, curved_box(12_000, 8, 30)[0]], ids=len)
def test_sample_order_and_threads_change_nothing_and_the_report_refits(X, rng):
    model = LocallyLinearEmbedding().fit(X)
    order = rng.permutation(len(X))
    shuffled = LocallyLinearEmbedding(n_jobs=1).fit_transform(X[order])
    np.testing.assert_allclose(shuffled, model.embedding_[order], atol=1e-9)
    names = "n_neighbors", "reg", "reg_rule", "method", "coordinates"
    refitted = LocallyLinearEmbedding(**{name: getattr(model.report_, name) for name in names})
    np.testing.assert_allclose(refitted.fit_transform(X), model.embedding_, atol=1e-9)


@pytest.mark.parametrize("X", [ROLL, DIGITS], ids=len)
def test_refits_are_stable(X):
    model = LocallyLinearEmbedding().fit(X)
    for unit in 2, 1e-3 * np.pi:
        scaled = LocallyLinearEmbedding().fit(X * unit)
        assert procrustes(scaled.embedding_, model.embedding_)[2] < (1e-12 if unit == 2 else 0.01)
        np.testing.assert_allclose(scaled.scales_, unit * model.scales_, rtol=0.02)
    assert procrustes(LocallyLinearEmbedding().fit_transform(X[1:]), model.embedding_[1:])[2] < 0.02


@settings(max_examples=60)
@given(
    st.integers(0, 999),
    st.sampled_from(METHODS),
    st.sampled_from(["auto", "isometric", "principal", "spread", "independent"]),
    st.integers(30, 300),
    st.integers(1, 5),
    st.integers(1, 5),
)
def test_columns_are_orthonormal_for_any_data(seed, method, coordinates, n_samples, dimension, d):
    X = rotate_to_features(np.random.default_rng(seed).standard_normal((n_samples, dimension)), 6)
    model = LocallyLinearEmbedding(method=method, coordinates=coordinates, n_components=d).fit(X)
    np.testing.assert_allclose(model.embedding_.T @ model.embedding_, np.eye(d), atol=1e-6)
    assert np.isfinite(model.scales_).all()


@pytest.mark.parametrize("seed", range(6))
def test_unrepaired_duplicates_never_give_zero_columns(seed):
    rng = np.random.default_rng(seed)
    X = np.repeat(rng.random((20, 3)), rng.integers(1, 6, 20), axis=0)
    Y = LocallyLinearEmbedding(repair=False, symmetric=True, n_neighbors=16).fit_transform(X)
    np.testing.assert_allclose(Y.T @ Y, np.eye(2), atol=1e-6)


@pytest.mark.parametrize(("n_samples", "d"), [(32, 5), (60, 8), (100, 20)])
def test_many_columns_from_few_samples(n_samples, d, rng):
    X = rng.random((n_samples, 60))
    Y = LocallyLinearEmbedding(n_components=d).fit_transform(X)
    assert compute_roughness(Y, X).mean() < 0.9


def test_a_sizeable_island_stays_a_component_at_any_k(rng):
    X = np.r_[rng.random((1000, 60)), rng.random((100, 60)) + 2]
    assert LocallyLinearEmbedding(n_neighbors=40).fit(X).report_.component_sizes == [1000, 100]
