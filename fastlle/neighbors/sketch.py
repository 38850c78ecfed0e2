"""Sketches: float32 projections on leading principal axes, whose distances are lower bounds."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import linalg

from fastlle.data import Dataset
from fastlle.data.scaled_matrix import (
    PREFETCH_DISTANCE,
    ScaledMatrix,
    as_scaled_matrix,
    get_entry,
    get_scaled_row,
    prefetch_row,
)
from fastlle.kernels.blas import NO_TRANSPOSE, sgemm
from fastlle.kernels.launch import Kernel, allocate_workspace
from fastlle.kernels.selection import sample_evenly
from fastlle.kernels.simd import get_pointer, get_row_pointer
from fastlle.kernels.types import Array, WorkChunk

_N_PARTITION_AXES = 16  # the leading axes, on which samples are split and boxed
_BLOCK_SIZE = 128  # samples per matrix product
_MAX_COORDINATE = 1e12  # clipping shortens distances, so bounds still hold, and squares stay finite
# The axes are fitted on a subsample. These limits keep that cheap beside the search.
_MIN_FIT_SAMPLES = 128
_MAX_FIT_SAMPLES = 1024
_MIN_FIT_AXES = 32
_MAX_FIT_AXES = 112
_N_PROBES = 32  # samples whose neighbour distances are measured in the subsample
_MAX_NORM_RATIO = 3  # to the median norm; farther samples are clipped before the axes are fitted
# Fewer axes make products cheaper, but send more pairs to the exact distance. The best count
# omits about this fraction of a typical neighbour's squared distance.
_OMITTED_FRACTION = 0.3
_MAX_WIDTH_FRACTION = 0.7  # of the features; a wider sketch does not repay its projection


def estimate_distance_cost(dataset: Dataset) -> float:
    """Return the cost of one exact distance in float32 multiply-adds: memory latency and bytes."""
    return 1500 + 4.0 * dataset.data.itemsize * dataset.n_features


@Kernel
def _project_samples(
    chunk: WorkChunk,
    X: ScaledMatrix,
    rows: Array,
    origin: Array,
    scale: float,
    basis: Array,
    out: Array,
    workspace: Array,
) -> None:
    """out = (X[rows] - origin) * scale @ basis, where a basis of no columns is the identity."""
    n_features = X.values.shape[1]
    n_axes = basis.shape[1]
    output = get_row_pointer(out, chunk.start)
    centered = get_row_pointer(workspace, chunk.worker) if n_axes else output
    stride = n_features if n_axes else out.shape[1]
    for i in range(chunk.start, chunk.stop):
        x = get_scaled_row(X, rows[i])
        target = get_pointer(centered, (i - chunk.start) * stride)
        prefetch_row(X, rows[min(i + PREFETCH_DISTANCE, len(rows) - 1)])
        for feature in range(n_features):
            value = (get_entry(x, feature) - origin[feature]) * scale
            target[feature] = min(max(value, -_MAX_COORDINATE), _MAX_COORDINATE)
    if n_axes:
        sgemm((
            NO_TRANSPOSE, NO_TRANSPOSE, n_axes, chunk.stop - chunk.start, n_features,
            1, get_pointer(basis, 0), n_axes, centered, n_features,
            0, output, out.shape[1],
        ))  # fmt: skip


def _estimate_principal_axes(X: Array, n_axes: int) -> tuple[Array, Array]:
    """Return orthonormal columns near the leading principal axes, and the mean square on each."""
    if n_axes == X.shape[1]:
        basis = np.eye(n_axes)
    else:
        # Samples are combinations of the leading axes already, so one power iteration is enough.
        products = X @ X[sample_evenly(len(X), n_axes)].T
        basis = X.T @ (products / (np.abs(products).max() or 1))  # cubes could overflow
        basis = linalg.qr(basis.astype(float), mode="economic", check_finite=False)[0]
    projected = X @ basis.astype(np.float32)
    variances, rotation = np.linalg.eigh((projected.T @ projected).astype(float) / len(X))
    return (basis @ rotation[:, ::-1]).astype(np.float32), variances[::-1]


def _compute_probe_distances(X: Array) -> Array:
    """Return the squared distances from _N_PROBES rows of X to all of its rows."""
    squared_norms = np.einsum("ij,ij->i", X, X)
    probes = sample_evenly(len(X), _N_PROBES)
    return squared_norms[probes, None] + squared_norms - 2 * X[probes] @ X.T


def _choose_origin_and_scale(dataset: Dataset) -> tuple[Array, float]:
    """Return a median origin, and a scale that makes typical coordinates about 1."""
    X = dataset.data[dataset.indices[sample_evenly(len(dataset), _N_PROBES + 1)]].astype(float)
    origin = np.sort(X, axis=0)[len(X) // 2]
    max_offsets = np.abs(X - origin).max(axis=1)
    return origin, float(1 / (np.median(max_offsets) or max_offsets.max() or 1.0))


def _clip_norms(X: Array) -> Array:
    """Shorten the rows of outliers, so that they do not determine the axes."""
    squared_norms = np.einsum("ij,ij->i", X, X)
    limit = _MAX_NORM_RATIO**2 * np.median(squared_norms) + 1e-30
    return X * np.sqrt(limit / np.maximum(squared_norms, limit))[:, None]


def _choose_axis_count(X: Array, variances: Array, sorted_distances: Array, n_samples: int) -> int:
    """Return 16m - 1 axes, which fill whole SIMD vectors together with the column of norms."""
    neighbor_distance = np.median(sorted_distances[:, min(1, len(X) - 1)])
    omitted_variances = np.square(X).sum() / len(X) - np.cumsum(variances)
    # The subsample X is sparser than the data, and the axes overfit it.
    limit = _OMITTED_FRACTION * neighbor_distance * (len(X) / n_samples) ** 0.25
    sufficient = np.flatnonzero(omitted_variances <= limit)
    n_axes = int(sufficient[0]) + 1 if len(sufficient) else len(variances)
    return n_axes // 16 * 16 + 15


def _estimate_false_positive_rate(
    sketches: Array, sorted_distances: Array, n_neighbors: float
) -> float:
    """Return the fraction of pairs that pass the sketch's bound without being neighbours.

    `n_neighbors` is the expected count in the subsample, and may be below 1.
    """
    rank = min(math.ceil(n_neighbors), len(sketches) - 1)
    pass_rate = (_compute_probe_distances(sketches) < sorted_distances[:, rank, None]).mean()
    return (pass_rate - (rank + 1) / len(sketches)) * min(n_neighbors, 1) ** 0.5


@dataclass(frozen=True)
class Sketch:
    """The projection x -> (x - origin) * scale @ basis."""

    origin: Array
    scale: float
    axes: Array  # (features, up to _N_PARTITION_AXES)
    basis: Array  # (features, width), or no columns to keep every feature
    is_ineffective: bool = False  # every feature is kept because fewer exclude too few pairs

    @classmethod
    def fit(cls, dataset: Dataset, k: int = 12) -> Self:
        """Fit a sketch that suits a search for k neighbours."""
        n_samples = len(dataset)
        n_features = dataset.n_features
        n_fit_samples = int(np.clip(n_samples // 8, _MIN_FIT_SAMPLES, _MAX_FIT_SAMPLES))
        subsample = dataset.take(sample_evenly(n_samples, n_fit_samples))
        identity = np.empty((n_features, 0), np.float32)
        origin, scale = _choose_origin_and_scale(subsample)
        X = _clip_norms(cls(origin, scale, identity, identity).project(subsample, identity))
        max_axes = int(np.clip(n_samples // 128, _MIN_FIT_AXES, _MAX_FIT_AXES))
        basis, variances = _estimate_principal_axes(X, min(n_features, len(X), max_axes))
        sorted_distances = np.sort(_compute_probe_distances(X), axis=1)
        n_axes = _choose_axis_count(X, variances, sorted_distances, n_samples)
        # During a search, a query's limit is on average about that of 2k neighbours.
        false_positive_rate = _estimate_false_positive_rate(
            X @ basis[:, :n_axes], sorted_distances, 2 * k * len(X) / n_samples
        )
        saved_cost = max(n_features - n_axes, 0)
        is_ineffective = bool(false_positive_rate * estimate_distance_cost(dataset) > saved_cost)
        keeps_all_features = is_ineffective or n_axes >= _MAX_WIDTH_FRACTION * n_features
        return cls(
            origin=origin,
            scale=scale,
            axes=basis[:, :_N_PARTITION_AXES].copy(),
            basis=identity if keeps_all_features else basis[:, :n_axes].copy(),
            is_ineffective=is_ineffective,
        )

    def project(self, dataset: Dataset, basis: Array, n_extra_columns: int = 0) -> Array:
        """Return the samples' coordinates in `basis`, followed by uninitialized extra columns."""
        n_features, n_axes = basis.shape
        out = np.empty((len(dataset), (n_axes or n_features) + n_extra_columns), np.float32)
        _project_samples.launch(
            len(dataset),
            as_scaled_matrix(dataset.data),
            dataset.indices,
            self.origin,
            self.scale,
            basis,
            out,
            allocate_workspace(_BLOCK_SIZE * n_features, np.float32),
            chunk_size=_BLOCK_SIZE,
        )
        return out
