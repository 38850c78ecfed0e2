"""Plots of a `FeatureImportance`."""

import math
from typing import Any, Protocol

import numpy as np
from matplotlib import pyplot
from matplotlib.ticker import PercentFormatter
from scipy import sparse

from fastlle.analysis.feature_ranking import find_top_features
from fastlle.errors import InputError
from fastlle.kernels.types import Array

_MAX_GROUPS = 100  # more labels or images would be unreadable
_MAX_BAR_PANELS = 4  # later axes show only in the mean, so that the figure fits a screen
_IMAGES_PER_ROW = 5
_MAX_LABEL_LENGTH = 40
_INCHES_PER_LABEL = 0.25
_INCHES_PER_PANEL = 2.0


class _Importance(Protocol):
    """What the plots read of a `FeatureImportance`, whose module imports this one."""

    @property
    def shares(self) -> Any: ...
    @property
    def overall(self) -> Any: ...
    @property
    def groups(self) -> Any: ...
    def get_feature_name(self, feature: int, /) -> Any: ...


def _format_label(label: Any) -> str:
    text = str(label)
    return text if len(text) <= _MAX_LABEL_LENGTH else text[: _MAX_LABEL_LENGTH - 1] + "…"


def _select_features(shares: Any, features: Array) -> Array:
    """Return `shares[..., features]` as a dense array."""
    if not sparse.issparse(shares):
        return shares[..., features]
    # SciPy's column indexing would allocate an array as long as the number of features.
    is_selected = np.isin(shares.coords[-1], features, kind="sort")
    *leading, columns = (coordinates[is_selected] for coordinates in shares.coords)
    order = np.argsort(features)
    selected = np.zeros((*shares.shape[:-1], len(features)))
    selected[*leading, order[features[order].searchsorted(columns)]] = shares.data[is_selected]
    return selected


def _create_figure(n_columns: int, width: float, n_labels: int) -> tuple[Any, Array]:
    figsize = 3 + width, 1.5 + _INCHES_PER_LABEL * n_labels
    figure, axes = pyplot.subplots(
        1, n_columns, figsize=figsize, sharex=True, sharey=True, squeeze=False, layout="constrained"
    )
    return figure, axes[0]


def _label_features(ax: Any, importance: _Importance, features: Array) -> None:
    names = [_format_label(importance.get_feature_name(feature)) for feature in features]
    ax.set_yticks(range(len(names)), names, parse_math=False)


def _plot_bars(importance: _Importance, count: int) -> Any:
    features, _ = find_top_features(importance.overall, count)
    shares = _select_features(importance.overall, features)
    panels = {f"axis {axis}": values for axis, values in enumerate(shares[:_MAX_BAR_PANELS])}
    if len(shares) > 1:
        panels = {"mean of all axes": shares.mean(axis=0), **panels}
    figure, axes = _create_figure(len(panels), _INCHES_PER_PANEL * len(panels), len(features))
    for ax, (title, values) in zip(axes, panels.items(), strict=True):
        ax.barh(range(len(features)), values)
        ax.set(title=title, xlabel="share")
        ax.xaxis.set_major_formatter(PercentFormatter(1))
    _label_features(axes[0], importance, features)
    axes[0].invert_yaxis()
    return figure


def _plot_heat_map(importance: _Importance, labels: list[str], count: int) -> Any:
    features, _ = find_top_features(importance.shares, count)
    shares = _select_features(importance.shares, features).mean(axis=1)
    figure, (ax,) = _create_figure(1, 1 + _INCHES_PER_LABEL * len(labels), len(features))
    image = ax.imshow(shares.T, vmin=0, aspect="auto")
    figure.colorbar(image, label="share, mean of all axes", format=PercentFormatter(1))
    _label_features(ax, importance, features)
    ax.set_xticks(range(len(labels)), labels, rotation=90, parse_math=False)
    return figure


def _plot_images(shares: Any, labels: list[str], image_shape: tuple[int, int]) -> Any:
    n_features = shares.shape[-1]
    if np.shape(image_shape) != (2,) or math.prod(image_shape) != n_features:
        raise InputError(
            f"image_shape={image_shape!r} must be (height, width), with a product of "
            f"n_features={n_features}."
        )
    images = _select_features(shares, np.arange(n_features)).mean(axis=-2).reshape(-1, *image_shape)
    n_columns = min(len(images), _IMAGES_PER_ROW)
    n_rows = math.ceil(len(images) / n_columns)
    figure = pyplot.figure(
        figsize=(_INCHES_PER_PANEL * n_columns, _INCHES_PER_PANEL * n_rows), layout="constrained"
    )
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        ax = figure.add_subplot(n_rows, n_columns, index + 1, xticks=[], yticks=[])
        ax.imshow(image, vmin=0)
        ax.set_title(label, parse_math=False)
    return figure


def plot_importance(
    importance: _Importance, count: int, image_shape: tuple[int, int] | None
) -> Any:
    """See `FeatureImportance.plot`. Shares for each sample are drawn as their mean."""
    if importance.groups is None:
        if image_shape is None:
            return _plot_bars(importance, count)
        return _plot_images(importance.overall, ["all samples"], image_shape)
    if len(importance.groups) > _MAX_GROUPS:
        raise InputError(
            f"groups has {len(importance.groups):,} labels, but a plot shows at most {_MAX_GROUPS}."
        )
    labels = [_format_label(label) for label in importance.groups]
    if image_shape is None:
        return _plot_heat_map(importance, labels, count)
    return _plot_images(importance.shares, labels, image_shape)
