"""Which matrix of an AnnData object describes its cells, by scanpy's rules.

These functions take plain keys and parameters, so the command applies them to a file lazily.
"""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from fastlle.errors import InputError

# The `obsm` keys of scanpy's default PCA, in its order of precedence, and their loadings in `varm`.
PCA_LOADINGS_KEYS = {"X_pca": "PCs", "pca": "pca"}
_MAX_VARS_WITHOUT_PCA = 50  # scanpy's default `settings.N_PCS`


class Representation(NamedTuple):
    path: str  # "X", "layers/NAME" or "obsm/NAME", as in an .h5ad file
    n_pcs: int | None = None  # the number of leading columns of an `obsm` entry; None is all

    @property
    def attribute(self) -> str:
        return self.path.partition("/")[0]

    @property
    def key(self) -> str:
        return self.path.partition("/")[2]

    def to_params(self) -> dict[str, Any]:
        """The parameters from which `get_representation` returns this representation."""
        if self.attribute == "layers":
            return {"layer": self.key}
        return {"use_rep": self.key or "X"} | ({"n_pcs": self.n_pcs} if self.n_pcs else {})

    def select_columns(self, X: Any) -> Any:
        """The first `n_pcs` columns of the matrix at `path`."""
        if self.n_pcs is None:
            return X
        if not 1 <= self.n_pcs <= X.shape[1]:
            raise InputError(
                f"n_pcs={self.n_pcs} is out of range [1, {X.shape[1]}], the columns of {self.path}."
            )
        return getattr(X, "iloc", X)[:, : self.n_pcs]


def find_pca_key(obsm_keys: Collection[str]) -> str | None:
    return next((key for key in PCA_LOADINGS_KEYS if key in obsm_keys), None)


def get_representation(
    params: Mapping[str, Any], obsm_keys: Collection[str], n_vars: int
) -> Representation:
    """The matrix that `scanpy.pp.neighbors` searched, from the `params` that it stored in `uns`."""
    use_rep = params.get("use_rep")
    n_pcs = params.get("n_pcs")
    if params.get("layer") is not None:
        return Representation(f"layers/{params['layer']}")
    if use_rep is None and n_pcs != 0 and n_vars > _MAX_VARS_WITHOUT_PCA:
        use_rep = find_pca_key(obsm_keys)
    if use_rep in (None, "X"):
        return Representation("X")
    return Representation(f"obsm/{use_rep}", int(n_pcs) if n_pcs else None)


def get_metric_options(params: Mapping[str, Any]) -> dict[str, Any]:
    """The `metric` and `metric_params` of `scanpy.pp.neighbors`; empty if it recorded none."""
    metric = params.get("metric")
    if metric in (None, "precomputed"):  # it was given distances
        return {}
    return {"metric": metric, "metric_params": dict(params.get("metric_kwds", {})) or None}


def is_plain_search(params: Mapping[str, Any]) -> bool:
    """Whether a search of the representation finds the graph, unlike BBKNN's or a given one."""
    return bool(get_metric_options(params)) and not {"batch", "bbknn"} & params.keys()
