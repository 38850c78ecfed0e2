"""Selecting an eigensolver from the predicted cost of the factor and the memory limit."""

import hashlib
import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from fastlle.eigensolvers import cost, multivector
from fastlle.eigensolvers.chebyshev import (
    STEPS_FROM_CONVERGED_START,
    STEPS_FROM_FILTERED_START,
    ChebyshevPreconditioner,
)
from fastlle.eigensolvers.convergence import STEPS_PER_RESTART
from fastlle.eigensolvers.dense import solve_dense
from fastlle.eigensolvers.factorization import Factorization
from fastlle.eigensolvers.gmres_polynomial import GMRESPolynomialPreconditioner
from fastlle.eigensolvers.lanczos import N_GUARD_VECTORS, compute_krylov_pairs, run_lanczos
from fastlle.eigensolvers.lobpcg import filter_subspace, run_lobpcg
from fastlle.eigensolvers.multifrontal.adjacency import build_adjacency
from fastlle.eigensolvers.multifrontal.ordering import dissect_graph
from fastlle.eigensolvers.multifrontal.symbolic import SymbolicFactorization, factor_symbolically
from fastlle.eigensolvers.operators import Eigenpairs, NormalOperator, Operator
from fastlle.eigensolvers.panels import PANEL_WIDTH
from fastlle.eigensolvers.pseudoinverse import (
    PrecisionError,
    PseudoinverseOperator,
)
from fastlle.errors import ConvergenceError
from fastlle.kernels.launch import allocate_aligned
from fastlle.kernels.types import Array
from fastlle.options import Options
from fastlle.runtime import memory, progress

_MIN_TOL = 1e-10  # the error estimate is rounding noise below this
_MAX_DENSE_SIZE = 100  # up to this many samples, LAPACK is the fastest solver
_MIN_SAMPLES_PER_VECTOR = 5  # with fewer, a search space of several blocks does not fit
_BLOCK_ALIGNMENT = 8  # float64 columns in one cache line
ITERATIVE_BLOCK_SIZE = 64  # a smaller block needs a higher degree, so it would cost as much
_MIN_SAMPLES_FOR_HALF_BLOCKS = 50_000  # below this, the overhead of each step outweighs memory

# Filtering stops when the highest Ritz value exceeds this fraction of its previous value.
_SINGLE_STEP_RATIO = 0.0
_STAGNATION_RATIO = 0.7

_MIN_CONDITION_FOR_GMRES = 2500  # from here, the GMRES polynomial repays its setup
_GMRES_DEGREE_FACTOR = 5  # the degree, over the fourth root of M's condition number
_MAX_GMRES_DEGREE = 64  # higher degrees are unstable in float32
_MAX_GMRES_STEPS = 20  # LOBPCG has stalled by then, and continues with Chebyshev's polynomial

_MAX_FLOPS_PER_ENTRY = 3e5  # for a costlier factor, iteration gets an unlimited budget
_MIN_PRODUCT_COUNT = 400  # no iteration converges with fewer products
_MIN_TOL_FOR_SINGLE = 1e-5  # a float32 factor seldom meets a tighter tolerance
_MIN_FLOPS_PER_ENTRY_FOR_SINGLE = 80  # with fewer, float32 does not amortize its extra solve
# On a sheet, A's low singular values are about 500 reg / n, which float32 must resolve.
_MIN_REG_PER_SAMPLE_FOR_SINGLE = 5e-10

_logger = logging.getLogger(__name__)


class _BasisShape(NamedTuple):
    n_blocks: int
    block_size: int


