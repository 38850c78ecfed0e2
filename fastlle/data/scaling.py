"""Standardizing features, and replacing missing values by a constant for each feature."""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from fastlle.data.validation import to_dense_array, to_numeric_array
from fastlle.errors import InputError
from fastlle.kernels.csr import validate_csr
from fastlle.kernels.types import Array


class Scaling(NamedTuple):
    """x -> (x - center) / scale."""

    center: Array
    scale: Array

    @classmethod
    def from_samples(cls, X: Any) -> Self:
        """Use means and standard deviations. Sparse input is not centred, so it stays sparse."""
        from sklearn.preprocessing import StandardScaler

        X = validate_csr(X) if sparse.issparse(X) else to_numeric_array(X)
        if np.isinf(X.data if sparse.issparse(X) else X).any() or 0 in X.shape:
            raise InputError("X is empty or contains infinity, so it cannot be standardized.")
        scaler = StandardScaler(with_mean=not sparse.issparse(X)).fit(X)
        return cls(center=scaler.mean_ * scaler.with_mean, scale=scaler.scale_)

    def apply(self, X: Any) -> Any:
        if sparse.issparse(X) and not self.center.any():
            return validate_csr(X) @ sparse.diags_array(1 / self.scale)
        X = to_dense_array(X)
        dtype = np.result_type(X.dtype, np.float32)
        return ((X - self.center) / self.scale).astype(dtype, copy=False)

    def invert(self, X: Any) -> Any:
        if sparse.issparse(X):
            return X @ sparse.diags_array(self.scale)
        return X * self.scale + self.center


def impute_missing(X: Any, fill_values: Array) -> Any:
    """Return X with each NaN in feature f replaced by `fill_values[f]`."""
    if sparse.issparse(X):
        X = validate_csr(X).copy()
        X.data = np.where(np.isnan(X.data), fill_values[X.indices], X.data)
        return X
    X = to_numeric_array(X)
    return np.where(np.isnan(X), fill_values.astype(X.dtype), X) if X.dtype.kind == "f" else X
