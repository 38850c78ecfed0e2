"""The alignment matrix M as an operator: stored as M = A'A with A = I - W, or explicitly."""

from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np
from scipy import sparse

from fastlle.alignment.registry import METHODS
from fastlle.eigensolvers import multivector
from fastlle.eigensolvers.shifted_matrix import ShiftedMatrix
from fastlle.kernels.csr import CSRArrays, transpose_csr
from fastlle.kernels.launch import Kernel, allocate_aligned
from fastlle.kernels.simd import get_pointer
from fastlle.kernels.types import Array, WorkChunk
from fastlle.runtime.communicator import Communicator

_RELATIVE_SHIFT = 1e-14  # about 50 roundings of a matrix entry
_SCALE_SAMPLE_SIZE = 4096  # entries, enough for the order of magnitude of a row's 1-norm
_MIN_RELATIVE_DIAGONAL = 1e-6  # bounds the Jacobi scale of a row that is nearly zero
_SLICE_ROWS = 65536  # the rows of M's images that are stored at once; enough for 64 threads
_MIN_GRAM_EIGENVALUE = 1e-15  # of a Gram matrix with a unit diagonal; smaller ones are rounding


class Eigenpairs(NamedTuple):
    values: Array
    vectors: Array
    solver: str = ""
    error: float = 0.0  # estimated sine of the largest angle to the true eigenvectors
    steps: int = 0


@Kernel
def _extract_diagonal(chunk: WorkChunk, matrix: CSRArrays, is_normal: bool, out: Array) -> None:
    """out = diag(B), or diag((I - B)(I - B)') if `is_normal`, for B = `matrix`."""
    indices = get_pointer(matrix.indices, 0)
    values = get_pointer(matrix.values, 0)
    for row in range(chunk.start, chunk.stop):
        diagonal = 0.0
        squared_norm = 0.0
        for entry in range(matrix.indptr[row], matrix.indptr[row + 1]):
            diagonal += values[entry] * (indices[entry] == row)
            squared_norm += values[entry] ** 2
        out[row] = 1 - 2 * diagonal + squared_norm if is_normal else diagonal


@Kernel
def _divide_by_scales(chunk: WorkChunk, matrix: CSRArrays, scales: Array, out: Array) -> None:
    """out[i, j] = matrix[i, j] / (scales[i] * scales[j]), for the stored entries."""
    for row in range(chunk.start, chunk.stop):
        for entry in range(matrix.indptr[row], matrix.indptr[row + 1]):
            column_scale = get_pointer(scales, 0)[matrix.indices[entry]]
            out[entry] = matrix.values[entry] / (scales[row] * column_scale)


@Kernel
def _fill_laplacian(
    chunk: WorkChunk, patterns: tuple[CSRArrays, CSRArrays], out: CSRArrays
) -> None:
    """out = diag(degrees) - (P + P'), where `patterns` hold P and P' with entries of one."""
    for row in range(chunk.start, chunk.stop):
        cursor = out.indptr[row]
        out.indices[cursor] = row
        out.values[cursor] = out.indptr[row + 1] - cursor - 1
        for pattern in patterns:
            for entry in range(pattern.indptr[row], pattern.indptr[row + 1]):
                cursor += 1
                out.indices[cursor] = pattern.indices[entry]
                out.values[cursor] = -1.0


