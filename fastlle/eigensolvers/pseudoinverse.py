"""Products with the pseudoinverse M⁺, through a sparse factorization."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from fastlle.eigensolvers import multivector
from fastlle.eigensolvers.operators import Operator
from fastlle.kernels.types import Array

# (right-hand sides, transposed, the output array, which may be the right-hand sides) -> solutions
type LinearSolver = Callable[[Array, bool, Array], Array]

# Rounding can raise a singular value of A by float32's precision, if its vector is localized. With
# a block that reaches this eigenvalue, such a vector is still in it, and its error is measured.
_MIN_RESOLVED_VALUE = (4 * float(np.finfo(np.float32).eps)) ** 2
_MAX_GUARD_ERROR = 1e-2  # a vector that rounding has displaced has an error near 1


class PrecisionError(ArithmeticError):
    """A float32 factor cannot resolve the eigenpairs, so a more accurate solver must follow."""


class RoundingError(NamedTuple):
    """The effect of a float32 factor on unit vectors v, as `remove_rounding_error` measured it."""

    vector_error: float = 0.0  # |F v|
    image_norm: float = 0.0  # |A v| before the correction
    guard_error: float = 0.0  # |F v|, including the columns not requested; 0 for a float64 factor

    def check_within(self, tol: float, values: Array) -> None:
        """Raise PrecisionError unless the corrected vectors and their `values` are within `tol`.

        G has the size of F, and is not removed. It also leaves G A v in the image of v, which adds
        its squared norm to the Rayleigh quotient.
        """
        value_error = (self.vector_error * self.image_norm) ** 2
        is_accurate = self.vector_error <= tol and value_error <= tol * values[0]
        is_complete = self.guard_error <= _MAX_GUARD_ERROR and values[-1] >= _MIN_RESOLVED_VALUE
        if self.guard_error and not (is_accurate and is_complete):
            raise PrecisionError(f"{self} is too large for {tol=:g} and eigenvalues {values}.")


@dataclass(frozen=True)
class PseudoinverseOperator:
    """M⁺ for a `SymmetricOperator`, on blocks that are orthogonal to M's null vector.

    A product is correct up to multiples of the null vector, which orthonormalization removes.
    """

    operator: Operator
    solve: LinearSolver
    is_single: ClassVar[bool] = False

    def apply(self, block: Array, out: Array | None = None) -> Array:
        """Write M⁺ @ `block` to `out`, or else to `block`."""
        return self.solve(block, False, block if out is None else out)

    def remove_rounding_error(
        self, block: Array, n_columns: int, workspace: Array | None
    ) -> RoundingError:
        """Correct a combination of products in place; the first `n_columns` are requested."""
        return RoundingError()


@dataclass(frozen=True)
class NormalPseudoinverse(PseudoinverseOperator):
    """M⁺ for M = A'A, by a solve with A' and then one with A.

    A has a quarter of M's flops and the square root of its condition number. Its left null vector
    is projected out between the solves.
    """

    left_null_vector: Array

    def apply(self, block: Array, out: Array | None = None) -> Array:
        out = self.solve(block, True, block if out is None else out)
        multivector.project_out(self.left_null_vector, out)
        return self.solve(out, False, out)


@dataclass(frozen=True)
class SinglePseudoinverse(NormalPseudoinverse):
    """M⁺ through float32 factors.

    They keep A's null vector exact, and their pivots carry its ill-conditioning. So rounding
    perturbs the inverse multiplicatively, to (I + F) A⁻¹ (I + G). That changes eigenvalues by a
    small relative amount, and multiplies eigenvectors by I + F.
    """

    is_single = True

    def remove_rounding_error(
        self, block: Array, n_columns: int, workspace: Array | None
    ) -> RoundingError:
        """Multiply `block`, which is orthogonal to the null vector, by I - F.

        F is small but not smooth, so it would otherwise dominate the Rayleigh quotients.
        """
        identity = np.eye(block.shape[1])
        norms = multivector.compute_norms(block)
        errors = self.operator.shifted_matrix.apply(block, workspace)
        image_norms = multivector.compute_norms(errors) / norms
        multivector.project_out(self.left_null_vector, errors)
        self.solve(errors, False, errors)
        multivector.project_out(self.operator.null_vector, errors)
        multivector.combine_columns(block, -identity, errors, add=True)
        multivector.combine_columns(errors, -identity, block, add=True)
        error_norms = multivector.compute_norms(errors) / norms
        return RoundingError(
            vector_error=error_norms[:n_columns].max(),
            image_norm=image_norms[:n_columns].max(),
            guard_error=error_norms.max(),
        )
