"""Principal coordinates, smoothed under M: for data that no atlas lays flat."""

import math

import numpy as np
from scipy import linalg

from fastlle.coordinates.centered_samples import CenteredSamples
from fastlle.coordinates.layout import Component, complete_columns, rotate_to_principal_axes
from fastlle.coordinates.mds import compute_mds_positions
from fastlle.data import DenseDataset, SparseDataset
from fastlle.eigensolvers import multivector
from fastlle.kernels.types import Array

_MAX_SUBSAMPLE_SIZE = 4096  # gives leading axes to within a few degrees
_OVERSAMPLING = 10  # extra vectors and
_POWER_ITERATIONS = 6  # steps of the randomized SVD (Halko, Martinsson and Tropp 2011)
_CANDIDATE_AXES_PER_COLUMN = 1.2  # later axes hold too little of the data to compete
_LOCAL_SCATTER_RIDGE = 0.5  # of its mean eigenvalue: keeps axes of low variance from winning
_MAX_SCATTER_SAMPLES = 4096  # whose edges estimate the local scatter


def _orthonormalize_columns(axes: Array) -> Array:
    """For tall arrays, this takes a fraction of the time of NumPy's QR, which copies them twice."""
    return linalg.qr(axes, overwrite_a=True, mode="economic", check_finite=False)[0]


def _find_principal_axes(subsample: CenteredSamples, count: int) -> Array:
    """The leading right singular vectors of the centred `subsample`, which is in random order."""
    dataset = subsample.dataset
    rows = dataset.data[dataset.indices[: min(count + _OVERSAMPLING, dataset.n_features)]]
    axes = _orthonormalize_columns((rows - subsample.mean).T)
    for _ in range(_POWER_ITERATIONS - 1):
        axes = _orthonormalize_columns(subsample.apply_scatter(axes))
    projected = subsample.project(axes)
    return axes @ np.linalg.eigh(projected.T @ projected)[1][:, : -count - 1 : -1]


def _project_samples(component: Component, count: int) -> Array:
    """Up to `count` principal coordinates; from distances alone if there are no features."""
    dataset = component.dataset
    comm = component.comm
    if not isinstance(dataset, DenseDataset | SparseDataset):
        order = np.argsort(component.sample_hashes, stable=True)
        Y = np.empty((len(dataset), count))
        Y[order] = compute_mds_positions(dataset, order, count)
        return Y
    size = min(component.n_samples, _MAX_SUBSAMPLE_SIZE)
    subsample = dataset.gather_samples(comm.find_smallest(component.sample_hashes, size))
    X = subsample.data[subsample.indices]
    mean = X.mean(axis=0, dtype=float)
    axes = _find_principal_axes(CenteredSamples(subsample, mean), count)
    return CenteredSamples(dataset, mean).project(axes)


def _select_smooth_axes(component: Component, Y: Array) -> Array:
    """The directions of most variance for the least change along edges (He and Niyogi 2003)."""
    comm = component.comm
    size = min(component.n_samples, _MAX_SCATTER_SAMPLES)
    (samples,) = comm.select_local(len(Y), comm.find_smallest(component.sample_hashes, size))
    edges = component.graph.take(samples)
    vectors = comm.gather_values(Y, edges.indices) - Y[samples][edges.get_sources()]
    local_scatter = comm.allreduce_sum(vectors.T @ vectors)
    local_scatter += _LOCAL_SCATTER_RIDGE * local_scatter.diagonal().mean() * np.eye(Y.shape[1])
    scatter = comm.allreduce_sum(multivector.compute_inner_products(Y, Y))
    directions = linalg.eigh(scatter, local_scatter)[1][:, -component.n_components :]
    return multivector.combine_columns(Y, np.linalg.qr(directions)[0])


def compute_principal_layout(component: Component, select_axes: bool) -> Array:
    """The leading principal coordinates or, with `select_axes`, the smoothest among some more."""
    d = component.n_components
    Y = _project_samples(component, math.ceil(_CANDIDATE_AXES_PER_COLUMN * d) if select_axes else d)
    component.smooth_layout(Y)
    if Y.shape[1] > d:
        Y = _select_smooth_axes(component, rotate_to_principal_axes(Y, component.comm))
    return complete_columns(Y, d, component.comm)
