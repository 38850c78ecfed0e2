"""Which input features drive each axis of an embedding."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from fastlle.analysis.feature_ranking import find_top_features
from fastlle.analysis.jacobian import iterate_feature_shares
from fastlle.data import Dataset, DenseDataset, SparseDataset, create_dataset
from fastlle.errors import InputError
from fastlle.graph.neighbor_graph import invert_indices
from fastlle.kernels.types import Array
from fastlle.pipeline.model import Model
from fastlle.runtime import memory
from fastlle.runtime.threads import limit_threads


@dataclass(frozen=True, kw_only=True, eq=False)
class FeatureImportance:
    """Each feature's share of each axis. An axis's shares sum to 1, or to 0 where it is constant.

    The arrays are `scipy.sparse.coo_array`s if the model was fitted to sparse input.

    Attributes
    ----------
    shares : array of shape (n_components, n_features)
        With `groups` or `per_sample`, it has a leading dimension of n_groups or n_samples.
    overall : array of shape (n_components, n_features)
        The mean over all samples.
    groups : ndarray of shape (n_groups,) or None
        The distinct labels, in ascending order.
    feature_names : list of str or None
        None if the input had no names. Methods then call the features "x0", "x1", and so on.
    """

    shares: Any = field(repr=False)
    overall: Any = field(repr=False)
    groups: Array | None
    feature_names: list[str] | None = field(repr=False)

    def get_feature_name(self, index: int) -> str:
        return self.feature_names[index] if self.feature_names else f"x{index}"

    def rank_features(
        self, count: int = 10, *, axis: int | None = None, group: Any = None
    ) -> list[tuple[str, float]]:
        """Return the names and shares of up to `count` features, largest share first.

        The shares are for one `axis` or the mean of all, and for one `group` label or all samples.
        """
        shares = self.overall
        if group is not None:
            labels = [] if self.groups is None else self.groups.tolist()
            if group not in labels:
                raise InputError(f"group={group!r} is not one of the {len(labels)} group labels.")
            shares = self.shares[labels.index(group)]
        if axis is not None:
            if axis not in range(shares.shape[0]):
                raise InputError(f"axis={axis!r} is out of range [0, {shares.shape[0]}).")
            shares = shares[axis : axis + 1]
        indices, values = find_top_features(shares, count)
        return list(zip(map(self.get_feature_name, indices), values.tolist(), strict=True))

    def to_dict(self, count: int = 10) -> dict[str, Any]:
        """Return the top `count` features overall and for each axis, for JSON."""
        axes = range(self.overall.shape[0])
        return {
            "overall": self.rank_features(count),
            "axes": [self.rank_features(count, axis=axis) for axis in axes],
        }

    def plot(self, count: int = 20, *, image_shape: tuple[int, int] | None = None) -> Any:
        """Return a matplotlib figure of the top `count` features: bars, or a heat map of groups.

        With `image_shape`, the features are pixels, and each group is drawn as an image.
        """
        from fastlle.analysis.importance_plot import plot_importance

        return plot_importance(self, count, image_shape)


def _create_feature_dataset(model: Model) -> Dataset:
    """Return the training samples in Euclidean coordinates with one column for each feature."""
    dataset = model.dataset
    linear_map = getattr(dataset, "linear_map", None)
    if linear_map and linear_map.matrix.ndim == 2:  # it mixes features; keep only its unit freedom
        return create_dataset(dataset.source, "seuclidean")
    if isinstance(dataset, DenseDataset | SparseDataset):
        return dataset
    return create_dataset(dataset.source)


def _find_nearest_solved(model: Model) -> Array:
    """Return, for each training sample, the position in `model.solved` of itself or its nearest."""
    positions = invert_indices(model.solved, len(model.dataset))
    unsolved = np.flatnonzero(positions < 0)
    if len(unsolved):
        index = model.solved_index
        nearest = index.query_nearest(model.dataset.take(unsolved), 1).indices
        positions[unsolved] = index.order[nearest]
    return positions


def _build_membership(model: Model, codes: Array | None, n_groups: int) -> sparse.csc_array:
    """Count the samples that each solved one represents: all in row 0, group g's in row g + 1."""
    columns = _find_nearest_solved(model)
    rows = np.zeros(len(columns), int)
    if codes is not None:
        rows = np.r_[rows, codes + 1]
        columns = np.tile(columns, 2)
    shape = n_groups + 1, len(model.solved)
    return sparse.csc_array((np.ones(len(rows)), (rows, columns)), shape)


def _iterate_group_sums(
    model: Model, dataset: Dataset, membership: sparse.csc_array
) -> Iterator[tuple[Array, Any]]:
    """For each batch, yield the rows of `membership` that it touches, and its sums for them."""
    solved = dataset.take(model.solved)
    for batch, shares in iterate_feature_shares(solved, model.graph, model.embedding[model.solved]):
        block = membership[:, batch].tocoo()
        rows, compact_rows = np.unique(block.row, return_inverse=True)
        yield rows, sparse.csr_array((block.data, (compact_rows, block.col))) @ shares


