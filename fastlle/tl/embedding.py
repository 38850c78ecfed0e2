"""`tl.lle`: the embedding of an AnnData object."""

from dataclasses import asdict
from numbers import Real
from typing import Any, Unpack

import numpy as np

from fastlle.errors import InputError
from fastlle.io import schema
from fastlle.options import Options, Parameters, expand_options_signature
from fastlle.pipeline.fit import fit_model
from fastlle.pipeline.model import Model
from fastlle.tl.elements import get_entry, parse_accessor, read_matrix
from fastlle.tl.representation import (
    Representation,
    find_pca_key,
    get_metric_options,
    get_representation,
    is_plain_search,
)

_DEFAULT_NEIGHBORS_KEY = "neighbors"
_NEIGHBORS_HINT = "Run scanpy.pp.neighbors first, or name a matrix with use=."


def _require_at_most_one(**arguments: Any) -> None:
    names = [name for name, value in arguments.items() if value is not None]
    if len(names) > 1:
        raise InputError(f"{' and '.join(names)} exclude each other. Pass only one.")


def _find_neighbors_key(adata: Any, obsp_key: str) -> str:
    """The key of the `uns` entry in which scanpy described the graph `obsp[obsp_key]`."""
    for key, entry in adata.uns.items():
        if isinstance(entry, dict) and obsp_key in (
            entry.get("distances_key"),
            entry.get("connectivities_key"),
        ):
            return key
    raise InputError(f"No entry of adata.uns describes obsp[{obsp_key!r}]. {_NEIGHBORS_HINT}")


def _choose_representation(adata: Any, params: dict[str, Any], n_pcs: int | None) -> Representation:
    """Apply `n_pcs` to the representation that `params` name; unlike scanpy, never ignore it."""
    is_unspecified = params.get("use_rep") is None and params.get("layer") is None
    if is_unspecified and n_pcs != 0 and (n_pcs or adata.X is None):
        params = params | {"use_rep": find_pca_key(adata.obsm)}
    if n_pcs is not None:
        params = params | {"n_pcs": n_pcs}
    representation = get_representation(params, adata.obsm, adata.n_vars)
    if n_pcs and representation.n_pcs is None:
        raise InputError(
            f"n_pcs={n_pcs} needs principal components, but the representation is "
            f"{representation.path}. Run scanpy.pp.pca and pass use='obsm.X_pca', or omit n_pcs."
        )
    return representation


def _filter_storable(values: dict[str, Any]) -> dict[str, Any]:
    """The entries that an .h5ad file can hold."""
    return {name: value for name, value in values.items() if isinstance(value, str | Real | dict)}


def _store_model(adata: Any, model: Model, key: str | None, params: dict[str, Any]) -> None:
    """Store per-cell arrays where subsetting `adata` keeps them aligned, and the rest in `uns`."""
    uns_key = key or "lle"
    interpolation = {
        "embedding_key": key or "X_lle",
        "component_key": f"{uns_key}_component",
        "search": _filter_storable(schema.encode_fields(model.search, schema.SEARCH)),
        "ridge": schema.encode_fields(model.interpolation_ridge, schema.RIDGE),
    }
    if model.mode_scales is not None:
        interpolation["refinement_scales"] = model.mode_scales
    if model.target and model.target.classes:
        interpolation["class_key"] = f"{uns_key}_class"
        adata.obs[interpolation["class_key"]] = model.interpolator.classes
    adata.obsm[interpolation["embedding_key"]] = model.embedding
    adata.obs[interpolation["component_key"]] = model.component
    adata.uns[uns_key] = {
        "params": _filter_storable(asdict(model.options) | params),
        "scales": model.scales,
        "report": model.report.to_dict(),
        "interpolation": interpolation,
    }


