"""M's eigenvectors as a basis for coordinates, without directions that are localized.

A direction is localized if a few samples hold most of its variance.
"""

from typing import NamedTuple

import numpy as np

from fastlle.eigensolvers import multivector
from fastlle.eigensolvers.operators import Eigenpairs
from fastlle.graph.neighbor_graph import NeighborGraph
from fastlle.kernels.types import Array
from fastlle.runtime.communicator import SERIAL_COMM, Communicator

_LOCALIZED_VARIANCE = 0.5  # the fraction of an axis's variance that a few samples may not hold
# Of those few, a sample counts if it has this fraction of the largest square, or is 3 deviations
# out.
_MIN_RELATIVE_SQUARE = 0.1
_MIN_SQUARED_DEVIATIONS = 9
_MAX_TIED_DIFFERENCE = 0.02  # of a direction's variance: the squared difference of tied samples
_MAX_TESTED_AXES = 4  # later columns may fairly single out a small group
_MIN_SAMPLES = 20  # among fewer, one sample may fairly hold half of an axis

NO_INDICES = np.empty(0, int)
NO_TIES = np.empty((0, 2), int)


def find_localized_samples(Y: Array, comm: Communicator = SERIAL_COMM) -> Array:
    """The few samples (0.5% to 2%, or one) that hold most of one of the first few columns."""
    n_samples = comm.count_global(len(Y))
    max_count = max(min(52, n_samples // 50), n_samples // 200, int(n_samples >= _MIN_SAMPLES))
    localized = [NO_INDICES]
    for column in Y.T[:_MAX_TESTED_AXES]:
        squares = column * column
        total = comm.allreduce_sum(squares.sum())
        largest = comm.allreduce_max(squares.max(initial=0))
        if max_count * largest <= _LOCALIZED_VARIANCE * total:
            continue
        candidates = comm.find_smallest(-squares, max_count)
        squares = comm.gather_values(squares, candidates)
        if squares.sum() > _LOCALIZED_VARIANCE * total:
            limit = min(_MIN_RELATIVE_SQUARE * largest, _MIN_SQUARED_DEVIATIONS * total / n_samples)
            localized.append(candidates[squares >= limit])
    return np.concatenate(localized)


def find_ties(Y: Array, graph: NeighborGraph, comm: Communicator) -> Array:
    """Pairs of global indices: each localized sample of Y, and its farthest neighbour."""
    samples = find_localized_samples(Y, comm)
    if not len(samples):
        return NO_TIES
    farthest_neighbors = graph.indices[graph.indptr[1:] - 1]
    return np.column_stack([samples, comm.gather_values(farthest_neighbors, samples)])


class Basis(NamedTuple):
    """The columns of `pairs.vectors @ rotation` are centred, orthonormal and smoothest first."""

    pairs: Eigenpairs
    rotation: Array
    rayleigh_quotients: Array  # of M on those columns
    subsample_rows: Array  # of those columns, scaled to unit variance
    n_samples: int  # on all ranks

    def expand_coefficients(self, coefficients: Array) -> Array:
        """All rows of the layout whose subsample is `subsample_rows @ coefficients`."""
        combination = self.rotation @ coefficients * np.sqrt(self.n_samples)
        return multivector.combine_columns(self.pairs.vectors, combination)


def build_basis(
    pairs: Eigenpairs,
    *,
    jacobi_scales: Array | None,
    min_size: int,
    comm: Communicator,
    subsample: Array = NO_INDICES,
    ties: Array = NO_TIES,
) -> Basis:
    """Remove directions that separate tied samples, or that lie mostly off the `subsample`."""
    vectors = pairs.vectors
    n_samples = comm.count_global(len(vectors))
    size = len(pairs.values)
    rotation = np.eye(size)
    if jacobi_scales is not None:
        vectors = vectors / jacobi_scales[:, None]
        multivector.center_columns(vectors, comm)
        gram = comm.allreduce_sum(multivector.compute_inner_products(vectors, vectors))
        squared_norms, axes = np.linalg.eigh(gram)
        rotation = axes / np.sqrt(squared_norms)

    rows = comm.gather_values(vectors, subsample)
    tied_rows = [comm.gather_values(vectors, indices) for indices in ties.T]
    differences = (tied_rows[0] - tied_rows[1]) @ rotation
    unsampled_variance = np.zeros((size, size))
    if len(subsample):
        sampled = rows @ rotation
        unsampled_variance = np.eye(size) - sampled.T @ sampled * (n_samples / len(subsample))
    subspace = np.eye(size)
    for quadratic_form, limit in (
        (differences.T @ differences, _MAX_TIED_DIFFERENCE),
        (unsampled_variance, _LOCALIZED_VARIANCE),
    ):
        fractions, axes = np.linalg.eigh(subspace.T @ quadratic_form @ subspace)
        subspace = subspace @ axes[:, : max(min_size, (fractions < limit).sum())]

    quotients = pairs.values
    if subspace.shape[1] < size or jacobi_scales is not None:  # else eigh only adds rounding
        rotation = rotation @ subspace
        quotients, axes = np.linalg.eigh(rotation.T * pairs.values @ rotation)
        rotation = rotation @ axes
    if len(subsample):  # an optimization starts from these columns, so their signs must be fixed
        rotation = rotation * np.where(rows[0] @ rotation < 0, -1, 1)
    return Basis(
        pairs=pairs._replace(vectors=vectors),
        rotation=rotation,
        rayleigh_quotients=np.maximum(quotients, 0),
        subsample_rows=rows @ rotation * np.sqrt(n_samples),
        n_samples=n_samples,
    )
