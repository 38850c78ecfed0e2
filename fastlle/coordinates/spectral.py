"""Layouts within the span of M's lowest eigenvectors.

Once noise is as large as the spacing of samples, M acts like a graph Laplacian, whose lowest
eigenvectors are harmonics of the longest direction, or the indicators of clusters. Better
coordinates are still in the span of the lowest few dozen (Sha and Saul 2005).
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from fastlle.coordinates import faithfulness
from fastlle.coordinates.basis import NO_TIES, Basis, build_basis, find_localized_samples, find_ties
from fastlle.coordinates.distortion import MAX_FAITHFUL_DISTORTION, fit_linear_isometry
from fastlle.coordinates.isometric import Candidate, measure_free_layout
from fastlle.coordinates.layout import MISSING_AXIS_SCALE, Component, Layout, compute_length_scale
from fastlle.coordinates.spread import fit_spread_coefficients
from fastlle.coordinates.subsample import Subsample
from fastlle.eigensolvers import multivector
from fastlle.eigensolvers.operators import Eigenpairs
from fastlle.eigensolvers.solver import ITERATIVE_BLOCK_SIZE, Eigenproblem, Eigensolver
from fastlle.kernels.types import Array
from fastlle.options import MAX_PLOT_DIMENSION

_EXTRA_EIGENVECTORS = 11  # among which "lowest" looks for directions that are not localized
_NULL_EIGENVALUE_OF_NORMAL_OPERATOR = 1e-24  # the square of the rounding error in I - W
_SUBSAMPLE_SIZE = 4000  # plenty for a few hundred coefficients
_MIN_SAMPLES_PER_EIGENVECTOR = 4
_SIZES_FOR_DOUBLE_BASIS = range(1500, 10_000)  # enough samples to fit it, and cheap to compute
_BASIS_SIZES = 24, 48, 96, 192  # a strip a times as long as wide has its width in harmonic a
_MAX_PROJECTION_RESIDUAL = 0.01  # of the variance along any direction of an isometric layout
_SCORE_TOLERANCE = 0.01  # the sampling error of `Subsample.compute_score`
_MAX_DELOCALIZATION_ROUNDS = 40  # moving one localized sample can let the next take the axis


class SpectralLayouts:
    """The layouts of one component that need its eigenvectors."""

    def __init__(self, component: Component, solver: Eigensolver) -> None:
        self._component = component
        self._solver = solver

    @cached_property
    def _scaled_problem(self) -> Eigenproblem:
        component = self._component
        operator = component.operator.scale_jacobi(component.comm)
        return self._solver.create_problem(
            operator, component.grounded_index, component.sample_hashes
        )

    @cached_property
    def _subsample(self) -> Subsample:
        return Subsample(self._component.dataset, self._component.sample_hashes, _SUBSAMPLE_SIZE)

    def _order_null_vectors(self, pairs: Eigenpairs) -> None:
        """Rotate eigenvectors whose eigenvalues are all rounding, smoothest first."""
        component = self._component
        operator = component.operator
        limit = _NULL_EIGENVALUE_OF_NORMAL_OPERATOR if operator.is_normal else operator.shift
        count = int((pairs.values < component.comm.allreduce_max(np.array(limit))).sum())
        if count > 1:
            edges = component.graph.truncate_neighbors(4)
            vectors = edges.compute_edge_vectors(pairs.vectors[:, :count], component.comm)
            roughness = component.comm.allreduce_sum(vectors.T @ vectors)
            pairs.vectors[:, :count] @= np.linalg.eigh(roughness)[1]

    def _find_delocalized_basis(self, problem: Eigenproblem) -> tuple[Basis, Array]:
        """Tie localized samples to their neighbours until the d smoothest directions have none."""
        component = self._component
        d = component.n_components
        pairs = problem.solve_eigenpairs(min(d + _EXTRA_EIGENVECTORS, component.n_samples - 1))
        ties = NO_TIES
        for _ in pairs.values:
            basis = build_basis(
                pairs,
                jacobi_scales=problem.operator.jacobi_scales,
                min_size=d,
                comm=component.comm,
                ties=ties,
            )
            vectors = multivector.combine_columns(basis.pairs.vectors, basis.rotation[:, :d])
            new_ties = find_ties(vectors, component.graph, component.comm)
            if not len(new_ties):
                break
            ties = np.vstack([ties, new_ties])
        return basis, vectors

    def compute_lowest(self, skip_localized: bool, is_minor: bool = False) -> Layout:
        """The lowest eigenvectors. A minor component is tested for distortion alone."""
        component = self._component
        d = component.n_components
        seeds = np.arange(len(component.graph))
        problem = self._solver.create_problem(component.operator, component.grounded_index, seeds)
        pairs = problem.solve_eigenpairs(d)
        self._order_null_vectors(pairs)
        vectors = pairs.vectors
        eigenvalues = pairs.values
        main_eigenvectors = list(range(d))
        if skip_localized and len(find_localized_samples(vectors, component.comm)):
            problem = problem if component.operator.is_normal else self._scaled_problem
            basis, vectors = self._find_delocalized_basis(problem)
            pairs = basis.pairs
            eigenvalues = basis.rayleigh_quotients[:d]
            main_eigenvectors = abs(basis.rotation[:, :d]).argmax(axis=0).tolist()

        linear_map, distortion = fit_linear_isometry(vectors, component.graph, component.comm)
        is_faithful = distortion < MAX_FAITHFUL_DISTORTION
        if is_faithful and not is_minor:
            mapped = multivector.combine_columns(vectors, linear_map)
            is_faithful = measure_free_layout(component, mapped)[1]
        return Layout(
            Y=multivector.combine_columns(vectors, np.diag(np.linalg.norm(linear_map, axis=1))),
            coordinates="lowest",
            output_kind="textbook" if len(pairs.values) == d else "combination",
            eigenvalues=eigenvalues,
            distortion=distortion,
            is_faithful=is_faithful,
            solver=pairs.solver,
            solver_steps=pairs.steps,
            solver_error=pairs.error,
            n_eigenvectors=len(pairs.values),
            main_eigenvectors=main_eigenvectors,
        )

    def _compute_basis(self, size: int) -> Basis:
        component = self._component
        d = component.n_components
        size = max(min(size, component.n_samples // _MIN_SAMPLES_PER_EIGENVECTOR), d)
        return build_basis(
            self._scaled_problem.compute_subspace(size),
            jacobi_scales=self._scaled_problem.operator.jacobi_scales,
            min_size=d,
            comm=component.comm,
            subsample=self._subsample.indices,
        )

    def _expand_coefficients(self, basis: Basis, coefficients: Array, coordinates: str) -> Layout:
        """The layout on its principal axes, which is yet to be measured."""
        d = self._component.n_components
        # A line has no second axis, so the smoothest other directions complete the d columns.
        axes, extents, _ = np.linalg.svd(coefficients, full_matrices=False)
        min_extent = MISSING_AXIS_SCALE * extents[0]
        spanning = np.hstack([axes[:, extents > 10 * min_extent], np.eye(len(axes), d)])
        axes = np.linalg.qr(spanning)[0][:, :d]
        return Layout(
            Y=basis.expand_coefficients(axes * np.maximum(extents, min_extent)),
            coordinates=coordinates,
            output_kind="combination",
            eigenvalues=basis.rayleigh_quotients @ axes**2,
            distortion=1.0,
            is_faithful=False,
            solver=basis.pairs.solver,
            solver_steps=basis.pairs.steps,
            solver_error=basis.pairs.error,
            n_eigenvectors=len(basis.pairs.values),
            main_eigenvectors=abs(basis.rotation @ axes).argmax(axis=0).tolist(),
        )

    def _delocalize_samples(self, Y: Array) -> None:
        """Move localized samples to a neighbour: a fit restrains only its subsample."""
        component = self._component
        comm = component.comm
        for _ in range(_MAX_DELOCALIZATION_ROUNDS):
            samples, neighbors = find_ties(Y, component.graph, comm).T
            if not len(samples):
                return
            # Copying alone would only swap two localized samples.
            shrinkage = np.where(np.isin(neighbors, samples), 0.5, 1)[:, None]
            positions = comm.gather_values(Y, neighbors) * shrinkage
            samples, positions = comm.select_local(len(Y), samples, positions)
            Y[samples] = positions
            multivector.center_columns(Y, comm)

    def project_isometric(self, candidate: Candidate) -> Layout:
        """The least-squares fit of an isometric layout, on the smallest basis that holds it."""
        component = self._component
        isometric = candidate.layout
        target = self._subsample.select_rows(isometric.Y)
        for size in _BASIS_SIZES:
            basis = self._compute_basis(max(size, 2 * component.n_components))
            rows = basis.subsample_rows
            if faithfulness.compute_unexplained_variance(rows, target) < _MAX_PROJECTION_RESIDUAL:
                break
        coefficients = np.linalg.lstsq(rows - rows.mean(axis=0), target)[0]
        layout = self._expand_coefficients(basis, coefficients, "independent")
        self._delocalize_samples(layout.Y)
        distortion, is_intact = candidate.atlas.measure_layout(component, layout.Y)
        is_bent = faithfulness.is_bent(component, layout.Y, isometric.Y)
        return replace(
            layout,
            distortion=distortion,
            is_faithful=isometric.is_faithful
            and is_intact
            and distortion <= faithfulness.MAX_CHART_DISTORTION
            and not is_bent,
            intrinsic_dimension=isometric.intrinsic_dimension,
        )

    def compute_spread(self, allow_lowest: bool) -> Layout:
        """With `allow_lowest` and over three columns, the lowest eigenvectors win if they tie."""
        component = self._component
        subsample = self._subsample
        d = component.n_components
        size = ITERATIVE_BLOCK_SIZE * (2 if component.n_samples in _SIZES_FOR_DOUBLE_BASIS else 1)
        basis = self._compute_basis(max(size, 2 * d))
        rows = basis.subsample_rows
        coefficients = fit_spread_coefficients(subsample, rows, d)
        if allow_lowest and d > MAX_PLOT_DIMENSION:
            spread_score = subsample.compute_score(rows @ coefficients)
            if subsample.compute_score(rows[:, :d]) >= spread_score - _SCORE_TOLERANCE:
                return self.compute_lowest(skip_localized=True)
        layout = self._expand_coefficients(basis, coefficients, "spread")
        self._delocalize_samples(layout.Y)
        layout.Y[:] *= compute_length_scale(component, layout.Y)
        distortion, is_faithful = measure_free_layout(component, layout.Y)
        return replace(layout, distortion=distortion, is_faithful=is_faithful)
