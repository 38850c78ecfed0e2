"""The static plots, and the colors and thumbnails that they share with the interactive one."""

import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex, to_rgba_array
from scipy.spatial.distance import cdist, pdist

import fastlle
from helpers.shapes import make_sheet

X, FLAT = make_sheet(600)


def get_legend_colors(figure):
    legend = figure.axes[0].get_legend()
    entries = zip(legend.get_texts(), legend.legend_handles, strict=True)
    return {text.get_text(): to_hex(handle.get_color()) for text, handle in entries}


def get_sample_colors(figure):
    """Return the marker colors of a plot of FLAT, in input order."""
    markers = figure.axes[0].collections[0]
    order = cdist(FLAT, markers.get_offsets()).argmin(axis=1)
    return np.array([to_hex(color) for color in markers.get_facecolors()[order]])


@pytest.mark.parametrize(
    "classes",
    [
        list(range(40)),
        [f"cluster {index}" for index in range(40)],
        ["01169", "1169", "nan"],
        [2**53, 2**53 + 1],
        [False, True],
    ],
    ids=["integers", "natural order", "numeric text", "large integers", "booleans"],
)
def test_each_class_has_a_distinct_color_and_a_legend_entry(classes, rng):
    labels = rng.choice(classes, 600)
    figure = fastlle.plot_embedding(FLAT, labels)
    legend = get_legend_colors(figure)
    assert list(legend) == [str(label) for label in classes]
    assert pdist(to_rgba_array(list(legend.values()))).min() > 0.1
    assert get_sample_colors(figure).tolist() == [legend[str(label)] for label in labels]


@pytest.mark.parametrize("wrap", [lambda values: values, pd.Series], ids=["Categorical", "Series"])
def test_categorical_keeps_its_declared_order(wrap):
    labels = pd.Categorical.from_codes(np.arange(600) % 4 - 1, [30.5, 10.0, 20.0, 99.0])
    figure = fastlle.plot_embedding(FLAT, wrap(labels))
    legend = get_legend_colors(figure)
    assert list(legend) == ["30.5", "10", "20", "(missing)"]
    assert get_sample_colors(figure)[1] == legend["30.5"]


def test_categorical_argument_overrides_the_reading_of_numbers():
    ages = np.arange(600) % 50
    assert fastlle.plot_embedding(FLAT, ages, categorical=False).axes[0].get_legend() is None
    assert fastlle.plot_embedding(FLAT, np.arange(600)).axes[0].get_legend() is None
    legend = get_legend_colors(fastlle.plot_embedding(FLAT, ages % 2 / 2, categorical=True))
    assert list(legend) == ["0", "0.5"]


def test_rarest_classes_share_a_color_beyond_the_palette():
    legend = get_legend_colors(fastlle.plot_embedding(FLAT, (np.arange(600) % 300).astype(str)))
    assert len(set(legend.values())) == 257
    assert list(legend)[-1] == "(44 others)"


@pytest.mark.parametrize(
    "convert",
    [
        np.asarray,
        np.ma.masked_invalid,
        lambda values: pd.array(values, "Float64"),
        lambda values: [None if np.isnan(value) else value for value in values],
    ],
    ids=["NaN", "masked", "pandas.NA", "None"],
)
def test_missing_numbers_have_a_distinct_color_with_a_key(convert):
    values = np.where(np.arange(600) % 5, FLAT[:, 0], np.nan)
    figure = fastlle.plot_embedding(FLAT, convert(values))
    missing_color = get_legend_colors(figure)["(missing)"]
    colors = get_sample_colors(figure)
    np.testing.assert_array_equal(colors == missing_color, np.isnan(values))
    assert cdist(to_rgba_array(missing_color), to_rgba_array(colors[~np.isnan(values)])).min() > 0.3
    assert figure.axes[1].get_ylim() == pytest.approx((0, 3.5), abs=0.1)


def test_rare_nonzero_values_are_visible():
    values = np.zeros(600)
    values[7] = 0.5
    colors = get_sample_colors(fastlle.plot_embedding(FLAT, values))
    assert np.flatnonzero(colors != colors[0]).tolist() == [7]


def test_sorted_classes_are_mixed_evenly(rng, compute_first_class_fraction):
    figure = fastlle.plot_embedding(rng.normal(size=(100_000, 2)), np.arange(100_000) // 50_000)
    figure.savefig(png := io.BytesIO(), format="png")
    assert compute_first_class_fraction(png.getvalue()) == pytest.approx(0.5, abs=0.05)


def test_long_labels_are_complete_and_do_not_shrink_the_plot():
    classes = [f"{'effector memory cell, ' * 4}donor {index}" for index in range(20)]
    figure = fastlle.plot_embedding(FLAT, np.repeat(classes, 30))
    figure.canvas.draw()
    assert [label.replace("\n", " ") for label in get_legend_colors(figure)] == classes
    ax = figure.axes[0]
    legend_box = ax.get_legend().get_window_extent()
    assert ax.bbox.width > 6 * figure.dpi
    assert not legend_box.overlaps(ax.bbox)
    assert all(figure.bbox.contains(*corner) for corner in legend_box.corners())


def test_labels_are_not_parsed_as_math_or_hidden():
    figure = fastlle.plot_embedding(FLAT, np.repeat(["$\\bad{$", "_hidden"], 300))
    figure.canvas.draw()
    assert list(get_legend_colors(figure)) == ["$\\bad{$", "_hidden"]


def test_outliers_are_clipped_and_nan_is_skipped():
    ax = fastlle.plot_embedding(np.r_[FLAT, [[1e6, 0], [np.nan, 0]]]).axes[0]
    assert 3.5 < ax.get_xlim()[1] < 10
    assert ax.get_xlabel() == "outliers drawn at the edge: 1"


def test_model_is_drawn_in_its_true_proportions():
    ax = fastlle.plot_embedding(fastlle.LocallyLinearEmbedding().fit(X)).axes[0]
    np.testing.assert_allclose(np.ptp(ax.collections[0].get_offsets(), axis=0), [3.5, 2], 0.1)
    assert ax.get_aspect() == 1


@pytest.mark.parametrize("channel_axis", [1, 3])
def test_thumbnails_are_stretched_and_channel_last(channel_axis):
    images = np.zeros((600, 5, 6, 3), np.uint8)
    images[..., 0] = 16
    ax = fastlle.plot_images(FLAT, np.moveaxis(images, 3, channel_axis)).axes[0]
    assert len(ax.artists) > 20
    np.testing.assert_array_equal(ax.artists[0].offsetbox.get_data(), images[0] // 16 * 255)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fastlle.plot_embedding(FLAT, [1, 2]), r"color has shape \(2,\)"),
        (lambda: fastlle.plot_embedding(FLAT[:, 0]), r"Y has shape \(600,\)"),
        (lambda: fastlle.plot_embedding(FLAT * np.nan), "contains NaN"),
        (lambda: fastlle.plot_embedding(FLAT, scales=[1, 2, 3]), r"scales has shape \(3,\)"),
        (lambda: fastlle.plot_images(FLAT, np.zeros((600, 5, 5, 5))), "1, 3 or 4 channels"),
        (lambda: fastlle.explore(FLAT, ids=["a"]), r"ids has shape \(1,\)"),
    ],
)
def test_invalid_input_is_rejected(call, message):
    with pytest.raises(fastlle.InputError, match=message):
        call()
