"""The values of `reg_rule`, and the tolerances of the methods."""

import numpy as np
import pytest

import fastlle
from helpers import references
from helpers.shapes import fit_lle, make_sheet

X = make_sheet(600)[0]


def compute_condition_ridge(G):
    """The smallest ridge that gives a condition number of at most 100."""
    smallest, largest = np.linalg.eigvalsh(G)[[0, -1]]
    return max(0, (0.01 * largest - smallest) / 0.99)


@pytest.mark.parametrize("n_features", [3, 20])
@pytest.mark.parametrize(
    ("rule", "compute_ridge"),
    [
        ("trace", lambda G: 0.01 * np.trace(G)),
        ("mean", lambda G: 0.01 * np.trace(G) / len(G)),
        ("fixed", lambda G: 0.01),
        ("condition", compute_condition_ridge),
    ],
)
def test_ridge_rule_matches_its_definition(n_features, rule, compute_ridge, rng):
    data = rng.random((200, n_features))
    indices = references.find_nearest(data, 8)
    W = fastlle.reconstruction_weights(data, indices, reg=0.01, reg_rule=rule)
    expected = references.compute_weights(data, indices, compute_ridge)
    np.testing.assert_allclose(W.toarray(), expected, atol=1e-8)


def test_tangent_rule_solves_on_the_leading_directions():
    indices = references.find_nearest(X, 12)
    W = fastlle.reconstruction_weights(X, indices, reg=1e-4, reg_rule="tangent").toarray()
    for sample in range(0, 600, 50):
        offsets = X[indices[sample]] - X[sample]
        values, vectors = np.linalg.eigh(offsets @ offsets.T)
        G = vectors[:, -2:] * values[-2:] @ vectors[:, -2:].T + 1e-4 * values.sum() * np.eye(12)
        weights = np.linalg.solve(G, np.ones(12))
        np.testing.assert_allclose(W[sample, indices[sample]], weights / weights.sum(), atol=1e-8)


@pytest.mark.parametrize(("method", "tolerance"), [("modified", 5), ("hessian", 1)])
def test_tolerance_that_discards_every_direction_is_rejected(method, tolerance):
    with pytest.raises(fastlle.InputError, match=f"{method}_tol={tolerance} "):
        fit_lle(X, method=method, **{f"{method}_tol": tolerance})
