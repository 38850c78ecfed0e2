"""The eigenproblem on SLEPc: Krylov-Schur on the pseudoinverse M⁺.

SLEPc's own options, from the PETSC_OPTIONS variable, override the choices made here.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from petsc4py import PETSc
from slepc4py import SLEPc

from fastlle.cluster.mpi_communicator import MPICommunicator
from fastlle.cluster.petsc_pseudoinverse import NormalPseudoinverse, SymmetricPseudoinverse
from fastlle.eigensolvers.convergence import STEPS_PER_RESTART
from fastlle.eigensolvers.operators import Eigenpairs, NormalOperator, Operator, SymmetricOperator
from fastlle.eigensolvers.solver import Eigenproblem, Eigensolver
from fastlle.errors import ConvergenceError
from fastlle.graph.neighbor_graph import counts_to_offsets
from fastlle.kernels.csr import CSRArrays
from fastlle.kernels.types import Array
from fastlle.runtime import progress

_MAX_GATHERED_SIZE = 200  # up to this many samples, a dense solve on rank 0 is faster
_MIN_SAMPLES_PER_PAIR = 5  # with fewer, the Krylov basis would span the whole space
_SUBSPACE_TOL = 1e-2  # enough for a basis in which the coordinates are then fitted
_MIN_RELATIVE_GAP = 1e-2  # converts `tol`, an error of the vectors, to SLEPc's residual tolerance
_FACTOR_MEMORY_FRACTION = 0.6  # the rest holds the graph, the matrix and the Krylov basis


@dataclass(frozen=True, kw_only=True)
class SlepcSolver(Eigensolver):
    comm: MPICommunicator

    def create_problem(
        self, operator: Operator, grounded_index: int, sample_hashes: Array
    ) -> Eigenproblem:
        return _SlepcProblem(self, operator, grounded_index, sample_hashes)


class _SlepcProblem(Eigenproblem):
    """`operator` holds this rank's rows, with global column indices."""

    solver: SlepcSolver

    @property
    def comm(self) -> MPICommunicator:
        return self.solver.comm

    @cached_property
    def _global_indices(self) -> Array:
        """Those of this rank's samples. PETSc has its own, even distribution of the rows."""
        return np.arange(len(self.operator), dtype=np.int32) + self.comm.exscan(len(self.operator))

    @cached_property
    def _stored_shift(self) -> float:
        return float(self.comm.allreduce_max(np.array(self.operator.stored_shift)))

    def _assemble_matrix(self, diagonal: Array) -> Any:
        """Return `shifted_matrix`, with this `diagonal`, as a distributed PETSc matrix."""
        n = self.comm.count_global(len(self.operator))
        arrays, sign, _ = self.operator.shifted_matrix
        indices = self._global_indices
        matrix = PETSc.Mat().create(self.comm.mpi_comm)
        matrix.setSizes((n, n))
        matrix.setType("aij")
        matrix.setPreallocationCOO(
            np.concatenate([indices[arrays.get_row_indices()], indices], dtype=PETSc.IntType),
            np.concatenate([arrays.indices, indices], dtype=PETSc.IntType),
        )
        matrix.setValuesCOO(np.concatenate([sign * arrays.values, diagonal]))
        copy = PETSc.Mat().createAIJ(matrix.getSizes(), csr=matrix.getValuesCSR(), comm=matrix.comm)
        matrix.destroy()  # frees the index maps of COO assembly, which `copy` does not have
        copy.setOption(PETSc.Mat.Option.SYMMETRIC, isinstance(self.operator, SymmetricOperator))
        return copy

    def _create_null_vector(self, matrix: Any) -> Any:
        vector = matrix.createVecRight()
        scales = self.operator.jacobi_scales
        local_rows = np.arange(*vector.getOwnershipRange())
        vector.array[:] = 1 if scales is None else self.comm.gather_values(scales, local_rows)
        vector.normalize()
        return vector

    @cached_property
    def _shell_matrix(self) -> tuple[Any, str]:
        """M⁺, and the solver's name for the report."""
        PETSc.garbage_cleanup(self.comm.mpi_comm)  # frees the factors of earlier problems
        context_type: Any = SymmetricPseudoinverse
        diagonal = np.full(len(self.operator), self._stored_shift)
        if isinstance(self.operator, NormalOperator):
            context_type = partial(NormalPseudoinverse, grounded_index=self.grounded_index)
            diagonal = 1.0 + (self._global_indices == self.grounded_index)
        matrix = self._assemble_matrix(diagonal)
        null_vector = self._create_null_vector(matrix)

        def create_shell(max_factor_megabytes: int | None) -> Any:
            context = context_type(matrix, null_vector, max_factor_megabytes)
            return PETSc.Mat().createPython(matrix.getSizes(), context, matrix.comm)

        if self.solver.name != "lobpcg":
            try:
                with progress.track_stage("factor"):
                    megabytes = int(_FACTOR_MEMORY_FRACTION * self.comm.memory_limit) >> 20
                    return create_shell(megabytes), "SLEPc shift-invert"
            except MemoryError:
                if self.solver.name != "auto":
                    raise
        return create_shell(None), "SLEPc iterative"

    def solve_eigenpairs(self, n_pairs: int) -> Eigenpairs:
        return self._run_krylov_schur(n_pairs, self.solver.tol * _MIN_RELATIVE_GAP)

    def compute_subspace(self, n_pairs: int) -> Eigenpairs:
        return self._run_krylov_schur(n_pairs, _SUBSPACE_TOL)

    def _solve_on_root(self, n_pairs: int) -> Eigenpairs:
        comm = self.comm
        indptr, indices, values = self.operator.arrays
        indptr = counts_to_offsets(comm.allgather(np.diff(indptr)))
        arrays = CSRArrays(indptr, comm.allgather(indices), comm.allgather(values))
        operator = replace(self.operator, arrays=arrays)  # type: ignore[type-var]
        if operator.jacobi_scales is not None:
            operator.jacobi_scales = comm.allgather(operator.jacobi_scales)
        solver = Eigensolver("dense")
        problem = solver.create_problem(operator, self.grounded_index, self.sample_hashes)
        pairs = comm.mpi_comm.bcast(problem.solve_eigenpairs(n_pairs) if comm.rank == 0 else None)
        return pairs._replace(vectors=pairs.vectors[self._global_indices])

    def _run_krylov_schur(self, n_pairs: int, residual_tol: float) -> Eigenpairs:
        n = self.comm.count_global(len(self.operator))
        if n <= max(_MAX_GATHERED_SIZE, _MIN_SAMPLES_PER_PAIR * n_pairs):
            return self._solve_on_root(n_pairs)
        shell, solver_name = self._shell_matrix
        eps = SLEPc.EPS().create(self.comm.mpi_comm)
        eps.setOperators(shell)
        eps.setProblemType(SLEPc.EPS.ProblemType.HEP)
        eps.setDimensions(nev=n_pairs, ncv=2 * n_pairs + 6)
        eps.setTolerances(residual_tol, STEPS_PER_RESTART * self.solver.max_iter)
        eps.setFromOptions()
        try:
            eps.solve()
        except PETSc.Error as error:  # it wraps any exception from the shell matrix
            raise error.__cause__ or error from None
        if eps.getConverged() < n_pairs:
            raise ConvergenceError(
                f"SLEPc found {eps.getConverged()} of {n_pairs} eigenvectors in "
                f"max_iter={self.solver.max_iter} restarts. Raise max_iter, tol or reg."
            )
        vector = shell.createVecRight()
        vectors = np.empty((len(self.operator), n_pairs))
        for index in range(n_pairs):
            eps.getEigenvector(index, vector)
            vectors[:, index] = self.comm.gather_values(vector.array, self._global_indices)
        values = np.array([1 / abs(eps.getEigenvalue(index).real) for index in range(n_pairs)])
        pairs = Eigenpairs(
            values=np.maximum(values - self._stored_shift, 0),
            vectors=vectors,
            solver=solver_name,
            error=max(eps.getErrorEstimate(index) for index in range(n_pairs)),
            steps=eps.getIterationNumber(),
        )
        eps.destroy()
        return pairs
