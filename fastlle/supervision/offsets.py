"""Moving the classes of a layout apart, to their modified distances.

The supervised graph alone is not enough: principal and isometric coordinates come from distances,
and M's eigenvectors hardly respond to a few labels, or to a continuous target.
"""

import numpy as np
from scipy.spatial.distance import cdist

from fastlle.coordinates.layout import Component, rotate_to_principal_axes
from fastlle.kernels.types import Array
from fastlle.supervision.propagation import propagate_values
from fastlle.supervision.search import SupervisedSearch

_MAX_PIVOT_CLASSES = 256  # keeps the cost linear in the number of classes
_MAJORIZATION_STEPS = 30  # later steps change the smallest distance by a few percent
_JITTER = 1e-6  # of the label distance: gives concentric classes a direction to separate in


def _compute_class_offsets(Y: Array, codes: Array, label_distance: float) -> Array:
    """Shift class means by stress majorization (de Leeuw 1977), and each sample with its mean."""
    _, classes, sizes = np.unique(codes, return_inverse=True, return_counts=True)
    means = np.column_stack([np.bincount(classes, column) / sizes for column in Y.T])
    pivots = np.argsort(-sizes, stable=True)[:_MAX_PIVOT_CLASSES]
    modified_distances = np.hypot(cdist(means, means[pivots]), label_distance)
    jitter = np.random.default_rng(0).standard_normal(means.shape)
    positions = means + _JITTER * label_distance * jitter
    for _ in range(_MAJORIZATION_STEPS):
        distances = cdist(positions, positions[pivots])
        ratios = modified_distances / np.where(distances > 0, distances, np.inf)
        positions = ratios.sum(axis=1, keepdims=True) * positions - ratios @ positions[pivots]
        positions /= len(pivots)
    return (positions + means[pivots].mean(axis=0) - means)[classes]


def _compute_value_offsets(Y: Array, values: Array, label_distance: float) -> Array:
    """Shift samples by their values, along the direction in which those already rise."""
    direction = (values - values.mean()) @ Y
    norm = np.linalg.norm(direction)
    return np.outer(label_distance * values, direction / (norm or 1))


def separate_by_target(component: Component, Y: Array, search: SupervisedSearch) -> Array:
    """Return the layout Y, in the dataset's units, plus the target's offsets; else Y itself."""
    target = search.target
    is_labeled = target.codes[component.dataset.indices] >= 0
    labeled = component.dataset.indices[is_labeled]
    if len(np.unique(target.codes[labeled])) < 2:
        return Y
    offsets = np.full(Y.shape, np.nan)
    if target.classes is None:
        values = target.standardized_values[labeled]
        offsets[is_labeled] = _compute_value_offsets(Y[is_labeled], values, search.label_distance)
    else:
        codes = target.codes[labeled]
        offsets[is_labeled] = _compute_class_offsets(Y[is_labeled], codes, search.label_distance)
    offsets = np.nan_to_num(propagate_values(component.graph, offsets))
    return rotate_to_principal_axes(Y + offsets, component.comm)
