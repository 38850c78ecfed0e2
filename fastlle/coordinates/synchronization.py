"""Aligning all charts of an atlas at once, so that no error accumulates from chart to chart.

Rotations come from the lowest eigenvectors of the connection Laplacian (Singer and Wu 2012), and
translations from one Poisson solve.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import SuperLU, splu

from fastlle.coordinates.atlas import Charts
from fastlle.kernels.csr import CSRArrays
from fastlle.kernels.launch import Kernel, allocate_workspace
from fastlle.kernels.simd import get_row_pointer
from fastlle.kernels.types import Array, WorkChunk

_INVERSE_ITERATIONS = 4  # flat data has a gap of many orders after the lowest eigenvalues
# In more dimensions the factor is nearly dense, but the graph has few hops, so descent converges.
_MAX_FACTORED_DIMENSION = 3
_DESCENT_STEPS = 100
_MOMENTUM = 0.8
_MIN_PAIR_WEIGHT = 1e-8  # keeps the Laplacians within float64's reach of definite
_MIN_TYPICAL_RATIO = 1e-3  # charts that are flatter than this are equally exact


class _Overlaps(NamedTuple):
    """Statistics of the nodes that charts `first[p]` and `second[p]` share."""

    first: Array
    second: Array
    counts: Array
    means: Array  # (pairs, 2, dimension), in each of the two charts
    covariances: Array  # (pairs, dimension, dimension), between the two charts' coordinates


@Kernel
def _measure_overlaps(
    chunk: WorkChunk, patches: CSRArrays, coordinates: Array, out: _Overlaps, workspace: Array
) -> None:
    """Add up x, y and x y' over the shared nodes, with coordinates x and y in the two charts."""
    entry_of_node = get_row_pointer(workspace, chunk.worker)
    for pair in range(chunk.start, chunk.stop):
        start = patches.indptr[out.first[pair]]
        stop = patches.indptr[out.first[pair] + 1]
        for entry in range(start, stop):
            entry_of_node[patches.indices[entry]] = entry + 1
        for other in range(patches.indptr[out.second[pair]], patches.indptr[out.second[pair] + 1]):
            entry = entry_of_node[patches.indices[other]] - 1
            if not start <= entry < stop:
                continue
            out.counts[pair] += 1
            for a in range(coordinates.shape[1]):
                out.means[pair, 0, a] += coordinates[entry, a]
                out.means[pair, 1, a] += coordinates[other, a]
                for b in range(coordinates.shape[1]):
                    out.covariances[pair, a, b] += coordinates[entry, a] * coordinates[other, b]


def _find_overlaps(charts: Charts, adjacency: sparse.csr_array, node_count: int) -> _Overlaps:
    first, second = (indices.astype(np.int32) for indices in adjacency.tocoo().coords)
    is_upper = first < second
    pair_count = int(is_upper.sum())
    dimension = charts.coordinates.shape[1]
    overlaps = _Overlaps(
        first=first[is_upper],
        second=second[is_upper],
        counts=np.zeros(pair_count),
        means=np.zeros((pair_count, 2, dimension)),
        covariances=np.zeros((pair_count, dimension, dimension)),
    )
    workspace = allocate_workspace(node_count, np.int64, zeroed=True)
    arguments = charts.patches, charts.coordinates, overlaps, workspace
    _measure_overlaps.launch(pair_count, *arguments, chunk_size=256)
    means = overlaps.means / overlaps.counts[:, None, None]
    covariances = overlaps.covariances / overlaps.counts[:, None, None]
    covariances -= means[:, 0, :, None] * means[:, 1, None, :]
    return overlaps._replace(means=means, covariances=covariances)


def _build_laplacian(overlaps: _Overlaps, weights: Array, blocks: Array) -> sparse.csc_array:
    """The Laplacian whose block for a pair is -weight * block, shifted to be definite."""
    size = blocks.shape[1]
    degrees = np.bincount(np.concatenate([overlaps.first, overlaps.second]), np.tile(weights, 2))
    diagonal = np.repeat(degrees, size)
    axes = np.arange(size, dtype=np.int32)[:, None]
    # Pairs are the last axis, along which NumPy's loops are long.
    rows, columns = np.broadcast_arrays(
        size * overlaps.first + axes[:, None], size * overlaps.second + axes
    )
    values = -weights * blocks.transpose(1, 2, 0)
    positions = np.arange(len(diagonal), dtype=np.int32)
    return sparse.csc_array(
        (
            np.concatenate([values, values, diagonal * (1 + 1e-14)], axis=None),
            (
                np.concatenate([rows, columns, positions], axis=None),
                np.concatenate([columns, rows, positions], axis=None),
            ),
        )
    )


def _factor_laplacian(laplacian: sparse.csc_array, ordering: str) -> SuperLU:
    """Supernodes are small, so neither relaxing them nor panels pay off."""
    return splu(laplacian, ordering, 0, relax=1, panel_size=1, options={"SymmetricMode": True})


