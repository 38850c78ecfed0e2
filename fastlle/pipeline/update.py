"""Adding samples to a fitted model, so that its old samples barely move."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from fastlle.alignment.weights import solve_weights
from fastlle.data import Dataset, create_dataset_from_options
from fastlle.data.validation import to_dense_array
from fastlle.errors import InputError
from fastlle.graph.components import find_classes
from fastlle.graph.neighbor_graph import NeighborGraph, invert_indices
from fastlle.kernels.types import Array
from fastlle.neighbors.search import DEFAULT_MIN_RECALL
from fastlle.pipeline.fit import REFINED_MIN_RECALL, embed_graph
from fastlle.pipeline.graph_extension import ExtendedGraph, extend_graph
from fastlle.pipeline.model import Model
from fastlle.pipeline.neighborhoods import NeighborResult, find_duplicates
from fastlle.pipeline.unsolved import copy_duplicates, interpolate_non_landmarks
from fastlle.refinement import continue_refinement, interpolate_refined
from fastlle.report import Report, get_status_code
from fastlle.runtime import progress
from fastlle.runtime.threads import limit_threads
from fastlle.supervision.propagation import propagate_values
from fastlle.supervision.search import create_search
from fastlle.supervision.target import Target

_UPDATE_NOTE = (
    "Samples were added by update. The solver, eigenvalues and distortion describe the layout "
    "before that."
)


def _append_samples(model: Model, X: Any) -> Dataset:
    if model.dataset.metric == "precomputed":
        raise InputError(
            "update does not support metric='precomputed'. Call fit on the distances of all "
            "samples, with init= the earlier embedding and NaN for the new samples."
        )
    model.prepare_queries(X)  # so that an error gives a row of X
    X = model.preprocess_input(X)
    source = model.dataset.source
    if sparse.issparse(source):
        rows = sparse.csr_array(X if sparse.issparse(X) else to_dense_array(X))
        return create_dataset_from_options(sparse.vstack([source, rows], "csr"), model.options)
    return create_dataset_from_options(np.concatenate([source, to_dense_array(X)]), model.options)


def _append_target(model: Model, X: Any, y: Any, n_new: int) -> Target | None:
    """If every old sample has a class, so does every new one: by default, that of `transform`."""
    if model.target is None:
        return None
    target = model.target.append_samples(y, n_new)
    n_old = len(model.dataset)
    unlabeled = np.flatnonzero(np.isnan(target.values))
    if target.classes is not None and len(unlabeled) and unlabeled[0] >= n_old:
        interpolator = model.interpolator
        edges = interpolator.find_neighbors(model.prepare_queries(X).take(unlabeled - n_old))
        nearest = interpolator.index.dataset.indices[edges.indices[edges.indptr[:-1]]]
        target.values[unlabeled] = target.values[nearest]
    return target


def _select_samples(model: Model, dataset: Dataset, target: Target | None) -> NeighborResult:
    """Return the solved samples followed by the distinct new ones, still with the old graph."""
    n_old = len(model.dataset)
    n_new = len(dataset) - n_old
    is_landmark = (model.status != get_status_code("placed")) | (model.component >= 0)
    rng = np.random.default_rng(model.search.seed)
    is_new_landmark = rng.permutation(n_new) < n_new * is_landmark.mean()
    landmarks = dataset.take(np.flatnonzero(np.concatenate([is_landmark, is_new_landmark])))
    duplicate_of = landmarks.indices
    if model.options.repair:
        duplicate_of = find_duplicates(landmarks, target)
        # More samples can change what counts as rounding, but the graph keeps its samples.
        solved = np.searchsorted(landmarks.indices, model.solved)
        duplicate_of[solved] = model.solved
    new = landmarks.indices[(duplicate_of == landmarks.indices) & (duplicate_of >= n_old)]
    distinct = dataset.take(np.concatenate([model.solved, new]))
    graph = model.graph
    # Other metrics may use the samples' variances.
    is_same_metric = model.options.metric in ("euclidean", "cosine")
    if not is_same_metric or dataset.scale_factor != model.dataset.scale_factor:
        sources = graph.get_sources()
        lengths = distinct.compute_squared_distances(sources, graph.indices)
        graph = NeighborGraph.from_edges(len(graph), sources, graph.indices, lengths)
    return NeighborResult(
        landmark_indices=landmarks.indices,
        duplicate_of=duplicate_of,
        dataset=distinct,
        graph=graph,
        search=model.search,
        algorithm=model.report.search,
        recall=model.report.recall,
        target=target,
    )


def _extend_graph(neighbors: NeighborResult, model: Model) -> ExtendedGraph:
    dataset = neighbors.dataset
    search = create_search(model.search, dataset, neighbors.target, model.options.target_weight)
    min_recall = 1.0
    if model.report.search == "nndescent":
        is_refined = model.refinement_scales is not None
        min_recall = REFINED_MIN_RECALL if is_refined else DEFAULT_MIN_RECALL
    with progress.track_stage("neighbours"):
        return extend_graph(neighbors.graph, dataset, search, min_recall)


def _has_new_region(model: Model, graph: NeighborGraph) -> bool:
    """Whether more than k new samples have no old neighbor, as in a cluster of their own."""
    n_old = len(model.solved)
    lowest_neighbors = np.minimum.reduceat(graph.indices, graph.indptr[n_old:-1])
    return bool(np.count_nonzero(lowest_neighbors >= n_old) > model.search.k)


def _can_interpolate(model: Model, extended: ExtendedGraph) -> bool:
    """Whether each new sample lies within one old component, whose layout is not M's own."""
    graph, old_neighbors = extended
    if model.report.coordinates == "lowest" or _has_new_region(model, graph):
        return False
    n_old = len(model.solved)
    labels = model.component[model.solved]
    if not labels.any():
        return True
    labels = np.concatenate([labels, labels[old_neighbors.indices[old_neighbors.indptr[:-1]]]])
    return bool(
        (labels[graph.indices] == labels[graph.get_sources()]).all()
        and (labels[old_neighbors.indices] == labels[n_old + old_neighbors.get_sources()]).all()
    )


