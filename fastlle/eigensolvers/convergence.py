"""The stopping criterion and the final projection that Lanczos and LOBPCG share.

Both stop on an estimate of the eigenvectors' error. M's residual is no criterion: with eigenvalues
near 1e-12, every smooth vector has a small one.
"""

import numpy as np

from fastlle.eigensolvers import multivector
from fastlle.eigensolvers.operators import Eigenpairs, Operator
from fastlle.kernels.types import Array
from fastlle.runtime import progress

# As with ARPACK, `max_iter` counts restarts. Where neighborhoods hold mostly noise, the lowest
# eigenvalues lie within 0.1% of each other, and take hundreds of steps.
STEPS_PER_RESTART = 8
# Eigenvalues with a smaller relative gap form a cluster, in which any basis is acceptable.
_MIN_RELATIVE_GAP = 1e-2


def estimate_error(correction_norms: Array, values: Array, n_pairs: int, tol: float) -> float:
    """Return the largest error of the first `n_pairs` vectors, and report progress towards `tol`.

    A vector's error is its preconditioned residual norm over its relative gap to `values[n_pairs]`.
    """
    gaps = np.maximum(1 - values[:n_pairs] / values[n_pairs], _MIN_RELATIVE_GAP)
    error = float((correction_norms[:n_pairs] / gaps).max())
    fraction = np.log(max(error, 1e-300)) / np.log(min(tol, 0.5))
    progress.report_progress(float(np.clip(fraction, 0, 1)))
    return error


def apply_rayleigh_ritz(operator: Operator, block: Array, n_pairs: int | None = None) -> Eigenpairs:
    """Return M's Ritz values in the span of `block`, and `n_pairs` vectors. Overwrites `block`."""
    stack = block[None]
    multivector.orthonormalize_block(block, operator.null_vector, stack[:0], block)
    values, coefficients = operator.compute_ritz_pairs(stack)
    coefficients = coefficients[:, :n_pairs]
    out = block if coefficients.shape[1] == block.shape[1] else None
    return Eigenpairs(values, multivector.combine_columns(stack, coefficients, out))
