"""The repulsion strength * mean_j r / (1 + |r|²)², r = y_i - y_j, on each sample i.

Few samples are summed directly, and others by the particle-mesh method. There, samples are
deposited on a periodic grid centered on the origin, the density is convolved with the force law,
and each sample interpolates the result. Deposit and interpolation use the same multilinear weights,
so no sample exerts a force on itself.
"""

from typing import NamedTuple

import numpy as np

from fastlle.kernels.elementwise import ELEMENTWISE_CHUNK_SIZE
from fastlle.kernels.launch import Kernel, jitable
from fastlle.kernels.simd import get_pointer, get_row_pointer
from fastlle.kernels.types import Array, WorkChunk
from fastlle.refinement.convolution import LineConvolution, OddConvolution
from fastlle.refinement.points import (
    ONE,
    ZERO,
    Axes,
    Point,
    add_scaled_point,
    compute_squared_norm,
    get_axes,
    load_point,
    scale_point,
    store_point,
    subtract_points,
)
from fastlle.runtime.communicator import Communicator
from fastlle.runtime.threads import get_thread_count

# A sample's mass in fixed point. Integer sums are exact, so the density does not depend on how
# threads and ranks partition the samples.
_SAMPLE_MASS = 2**24
_NODES_PER_SAMPLE = 4  # of the partitions' grids: summing them costs about as much as the deposit
_SAMPLES_PER_CHUNK = 4096  # fewer take no longer than a parallel launch


class Grid(NamedTuple):
    shape: tuple[int, ...]  # the same number of nodes on each axis
    spacing: float

    @property
    def max_radius(self) -> float:
        """The radius within which a sample's cell does not wrap around, with a margin."""
        return (self.shape[0] / 2 - 1.5) * self.spacing