def _restore_old_samples(model: Model, old: Array, neighbors: NeighborResult) -> None:
    """Move the old samples back to `old`, and each new one as the old samples near it move."""
    shifts = np.full(model.embedding.shape, np.nan)
    shifts[: len(old)] = old - model.embedding[: len(old)]
    solved = model.solved
    model.embedding[solved] += np.nan_to_num(propagate_values(model.graph, shifts[solved]))
    model.embedding[: len(old)] = old
    copy_duplicates(model, neighbors)
    interpolate_non_landmarks(model, neighbors)


def _embed_again(model: Model, dataset: Dataset, neighbors: NeighborResult) -> Model:
    """Run the stages after the search, and align the result with the old embedding."""
    distinct = neighbors.landmark_indices[neighbors.duplicate_of == neighbors.landmark_indices]
    excluded = np.setdiff1d(distinct, neighbors.dataset.indices, assume_unique=True)
    if len(excluded):  # the repairs decide about these anew
        samples = dataset.take(np.concatenate([neighbors.dataset.indices, excluded]))
        neighbors = replace(neighbors, dataset=samples)
        neighbors = replace(neighbors, graph=_extend_graph(neighbors, model).graph)
    init = np.full((len(dataset), model.embedding.shape[1]), np.nan)
    init[: len(model.embedding)] = model.embedding
    options = replace(model.options, coordinates=model.report.coordinates)
    result = embed_graph(dataset, neighbors, options, init=init)

    old = model.embedding[model.solved]
    new = result.embedding[model.solved]
    factors = np.hypot.reduce(old - old.mean(axis=0)) / np.hypot.reduce(new - new.mean(axis=0))
    result = replace(
        model,
        dataset=dataset,
        embedding=(result.embedding - new.mean(axis=0)) * factors + old.mean(axis=0),
        scales=result.scales / factors,
        status=result.status,
        component=result.component,
        solved=result.solved,
        graph=result.graph,
        ridge=result.ridge,
        interpolation_ridge=result.interpolation_ridge,
        excluded_ridge=result.excluded_ridge,
        report=result.report,
        target=neighbors.target,
        index=None,
    )
    if options.coordinates != "lowest":
        _restore_old_samples(result, model.embedding, neighbors)
    return result


