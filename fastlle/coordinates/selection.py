"""Choosing the layouts that `coordinates` asks for, and what "auto" stands for."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from fastlle.coordinates.edge_score import score_layout
from fastlle.coordinates.isometric import Candidate, find_isometric_candidates, measure_free_layout
from fastlle.coordinates.layout import Component, Layout, complete_columns, compute_length_scale
from fastlle.coordinates.principal import compute_principal_layout
from fastlle.coordinates.ranks import N_TRUE_NEIGHBORS
from fastlle.coordinates.spectral import SpectralLayouts
from fastlle.coordinates.subsample import MIN_SAMPLES
from fastlle.eigensolvers.solver import Eigensolver
from fastlle.kernels.types import Array
from fastlle.options import MAX_PLOT_DIMENSION, Options
from fastlle.refinement import refine_layout
from fastlle.runtime import progress

# A component below both sizes is a dot in a plot, so its shape is not worth more than eigenvectors.
_MAX_MINOR_SIZE = 500
_MAX_MINOR_FRACTION = 0.005
_MIN_SAMPLES_PER_COLUMN = 4


def _is_minor(component: Component, total_size: int) -> bool:
    min_size = max(MIN_SAMPLES, _MIN_SAMPLES_PER_COLUMN * component.n_components)
    return component.n_samples < max(
        min_size, min(_MAX_MINOR_SIZE, _MAX_MINOR_FRACTION * total_size)
    )


def describe_layout(component: Component, Y: Array, coordinates: str, output_kind: str) -> Layout:
    distortion, is_faithful = measure_free_layout(component, Y)
    return Layout(
        Y=Y,
        coordinates=coordinates,
        output_kind=output_kind,
        eigenvalues=component.alignment_cost.compute_rayleigh_quotients(Y),
        distortion=distortion,
        is_faithful=is_faithful,
    )


def _compute_principal(component: Component, coordinates: str) -> Layout:
    Y = compute_principal_layout(component, component.n_components > MAX_PLOT_DIMENSION)
    return describe_layout(component, Y, coordinates, "smoothed")


def _is_intact(candidates: list[Candidate]) -> bool:
    return any(candidate.is_intact for candidate in candidates)


def _select_isometric(component: Component, candidates: list[Candidate]) -> Layout:
    """The intact candidate. Without one, a linear projection competes with them all."""
    if _is_intact(candidates):
        return candidates[0].layout
    projection = _compute_principal(component, "isometric")
    if not candidates:
        return projection
    subsample = component.validation_subsample
    layouts = [projection.Y, *(candidate.preview for candidate in candidates)]
    best = int(np.argmax([subsample.compute_score(subsample.select_rows(Y)) for Y in layouts]))
    return candidates[best - 1].layout if best else projection


def _refine(whole: Component, start: Layout) -> Layout:
    """Refine `start`, unless that shows fewer neighbours."""
    with progress.track_stage("refinement"):
        initial_layout = start.Y if whole.initial_layout is None else whole.initial_layout
        Y = refine_layout(whole.graph, initial_layout, whole.comm)
        graph = whole.graph.truncate_neighbors(N_TRUE_NEIGHBORS)
        scores = [score_layout(graph, layout, whole.comm) for layout in (start.Y, Y)]
    if scores[1] < scores[0]:
        return start
    unit = compute_length_scale(whole, Y)
    Y = complete_columns(Y * unit, whole.n_components, whole.comm)
    return replace(describe_layout(whole, Y, "refined", "refined"), refinement_unit=unit)


def _lay_out_component(
    component: Component, total_size: int, options: Options, solver: Eigensolver
) -> Layout:
    spectral = SpectralLayouts(component, solver)
    is_minor = _is_minor(component, total_size)
    if options.coordinates == "lowest" or is_minor:
        return spectral.compute_lowest(options.repair, is_minor)
    if options.coordinates == "spread":
        return spectral.compute_spread(allow_lowest=False)
    candidates = find_isometric_candidates(component)
    if options.coordinates != "independent":
        return _select_isometric(component, candidates)
    if _is_intact(candidates):
        return spectral.project_isometric(candidates[0])
    if options.min_separation:
        return spectral.compute_lowest(options.repair)
    return spectral.compute_spread(allow_lowest=True)


def _lay_out_whole(
    whole: Component, options: Options, candidates: list[Candidate] | None
) -> Layout:
    """One layout of all components. `candidates` are the atlas's, if there is only one."""
    if options.coordinates == "principal" or whole.n_components > MAX_PLOT_DIMENSION:
        return _compute_principal(whole, "principal")
    if candidates is None:
        return _refine(whole, _compute_principal(whole, "principal"))
    return _refine(whole, _select_isometric(whole, candidates))


def select_layouts(
    whole: Component, components: Iterable[Component], options: Options, solver: Eigensolver
) -> list[Layout]:
    """Return a layout for each of `components`, largest first, or else one for the `whole`.

    "auto" keeps them apart if faithful isometric layouts hold at least half of the samples.
    """
    total_size = whole.n_samples
    if options.coordinates in ("lowest", "spread", "independent", "isometric") or (
        options.coordinates == "auto" and _is_minor(whole, total_size)
    ):
        return [_lay_out_component(each, total_size, options, solver) for each in components]
    components = list(components)
    is_connected = len(components) == 1
    candidates: list[list[Candidate]] = []
    unfaithful_size = sum(each.n_samples for each in components if _is_minor(each, total_size))
    if options.coordinates == "auto" or (options.coordinates == "refined" and is_connected):
        for component in components:
            if _is_minor(component, total_size) or 2 * unfaithful_size > total_size:
                break
            candidates.append(find_isometric_candidates(component))
            unfaithful_size += component.n_samples * (not _is_intact(candidates[-1]))
    if options.coordinates == "auto" and 2 * unfaithful_size <= total_size:
        major = map(_select_isometric, components, candidates, strict=False)
        minor = (
            _lay_out_component(each, total_size, options, solver)
            for each in components[len(candidates) :]
        )
        return [*major, *minor]
    if options.coordinates == "auto" and options.min_separation:  # a trajectory's slow modes
        lowest = replace(options, coordinates="lowest")
        return [_lay_out_component(each, total_size, lowest, solver) for each in components]
    return [_lay_out_whole(whole, options, candidates[0] if is_connected and candidates else None)]
