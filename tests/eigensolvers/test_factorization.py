"""The float32 factor, and the fallbacks for an inaccurate factorization."""

from unittest.mock import Mock

import numpy as np
import pytest
from scipy import sparse

from fastlle import ConvergenceError
from fastlle.eigensolvers import cost, factorization, solver
from fastlle.eigensolvers.multifrontal.substitution import Factor
from fastlle.eigensolvers.operators import NormalOperator
from fastlle.gallery import swiss_roll
from fastlle.kernels.csr import get_csr_arrays
from fastlle.runtime.threads import limit_threads
from helpers.references import compute_subspace_angle
from helpers.shapes import embed_lle, fit_lle, make_sheet


@pytest.mark.parametrize(("perturbation", "n_superlu_calls"), [(1e-9, 0), (1e-2, 1)])
def test_inaccurate_factor_is_refined_or_replaced(perturbation, n_superlu_calls, monkeypatch):
    X = make_sheet()[0]
    expected = embed_lle(X)

    class PerturbedFactor(Factor):
        def __init__(self, *arguments, **keywords):
            super().__init__(*arguments, **keywords)
            entries = self._factors[0].double
            entries *= 1 + perturbation * np.cos(np.arange(len(entries)))

    refinement = Mock(wraps=factorization._add_iterative_refinement)
    superlu = Mock(wraps=factorization._factor_with_superlu)
    monkeypatch.setattr(factorization, "Factor", PerturbedFactor)
    monkeypatch.setattr(factorization, "_add_iterative_refinement", refinement)
    monkeypatch.setattr(factorization, "_factor_with_superlu", superlu)
    assert compute_subspace_angle(embed_lle(X), expected) < 0.01
    assert (refinement.call_count, superlu.call_count) == (1, n_superlu_calls)


def test_no_accurate_factor_raises(monkeypatch):
    monkeypatch.setattr(factorization, "_MAX_BACKWARD_ERROR", 0)
    with pytest.raises(ConvergenceError, match="No factorization of I - W is accurate"):
        embed_lle(make_sheet()[0])


def force_precision(monkeypatch, is_single):
    monkeypatch.setattr(solver, "_MIN_FLOPS_PER_ENTRY_FOR_SINGLE", 0 if is_single else np.inf)
    monkeypatch.setattr(solver, "_MIN_REG_PER_SAMPLE_FOR_SINGLE", 0)


@pytest.mark.parametrize(
    ("options", "expected_precisions"),
    [
        ({"reg": 1e-3}, ["single"]),
        ({"reg": 1e-2}, ["single"]),
        ({"reg": 1e-6}, ["single", "double"]),
        ({"reg": 1e-8}, ["single", "double"]),
        ({"reg": 1e-10}, ["single", "double"]),
        ({"reg": 1e-3, "n_components": 3, "n_neighbors": 7}, ["single"]),
        ({"reg": 1e-3, "tol": 1e-7}, ["double"]),
        ({"reg": 1e-3, "eigen_solver": "lobpcg"}, ["double"]),
    ],
)
def test_single_factor_is_used_only_where_it_gives_the_same_answer(
    options, expected_precisions, monkeypatch
):
    X = swiss_roll(5000)[0]
    force_precision(monkeypatch, is_single=False)
    expected = fit_lle(X, **options)
    factor = Mock(wraps=Factor)
    monkeypatch.setattr(factorization, "Factor", factor)
    force_precision(monkeypatch, is_single=True)
    model = fit_lle(X, **options)
    precisions = ["single" if call.kwargs["is_single"] else "double" for call in factor.mock_calls]
    assert precisions == expected_precisions
    assert compute_subspace_angle(model.embedding_, expected.embedding_) < 1e-3
    np.testing.assert_allclose(model.report_.eigenvalues, expected.report_.eigenvalues, rtol=1e-4)


@pytest.mark.parametrize("reg", [1e-3, 1e-6, 1e-10])
def test_single_factor_gives_the_same_subspace(reg, monkeypatch):
    operator = NormalOperator(get_csr_arrays(fit_lle(swiss_roll(5000)[0], reg=reg).weights_))

    def compute_subspace():
        with limit_threads():
            problem = solver.Eigensolver().create_problem(operator, 0, np.arange(5000))
            return problem.compute_subspace(24)

    force_precision(monkeypatch, is_single=False)
    expected = compute_subspace()
    force_precision(monkeypatch, is_single=True)
    pairs = compute_subspace()
    np.testing.assert_allclose(pairs.values[:12], expected.values[:12], rtol=1e-3)
    assert compute_subspace_angle(pairs.vectors[:, :8], expected.vectors[:, :8]) < 0.01


@pytest.mark.parametrize(("reg", "is_single"), [(1e-3, True), (1e-6, False)])
def test_reg_selects_the_precision_of_a_single_factorization(reg, is_single, monkeypatch):
    factor = Mock(wraps=Factor)
    monkeypatch.setattr(factorization, "Factor", factor)
    fit_lle(swiss_roll(20_000)[0], reg=reg)
    assert [call.kwargs["is_single"] for call in factor.mock_calls] == [is_single]


@pytest.mark.parametrize("n", [2000, 100_000])
def test_single_factor_misses_no_localized_eigenvector(n, monkeypatch):
    """Two samples beside a path make a block that is singular in float64, but not in float32."""
    path = sparse.diags_array([0.5, 0.5], offsets=[-1, 1], shape=(n + 2, n + 2), format="lil")
    for row, weight, columns in [
        (0, 1.0, [1, 2]),
        (n - 1, 1.0, [n - 2, n - 3]),
        (n, 1.7, [n + 1, 0]),
        (n + 1, (1 - 1e-13) / 1.7, [n, 0]),
    ]:
        path[row] = 0
        path[row, columns] = weight, 1 - weight
    operator = NormalOperator(get_csr_arrays(sparse.csr_array(path)))
    force_precision(monkeypatch, is_single=True)
    with limit_threads():
        problem = solver.Eigensolver().create_problem(operator, 0, np.arange(n + 2))
        vector = problem.solve_eigenpairs(1).vectors[n:, 0]
    np.testing.assert_allclose(abs(vector), np.array([1.7, 1]) / np.hypot(1.7, 1), rtol=1e-2)


def test_single_factor_is_refined_if_a_double_one_would_not_fit(monkeypatch):
    X = swiss_roll(5000)[0]
    force_precision(monkeypatch, is_single=False)
    expected = fit_lle(X, eigen_solver="shift-invert").embedding_
    force_precision(monkeypatch, is_single=True)
    factor = Mock(wraps=Factor)
    monkeypatch.setattr(factorization, "Factor", factor)
    monkeypatch.setattr(factorization, "_MAX_SINGLE_BACKWARD_ERROR", 1e-9)
    monkeypatch.setattr(
        cost, "count_factor_bytes", lambda _, plan, is_single, n_vectors: 0 if is_single else 1e18
    )
    assert (
        compute_subspace_angle(fit_lle(X, eigen_solver="shift-invert").embedding_, expected) < 1e-5
    )
    assert factor.call_count == 1
    monkeypatch.setattr(factorization, "_MAX_SINGLE_BACKWARD_ERROR", 0)
    with pytest.raises(MemoryError, match="The factor for 5,000 samples needs"):
        fit_lle(X, eigen_solver="shift-invert")
