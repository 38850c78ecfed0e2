"""Measuring whether a layout is an isometric copy of the input.

Stretched or torn patches show in local lengths, folds in the layout's false neighbours, and a
slight bend along a whole strip only against an independent layout.
"""

import numpy as np

from fastlle.coordinates.atlas import Charts
from fastlle.coordinates.distortion import compute_distortion, compute_length_errors
from fastlle.coordinates.layout import MISSING_AXIS_SCALE, Component
from fastlle.coordinates.synchronization import compute_chart_weights
from fastlle.graph.neighbor_graph import NeighborGraph
from fastlle.kernels.types import Array

MAX_CHART_DISTORTION = 0.2  # a flattened hemisphere has 0.11
_MIN_CHART_WEIGHT = 0.5  # a less flat chart may span two folds, so its lengths are not evidence
_MAX_STRETCH = 3.0  # times a chart's typical length: a larger error in one length is a tear
_MIN_TEAR_LENGTH = 0.5  # of the charts in a cross-section; an outlier stretches only a few
_MAX_THICKNESS = 0.05  # the variance that charts omit, over that of the layout's shortest axis
_MIN_NEIGHBOR_PRECISION = 0.95  # leaves room for a few outliers
_MAX_UNFOLDED_CONTRACTION = 1.5  # on a sheet, a sample counts as nearby up to 2.4 radii away
# Strain e bends a strip of aspect ratio a by up to about e * a² of its width. Up to this product,
# no independent layout is needed.
_MAX_HARMLESS_BEND = 0.8
# A bend is the fraction of variance that two layouts do not share, along the worst direction.
_MAX_BEND = 0.05
MAX_BEND_OF_DRAW = 0.02  # draws share the data's noise, so their mean may be bent a few times more


def _compute_real_axes(positions: Array) -> tuple[Array, Array]:
    """Orthonormal columns along the principal axes that have an extent, and their deviations."""
    columns = positions.T.copy()  # NumPy reduces slowly across a few columns
    columns -= columns.mean(axis=1, keepdims=True)
    # The Gram matrix resolves norms down to 1e-8 of the largest, far below a missing axis's.
    squared_norms, rotation = np.linalg.eigh(columns @ columns.T)
    norms = np.sqrt(np.maximum(squared_norms[::-1], 0))
    is_real = norms > 10 * MISSING_AXIS_SCALE * norms[0]
    whitening = rotation[:, ::-1][:, is_real] / norms[is_real]
    return columns.T @ whitening, norms[is_real] / np.sqrt(len(positions))


def count_real_axes(positions: Array) -> int:
    return len(_compute_real_axes(positions)[1])


def measure_charts(charts: Charts, node_positions: Array) -> tuple[float, bool]:
    """Return the distortion of lengths within the charts, and whether no tear crosses them."""
    indptr, members, _ = charts.patches
    graph = NeighborGraph(indptr, members, charts.squared_lengths)
    errors = compute_length_errors(graph, graph.compute_edge_vectors(node_positions))
    is_evidence = compute_chart_weights(charts) >= _MIN_CHART_WEIGHT
    distortion = compute_distortion(errors[np.repeat(is_evidence, graph.degrees)])
    is_stretched = np.maximum.reduceat(errors, indptr[:-1]) > _MAX_STRETCH
    charts_across = len(graph) ** (1 - 1 / charts.coordinates.shape[1])
    is_torn = np.count_nonzero(is_stretched & is_evidence) > _MIN_TEAR_LENGTH * charts_across
    return distortion, not is_torn


def is_thick(charts: Charts, node_positions: Array) -> bool:
    """Whether what the charts omit is another dimension of the data, rather than noise on it."""
    deviations = _compute_real_axes(node_positions)[1][: charts.coordinates.shape[1]]
    return bool(np.median(charts.variances[:, -1]) > _MAX_THICKNESS * deviations[-1] ** 2)


def can_be_folded(component: Component, Y: Array) -> bool:
    """A cheap precondition of `has_fold`, for a layout Y that keeps local lengths."""
    subsample = component.validation_subsample
    contraction = subsample.compute_max_contraction(subsample.select_rows(Y))
    return not contraction <= _MAX_UNFOLDED_CONTRACTION


def has_fold(component: Component, Y: Array) -> bool:
    """Whether the neighbours in Y of held-out samples are too often far from them in the input."""
    subsample = component.validation_subsample
    return subsample.compute_neighbor_precision(subsample.select_rows(Y)) < _MIN_NEIGHBOR_PRECISION


def can_be_bent(positions: Array, distortion: float) -> bool:
    """Whether this much local distortion could add up to a visible bend in this layout."""
    deviations = _compute_real_axes(positions)[1]
    return bool(distortion * (deviations[0] / deviations[-1]) ** 2 > _MAX_HARMLESS_BEND)


def compute_unexplained_variance(basis: Array, target: Array) -> float:
    """The largest fraction of variance, along any direction of `target`, that `basis` misses."""
    cosines = _compute_real_axes(basis)[0].T @ _compute_real_axes(target)[0]
    return float(1 - np.linalg.eigvalsh(cosines.T @ cosines)[0])


def is_bent(component: Component, Y: Array, isometric_layout: Array) -> bool:
    select_rows = component.validation_subsample.select_rows
    return compute_unexplained_variance(select_rows(Y), select_rows(isometric_layout)) > _MAX_BEND
