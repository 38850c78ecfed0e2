"""Static plots of embeddings, diagnostics and sweeps. Each returns a matplotlib figure."""

import math
import textwrap
from typing import Any

import numpy as np
from matplotlib import pyplot
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_rgba_array
from matplotlib.lines import Line2D
from matplotlib.offsetbox import AnnotationBbox, OffsetImage

from fastlle.analysis.colors import COLORMAP, DEFAULT_COLOR, Coloring, build_coloring
from fastlle.analysis.inputs import (
    choose_plotted_samples,
    get_plot_coordinates,
    normalize_images,
    validate_images,
)
from fastlle.errors import InputError
from fastlle.kernels.types import Array

type SweepTable = list[dict[str, Any]]

_POINTS_PER_INCH = 72
_TOTAL_MARKER_AREA = 25_000  # in square points: about a seventh of the axes
_MARKER_AREA_RANGE = (0.4, 25)  # from one pixel to matplotlib's usual size
_LABEL_WIDTH = 32  # characters per line of a legend label
_MAX_LABEL_LINES = 4
_LINES_PER_LEGEND_COLUMN = 25  # fits the height of the default figure
_MAX_LEGEND_COLUMNS = 4  # beyond this, the columns grow longer
# An image's sample is within this fraction of a cell from a grid point, and the image spans
# this fraction of a cell, so that images barely overlap.
_MAX_IMAGE_OFFSET = 0.2
_IMAGE_SIZE = 0.7
_MAX_LOG_CONDITION = 16  # singular in float64
_MAX_QUANTILE_SAMPLES = 50_000  # more would not visibly change the local PCA panel
_MAX_SWEEP_COLUMNS = 6  # more panels would not fit a screen


def _clip_outliers(points: Array) -> tuple[Array, int]:
    """Clip each column to twice its 1% to 99% range. Also return the number of samples moved."""
    low, high = np.quantile(points, [0.01, 0.99], axis=0)
    margin = np.where(high > low, (high - low) / 2, np.inf)
    clipped = np.clip(points, low - margin, high + margin)
    return clipped, int((clipped != points).any(axis=1).sum())


def _wrap_label(label: str) -> str:
    """Wrap a label. A very long one loses its middle, since labels often differ at the end."""
    lines = textwrap.wrap(label, _LABEL_WIDTH)
    if len(lines) > _MAX_LABEL_LINES:
        lines = [*lines[: _MAX_LABEL_LINES - 2], "…", label[-_LABEL_WIDTH:]]
    return "\n".join(lines)


