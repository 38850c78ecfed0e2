"""Dense distance matrices."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist

import fastlle
from helpers.comparisons import add_defects, assert_models_agree
from helpers.references import compute_subspace_angle
from helpers.shapes import METHODS, assert_unrolled, embed_lle, fit_lle, make_sheet

X, FLAT = make_sheet(600)
QUERIES = make_sheet(40, seed=1)[0]
DISTANCES = cdist(X, X)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("data", [X, add_defects(X)], ids=["clean", "defects"])
def test_distances_match_coordinates(method, data):
    options = {"method": method, "reg": "auto", "coordinates": "lowest"}
    model = fit_lle(cdist(data, data), metric="precomputed", **options)
    assert_models_agree(model, fit_lle(data, **options), cdist(QUERIES, data), QUERIES)


@pytest.mark.parametrize("method", METHODS)
def test_non_euclidean_distances_are_unrolled(method):
    distances = cdist(FLAT, FLAT, "minkowski", p=1.5).astype(np.float32)
    Y = embed_lle(distances, method=method, metric="precomputed", reg="auto")
    assert_unrolled(Y, slice(None), FLAT)


def test_condensed_distances_match_the_square_matrix():
    model = fit_lle(pdist(X), metric="precomputed")
    assert model.n_features_in_ == len(X)
    assert_models_agree(model, fit_lle(X), cdist(QUERIES, X), QUERIES)


def test_negative_rounding_error_counts_as_zero():
    Y = embed_lle(DISTANCES - 1e-15 * np.eye(len(X)), metric="precomputed")
    assert compute_subspace_angle(Y, embed_lle(X)) < 0.01


@pytest.mark.parametrize(
    ("distances", "message"),
    [
        (DISTANCES[:50], r"square.*\(50, 600\)"),
        (pdist(X)[1:], "179,699 distances.*squareform"),
        (-DISTANCES, "Negative values.*row 0"),
        (np.exp(-DISTANCES), "to itself is 1"),
        (np.triu(DISTANCES), "not symmetric"),
        (np.where(DISTANCES > 2, np.nan, DISTANCES), "NaN at row 0"),
        (np.where(DISTANCES > 0.3, 0, DISTANCES), "'no edge'.*sparse"),
        (np.where(DISTANCES > 0.3, 1e200, DISTANCES), r"1e\+200"),
    ],
)
def test_invalid_distances_are_rejected(distances, message):
    with pytest.raises(fastlle.InputError, match=message):
        fit_lle(distances, metric="precomputed")


def test_operations_that_need_features_are_rejected():
    with pytest.raises(fastlle.InputError, match="precomputed"):
        fit_lle(DISTANCES, metric="precomputed").inverse_transform(np.zeros((1, 2)))
    with pytest.raises(fastlle.InputError, match="precomputed"):
        fastlle.NeighborhoodPreservingEmbedding(metric="precomputed").fit(DISTANCES)
