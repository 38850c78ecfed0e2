"""M⁺ as the context of a PETSc shell matrix. `eigensolvers.pseudoinverse` explains the steps.

PETSc's own options, from the PETSC_OPTIONS variable, override the choices made here.
"""

from typing import Any

import numpy as np
from petsc4py import PETSc

from fastlle.errors import ConvergenceError

_INNER_TOL = 1e-8  # of an iterative solve; below the eigensolver's default tolerance
_MAX_BACKWARD_ERROR = 100 * _INNER_TOL
_MAX_INNER_ITERATIONS = 20_000  # a solve that needs more has stagnated
_DIVERGENCE_TOL = 1e12  # BiCGStab's residual grows by many orders before it converges
_ILU_SHIFT = 0.1  # keeps the incomplete factorization of the nearly singular A stable


def _set_up_solver(solver: Any, max_megabytes: int) -> None:
    """Call `setUp` with default MUMPS options, and leave PETSc's global options unchanged."""
    # Fail rather than exceed this rank's memory (23). Scaling (8) does not help these matrices,
    # and every rank would store its factors for all rows.
    defaults = {"mat_mumps_icntl_23": max_megabytes, "mat_mumps_icntl_8": 0}
    for code, package in (2, "parmetis"), (1, "ptscotch"):  # parallel orderings; the last is faster
        if solver.comm.size > 1 and PETSc.Sys.hasExternalPackage(package):
            defaults |= {"mat_mumps_icntl_28": 2, "mat_mumps_icntl_29": code}
    options = PETSc.Options()
    defaults = {name: value for name, value in defaults.items() if name not in options}
    for name, value in defaults.items():
        options[name] = value
    solver.setUp()
    for name in defaults:
        del options[name]


def _create_solver(matrix: Any, is_symmetric: bool, max_factor_megabytes: int | None) -> Any:
    """Return a direct solver, or an iterative one if `max_factor_megabytes` is None."""
    solver = PETSc.KSP().create(matrix.comm)
    solver.setOperators(matrix)
    preconditioner = solver.getPC()
    if max_factor_megabytes is None:
        solver.setType("cg" if is_symmetric else "bcgsl")
        solver.setTolerances(rtol=_INNER_TOL, divtol=_DIVERGENCE_TOL, max_it=_MAX_INNER_ITERATIONS)
        preconditioner.setType("sor" if is_symmetric else "bjacobi")
        if not is_symmetric:
            shifted = matrix.copy()
            shifted.shift(_ILU_SHIFT)
            solver.setOperators(matrix, shifted)
    else:
        solver.setType("preonly")
        preconditioner.setType("cholesky" if is_symmetric else "lu")
        has_mumps = PETSc.Sys.hasExternalPackage("mumps")
        preconditioner.setFactorSolverType("mumps" if has_mumps else "superlu_dist")
    solver.setFromOptions()
    _set_up_solver(solver, max_factor_megabytes or 0)
    reason = preconditioner.getFailedReason()
    if reason == PETSc.PC.FailedReason.FACTOR_OUTMEMORY:
        raise MemoryError("The factor needs more memory than the ranks have. Add nodes.")
    if reason:
        raise ConvergenceError(
            f"The factorization failed with PETSc's reason {reason}, as it does for a singular "
            "matrix. Raise reg or n_neighbors."
        )
    return solver


def _call_solver(solver: Any, b: Any, x: Any, transposed: bool = False) -> None:
    (solver.solveTranspose if transposed else solver.solve)(b, x)
    if (reason := solver.getConvergedReason()) < 0:
        raise ConvergenceError(
            f"PETSc's linear solver failed with reason {reason}. Raise reg, or use "
            "eigen_solver='shift-invert'."
        )


def _project_out(unit_vector: Any, vector: Any) -> None:
    vector.axpy(-vector.dot(unit_vector), unit_vector)


class SymmetricPseudoinverse:
    """Solves with `matrix`, which is M plus a small shift."""

    def __init__(self, matrix: Any, null_vector: Any, max_factor_megabytes: int | None) -> None:
        self._null_vector = null_vector
        self._solver = _create_solver(matrix, True, max_factor_megabytes)
        self._right_side = matrix.createVecRight()

    def mult(self, _: Any, x: Any, out: Any) -> None:
        """out = M⁺ x. PETSc calls this method by name."""
        x.copy(self._right_side)
        _project_out(self._null_vector, self._right_side)
        _call_solver(self._solver, self._right_side, out)
        _project_out(self._null_vector, out)


class NormalPseudoinverse:
    """Solves with `matrix` and its transpose: A = I - W, plus one at `grounded_index`."""

    def __init__(
        self, matrix: Any, null_vector: Any, max_factor_megabytes: int | None, grounded_index: int
    ) -> None:
        self._null_vector = null_vector
        self._solver = _create_solver(matrix, False, max_factor_megabytes)
        self._transpose_solver = self._solver
        self._intermediate, self._right_side = matrix.createVecs()
        self._left_null_vector = matrix.createVecRight()
        local_rows = np.arange(*self._right_side.getOwnershipRange())
        self._right_side.array[:] = local_rows == grounded_index
        # Some packages, such as SuperLU_DIST, solve incorrectly with a factor's transpose.
        if max_factor_megabytes is None or not self._find_left_null_vector(matrix):
            transpose = matrix.copy().transpose()
            self._transpose_solver = _create_solver(transpose, False, max_factor_megabytes)
            if not self._find_left_null_vector(matrix):
                raise ConvergenceError("PETSc's solves are inaccurate. Raise reg, or use MUMPS.")
        self._left_null_vector.normalize()

    def _solve_transposed(self, b: Any, x: Any) -> None:
        solver = self._transpose_solver
        _call_solver(solver, b, x, transposed=solver is self._solver)

    def _find_left_null_vector(self, matrix: Any) -> bool:
        """Solve for the left null vector; return whether its residual is small."""
        residual = self._intermediate
        self._solve_transposed(self._right_side, self._left_null_vector)
        matrix.multTranspose(self._left_null_vector, residual)
        residual.axpy(-1, self._right_side)
        return bool(residual.norm() < _MAX_BACKWARD_ERROR * self._left_null_vector.norm())

    def mult(self, _: Any, x: Any, out: Any) -> None:
        """out = M⁺ x. PETSc calls this method by name."""
        x.copy(self._right_side)
        _project_out(self._null_vector, self._right_side)
        self._solve_transposed(self._right_side, self._intermediate)
        _project_out(self._left_null_vector, self._intermediate)
        _call_solver(self._solver, self._intermediate, out)
        _project_out(self._null_vector, out)
