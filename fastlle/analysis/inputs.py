"""Validation of the coordinates and images that scores and plots accept."""

from typing import Any

import numpy as np

from fastlle.errors import InputError
from fastlle.kernels.types import Array

# Beyond this count, markers only overlap, and a browser becomes slow.
MAX_PLOTTED_SAMPLES = 200_000
_CHANNEL_COUNTS = (1, 3, 4)  # gray, RGB, RGBA


def is_estimator(Y: Any) -> bool:
    """Check the type, since a data frame exposes its columns as attributes."""
    return hasattr(type(Y), "fit")


def get_scaled_coordinates(Y: Any, scales: Any = None) -> tuple[Array, bool]:
    """Return `Y * scales` for an array or a fitted model, and whether scales were applied."""
    if is_estimator(Y):
        if not hasattr(Y, "embedding_"):
            raise InputError(f"Y is a {type(Y).__name__} without embedding_. Fit it first.")
        scales = getattr(Y, "scales_", None) if scales is None else scales
        Y = Y.embedding_
    try:
        Y = np.ascontiguousarray(Y, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"Y must be a dense array of numbers: {error}") from None
    if Y.ndim != 2 or not Y.size:
        raise InputError(f"Y has shape {Y.shape}, but must be (n_samples, n_components).")
    if scales is None:
        return Y, False
    if np.shape(scales) not in ((), Y.shape[1:]):
        raise InputError(f"scales has shape {np.shape(scales)}, but must be {Y.shape[1:]}.")
    return Y * np.asarray(scales), True


def get_plot_coordinates(Y: Any, scales: Any) -> tuple[Array, bool]:
    """Return at least 2 columns, and whether they share a unit and so need an equal aspect.

    A 1-D embedding is plotted against the sample index.
    """
    Y, is_scaled = get_scaled_coordinates(Y, scales)
    if Y.shape[1] == 1:
        return np.column_stack([Y, np.arange(len(Y))]), False
    return Y, is_scaled


def choose_plotted_samples(Y: Array, max_count: int = MAX_PLOTTED_SAMPLES) -> Array:
    """Return indices of finite samples in random order, so that no class is drawn over another."""
    indices = np.flatnonzero(np.isfinite(Y).all(axis=1))
    if not len(indices):
        raise InputError("Every sample of Y contains NaN or infinity, so none can be plotted.")
    return np.random.default_rng(0).choice(indices, min(len(indices), max_count), replace=False)


def validate_images(images: Any, n_samples: int) -> Array:
    """Return a view of shape (n_samples, height, width, channels), from either channel order."""
    images = np.asarray(images)
    if images.ndim in (3, 4) and len(images) == n_samples and images.size:
        if images.ndim == 3:
            return images[..., None]
        if images.shape[3] in _CHANNEL_COUNTS:
            return images
        if images.shape[1] in _CHANNEL_COUNTS:
            return np.moveaxis(images, 1, 3)
    raise InputError(
        f"images has shape {images.shape}, but must be ({n_samples}, height, width), optionally "
        "with an axis of 1, 3 or 4 channels before height or after width."
    )


def _stretch_to_uint8(values: Array) -> Array:
    """Map the finite range of `values` to [0, 255]. Constant values are black if 0, else white."""
    values = values.astype(np.float32)
    is_finite = np.isfinite(values)
    low = values.min(where=is_finite, initial=np.inf)
    high = values.max(where=is_finite, initial=-np.inf)
    if not low < high:
        return np.where(values > 0, 255, 0).astype(np.uint8)
    np.nan_to_num(values, copy=False, nan=low, posinf=high, neginf=low)
    values -= low
    values *= 255 / (high - low)
    return np.rint(values, out=values).astype(np.uint8)


def normalize_images(images: Array) -> Array:
    """Return uint8 pixels on one scale for all images. The dtype does not tell their range."""
    if images.shape[3] < 4:
        return _stretch_to_uint8(images)
    return np.concatenate([_stretch_to_uint8(part) for part in np.split(images, [3], 3)], axis=3)
