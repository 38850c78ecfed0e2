"""Orienting an embedding, and arranging separate components without overlap."""

import numpy as np

from fastlle.coordinates.mds import compute_mds_positions
from fastlle.data import Dataset
from fastlle.eigensolvers import multivector
from fastlle.kernels.types import Array
from fastlle.options import MAX_PLOT_DIMENSION
from fastlle.runtime.communicator import SERIAL_COMM, Communicator

_MIN_MARGIN = 0.1  # of a component's box
_MAX_MARGIN = 0.5
_MARGIN_IN_SPACINGS = 2.5  # a gap shows only if it is wider than the spacing of samples beside it
_SIZE_EXPONENT = 0.8  # box volume grows slower than size, so a modest component stays visible
_MAX_DEVIATIONS = 5  # a longer tail would fill the box, and squeeze the other samples
_MAX_ASPECT_RATIO = 10  # of the frame that holds all boxes
_MAX_SHARED_ZOOM_RATIO = 4  # flat components share a scale, unless that shrinks one by more
_MIN_SKEWNESS = 1e-5  # below this, a column is mirror-symmetric and has no longer tail


def orient_columns(Y: Array, rigidly: bool = False, comm: Communicator = SERIAL_COMM) -> Array:
    """Make the columns centred and orthonormal, each with its longer tail upwards.

    Returns their former norms. It rotates Y to its principal axes if `rigidly`, and otherwise moves
    the columns as little as it can (Löwdin 1950).
    """
    multivector.center_columns(Y, comm)
    gram = comm.allreduce_sum(multivector.compute_inner_products(Y, Y))
    n_samples = comm.count_global(len(Y))
    norms = np.sqrt(gram.diagonal()) + 1e-300
    eigenvalues, axes = np.linalg.eigh(gram / norms / norms[:, None])
    roots = np.sqrt(np.maximum(eigenvalues, 1e-14))
    whitening = axes / roots @ axes.T / norms[:, None]
    if rigidly:
        rotation, norms, _ = np.linalg.svd(axes * roots @ axes.T * norms)
        whitening = whitening @ rotation
    columns = multivector.combine_columns(Y, whitening)
    cubes = comm.allreduce_sum(multivector.compute_inner_products(columns * columns, columns))
    signs = cubes.diagonal() * np.sqrt(n_samples)
    for axis in np.flatnonzero(abs(signs) <= _MIN_SKEWNESS):  # use the first sample off the centre
        off_center = columns[columns[:, axis] ** 2 * n_samples > 0.1, axis]
        signs[axis] = comm.allgather(off_center[:1])[:1].sum()
    multivector.combine_columns(columns, np.diag(np.where(signs < 0, -1.0, 1.0)), Y)
    return norms


def _partition_unit_cube(positions: Array, volumes: Array) -> Array:
    """Return each component's (low, high) corners, by bisecting the longest side in turn."""
    d = positions.shape[1]
    boxes = np.empty((len(volumes), 2, d))
    pending = [(np.arange(len(volumes)), np.zeros(d), np.ones(d))]
    axis_order = np.roll(np.arange(d), 1)
    while pending:
        members, low, high = pending.pop()
        if len(members) == 1:
            boxes[members[0]] = low, high
            continue
        # Among equal sides the axes take turns, so that the centres span as many axes as they can.
        axis_order = np.roll(axis_order, -1)
        axis = int(axis_order[np.argmax((high - low)[axis_order])])
        members = members[np.argsort(positions[members, axis], stable=True)]
        fractions = np.cumsum(volumes[members])[:-1] / volumes[members].sum()
        split = int(np.argmin(abs(fractions - 0.5)))
        boundary = low[axis] + fractions[split] * (high[axis] - low[axis])
        is_split_axis = np.arange(d) == axis
        pending.append((members[: split + 1], low, np.where(is_split_axis, boundary, high)))
        pending.append((members[split + 1 :], np.where(is_split_axis, boundary, low), high))
    return boxes


def arrange_components(dataset: Dataset, Y: Array, starts: Array, is_flat: Array) -> None:
    """Move each component, rows `starts[c]` to `starts[c + 1]`, by where it lies in the input.

    Flat ones keep their proportions, and the first its size; the others fill their boxes.
    """
    comm = dataset.comm
    local_sizes = np.diff(starts)
    sizes = comm.allreduce_sum(local_sizes)

    def broadcast_to_samples(values: Array) -> Array:
        return np.repeat(values, local_sizes, axis=0)

    def reduce_components(operation: np.ufunc, values: Array, identity: float) -> Array:
        out = np.full((len(sizes), values.shape[1]), identity)
        out[local_sizes > 0] = operation.reduceat(values, starts[:-1][local_sizes > 0])
        return comm.allreduce_sum(out) if operation is np.add else comm.allreduce_max(out)

    deviations = np.sqrt(reduce_components(np.add, Y * Y, 0.0) / sizes[:, None]) + 1e-300
    signs = np.where(reduce_components(np.add, Y**3, 0.0) < 0, -1, 1)
    Y /= broadcast_to_samples(deviations * signs)
    excess = np.maximum(abs(Y) - _MAX_DEVIATIONS, 0) * broadcast_to_samples(~is_flat)[:, None]
    Y -= np.sign(Y) * (excess - np.log1p(excess))

    labels = broadcast_to_samples(np.arange(len(sizes)))
    central_samples = np.zeros(len(sizes), int)
    central_samples[labels] = comm.find_group_leaders(
        len(Y), np.arange(len(Y)), labels, np.einsum("ij,ij->i", Y, Y)
    )
    positions = compute_mds_positions(dataset, comm.allreduce_max(central_samples), Y.shape[1])
    positions *= np.where((positions**3).sum(axis=0) < 0, -1, 1)

    Y += broadcast_to_samples(reduce_components(np.maximum, -Y, -np.inf))
    ranges = reduce_components(np.maximum, Y, 0.0) + 1e-300
    shapes = np.where(is_flat[:, None], ranges * deviations, 1.0)
    frame = np.maximum(shapes[0], shapes[0].max() / _MAX_ASPECT_RATIO)
    low, high = (_partition_unit_cube(positions, sizes**_SIZE_EXPONENT) * frame).transpose(1, 0, 2)
    margins = np.clip(_MARGIN_IN_SPACINGS / np.sqrt(sizes), _MIN_MARGIN, _MAX_MARGIN)
    available = (high - low) * (1 - margins)[:, None]
    if Y.shape[1] > MAX_PLOT_DIMENSION:
        # Few axes are split, and a component that filled all others would be wider than the gaps.
        available[:] = available.min(axis=1, keepdims=True) / np.sqrt(Y.shape[1])
    zooms = (available / shapes).min(axis=1, keepdims=True)
    if is_flat.all() and zooms.max() < _MAX_SHARED_ZOOM_RATIO * zooms.min():
        zooms[:] = zooms.min()
    extents = np.where(is_flat[:, None], shapes * zooms, available)
    Y *= broadcast_to_samples(extents / ranges)
    Y += broadcast_to_samples((low + high - extents) / 2)
    Y *= (ranges[0] * deviations[0]).max() / extents[0].max()
