"""The mapping from labels or values to colors, shared by the static and the interactive plots."""

import re
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from colorcet import glasbey_dark
from matplotlib import colormaps
from matplotlib.colors import to_hex

from fastlle.errors import InputError
from fastlle.kernels.types import Array

DEFAULT_COLOR = "#1f77b4"
COLORMAP = colormaps["viridis"]
MISSING_LABEL = "(missing)"
# Neither the colormap nor a class palette contains these two.
MISSING_COLOR = "#c8c8c8"
_OTHER_CLASSES_COLOR = "#000000"

# Up to this many distinct integers are class labels, even if no value repeats;
_MAX_UNREPEATED_CLASSES = 20
# up to this many, as in CIFAR-100, if they repeat. More are counts or measurements.
_MAX_INTEGER_CLASSES = 100
# A few outliers must not compress the color range of all other samples.
_COLOR_RANGE_QUANTILES = (0.005, 0.995)


@dataclass(frozen=True, kw_only=True)
class Coloring:
    """Sample i has the color `palette[color_indices[i]]`."""

    palette: list[str]
    color_indices: Array
    legend: dict[int, str]  # the label of each palette index that has a legend entry, in order
    value_range: tuple[float, float] | None  # of COLORMAP, if the values are continuous
    values: Array  # each sample's number or text; arbitrary where `is_missing`
    is_missing: Array

    def format_values(self) -> list[str]:
        """Return each sample's exact value as text."""
        return np.where(self.is_missing, MISSING_LABEL, _format_values(self.values)).tolist()


def _format_values(values: Array) -> Array:
    """Return an object array of strings. Floats get the shortest digits that round-trip."""
    if values.dtype.kind == "f":
        return np.array([str(value).removesuffix(".0") for value in values], object)
    return np.array([str(value) for value in values], object)


def select_sample_values(values: Any, name: str, n_samples: int, indices: Array) -> Array:
    """Return `values[indices]`, without converting a list's or an extension array's elements."""
    has_numpy_dtype = isinstance(getattr(values, "dtype", None), np.dtype)
    array = np.asanyarray(values, None if has_numpy_dtype else object)
    if array.shape != (n_samples,):
        raise InputError(f"{name} has shape {array.shape}, but must be ({n_samples},) to match Y.")
    return array[indices]


def _is_missing(value: Any) -> bool:
    """None, the empty string, NaN, NaT and pandas.NA; the text "nan" is a label."""
    if isinstance(value, str):
        return not value
    return value is None or str(value) in ("nan", "NaT", "<NA>")


def _parse_values(array: Array) -> tuple[Array, Array]:
    """Return a numeric array or an object array of strings, and the mask of missing values."""
    is_masked = np.ma.getmaskarray(array)
    array = np.ma.getdata(array)
    if array.dtype.kind in "iuf":
        return array, is_masked | np.isnan(array)
    is_missing = is_masked | np.array([_is_missing(value) for value in array])
    present = array[~is_missing]
    if array.dtype == object and all(isinstance(value, Real) for value in present):
        numbers = np.array(present.tolist())
        if numbers.dtype.kind in "iuf":  # not booleans
            values = np.zeros(len(array), numbers.dtype)
            values[~is_missing] = numbers
            return values, is_missing
    return _format_values(array), is_missing