def _compute_solved_layout(model: Model, dataset: Dataset, extended: ExtendedGraph) -> Array:
    """Return coordinates for the extended graph's samples, which are those of `dataset`."""
    graph, old_neighbors = extended
    Y = model.embedding[model.solved]
    if len(graph) == len(Y):
        return Y
    new = dataset.take(np.arange(len(Y), len(graph)))
    weights = solve_weights(dataset, old_neighbors, model.interpolation_ridge, centers=new)
    matrix = old_neighbors.to_csr_array(weights, len(Y))
    if model.refinement_scales is None:
        return np.vstack([Y, matrix @ Y])
    with progress.track_stage("refinement"):
        layout = Y * model.refinement_scales
        layout = np.vstack([layout, interpolate_refined(matrix, layout)])
        is_settled = not _has_new_region(model, graph)
        return continue_refinement(graph, layout, len(Y), is_settled) / model.refinement_scales


def _label_components(model: Model, graph: NeighborGraph, solved: Array, n_samples: int) -> Array:
    """Return the `component` of each input sample; they are numbered by size, largest first."""
    labels = find_classes(graph, model.dataset.comm).component
    order = np.argsort(-np.bincount(labels), stable=True)
    labels = invert_indices(order, len(order))[labels]
    new_labels = np.full(model.component.max() + 2, -1, np.int32)  # index -1 stays -1
    new_labels[model.component[model.solved]] = labels[: len(model.solved)]
    component = np.full(n_samples, -1, np.int32)
    component[: len(model.component)] = new_labels[model.component]
    component[solved] = labels
    return component


def _update_report(report: Report, status: Array, solved_components: Array) -> Report:
    return replace(
        report,
        n_rows=len(status),
        n_solved=len(solved_components),
        component_sizes=np.bincount(solved_components).tolist(),
        duplicates=int(np.count_nonzero(status == get_status_code("duplicates"))),
        notes=list(dict.fromkeys([*report.notes, _UPDATE_NOTE])),
    )


def _extend_layout(
    model: Model, dataset: Dataset, neighbors: NeighborResult, extended: ExtendedGraph
) -> Model:
    """Interpolate the new samples and, in a refined layout, continue its refinement."""
    n_old = len(model.dataset)
    solved = neighbors.dataset.indices
    embedding = np.pad(model.embedding, ((0, len(dataset) - n_old), (0, 0)))
    embedding[solved] = _compute_solved_layout(model, neighbors.dataset, extended)
    status = np.full(len(dataset), get_status_code("placed"), np.int8)
    status[neighbors.landmark_indices] = get_status_code("duplicates")
    status[solved] = get_status_code("n_solved")
    status[:n_old] = model.status
    component = _label_components(model, extended.graph, solved, len(dataset))
    result = replace(
        model,
        dataset=dataset,
        embedding=embedding,
        status=status,
        component=component,
        solved=solved,
        graph=extended.graph,
        report=_update_report(model.report, status, component[solved]),
        target=neighbors.target,
        index=None,
    )
    copy_duplicates(result, neighbors)
    interpolate_non_landmarks(result, neighbors)
    return result


def update_model(model: Model, X: Any, y: Any = None) -> Model:
    """Return a model of the old samples followed by those of X. `model` does not change."""
    options = model.options
    with limit_threads(options.n_jobs), progress.track_fit(options.verbose):
        with progress.track_stage("input"):
            dataset = _append_samples(model, X)
            target = _append_target(model, X, y, len(dataset) - len(model.dataset))
            neighbors = _select_samples(model, dataset, target)
        extended = _extend_graph(neighbors, model)
        if options.symmetric:
            extended = extended._replace(graph=extended.graph.symmetrize_edges())
        is_refined = model.refinement_scales is not None
        if is_refined or _can_interpolate(model, extended):
            with progress.track_stage("placing"):
                result = _extend_layout(model, dataset, neighbors, extended)
        else:
            result = _embed_again(model, dataset, replace(neighbors, graph=extended.graph))
            result.report.emit_warnings()
        result.report.seconds = progress.get_stage_seconds()
    result.mapped_input = None  # the samples are now in memory
    return result
