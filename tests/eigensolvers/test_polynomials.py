"""LOBPCG with the polynomial preconditioners, against the factorization."""

import numpy as np
import pytest
from scipy import sparse

from fastlle.eigensolvers import solver
from fastlle.eigensolvers.gmres_polynomial import GMRESPolynomialPreconditioner
from fastlle.eigensolvers.operators import NormalOperator
from fastlle.gallery import curved_box
from fastlle.kernels.csr import get_csr_arrays
from fastlle.runtime.threads import limit_threads
from helpers.references import compute_subspace_angle
from helpers.shapes import METHODS, fit_lle


@pytest.mark.parametrize("method", METHODS)
def test_iterative_solver_agrees_with_factorization(method, monkeypatch):
    X = curved_box(3000, 6, 20)[0]
    options = {"method": method, "reg": 1e-2, "n_neighbors": 15}
    expected = fit_lle(X, eigen_solver="shift-invert", **options)
    monkeypatch.setattr(solver, "_MAX_FLOPS_PER_ENTRY", 0)
    model = fit_lle(X, **options)
    assert model.report_.solver == "lobpcg"
    assert compute_subspace_angle(model.embedding_, expected.embedding_) < 0.1


@pytest.mark.parametrize("n_components", [2, 12])
def test_gmres_polynomial_leaves_at_most_two_chebyshev_steps(n_components, monkeypatch):
    X = curved_box(6000, 5, 20)[0] + 0.01 * np.random.default_rng(0).standard_normal((6000, 20))
    options = {"reg": 1e-2, "n_neighbors": 20, "n_components": n_components}
    expected = fit_lle(X, eigen_solver="shift-invert", **options)
    monkeypatch.setattr(solver, "_MAX_FLOPS_PER_ENTRY", 0)
    n_steps = {}
    for name, min_condition in ("gmres", 0), ("chebyshev", np.inf):
        monkeypatch.setattr(solver, "_MIN_CONDITION_FOR_GMRES", min_condition)
        model = fit_lle(X, **options)
        assert compute_subspace_angle(model.embedding_, expected.embedding_) < 0.02
        n_steps[name] = model.report_.solver_steps
    assert n_steps["gmres"] <= 2 < 4 <= n_steps["chebyshev"]


def test_no_gmres_polynomial_if_eigenvalues_surround_zero(rng):
    W = sparse.csr_array(rng.standard_normal((500, 500)) * (rng.random((500, 500)) < 0.02))
    operator = NormalOperator(get_csr_arrays(W))
    noise = rng.random((500, 16)) - 0.5
    with limit_threads():
        assert GMRESPolynomialPreconditioner.from_operator(operator, 30, noise) is None
