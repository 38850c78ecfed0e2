"""The eigensolvers' kernels on small inputs, for a run with NUMBA_DISABLE_JIT=1."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.neighbors import kneighbors_graph

from fastlle.eigensolvers import solver
from fastlle.eigensolvers.multifrontal import bisection, numeric, ordering
from fastlle.eigensolvers.multifrontal.substitution import Factor
from fastlle.eigensolvers.operators import NormalOperator, SymmetricOperator
from fastlle.kernels.csr import get_csr_arrays
from fastlle.runtime.threads import limit_threads
from helpers.references import compute_subspace_angle
from helpers.shapes import fit_lle


@pytest.mark.parametrize("is_symmetric", [False, True])
def test_fronts_shared_between_threads(is_symmetric, rng, monkeypatch):
    monkeypatch.setattr(numeric, "_MIN_SHARED_FRONT_SIZE", 10)
    monkeypatch.setattr(numeric, "_MIN_BLAS_COLUMNS", 8)
    monkeypatch.setattr(bisection, "_MIN_VERTICES_TO_COARSEN", 0)
    monkeypatch.setattr(ordering, "_LEAF_SIZE", 12)
    pattern = kneighbors_graph(rng.random((70, 2)), 5)
    matrix = sparse.csr_array(pattern.multiply(rng.normal(0, 2, pattern.shape)))
    if is_symmetric:
        matrix = sparse.csr_array(matrix @ matrix.T + sparse.eye_array(70))
    operator = (SymmetricOperator if is_symmetric else NormalOperator)(get_csr_arrays(matrix))
    b = rng.random((70, 3))
    with limit_threads(2):
        plan = solver.Eigensolver().plan_factorization(operator, 0)
        factor = Factor(plan, operator.shifted_matrix, is_symmetric=is_symmetric)
        x = factor.solve(b, False)
    np.testing.assert_allclose(operator.shifted_matrix.to_csr_array() @ x, b, atol=1e-7)


def test_single_factor(rng, monkeypatch):
    monkeypatch.setattr(solver, "_MIN_FLOPS_PER_ENTRY_FOR_SINGLE", 0)
    monkeypatch.setattr(numeric, "_MIN_BLAS_COLUMNS", 8)
    X = rng.random((60, 2))
    model = fit_lle(X, n_neighbors=6, eigen_solver="shift-invert", repair=False)
    expected = fit_lle(X, n_neighbors=6, eigen_solver="dense", repair=False)
    assert compute_subspace_angle(model.embedding_, expected.embedding_) < 0.01


def test_polynomial_preconditioners(rng, monkeypatch):
    monkeypatch.setattr(solver, "_MIN_CONDITION_FOR_GMRES", 0)
    monkeypatch.setattr(solver, "_MAX_FLOPS_PER_ENTRY", 0)
    monkeypatch.setattr(solver, "ITERATIVE_BLOCK_SIZE", 8)
    X = rng.random((110, 8))
    options = {"n_neighbors": 5, "reg": 1.0, "tol": 0.01, "repair": False}
    model = fit_lle(X, **options)
    expected = fit_lle(X, eigen_solver="dense", **options)
    assert model.report_.solver == "lobpcg"
    assert compute_subspace_angle(model.embedding_, expected.embedding_) < 1
