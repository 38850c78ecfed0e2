"""Whole fits of inputs that collapse or crash plain LLE, and of inputs that need no repair."""

import numpy as np
import pytest
from sklearn import manifold

from fastlle import InputError, LocallyLinearEmbedding
from fastlle.gallery import recovery, swiss_roll
from helpers.defects import DEFECTS, FLAT, N_SHEET, SHEET
from helpers.references import compute_lowest_eigenvectors, compute_subspace_angle
from helpers.shapes import METHODS, assert_unrolled, compute_roughness


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("defect", DEFECTS)
def test_sheet_is_unrolled_despite_defect(defect, method, rng):
    X = DEFECTS[defect](rng)
    model = LocallyLinearEmbedding(method=method).fit(X)
    assert_unrolled(model.embedding_, slice(N_SHEET), FLAT)
    np.testing.assert_array_equal(model.transform(X), model.embedding_)


@pytest.mark.parametrize("method", METHODS)
def test_line_and_lattice_are_recovered(method):
    line = FLAT[:, :1]
    lattice = np.indices((35, 22)).reshape(2, -1).T.astype(float)
    for X, truth in [(line * [1, -2, 3], line), (lattice, lattice)]:
        assert_unrolled(LocallyLinearEmbedding(method=method).fit_transform(X), slice(None), truth)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", METHODS)
def test_clean_data_is_not_repaired(method):
    X, truth = swiss_roll(20_000)
    model = LocallyLinearEmbedding(method=method).fit(X)
    assert (model.report_.n_solved, model.report_.added_edges) == (20_000, 0)
    assert recovery(model.embedding_, truth).min() > 0.97


@pytest.mark.parametrize("k", [1, 2, 3, 4, 100, 299])
def test_any_neighbor_count_gives_smooth_axes(k):
    Y = LocallyLinearEmbedding(n_neighbors=k).fit_transform(SHEET[:300])
    assert compute_roughness(Y, SHEET[:300], 1).max() < 0.1
    assert (np.sort(Y**2, axis=0)[-6:].sum(axis=0) < 0.5).all()


@pytest.mark.parametrize("n_samples", range(3, 16))
def test_tiny_input_gives_lowest_eigenvectors(n_samples):
    model = LocallyLinearEmbedding().fit(SHEET[:n_samples])
    assert model.n_neighbors_ == min(12, n_samples - 1)
    W = model.weights_.toarray()
    np.testing.assert_allclose(W.sum(axis=1), 1)
    if n_samples > 3:  # three samples have only one centered plane
        A = np.eye(n_samples) - W
        expected = compute_lowest_eigenvectors(A.T @ A, 2)
        assert compute_subspace_angle(model.embedding_, expected) < 0.1
    np.testing.assert_allclose(model.embedding_.T @ model.embedding_, np.eye(2), atol=1e-12)


def test_repair_false_matches_scikit_learn(rng):
    X = DEFECTS["off-manifold samples"](rng)
    X = np.r_[X + 0.01 * rng.standard_normal(X.shape), [[9.0, 9, 9]]]
    model = LocallyLinearEmbedding(n_neighbors=12, reg=1e-3, repair=False).fit(X)
    expected = manifold.LocallyLinearEmbedding(n_neighbors=12, eigen_solver="dense").fit(X)
    assert model.report_.n_solved == len(X)
    assert compute_subspace_angle(model.embedding_, expected.embedding_) < 0.1


def test_repair_false_rejects_several_closed_classes():
    with pytest.raises(InputError, match="repair=False.*2 closed classes.*2 component"):
        LocallyLinearEmbedding(repair=False).fit(np.r_[SHEET, SHEET + 50])


@pytest.mark.parametrize("options", [{}, {"reg": 1e-3}, {"n_landmarks": 700}])
def test_excluded_sample_equals_its_weights_times_embedding(options, rng):
    with_outliers = DEFECTS["outliers"](rng)[:-1]
    small_components = DEFECTS["small components"](rng)[N_SHEET : N_SHEET + 30]
    X = np.r_[with_outliers, SHEET[:9], small_components, SHEET[:200] + 80]
    model = LocallyLinearEmbedding(**options).fit(X)
    is_excluded = model.rows_["status"] != "solved"
    assert is_excluded.sum() > 8
    np.testing.assert_allclose(
        (model.weights_ @ model.embedding_)[is_excluded], model.embedding_[is_excluded], atol=1e-9
    )
