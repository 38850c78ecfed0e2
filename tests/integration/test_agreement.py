"""Results agree with those of scikit-learn, tapkee and the papers."""

import itertools

import numpy as np
import pytest
import tapkee
from scipy.linalg import eigh
from sklearn import manifold

import fastlle
from fastlle.gallery import curved_box, recovery, swiss_roll
from helpers import references
from helpers.references import compute_subspace_angle
from helpers.shapes import METHODS, SOLVERS, embed_lle, fit_lle, make_sheet

DATASETS = {"roll": swiss_roll(1200, noise=0.05)[0], "wide": curved_box(900, 3, 40)[0]}


@pytest.mark.parametrize("name", DATASETS)
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("method", ["standard", "modified"])
def test_fit_and_transform_match_scikit_learn(name, solver, method):
    X = DATASETS[name][100:]
    queries = DATASETS[name][:100]
    model = fit_lle(X, method=method, eigen_solver=solver)
    peer = manifold.LocallyLinearEmbedding(n_neighbors=12, method=method, eigen_solver="dense")
    peer.fit(X)
    assert compute_subspace_angle(model.embedding_, peer.embedding_) < 0.1
    assert model.reconstruction_error_ == pytest.approx(peer.reconstruction_error_, 1e-4, 1e-14)
    signs = np.sign((model.embedding_ * peer.embedding_).sum(axis=0))
    np.testing.assert_allclose(model.transform(queries) * signs, peer.transform(queries), atol=2e-5)


@pytest.mark.parametrize(("name", "k", "d"), [("roll", 12, 2), ("wide", 25, 3)])
@pytest.mark.parametrize("method", references.MATRICES)
def test_alignment_matrix_matches_the_paper(name, k, d, method):
    X = DATASETS[name]
    neighbors = references.find_nearest(X, k)
    M = references.MATRICES[method](X, neighbors, d)
    matrix = fastlle.alignment_matrix(X, neighbors, method=method, n_components=d, reg=1e-3)
    np.testing.assert_allclose(matrix.toarray(), M, atol=1e-6)
    for solver in SOLVERS:
        Y = embed_lle(X, method=method, n_neighbors=k, n_components=d, eigen_solver=solver)
        assert compute_subspace_angle(Y, references.compute_lowest_eigenvectors(M, d)) < 0.1


@pytest.mark.parametrize("method", ["ltsa", "hessian"])
def test_tangent_methods_unroll(method):
    X, truth = swiss_roll(5000)
    assert recovery(embed_lle(X, method=method), truth).min() > 0.99


@pytest.mark.parametrize("seed", range(3))
def test_defaults_unroll_a_large_roll(seed):
    X, truth = swiss_roll(20_000, seed=seed)
    assert recovery(fastlle.LocallyLinearEmbedding().fit_transform(X), truth).min() > 0.95


def test_function_returns_the_estimators_embedding():
    X = DATASETS["roll"]
    Y, error = fastlle.locally_linear_embedding(X, n_neighbors=12, n_components=2, reg=1e-3)
    np.testing.assert_array_equal(Y, fit_lle(X).embedding_)
    assert error == fit_lle(X).reconstruction_error_


def test_stages_compose_to_the_estimator():
    X = DATASETS["roll"]
    graph = fastlle.neighbor_graph(X, 12)
    W = fastlle.reconstruction_weights(X, graph, reg=1e-3)
    expected = references.compute_weights(X, references.find_nearest(X, 12))
    np.testing.assert_allclose(W.toarray(), expected, atol=1e-9)
    model = fit_lle(X)
    np.testing.assert_allclose(model.weights_.toarray(), expected, atol=1e-9)
    np.testing.assert_allclose(model.neighbors_.toarray(), graph.toarray())
    errors = ((X - expected @ X) ** 2).sum(axis=1)
    np.testing.assert_allclose(
        fastlle.reconstruction_error(X, W, per_point=True), errors, atol=1e-12
    )
    assert fastlle.reconstruction_error(X, W) == pytest.approx(errors.sum())
    M = references.build_standard_matrix(X, references.find_nearest(X, 12))
    np.testing.assert_allclose(fastlle.embedding_matrix(W).toarray(), M, atol=1e-8)
    np.testing.assert_allclose(fastlle.embedding_operator(W) @ X, M @ X, atol=1e-7)
    Y, eigenvalues = fastlle.embedding_from_weights(W, 2)
    np.testing.assert_allclose(Y, model.embedding_, atol=1e-5)
    np.testing.assert_allclose(eigenvalues, model.eigenvalues_, rtol=1e-4)


