"""One `Dataset` subclass for each kind of input. Later stages need only local Gram matrices."""

from dataclasses import replace
from typing import Any

from scipy.sparse import issparse

from fastlle.data.base import Dataset
from fastlle.data.dense import DenseDataset
from fastlle.data.imputation import ImputedDataset
from fastlle.data.linear_map import LinearMap
from fastlle.data.metric import MetricDataset
from fastlle.data.metric_form import (
    BOOLEAN_METRICS,
    CHEBYSHEV,
    EXTERNAL,
    HAVERSINE,
    choose_metric_form,
)
from fastlle.data.precomputed import PrecomputedDataset, expand_condensed
from fastlle.data.similarity import check_not_similarities
from fastlle.data.sparse import SparseDataset
from fastlle.data.sparse_metric import SparseMetricDataset
from fastlle.data.sparse_precomputed import SparsePrecomputedDataset
from fastlle.data.validation import check_shape, to_numeric_array
from fastlle.errors import InputError
from fastlle.kernels.csr import validate_csr
from fastlle.options import Options

__all__ = [
    "Dataset",
    "DenseDataset",
    "MetricDataset",
    "PrecomputedDataset",
    "SparseDataset",
    "SparsePrecomputedDataset",
    "create_dataset",
    "create_dataset_from_options",
]

# A stored entry takes 12 bytes in the matrix and 12 in its inverted index. Input that takes no
# more memory as dense float64 is converted, because the dense search is far faster.
_BYTES_PER_SPARSE_ENTRY = 24


def _select_dataset(X: Any, metric: Any, metric_params: dict[str, Any]) -> Dataset:
    """Wrap X in the subclass that is fastest for its storage format and `metric`."""
    if metric in ("minkowski", "p") and metric_params.get("p", 2) == 2:
        metric_params = {name: value for name, value in metric_params.items() if name != "p"}
        metric = "euclidean"
    if metric == "l2":
        metric = "euclidean"
    if linear_map := LinearMap.from_metric(X, metric, metric_params):
        return DenseDataset.from_input(
            X, "sqeuclidean" if metric == "sqeuclidean" else "euclidean", linear_map
        )
    if metric_params and metric in ("cosine", "precomputed", "nan_euclidean"):
        raise InputError(
            f"metric={metric!r} takes no {', '.join(metric_params)}. Leave out metric_params."
        )
    if metric == "precomputed":
        return (SparsePrecomputedDataset if issparse(X) else PrecomputedDataset).from_input(X)
    if metric == "nan_euclidean":
        if issparse(X):
            raise InputError("metric='nan_euclidean' needs a dense X. Pass X.toarray().")
        return ImputedDataset.from_incomplete_input(X)
    # A user's function gets samples in the format that they came in.
    if issparse(X) and not callable(metric):
        X = X.toarray() if 8 * X.shape[0] * X.shape[1] <= _BYTES_PER_SPARSE_ENTRY * X.nnz else X
    if metric in ("euclidean", "sqeuclidean", "cosine"):
        return (SparseDataset if issparse(X) else DenseDataset).from_input(X, metric)
    if metric == "correlation" and not (metric_params or issparse(X)):
        return DenseDataset.from_input(X, metric)
    form = choose_metric_form(metric, metric_params, X.shape[1])
    if issparse(X) and form.kind in (CHEBYSHEV, HAVERSINE):
        raise InputError(f"metric={metric!r} needs a dense X. Pass X.toarray().")
    is_sparse = form.kind != EXTERNAL and (issparse(X) or metric in BOOLEAN_METRICS)
    dataset_type = SparseMetricDataset if is_sparse else MetricDataset
    return dataset_type.from_form(X, metric, metric_params, form)


def create_dataset(
    X: Any,
    metric: Any = "euclidean",
    metric_params: dict[str, Any] | None = None,
    *,
    is_fitted: bool = False,
) -> Dataset:
    """Validate training data and wrap it, without a copy where its dtype and layout allow.

    `is_fitted` is for the data of a stored model, which no statistical test may reject.
    """
    if issparse(X):
        check_shape(X.shape)
    source = validate_csr(X) if issparse(X) else to_numeric_array(X)
    if metric == "precomputed" and source.ndim == 1:
        source = expand_condensed(source)
    check_shape(source.shape)
    dataset = _select_dataset(source, metric, metric_params or {})
    if metric == "precomputed" and not is_fitted:
        check_not_similarities(source)
    return replace(dataset, source=source)


def create_dataset_from_options(X: Any, options: Options, *, is_fitted: bool = False) -> Dataset:
    dataset = create_dataset(X, options.metric, options.metric_params, is_fitted=is_fitted)
    return replace(dataset, min_separation=int(options.min_separation))
