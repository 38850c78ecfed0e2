"""An approximate inverse of M = A'A, as p(A) p(A)' for a polynomial p.

A has the square root of M's condition number, so p needs the square root of the degree that a
polynomial in M would. A's eigenvalues are complex, so GMRES chooses p.
"""

from typing import Self

import numpy as np

from fastlle.eigensolvers import multivector
from fastlle.eigensolvers.operators import NormalOperator
from fastlle.eigensolvers.panels import (
    allocate_panels,
    map_panels,
    multiply_panel,
    scale_to_float32,
)
from fastlle.kernels.launch import allocate_aligned
from fastlle.kernels.types import Array

# With a larger relative residual, A's eigenvalues surround zero, and no polynomial inverts it.
_MAX_RESIDUAL = 0.1


def _compute_gmres_roots(operator: NormalOperator, start: Array, degree: int) -> Array | None:
    """Return the roots of 1 - x p(x), or None if GMRES stagnates on the column `start`."""
    basis = allocate_aligned(degree + 1, len(start), 1)
    H = np.zeros((degree + 1, degree))
    basis[0] = start / np.linalg.norm(start)
    for j in range(degree):  # Arnoldi iteration
        image = operator.shifted_matrix.apply(basis[j], basis[j + 1])
        H[: j + 1, j] = multivector.project_out(basis[: j + 1], image)[:, 0]
        H[j + 1, j] = np.linalg.norm(image)
        image /= H[j + 1, j] + 1e-300
    e1 = np.eye(degree + 1)[0]
    if np.linalg.norm(e1 - H @ np.linalg.lstsq(H, e1)[0]) > _MAX_RESIDUAL:
        return None
    return np.linalg.eigvals(np.linalg.lstsq(H[:-1].T, H.T @ H)[0])  # harmonic Ritz values


def _sort_leja(roots: Array) -> list[complex]:
    """Return one root of each conjugate pair in Leja order, which prevents overflow."""
    roots = roots[roots.imag >= 0]
    ordered = []
    log_distances = 1e-9 * abs(roots)  # only selects the first root
    with np.errstate(divide="ignore"):
        for _ in roots:
            root = complex(roots[np.argmax(log_distances)])
            ordered.append(root)
            for conjugate in {root, root.conjugate()}:
                log_distances += np.log(abs(roots - conjugate))
    return ordered


class GMRESPolynomialPreconditioner:
    """Operates in place on blocks whose size is a multiple of `PANEL_WIDTH`."""

    def __init__(self, operator: NormalOperator, roots: Array, noise: Array) -> None:
        self._ones = np.ones(len(operator))
        self._roots = _sort_leja(roots)
        factors = operator.get_factors()
        self._factors = [scale_to_float32(factor, self._ones, self._ones) for factor in factors]
        self._panels = allocate_panels(3, len(operator))
        # A is far from normal, so I - A p(A) amplifies a few directions, which would stall LOBPCG.
        # One step of subspace iteration finds them, and `apply` deflates them.
        basis = allocate_aligned(*noise.shape)
        zero_column = np.zeros((len(noise), 1))
        residuals = noise
        for transposed in False, True:
            multivector.orthonormalize_block(residuals, zero_column, zero_column[None][:0], basis)
            solutions = self._apply_polynomial(basis.copy(), transposed)
            residuals = basis - factors[transposed].apply(solutions)
        gram = multivector.compute_inner_products(residuals, residuals)
        squared_gains, directions = np.linalg.eigh(gram)
        squared_gains = np.maximum(squared_gains, 1)
        coefficients = directions * np.sqrt(squared_gains - 1) / squared_gains
        self._deflation_basis = multivector.combine_columns(residuals, coefficients, basis)

    @classmethod
    def from_operator(cls, operator: NormalOperator, degree: int, noise: Array) -> Self | None:
        """Return None if no polynomial inverts A. One direction is deflated per `noise` column."""
        roots = _compute_gmres_roots(operator, noise[:, :1].copy(), degree)
        return None if roots is None else cls(operator, roots, noise)

    def _apply_polynomial(self, block: Array, transposed: bool) -> Array:
        """Overwrite `block` with p(A) @ block, or p(A') @ block, by Richardson steps."""
        matrix = self._factors[transposed]
        b = self._panels[0]

        def iterate_panel() -> Array:
            x, buffer = self._panels[1:]
            x[:] = 0
            for root in self._roots:
                if root.imag:  # one real double step for the root and its conjugate
                    scale = abs(root) ** -2
                    multiply_panel(matrix, x, (x, b), buffer, -1, 0, 1, 0)
                    factors = -scale, 2 * root.real * scale, 0, 1
                    multiply_panel(matrix, buffer, (buffer, b), x, *factors)
                else:
                    multiply_panel(matrix, x, (x, b), buffer, -1 / root.real, 1, 1 / root.real, 0)
                    x, buffer = buffer, x
            return x

        return map_panels(block, (self._ones, self._ones), b, iterate_panel)

    def apply(self, block: Array) -> Array:
        """Approximate M⁻¹ @ `block`."""
        self._apply_polynomial(block, transposed=True)
        multivector.project_out(self._deflation_basis, block)
        return self._apply_polynomial(block, transposed=False)
