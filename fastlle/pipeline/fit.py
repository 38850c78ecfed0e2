"""The stages of a fit, in order."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastlle.alignment.methods import compute_local_alignment
from fastlle.coordinates.component_layout import orient_columns
from fastlle.data import Dataset, create_dataset_from_options
from fastlle.eigensolvers.solver import Eigensolver
from fastlle.graph.components import find_classes
from fastlle.kernels.launch import Kernel
from fastlle.kernels.types import Array, WorkChunk
from fastlle.neighbors.search import DEFAULT_MIN_RECALL, NeighborSearch
from fastlle.options import Options
from fastlle.pipeline.components import (
    Components,
    join_components,
    split_components,
)
from fastlle.pipeline.interpolation import SHEPARD_RIDGE, get_interpolation_ridge
from fastlle.pipeline.layouts import compute_layouts
from fastlle.pipeline.model import Model
from fastlle.pipeline.neighborhoods import NeighborResult, find_neighborhoods
from fastlle.pipeline.output_scale import apply_output_scale
from fastlle.pipeline.registration import normalize_columns, validate_init
from fastlle.pipeline.reporting import build_report
from fastlle.pipeline.unsolved import (
    copy_duplicates,
    interpolate_excluded,
    interpolate_non_landmarks,
)
from fastlle.repair.connectivity import GraphRepair
from fastlle.report import get_status_code
from fastlle.runtime import progress
from fastlle.runtime.threads import limit_threads
from fastlle.supervision.search import SupervisedSearch, create_search
from fastlle.supervision.target import Target

# A refinement barely notices a missing neighbor, but an atlas or an eigenvector does.
REFINED_MIN_RECALL = 0.93


def run_stages(
    dataset: Dataset,
    options: Options,
    user_graph: Any,
    search: Callable[..., NeighborResult] = find_neighborhoods,
    solver: Eigensolver | None = None,
    *,
    target: Target | None = None,
    init: Array | None = None,
) -> Model:
    """Run every stage. Checkpoints replace `search`, and MPI `solver`."""
    min_recall = REFINED_MIN_RECALL if options.may_refine else DEFAULT_MIN_RECALL
    neighbors = search(dataset, options, user_graph, target, min_recall)
    model = embed_graph(dataset, neighbors, options, solver, init)
    if model.report.output_kind == "refined" or neighbors.recall >= DEFAULT_MIN_RECALL:
        return model
    del model
    if neighbors.index:
        neighbors = neighbors.improve_recall(neighbors.index)
    else:
        neighbors = search(dataset, options, user_graph, target, DEFAULT_MIN_RECALL)
    return embed_graph(dataset, neighbors, options, solver, init)


def fit_model(
    X: Any,
    options: Options,
    neighbors: Any = None,
    stages: Callable[..., Model] = run_stages,
    *,
    y: Any = None,
    init: Any = None,
) -> Model:
    """Embed X."""
    with limit_threads(options.n_jobs), progress.track_fit(options.verbose):
        with progress.track_stage("input"):
            dataset = create_dataset_from_options(X, options)
            target = Target.from_input(y, dataset, options)
            if init is not None:
                init = validate_init(init, len(dataset), options.n_components)
        model = stages(dataset, options, neighbors, target=target, init=init)
    model.report.emit_warnings()
    return model


class PreparedGraph(NamedTuple):
    components: Components
    sample_status: Array  # for each sample of the graph before its repair
    repair_counts: dict[str, int]
    search: NeighborSearch  # supervised, if the fit is


def prepare_graph(neighbors: NeighborResult, options: Options) -> PreparedGraph:
    """Return connected components that each give I - W exactly one null vector.

    With `options.repair=False`, raise InputError if the graph has several closed classes.
    """
    dataset = neighbors.dataset
    graph = neighbors.graph
    search = replace(neighbors.search, index=neighbors.index)
    search = create_search(search, dataset, neighbors.target, options.target_weight)
    if isinstance(search, SupervisedSearch):
        samples = np.arange(len(graph), dtype=np.int32)
        with progress.track_stage("neighbours"):
            graph = search.modify_neighborhoods(dataset, samples, samples, graph)
    with progress.track_stage("repair"):
        if options.repair:
            repair = GraphRepair(dataset, graph, search, options)
            graph, classes = repair.run()
            status = repair.status
            counts = dict(repair.counts)
        else:
            graph = graph.symmetrize_edges() if options.symmetric else graph
            classes = find_classes(graph, dataset.comm)
            classes.require_single_closed_class(
                "With repair=False, the neighbour graph", "Leave repair=True"
            )
            status = np.zeros(len(graph), np.int8)
            counts = {}
        if isinstance(search, SupervisedSearch):
            graph = search.restore_distances(dataset, samples, graph)
        return PreparedGraph(split_components(graph, classes, dataset), status, counts, search)


@Kernel
def _scatter_rows(
    chunk: WorkChunk, Y: Array, starts: Array, rows: Array, out: Array, labels: Array
) -> None:
    """out[rows] = Y, and labels[rows[starts[c] : starts[c + 1]]] = c."""
    label = 0
    for i in range(chunk.start, chunk.stop):
        while starts[label + 1] <= i:
            label += 1
        labels[rows[i]] = label
        for axis in range(Y.shape[1]):
            out[rows[i], axis] = Y[i, axis]


def _scatter_layout(
    n_samples: int, solved: Dataset, components: Components, Y: Array
) -> tuple[Array, Array]:
    """The coordinates and the component of each input sample; 0 and -1 if it was not solved."""
    embedding = np.zeros((n_samples, Y.shape[1]))
    labels = np.full(n_samples, -1, np.int32)
    arguments = Y, components.starts, solved.indices, embedding, labels
    _scatter_rows.launch(len(Y), *arguments, chunk_size=8192)
    return embedding, labels


def _compute_statuses(n_samples: int, neighbors: NeighborResult, prepared: PreparedGraph) -> Array:
    status = np.zeros(n_samples, np.int8)
    indices = neighbors.dataset.indices
    if len(indices) < n_samples:
        status[:] = get_status_code("placed")
        status[neighbors.landmark_indices] = get_status_code("duplicates")
        status[indices] = 0
    excluded = np.flatnonzero(prepared.sample_status != 0)
    status[indices[excluded]] = prepared.sample_status[excluded]
    return status


def embed_graph(
    dataset: Dataset,
    neighbors: NeighborResult,
    user_options: Options,
    solver: Eigensolver | None = None,
    init: Array | None = None,
) -> Model:
    """Run every stage after the search. `init` is from `validate_init`."""
    options = user_options.resolve_coordinates()
    prepared = prepare_graph(neighbors, options)
    components = prepared.components
    solved = neighbors.dataset.take(components.indices)
    with progress.track_stage("weights"):
        matrix, ridge = compute_local_alignment(solved, components.graph, options)
    is_lowest = options.coordinates == "lowest"
    with progress.track_stage("eigenvectors" if is_lowest else "coordinates", shown=not is_lowest):
        solver = solver or Eigensolver.from_options(options, neighbors.search.seed)
        solver = replace(solver, reg=ridge.reg)
        whole = join_components(components, matrix, solved, options)
        solved_init = None if init is None else init[solved.indices]
        layouts, Y, units = compute_layouts(
            whole, components, prepared.search, options, solver, solved_init
        )
    del matrix, whole

    with progress.track_stage("placing"):
        largest = layouts[0]
        embedding, labels = _scatter_layout(len(dataset), solved, components, Y)
        has_landmarks = len(neighbors.landmark_indices) < len(dataset)
        is_like_sklearn = options.reg != "auto" and is_lowest and not has_landmarks
        # A faithful layout extends linearly, so an outlier in a long tail keeps its true position.
        is_extensible = largest.is_faithful and largest.coordinates != "lowest"
        model = Model(
            options=user_options,
            dataset=dataset,
            embedding=embedding,
            scales=np.empty(0),
            status=_compute_statuses(len(dataset), neighbors, prepared),
            component=labels,
            solved=solved.indices,
            graph=components.graph,
            search=neighbors.search,
            ridge=ridge,
            interpolation_ridge=ridge if is_like_sklearn else get_interpolation_ridge(ridge),
            excluded_ridge=get_interpolation_ridge(ridge) if is_extensible else SHEPARD_RIDGE,
            report=build_report(
                n_samples=dataset.n_global,
                neighbors=neighbors,
                component_sizes=components.sizes,
                repair_counts=prepared.repair_counts,
                ridge=ridge,
                layouts=layouts,
                options=options,
            ),
            target=neighbors.target,
            index=None if len(neighbors.rounded_duplicates) else neighbors.index,
        )
        if largest.refinement_unit:
            model.refinement_scales = units / largest.refinement_unit
        interpolate_excluded(model, neighbors)
        copy_duplicates(model, neighbors)
        interpolate_non_landmarks(model, neighbors)
        if init is None:
            is_rigid = len(layouts) == 1 and largest.coordinates != "lowest"
            norms = orient_columns(embedding, is_rigid, dataset.comm)
        else:
            norms = units * normalize_columns(embedding)
        model.scales = norms / dataset.scale_factor
        if largest.refinement_unit:
            model.refinement_scales = norms / largest.refinement_unit
        apply_output_scale(model)
    model.report.seconds = progress.get_stage_seconds()
    return model
