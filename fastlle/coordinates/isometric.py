"""Isometric coordinates: an atlas is aligned on its nodes, and LLE weights extend it."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fastlle.coordinates import faithfulness
from fastlle.coordinates.atlas import (
    Charts,
    Level,
    coarsen_while_accurate,
    find_flat_level,
)
from fastlle.coordinates.distortion import (
    MAX_FAITHFUL_DISTORTION,
    compute_distortion,
    compute_length_errors,
    gather_measured_edges,
)
from fastlle.coordinates.faithfulness import MAX_CHART_DISTORTION
from fastlle.coordinates.geodesic_scaling import build_length_graph, relax_positions, scale_paths
from fastlle.coordinates.landmarks import Landmarks
from fastlle.coordinates.layout import Component, Layout, complete_columns
from fastlle.coordinates.subsample import MIN_SAMPLES
from fastlle.coordinates.synchronization import align_charts
from fastlle.eigensolvers import multivector
from fastlle.graph.neighbor_graph import NeighborGraph
from fastlle.kernels.csr import get_csr_arrays
from fastlle.kernels.types import Array

# A residual ratio this small is evidence that the data lacks an axis, not just that it is thin.
_MAX_RATIO_OF_MISSING_AXIS = 0.1
_MAX_GLOBAL_RATIO = 0.5  # the variance of axis d + 1 over that of axis d; real data has 0.6 to 0.9
_MAX_DRAWS = 6  # of landmarks for one strip; later ones share too many samples to add much
_TARGET_BEND = 0.003  # of the mean, were the draws independent; here they stop


@dataclass(frozen=True, kw_only=True)
class Atlas:
    """Charts on one level of some landmarks, and the positions that they give its nodes."""

    landmarks: Landmarks
    level: Level
    charts: Charts
    node_positions: Array
    is_thick: bool = False  # whether the charts omit a dimension of the data
    is_from_paths: bool = False  # rather than from aligned charts

    def select_node_rows(self, Y: Array) -> Array:
        return self.landmarks.select_node_rows(Y, self.level)

    def interpolate_samples(self, samples: Array | None = None) -> Array:
        return self.landmarks.interpolate_samples(
            self.level, self.charts, self.node_positions, samples
        )

    def measure_layout(self, component: Component, Y: Array) -> tuple[float, bool]:
        """Return the distortion of Y within the charts, and whether Y is intact."""
        distortion, is_intact = faithfulness.measure_charts(self.charts, self.select_node_rows(Y))
        return distortion, is_intact and not (self.is_thick or faithfulness.has_fold(component, Y))


def _unfold_level(landmarks: Landmarks, level: Level, dimension: int) -> Atlas:
    level = coarsen_while_accurate(level, dimension)
    charts = level.compute_charts(dimension)
    positions = align_charts(charts, level.adjacency, len(level.graph))
    return Atlas(
        landmarks=landmarks,
        level=level,
        charts=charts,
        node_positions=positions,
        is_thick=faithfulness.is_thick(charts, positions),
    )


def _scale_chart_paths(atlas: Atlas, d: int) -> Atlas:
    """Rougher than aligned charts, but it keeps loops."""
    charts = atlas.charts
    graph = build_length_graph(charts.patches, charts.squared_lengths, len(atlas.node_positions))
    positions = relax_positions(graph, scale_paths(graph, d))
    return replace(
        atlas,
        node_positions=positions,
        is_from_paths=True,
        is_thick=faithfulness.is_thick(charts, positions),
    )


def _scale_input_paths(landmarks: Landmarks, d: int) -> Iterator[Atlas]:
    """With few samples for their curvature no patch is flat, but path lengths may still be."""
    level = landmarks.finest_level
    patches = get_csr_arrays(level.patches)
    squared_lengths = level.nodes.compute_squared_distances(
        patches.get_row_indices(), patches.indices
    )
    graph = build_length_graph(patches, squared_lengths, len(level.graph))
    positions = scale_paths(graph, d + 1)
    variances = positions.var(axis=0)
    if variances[d] < _MAX_GLOBAL_RATIO * variances[d - 1]:
        yield Atlas(
            landmarks=landmarks,
            level=level,
            charts=level.sampled_charts,
            node_positions=relax_positions(graph, positions[:, :d]),
            is_from_paths=True,
        )


def _propose_atlases(landmarks: Landmarks, d: int) -> Iterator[Atlas]:
    """Yield candidates for d columns, the most natural first; none if no patches are flat."""
    finest = landmarks.finest_level
    level = find_flat_level(finest, d)
    for dimension in range(1, d):
        # From a coarser level, a strip that is resolved in d dimensions looks like a curve too.
        thin_level = find_flat_level(finest, dimension, _MAX_RATIO_OF_MISSING_AXIS, coarsest=level)
        if not thin_level:
            continue
        # A curve has no shape but its path through the input, so d axes keep that if they can.
        if dimension == 1:
            coarsest = thin_level.get_coarsest()
            if coarsest.get_mean_ratio(d) <= _MAX_RATIO_OF_MISSING_AXIS:
                yield _unfold_level(landmarks, coarsest, d)
        yield (atlas := _unfold_level(landmarks, thin_level, dimension))
        yield _scale_chart_paths(atlas, d)
        break
    if level:
        yield (atlas := _unfold_level(landmarks, level, d))
        if level.coarser_level and level.coarser_level.get_mean_ratio(d) < level.get_mean_ratio(d):
            yield (atlas := _unfold_level(landmarks, level.coarser_level, d))  # noise was the cause
        yield _scale_chart_paths(atlas, d)
    else:
        yield from _scale_input_paths(landmarks, d)


def _average_draws(component: Component, atlas: Atlas, Y: Array) -> float:
    """Average Y in place with layouts from other landmarks; return the typical bend of one."""
    dimension = Y.shape[1]
    draws = [atlas.select_node_rows(Y)]
    target = draws[0] - draws[0].mean(axis=0)
    for draw in range(1, _MAX_DRAWS):
        landmarks = Landmarks(component, draw)
        level = find_flat_level(landmarks.finest_level, dimension)
        if not level:  # the first atlas was flat by chance
            bend = 1.0
            break
        other = _unfold_level(landmarks, level, dimension).interpolate_samples()
        positions = atlas.select_node_rows(other)
        left, _, right = np.linalg.svd(positions.T @ target)
        multivector.combine_columns(other, left @ right, Y, add=True)
        draws.append(positions @ (left @ right))
        mean = np.mean(draws, axis=0)
        bend = sum(faithfulness.compute_unexplained_variance(mean, each) for each in draws) / draw
        if bend <= _TARGET_BEND * len(draws):
            break
    Y /= len(draws)
    return float(bend)


class Candidate:
    """An atlas as a layout. It is extended to all samples only if that is needed."""

    def __init__(self, component: Component, atlas: Atlas) -> None:
        self._component = component
        self.atlas = atlas
        self._node_distortion, is_untorn = faithfulness.measure_charts(
            atlas.charts, atlas.node_positions
        )
        subsample = component.validation_subsample
        (samples,) = component.comm.select_local(len(component.graph), subsample.indices)
        self.preview = atlas.interpolate_samples(samples)  # zero outside the subsample
        self.is_promising = (
            is_untorn and not atlas.is_thick and not faithfulness.has_fold(component, self.preview)
        )

    @cached_property
    def _measured_layout(self) -> tuple[Layout, bool]:
        component = self._component
        atlas = self.atlas
        Y = atlas.interpolate_samples()
        bend = 0.0
        is_aligned = (
            self.is_promising
            and self._node_distortion <= MAX_CHART_DISTORTION
            and not atlas.is_from_paths
        )
        if is_aligned and faithfulness.can_be_bent(atlas.node_positions, self._node_distortion):
            bend = _average_draws(component, atlas, Y)
        component.smooth_layout(Y)
        Y = complete_columns(Y, component.n_components, component.comm)
        distortion, is_intact = atlas.measure_layout(component, Y)
        is_exact = distortion <= MAX_CHART_DISTORTION and bend <= faithfulness.MAX_BEND_OF_DRAW
        layout = Layout(
            Y=Y,
            coordinates="isometric",
            output_kind="smoothed",
            eigenvalues=component.alignment_cost.compute_rayleigh_quotients(Y),
            distortion=distortion,
            is_faithful=is_intact and is_exact,
            intrinsic_dimension=faithfulness.count_real_axes(atlas.node_positions),
        )
        return layout, is_intact

    @property
    def layout(self) -> Layout:
        return self._measured_layout[0]

    @property
    def is_intact(self) -> bool:
        """Whether the layout is neither torn nor folded; it may still be stretched or bent."""
        return self.is_promising and self._measured_layout[1]


def find_isometric_candidates(component: Component) -> list[Candidate]:
    """Return the best intact candidate alone, or else all of them."""
    candidates = []
    for atlas in _propose_atlases(Landmarks(component), component.n_components):
        candidates.append(candidate := Candidate(component, atlas))
        if candidate.is_intact and candidate.layout.distortion <= MAX_CHART_DISTORTION:
            break
    intact = [candidate for candidate in candidates if candidate.is_intact]
    return [min(intact, key=lambda each: each.layout.distortion)] if intact else candidates


def _estimate_local_dimension(edges: NeighborGraph, vectors: Array) -> int:
    """The number of axes that the edges of a typical sample span in a layout."""
    slots = np.arange(edges.degrees.min())
    variances = np.linalg.svdvals(vectors[edges.indptr[:-1, None] + slots]) ** 2
    ratios = (variances[:, 1:] / (variances[:, :-1] + 1e-300)).mean(axis=0)
    missing_axes = np.flatnonzero(ratios <= _MAX_RATIO_OF_MISSING_AXIS) + 1
    return int(missing_axes[0]) if len(missing_axes) else vectors.shape[1]


def _matches_small_atlas(component: Component, Y: Array, dimension: int) -> bool:
    """Whether Y agrees, on the subsample, with a coarse atlas of only `dimension` axes."""
    component = copy(component)  # shares the cached properties
    component.n_components = dimension
    landmarks = Landmarks(component)
    finest = landmarks.finest_level
    level = find_flat_level(finest.coarser_level or finest, dimension)
    if not level:
        return False
    candidate = Candidate(component, _unfold_level(landmarks, level, dimension))
    return candidate.is_promising and not faithfulness.is_bent(component, Y, candidate.preview)


def measure_free_layout(component: Component, Y: Array) -> tuple[float, bool]:
    """Return the distortion of Y on the graph's own edges, and whether Y is faithful."""
    edges, vectors = gather_measured_edges(Y, component.graph, component.comm)
    distortion = compute_distortion(compute_length_errors(edges, vectors))
    if distortion >= MAX_FAITHFUL_DISTORTION or component.n_samples < MIN_SAMPLES:
        return distortion, distortion < MAX_FAITHFUL_DISTORTION  # so few samples cannot hide a fold
    if faithfulness.can_be_folded(component, Y) and faithfulness.has_fold(component, Y):
        return distortion, False
    if not faithfulness.can_be_bent(component.validation_subsample.select_rows(Y), distortion):
        return distortion, True
    # An atlas costs more for each axis, and Y may have many that the data lacks.
    dimension = _estimate_local_dimension(edges, vectors) if Y.shape[1] > 2 else Y.shape[1]
    if 1 < dimension < Y.shape[1] and _matches_small_atlas(component, Y, dimension):
        return distortion, True
    return distortion, any(
        candidate.is_intact and not faithfulness.is_bent(component, Y, candidate.layout.Y)
        for candidate in find_isometric_candidates(component)
    )
