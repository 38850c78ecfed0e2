"""Aligning a new layout with `init`, an earlier one that has NaN for the samples it lacks."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from fastlle.data.validation import to_numeric_array
from fastlle.errors import InputError
from fastlle.kernels.types import Array

_MARGIN = 0.2  # of the new components' extent, between them and the earlier layout


def validate_init(init: Any, n_samples: int, n_components: int) -> Array:
    """Return `init` as a new float64 array, in which a row is all finite or all NaN."""
    try:
        layout = np.array(to_numeric_array(init), float)
    except InputError:
        raise InputError("init must be a dense array of numbers, with NaN in new rows.") from None
    if layout.shape != (n_samples, n_components):
        raise InputError(
            f"init has shape {layout.shape}, but must have ({n_samples}, {n_components}): a row "
            "for each sample of X, with NaN for those that have no earlier coordinates."
        )
    if np.isinf(layout).any():
        raise InputError("init contains infinity. Use NaN for samples without coordinates.")
    layout[np.isnan(layout).any(axis=1)] = np.nan
    if not spans_all_axes(layout):
        raise make_init_error(layout)
    return layout


def spans_all_axes(layout: Array) -> bool:
    known = layout[~np.isnan(layout[:, 0])]
    return len(known) > layout.shape[1] and bool(np.ptp(known, axis=0).all())


def make_init_error(init: Array) -> InputError:
    return InputError(
        f"init must give coordinates to more than n_components={init.shape[1]} solved samples of "
        "one component, and none of its columns may be constant."
    )


def normalize_columns(Y: Array) -> Array:
    """Center the columns and give them unit norm, in place. Returns their former norms."""
    Y -= Y.mean(axis=0)
    norms = np.hypot.reduce(Y, axis=0)
    Y /= norms
    return norms


class Registration(NamedTuple):
    """The map y → (y @ rotation) * factors + offset."""

    rotation: Array
    factors: Array
    offset: Array

    def apply(self, Y: Array) -> Array:
        return Y @ self.rotation * self.factors + self.offset


def fit_registration(Y: Array, init: Array) -> Registration:
    """Fit a rotation or reflection, and then a factor for each axis, on the rows that `init` has.

    The columns of `init` may have unequal units, as in `embedding_`. Regression recovers the
    rotation exactly in that case, but amplifies noise on a thin axis, where Procrustes does not.
    """
    is_known = ~np.isnan(init[:, 0])
    mean = Y[is_known].mean(axis=0)
    init_mean = init[is_known].mean(axis=0)
    source = Y[is_known] - mean
    init_norms = np.hypot.reduce(init[is_known] - init_mean, axis=0)
    target = (init[is_known] - init_mean) / init_norms
    products = source.T @ target
    regression = np.linalg.lstsq(source, target)[0]
    regression /= np.linalg.norm(regression, axis=0) + 1e-300

    def compute_norms(rotation: Array) -> Array:
        return np.linalg.norm(source @ rotation, axis=0) + 1e-300

    rotation = max(
        (linalg.polar(matrix)[0] for matrix in (products, regression)),
        key=lambda rotation: (np.vecdot(rotation.T, products.T) / compute_norms(rotation)).sum(),
    )
    factors = init_norms / compute_norms(rotation)
    return Registration(rotation, factors, init_mean - mean @ rotation * factors)


def register_components(Y: Array, init: Array, starts: Array, is_rigid: list[bool]) -> Array:
    """Move each component of Y, in place, onto its rows of `init`; put new ones beside them all.

    A component that is not rigid is rotated with normalized columns, so that eigenvectors stay
    orthogonal. Returns the length in Y's former unit of one unit of each new column.
    """
    is_new = np.ones(len(Y), bool)
    scales = None
    for (start, stop), keeps_proportions in zip(pairwise(starts), is_rigid, strict=True):
        rows = slice(start, stop)
        if not spans_all_axes(init[rows]):
            continue
        units = np.ones(Y.shape[1]) if keeps_proportions else Y[rows].std(axis=0)
        registration = fit_registration(Y[rows] / units, init[rows])
        Y[rows] = registration.apply(Y[rows] / units)
        is_new[rows] = False
        if scales is None:
            scales = np.linalg.norm(units[:, None] * registration.rotation, axis=0)
            scales /= registration.factors
    if scales is None:
        raise make_init_error(init)
    if is_new.any():
        old = Y[~is_new]
        new = Y[is_new] / scales
        axis = np.argmin((np.ptp(old, axis=0) * scales)[:2])  # keeps a plot compact
        new += old.mean(axis=0) - new.mean(axis=0)
        margin = _MARGIN * np.hypot.reduce(np.ptp(new, axis=0) * scales) / scales[axis]
        new[:, axis] += old[:, axis].max() + margin - new[:, axis].min()
        Y[is_new] = new
    return scales