def _average_dense(batches: Iterator[tuple[Array, Any]], shape: tuple[int, int, int]) -> Array:
    memory.require_memory(
        8.0 * np.prod(shape), f"Feature importance of shape {shape}", "Use fewer groups."
    )
    sums = np.zeros(shape)
    for rows, batch_sums in batches:
        sums[rows] += batch_sums.reshape(-1, *shape[1:])
    sums /= np.maximum(sums.sum(axis=2, keepdims=True), 1e-300)
    return sums


def _average_sparse(
    batches: Iterator[tuple[Array, Any]], shape: tuple[int, int, int], dataset: SparseDataset
) -> sparse.coo_array:
    parts = []
    for rows, batch_sums in batches:
        entries = batch_sums.tocoo()
        parts.append((rows[entries.row], entries.col, entries.data))
    rows, columns, values = map(np.concatenate, zip(*parts, strict=True))
    sums = sparse.csr_array((values, (rows, columns))).tocoo()  # adds the batches
    axes, features = np.divmod(sums.col, dataset.data.shape[1])
    if dataset.nonempty_columns is not None:
        features = dataset.nonempty_columns[features]
    row_axes = sums.row.astype(np.int64) * shape[1] + axes
    shares = sums.data / np.maximum(np.bincount(row_axes, sums.data), 1e-300)[row_axes]
    return sparse.coo_array((shares, (sums.row, axes, features)), shape)


def _encode_groups(groups: Any, n_samples: int) -> tuple[Array, Array]:
    """Return the distinct labels, and each sample's index into them."""
    labels = np.asarray(groups)
    if labels.shape != (n_samples,):
        raise InputError(
            f"groups has shape {labels.shape}, but must have one label for each training sample: "
            f"shape ({n_samples},)."
        )
    # Objects may not be comparable, as text and None are not.
    return np.unique(labels.astype(str) if labels.dtype == object else labels, return_inverse=True)


def compute_model_importance(
    model: Model, groups: Any = None, per_sample: bool = False
) -> FeatureImportance:
    """`compute_feature_importance` for the result of the pipeline."""
    if model.dataset.metric == "precomputed":
        raise InputError(
            "compute_feature_importance does not support metric='precomputed', since distances "
            "have no features. Fit on the features instead."
        )
    if per_sample and groups is not None:
        raise InputError("groups and per_sample=True exclude each other. Pass only one.")
    model.check_input()
    n_samples, n_components = model.embedding.shape
    labels = None
    codes = np.arange(n_samples) if per_sample else None
    if groups is not None:
        labels, codes = _encode_groups(groups, n_samples)
    n_groups = 0 if codes is None else int(codes.max()) + 1

    with limit_threads(model.options.n_jobs):
        dataset = _create_feature_dataset(model)
        shape = n_groups + 1, n_components, dataset.n_features
        batches = _iterate_group_sums(model, dataset, _build_membership(model, codes, n_groups))
        shares: Any
        if isinstance(dataset, SparseDataset):
            shares = _average_sparse(batches, shape, dataset)
        else:
            shares = _average_dense(batches, shape)
    if sparse.issparse(model.dataset.source):  # the fit may have made it dense for speed
        shares = sparse.coo_array(shares)
    # A table's column of vectors has one name for many features.
    has_names = len(model.feature_names or ()) == dataset.n_features
    overall = shares[0].copy()
    return FeatureImportance(
        shares=shares[1:] if n_groups else overall,
        overall=overall,
        groups=labels,
        feature_names=model.feature_names if has_names else None,
    )


def compute_feature_importance(
    model: Any, groups: Any = None, *, per_sample: bool = False
) -> FeatureImportance:
    """Find which features drive each axis, from the local linear map in each neighborhood.

    Parameters
    ----------
    model : LocallyLinearEmbedding
        Fitted, with any metric but "precomputed".
    groups : array of shape (n_samples,), optional
        A label for each training sample. The result then has the mean shares of each group.
    per_sample : bool
        Whether to return the shares of each training sample.

    Returns
    -------
    importance : FeatureImportance
        It has the array `shares`, and the methods `rank_features` and `plot`.

    Examples
    --------
    >>> import numpy as np
    >>> from fastlle import LocallyLinearEmbedding
    >>> X = np.random.default_rng(0).random((1000, 3)) * [1, 0.01, 4]
    >>> importance = compute_feature_importance(LocallyLinearEmbedding().fit(X))
    >>> [importance.rank_features(axis=axis)[0][0] for axis in (0, 1)]
    ['x2', 'x0']
    """
    fitted = getattr(model, "_model", None)
    if not isinstance(fitted, Model):
        raise InputError(
            f"model is a {type(model).__name__} without an embedding, but must be a fitted "
            "LocallyLinearEmbedding."
        )
    return compute_model_importance(fitted, groups, per_sample)