def _find_lowest_sections(laplacian: sparse.csc_array, dimension: int) -> Array:
    """The `dimension` lowest eigenvectors of a connection Laplacian, relative to its diagonal."""
    diagonal = laplacian.diagonal()
    sections = np.eye(len(diagonal), dimension, -dimension * (diagonal.argmax() // dimension))
    if dimension <= _MAX_FACTORED_DIMENSION:
        factor = _factor_laplacian(laplacian, "NATURAL")
        for _ in range(_INVERSE_ITERATIONS):
            sections = np.linalg.qr(factor.solve(diagonal[:, None] * sections))[0]
        return sections
    matrix = laplacian.tocsr()
    step = np.zeros_like(sections)
    for _ in range(_DESCENT_STEPS):
        step = _MOMENTUM * step - matrix @ sections / diagonal[:, None]
        sections += step
    return sections


def _compute_polar_factors(matrices: Array) -> tuple[Array, Array]:
    """The nearest orthogonal matrix to each, and its least singular value over its greatest."""
    if matrices.shape[1] != 2:
        left, singular_values, right = np.linalg.svd(matrices)
        return left @ right, singular_values[:, -1] / (singular_values[:, 0] + 1e-300)
    # A 2 x 2 matrix is a scaled rotation plus a scaled reflection, and the larger is its factor.
    a, b, c, d = matrices.reshape(-1, 4).T
    rotation = a + d + 1j * (c - b)
    reflection = a - d + 1j * (c + b)
    difference = abs(rotation) - abs(reflection)
    determinants = np.where(difference < 0, -1, 1)
    angles = np.angle(np.where(difference < 0, reflection, rotation))
    cosines = np.cos(angles)
    sines = np.sin(angles)
    factors = np.column_stack([cosines, -determinants * sines, sines, determinants * cosines])
    return factors.reshape(-1, 2, 2), abs(difference) / (abs(rotation) + abs(reflection) + 1e-300)


def _synchronize_rotations(overlaps: _Overlaps, pair_weights: Array, ranks: Array) -> Array:
    """The orthogonal matrix that takes each chart's coordinates to the common frame.

    `ranks` is each chart's position in a fill-reducing order.
    """
    overlaps = overlaps._replace(first=ranks[overlaps.first], second=ranks[overlaps.second])
    rotations, conditioning = _compute_polar_factors(overlaps.covariances)
    # An overlap that lacks an axis cannot tell the rotation, or a reflection, about it.
    weights = np.maximum(pair_weights * conditioning, _MIN_PAIR_WEIGHT)
    dimension = rotations.shape[1]
    frames = _find_lowest_sections(_build_laplacian(overlaps, weights, rotations), dimension)
    return _compute_polar_factors(frames.reshape(-1, dimension, dimension))[0][ranks]


def _solve_poses(overlaps: _Overlaps, pair_weights: Array) -> tuple[Array, Array]:
    """Each chart's rotation, and its origin that best makes the means of all overlaps coincide."""
    weights = np.maximum(pair_weights, _MIN_PAIR_WEIGHT)
    laplacian = _build_laplacian(overlaps, weights, np.ones((len(weights), 1, 1)))
    factor = _factor_laplacian(laplacian, "MMD_AT_PLUS_A")
    rotations = _synchronize_rotations(overlaps, pair_weights, factor.perm_c)
    offsets = np.vecmat(overlaps.means[:, 0], rotations[overlaps.first])
    offsets -= np.vecmat(overlaps.means[:, 1], rotations[overlaps.second])
    divergence = [
        np.bincount(overlaps.second, flows, len(rotations))
        - np.bincount(overlaps.first, flows, len(rotations))
        for flows in weights * offsets.T
    ]
    return rotations, factor.solve(np.transpose(divergence))


def compute_chart_weights(charts: Charts) -> Array:
    """Near 1 for a chart that is as flat as most, and near 0 for one that spans two folds."""
    ratios = charts.get_residual_ratios(charts.coordinates.shape[1])
    return 1 / (1 + (ratios / max(2 * np.median(ratios), _MIN_TYPICAL_RATIO)) ** 2)


def align_charts(charts: Charts, adjacency: sparse.csr_array, node_count: int) -> Array:
    """Return the position of each node: a weighted mean over the aligned charts that contain it."""

    def broadcast_to_entries(chart_values: Array) -> Array:
        """Entries are the last axis, along which NumPy's loops are long."""
        return np.repeat(chart_values.T, np.diff(charts.patches.indptr), axis=-1)

    chart_weights = compute_chart_weights(charts)
    columns = charts.coordinates.T.copy()
    if len(chart_weights) > 1:
        overlaps = _find_overlaps(charts, adjacency, node_count)
        pair_weights = chart_weights[overlaps.first] * chart_weights[overlaps.second]
        rotations, origins = _solve_poses(overlaps, pair_weights)
        columns = np.einsum("bae,ae->be", broadcast_to_entries(rotations), columns)
        columns += broadcast_to_entries(origins)
    # A chart is most accurate near its centre.
    squared_radii = broadcast_to_entries(charts.variances.sum(axis=1) + 1e-300)
    centrality = 1 / (1 + charts.squared_lengths / squared_radii)
    weights = (broadcast_to_entries(chart_weights) * centrality) ** 2
    nodes = charts.patches.indices.astype(np.intp)
    sums = [np.bincount(nodes, weights * column, node_count) for column in columns]
    return np.column_stack(sums) / np.bincount(nodes, weights, node_count)[:, None]
