"""Products with X - mean, for dense or sparse samples X, without a centred copy."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from fastlle.data import Dataset
from fastlle.data.scaled_matrix import (
    PREFETCH_DISTANCE,
    ScaledMatrix,
    as_scaled_matrix,
    get_entry,
    get_scaled_row,
    prefetch_row,
)
from fastlle.kernels.launch import Kernel, allocate_workspace
from fastlle.kernels.linalg import gemm, gemm_transposed
from fastlle.kernels.simd import get_pointer, get_row_pointer
from fastlle.kernels.types import Array, WorkChunk

_CHUNK_SIZE = 256  # fixed, so that the rounding of partial sums does not depend on the thread count
_BLOCK_SIZE = 16  # samples that are converted to float64 at a time, and stay in the cache


@Kernel
def _project_blocks(
    chunk: WorkChunk,
    X: ScaledMatrix,
    rows: Array,
    mean: Array,
    axes: Array,
    out: Array,
    partial_sums: Array,
    workspace: Array,
) -> None:
    """out = C axes' for C = X[rows] - mean, and partial_sums[chunk] = out' C unless it is empty."""
    n_axes, n_features = axes.shape
    block = get_row_pointer(workspace, chunk.worker)
    center = get_pointer(mean, 0)
    for start in range(chunk.start, chunk.stop, _BLOCK_SIZE):
        n_rows = min(_BLOCK_SIZE, chunk.stop - start)
        for i in range(n_rows):
            prefetch_row(X, rows[min(start + i + PREFETCH_DISTANCE, chunk.stop - 1)])
            x = get_scaled_row(X, rows[start + i])
            centered = get_pointer(block, i * n_features)
            for feature in range(n_features):
                centered[feature] = get_entry(x, feature) - center[feature]
        projected = get_row_pointer(out, start)
        shape = n_rows, n_axes, n_features
        gemm_transposed(shape, block, get_pointer(axes, 0), projected, n_axes, False)
        if len(partial_sums):
            sums = get_row_pointer(partial_sums, chunk.start // _CHUNK_SIZE)
            shape = n_axes, n_features, n_rows
            add = start > chunk.start
            gemm(shape, 1.0, projected, (1, n_axes), block, n_features, sums, n_features, add)


@dataclass(frozen=True)
class CenteredSamples:
    """C = X - mean. Dense samples are centred first, since an offset may far exceed their range."""

    dataset: Dataset
    mean: Array

    def _multiply_dense(self, axes: Array, n_partial_sums: int) -> tuple[Array, Array]:
        dataset = self.dataset
        out = np.empty((len(dataset), axes.shape[1]))
        partial_sums = np.empty((n_partial_sums, *axes.T.shape))
        X = as_scaled_matrix(dataset.data)
        workspace = allocate_workspace(_BLOCK_SIZE * dataset.n_features)
        arguments = X, dataset.indices, self.mean, axes.T.copy(), out, partial_sums, workspace
        _project_blocks.launch(len(dataset), *arguments, chunk_size=_CHUNK_SIZE)
        return out, partial_sums

    def project(self, axes: Array) -> Array:
        """Return C @ axes."""
        if sparse.issparse(self.dataset.data):
            return self.dataset.data[self.dataset.indices] @ axes - self.mean @ axes
        return self._multiply_dense(axes, 0)[0]

    def apply_scatter(self, axes: Array) -> Array:
        """Return C' C @ axes."""
        if sparse.issparse(self.dataset.data):
            X = self.dataset.data[self.dataset.indices]
            projected = X @ axes - self.mean @ axes
            return X.T @ projected - np.outer(self.mean, projected.sum(axis=0))
        return self._multiply_dense(axes, -(-len(self.dataset) // _CHUNK_SIZE))[1].sum(axis=0).T
