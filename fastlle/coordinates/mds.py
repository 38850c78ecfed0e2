"""Landmark multidimensional scaling (de Silva and Tenenbaum 2004)."""

import numpy as np

from fastlle.data import Dataset
from fastlle.kernels.types import Array

_MIN_PIVOTS = 32  # enough for a rough layout in a few dimensions
_MIN_EIGENVALUE = 1e-10  # of the largest; smaller ones are rounding


def compute_landmark_mds(squared_distances: Array, d: int) -> Array:
    """Return d coordinates for each sample, from its squared distances to the first few samples.

    They are on the principal axes of all samples; axes that the pivots do not span are zero.
    """
    centered = squared_distances - squared_distances.mean(axis=1, keepdims=True)
    pivots = centered[: centered.shape[1]]
    eigenvalues, eigenvectors = np.linalg.eigh(pivots.mean(axis=0) - pivots)
    is_spanned = eigenvalues > _MIN_EIGENVALUE * abs(eigenvalues).max()
    projection = eigenvectors[:, is_spanned] / np.sqrt(2 * eigenvalues[is_spanned])
    Y = (centered.mean(axis=0) - centered) @ projection[:, -d:]
    Y = Y @ np.linalg.eigh(Y.T @ Y)[1][:, ::-1]
    return np.pad(Y * np.where(Y[0] < 0, -1, 1), ((0, 0), (0, d - Y.shape[1])))


def compute_mds_positions(dataset: Dataset, global_indices: Array, d: int) -> Array:
    """Scale these samples by their distances in the input; the first few are the pivots."""
    pivots = global_indices[: max(_MIN_PIVOTS, 2 * d)]
    local_indices, rows = dataset.comm.select_local(
        len(dataset), global_indices, np.arange(len(global_indices))
    )
    squared_distances = np.zeros((len(global_indices), len(pivots)))
    squared_distances[rows] = dataset.compute_squared_distances(
        np.repeat(local_indices, len(pivots)), np.tile(pivots, len(local_indices))
    ).reshape(-1, len(pivots))
    return compute_landmark_mds(dataset.comm.allreduce_sum(squared_distances), d)
