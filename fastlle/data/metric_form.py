"""The metrics that kernels compute themselves, with SciPy's definitions."""

from typing import Any, NamedTuple

import numpy as np

from fastlle.errors import InputError
from fastlle.kernels.launch import jitable
from fastlle.kernels.types import Pointer

(
    EXTERNAL,  # SciPy, scikit-learn or the user's function computes it
    MINKOWSKI,
    CHEBYSHEV,
    HAVERSINE,
    CANBERRA,
    HAMMING,
    BRAY_CURTIS,
    CORRELATION,
    BOOLEAN_RATIO,
    YULE,
    RUSSELL_RAO,
) = range(11)

MINKOWSKI_METRICS = ("minkowski", "p", "manhattan", "cityblock", "l1", "chebyshev", "infinity")
# These read every nonzero value as True.
BOOLEAN_METRICS = (
    "jaccard",
    "dice",
    "sokalsneath",
    "rogerstanimoto",
    "sokalmichener",
    "yule",
    "russellrao",
)


class MetricForm(NamedTuple):
    """A metric as kernels take it.

    Most kinds sum `compute_term` over the features to a difference T, and their distance is
    T / (difference_weight * T + overlap_weight * overlap + constant). For Boolean samples, the
    overlap is the number of features that are True in both.
    """

    kind: int
    n_features: int = 0
    p: float = 1.0
    difference_weight: float = 0.0
    overlap_weight: float = 0.0
    constant: float = 1.0
    max_overlap: float = 0.0  # RUSSELL_RAO only: the most True features in a training sample


def get_library_metric(metric: Any) -> Any:
    """Return the name that SciPy and all of scikit-learn's searches have for `metric`."""
    return "rogerstanimoto" if metric == "sokalmichener" else metric


def choose_metric_form(metric: Any, metric_params: dict[str, Any], n_features: int) -> MetricForm:
    if metric in ("minkowski", "p") and set(metric_params) == {"p"}:
        p = metric_params["p"]
        if not (isinstance(p, int | float | np.number) and p > 0):
            raise InputError(f"metric_params['p'] is {p!r}, but must be a positive number.")
        return MetricForm(CHEBYSHEV) if p == np.inf else MetricForm(MINKOWSKI, p=float(p))
    if metric == "haversine" and n_features != 2:
        raise InputError(
            "metric='haversine' needs 2 features, latitude and longitude in radians, but X has "
            f"{n_features}."
        )
    match None if metric_params else metric:
        case "manhattan" | "cityblock" | "l1":
            return MetricForm(MINKOWSKI)
        case "chebyshev" | "infinity":
            return MetricForm(CHEBYSHEV)
        case "haversine":
            return MetricForm(HAVERSINE)
        case "canberra":
            return MetricForm(CANBERRA)
        case "hamming":
            return MetricForm(HAMMING, constant=float(n_features))
        case "braycurtis":  # the ratio holds for values of one sign, and is else a lower bound
            return MetricForm(BRAY_CURTIS, difference_weight=1.0, overlap_weight=2.0, constant=0.0)
        case "jaccard" | "dice" | "sokalsneath":
            weight = {"jaccard": 1.0, "dice": 2.0, "sokalsneath": 0.5}[metric]
            return MetricForm(
                BOOLEAN_RATIO, difference_weight=1.0, overlap_weight=weight, constant=0.0
            )
        case "rogerstanimoto" | "sokalmichener":
            return MetricForm(BOOLEAN_RATIO, difference_weight=0.5, constant=n_features / 2)
        case "correlation":
            return MetricForm(CORRELATION, n_features)
        case "yule":
            return MetricForm(YULE, n_features)
        case "russellrao":
            return MetricForm(RUSSELL_RAO, n_features)
    return MetricForm(EXTERNAL)


@jitable
def compute_term(kind: int, p: float, x: float, y: float) -> float:
    """Return one feature's term in the difference T. It is 0 for two zeros."""
    difference = abs(x - y)
    if kind == HAMMING:
        return 1.0 if difference > 0 else 0.0
    if kind == CANBERRA:
        return difference / (abs(x) + abs(y)) if difference > 0 else 0.0
    return difference if p == 1 else difference**p


@jitable
def compute_denominator(form: MetricForm, difference: float, overlap: float) -> float:
    return form.difference_weight * difference + form.overlap_weight * overlap + form.constant


@jitable
def count_yule_pairs(
    form: MetricForm, x_count: float, y_count: float, overlap: float
) -> tuple[float, float]:
    """Return the numbers of discordant and of concordant pairs of features."""
    n_absent = form.n_features - x_count - y_count + overlap
    return (x_count - overlap) * (y_count - overlap), overlap * n_absent


@jitable
def _compute_squared_boolean(form: MetricForm, x: Pointer, y: Pointer, n: int) -> float:
    x_count = 0.0
    y_count = 0.0
    overlap = 0.0
    for feature in range(n):
        x_count += x[feature]
        y_count += y[feature]
        overlap += x[feature] * y[feature]
    difference = x_count + y_count - 2 * overlap
    if difference == 0:
        return 0.0
    if form.kind == YULE:  # a product of two differences, and so a squared length already
        discordant, concordant = count_yule_pairs(form, x_count, y_count, overlap)
        return 2 * discordant / (discordant + concordant) if discordant else 0.0
    if form.kind == RUSSELL_RAO:
        return ((form.max_overlap - overlap) / form.n_features) ** 2
    return (difference / compute_denominator(form, difference, overlap)) ** 2


@jitable
def compute_squared_metric(form: MetricForm, x: Pointer, y: Pointer, n: int) -> float:
    """Return the squared length between two samples, from `n` features; the others are zero.

    `Dataset.to_input_distances` converts it to the metric's own value.
    """
    total = 0.0
    if form.kind >= BOOLEAN_RATIO:
        return _compute_squared_boolean(form, x, y, n)
    if form.kind == HAVERSINE:
        latitude_term = np.sin((x[0] - y[0]) / 2) ** 2
        longitude_term = np.cos(x[0]) * np.cos(y[0]) * np.sin((x[1] - y[1]) / 2) ** 2
        return 4 * np.arcsin(min(np.sqrt(latitude_term + longitude_term), 1.0)) ** 2
    if form.kind == CHEBYSHEV:
        for feature in range(n):
            total = max(total, abs(x[feature] - y[feature]))
        return total * total
    if form.kind == CORRELATION:  # each sample was divided by the norm of its centred copy
        signed_total = 0.0
        for feature in range(n):
            total += (x[feature] - y[feature]) ** 2
            signed_total += x[feature] - y[feature]
        return max(total - signed_total**2 / form.n_features, 0.0)
    if form.kind == BRAY_CURTIS:
        denominator = 0.0
        for feature in range(n):
            total += abs(x[feature] - y[feature])
            denominator += abs(x[feature] + y[feature])
        return (total / denominator) ** 2 if total else 0.0
    # A loop for each kind, because a branch inside it would prevent SIMD.
    if form.kind == HAMMING:
        for feature in range(n):
            total += compute_term(HAMMING, 1.0, x[feature], y[feature])
    elif form.kind == CANBERRA:
        for feature in range(n):
            total += compute_term(CANBERRA, 1.0, x[feature], y[feature])
    elif form.p == 1:
        for feature in range(n):
            total += abs(x[feature] - y[feature])
    else:
        for feature in range(n):
            total += abs(x[feature] - y[feature]) ** form.p
        return total ** (2 / form.p)
    return (total / form.constant) ** 2
