"""Writing a fit's report from the results of its stages."""

import numpy as np

from fastlle.alignment.weights import Ridge
from fastlle.coordinates.basis import find_localized_samples
from fastlle.coordinates.distortion import has_dependent_axes
from fastlle.coordinates.layout import Layout
from fastlle.kernels.types import Array
from fastlle.options import MAX_PLOT_DIMENSION, Options
from fastlle.pipeline.neighborhoods import NeighborResult
from fastlle.report import Report

_MAX_UNFAITHFUL_FRACTION = 0.005  # of the samples: components that are a dot in a plot


def _list_warnings(
    layouts: list[Layout], component_count: int, neighbors: NeighborResult, options: Options
) -> list[str]:
    warnings = []
    if component_count > 1 and not options.target_weight:  # labels separate them on purpose
        warnings.append(
            f"The data falls into {component_count:,} separate components. No neighbours connect "
            "them, so the distances between them mean little. More neighbours may join them."
        )
    largest = layouts[0]
    comm = neighbors.dataset.comm
    if options.repair and largest.n_eigenvectors and len(find_localized_samples(largest.Y, comm)):
        warnings.append("A few samples hold most of an axis, so it may show little.")
    return warnings


def _list_notes(layouts: list[Layout], is_faithful: bool, options: Options) -> list[str]:
    """What to know of the coordinates. tests/pipeline checks that following advice helps."""
    d = options.n_components
    if is_faithful:
        dimension = max(layout.intrinsic_dimension or d for layout in layouts)
        if dimension == d:
            return []
        return [
            f"The data has {dimension} dimension(s), so later axes are functions of the first: "
            f"try n_components={dimension}."
        ]
    note = f"This {d}-dimensional layout is not faithful: it tears, folds or stretches the data."
    if options.coordinates == "lowest" and d <= MAX_PLOT_DIMENSION and not options.min_separation:
        return [f"{note} To keep more neighbours, try the defaults for reg and coordinates."]
    return [f"{note} Trust only its short distances."]


def build_report(
    *,
    n_samples: int,
    neighbors: NeighborResult,
    component_sizes: Array,
    repair_counts: dict[str, int],
    ridge: Ridge,
    layouts: list[Layout],
    options: Options,
) -> Report:
    """`layouts` has one entry for each component, or one for all of them."""
    comm = neighbors.dataset.comm
    largest = layouts[0]
    sizes = component_sizes if len(layouts) > 1 else component_sizes.sum(keepdims=True)
    is_unfaithful = np.array([not layout.is_faithful for layout in layouts])
    is_faithful = bool(sizes[is_unfaithful].sum() <= _MAX_UNFAITHFUL_FRACTION * sizes.sum())
    # Minor components always keep their lowest eigenvectors.
    kinds = {layout.coordinates for layout in layouts} - {"lowest"}
    return Report(
        n_rows=n_samples,
        n_solved=int(sizes.sum()),
        method=options.method,
        n_neighbors=neighbors.search.k,
        reg=ridge.reg,
        reg_rule=ridge.rule,
        search=neighbors.algorithm,
        recall=neighbors.recall,
        component_sizes=component_sizes.tolist(),
        solver=largest.solver,
        solver_steps=largest.solver_steps,
        solver_error=max(layout.solver_error for layout in layouts),
        eigenvalues=largest.eigenvalues.tolist(),
        kept_eigenvectors=largest.main_eigenvectors,
        coordinates=largest.coordinates if kinds <= {largest.coordinates} else "independent",
        output_kind=largest.output_kind,
        n_eigenvectors=largest.n_eigenvectors,
        distortion=largest.distortion,
        faithful=is_faithful,
        dependent_axes=has_dependent_axes(largest.Y, comm),
        duplicates=comm.count_global(len(neighbors.landmark_indices) - len(neighbors.dataset)),
        warnings=_list_warnings(layouts, len(component_sizes), neighbors, options),
        notes=_list_notes(layouts, is_faithful, options),
        **repair_counts,  # type: ignore[arg-type]
    )
