"""The kernels of `fastlle.alignment` as bounds-checked Python (NUMBA_DISABLE_JIT=1)."""

import numpy as np
import pytest

import fastlle
from fastlle.gallery import recovery
from helpers import references
from helpers.shapes import METHODS, fit_lle, make_sheet


@pytest.mark.parametrize("method", METHODS)
def test_method_matches_reference(method):
    X, _ = make_sheet(70)
    neighbors = references.find_nearest(X, 12)
    M = fastlle.alignment_matrix(X, neighbors, method=method, reg=1e-3).toarray()
    if method in references.MATRICES:
        np.testing.assert_allclose(M, references.MATRICES[method](X, neighbors, 2), atol=1e-6)
    Y = fit_lle(X, method=method, eigen_solver="shift-invert").embedding_
    assert references.compute_subspace_angle(Y, references.compute_lowest_eigenvectors(M, 2)) < 0.1


def test_high_rank_patches_match_reference(rng):
    X = rng.standard_normal((24, 30))
    neighbors = references.find_nearest(X, 19)
    M = fastlle.alignment_matrix(X, neighbors, method="ltsa").toarray()
    np.testing.assert_allclose(M, references.build_ltsa_matrix(X, neighbors, 2), atol=1e-8)


def test_hessian_recovers_line():
    line = np.sort(np.random.default_rng(0).random((30, 1)), axis=0) * [1, 2]
    assert recovery(fit_lle(line, method="hessian", n_neighbors=6).embedding_, line).min() > 0.99


@pytest.mark.parametrize("n_features", [3, 9])  # fewer and more than neighbors
def test_transform_is_continuous_at_training_samples(n_features):
    X = np.pad(make_sheet(40)[0], ((0, 0), (0, n_features - 3)))
    model = fit_lle(X, n_neighbors=8, reg="auto", coordinates="independent")
    np.testing.assert_allclose(model.transform(X[:5] + 1e-9), model.embedding_[:5], atol=1e-5)


def test_tangent_weights_ignore_zero_features():
    X, _ = make_sheet(40)
    neighbors = references.find_nearest(X, 8)
    narrow, wide = (
        fastlle.alignment_matrix(data, neighbors, reg=1e-3, reg_rule="tangent").toarray()
        for data in (X, np.pad(X, ((0, 0), (0, 6))))  # only the wide one needs Gram matrices
    )
    np.testing.assert_allclose(narrow, wide, atol=1e-9)
