"""Selecting a solver, falling back on another, and reporting failure."""

from unittest.mock import Mock

import numpy as np
import pytest

from fastlle import ConvergenceError, LocallyLinearEmbedding
from fastlle.eigensolvers import solver
from fastlle.gallery import curved_box
from helpers.references import compute_subspace_angle
from helpers.shapes import embed_lle, fit_lle


@pytest.fixture
def noise():
    """Samples whose lowest LTSA eigenvalues are tightly clustered."""
    return np.random.default_rng(0).standard_normal((1000, 50))


def test_large_eigenvalues_select_the_iterative_solver():
    assert fit_lle(curved_box(8000, 6, 64)[0], reg=1e-2).report_.solver == "lobpcg"


def test_failed_iteration_falls_back_on_the_factorization(monkeypatch):
    X = curved_box(8000, 6, 64)[0]
    expected = embed_lle(X, reg=1e-4, eigen_solver="shift-invert")
    iterate = solver.Eigenproblem._iterate_within_budget
    errors = []

    def record_errors(*arguments):
        try:
            return iterate(*arguments)
        except ConvergenceError as error:
            errors.append(str(error))
            raise

    monkeypatch.setattr(solver.Eigenproblem, "_iterate_within_budget", record_errors)
    model = fit_lle(X, reg=1e-4)
    assert errors == ["M's lowest eigenvalues are too small to find by iteration."]
    assert model.report_.solver == "shift-invert"
    assert compute_subspace_angle(model.embedding_, expected) < 0.1


@pytest.mark.parametrize("method", ["standard", "ltsa"])
def test_half_blocks_agree_with_full_blocks(method, noise, monkeypatch):
    expected = fit_lle(noise, method=method, eigen_solver="shift-invert", repair=False)
    monkeypatch.setattr(solver, "_MIN_SAMPLES_FOR_HALF_BLOCKS", 0)
    lanczos = Mock(wraps=solver.run_lanczos)
    monkeypatch.setattr(solver, "run_lanczos", lanczos)
    model = fit_lle(noise, method=method, eigen_solver="shift-invert", repair=False)
    assert lanczos.call_args.args[1].shape[2] == 4
    np.testing.assert_allclose(model.report_.eigenvalues, expected.report_.eigenvalues, rtol=1e-5)


@pytest.mark.parametrize("name", ["shift-invert", "lobpcg"])
def test_unconverged_solver_raises(name, noise):
    with pytest.raises(ConvergenceError, match="max_iter=1"):
        embed_lle(noise, method="ltsa", eigen_solver=name, max_iter=1, tol=1e-10)


@pytest.mark.parametrize("name", ["auto", "lobpcg"])
def test_clustered_eigenvalues_converge_by_default(name, noise):
    model = fit_lle(noise, method="ltsa", eigen_solver=name)
    assert model.report_.solver_error <= 1e-4
    assert np.isfinite(model.embedding_).all()


def test_memory_limit_selects_the_iterative_solver_or_raises(monkeypatch):
    X = curved_box(9000, 4, 20)[0]
    assert LocallyLinearEmbedding(coordinates="lowest").fit(X).report_.solver == "shift-invert"
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "300")
    assert LocallyLinearEmbedding(coordinates="lowest").fit(X).report_.solver == "lobpcg"
    for name in ("dense", "shift-invert"):
        with pytest.raises(MemoryError, match="needs about .* GB, but this process may use 0.31"):
            LocallyLinearEmbedding(eigen_solver=name, coordinates="lowest").fit(X)