@jitable
def _locate_cell(grid: Grid, point: Point) -> tuple[int, Point]:
    """Return the flat index of the cell's first node, and the point's offset from it in cells."""
    size = grid.shape[0]
    scale = np.float32(1 / grid.spacing)
    center = np.float32(size // 2)
    x = point[0] * scale + center
    y = point[1] * scale + center if len(grid.shape) > 1 else ZERO
    z = point[2] * scale + center if len(grid.shape) > 2 else ZERO
    node = int(x) + size * (int(y) + size * int(z))
    return node, (x - np.float32(int(x)), y - np.float32(int(y)), z - np.float32(int(z)))


@jitable
def _weigh_corner(grid: Grid, offset: Point, corner: int) -> tuple[int, np.float32]:
    """Return a corner's flat offset and multilinear weight; bit a of `corner` steps on axis a."""
    size = grid.shape[0]
    weight = offset[0] if corner & 1 else ONE - offset[0]
    weight *= offset[1] if corner & 2 else ONE - offset[1]
    weight *= offset[2] if corner & 4 else ONE - offset[2]
    return (corner & 1) + size * ((corner >> 1 & 1) + size * (corner >> 2)), weight


@Kernel
def _deposit_samples(chunk: WorkChunk, grid: Grid, layout: Array, densities: Array) -> None:
    """Add the mass of each partition of the samples to its own row of `densities`."""
    n_axes = len(grid.shape)
    for partition in range(chunk.start, chunk.stop):
        density = get_row_pointer(densities, partition)
        start = partition * len(layout) // len(densities)
        stop = (partition + 1) * len(layout) // len(densities)
        for sample in range(start, stop):
            node, offset = _locate_cell(grid, load_point(layout, sample, n_axes))
            for corner in range(1 << n_axes):
                step, weight = _weigh_corner(grid, offset, corner)
                density[node + step] += int(weight * np.float32(_SAMPLE_MASS))


@Kernel
def _interpolate_field(
    chunk: WorkChunk, grid: Grid, field: Array, layout: Array, forces: Array
) -> None:
    n_axes = len(grid.shape)
    for sample in range(chunk.start, chunk.stop):
        node, offset = _locate_cell(grid, load_point(layout, sample, n_axes))
        force = (ZERO, ZERO, ZERO)
        for corner in range(1 << n_axes):
            step, weight = _weigh_corner(grid, offset, corner)
            force = add_scaled_point(force, weight, load_point(field, node + step, n_axes))
        store_point(forces, sample, n_axes, force)


@Kernel
def _collect_densities(chunk: WorkChunk, densities: Array, factor: float, out: Array) -> None:
    """out = factor * the sum of the rows of `densities`, which are reset to zero."""
    total = get_row_pointer(densities, 0)
    for partition in range(1, len(densities)):
        density = get_row_pointer(densities, partition)
        for node in range(chunk.start, chunk.stop):
            total[node] += density[node]
            density[node] = 0
    values = get_pointer(out, 0)
    for node in range(chunk.start, chunk.stop):
        values[node] = factor * total[node]
        total[node] = 0


def _compute_force_law(grid: Grid) -> Array:
    """Return the components x, y, z of r / (1 + |r|²)², at each node's offset from node 0."""
    steps = np.fft.fftfreq(grid.shape[0]) * grid.shape[0] * grid.spacing
    # x varies fastest in a flat index, so it is the grid's last axis.
    offsets = np.stack(np.meshgrid(*[steps] * len(grid.shape), indexing="ij")[::-1])
    return offsets / (1 + np.square(offsets).sum(axis=0)) ** 2


class MeshRepulsion:
    """The particle-mesh method on one grid, for layouts of `n_local` samples."""

    def __init__(self, grid: Grid, n_local: int, comm: Communicator) -> None:
        self._grid = grid
        self._comm = comm
        self._total_mass = comm.count_global(n_local) * _SAMPLE_MASS
        convolution_type = OddConvolution if len(grid.shape) > 1 else LineConvolution
        self._convolution = convolution_type(_compute_force_law(grid))
        n_nodes = grid.shape[0] ** len(grid.shape)
        min_partition_size = max(_SAMPLES_PER_CHUNK, n_nodes // _NODES_PER_SAMPLE)
        n_partitions = min(get_thread_count(), 1 + n_local // min_partition_size)
        self._densities = np.zeros((n_partitions, n_nodes), np.int64)

    def compute_forces(self, layout: Array, strength: float) -> Array:
        """Return the force on each local sample. `layout` is float32, within `grid.max_radius`."""
        grid = self._grid
        densities = self._densities
        _deposit_samples.launch(len(densities), grid, layout, densities, chunk_size=1)
        if self._comm.size > 1:
            densities[0] = self._comm.allreduce_sum(densities.sum(axis=0))
            densities[1:] = 0
        density = self._convolution.signal
        factor = strength / self._total_mass
        chunk_size = ELEMENTWISE_CHUNK_SIZE // len(densities) + 1
        _collect_densities.launch(len(density), densities, factor, density, chunk_size=chunk_size)
        field = self._convolution.compute_field()
        forces = np.empty_like(layout)
        _interpolate_field.launch(
            len(layout), grid, field, layout, forces, chunk_size=_SAMPLES_PER_CHUNK
        )
        return forces


@Kernel
def _sum_pairs(
    chunk: WorkChunk, axes: Axes, sources: Array, factor: float, layout: Array, forces: Array
) -> None:
    """Compute factor * Σ r / (1 + |r|²)² over `sources`, where r is the sample minus a source."""
    n_axes = len(axes)
    for sample in range(chunk.start, chunk.stop):
        point = load_point(layout, sample, n_axes)
        force = (ZERO, ZERO, ZERO)
        for source in range(len(sources)):
            offset = subtract_points(point, load_point(sources, source, n_axes))
            denominator = ONE + compute_squared_norm(offset)
            force = add_scaled_point(force, ONE / (denominator * denominator), offset)
        store_point(forces, sample, n_axes, scale_point(np.float32(factor), force))


def compute_direct_repulsion(layout: Array, strength: float, comm: Communicator) -> Array:
    """Return the force on each local sample of a float32 `layout`, in quadratic time."""
    sources = comm.allgather(layout)
    forces = np.empty_like(layout)
    factor = strength / len(sources)
    _sum_pairs.launch(
        len(layout), get_axes(layout), sources, factor, layout, forces, chunk_size=256
    )
    return forces
