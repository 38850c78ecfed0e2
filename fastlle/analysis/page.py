"""An interactive plot, as one HTML page that needs no network."""

import base64
import html
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from importlib.resources import files
from os import PathLike
from typing import Any

import numpy as np

from fastlle.analysis.colors import DEFAULT_COLOR, build_coloring, select_sample_values
from fastlle.analysis.inputs import (
    MAX_PLOTTED_SAMPLES,
    choose_plotted_samples,
    get_plot_coordinates,
    normalize_images,
    validate_images,
)
from fastlle.io.files import import_optional, write_atomically
from fastlle.kernels.types import Array

_MAX_THUMBNAIL_SIZE = 64  # pixels along the longer side; enough for a tooltip
_MAX_IMAGE_BYTES = 60_000_000  # keeps the page below about 100 MB
_FLOAT32_SAFE_RANGE = (1e-20, 1e20)  # coordinates outside it are rescaled, for WebGL's float32
_PLACEHOLDER = "/*...*/"  # in page.html: first for plotly.js, then for the JSON content


@dataclass(frozen=True, repr=False)
class Page:
    """The result of `explore`. A notebook displays it; `html` is its source."""

    html: str

    def save(self, path: str | PathLike[str]) -> None:
        """Write the page to `path` atomically."""
        with write_atomically(path) as file:
            file.write_text(self.html, encoding="utf-8")

    def _repr_html_(self) -> str:
        # Without allow-same-origin, the page has no access to the notebook.
        return (
            '<iframe sandbox="allow-scripts allow-downloads" allow="clipboard-write *" '
            f'style="width: 100%; height: 640px; border: 0" srcdoc="{html.escape(self.html)}">'
            "</iframe>"
        )


def _encode_base64(values: Array, dtype: str) -> str:
    return base64.b64encode(values.astype(dtype).tobytes()).decode()


def _encode_axes(points: Array) -> list[str]:
    magnitude = abs(points).max()
    if magnitude and not _FLOAT32_SAFE_RANGE[0] < magnitude < _FLOAT32_SAFE_RANGE[1]:
        points = points / magnitude
    return [_encode_base64(axis, "<f4") for axis in points.T]


def _encode_colorings(
    color: Any, n_samples: int, indices: Array, categorical: bool | None
) -> list[dict[str, Any]]:
    if color is None:
        return []
    if hasattr(type(color), "columns") or isinstance(color, Mapping):
        columns = color.items()
    else:
        columns = [(getattr(color, "name", None) or "color", color)]
    encoded = []
    for name, values in columns:
        coloring = build_coloring(values, n_samples, indices, categorical)
        encoded.append(
            {
                "name": str(name),
                "palette": coloring.palette,
                "colorIndices": _encode_base64(coloring.color_indices, "<u2"),
                "legend": list(coloring.legend.items()),
                "valueRange": coloring.value_range,
                "missingColor": len(coloring.palette) - 1 if coloring.is_missing.any() else None,
                "texts": coloring.format_values(),
            }
        )
    return encoded


def explore(
    Y: Any,
    color: Any = None,
    *,
    categorical: bool | None = None,
    ids: Any = None,
    images: Any = None,
    scales: Any = None,
    title: str = "fastlle",
) -> Page:
    """Make an interactive plot of an embedding: one page that works offline. Needs plotly.

    It has zoom, tooltips with each sample's id, labels and thumbnail, a search by id, a selection
    whose ids can be copied or downloaded, a legend that filters, and 3-D for three or more
    columns. Beyond 200,000 samples or 60 MB of thumbnails, it shows a random subset and says so.

    Parameters
    ----------
    Y : array of shape (n_samples, n_components), or a fitted model
    color : array of shape (n_samples,), or a dict or data frame of such arrays, optional
        Labels or values, as for `plot_embedding`. With several, the page has a menu.
    categorical : bool, optional
        Whether numbers in `color` are class labels; by default as for `plot_embedding`.
    ids : array of shape (n_samples,), optional
        By default, the sample indices.
    images : array of shape (n_samples, height, width), optional
        An axis of 1, 3 or 4 channels may precede height or follow width. Any range of values.
    scales : array of shape (n_components,), optional
        A model's `scales_`, to draw Y in its true proportions.
    title : str

    Returns
    -------
    Page
        A notebook displays it, and `save(path)` writes it.

    Examples
    --------
    >>> page = explore([[0, 1], [2, 3]], color={"kind": ["a", "b"], "size": [0.5, 2.0]})
    >>> page.html.startswith("<!doctype html>")
    True
    """
    import_optional("explore")
    Y, has_equal_aspect = get_plot_coordinates(Y, scales)
    n_samples = len(Y)
    max_count = MAX_PLOTTED_SAMPLES
    if images is not None:
        images = validate_images(images, n_samples)
        stride = math.ceil(max(images.shape[1:3]) / _MAX_THUMBNAIL_SIZE)
        images = images[:, ::stride, ::stride]
        max_count = min(max_count, _MAX_IMAGE_BYTES // images[0].size)
    indices = choose_plotted_samples(Y, max_count)
    plotted_ids = indices if ids is None else select_sample_values(ids, "ids", n_samples, indices)
    content = {
        "title": str(title),
        "finiteCount": int(np.isfinite(Y).all(axis=1).sum()),
        "inputIndices": _encode_base64(indices, "<u4"),
        "axes": _encode_axes(Y[indices, :3]),
        "hasEqualAspect": has_equal_aspect,
        "ids": [str(sample_id) for sample_id in plotted_ids],
        "defaultColor": DEFAULT_COLOR,
        "colorings": _encode_colorings(color, n_samples, indices, categorical),
    }
    if images is not None:
        pixels = _encode_base64(normalize_images(images[indices]), "u1")
        content["images"] = {"shape": images.shape[1:], "pixels": pixels}
    template = files(__package__).joinpath("page.html").read_text("utf-8")
    before_library, before_content, after_content = template.split(_PLACEHOLDER)
    library = import_module("plotly.offline").get_plotlyjs()
    # Without a literal "<", user text cannot close the script element.
    content_json = json.dumps(content, separators=(",", ":")).replace("<", "\\u003c")
    return Page(before_library + library + before_content + content_json + after_content)
