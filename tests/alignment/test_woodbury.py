"""Weights from the d x d system equal those from the k x k system, solved in exact arithmetic."""

from fractions import Fraction

import numpy as np
import pytest

from fastlle.alignment.weights import Ridge, solve_weights
from fastlle.data import create_dataset
from fastlle.graph.neighbor_graph import NeighborGraph
from fastlle.runtime.threads import limit_threads


def solve_exact_weights(offsets, reg):
    Z = np.vectorize(Fraction)(offsets)
    gram = Z @ Z.T
    identity = np.eye(len(Z), dtype=int)
    system = np.c_[gram + Fraction(reg) * np.trace(gram) * identity, identity.sum(axis=1)]
    for i in range(len(Z)):
        system[i] /= system[i, i]
        system -= np.outer(system[:, i] - identity[i], system[i])
    return (system[:, -1] / system[:, -1].sum()).astype(float)


@pytest.mark.parametrize(("reg", "tolerance"), [(1e-3, 1e-11), (1e-12, 1e-3)])
@pytest.mark.parametrize("n_features", [1, 3, 5])
def test_weights_are_exact_for_mixed_degrees(rng, n_features, reg, tolerance):
    X = rng.integers(-99, 99, (37, n_features)) + np.arange(37)[:, None] / 64
    degrees = np.r_[8, rng.integers(0, 9, 35), 0]
    targets = [(i + 1 + rng.permutation(36)[:k]) % 37 for i, k in enumerate(degrees)]
    indices = np.concatenate(targets).astype(np.int32)
    graph = NeighborGraph.from_degrees(degrees, indices, np.zeros(len(indices)))
    with limit_threads():
        weights = solve_weights(create_dataset(X), graph, Ridge(reg))
    for sample in np.flatnonzero(degrees):
        expected = solve_exact_weights(X[targets[sample]] - X[sample], reg)
        # With at most d neighbors, G is well conditioned, and 1 - Z c would cancel.
        atol = 1e-9 if reg < 1e-9 and degrees[sample] <= n_features else tolerance
        actual = weights[graph.indptr[sample] : graph.indptr[sample + 1]]
        np.testing.assert_allclose(actual, expected, rtol=0, atol=atol)


@pytest.mark.parametrize("reg", [1e-3, 1e-6])
@pytest.mark.parametrize("distance", [0, 1e-9, 0.3])
def test_distance_weights_match_those_from_gram_matrices(rng, distance, reg):
    X = rng.standard_normal((40, 3))
    queries = X[:21] + distance * rng.standard_normal((21, 3))
    degrees = np.r_[8, rng.integers(1, 9, 20)]
    indices = np.concatenate([i + np.arange(k, dtype=np.int32) for i, k in enumerate(degrees)])
    graph = NeighborGraph.from_degrees(degrees, indices, np.zeros(len(indices)))
    results = []
    for padding in (0, 0), (0, 9):  # with more features than neighbors, G is solved
        dataset = create_dataset(np.pad(X, ((0, 0), padding)))
        centers = dataset.prepare_queries(np.pad(queries, ((0, 0), padding)))
        with limit_threads():
            results.append(solve_weights(dataset, graph, Ridge(reg, "distance"), centers))
    np.testing.assert_allclose(*results, rtol=0, atol=1e-8)


@pytest.mark.parametrize("scale", [1, 1e-60, 1e60])
@pytest.mark.parametrize(("n_features", "data_rank"), [(3, 3), (5, 5), (5, 3), (4, 1)])
@pytest.mark.parametrize("d", [1, 2, 3])
def test_tangent_weights_match_truncated_svd(rng, d, n_features, data_rank, scale):
    X = scale * rng.standard_normal((37, data_rank)) @ rng.standard_normal((data_rank, n_features))
    degrees = np.r_[9, rng.integers(1, 10, 36)]
    targets = [(i + 1 + rng.permutation(36)[:k]) % 37 for i, k in enumerate(degrees)]
    indices = np.concatenate(targets).astype(np.int32)
    graph = NeighborGraph.from_degrees(degrees, indices, np.zeros(len(indices)))
    with limit_threads():
        weights = solve_weights(create_dataset(X), graph, Ridge(1e-6, "tangent", d))
    for sample, actual in enumerate(np.split(weights, graph.indptr[1:-1])):
        U, singular_values, _ = np.linalg.svd(X[targets[sample]] - X[sample])
        eigenvalues = np.zeros(len(U))
        eigenvalues[: len(singular_values[:d])] = singular_values[:d] ** 2
        expected = U @ (U.sum(axis=0) / (eigenvalues + 1e-6 * (singular_values**2).sum()))
        np.testing.assert_allclose(actual, expected / expected.sum(), rtol=0, atol=1e-7)


def test_tangent_weights_keep_one_of_two_equal_axes():
    X = np.array([[0.0, 0], [2, 0], [1, 0], [0, 2], [0, 1]])
    graph = NeighborGraph.from_dense(np.array([[1, 2, 3, 4]]), np.zeros((1, 4)))
    with limit_threads():
        weights = solve_weights(create_dataset(X), graph, Ridge(1e-9, "tangent", 1))
    np.testing.assert_allclose(np.sort(weights @ X[1:]), [0, 3 / 2.2], atol=1e-7)
