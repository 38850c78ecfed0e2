"""Block Lanczos on the pseudoinverse M⁺, whose largest eigenpairs are M's lowest."""

import numpy as np

from fastlle.eigensolvers import multivector
from fastlle.eigensolvers.convergence import apply_rayleigh_ritz, estimate_error
from fastlle.eigensolvers.operators import Eigenpairs
from fastlle.eigensolvers.pseudoinverse import PseudoinverseOperator
from fastlle.kernels.types import Array

_MIN_RELATIVE_RITZ_VALUE = 1e-17  # smaller Ritz values of M⁺ are rounding error
# Beside a Ritz value this many times larger, a vector loses its accuracy to cancellation, unless a
# restart gives each of the two its own column.
_MAX_RITZ_VALUE_RATIO = 1e9
_SUBSPACE_TOL = 1e-3  # for rounding errors in a basis whose last vectors have not converged
N_GUARD_VECTORS = 2  # columns of a block beyond the requested pairs, at least


def run_lanczos(
    inverse: PseudoinverseOperator, basis: Array, n_pairs: int, tol: float, max_steps: int
) -> Eigenpairs:
    """Return `n_pairs` pairs, once they are within `tol` or after `max_steps`.

    `basis` is a stack whose first block is the start. A restart follows whenever it is full.
    """
    null_vector = inverse.operator.null_vector
    block_size = basis.shape[2]
    max_blocks = len(basis) - 1
    tridiagonal = np.zeros(((max_blocks + 1) * block_size,) * 2)
    multivector.orthonormalize_block(basis[0], null_vector, basis[:0], basis[0])
    n_blocks = 0
    for step in range(1, max_steps + 1):
        last = slice(n_blocks * block_size, (n_blocks + 1) * block_size)
        n_blocks += 1
        image = inverse.apply(basis[n_blocks - 1], basis[n_blocks])
        C, R = multivector.orthonormalize_block(image, null_vector, basis[:n_blocks], image)
        tridiagonal[last, last] = (C[last] + C[last].T) / 2
        tridiagonal[last.stop : last.stop + block_size, last] = R
        thetas, coefficients = np.linalg.eigh(tridiagonal[: last.stop, : last.stop])
        thetas = np.maximum(thetas[::-1][:block_size], _MIN_RELATIVE_RITZ_VALUE * thetas[-1])
        coefficients = coefficients[:, ::-1][:, :block_size]
        corrections = R @ coefficients[last] / thetas
        error = estimate_error(np.linalg.norm(corrections, axis=0), 1 / thetas, n_pairs, tol)
        purified = np.vstack([coefficients, corrections])  # M⁺ applied once more, at no cost
        if error <= tol or step == max_steps:
            break
        is_graded = _MAX_RITZ_VALUE_RATIO * thetas[n_pairs - 1] < thetas[0]
        if n_blocks == max_blocks or (step == n_blocks and is_graded):
            multivector.combine_columns(basis[: n_blocks + 1], purified, basis[0])
            multivector.orthonormalize_block(basis[0], null_vector, basis[:0], basis[0])
            n_blocks = 0
    # Rounding the factor mixes adjacent eigenvectors, which Rayleigh-Ritz separates if it has both.
    n_columns = n_pairs + (N_GUARD_VECTORS if inverse.is_single else 0)
    out = basis[0] if n_columns == block_size else None
    block = multivector.combine_columns(basis[: n_blocks + 1], purified[:, :n_columns], out)
    workspace = basis[1].reshape(-1)[: block.size].reshape(block.shape)
    rounding_error = inverse.remove_rounding_error(block, n_pairs, workspace)
    values, vectors, *_ = apply_rayleigh_ritz(inverse.operator, block, n_pairs)
    rounding_error.check_within(tol, values)
    return Eigenpairs(values[:n_pairs], vectors, solver="shift-invert", error=error, steps=step)


def compute_krylov_pairs(inverse: PseudoinverseOperator, basis: Array, n_pairs: int) -> Eigenpairs:
    """Return M's `n_pairs` lowest Ritz pairs in a Krylov space of M⁺, converged or not.

    The space fills the stack `basis`, whose first block is the start.
    """
    null_vector = inverse.operator.null_vector
    rounding_errors = []
    for index, block in enumerate(basis):
        if index:
            inverse.apply(basis[index - 1], block)
        multivector.project_out(null_vector, block)
        rounding_errors.append(inverse.remove_rounding_error(block, block.shape[1], None))
        multivector.orthonormalize_block(block, null_vector, basis[:index], block)
    values, coefficients = inverse.operator.compute_ritz_pairs(basis)
    for rounding_error in rounding_errors:
        rounding_error.check_within(_SUBSPACE_TOL, values[:n_pairs])
    vectors = multivector.combine_columns(basis, coefficients[:, :n_pairs])
    return Eigenpairs(values[:n_pairs], vectors, solver="shift-invert", steps=len(basis))