@expand_options_signature
def lle(
    adata: Any,
    *,
    use: Any = None,
    n_pcs: int | None = None,
    out: Any = False,
    rng: Any = None,
    target: str | None = None,
    use_rep: str | None = None,
    layer: str | None = None,
    neighbors_key: str | None = None,
    key_added: str | None = None,
    copy: bool = False,
    **options: Unpack[Parameters],
) -> Any:
    """Embed the cells of an AnnData object, so that `scanpy.pl.embedding(adata, "lle")` works.

    By default, the matrix, `n_pcs` and the metric are those that `scanpy.pp.neighbors` used. If it
    has not run, the matrix is the PCA, if there is one and over 50 variables, or else `X`.

    Parameters
    ----------
    adata : anndata.AnnData of shape (n_obs, n_vars)
    use : accessor of anndata.acc.A, or str, optional
        The matrix to embed: "X", "layers.KEY" or "obsm.KEY". "obsp.KEY" takes one of scanpy's
        graphs in place of a search, with that graph's matrix and metric.
    n_pcs : int, optional
        The number of leading columns of the PCA, or of another `obsm` entry; 0 means `X`.
    out : accessor of anndata.acc.A, str or bool
        "obsm.KEY" writes to `obsm[KEY]` and `uns[KEY]`, and False to `obsm["X_lle"]` and
        `uns["lle"]`. True returns the embedding, and writes nothing.
    rng : int, SeedSequence or Generator, optional
        In place of `random_state`.
    target : str, optional
        The column of `obs` with the labels for a fit with `target_weight` above 0.
    use_rep, layer : str, optional
        In place of `use`: "X" or a key of `obsm`; a key of `layers`.
    neighbors_key : str, optional
        Take the graph that `uns[neighbors_key]` describes, in place of a search.
    key_added : str, optional
        In place of `out`: the key in `obsm` and in `uns`.
    copy : bool
        Return a modified copy, and leave `adata` unchanged.
    **options
        Parameters of `LocallyLinearEmbedding`.

    Returns
    -------
    ndarray, anndata.AnnData or None
        The embedding, of shape (n_obs, n_components), if `out` is True; the copy, if `copy`.
        `uns` gets the fit's `params`, `scales` and `report`, and `obs` each cell's component.

    Examples
    --------
    >>> from anndata import AnnData
    >>> from fastlle.gallery import swiss_roll
    >>> lle(AnnData(swiss_roll(2000)[0]), copy=True).obsm["X_lle"].shape
    (2000, 2)
    """
    _require_at_most_one(out=out or None, key_added=key_added)
    _require_at_most_one(rng=rng, random_state=options.get("random_state"))
    if rng is not None:
        options["random_state"] = rng if isinstance(rng, int) else np.random.default_rng(rng)
    if not isinstance(out, bool):
        key_added = parse_accessor(out, "out", ["obsm"])[1]
    if use_rep == "X" and layer is not None:
        use_rep = None
    if use is not None:
        attribute, key = parse_accessor(use, "use", ["obsm", "layers", "obsp"])
        if attribute == "obsp":
            _require_at_most_one(use=use, neighbors_key=neighbors_key)
            neighbors_key = _find_neighbors_key(adata, key)
        else:
            _require_at_most_one(use=use, use_rep=use_rep, layer=layer)
            use_rep = key if attribute == "obsm" else "X" if key is None else None
            layer = key if attribute == "layers" else None
    _require_at_most_one(use_rep=use_rep, layer=layer)

    is_matrix_specified = use_rep is not None or layer is not None or n_pcs == 0
    graph = None
    graph_params: dict[str, Any] = {}
    if neighbors_key is None and not is_matrix_specified:
        graph_params = dict(adata.uns.get(_DEFAULT_NEIGHBORS_KEY, {}).get("params", {}))
        if graph_params and not is_plain_search(graph_params):
            neighbors_key = _DEFAULT_NEIGHBORS_KEY  # a new search would lose the batch balance
    if neighbors_key is not None:
        entry = get_entry(adata, "uns", neighbors_key, _NEIGHBORS_HINT)
        graph = get_entry(adata, "obsp", entry.get("distances_key", "distances"), _NEIGHBORS_HINT)
        graph_params = dict(entry.get("params", {}))

    matrix_params = {"use_rep": use_rep, "layer": layer} if is_matrix_specified else graph_params
    representation = _choose_representation(adata, matrix_params, n_pcs)
    fit_options = {} if "metric" in options else get_metric_options(graph_params)
    fit_options.update(options)
    if (target is None) != (not options.get("target_weight")):
        raise InputError(
            f"target={target!r} and target_weight={options.get('target_weight', 0)} disagree: a "
            "supervised fit needs a column of adata.obs and a weight above 0."
        )
    y = None if target is None else get_entry(adata, "obs", target, "Pass one of those.")
    model = fit_model(read_matrix(adata, representation), Options(**fit_options), graph, y=y)
    if out is True:
        return model.embedding
    adata = adata.copy() if copy else adata
    params = representation.to_params() | {"neighbors_key": neighbors_key, "target": target}
    _store_model(adata, model, key_added, params)
    return adata if copy else None
