"""Choosing the exact index for a metric other than the Euclidean one."""

from fastlle.data import MetricDataset
from fastlle.data.metric_form import BRAY_CURTIS, EXTERNAL
from fastlle.neighbors.metric_index import MetricIndex, ScanIndex, SklearnIndex
from fastlle.neighbors.sparse_metric_index import SparseMetricIndex

_MAX_TREE_FEATURES = 15  # with more, scikit-learn builds no tree either


def create_metric_index(dataset: MetricDataset) -> MetricIndex:
    """Use one of scikit-learn's trees where it applies, and else compiled code if there is any."""
    form = dataset.form
    if form.kind == EXTERNAL:
        return SklearnIndex(dataset)
    if dataset.is_sparse:
        return SparseMetricIndex(dataset)
    # For negative values, the trees' Bray-Curtis differs from SciPy's.
    is_signed_ratio = form.kind == BRAY_CURTIS and dataset.data.min() < 0
    if dataset.n_features > _MAX_TREE_FEATURES or form.p < 1 or is_signed_ratio:
        return ScanIndex(dataset)
    return SklearnIndex(dataset)
