"""Gradient descent on a loss that attracts graph neighbors and repels all pairs of samples."""

from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from fastlle.graph.neighbor_graph import NeighborGraph
from fastlle.kernels.csr import CSRArrays
from fastlle.kernels.launch import Kernel
from fastlle.kernels.simd import get_pointer
from fastlle.kernels.types import Array, WorkChunk
from fastlle.refinement.affinities import build_affinities
from fastlle.refinement.points import (
    ONE,
    Axes,
    add_scaled_point,
    clip_norm,
    compute_squared_norm,
    generate_jitter,
    get_axes,
    load_point,
    scale_point,
    store_point,
    subtract_points,
)
from fastlle.refinement.repulsion import MeshRepulsion, compute_direct_repulsion
from fastlle.refinement.schedule import Schedule, plan_continuation, plan_schedule
from fastlle.runtime import progress
from fastlle.runtime.communicator import SERIAL_COMM, Communicator

# Heavy-ball iteration with a Jacobi preconditioner is stable for rates below 1 + momentum.
_MOMENTUM = np.float32(0.8)
_LEARNING_RATE = np.float32(1.5)
# For the old samples in an update: they yield to a new cluster, but hardly drift.
_ANCHORED_LEARNING_RATE = 0.07
# Added to a sample's stiffness, which is about 1 with short edges, and 0 with only long ones.
_DAMPING = np.float32(0.05)
# A tight group starts under a large repulsion, which would otherwise tear its edges in one step.
_MAX_STEP_LENGTH = np.float32(2)

# The start is scaled so that this quantile of the radii, which ignores outliers, is this fraction
# of the grid's radius. The layout then expands, which untangles it better than contracting does.
_RADIUS_QUANTILE = 0.9
_INITIAL_RADIUS_FRACTION = 0.3
# Separates samples that coincide in float32, which would otherwise feel equal forces forever.
_JITTER = 1e-4


class _Anchors(NamedTuple):
    """The first samples, which are already at rest under the schedule's final forces."""

    n_samples: int
    rate: float
    repulsion_factor: float  # the final repulsion over this step's
    squared_width: float  # the final one


@Kernel
def _move_samples(
    chunk: WorkChunk,
    axes: Axes,
    affinities: CSRArrays,
    squared_width: float,
    repulsion: Array,
    max_radius: float,
    anchors: _Anchors,
    layout: Array,
    other_layout: Array,
) -> None:
    """Compute y + momentum * (y - y_previous) + rate * force / stiffness for each sample.

    The force is the repulsion plus Σ s r, and the stiffness is Σ s, over the sample's edges
    r = y_j - y, with s = p / (1 + |r|² / squared_width)². `other_layout` holds y_previous on entry,
    and the result on exit.
    """
    n_axes = len(axes)
    neighbors = get_pointer(affinities.indices, 0)
    weights = get_pointer(affinities.values, 0)
    for sample in range(chunk.start, chunk.stop):
        point = load_point(layout, sample, n_axes)
        force = load_point(repulsion, sample, n_axes)
        inverse_width = np.float32(1 / squared_width)
        rate = _LEARNING_RATE
        if sample < anchors.n_samples:
            force = scale_point(np.float32(anchors.repulsion_factor), force)
            inverse_width = np.float32(1 / anchors.squared_width)
            rate = np.float32(anchors.rate)
        stiffness = _DAMPING
        for edge in range(affinities.indptr[sample], affinities.indptr[sample + 1]):
            offset = subtract_points(load_point(layout, neighbors[edge], n_axes), point)
            denominator = ONE + inverse_width * compute_squared_norm(offset)
            edge_stiffness = weights[edge] / (denominator * denominator)
            force = add_scaled_point(force, edge_stiffness, offset)
            stiffness += edge_stiffness
        velocity = subtract_points(point, load_point(other_layout, sample, n_axes))
        step = scale_point(rate / stiffness, force)
        step = clip_norm(add_scaled_point(step, _MOMENTUM, velocity), _MAX_STEP_LENGTH)
        point = clip_norm(add_scaled_point(point, ONE, step), np.float32(max_radius))
        store_point(other_layout, sample, n_axes, point)


