"""Per-sample diagnostics of the neighborhoods and their weights."""

from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np

from fastlle.alignment.methods import choose_ridge
from fastlle.alignment.spectrum import compute_local_spectra
from fastlle.alignment.weights import compute_squared_residuals, solve_weights
from fastlle.analysis.findings import Measurements, TrialRunner, build_findings, detect_trajectory
from fastlle.analysis.geometry import (
    compute_local_geometry,
    estimate_intrinsic_dimension,
    find_gap_dimensions,
    get_edge_endpoints,
)
from fastlle.data import Dataset, create_dataset_from_options
from fastlle.graph.components import find_classes
from fastlle.graph.neighbor_graph import NeighborGraph, concatenate_ranges, invert_indices
from fastlle.kernels.types import Array
from fastlle.options import Options, Parameters, expand_options_signature
from fastlle.pipeline.fit import embed_graph
from fastlle.pipeline.neighborhoods import find_neighborhoods
from fastlle.runtime.threads import limit_threads

# Bounds the width of the per-sample spectra, since a radius can give a few samples a huge degree.
_MAX_EIGENVALUES = 128
_SUMMARY_FIELDS = (
    "reconstruction_error",
    "relative_error",
    "condition_number",
    "negative_weights",
    "min_weight",
    "max_weight",
    "weight_norm",
)


@dataclass(frozen=True, repr=False, kw_only=True)
class Diagnostics:
    """The result of `diagnose`. The arrays describe the graph before any repair.

    Attributes
    ----------
    reconstruction_error, relative_error, condition_number : ndarrays of shape (n_samples,)
    negative_weights, min_weight, max_weight, weight_norm : ndarrays of shape (n_samples,)
    gram_eigenvalues, local_pca : ndarrays of shape (n_samples, up to n_neighbors)
    local_dimension : ndarray of shape (n_samples,)
    short_circuits : ndarray of shape (n_edges, 2)
    intrinsic_dimension, n_neighbors : int
    reg : float
    findings : list of str

    Examples
    --------
    >>> from fastlle.gallery import swiss_roll
    >>> X, _ = swiss_roll(2000)
    >>> diagnose(X).findings
    []
    """

    reconstruction_error: Array  # |x_i - Σ_j w_ij x_j|²
    relative_error: Array  # reconstruction_error over the mean squared neighbor distance
    gram_eigenvalues: Array  # descending; NaN beyond the sample's degree
    condition_number: Array  # of the Gram matrix without its ridge; infinite if singular
    negative_weights: Array  # the count
    min_weight: Array
    max_weight: Array
    weight_norm: Array
    local_pca: Array  # the neighborhood's explained variance ratios
    local_dimension: Array  # the position of the widest gap in local_pca
    short_circuits: Array  # the endpoints of edges that appear to leave the manifold
    intrinsic_dimension: int
    n_neighbors: int
    reg: float
    findings: list[str]  # defects, followed by settings that help

    def summary(self) -> str:
        """Return quantiles of the per-sample fields, and the findings, as text."""
        lines = [
            f"{len(self.weight_norm):,} samples, n_neighbors={self.n_neighbors}, "
            f"reg={self.reg:.3g}, intrinsic dimension about {self.intrinsic_dimension}",
            f"{'':22}{'1%':>11}{'median':>11}{'99%':>11}",
        ]
        for name in _SUMMARY_FIELDS:
            quantiles = np.quantile(getattr(self, name), [0.01, 0.5, 0.99], method="nearest")
            lines.append(f"{name:22}" + "".join(f"{value:11.3g}" for value in quantiles))
        lines += [f"- {finding}" for finding in self.findings or ["Nothing looks wrong."]]
        return "\n".join(lines)

    __repr__ = summary

    def plot(self) -> Any:
        """Return a matplotlib figure with histograms of the per-sample fields."""
        from fastlle.analysis.plots import plot_diagnostics

        return plot_diagnostics(self)


def compute_weight_statistics(graph: NeighborGraph, weights: Array) -> dict[str, Array]:
    """Return each sample's count of negative weights, minimum, maximum and Euclidean norm."""
    starts = graph.indptr[:-1]
    return {
        "negative_weights": np.add.reduceat(weights < 0, starts, dtype=np.int32),
        "min_weight": np.minimum.reduceat(weights, starts),
        "max_weight": np.maximum.reduceat(weights, starts),
        "weight_norm": np.sqrt(np.add.reduceat(weights * weights, starts)),
    }


def convert_to_input_units(squared_lengths: Any, dataset: Dataset) -> Any:
    """Divide twice, because the square of `scale_factor` can overflow."""
    return squared_lengths / dataset.scale_factor / dataset.scale_factor


