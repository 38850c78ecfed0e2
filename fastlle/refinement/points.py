"""Points of a layout, which kernels hold as (x, y, z) with zeros on the unused axes.

Where `n_axes` is the length of a tuple, it is a compile-time constant, and the unused axes cost
nothing.
"""

from typing import Any

import numpy as np

from fastlle.kernels.launch import jitable
from fastlle.kernels.simd import get_pointer
from fastlle.kernels.types import Array
from fastlle.runtime.communicator import Communicator

type Scalar = Any  # float32 or float64, as in the layout
type Point = tuple[Scalar, Scalar, Scalar]
type Axes = tuple[int, ...]

# Numba would promote float32 arithmetic with a Python literal to float64.
ZERO = np.float32(0)
ONE = np.float32(1)


def get_axes(layout: Array) -> Axes:
    """Return the kernel argument that makes the number of axes a compile-time constant."""
    return tuple(range(layout.shape[1]))


@jitable
def load_point(points: Array, index: int, n_axes: int) -> Point:
    point = get_pointer(points, index * n_axes)
    return point[0], point[1] if n_axes > 1 else ZERO, point[2] if n_axes > 2 else ZERO


@jitable
def store_point(points: Array, index: int, n_axes: int, value: Point) -> None:
    point = get_pointer(points, index * n_axes)
    for axis in range(n_axes):
        point[axis] = value[axis]


@jitable
def add_scaled_point(a: Point, factor: Scalar, b: Point) -> Point:
    """Return a + factor * b."""
    return a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2]


@jitable
def subtract_points(a: Point, b: Point) -> Point:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@jitable
def scale_point(factor: Scalar, a: Point) -> Point:
    return factor * a[0], factor * a[1], factor * a[2]


@jitable
def compute_squared_norm(a: Point) -> Scalar:
    return a[0] * a[0] + a[1] * a[1] + a[2] * a[2]


@jitable
def clip_norm(a: Point, max_norm: Scalar) -> Point:
    squared_norm = compute_squared_norm(a)
    if squared_norm <= max_norm * max_norm:
        return a
    return scale_point(max_norm / np.sqrt(squared_norm), a)


def generate_jitter(shape: tuple[int, ...], comm: Communicator) -> Array:
    """Return uniform noise of unit variance that depends only on each sample's global index."""
    generator = np.random.PCG64(0).advance(int(comm.exscan(shape[0])) * shape[1])
    return np.random.Generator(generator).uniform(-(3**0.5), 3**0.5, shape)
