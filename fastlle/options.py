"""The parameters of a fit, and their rules. Light enough for the command's help to import."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from math import inf
from numbers import Integral, Real
from typing import Any, TypedDict

from fastlle.alignment.registry import METHODS
from fastlle.errors import InputError
from fastlle.neighbors.registry import ALGORITHMS

MAX_PLOT_DIMENSION = 3  # with more columns, the output is features for a model, not a plot
_MAX_HESSIAN_TOL = 0.1  # more discards every quadratic term of a typical neighbourhood
_TYPE_DESCRIPTIONS = {
    int: "an integer",
    float: "a finite number",
    str: "a name or a function",
    dict: "a dict",
}
_AUTO_NEIGHBORS = 12  # keeps a sampled surface connected, and seldom spans two folds
_AUTO_NEIGHBORS_WITH_RADIUS = 5  # only a floor, for samples with few neighbours in the radius


def _define_option(
    default: Any, help_text: str, *choices: Any, kind: Any = None, minimum: float = 0
) -> Any:
    """A parameter that is one of `choices`, or a value of type `kind`, from `minimum` up."""
    metadata = {"help": help_text, "words": choices, "kind": kind, "least": minimum}
    return field(default=default, metadata=metadata)


@dataclass(frozen=True, kw_only=True)
class Options:
    n_neighbors: Any = _define_option("auto", "neighbours per sample", "auto", kind=int, minimum=1)
    n_components: int = _define_option(2, "output columns", kind=int, minimum=1)
    reg: Any = _define_option("auto", "regularisation of the weights", "auto", kind=float)
    method: str = _define_option("standard", "the variant of LLE", *METHODS)
    eigen_solver: str = _define_option(
        "auto", "how eigenvectors are found", "auto", "dense", "shift-invert", "arpack", "lobpcg"
    )
    neighbors_algorithm: str = _define_option("auto", "how neighbours are found", *ALGORITHMS)
    tol: float = _define_option(1e-4, "the eigenvectors' allowed error", kind=float)
    max_iter: int = _define_option(100, "maximum restarts of the eigensolver", kind=int, minimum=1)
    hessian_tol: float = _define_option(1e-4, "when a quadratic counts as dependent", kind=float)
    modified_tol: float = _define_option(
        1e-12, "when modified LLE's reflection vanishes", kind=float
    )
    random_state: Any = _define_option(None, "the seed", None, kind=int)
    n_jobs: int | None = _define_option(
        None, "threads; by default all allowed", None, kind=int, minimum=-inf
    )
    metric: Any = _define_option(
        "euclidean", "euclidean, cosine, precomputed, or scikit-learn's", kind=str
    )
    metric_params: Any = _define_option(None, "the metric's parameters, as in p=3", None, kind=dict)
    min_separation: int = _define_option(
        0, "samples whose indices differ by at most this are not neighbours", kind=int
    )
    radius: float | None = _define_option(None, "take all neighbours this close", None, kind=float)
    symmetric: bool = _define_option(False, "make every neighbour relation mutual", False, True)
    reg_rule: str = _define_option(
        "trace", "how reg becomes a ridge", "trace", "mean", "fixed", "condition", "tangent"
    )
    coordinates: str = _define_option(
        "auto",
        "how the output columns are made",
        *("auto", "lowest", "isometric", "refined", "principal", "spread", "independent"),
    )
    output_scale: str = _define_option(
        "unit_norm", "the unit of the output columns", "unit_norm", "unit_variance", "input"
    )
    target_weight: float = _define_option(0.0, "how much labels count, from 0 to 1", kind=float)
    target_metric: str = _define_option(
        "categorical", "labels are classes, or numbers", "categorical", "euclidean"
    )
    repair: bool = _define_option(True, "repair graphs that would collapse", True, False)
    n_landmarks: int | None = _define_option(
        None, "solve this many samples, and interpolate the rest", None, kind=int, minimum=3
    )
    verbose: bool = _define_option(False, "show progress and stage times", False, True, kind=int)

    def __post_init__(self) -> None:
        for option in fields(self):
            value = getattr(self, option.name)
            is_generator = option.name == "random_state" and hasattr(value, "bytes")
            if not is_generator:
                rule = option.metadata
                _check_value(option.name, value, rule["words"], rule["kind"], rule["least"])
        self._check_combinations()

    def _check_combinations(self) -> None:
        if self.n_jobs == 0:
            raise InputError("n_jobs=0 leaves no thread. Use a positive count, or None for all.")
        if self.method == "hessian" and self.hessian_tol > _MAX_HESSIAN_TOL:
            raise InputError(
                f"hessian_tol={self.hessian_tol:g} would discard the quadratics that the method "
                f"rests on. Use at most {_MAX_HESSIAN_TOL}."
            )
        if self.coordinates == "refined" and self.n_components > MAX_PLOT_DIMENSION:
            raise InputError(
                f"coordinates='refined' needs n_components of at most {MAX_PLOT_DIMENSION}, got "
                f"n_components={self.n_components}. Use coordinates='auto'."
            )
        if self.target_weight > 1:
            raise InputError(f"target_weight={self.target_weight} is out of range [0, 1].")
        if self.radius == 0:
            raise InputError("radius=0 holds no neighbour. Use a positive radius, or None.")
        if self.reg == "auto" and self.reg_rule != "trace":
            raise InputError(f"reg_rule={self.reg_rule!r} needs a number for reg, got reg='auto'.")
        if self.reg_rule == "condition" and self.reg >= 1:
            raise InputError(
                f"reg={self.reg} must be below 1 for reg_rule='condition', which aims at a "
                "condition number of 1 / reg. Try reg=1e-3."
            )
        if self.n_neighbors != "auto" and self.n_neighbors < self.min_neighbors:
            raise InputError(
                f"n_neighbors={self.n_neighbors} is too few for method={self.method!r} with "
                f"n_components={self.n_components}: it must be at least {self.min_neighbors}. "
                "Raise n_neighbors, or use n_neighbors='auto'."
            )

    @property
    def min_neighbors(self) -> int:
        """The fewest neighbours with which the method is defined."""
        return METHODS[self.method].min_neighbors(int(self.n_components))

    def resolve_coordinates(self) -> Options:
        """With a numeric `reg`, "auto" stands for scikit-learn's answer; else the data decides."""
        is_lowest = self.coordinates == "auto" and self.reg != "auto"
        return replace(self, coordinates="lowest") if is_lowest else self

    @property
    def may_refine(self) -> bool:
        """Whether the layout is refined, unless the data turns out to be flat."""
        is_auto = self.resolve_coordinates().coordinates == "auto" and not self.min_separation
        return self.coordinates == "refined" or (
            is_auto and self.n_components <= MAX_PLOT_DIMENSION
        )

    def get_neighbor_count(self, n_samples: int) -> int:
        """The neighbour count for so many distinct samples; with a radius, the minimum."""
        if self.n_neighbors != "auto":
            return int(self.n_neighbors)
        default = _AUTO_NEIGHBORS_WITH_RADIUS if self.radius else _AUTO_NEIGHBORS
        needed = max(2 * self.n_components, self.min_neighbors + self.n_components)
        return int(min(n_samples - 1, max(default, needed)))

    def get_seed(self) -> int:
        """None is seed 0: results repeat, and NumPy's global generator is never drawn from."""
        if hasattr(self.random_state, "bytes"):
            return int.from_bytes(self.random_state.bytes(4), "little")
        return int(self.random_state or 0) % 2**32


