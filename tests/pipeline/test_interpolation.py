"""Samples that are interpolated: by `transform`, by `inverse_transform`, and from landmarks."""

import numpy as np
import pytest

from fastlle import LocallyLinearEmbedding
from fastlle.gallery import recovery, swiss_roll
from helpers.comparisons import add_defects
from helpers.shapes import METHODS, assert_unrolled, fit_lle, make_sheet, rotate_to_features

X, FLAT = make_sheet(600)
QUERIES, QUERIES_FLAT = make_sheet(40, seed=1)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("options", [{"radius": 0.3}, {"symmetric": True}, {"n_landmarks": 650}])
def test_options_work_with_repairs_and_transform(method, options):
    data = add_defects(X)
    model = LocallyLinearEmbedding(method=method, **options).fit(data)
    assert_unrolled(model.embedding_, slice(600), FLAT)
    np.testing.assert_allclose(model.transform(data), model.embedding_, atol=1e-12)
    assert recovery(model.transform(QUERIES), QUERIES_FLAT).min() > 0.9


@pytest.mark.parametrize("method", METHODS)
def test_inverse_transform_inverts_transform(method):
    data = rotate_to_features(X, 10)
    queries = rotate_to_features(QUERIES, 10)
    model = fit_lle(data, method=method)
    assert np.abs(model.inverse_transform(model.transform(queries)) - queries).max() < 0.05
    np.testing.assert_array_equal(model.inverse_transform(model.embedding_), data)


def test_samples_are_interpolated_from_landmarks():
    data, truth = swiss_roll(300_000)
    model = LocallyLinearEmbedding(method="ltsa", n_landmarks=4000).fit(data)
    assert model.report_.n_solved <= 4000
    assert recovery(model.embedding_, truth).min() > 0.99