class Operator(ABC):
    """A symmetric positive semi-definite matrix M with one null vector."""

    arrays: CSRArrays
    jacobi_scales: Array | None
    is_normal: ClassVar[bool]

    def __len__(self) -> int:
        return len(self.arrays.indptr) - 1

    @property
    @abstractmethod
    def shift(self) -> float:
        """Eigenvalues below this are rounding error. Solvers add it to make M definite."""

    @property
    @abstractmethod
    def shifted_matrix(self) -> ShiftedMatrix:
        """The matrix that direct solvers factor."""

    @property
    @abstractmethod
    def transposed(self) -> ShiftedMatrix:
        """The transpose of `shifted_matrix`."""

    @property
    @abstractmethod
    def stored_shift(self) -> float:
        """The part of `shift` that `shifted_matrix` contains."""

    @abstractmethod
    def get_factors(self) -> list[ShiftedMatrix]:
        """Return the matrices that apply M + `stored_shift` * I, in the order of application."""

    @abstractmethod
    def apply(self, block: Array) -> Array:
        """Return M @ `block`."""

    @abstractmethod
    def to_csr_array(self) -> sparse.csr_array:
        """Return M explicitly."""

    @abstractmethod
    def compute_diagonal(self) -> Array:
        """Return the diagonal of M."""

    @abstractmethod
    def scale_jacobi(self, comm: Communicator) -> Self:
        """Return an operator in which no sample has a localized eigenvector of its own."""

    @abstractmethod
    def _project_matrix(self, stack: Array, images: Array) -> Array:
        """Return S'(M + `stored_shift` * I)S, from `images` = `shifted_matrix` @ S.

        Given the same rows of both, return their terms of that sum.
        """

    @cached_property
    def null_vector(self) -> Array:
        """The null vector of M, as a column of unit norm."""
        if self.jacobi_scales is None:
            return np.full((len(self), 1), len(self) ** -0.5)
        return (self.jacobi_scales / np.linalg.norm(self.jacobi_scales)).reshape(-1, 1)

    def compute_ritz_pairs(self, stack: Array) -> tuple[Array, Array]:
        """Return M's Ritz values on an orthonormal `stack`, ascending, and their coefficients."""
        n_blocks, n, block_size = stack.shape
        gram = np.zeros((n_blocks * block_size,) * 2)
        buffer = allocate_aligned(n_blocks * min(n, _SLICE_ROWS) * block_size)
        for start in range(0, n, _SLICE_ROWS):
            rows = stack[:, start : start + _SLICE_ROWS]
            images = buffer[: rows.size].reshape(rows.shape)
            for block, image in zip(stack, images, strict=True):
                self.shifted_matrix.apply(block, image, start)
            gram += self._project_matrix(rows, images)
        norms = np.sqrt(np.maximum(gram.diagonal(), self.shift))
        values, vectors = np.linalg.eigh((gram + gram.T) / 2 / norms / norms[:, None])
        # The inverse's largest eigenvalues have high relative accuracy; the smallest of `gram`,
        # which are their reciprocals, would not.
        inverse_root = vectors / np.sqrt(np.maximum(values, _MIN_GRAM_EIGENVALUE)) / norms[:, None]
        coefficients, singular_values, _ = np.linalg.svd(inverse_root)
        return np.maximum(singular_values**-2.0 - self.stored_shift, 0), coefficients


@dataclass(eq=False)
class NormalOperator(Operator):
    """M = A'A with A = I - W, which is never formed. `arrays` holds W."""

    arrays: CSRArrays
    jacobi_scales = None
    is_normal = True
    shift = _RELATIVE_SHIFT**2  # A has the rounding errors, and M's eigenvalues are its squares
    stored_shift = 0.0

    @cached_property
    def shifted_matrix(self) -> ShiftedMatrix:
        return ShiftedMatrix(self.arrays, -1.0, np.ones(len(self)))

    @cached_property
    def transposed(self) -> ShiftedMatrix:
        return self.shifted_matrix._replace(arrays=transpose_csr(self.arrays))

    def release_transpose(self) -> None:
        """Free `transposed`, which is recomputed on its next use."""
        with suppress(AttributeError):  # it has not been computed
            del self.transposed

    def get_factors(self) -> list[ShiftedMatrix]:
        return [self.shifted_matrix, self.transposed]

    def apply(self, block: Array) -> Array:
        return self.transposed.apply(self.shifted_matrix.apply(block))

    def to_csr_array(self) -> sparse.csr_array:
        return sparse.csr_array(self.transposed.to_csr_array() @ self.shifted_matrix.to_csr_array())

    def compute_diagonal(self) -> Array:
        diagonal = np.empty(len(self))
        _extract_diagonal.launch(len(self), self.transposed.arrays, True, diagonal)
        return diagonal

    def scale_jacobi(self, comm: Communicator) -> Self:
        """Return this operator: A's unit diagonal already constrains every sample."""
        return self

    def _project_matrix(self, stack: Array, images: Array) -> Array:
        # (AS)'(AS) keeps the digits that S'(MS) would lose.
        return np.hstack([multivector.compute_inner_products(images, image) for image in images])

    def build_laplacian(self) -> SymmetricOperator:
        """Return the Laplacian of W's graph, with each edge of weight one in both directions."""
        patterns = self.arrays, self.transposed.arrays
        indptr = patterns[0].indptr + patterns[1].indptr + np.arange(len(self) + 1)
        laplacian = CSRArrays(indptr, np.empty(indptr[-1], np.int32), np.empty(indptr[-1]))
        _fill_laplacian.launch(len(self), patterns, laplacian)
        return SymmetricOperator(laplacian)


