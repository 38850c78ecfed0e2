"""What the coordinates stage takes and returns."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from fastlle.coordinates.distortion import gather_measured_edges
from fastlle.coordinates.smoothing import AlignmentCost
from fastlle.coordinates.subsample import Subsample
from fastlle.data import Dataset
from fastlle.eigensolvers import multivector
from fastlle.eigensolvers.operators import Operator, create_operator
from fastlle.graph.neighbor_graph import NeighborGraph
from fastlle.kernels.csr import CSRArrays
from fastlle.kernels.types import Array
from fastlle.repair.outliers import compute_squared_k_distances
from fastlle.runtime.communicator import Communicator

# Samples that test a layout for folds: they tell a fraction of false neighbours to within 2%.
_VALIDATION_SUBSAMPLE_SIZE = 1000
MISSING_AXIS_SCALE = 1e-6  # of the longest axis: the size of a column that the data does not fill


@dataclass(kw_only=True)
class Component:
    """Samples to lay out together, with their graph and their block of M."""

    dataset: Dataset
    n_samples: int  # on all ranks
    graph: NeighborGraph
    matrix: CSRArrays  # from `compute_local_alignment`
    method: str
    is_closed: Array  # whether each sample is in the graph's closed class, which all others reach
    n_components: int  # output columns
    initial_layout: Array | None = None  # where a refinement starts, if not from its own choice

    @property
    def comm(self) -> Communicator:
        return self.dataset.comm

    @cached_property
    def operator(self) -> Operator:
        return create_operator(self.matrix, self.method)

    @cached_property
    def grounded_index(self) -> int:
        """The global index of a sample in the closed class."""
        closed = np.flatnonzero(self.is_closed) + self.comm.exscan(len(self.graph))
        middle = self.comm.count_global(len(closed)) // 2
        return int(self.comm.gather_values(closed, np.array([middle]))[0])

    @cached_property
    def alignment_cost(self) -> AlignmentCost:
        return AlignmentCost(self.matrix, self.method, self.comm)

    @cached_property
    def squared_k_distances(self) -> Array:
        return compute_squared_k_distances(self.graph)

    def smooth_layout(self, Y: Array) -> None:
        self.alignment_cost.smooth_layout(Y, self.squared_k_distances)

    @cached_property
    def sample_hashes(self) -> Array:
        return self.dataset.compute_sample_hashes()

    @cached_property
    def validation_subsample(self) -> Subsample:
        return Subsample(self.dataset, self.sample_hashes, _VALIDATION_SUBSAMPLE_SIZE)


@dataclass(frozen=True, kw_only=True)
class Layout:
    """Coordinates for a `Component`, and the report's account of them."""

    Y: Array  # centred, in the dataset's units
    coordinates: str  # the value of the parameter that gives this layout
    output_kind: str  # see `Report`
    eigenvalues: Array  # M's Rayleigh quotients on the columns
    distortion: float
    is_faithful: bool
    intrinsic_dimension: int | None = None  # of the atlas, if one is faithful
    refinement_unit: float | None = None  # the length in Y of one unit of `fastlle.refinement`
    solver: str = "none"
    solver_steps: int = 0
    solver_error: float = 0.0
    n_eigenvectors: int = 0
    main_eigenvectors: list[int] = field(default_factory=list)


def rotate_to_principal_axes(Y: Array, comm: Communicator) -> Array:
    """Centre Y in place, and return it on its principal axes, longest first."""
    multivector.center_columns(Y, comm)
    axes = np.linalg.eigh(comm.allreduce_sum(multivector.compute_inner_products(Y, Y)))[1]
    return multivector.combine_columns(Y, axes[:, ::-1])


def complete_columns(Y: Array, n_columns: int, comm: Communicator) -> Array:
    """Return Y on its principal axes, with tiny harmonics of those in place of missing ones.

    A line has no second axis, but the output must have `n_columns` independent columns.
    """
    Y = rotate_to_principal_axes(Y, comm)
    norms = np.sqrt(comm.allreduce_sum(multivector.compute_inner_products(Y, Y)).diagonal())
    rank = int(np.count_nonzero(norms > MISSING_AXIS_SCALE * norms[0]))
    if rank == n_columns:
        return Y
    Y = Y[:, :rank]
    lows = -comm.allreduce_max(-Y.min(axis=0, initial=np.inf))
    extents = comm.allreduce_max(Y.max(axis=0, initial=-np.inf)) - lows
    orders, axes = np.divmod(np.arange(n_columns - rank), rank)
    harmonics = np.cos(np.pi * (orders + 2) * ((Y - lows) / extents)[:, axes], order="C")
    amplitude = MISSING_AXIS_SCALE * norms[0] / np.sqrt(comm.count_global(len(Y)))
    multivector.center_columns(harmonics, comm)
    return np.hstack([Y, amplitude * harmonics])


def compute_length_scale(component: Component, Y: Array) -> float:
    """The factor that makes Y's edges about as long as in the input, for a layout with no unit."""
    edges, vectors = gather_measured_edges(
        Y, component.graph, component.comm, component.sample_hashes
    )
    return float(np.sqrt(edges.squared_distances).sum() / np.linalg.norm(vectors, axis=1).sum())
