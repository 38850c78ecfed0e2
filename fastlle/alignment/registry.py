"""The variants of LLE. The command's help imports this, so it imports neither NumPy nor Numba."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Method:
    """Everything that the rest of the package knows about one value of `method`."""

    # "module:function", imported on first use. It is called with (dataset, graph, options), and
    # returns the matrix as `CSRArrays`, and the `Ridge` from `choose_ridge`.
    builder: str
    min_neighbors: Callable[[int], int]  # as a function of n_components
    returns_weights: bool = False  # the matrix is W, with M = (I - W)'(I - W), and not M itself
    uses_weights: bool = False  # M is built from barycenter weights, and so depends on `reg`
    merges_coincident_samples: bool = False  # one almost equal pair of samples would ruin M


METHODS = {
    "standard": Method(
        builder="fastlle.alignment.standard:build_weight_matrix",
        min_neighbors=lambda d: 1,
        returns_weights=True,
        uses_weights=True,
    ),
    "modified": Method(
        builder="fastlle.alignment.modified:build_modified_matrix",
        min_neighbors=lambda d: d,
        uses_weights=True,
    ),
    "hessian": Method(
        builder="fastlle.alignment.hessian:build_hessian_matrix",
        min_neighbors=lambda d: d * (d + 3) // 2,
        merges_coincident_samples=True,
    ),
    "ltsa": Method(
        builder="fastlle.alignment.ltsa:build_ltsa_matrix",
        min_neighbors=lambda d: d + 1,
    ),
}