def _round_up(count: float, multiple: int) -> int:
    return multiple * int(-(-count // multiple))


@dataclass(frozen=True)
class Eigensolver:
    """The solver's options, and a factory of eigenproblems."""

    name: str = "auto"
    tol: float = 1e-4
    max_iter: int = 100
    seed: int = 0
    reg: float = 1e-3  # of the weights; it only predicts the precision that a factor needs

    @classmethod
    def from_options(cls, options: Options, seed: int) -> Self:
        tol = max(float(options.tol), _MIN_TOL)
        return cls(name=options.eigen_solver, tol=tol, max_iter=int(options.max_iter), seed=seed)

    def create_problem(
        self, operator: Operator, grounded_index: int, sample_hashes: Array
    ) -> Eigenproblem:
        """Every sample must reach `grounded_index` in W. `sample_hashes` seed the start vectors."""
        return Eigenproblem(self, operator, grounded_index, sample_hashes)

    def plan_factorization(
        self, operator: Operator, grounded_index: int, max_flops: float = np.inf
    ) -> SymbolicFactorization | None:
        """Return the structure of the factor, or None if it takes more than `max_flops`.

        `grounded_index` is the last pivot.
        """
        with progress.track_stage("ordering"):
            graph = build_adjacency(operator)
            tree = dissect_graph(graph, max_flops)
            if not tree:
                return None
            tree.move_to_end(grounded_index)
            plan = factor_symbolically(graph, tree)
        return plan if plan.flops <= max_flops else None


@dataclass(frozen=True)
class CachingEigensolver(Eigensolver):
    """Reuses symbolic factorizations between problems that have the same sparsity pattern."""

    plans: dict[tuple[bytes, int, float], SymbolicFactorization | None] = field(
        default_factory=dict
    )

    def plan_factorization(
        self, operator: Operator, grounded_index: int, max_flops: float = np.inf
    ) -> SymbolicFactorization | None:
        pattern_hash = hashlib.sha256(operator.arrays.indptr.data)
        pattern_hash.update(operator.arrays.indices.data)
        key = pattern_hash.digest(), grounded_index, max_flops
        if key not in self.plans:
            self.plans[key] = super().plan_factorization(operator, grounded_index, max_flops)
        return self.plans[key]


class Eigenproblem:
    """The lowest eigenpairs of one operator, without its null vector. Factors it at most once."""

    def __init__(
        self, solver: Eigensolver, operator: Operator, grounded_index: int, sample_hashes: Array
    ) -> None:
        self.solver = solver
        self.operator = operator
        self.grounded_index = grounded_index
        self.sample_hashes = sample_hashes
        self._inverse: PseudoinverseOperator | None = None
        self._plan: SymbolicFactorization | None = None
        self._factorization: Factorization | None = None
        self._has_iterated = False  # whether an iterative solve has finished within its budget
        self._filtered_pairs: Eigenpairs | None = None
        self._dense_pairs: Eigenpairs | None = None

    def solve_eigenpairs(self, n_pairs: int) -> Eigenpairs:
        """Return `n_pairs` pairs within the solver's `tol`, or raise ConvergenceError."""
        n = len(self.operator)
        tol = self.solver.tol
        max_steps = STEPS_PER_RESTART * self.solver.max_iter
        min_block_size = n_pairs + N_GUARD_VECTORS + n_pairs // 8
        block_size = _round_up(min_block_size, _BLOCK_ALIGNMENT)
        lobpcg = partial(run_lobpcg, self.operator, n_pairs=n_pairs, tol=tol, max_steps=max_steps)
        # Lanczos with half a block takes a step more, in the same time and with less memory.
        is_halved = (
            n >= _MIN_SAMPLES_FOR_HALF_BLOCKS
            and 2 * min_block_size <= block_size
            and self.solver.name != "lobpcg"
        )
        n_splits = 2 if is_halved else 1
        n_blocks = min(n_splits * STEPS_PER_RESTART + 1, (n - 1) // block_size)

        def solve_iteratively(polynomial: ChebyshevPreconditioner) -> Eigenpairs:
            padded_size = _round_up(block_size, PANEL_WIDTH)
            start = self._filter_noise(polynomial, padded_size, _SINGLE_STEP_RATIO).vectors
            start = self._presolve_with_gmres(start, n_pairs, polynomial, max_steps)
            pairs = lobpcg(polynomial.apply, start, polynomial=polynomial)
            return self._validate_pairs(pairs, n_pairs)

        def solve_with_factor(inverse: PseudoinverseOperator, basis: Array) -> Eigenpairs:
            if self.solver.name == "lobpcg":
                pairs = lobpcg(inverse.apply, basis[0])
            else:
                pairs = run_lanczos(inverse, basis, n_pairs, tol, n_splits * max_steps)
            return self._validate_pairs(pairs, n_pairs)

        shape = _BasisShape(n_blocks, block_size // n_splits)
        return self._solve(n_pairs, shape, solve_iteratively, solve_with_factor)

    def compute_subspace(self, n_pairs: int) -> Eigenpairs:
        """Return Ritz pairs that nearly span the lowest `n_pairs`; the last are least accurate."""
        block_size = _round_up(n_pairs / 3, _BLOCK_ALIGNMENT)
        n_blocks = min(-(-2 * n_pairs // block_size), (len(self.operator) - 1) // block_size)
        solve_with_factor = partial(compute_krylov_pairs, n_pairs=n_pairs)
        solve_iteratively = partial(self._get_filtered_pairs, n_pairs)
        shape = _BasisShape(n_blocks, block_size)
        return self._solve(n_pairs, shape, solve_iteratively, solve_with_factor)

    def _validate_pairs(self, pairs: Eigenpairs, n_pairs: int) -> Eigenpairs:
        """Return the first `n_pairs` pairs, or raise ConvergenceError if they miss `tol`."""
        if not pairs.error <= self.solver.tol:
            raise ConvergenceError(
                f"The {pairs.solver} eigensolver stopped after max_iter={self.solver.max_iter} "
                f"restarts with an error of {pairs.error:.1e}, above tol={self.solver.tol:g}. "
                "Raise max_iter, tol or reg."
            )
        vectors = np.ascontiguousarray(pairs.vectors[:, :n_pairs])
        return pairs._replace(values=pairs.values[:n_pairs], vectors=vectors)

    def _generate_noise(self, block_size: int) -> Array:
        return self._fill_noise(allocate_aligned(len(self.operator), block_size))

    def _fill_noise(self, block: Array) -> Array:
        multivector.fill_noise(self.sample_hashes, self.solver.seed, block)
        multivector.project_out(self.operator.null_vector, block)
        return block

    def _filter_noise(
        self, polynomial: ChebyshevPreconditioner, block_size: int, stagnation_ratio: float
    ) -> Eigenpairs:
        block = self._generate_noise(block_size)
        if isinstance(self.operator, NormalOperator):
            # The graph Laplacian has the square root of A'A's condition number and similar low
            # eigenvectors, so it does most of the filtering.
            laplacian = self.operator.build_laplacian()
            prefilter = ChebyshevPreconditioner(
                laplacian, self._generate_noise(PANEL_WIDTH), np.inf
            )
            block = filter_subspace(laplacian, prefilter, block, _STAGNATION_RATIO).vectors
            del laplacian, prefilter
        return filter_subspace(self.operator, polynomial, block, stagnation_ratio)

    def _get_filtered_pairs(self, n_pairs: int, polynomial: ChebyshevPreconditioner) -> Eigenpairs:
        block_size = _round_up(max(n_pairs, ITERATIVE_BLOCK_SIZE), PANEL_WIDTH)
        if not self._filtered_pairs or len(self._filtered_pairs.values) != block_size:
            self._filtered_pairs = self._filter_noise(polynomial, block_size, _STAGNATION_RATIO)
        return self._filtered_pairs._replace(error=1.0)

    def _presolve_with_gmres(
        self, start: Array, n_pairs: int, polynomial: ChebyshevPreconditioner, max_steps: int
    ) -> Array:
        """Improve `start` with the GMRES polynomial, where that is faster than `polynomial`.

        Its error estimate is unreliable, so the caller confirms the result with `polynomial`.
        """
        operator = self.operator
        condition_number = polynomial.condition_number
        if not isinstance(operator, NormalOperator) or condition_number <= _MIN_CONDITION_FOR_GMRES:
            return start
        degree = min(int(_GMRES_DEGREE_FACTOR * condition_number**0.25), _MAX_GMRES_DEGREE)
        noise = self._generate_noise(start.shape[1])
        preconditioner = GMRESPolynomialPreconditioner.from_operator(operator, degree, noise)
        del noise
        if not preconditioner:
            return start
        polynomial.expected_steps = STEPS_FROM_CONVERGED_START
        pairs = run_lobpcg(
            operator,
            preconditioner.apply,
            start,
            n_pairs=n_pairs,
            tol=self.solver.tol,
            max_steps=min(max_steps, _MAX_GMRES_STEPS),
            polynomial=polynomial,
        )
        if pairs.error > self.solver.tol:
            polynomial.expected_steps = STEPS_FROM_FILTERED_START
        return pairs.vectors

    def _solve(
        self,
        n_pairs: int,
        shape: _BasisShape,
        solve_iteratively: Callable[[ChebyshevPreconditioner], Eigenpairs],
        solve_with_factor: Callable[[PseudoinverseOperator, Array], Eigenpairs],
    ) -> Eigenpairs:
        """Use the cheapest of LAPACK and the two callbacks that fits in memory."""
        n = len(self.operator)
        name = self.solver.name
        is_small = n < _MIN_SAMPLES_PER_VECTOR * shape.block_size
        if name == "dense" or is_small or (name == "auto" and n <= _MAX_DENSE_SIZE):
            return self._get_dense_pairs(n_pairs)
        n_vectors = shape.n_blocks * shape.block_size + n_pairs
        purpose = f"The eigenproblem of {n:,} samples"
        n_bytes = cost.count_resident_bytes(self.operator, n_vectors)
        memory.require_memory(n_bytes, purpose, "Use n_landmarks, or fewer samples.")
        hint = "Use eigen_solver='auto', or n_landmarks."
        if not self._factorization:
            product_budget = self._compute_product_budget(n_vectors)
            if (
                product_budget >= _MIN_PRODUCT_COUNT
                and n > _MIN_SAMPLES_PER_VECTOR * max(n_pairs, ITERATIVE_BLOCK_SIZE)
                and memory.fits_in_memory(cost.count_iteration_bytes(self.operator, n_vectors))
            ):
                try:
                    return self._iterate_within_budget(solve_iteratively, product_budget)
                except ConvergenceError as error:
                    hint = f"{error} Raise reg or use reg='auto', or use n_landmarks."
        while True:
            inverse, basis = self._start_basis(shape, n_vectors, hint)
            try:
                with progress.track_stage("eigenvectors"):
                    return solve_with_factor(inverse, basis)
            except PrecisionError as error:
                _logger.debug("Trying a more accurate solver: %s", error)
            self._inverse = None
            del inverse, basis

    def _get_dense_pairs(self, n_pairs: int) -> Eigenpairs:
        max_pairs = len(self.operator) - 1
        with progress.track_stage("eigenvectors"):
            if not self._dense_pairs or len(self._dense_pairs.values) < min(n_pairs, max_pairs):
                n_computed = min(max(n_pairs, ITERATIVE_BLOCK_SIZE), max_pairs)
                self._dense_pairs = solve_dense(self.operator, n_computed)
        pairs = self._dense_pairs
        return Eigenpairs(pairs.values[:n_pairs], pairs.vectors[:, :n_pairs].copy(), "dense")

    def _iterate_within_budget(
        self,
        solve_iteratively: Callable[[ChebyshevPreconditioner], Eigenpairs],
        product_budget: float,
    ) -> Eigenpairs:
        with progress.track_stage("eigenvectors"):
            pairs = solve_iteratively(
                ChebyshevPreconditioner(
                    self.operator, self._generate_noise(PANEL_WIDTH), product_budget
                )
            )
        self._has_iterated = True
        return pairs

    def _is_single(self, plan: SymbolicFactorization) -> bool:
        return (
            isinstance(self.operator, NormalOperator)
            and plan.flops >= _MIN_FLOPS_PER_ENTRY_FOR_SINGLE * plan.entries
            and self.solver.reg >= _MIN_REG_PER_SAMPLE_FOR_SINGLE * len(self.operator)
            and self.solver.tol >= _MIN_TOL_FOR_SINGLE
            and self.solver.name != "lobpcg"  # it solves for residuals, which rounding would swamp
        )

    def _compute_product_budget(self, n_vectors: int) -> float:
        """Plan the factor if that is affordable, and return its cost in panel products."""
        if self._has_iterated:
            return np.inf
        if self.solver.name in ("shift-invert", "arpack"):
            return 0
        max_flops = _MAX_FLOPS_PER_ENTRY * cost.count_entries(self.operator)
        plan = self._plan = self.solver.plan_factorization(
            self.operator, self.grounded_index, max_flops
        )
        if not plan:
            return np.inf
        is_single = self._is_single(plan)
        if not memory.fits_in_memory(
            cost.count_factor_bytes(self.operator, plan, is_single, n_vectors)
        ):
            return np.inf
        return cost.count_equivalent_products(self.operator, plan, is_single)

    def _start_basis(
        self, shape: _BasisShape, n_vectors: int, hint: str
    ) -> tuple[PseudoinverseOperator, Array]:
        """Return M⁺, and a stack whose first block is a start. `hint` ends any error message."""
        # The stack takes no memory before it is written, and then also serves as workspace.
        stack = allocate_aligned(max(shape.n_blocks, 3), len(self.operator), shape.block_size)

        def generate_start() -> Array:
            self._fill_noise(stack[0])
            return stack

        if self._inverse:
            generate_start()
        else:
            self._factorization = self._factorization or self._create_factorization(n_vectors, hint)
            with progress.track_stage("factor"):
                self._inverse = self._factorization.create_next_inverse(generate_start)
        return self._inverse, stack[: shape.n_blocks]

    def _create_factorization(self, n_vectors: int, hint: str) -> Factorization:
        operator = self.operator
        max_flops = cost.compute_max_flops(memory.get_memory_limit())
        plan = self._plan or self.solver.plan_factorization(
            operator, self.grounded_index, max_flops
        )
        if not plan:
            raise ConvergenceError(f"No factor would fit in memory. {hint}")

        def require_memory(is_single: bool) -> None:
            n_bytes = cost.count_factor_bytes(operator, plan, is_single, n_vectors)
            memory.require_memory(n_bytes, f"The factor for {len(operator):,} samples", hint)

        return Factorization(
            operator,
            plan,
            grounded_index=self.grounded_index,
            is_single=self._is_single(plan),
            require_memory=require_memory,
        )
