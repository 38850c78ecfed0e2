"""A grid search over n_neighbors, reg and method that shares one neighbor search."""

import time
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, Unpack

import numpy as np

from fastlle.alignment.weights import compute_squared_residuals, solve_weights
from fastlle.analysis.diagnostics import compute_weight_statistics, convert_to_input_units
from fastlle.analysis.findings import FIT_ERRORS
from fastlle.analysis.quality import QualityEvaluator, Scores
from fastlle.data import Dataset, create_dataset_from_options
from fastlle.eigensolvers.solver import CachingEigensolver, Eigensolver
from fastlle.errors import InputError
from fastlle.kernels.types import Array
from fastlle.options import Options, Parameters, expand_options_signature
from fastlle.pipeline.fit import embed_graph
from fastlle.pipeline.model import Model
from fastlle.pipeline.neighborhoods import NeighborResult, check_size, find_neighborhoods
from fastlle.repair.duplicates import find_first_duplicates
from fastlle.runtime import progress
from fastlle.runtime.threads import limit_threads

_DEFAULT_NEIGHBOR_COUNTS = (6, 9, 12, 18)  # for n_components=2; they bracket the default of 12
_DEFAULT_NUMERIC_REGS = (1e-4, 1e-3)  # scikit-learn's default, and a tenth of it
# Other coordinates barely depend on the weights, so the default grid does not vary reg for them.
_EIGENVECTOR_COORDINATES = ("lowest", "spread", "independent")
_SWEPT_PARAMETERS = ("n_neighbors", "reg", "method")
_METHODS_WITHOUT_WEIGHTS = ("ltsa", "hessian")  # reg does not affect their embedding
# The keys of a table row that are printed, and their headers.
_COLUMN_HEADERS = {
    "score": "score",
    "visible_neighbors": "visible",
    "trustworthiness": "trust",
    "continuity": "continuity",
    "weight_error": "weight error",
    "negative_weights": "negative",
    "weight_norm": "norm",
    "seconds": "seconds",
}


def _format_cells(row: dict[str, Any]) -> str:
    return "".join(f"{row[key]:13.3g}" for key in _COLUMN_HEADERS if key in row)


@dataclass(repr=False, kw_only=True)
class SweepResult:
    """The result of `sweep`. It prints as a table.

    Attributes
    ----------
    table : list of dict
        For each setting: its scores, weight statistics, seconds, and "error" if it failed.
    embeddings : list of ndarrays of shape (n_samples, n_components), or None where it failed
    best_index_ : int
    best_params_ : dict
    best_ : LocallyLinearEmbedding
    pca : Scores or None
        The scores of PCA, exactly as `quality` returns them.

    Examples
    --------
    >>> from fastlle.gallery import swiss_roll
    >>> X, _ = swiss_roll(2000)
    >>> sweep(X, n_neighbors=12, reg="auto").best_.n_neighbors_
    12
    """

    table: list[dict[str, Any]]
    embeddings: list[Array | None]
    best_index_: int
    pca: Scores | None
    model: Model

    @cached_property
    def best_(self) -> Any:
        """The fitted estimator with the highest score; its parameters reproduce it."""
        from fastlle.estimator import LocallyLinearEmbedding

        return LocallyLinearEmbedding._holding(self.model)

    @property
    def best_params_(self) -> dict[str, Any]:
        """The swept parameters of `best_`, and every other one that differs from its default."""
        return {
            name: value
            for name, value in vars(self.model.options).items()
            if name in _SWEPT_PARAMETERS or (name != "verbose" and value != getattr(Options, name))
        }

    def __repr__(self) -> str:
        headers = "".join(f"{header:>13}" for header in _COLUMN_HEADERS.values())
        lines = [f"  {'method':9}{'k':>5}{'reg':>8}{'coordinates':>13}{headers}"]
        for index, row in enumerate(self.table):
            marker = "*" if index == self.best_index_ else " "
            setting = f"{row['method']:9}{row['n_neighbors']!s:>5}{row['reg']!s:>8}"
            setting += f"{row['coordinates']:>13}"
            cells = f"  {row['error']}" if row["error"] else _format_cells(row)
            lines.append(f"{marker} {setting}{cells}")
        if self.pca:
            lines.append(f"  {'PCA':35}{_format_cells(asdict(self.pca))}")
        parameters = ", ".join(f"{name}={value!r}" for name, value in self.best_params_.items())
        return "\n".join([*lines, f"best: {parameters}"])

    def plot_embeddings(self, color: Any = None) -> Any:
        """Return a matplotlib figure with the embeddings side by side."""
        from fastlle.analysis.plots import plot_sweep_embeddings

        return plot_sweep_embeddings(self.table, self.embeddings, self.best_index_, color)

    def plot_errors(self) -> Any:
        """Return a matplotlib figure of score, weight error and negative weights against k."""
        from fastlle.analysis.plots import plot_sweep_curves

        return plot_sweep_curves(self.table, self.pca.score if self.pca else None)


