"""Coordinates for new samples in a refined layout.

A sample's neighbors may lie in several clusters of the layout, and their weighted mean would fall
between those. The sample goes to a mode of its weights instead.
"""

import numpy as np
from scipy import sparse

from fastlle.kernels.csr import CSRArrays, get_csr_arrays
from fastlle.kernels.launch import Kernel, jitable
from fastlle.kernels.types import Array, WorkChunk
from fastlle.refinement.points import (
    Point,
    add_scaled_point,
    compute_squared_norm,
    load_point,
    store_point,
    subtract_points,
)
from fastlle.runtime.communicator import SERIAL_COMM, Communicator

# The start is already near the mode; more steps do not change a classifier's accuracy.
_MEAN_SHIFT_STEPS = 5


@jitable
def _find_densest_neighbor(weights: CSRArrays, layout: Array, sample: int) -> Point:
    """Return the neighbor y of positive weight that maximizes Σ w_j / (1 + |y_j - y|²)."""
    n_axes = layout.shape[1]
    start = weights.indptr[sample]
    stop = weights.indptr[sample + 1]
    best_entry = start
    best_density = -np.inf
    for candidate in range(start, stop):
        if weights.values[candidate] <= 0:
            continue
        point = load_point(layout, weights.indices[candidate], n_axes)
        density = 0.0
        for entry in range(start, stop):
            offset = subtract_points(load_point(layout, weights.indices[entry], n_axes), point)
            density += weights.values[entry] / (1 + compute_squared_norm(offset))
        if density > best_density:
            best_entry = candidate
            best_density = density
    return load_point(layout, weights.indices[best_entry], n_axes)


@Kernel
def _shift_to_modes(chunk: WorkChunk, weights: CSRArrays, layout: Array, out: Array) -> None:
    """Iterate y ← Σ u_j y_j / Σ u_j, with u_j = max(w_j, 0) / (1 + |y_j - y|²)²."""
    n_axes = layout.shape[1]
    for sample in range(chunk.start, chunk.stop):
        point = _find_densest_neighbor(weights, layout, sample)
        for _ in range(_MEAN_SHIFT_STEPS):
            shift = (0.0, 0.0, 0.0)
            total = 0.0
            for entry in range(weights.indptr[sample], weights.indptr[sample + 1]):
                offset = subtract_points(load_point(layout, weights.indices[entry], n_axes), point)
                weight = max(weights.values[entry], 0.0) / (1 + compute_squared_norm(offset)) ** 2
                shift = add_scaled_point(shift, weight, offset)
                total += weight
            point = add_scaled_point(point, 1 / total, shift)
        store_point(out, sample, n_axes, point)


def interpolate_refined(
    weights: sparse.csr_array, layout: Array, comm: Communicator = SERIAL_COMM
) -> Array:
    """Return coordinates for each row of `weights`, which sums to 1 over the training samples.

    `layout` has a row for each local training sample, and is in the units of `refine_layout`; it
    may have been rotated or translated. A row with a single weight gets exactly that sample's
    coordinates.
    """
    layout, columns = comm.exchange_halo(layout, weights.indices)
    local_weights = get_csr_arrays(weights)._replace(indices=columns.astype(np.int32, copy=False))
    out = np.empty((weights.shape[0], layout.shape[1]))
    _shift_to_modes.launch(len(out), local_weights, np.ascontiguousarray(layout, np.float64), out)
    return out