@dataclass(eq=False)
class SymmetricOperator(Operator):
    """`arrays` holds M explicitly.

    With `jacobi_scales` s, it holds diag(s)⁻¹ M diag(s)⁻¹, whose null vector is s.
    """

    arrays: CSRArrays
    jacobi_scales: Array | None = None
    is_normal = False

    @cached_property
    def shift(self) -> float:
        values = self.arrays.values
        magnitudes = np.abs(values[:: 1 + len(values) // _SCALE_SAMPLE_SIZE])
        entries_per_row = len(values) / max(len(self), 1)
        return _RELATIVE_SHIFT * float(magnitudes.sum() / max(len(magnitudes), 1) * entries_per_row)

    @property
    def stored_shift(self) -> float:
        return self.shift

    @cached_property
    def shifted_matrix(self) -> ShiftedMatrix:
        return ShiftedMatrix(self.arrays, 1.0, np.full(len(self), self.shift))

    @property
    def transposed(self) -> ShiftedMatrix:
        return self.shifted_matrix

    def get_factors(self) -> list[ShiftedMatrix]:
        return [self.shifted_matrix]

    def apply(self, block: Array) -> Array:
        return self.shifted_matrix.apply(block) - self.shift * block

    def to_csr_array(self) -> sparse.csr_array:
        return self.shifted_matrix._replace(diagonal=np.zeros(len(self))).to_csr_array()

    def compute_diagonal(self) -> Array:
        diagonal = np.empty(len(self))
        _extract_diagonal.launch(len(self), self.arrays, False, diagonal)
        return diagonal

    def scale_jacobi(self, comm: Communicator) -> Self:
        """Return the operator whose eigenvectors over `jacobi_scales` solve M v = λ diag(M) v.

        A sample with a small diagonal entry gives M a low eigenvector that is localized on it.
        Noisy data has hundreds of them, and the scaling moves them all up the spectrum.
        """
        halo_indices = comm.index_halo(len(self), self.arrays.indices)[0]
        local_matrix = self.arrays._replace(indices=halo_indices)
        diagonal = SymmetricOperator(local_matrix).compute_diagonal()
        mean = comm.allreduce_sum(diagonal.sum()) / comm.count_global(len(self))
        scales = np.sqrt(np.maximum(diagonal / mean, _MIN_RELATIVE_DIAGONAL))
        halo_scales = comm.exchange_halo(scales, self.arrays.indices)[0]
        values = np.empty(len(self.arrays.values))
        _divide_by_scales.launch(len(self), local_matrix, halo_scales, values)
        return type(self)(self.arrays._replace(values=values), scales)

    def _project_matrix(self, stack: Array, images: Array) -> Array:
        multiply = multivector.compute_inner_products
        return np.block([[multiply(block, image) for image in images] for block in stack])


def create_operator(arrays: CSRArrays, method: str) -> Operator:
    """Wrap what `compute_local_alignment` returns for `method`."""
    return NormalOperator(arrays) if METHODS[method].returns_weights else SymmetricOperator(arrays)