def _pad_edge_values(graph: NeighborGraph, edge_values: Array, n_columns: int) -> Array:
    """Return each sample's first `n_columns` edge values as a matrix row, padded with NaN."""
    if graph.degrees.min() == graph.max_degree == n_columns:
        return edge_values.reshape(-1, n_columns)
    matrix = np.full((len(graph), n_columns), np.nan)
    counts = np.minimum(graph.degrees, n_columns)
    edge_indices = concatenate_ranges(graph.indptr[:-1], counts)
    matrix[np.arange(n_columns) < counts[:, None]] = edge_values[edge_indices]
    return matrix


def _compute_weight_fields(
    dataset: Dataset, graph: NeighborGraph, options: Options
) -> tuple[dict[str, Array], float]:
    """Return the fields of `Diagnostics` that describe G and the weights, and the resolved reg."""
    spectra = compute_local_spectra(dataset, graph, int(options.n_components))
    ridge = choose_ridge(dataset, graph, options, spectra)
    weights = solve_weights(dataset, graph, ridge)
    residuals = compute_squared_residuals(dataset, graph, weights)
    eigenvalues = _pad_edge_values(graph, spectra.values, min(graph.max_degree, _MAX_EIGENVALUES))
    traces = np.add.reduceat(spectra.values, graph.indptr[:-1])
    with np.errstate(all="ignore"):
        sample_fields = {
            "reconstruction_error": convert_to_input_units(residuals, dataset),
            "relative_error": residuals * graph.degrees / traces,
            "gram_eigenvalues": convert_to_input_units(eigenvalues, dataset),
            "condition_number": eigenvalues[:, 0] / spectra.values[graph.indptr[1:] - 1],
            **compute_weight_statistics(graph, weights),
        }
    return sample_fields, ridge.reg


@expand_options_signature
def diagnose(X: Any, *, neighbors: Any = None, **options: Unpack[Parameters]) -> Diagnostics:
    """Examine the neighborhoods of X, fit it, and report defects and settings that help.

    Each candidate setting costs one trial fit, and is recommended only if its score confirms it.

    Parameters
    ----------
    X : array, sparse matrix or data frame of shape (n_samples, n_features)
    neighbors : array of shape (n_samples, k), or sparse matrix, optional
        A graph that replaces the search, as for `LocallyLinearEmbedding.fit`.
    **options
        Parameters of `LocallyLinearEmbedding`.

    Returns
    -------
    Diagnostics
        Print it, or call its `plot`.

    Examples
    --------
    >>> from fastlle.gallery import swiss_roll
    >>> X, _ = swiss_roll(2000)
    >>> diagnose(X).intrinsic_dimension
    2
    """
    user_options = Options(**options)
    fit_options = replace(
        user_options, n_landmarks=None, repair=True, random_state=user_options.get_seed()
    )
    with limit_threads(fit_options.n_jobs):
        dataset = create_dataset_from_options(X, fit_options)
        search_options = replace(fit_options, repair=user_options.repair)
        neighbor_result = find_neighborhoods(dataset, search_options, neighbors)
        distinct = neighbor_result.dataset
        graph = neighbor_result.graph
        if fit_options.symmetric:
            graph = graph.symmetrize_edges()

        sample_fields, reg = _compute_weight_fields(distinct, graph, fit_options)
        n_axes = min(graph.max_degree, _MAX_EIGENVALUES, distinct.n_features)
        geometry = compute_local_geometry(distinct, graph, int(fit_options.n_components), n_axes)
        sample_fields["local_pca"] = geometry.variance_ratios
        sample_fields["local_dimension"], _ = find_gap_dimensions(geometry.variance_ratios)
        short_circuits = np.flatnonzero(geometry.is_short_circuit)
        dimension = estimate_intrinsic_dimension(geometry.variance_ratios, graph)
        dimension = min(dimension, distinct.n_features)
        measurements = Measurements(
            classes=find_classes(graph, distinct.comm),
            intrinsic_dimension=dimension,
            n_short_circuits=len(short_circuits),
            variance_ratios=geometry.variance_ratios,
            weight_norms=sample_fields["weight_norm"],
        )

        # Only a fit can distinguish noise from further dimensions.
        model = embed_graph(dataset, neighbor_result, fit_options)
        trials = TrialRunner(model, fit_options, neighbors)
        findings = build_findings(measurements, model, trials)
        # On a correctly embedded curve, the sample order is the geometry.
        if not (dimension == 1 and model.report.faithful):
            findings += detect_trajectory(dataset, distinct.indices, graph, trials)

    graph_indices = invert_indices(distinct.indices, len(dataset))[neighbor_result.duplicate_of]
    return Diagnostics(
        **{name: values.take(graph_indices, axis=0) for name, values in sample_fields.items()},
        short_circuits=distinct.indices[np.column_stack(get_edge_endpoints(graph, short_circuits))],
        intrinsic_dimension=dimension,
        n_neighbors=neighbor_result.search.k,
        reg=reg,
        findings=findings,
    )
