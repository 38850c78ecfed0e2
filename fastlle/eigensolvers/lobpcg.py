"""LOBPCG, and the Chebyshev-filtered subspace iteration that starts it."""

from collections.abc import Callable
from itertools import count

import numpy as np

from fastlle.eigensolvers import multivector
from fastlle.eigensolvers.chebyshev import ChebyshevPreconditioner
from fastlle.eigensolvers.convergence import apply_rayleigh_ritz, estimate_error
from fastlle.eigensolvers.operators import Eigenpairs, Operator
from fastlle.kernels.elementwise import copy_array
from fastlle.kernels.launch import allocate_aligned
from fastlle.kernels.types import Array

_FILTER_DEGREE_FACTOR = 2.0  # damps the upper spectrum by cosh(4), about 27
_PRECONDITIONER_DEGREE_FACTOR = 1.0  # LOBPCG's own acceleration makes up for a lower degree
_MIN_CONVERGENCE_FACTOR = 0.2  # no step with a polynomial preconditioner reduces the error more


def filter_subspace(
    operator: Operator, polynomial: ChebyshevPreconditioner, block: Array, stagnation_ratio: float
) -> Eigenpairs:
    """Filter `block` in place, with polynomials of increasing degree.

    Stops when a step leaves the highest Ritz value above `stagnation_ratio` times its last value.
    """
    previous_value = 1e300
    steps = count(1)
    while True:
        pairs = apply_rayleigh_ritz(operator, polynomial.apply_filter(block))
        pairs = pairs._replace(solver="lobpcg", steps=next(steps))
        block = pairs.vectors
        highest_value = pairs.values[-1] + operator.shift
        polynomial.set_interval(highest_value, block.shape[1], _FILTER_DEGREE_FACTOR)
        if highest_value > stagnation_ratio * previous_value:
            return pairs
        previous_value = highest_value


def run_lobpcg(
    operator: Operator,
    precondition: Callable[[Array], Array],
    start: Array,
    *,
    n_pairs: int,
    tol: float,
    max_steps: int,
    polynomial: ChebyshevPreconditioner | None = None,
) -> Eigenpairs:
    """Return a pair for each column of `start`, which is overwritten.

    Stops once the first `n_pairs` are within `tol`, or after `max_steps`. Each step moves the
    interval of `polynomial` to the highest Ritz value.
    """
    n, block_size = start.shape
    null_vector = operator.null_vector
    basis = allocate_aligned(3, n, block_size)  # Ritz vectors, corrections, search directions
    multivector.orthonormalize_block(start, null_vector, basis[:0], basis[0])
    n_blocks = 1
    directions = start
    for step in range(1, max_steps + 1):
        values, coefficients = operator.compute_ritz_pairs(basis[:n_blocks])
        values = values[:block_size]
        coefficients = coefficients[:, :block_size]
        if n_blocks > 1:
            multivector.combine_columns(basis[1:n_blocks], coefficients[block_size:], directions)
        copy_array(basis[0], multivector.combine_columns(basis[:n_blocks], coefficients))
        residuals = operator.apply(basis[0])
        multivector.combine_columns(basis[0], -np.diag(values), residuals, add=True)
        multivector.project_out(null_vector, residuals)
        shifted_values = values + operator.shift
        if polynomial:
            polynomial.set_interval(shifted_values[-1], block_size, _PRECONDITIONER_DEGREE_FACTOR)
        corrections = precondition(residuals)
        multivector.project_out(null_vector, corrections)
        # A correction within the span of the requested vectors only rotates them: it is no error.
        rotations = multivector.compute_inner_products(basis[0], corrections)[:n_pairs]
        squared_norms = multivector.compute_inner_products(corrections, corrections).diagonal()
        norms = np.sqrt(np.maximum(squared_norms - (rotations**2).sum(axis=0), 0))
        # The corrections are applied before returning, which reduces the error by these factors.
        factors = np.maximum(2 * shifted_values / shifted_values[-1], _MIN_CONVERGENCE_FACTOR)
        error = estimate_error(norms * factors, shifted_values, n_pairs, tol)
        if error <= tol or step == max_steps:
            break
        multivector.orthonormalize_block(corrections, null_vector, basis[:1], basis[1])
        if n_blocks > 1:
            multivector.orthonormalize_block(directions, null_vector, basis[:2], basis[2])
        n_blocks = min(n_blocks + 1, 3)
    pairs = apply_rayleigh_ritz(operator, basis[0] - corrections)
    return pairs._replace(solver="lobpcg", error=error, steps=step)