def _convert_to_list(values: Any) -> list[Any]:
    """Return a scalar or an iterable as a list of Python scalars, which JSON can hold."""
    if isinstance(values, str) or not np.iterable(values):
        values = [values]
    return [value.item() if isinstance(value, np.generic) else value for value in values]


def _get_default_regs(base: Options) -> list[Any]:
    if base.reg != "auto":
        return list(_DEFAULT_NUMERIC_REGS)
    if base.coordinates in _EIGENVECTOR_COORDINATES:
        return ["auto", *_DEFAULT_NUMERIC_REGS]
    return ["auto"]


def _get_default_coordinates(reg: Any) -> str:
    """With a numeric `reg`, "auto" would mean the lowest eigenvectors, which rarely score best."""
    return "auto" if reg == "auto" else "independent"


def _build_grid(
    n_neighbors: Any, reg: Any, method: Any, coordinates: str | None, base: Options
) -> list[dict[str, Any]]:
    if n_neighbors is None:
        n_neighbors = [k * max(2, base.n_components) // 2 for k in _DEFAULT_NEIGHBOR_COUNTS]
    regs = _get_default_regs(base) if reg is None else _convert_to_list(reg)
    return [
        {
            "method": name,
            "n_neighbors": k,
            "reg": value,
            "coordinates": coordinates or _get_default_coordinates(value),
        }
        for name, k in product(_convert_to_list(method), _convert_to_list(n_neighbors))
        for value in (regs[:1] if name in _METHODS_WITHOUT_WEIGHTS else regs)
    ]


def _search_max_neighbors(
    dataset: Dataset, base: Options, grid: list[dict[str, Any]]
) -> NeighborResult:
    """Search for the largest neighbor count that a valid setting in `grid` needs."""
    n_distinct = int((find_first_duplicates(dataset) == dataset.indices).sum())
    n_samples = min(n_distinct, base.n_landmarks or n_distinct)
    neighbor_counts = []
    for setting in grid:
        with suppress(InputError):  # the table row of an invalid setting reports the error
            neighbor_counts.append(replace(base, **setting).get_neighbor_count(n_samples))
    max_count = max((k for k in neighbor_counts if 0 < k < n_samples), default="auto")
    return find_neighborhoods(dataset, replace(base, n_neighbors=max_count))


def _fit_setting(
    dataset: Dataset, neighbors: NeighborResult, options: Options, solver: Eigensolver | None = None
) -> Model:
    """Fit on `neighbors`, truncated to the neighbor count of `options`."""
    n_distinct = len(neighbors.dataset)
    check_size(len(neighbors.landmark_indices), n_distinct, dataset.n_features, options)
    truncated = neighbors.truncate_neighbors(options.get_neighbor_count(n_distinct))
    return embed_graph(dataset, truncated, options, solver)


def _summarize_model(model: Model) -> dict[str, Any]:
    solved = model.dataset.take(model.solved)
    weights = solve_weights(solved, model.graph, model.ridge)
    statistics = compute_weight_statistics(model.graph, weights)
    weight_error = float(compute_squared_residuals(solved, model.graph, weights).sum())
    return {
        "coordinates": model.report.coordinates,
        "scales": model.scales.tolist(),
        "reconstruction_error": sum(model.report.eigenvalues),
        "weight_error": convert_to_input_units(weight_error, solved),
        "negative_weights": float(statistics["negative_weights"].sum() / len(weights)),
        "weight_norm": float(statistics["weight_norm"].mean()),
        "components": len(model.report.component_sizes),
        "k_used": model.search.k,
        "reg_used": model.ridge.reg,
    }


def _fit_grid(
    dataset: Dataset, neighbors: NeighborResult, base: Options, grid: list[dict[str, Any]]
) -> tuple[list[dict[str, Any]], list[Array | None]]:
    """Return a table row without scores, and an embedding or None, for each setting."""
    solver = CachingEigensolver.from_options(base, base.get_seed())
    table = []
    embeddings: list[Array | None] = []
    for setting in grid:
        start_time = time.perf_counter()
        stage_name = " ".join(map(str, setting.values()))
        try:
            with progress.track_stage(stage_name), progress.suppress_progress():
                model = _fit_setting(dataset, neighbors, replace(base, **setting), solver)
                row = {**setting, **_summarize_model(model), "error": None}
            embeddings.append(model.embedding)
        except FIT_ERRORS as error:
            row = {**setting, "error": str(error)}
            embeddings.append(None)
        table.append(row | {"seconds": time.perf_counter() - start_time})
    return table, embeddings


@expand_options_signature
def sweep(
    X: Any,
    *,
    n_neighbors: Any = None,
    reg: Any = None,
    method: Any = "standard",
    **options: Unpack[Parameters],
) -> SweepResult:
    """Embed X with every combination of three lists, and rank them by the `score` of `quality`.

    Parameters
    ----------
    X : array, sparse matrix or data frame of shape (n_samples, n_features)
    n_neighbors : int or list of int, optional
        By default 6, 9, 12 and 18, scaled up for more than two components.
    reg : float, "auto" or a list of them, optional
        By default "auto"; also 1e-4 and 1e-3 if `coordinates` is "lowest", "spread" or
        "independent".
    method : str or list of str
    **options
        Parameters of `LocallyLinearEmbedding`. Where `reg` is a number, `coordinates` defaults to
        "independent".

    Returns
    -------
    SweepResult
        The table row of a setting that fails has the reason in "error".

    Examples
    --------
    >>> from fastlle.gallery import swiss_roll
    >>> X, _ = swiss_roll(2000)
    >>> len(sweep(X, n_neighbors=[8, 12], reg="auto").table)
    2
    """
    # Only reg_rule="trace" accepts reg="auto".
    base_reg = "auto" if options.get("reg_rule", "trace") == "trace" else _DEFAULT_NUMERIC_REGS[0]
    base = Options(**{"coordinates": _get_default_coordinates(base_reg), **options}, reg=base_reg)
    if base.radius:
        raise InputError(f"radius={base.radius} must be None, because sweep varies n_neighbors.")
    base = replace(base, random_state=base.get_seed())
    grid = _build_grid(n_neighbors, reg, method, options.get("coordinates"), base)
    if not grid:
        raise InputError("n_neighbors, reg and method must each have at least one value.")

    with limit_threads(base.n_jobs), progress.track_fit(base.verbose):
        dataset = create_dataset_from_options(X, base)
        neighbors = _search_max_neighbors(dataset, base, grid)
        table, embeddings = _fit_grid(dataset, neighbors, base, grid)
        if all(row["error"] for row in table):
            raise InputError(f"No setting worked. {table[0]['error']}")
        fitted = {index: Y for index, Y in enumerate(embeddings) if Y is not None}
        all_scores, pca_scores = QualityEvaluator(dataset).compare_with_pca([*fitted.values()])
        ranking = {}
        for index, scores in zip(fitted, all_scores, strict=True):
            table[index] |= asdict(scores)
            # On flat data, several settings can reach a score of exactly 1.
            ranking[index] = (scores.score, scores.trustworthiness)
        best_index = max(ranking, key=ranking.__getitem__)
        # Without the solver's cache, the model is exactly what its parameters give.
        model = _fit_setting(dataset, neighbors, replace(base, **grid[best_index]))

    column_names = list(getattr(X, "columns", []))
    if column_names and all(isinstance(name, str) for name in column_names):
        model.feature_names = column_names
    model.report.emit_warnings()
    model.detach_input()
    return SweepResult(
        table=table, embeddings=embeddings, best_index_=best_index, pca=pca_scores, model=model
    )