def _check_value(name: str, value: Any, choices: Sequence[Any], kind: Any, minimum: float) -> None:
    if not getattr(value, "shape", ()) and value in choices:
        return
    if kind is str and (isinstance(value, str) or callable(value)):
        return
    if kind is dict and isinstance(value, dict):
        return
    number_type = {int: Integral, float: Real}.get(kind)
    is_number = number_type and isinstance(value, number_type) and value is not True
    if is_number and minimum <= float(value) < inf:
        return
    allowed = [repr(choice) for choice in choices]
    if kind:
        bound = f" of at least {minimum:g}" if number_type and minimum > -inf else ""
        allowed.append(_TYPE_DESCRIPTIONS[kind] + bound)
    raise InputError(f"{name}={value!r} is not valid: it must be {' or '.join(allowed)}.")


class Parameters(TypedDict, total=False):
    """The fields of `Options`, for editors to show behind `**options`."""

    n_neighbors: Any
    n_components: int
    reg: Any
    method: Any
    eigen_solver: str
    neighbors_algorithm: str
    tol: float
    max_iter: int
    hessian_tol: float
    modified_tol: float
    random_state: Any
    n_jobs: int | None
    metric: Any
    metric_params: dict[str, Any] | None
    min_separation: int
    radius: float | None
    symmetric: bool
    reg_rule: str
    coordinates: str
    output_scale: str
    target_weight: float
    target_metric: str
    repair: bool
    n_landmarks: int | None
    verbose: bool


def expand_options_signature[Function: Callable[..., Any]](function: Function) -> Function:
    """Have `help` and notebooks list the parameters that the function's `**options` stands for."""
    signature = inspect.signature(function)
    parameters = [each for each in signature.parameters.values() if each.kind != each.VAR_KEYWORD]
    parameters += [
        inspect.Parameter(option.name, inspect.Parameter.KEYWORD_ONLY, default=option.default)
        for option in fields(Options)
        if option.name not in signature.parameters
    ]
    function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return function
