"""Missing values under `metric="nan_euclidean"`."""

import numpy as np
import pytest
from scipy.spatial import KDTree
from sklearn.impute import KNNImputer

from fastlle import InputError, LocallyLinearEmbedding, load
from fastlle.data import create_dataset
from fastlle.gallery import recovery, swiss_roll
from helpers.shapes import rotate_to_features


def remove_values(X, fraction, rng):
    is_missing = rng.random(X.shape) < fraction
    is_missing[is_missing.all(axis=1)] = False
    return np.where(is_missing, np.nan, X)


def impute_values(X):
    return create_dataset(X, "nan_euclidean").complete_source


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("fraction", [0.01, 0.03, 0.1])
def test_incomplete_samples_do_not_join_the_layers_of_a_roll(fraction, seed):
    X, truth = swiss_roll(1500, 0, seed)
    X = remove_values(X, fraction, np.random.default_rng(seed))
    is_complete = np.isfinite(X).all(axis=1)
    model = LocallyLinearEmbedding(metric="nan_euclidean").fit(X)
    assert model.report_.search == "kd_tree"
    assert recovery(model.embedding_[is_complete], truth[is_complete]).min() > 0.95
    surface = KDTree(swiss_roll(100_000)[0])
    assert surface.query(impute_values(X))[0].max() < 1  # the layers are 6.3 apart


@pytest.mark.parametrize(("n_features", "fraction"), [(10, 0.03), (30, 0.1), (200, 0.03)])
def test_imputation_is_at_least_as_accurate_as_scikit_learn(n_features, fraction, rng):
    X = rotate_to_features(swiss_roll(600, 0.1)[0], n_features)
    incomplete = remove_values(X, fraction, rng)
    is_missing = np.isnan(incomplete)
    imputed = impute_values(incomplete)
    np.testing.assert_array_equal(imputed[~is_missing], X[~is_missing])
    assert abs(imputed - X).mean() < abs(KNNImputer().fit_transform(incomplete) - X).mean()


@pytest.mark.parametrize("n_features", [3, 30])
def test_training_samples_keep_their_coordinates(n_features, rng, tmp_path):
    X = remove_values(rotate_to_features(swiss_roll(800)[0], n_features), 0.1, rng)
    original = X.copy()
    model = LocallyLinearEmbedding(metric="nan_euclidean").fit(X)
    np.testing.assert_array_equal(X, original)
    X[:] = 0
    model.save(tmp_path / "model")
    for each in model, load(tmp_path / "model"):
        np.testing.assert_array_equal(each.transform(original), model.embedding_)
        np.testing.assert_array_equal(each.transform(original[::-7]), model.embedding_[::-7])


def test_complete_training_data_accepts_incomplete_queries(rng):
    X, truth = swiss_roll(1200)
    X = rotate_to_features(X, 20)
    model = LocallyLinearEmbedding(metric="nan_euclidean").fit(X[:1000])
    np.testing.assert_array_equal(
        model.embedding_, LocallyLinearEmbedding().fit_transform(X[:1000])
    )
    Y = model.transform(remove_values(X[1000:], 0.1, rng))
    assert recovery(Y, truth[1000:]).min() > 0.98


@pytest.mark.parametrize("unit", [1e-200, 2.54, 1e200])
def test_imputation_ignores_unit_and_sample_order(unit, rng):
    X = remove_values(rotate_to_features(swiss_roll(500)[0], 20), 0.1, rng)
    order = rng.permutation(500)
    np.testing.assert_allclose(impute_values(unit * X[order]) / unit, impute_values(X)[order])


def test_degenerate_patterns_are_imputed(rng):
    X = np.c_[rng.integers(3, size=(40, 4)), np.full(40, np.nan)]
    X[np.arange(40), np.arange(40) % 4] = np.nan
    for n_samples in 1, 2, 40:
        assert np.isfinite(impute_values(X[:n_samples])).all()


@pytest.mark.parametrize(
    ("sample", "message"),
    [([np.nan] * 3, "Row 5 .* no value"), ([1, np.inf, np.nan], "infinity at row 5, column 1")],
)
def test_sample_without_finite_values_is_rejected(sample, message):
    X = swiss_roll(50)[0]
    X[5] = sample
    with pytest.raises(InputError, match=message):
        impute_values(X)


def test_inverse_transform_is_finite(rng):
    X = rotate_to_features(swiss_roll(800)[0], 10)
    model = LocallyLinearEmbedding(metric="nan_euclidean").fit(remove_values(X, 0.03, rng))
    assert np.median(abs(model.inverse_transform(model.embedding_ + 1e-5) - X).max(axis=1)) < 0.1
    assert np.isfinite(model.inverse_transform(model.embedding_)).all()
