"""The coordinates stage: each component's layout, guided by any labels and `init`, in one frame."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastlle.coordinates.component_layout import arrange_components
from fastlle.coordinates.layout import Component, Layout
from fastlle.coordinates.principal import compute_principal_layout
from fastlle.coordinates.selection import describe_layout, select_layouts
from fastlle.eigensolvers.solver import Eigensolver
from fastlle.kernels.types import Array
from fastlle.neighbors.search import NeighborSearch
from fastlle.options import Options
from fastlle.pipeline.components import Components, iterate_components
from fastlle.pipeline.registration import make_init_error, register_components, spans_all_axes
from fastlle.supervision.offsets import separate_by_target
from fastlle.supervision.propagation import propagate_values
from fastlle.supervision.search import SupervisedSearch


class JoinedLayouts(NamedTuple):
    layouts: list[Layout]  # for each component, or one for all
    Y: Array  # of all solved samples
    units: Array  # for each column of Y, the length of its unit in the dataset


def _complete_init(whole: Component, init: Array, search: NeighborSearch) -> Array:
    """Start each sample that `init` lacks beside the nearest samples that it has."""
    if not spans_all_axes(init):
        raise make_init_error(init)
    layout = propagate_values(whole.graph, init).copy()
    is_missing = np.isnan(layout[:, 0])
    if is_missing.any():
        missing = np.flatnonzero(is_missing)
        search = replace(search, k=1, radius=None)
        nearest = search.query_subset(whole.dataset, missing, np.flatnonzero(~is_missing))
        layout[missing] = layout[nearest.indices]
    return layout


def _separate_classes(component: Component, layout: Layout, search: SupervisedSearch) -> Layout:
    if layout.output_kind == "refined":  # it started from shifted classes
        return layout
    Y = separate_by_target(component, layout.Y, search)
    return layout if Y is layout.Y else describe_layout(component, Y, layout.coordinates, "shifted")


def compute_layouts(
    whole: Component,
    components: Components,
    search: NeighborSearch,
    options: Options,
    solver: Eigensolver,
    init: Array | None,
) -> JoinedLayouts:
    """`init` has a row for each sample of `whole`. If it is given, Y is in its frame."""
    if options.may_refine and init is not None:
        whole.initial_layout = _complete_init(whole, init, search)
    elif options.may_refine and isinstance(search, SupervisedSearch):
        start = compute_principal_layout(whole, False)
        whole.initial_layout = separate_by_target(whole, start, search)
    layouts = select_layouts(whole, iterate_components(components, whole), options, solver)
    is_single = len(layouts) == 1
    if isinstance(search, SupervisedSearch):
        parts = [whole] if is_single else iterate_components(components, whole)
        layouts = [_separate_classes(*pair, search) for pair in zip(parts, layouts, strict=True)]

    Y = layouts[0].Y
    starts = components.starts[[0, -1]] if is_single else components.starts
    if not is_single:
        Y = np.vstack([layout.Y for layout in layouts])
        is_flat = [layout.coordinates in ("isometric", "independent") for layout in layouts]
        arrange_components(whole.dataset, Y, starts, np.array(is_flat))
    if init is None:
        return JoinedLayouts(layouts, Y, np.ones(Y.shape[1]))

    Y = Y.copy()
    units = register_components(Y, init, starts, [each.coordinates != "lowest" for each in layouts])
    largest = np.zeros(Y.shape)
    largest[: starts[1]] = (Y[: starts[1]] - Y[: starts[1]].mean(axis=0)) * units
    eigenvalues = whole.alignment_cost.compute_rayleigh_quotients(largest)
    return JoinedLayouts([replace(layouts[0], eigenvalues=eigenvalues), *layouts[1:]], Y, units)