def _scale_initial_layout(layout: Array, max_radius: float, comm: Communicator) -> Array:
    """Return `layout` centered, in layout units, and within `max_radius` up to the jitter."""
    layout = layout - [comm.compute_median(column) for column in layout.T]
    radii = reduce(np.hypot, layout.T, np.zeros(len(layout)))
    rank = int(_RADIUS_QUANTILE * (comm.count_global(len(layout)) - 1))
    radius = comm.select_kth(radii, rank) or comm.allreduce_max(np.array(radii.max(initial=0))) or 1
    layout /= np.maximum(radii, radius / _INITIAL_RADIUS_FRACTION)[:, None]
    return max_radius * layout + _JITTER * generate_jitter(layout.shape, comm)


def refine_layout(
    graph: NeighborGraph, initial_layout: Array, comm: Communicator = SERIAL_COMM
) -> Array:
    """Return a float64 layout, in layout units, that keeps the neighbors in `graph` close.

    `graph` and `initial_layout` have a row for each local sample, and edges hold global indices.
    `initial_layout` is finite, has 1 to 3 columns in true proportions and in any unit, and sets
    the global arrangement. The result is the same for any number of threads and of ranks.
    """
    schedule = plan_schedule(comm.count_global(len(graph)), initial_layout.shape[1])
    layout = _scale_initial_layout(initial_layout, schedule.grid.max_radius, comm)
    return _run_schedule(graph, layout, schedule, 0, comm)


def continue_refinement(
    graph: NeighborGraph, layout: Array, n_anchored: int, is_settled: bool
) -> Array:
    """Return `layout` with its new samples refined; the first `n_anchored` samples move slowly.

    `layout` is in layout units, and may have been rotated or translated. If `is_settled`, the new
    samples start near their final positions, and a few steps are enough.
    """
    n_samples, n_axes = layout.shape
    schedule = (plan_continuation if is_settled else plan_schedule)(n_samples, n_axes)
    center = (layout.min(axis=0) + layout.max(axis=0)) / 2
    layout = layout - center + _JITTER * generate_jitter(layout.shape, SERIAL_COMM)
    radii = np.linalg.norm(layout, axis=1, keepdims=True)
    layout /= np.maximum(radii / schedule.grid.max_radius, 1)
    return _run_schedule(graph, layout, schedule, n_anchored, SERIAL_COMM) + center


def _run_schedule(
    graph: NeighborGraph, start: Array, schedule: Schedule, n_anchored: int, comm: Communicator
) -> Array:
    n_local, n_axes = start.shape
    grid = schedule.grid
    affinities = build_affinities(graph, comm)
    layout = np.zeros((n_local + len(affinities.halo_indices), n_axes), np.float32)
    layout[:n_local] = start
    other_layout = layout.copy()
    compute_repulsion = (
        partial(compute_direct_repulsion, comm=comm)
        if schedule.is_direct
        else MeshRepulsion(grid, n_local, comm).compute_forces
    )
    stages = zip(schedule.repulsions.tolist(), schedule.squared_widths.tolist(), strict=True)
    for step, (strength, squared_width) in enumerate(stages, start=1):
        layout[n_local:] = comm.gather_values(layout[:n_local], affinities.halo_indices)
        _move_samples.launch(
            n_local,
            get_axes(layout),
            affinities.matrix,
            squared_width,
            compute_repulsion(layout[:n_local], strength),
            grid.max_radius,
            _Anchors(
                n_samples=n_anchored,
                rate=_ANCHORED_LEARNING_RATE,
                repulsion_factor=float(schedule.repulsions[-1]) / strength,
                squared_width=float(schedule.squared_widths[-1]),
            ),
            layout,
            other_layout,
        )
        layout, other_layout = other_layout, layout
        progress.report_progress(step / len(schedule.repulsions))
    return layout[:n_local].astype(np.float64)