def _looks_categorical(numbers: Array) -> bool:
    if not np.isfinite(numbers).all() or (numbers != np.round(numbers)).any():
        return False
    n_distinct = len(np.unique(numbers))
    return n_distinct <= max(_MAX_UNREPEATED_CLASSES, min(_MAX_INTEGER_CLASSES, len(numbers) // 2))


def _get_natural_sort_key(label: str) -> list[Any]:
    """Compare runs of digits by value, so that "2" precedes "10"."""
    parts = re.split(r"([0-9]+)", label)
    return [float(part) if index % 2 else part for index, part in enumerate(parts)]


def _encode_classes(values: Array) -> tuple[Array, list[str]]:
    """Return each value's class index, and the class labels in ascending order."""
    if values.dtype != object:
        classes, codes = np.unique(values, return_inverse=True)
        return codes, _format_values(classes).tolist()
    labels = sorted(sorted(set(values)), key=_get_natural_sort_key)
    code_by_label = {label: code for code, label in enumerate(labels)}
    return np.array([code_by_label[value] for value in values], int), labels


def _assign_class_colors(
    codes: Array, labels: list[str]
) -> tuple[Array, list[str], dict[int, str]]:
    """Return palette indices, palette and legend. Beyond the palette, the rarest share a color."""
    counts = np.bincount(codes, minlength=len(labels))
    used_classes = np.flatnonzero(counts)
    palette = [to_hex(color) for color in colormaps["tab10"](range(10))]
    if len(used_classes) > len(palette):
        palette = glasbey_dark  # 256 maximally distinct colors that are visible on white
    by_frequency = used_classes[np.argsort(-counts[used_classes], kind="stable")]
    colored_classes = np.sort(by_frequency[: len(palette)])
    n_colored = len(colored_classes)
    palette = palette[:n_colored]
    legend = {index: labels[code] for index, code in enumerate(colored_classes)}
    if n_others := len(used_classes) - n_colored:
        palette.append(_OTHER_CLASSES_COLOR)
        legend[n_colored] = f"({n_others:,} others)"
    index_by_class = np.full(len(labels), n_colored)
    index_by_class[colored_classes] = np.arange(n_colored)
    return index_by_class[codes], palette, legend


def _assign_gradient_colors(numbers: Array) -> tuple[Array, tuple[float, float]]:
    """Return an index into COLORMAP for each number, and the range that COLORMAP spans."""
    numbers = numbers.astype(float)
    finite = numbers[np.isfinite(numbers)]
    if not len(finite):
        finite = np.zeros(1)
    low, high = np.quantile(finite, _COLOR_RANGE_QUANTILES)
    if low == high:  # nearly constant, so the few other values are the ones to show
        low, high = finite.min(), finite.max()
    if low == high:
        high = low + (abs(low) or 1)
    fractions = (np.clip(numbers, low, high) - low) / (high - low)
    return np.rint(fractions * (COLORMAP.N - 1)).astype(int), (float(low), float(high))


def build_coloring(
    color: Any, n_samples: int, indices: Array, categorical: bool | None
) -> Coloring:
    """Color the samples at `indices`. `categorical` overrides the reading of numbers."""
    values, is_missing = _parse_values(select_sample_values(color, "color", n_samples, indices))
    present = values[~is_missing]
    declared = getattr(color, "cat", color)  # a pandas Series wraps its Categorical
    legend: dict[int, str] = {}
    value_range = None
    if hasattr(declared, "categories"):
        labels = _format_values(np.asarray(declared.categories)).tolist()
        codes = np.asarray(declared.codes)[indices]
        is_missing = codes < 0
        values = np.array([*labels, MISSING_LABEL], object)[codes]
        present_indices, palette, legend = _assign_class_colors(codes[~is_missing], labels)
    elif values.dtype == object or (
        _looks_categorical(present) if categorical is None else categorical
    ):
        present_indices, palette, legend = _assign_class_colors(*_encode_classes(present))
    else:
        present_indices, value_range = _assign_gradient_colors(present)
        palette = [to_hex(color) for color in COLORMAP(range(COLORMAP.N))]
    color_indices = np.full(len(indices), len(palette))
    color_indices[~is_missing] = present_indices
    if is_missing.any():
        legend[len(palette)] = MISSING_LABEL
        palette.append(MISSING_COLOR)
    return Coloring(
        palette=palette,
        color_indices=color_indices,
        legend=legend,
        value_range=value_range,
        values=values,
        is_missing=is_missing,
    )
