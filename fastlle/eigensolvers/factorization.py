"""Factoring an operator, with fallbacks for a factorization that is not accurate enough."""

from collections.abc import Callable, Iterator

import numpy as np

from fastlle.eigensolvers import multivector
from fastlle.eigensolvers.multifrontal.substitution import Factor
from fastlle.eigensolvers.multifrontal.symbolic import SymbolicFactorization
from fastlle.eigensolvers.operators import NormalOperator, Operator
from fastlle.eigensolvers.pseudoinverse import (
    LinearSolver,
    NormalPseudoinverse,
    PseudoinverseOperator,
    SinglePseudoinverse,
)
from fastlle.eigensolvers.shifted_matrix import ShiftedMatrix
from fastlle.errors import ConvergenceError
from fastlle.kernels.elementwise import ELEMENTWISE_CHUNK_SIZE, copy_array
from fastlle.kernels.launch import Kernel
from fastlle.kernels.types import Array, WorkChunk
from fastlle.runtime import memory

_MAX_BACKWARD_ERROR = 1e-12  # a stable factorization gives about 1e-15
_MAX_SINGLE_BACKWARD_ERROR = 3.5e-7  # with more, float32 seldom resolves the eigenvectors
_SUPERLU_BYTES_PER_ENTRY = 100.0  # per entry of the multifrontal factor; SuperLU has more fill


@Kernel
def _swap_last_column(chunk: WorkChunk, block: Array, column: Array) -> None:
    """Exchange block[:, -1] and `column`."""
    for i in range(chunk.start, chunk.stop):
        block[i, -1], column[i] = column[i], block[i, -1]


def _add_iterative_refinement(
    solve: LinearSolver, operator: NormalOperator, matrix: ShiftedMatrix
) -> LinearSolver:
    matrices = matrix, operator.transposed._replace(diagonal=matrix.diagonal)

    def solve_with_refinement(block: Array, transposed: bool, out: Array) -> Array:
        solutions = solve(block, transposed, np.empty_like(block))
        residuals = block - matrices[transposed].apply(solutions)
        return np.add(solutions, solve(residuals, transposed, residuals), out=out)

    return solve_with_refinement


def _factor_with_superlu(matrix: ShiftedMatrix, plan: SymbolicFactorization) -> LinearSolver:
    from scipy.sparse.linalg import splu

    n_bytes = _SUPERLU_BYTES_PER_ENTRY * plan.entries
    memory.require_memory(n_bytes, "A factorization with partial pivoting", "Raise reg.")
    factor = splu(matrix.to_csr_array().tocsc())

    def solve(block: Array, transposed: bool, out: Array) -> Array:
        out[:] = factor.solve(block, "T" if transposed else "N")
        return out

    return solve


def _generate_solvers(
    operator: NormalOperator,
    matrix: ShiftedMatrix,
    plan: SymbolicFactorization,
    is_single: bool,
    require_memory: Callable[[bool], None],
) -> Iterator[tuple[LinearSolver, bool]]:
    """Yield ever more accurate solvers for `matrix`, and whether each is in float32."""
    if is_single:
        require_memory(True)
        solve = Factor(plan, matrix, is_symmetric=False, is_single=True).solve
        yield solve, True
        try:
            require_memory(False)
        except MemoryError:  # refinement doubles the solves, and may fail too, so it comes last
            yield _add_iterative_refinement(solve, operator, matrix), True
        del solve
    require_memory(False)
    solve = Factor(plan, matrix, is_symmetric=False, is_single=False).solve
    yield solve, False
    yield _add_iterative_refinement(solve, operator, matrix), False
    del solve
    operator.release_transpose()
    yield _factor_with_superlu(matrix, plan), False


def _probe_solver(
    solve: LinearSolver, matrix: ShiftedMatrix, grounded_index: int, stack: Array
) -> tuple[Array, float]:
    """Apply M⁺ to `stack[0]`; return A's left null vector, and the backward error of a solve.

    The left null vector is the solution of the transposed system for the unit vector at
    `grounded_index`. That replaces the block's last column during the first solve. The next two
    blocks of `stack` are workspace.
    """
    block, right_sides, images = stack[:3]
    n, block_size = block.shape
    column = np.zeros(n)
    column[grounded_index] = 1
    _swap_last_column.launch(n, block, column, chunk_size=ELEMENTWISE_CHUNK_SIZE)
    solve(block, True, block)
    _swap_last_column.launch(n, block, column, chunk_size=ELEMENTWISE_CHUNK_SIZE)
    left_null_vector = column.reshape(n, 1)
    left_null_vector /= np.linalg.norm(column)
    multivector.project_out(left_null_vector, block)
    copy_array(right_sides, block)
    matrix.apply(solve(block, False, block), images)
    multivector.combine_columns(images, -np.eye(block_size), right_sides, add=True)
    errors = multivector.compute_norms(right_sides) / multivector.compute_norms(block)
    return left_null_vector, float(errors.max())


class Factorization:
    """The pseudoinverses of one operator, from the cheapest to the most accurate.

    Every sample must reach `grounded_index` along W's edges. It must be `plan`'s last pivot. With
    `is_single`, the first factor of a `NormalOperator` is in float32. `require_memory(is_single)`
    precedes each factor.
    """

    def __init__(
        self,
        operator: Operator,
        plan: SymbolicFactorization,
        *,
        grounded_index: int,
        is_single: bool,
        require_memory: Callable[[bool], None],
    ) -> None:
        self._operator = operator
        self._plan = plan
        self._grounded_index = grounded_index
        self._require_memory = require_memory
        if isinstance(operator, NormalOperator):
            # A is singular, but A + e e' is not, for the unit vector e at `grounded_index`.
            # Consistent systems keep their solutions.
            diagonal = np.ones(len(operator))
            diagonal[grounded_index] += 1
            self._matrix = ShiftedMatrix(operator.arrays, -1.0, diagonal)
            operator.release_transpose()
            self._solvers = _generate_solvers(
                operator, self._matrix, plan, is_single, require_memory
            )

    def create_next_inverse(self, generate_start: Callable[[], Array]) -> PseudoinverseOperator:
        """Return M⁺, after applying it to the first block of the stack `generate_start()`."""
        if not isinstance(self._operator, NormalOperator):
            self._require_memory(False)
            factor = Factor(self._plan, self._operator.shifted_matrix, is_symmetric=True)
            inverse = PseudoinverseOperator(self._operator, factor.solve)
            inverse.apply(generate_start()[0])
            return inverse
        for solve, is_single in self._solvers:
            left_null_vector, error = _probe_solver(
                solve, self._matrix, self._grounded_index, generate_start()
            )
            if error < (_MAX_SINGLE_BACKWARD_ERROR if is_single else _MAX_BACKWARD_ERROR):
                inverse_type = SinglePseudoinverse if is_single else NormalPseudoinverse
                return inverse_type(self._operator, solve, left_null_vector)
            del solve  # frees the factor before the next is computed
        raise ConvergenceError(
            f"No factorization of I - W is accurate: the backward error is {error:.1e}, above "
            f"{_MAX_BACKWARD_ERROR:g}. Raise reg."
        )