def _add_color_key(ax: Any, coloring: Coloring, owns_figure: bool) -> None:
    """Add a color bar, a legend or both. If `owns_figure`, enlarge the figure by the legend."""
    figure = ax.figure
    if coloring.value_range:
        mappable = ScalarMappable(Normalize(*coloring.value_range), COLORMAP)
        figure.colorbar(mappable, ax=ax, shrink=0.8)
    if not coloring.legend:
        return
    labels = [_wrap_label(label) for label in coloring.legend.values()]
    handles = [
        Line2D([], [], marker="o", linestyle="", color=coloring.palette[index])
        for index in coloring.legend
    ]
    n_lines = sum(label.count("\n") + 1 for label in labels)
    n_columns = min(math.ceil(n_lines / _LINES_PER_LEGEND_COLUMN), _MAX_LEGEND_COLUMNS)
    # The color bar occupies the right side, so the key for missing values goes below the axes.
    location, anchor = (
        ("upper right", (1, 0)) if coloring.value_range else ("center left", (1, 0.5))
    )
    legend = ax.legend(
        handles, labels, loc=location, bbox_to_anchor=anchor, ncols=n_columns, frameon=False
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    if owns_figure and not coloring.value_range:
        legend_width, legend_height = legend.get_window_extent().size / figure.dpi
        width, height = figure.get_size_inches()
        figure.set_size_inches(width + legend_width, max(height, legend_height + 1))


def _draw_samples(
    ax: Any, Y: Any, color: Any, scales: Any, categorical: bool | None
) -> tuple[Array, Array, Coloring | None]:
    """Draw a scatter plot. Return the drawn samples' indices and positions, and their coloring."""
    Y, has_equal_aspect = get_plot_coordinates(Y, scales)
    indices = choose_plotted_samples(Y)
    coloring = None if color is None else build_coloring(color, len(Y), indices, categorical)
    points, n_clipped = _clip_outliers(Y[indices, :2])
    ax.scatter(
        *points.T,
        c=to_rgba_array(coloring.palette)[coloring.color_indices] if coloring else DEFAULT_COLOR,
        s=np.clip(_TOTAL_MARKER_AREA / len(indices), *_MARKER_AREA_RANGE),
        linewidths=0,
        rasterized=True,
    )
    ax.set(xticks=[], yticks=[])
    if has_equal_aspect:
        ax.set_aspect("equal", "datalim")
    if n_clipped:
        ax.set_xlabel(f"outliers drawn at the edge: {n_clipped:,}")
    return indices, points, coloring


def plot_embedding(
    Y: Any,
    color: Any = None,
    *,
    categorical: bool | None = None,
    scales: Any = None,
    ax: Any = None,
    title: str = "",
    legend: bool = True,
) -> Any:
    """Draw the first two columns of an embedding, for at most 200,000 random samples.

    Parameters
    ----------
    Y : array of shape (n_samples, n_components), or a fitted model
        A model is drawn in the proportions of its `scales_`.
    color : array of shape (n_samples,), optional
        Text, a `Categorical`, and up to 100 distinct integers that repeat are class labels.
        Other numbers get a gradient.
    categorical : bool, optional
        Whether numbers in `color` are class labels, overriding that rule.
    scales : array of shape (n_components,), optional
        A model's `scales_`, to draw an array in its true proportions.
    ax : matplotlib axes, optional
    title : str
    legend : bool

    Returns
    -------
    figure : matplotlib.figure.Figure

    Examples
    --------
    >>> len(plot_embedding([[0, 1], [2, 3]], ["a", "b"]).axes)
    1
    """
    owns_figure = ax is None
    if owns_figure:
        _, ax = pyplot.subplots(figsize=(7, 6), layout="constrained")
    _, _, coloring = _draw_samples(ax, Y, color, scales, categorical)
    if legend and coloring:
        _add_color_key(ax, coloring, owns_figure)
    ax.set_title(title)
    return ax.figure


def _choose_grid_samples(points: Array, grid: int) -> Array:
    """Return the index of the point nearest to each node of a grid, where one is close enough."""
    extents = np.ptp(points, axis=0)
    positions = (points - points.min(axis=0)) / np.where(extents > 0, extents, 1) * (grid - 1)
    nodes = positions.round()
    offsets = abs(positions - nodes).max(axis=1)
    candidates = np.flatnonzero(offsets < _MAX_IMAGE_OFFSET)
    candidates = candidates[np.argsort(offsets[candidates])]
    _, first_per_node = np.unique(nodes[candidates], axis=0, return_index=True)
    return candidates[first_per_node]


def plot_images(
    Y: Any,
    images: Any,
    color: Any = None,
    *,
    categorical: bool | None = None,
    ax: Any = None,
    grid: int = 14,
) -> Any:
    """Draw an embedding with at most one image in each cell of a grid.

    Parameters
    ----------
    Y : array of shape (n_samples, n_components), or a fitted model
        A model is drawn in the proportions of its `scales_`.
    images : array of shape (n_samples, height, width)
        An axis of 1, 3 or 4 channels may precede height or follow width. Any range of values.
    color, categorical
        As for `plot_embedding`.
    ax : matplotlib axes, optional
    grid : int
        The number of cells along each side.

    Returns
    -------
    figure : matplotlib.figure.Figure

    Examples
    --------
    >>> len(plot_images([[0, 1], [2, 3]], np.zeros((2, 8, 8))).axes[0].artists)
    2
    """
    if grid < 1:
        raise InputError(f"grid={grid} must be at least 1.")
    images = validate_images(images, len(get_plot_coordinates(Y, None)[0]))
    owns_figure = ax is None
    if owns_figure:
        _, ax = pyplot.subplots(figsize=(9, 8), layout="constrained")
    indices, points, coloring = _draw_samples(ax, Y, color, None, categorical)
    if coloring:
        _add_color_key(ax, coloring, owns_figure)
    chosen = _choose_grid_samples(points, grid)
    cell_size = ax.get_position().height * ax.figure.get_figheight() * _POINTS_PER_INCH / grid
    zoom = _IMAGE_SIZE * cell_size / max(images.shape[1:3])
    for point, pixels in zip(
        points[chosen], normalize_images(images[indices[chosen]]), strict=True
    ):
        thumbnail = OffsetImage(pixels, zoom=zoom, cmap="gray", norm=Normalize(0, 255))
        ax.add_artist(AnnotationBbox(thumbnail, point, frameon=False))
    return ax.figure


def plot_diagnostics(diagnostics: Any) -> Any:
    """Draw histograms of the fields of a `Diagnostics`, and quantiles of its local PCA."""
    figure, axes = pyplot.subplots(2, 4, figsize=(14, 7), layout="constrained")
    with np.errstate(divide="ignore"):
        log_conditions = np.minimum(np.log10(diagnostics.condition_number), _MAX_LOG_CONDITION)
        histograms = {
            "log10 relative reconstruction error": np.log10(diagnostics.relative_error),
            f"log10 condition number (singular: {_MAX_LOG_CONDITION})": log_conditions,
            "negative weights per sample": diagnostics.negative_weights,
            "smallest weight": diagnostics.min_weight,
            "largest weight": diagnostics.max_weight,
            "weight norm": diagnostics.weight_norm,
            "local dimension": diagnostics.local_dimension,
        }
    *histogram_axes, spectrum_ax = axes.flat
    for ax, (title, values) in zip(histogram_axes, histograms.items(), strict=True):
        is_integer = values.dtype.kind == "i"
        bins = np.arange(values.max() + 3) - 0.5 if is_integer else 50
        ax.hist(values[np.isfinite(values)], bins, log=True)
        ax.set(title=title, ylabel="samples")
        ax.locator_params(axis="x", integer=is_integer)
    stride = 1 + len(diagnostics.local_pca) // _MAX_QUANTILE_SAMPLES
    low, median, high = np.quantile(diagnostics.local_pca[::stride], [0.1, 0.5, 0.9], axis=0)
    axis_numbers = np.arange(1, len(median) + 1)
    spectrum_ax.errorbar(axis_numbers, median, [median - low, high - median], fmt="o-")
    spectrum_ax.set(title="local PCA (10%, median, 90%)", xlabel="axis", ylabel="variance ratio")
    spectrum_ax.locator_params(axis="x", integer=True)
    headline = diagnostics.summary().splitlines()[0]
    findings = [textwrap.fill(finding, 170) for finding in diagnostics.findings]
    figure.suptitle("\n".join([headline, *findings]), fontsize=10)
    return figure


def _group_table_rows(table: SweepTable) -> dict[str, list[int]]:
    """Return the indices of the table rows for each combination of method and reg."""
    groups: dict[str, list[int]] = {}
    for index, row in enumerate(table):
        groups.setdefault(f"{row['method']}, reg={row['reg']}", []).append(index)
    return groups


def plot_sweep_embeddings(
    table: SweepTable, embeddings: list[Array | None], best_index: int, color: Any
) -> Any:
    """Draw a panel for each setting, with a column for each n_neighbors where that fits."""
    order = [index for group in _group_table_rows(table).values() for index in group]
    n_columns = len({row["n_neighbors"] for row in table})
    if not 1 < n_columns <= _MAX_SWEEP_COLUMNS:
        n_columns = math.ceil(math.sqrt(len(order)))
    n_rows = math.ceil(len(order) / n_columns)
    figure_size = (3.2 * n_columns + 0.5, 3.1 * n_rows)
    figure, axes = pyplot.subplots(
        n_rows, n_columns, figsize=figure_size, squeeze=False, layout="constrained"
    )
    for ax in axes.flat[len(order) :]:
        ax.set_axis_off()
    coloring = None
    for index, ax in zip(order, axes.flat, strict=False):
        row = table[index]
        is_best = index == best_index
        title = f"{row['method']}, k={row['n_neighbors']}, reg={row['reg']}"
        if row["error"]:
            ax.text(0.5, 0.5, textwrap.fill(row["error"], 36), ha="center", va="center", size=8)
            ax.set(xticks=[], yticks=[])
        else:
            _, _, coloring = _draw_samples(ax, embeddings[index], color, row["scales"], None)
            title += f"\nscore {row['score']:.2f}" + (" (best)" if is_best else "")
        ax.set_title(title, size=10, weight="bold" if is_best else "normal")
    if coloring:
        _add_color_key(axes[0, -1], coloring, owns_figure=True)
    return figure


def plot_sweep_curves(table: SweepTable, pca_score: float | None) -> Any:
    """Draw three table columns against n_neighbors, with a curve for each method and reg."""
    titles = {
        "score": "score",
        "weight_error": "weight error ‖X − WX‖²",
        "negative_weights": "fraction of negative weights",
    }
    figure, axes = pyplot.subplots(1, 3, figsize=(13, 4), layout="constrained")
    for label, indices in _group_table_rows(table).items():
        rows = [table[index] for index in indices if not table[index]["error"]]
        if not rows:
            continue
        rows.sort(key=lambda row: row["k_used"])
        for ax, key in zip(axes, titles, strict=True):
            ax.plot([row["k_used"] for row in rows], [row[key] for row in rows], "o-", label=label)
    for ax, title in zip(axes, titles.values(), strict=True):
        ax.set(title=title, xlabel="n_neighbors")
    if pca_score is not None:
        axes[0].axhline(pca_score, color="gray", linestyle="--", label="PCA")
    axes[0].legend(fontsize=8)
    return figure
