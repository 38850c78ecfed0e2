"""Metrics that equal the Euclidean one after a linear map, and so can use its fast searches."""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy.sparse import issparse

from fastlle.data import validation
from fastlle.errors import InputError
from fastlle.kernels.launch import Kernel, allocate_workspace
from fastlle.kernels.linalg import gemm
from fastlle.kernels.simd import get_pointer, get_row_pointer
from fastlle.kernels.types import Array, WorkChunk

_PARAMETER_NAMES = {
    "euclidean": ("w",),
    "sqeuclidean": ("w",),
    "seuclidean": ("V",),
    "mahalanobis": ("VI", "V"),
}
_CHUNK_SIZE = 64  # samples per matrix product; their centred copy stays in cache
_NEGATIVE_TOLERANCE = 1e-9  # relative; a smaller negative variance is rounding error
_RANK_TOLERANCE = 1e-13  # relative; a smaller eigenvalue of the covariance is zero


@Kernel
def _multiply_centered(
    chunk: WorkChunk, X: Array, center: Array, matrix: Array, out: Array, workspace: Array
) -> None:
    """out = (X - center) @ matrix.

    Unlike BLAS, this rounds a sample identically in every batch, so that `transform` recognizes a
    training sample.
    """
    n = X.shape[1]
    n_samples = chunk.stop - chunk.start
    centered = get_row_pointer(workspace, chunk.worker)
    for sample in range(n_samples):
        for feature in range(n):
            centered[sample * n + feature] = X[chunk.start + sample, feature] - center[feature]
    product = get_row_pointer(out, chunk.start)
    gemm((n_samples, n, n), 1.0, centered, (n, 1), get_pointer(matrix, 0), n, product, n, False)


def _validate_parameter(metric_params: dict[str, Any], name: str, shape: tuple[int, ...]) -> Array:
    value = validation.to_numeric_array(metric_params[name]).astype(float)
    if value.shape != shape or not np.isfinite(value).all():
        raise InputError(
            f"metric_params[{name!r}] has shape {value.shape}, but must hold finite numbers in "
            f"shape {shape}, to match X's features."
        )
    return value


def _compute_pseudo_power(values: Array, exponent: float, name: str) -> Array:
    """Return values ** exponent, and 0 for a zero, so that a constant direction is ignored."""
    if values.min() < -_NEGATIVE_TOLERANCE * values.max() or values.max() <= 0:
        raise InputError(
            f"The metric's {name} must be positive, or positive semi-definite, but its values or "
            f"eigenvalues range from {values.min():g} to {values.max():g}."
        )
    return np.power(values, exponent, out=np.zeros(len(values)), where=values > 0)


class LinearMap(NamedTuple):
    """x -> (x - center) @ matrix."""

    center: Array
    matrix: Array  # one-dimensional if it is diagonal

    @classmethod
    def from_metric(cls, X: Any, metric: Any, metric_params: dict[str, Any]) -> Self | None:
        """Return None if `metric` needs no map or has none. Variances default to those of X."""
        if callable(metric) or metric not in _PARAMETER_NAMES:
            return None
        if metric in ("euclidean", "sqeuclidean") and not metric_params:
            return None
        if len(metric_params) > 1 or not set(metric_params) <= set(_PARAMETER_NAMES[metric]):
            raise InputError(
                f"metric={metric!r} takes {' or '.join(_PARAMETER_NAMES[metric])} in "
                f"metric_params, but got {', '.join(metric_params)}."
            )
        if issparse(X):
            raise InputError(
                f"metric={metric!r} with weights or variances needs a dense X. Pass X.toarray()."
            )
        validation.compute_max_magnitude(X)
        name = next(iter(metric_params), "V")
        exponent = -0.5 if name == "V" else 0.5
        center = X.min(axis=0).astype(float)
        n_features = X.shape[1]
        if metric != "mahalanobis":
            if metric_params:
                diagonal = _validate_parameter(metric_params, name, (n_features,))
            else:
                diagonal = X.var(axis=0, ddof=1, dtype=float)
            return cls(center, _compute_pseudo_power(diagonal, exponent, name))
        if metric_params:
            matrix = _validate_parameter(metric_params, name, (n_features, n_features))
        else:
            matrix = np.atleast_2d(np.cov(X.T))
        # Scaling to a unit diagonal keeps the precision of features in very different units.
        scales = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1))
        symmetric = (matrix + matrix.T) / 2
        eigenvalues, eigenvectors = np.linalg.eigh(symmetric / scales / scales[:, None])
        eigenvalues[abs(eigenvalues) < _RANK_TOLERANCE * eigenvalues.max()] = 0
        powers = _compute_pseudo_power(eigenvalues, exponent, name)
        return cls(center, scales[:, None] ** (2 * exponent) * eigenvectors * powers)

    def apply(self, X: Array) -> Array:
        if self.matrix.ndim == 1:
            return (X - self.center) * self.matrix
        out = np.empty(X.shape)
        matrix = np.ascontiguousarray(self.matrix)
        workspace = allocate_workspace(_CHUNK_SIZE * X.shape[1])
        _multiply_centered.launch(
            len(X), X, self.center, matrix, out, workspace, chunk_size=_CHUNK_SIZE
        )
        return out

    def to_matrix(self) -> Array:
        return np.diag(self.matrix) if self.matrix.ndim == 1 else self.matrix

    def to_sklearn_metric(self) -> tuple[str, dict[str, Any]]:
        """Return the equivalent `metric` and `metric_params` of scikit-learn."""
        if self.matrix.ndim == 1:
            return "minkowski", {"w": self.matrix**2}
        return "mahalanobis", {"VI": self.matrix @ self.matrix.T}
