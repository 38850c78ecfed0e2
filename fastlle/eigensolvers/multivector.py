"""Threaded products of multivectors.

A block has shape (n, block_size). A stack has shape (n_blocks, n, block_size), and stands for its
blocks side by side.
"""

import numpy as np

from fastlle.kernels.launch import Kernel, allocate_aligned, allocate_workspace
from fastlle.kernels.linalg import copy_scaled, gemm
from fastlle.kernels.selection import hash_integers
from fastlle.kernels.simd import get_pointer, get_row_pointer
from fastlle.kernels.types import Array, WorkChunk
from fastlle.runtime.communicator import SERIAL_COMM, Communicator

# Partial sums cover fixed chunks of rows, so that their rounding does not depend on thread count.
_CHUNK_SIZE = 1024
_INNER, _WRITE, _OVERWRITE_OPERAND, _ADD = range(4)
_NO_WORKSPACES = np.empty((0, 0))
_MAX_ORTHOGONALIZATIONS = 8  # two suffice, unless the block is rank-deficient
_MIN_GRAM_EIGENVALUE = 1e-14  # of a Gram matrix with a unit diagonal; smaller ones are rounding
_MAX_CANCELLATION = 1e2  # a pass that amplifies rounding errors by more than this is repeated


@Kernel
def _multiply_stack(
    chunk: WorkChunk, stack: Array, block: Array, small: Array, mode: int, workspaces: Array
) -> None:
    """small[chunk] = S' block if `mode` is _INNER; else block = S small, or block += S small."""
    n_blocks, _, size = stack.shape
    n_columns = block.shape[1]
    n_rows = chunk.stop - chunk.start
    rows = get_row_pointer(block, chunk.start)
    out = get_row_pointer(workspaces, chunk.worker) if mode == _OVERWRITE_OPERAND else rows
    for index in range(n_blocks):
        left = get_pointer(get_row_pointer(stack, index), chunk.start * size)
        offset = index * size * n_columns
        if mode == _INNER:
            sums = get_pointer(get_row_pointer(small, chunk.start // _CHUNK_SIZE), offset)
            shape = size, n_columns, n_rows
            gemm(shape, 1.0, left, (1, size), rows, n_columns, sums, n_columns, False)
        else:
            right = get_pointer(small, offset)
            shape = n_rows, n_columns, size
            add = mode == _ADD or index > 0
            gemm(shape, 1.0, left, (size, 1), right, n_columns, out, n_columns, add)
    if mode == _OVERWRITE_OPERAND:
        copy_scaled(rows, 1.0, out, n_rows * n_columns)


@Kernel
def _hash_entries(chunk: WorkChunk, sample_hashes: Array, seed: int, out: Array) -> None:
    """out[i, j] = hash(sample_hashes[i], seed, j) / 2⁶⁴."""
    for i in range(chunk.start, chunk.stop):
        for j in range(out.shape[1]):
            out[i, j] = hash_integers(sample_hashes[i], seed + (j << 32)) * 2.0**-64


def fill_noise(sample_hashes: Array, seed: int, out: Array) -> Array:
    """Fill `out` uniformly from [-0.5, 0.5). A row depends only on its sample's hash."""
    _hash_entries.launch(len(out), sample_hashes, seed, out, chunk_size=_CHUNK_SIZE)
    return out


def generate_noise(sample_hashes: Array, block_size: int, seed: int) -> Array:
    return fill_noise(sample_hashes, seed, allocate_aligned(len(sample_hashes), block_size))


def _as_stack(vectors: Array) -> Array:
    return vectors if vectors.ndim == 3 else vectors[None]


def compute_inner_products(stack: Array, block: Array) -> Array:
    """Return S' `block`, where S is a stack or one block."""
    stack = _as_stack(stack)
    n_chunks = -(-len(block) // _CHUNK_SIZE)
    partial_sums = np.empty((n_chunks, len(stack) * stack.shape[2], block.shape[1]))
    arguments = stack, block, partial_sums, _INNER, _NO_WORKSPACES
    _multiply_stack.launch(len(block), *arguments, chunk_size=_CHUNK_SIZE)
    return partial_sums.sum(axis=0)


def compute_norms(block: Array) -> Array:
    """Return the norm of each column."""
    return np.sqrt(compute_inner_products(block, block).diagonal())


def combine_columns(
    stack: Array, coefficients: Array, out: Array | None = None, add: bool = False
) -> Array:
    """Return S @ `coefficients`, written to `out` or, with `add=True`, added to it.

    Without `add`, `out` may be one of the blocks of S.
    """
    stack = _as_stack(stack)
    out = allocate_aligned(stack.shape[1], coefficients.shape[1]) if out is None else out
    small = np.array(coefficients[None], order="C")
    mode = _ADD if add else _WRITE
    workspaces = _NO_WORKSPACES
    if np.may_share_memory(stack, out) and not add:
        mode = _OVERWRITE_OPERAND
        workspaces = allocate_workspace(_CHUNK_SIZE * out.shape[1])
    _multiply_stack.launch(len(out), stack, out, small, mode, workspaces, chunk_size=_CHUNK_SIZE)
    return out


def project_out(basis: Array, block: Array) -> Array:
    """Remove the span of an orthonormal `basis` from `block`; return the coefficients."""
    coefficients = compute_inner_products(basis, block)
    combine_columns(basis, -coefficients, block, add=True)
    return coefficients


def center_columns(block: Array, comm: Communicator = SERIAL_COMM) -> None:
    """Subtract from each column its mean over all ranks."""
    constant = np.full((len(block), 1), comm.count_global(len(block)) ** -0.5)
    coefficients = comm.allreduce_sum(compute_inner_products(constant, block))
    combine_columns(constant, -coefficients, block, add=True)


def orthonormalize_block(
    block: Array, null_vector: Array, basis: Array, out: Array
) -> tuple[Array, Array]:
    """Write Q to `out` and return (C, R), where block = basis C + Q R, modulo `null_vector`.

    Columns may differ in scale by any factor. If `block` is rank-deficient, its rounding errors
    complete Q. `block` is overwritten, and may be `out`.
    """
    n, block_size = block.shape
    C = np.zeros((len(basis) * basis.shape[2], block_size))
    R = np.eye(block_size)
    for attempt in range(_MAX_ORTHOGONALIZATIONS):
        removed = project_out(basis, block) if len(basis) else C
        project_out(null_vector, block)
        C = C + removed @ R
        gram = compute_inner_products(block, block)
        if not gram.diagonal().all():
            negligible_column = 1e-100 * np.random.default_rng(attempt).random((n, 1))
            block[:, gram.diagonal() == 0] = negligible_column
            continue
        norms = np.sqrt(gram.diagonal())
        values, vectors = np.linalg.eigh(gram / norms / norms[:, None])
        singular_values = np.sqrt(np.maximum(values, _MIN_GRAM_EIGENVALUE))
        combine_columns(block, vectors / singular_values / norms[:, None], out)
        R = (singular_values[:, None] * vectors.T * norms) @ R
        is_independent = singular_values[0] > 1 / _MAX_CANCELLATION
        largest_removed = np.abs(removed).max(axis=0, initial=0)
        if is_independent and (largest_removed < _MAX_CANCELLATION * norms).all():
            break
        block = out
    return C, R