def test_weights_of_two_closed_classes_are_refused():
    X = np.r_[make_sheet(100)[0], make_sheet(100)[0] + 50]
    with pytest.raises(fastlle.InputError, match="2 closed classes"):
        fastlle.embedding_from_weights(fastlle.reconstruction_weights(X, fastlle.neighbor_graph(X)))


@pytest.mark.parametrize("method", references.MATRICES)
def test_linear_forms_solve_the_generalized_eigenproblem(method):
    X = curved_box(500, 2, 6)[0]
    centered = X - X.mean(axis=0)
    M = references.MATRICES[method](X, references.find_nearest(X, 12), 2)
    expected = centered @ eigh(centered.T @ M @ centered, centered.T @ centered)[1][:, :2]
    model = fastlle.NeighborhoodPreservingEmbedding(n_neighbors=12, reg=1e-3, method=method).fit(X)
    assert compute_subspace_angle(model.transform(X), expected) < 0.01
    np.testing.assert_allclose(
        model.transform(X), (X - model.mean_) @ model.components_.T, atol=1e-12
    )


@pytest.mark.parametrize("method", ["standard", "ltsa"])
@pytest.mark.parametrize("n_samples", [60, 90])
def test_linear_forms_of_wide_data_lie_in_the_span_of_the_standardized_samples(
    method, n_samples, rng
):
    X = curved_box(n_samples, 2, 70)[0]
    X = (X + 0.01 * rng.normal(size=X.shape)) * rng.uniform(0.5, 2, 70)
    M = references.MATRICES[method](X, references.find_nearest(X, 12), 2)
    standardized = (X - X.mean(axis=0)) / X.std(axis=0)
    axes = np.linalg.svd(standardized, full_matrices=False).Vh[: n_samples - 1].T
    Z = standardized @ axes
    values, vectors = eigh(Z.T @ M @ Z, Z.T @ Z, subset_by_index=(0, 1))
    expected = axes @ vectors / X.std(axis=0)[:, None]
    model = fastlle.NeighborhoodPreservingEmbedding(n_neighbors=12, reg=1e-3, method=method)
    components = model.fit(np.c_[X, np.full(n_samples, 0.1)]).components_
    np.testing.assert_allclose(model.eigenvalues_, values, rtol=1e-5)
    np.testing.assert_allclose(abs(components[:, :-1]), abs(expected.T), atol=1e-6)
    assert not components[:, -1].any()


@pytest.mark.parametrize(("method", "tapkee_method"), [("standard", "npe"), ("ltsa", "lltsa")])
def test_linear_forms_match_tapkee(method, tapkee_method, rng):
    # tapkee matches the slow reference only where X'X and X'MX are diagonal, as for symmetric X.
    x, y = rng.random((2, 60)) * [[1.5], [1]]
    signs = np.array(list(itertools.product([-1, 1], repeat=3)))
    X = (np.c_[np.cos(x), y, 3 * np.sin(x)] * signs[:, None]).reshape(-1, 3)
    expected = tapkee.embed(
        np.asfortranarray(X.T), method=tapkee_method, num_neighbors=12, target_dimension=2
    )
    model = fastlle.NeighborhoodPreservingEmbedding(n_neighbors=12, reg=1e-3, method=method)
    assert compute_subspace_angle(model.fit_transform(X), expected) < 0.1


@pytest.mark.parametrize("method", METHODS)
def test_ten_columns_match_the_dense_solver(method):
    X = curved_box(600, 4, 30)[0]
    options = {"method": method, "n_components": 10, "n_neighbors": 70}
    expected = embed_lle(X, eigen_solver="dense", **options)
    assert compute_subspace_angle(embed_lle(X, **options), expected) < 0.1
