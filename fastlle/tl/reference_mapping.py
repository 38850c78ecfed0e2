"""`tl.ingest`: the coordinates and labels of query cells, from an embedded reference."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any
from warnings import warn

import numpy as np
from scipy import sparse

from fastlle.alignment.weights import Ridge
from fastlle.data import Dataset, create_dataset
from fastlle.errors import EmbeddingWarning, InputError
from fastlle.io import schema
from fastlle.kernels.selection import sample_evenly
from fastlle.kernels.types import Array
from fastlle.neighbors.search import NeighborSearch
from fastlle.pipeline.interpolation import Interpolator
from fastlle.runtime.threads import limit_threads
from fastlle.tl.elements import get_entry, read_matrix
from fastlle.tl.projection import project_query
from fastlle.tl.representation import get_representation

_EMBEDDING_HINT = "Run fastlle.tl.lle on the reference, or pass its key."
_N_DISTANCE_TRIALS = 200  # cells; enough for a median
_MAX_RELATIVE_DISTANCE = 2  # cells like the reference's stay below 1, in neighborhood radii


def _read_codes(reference: Any, entry: dict[str, Any], name: str) -> Any:
    """The integer column of `obs` whose key `lle` stored under `name`; None if it stored none."""
    if (key := entry["interpolation"].get(name)) is None:
        return None
    return get_entry(reference, "obs", key, _EMBEDDING_HINT, "reference").to_numpy(np.int32)


def _build_interpolator(reference: Any, X: Any, entry: dict[str, Any]) -> Interpolator:
    """Rebuild the fitted model's interpolator from what `lle` stored."""
    params = entry["params"]
    stored = entry["interpolation"]
    if params.get("metric", "precomputed") == "precomputed":
        raise InputError(
            "ingest needs a reference that was embedded with a named metric, not a function or "
            "metric='precomputed'."
        )
    dataset = create_dataset(X, params["metric"], params.get("metric_params"))
    component = _read_codes(reference, entry, "component_key")
    indexed = dataset.take(np.flatnonzero(component >= 0))
    search_fields = dict.fromkeys(schema.SEARCH) | stored["search"]
    search = schema.decode_fields(NeighborSearch, search_fields, schema.SEARCH)
    if len(indexed) <= search.k:
        raise InputError(
            f"reference has {len(indexed)} distinct cells, but must have more than "
            f"n_neighbors={search.k}. Run fastlle.tl.lle on it again."
        )
    ridge = schema.decode_fields(Ridge, stored["ridge"], schema.RIDGE)
    return Interpolator(search.build_index(indexed), component, search, ridge)


def _warn_if_distant(interpolator: Interpolator, queries: Dataset) -> None:
    """Detect other preprocessing, under which every coordinate and label would be arbitrary."""

    def compute_median_distance(cells: Dataset, reduction: np.ufunc) -> float:
        trials = cells.take(sample_evenly(len(cells), _N_DISTANCE_TRIALS))
        graph = interpolator.search.query_neighborhoods(interpolator.index, trials)
        return np.median(reduction.reduceat(graph.squared_distances, graph.indptr[:-1])) ** 0.5

    distance = compute_median_distance(queries, np.minimum)
    radius = compute_median_distance(interpolator.index.dataset, np.maximum)
    if distance > _MAX_RELATIVE_DISTANCE * radius:
        warn(
            f"The median query cell is {distance / radius:.3g} neighborhood radii from the "
            "reference, so its coordinates and labels are unreliable. Preprocess the query as the "
            "reference was.",
            EmbeddingWarning,
            stacklevel=3,
        )


def _vote(weights: sparse.csr_array, codes: Array) -> tuple[Array, Array]:
    """Each query's class of greatest weight, and that weight; -1 and 0 if no neighbor has one."""
    labeled = np.flatnonzero(codes >= 0)
    shape = len(codes), codes.max(initial=0) + 1
    membership = sparse.csr_array((np.ones(len(labeled)), (labeled, codes[labeled])), shape)
    votes = weights @ membership
    confidence = votes.max(axis=1).toarray()
    return np.where(confidence > 0, votes.argmax(axis=1), -1), confidence.clip(0, 1)


def _compute_vote_weights(interpolator: Interpolator, queries: Dataset) -> sparse.csr_array:
    """The positive LLE weights, normalized so that a class's total is a fraction."""
    batches = [weights.maximum(0) for _, weights in interpolator.iterate_weights(queries)]
    weights = sparse.vstack(batches, "csr")
    return sparse.diags_array(1 / weights.sum(axis=1)) @ weights


def ingest(
    query: Any,
    reference: Any,
    *,
    obs: str | Iterable[str] | None = None,
    key: str = "lle",
    n_jobs: int | None = None,
) -> None:
    """Interpolate query cells in a reference's embedding, and transfer the reference's labels.

    Parameters
    ----------
    query : anndata.AnnData
        Preprocessed as the reference was. Genes are matched by name, and the reference's PCA is
        applied if `lle` used it. Any other `obsm` entry that `lle` used must be in `query` too.
        It gets the coordinates, under the reference's key in `obsm`.
    reference : anndata.AnnData
        After `fastlle.tl.lle`; it may have been saved and read since. It is not modified.
    obs : str or list of str, optional
        Columns of `reference.obs` to transfer. For each NAME, `query.obs[NAME]` gets the class with
        the most positive LLE weight, and `query.obs[NAME + "_confidence"]` its fraction of it.
    key : str
        The entry of `reference.uns` that `lle` wrote.
    n_jobs : int, optional
        Threads. None takes all that the process is allowed.

    Examples
    --------
    >>> from anndata import AnnData
    >>> from fastlle.gallery import swiss_roll
    >>> from fastlle.tl import lle
    >>> X, sheet = swiss_roll(2000)
    >>> reference = AnnData(X, obs={"half": np.where(sheet[:, 1] > 10, "top", "bottom")})
    >>> lle(reference)
    >>> query = AnnData(X[:3] + 0.01)
    >>> ingest(query, reference, obs="half")
    >>> query.obsm["X_lle"].shape, list(query.obs)
    ((3, 2), ['half', 'half_confidence'])
    """
    import pandas as pd

    entry = get_entry(reference, "uns", key, _EMBEDDING_HINT, "reference")
    if "interpolation" not in entry:
        raise InputError(f"reference.uns[{key!r}] has no 'interpolation'. {_EMBEDDING_HINT}")
    embedding_key = entry["interpolation"]["embedding_key"]
    embedding = get_entry(reference, "obsm", embedding_key, _EMBEDDING_HINT, "reference")
    labels = {
        name: pd.Categorical(get_entry(reference, "obs", name, "Pass one of those.", "reference"))
        for name in ([obs] if isinstance(obs, str) else [] if obs is None else obs)
    }
    representation = get_representation(entry["params"], reference.obsm, reference.n_vars)
    X = project_query(query, reference, representation)
    with limit_threads(n_jobs):
        reference_X = read_matrix(reference, representation, "reference")
        interpolator = _build_interpolator(reference, reference_X, entry)
        queries = interpolator.index.dataset.prepare_queries(X)
        _warn_if_distant(interpolator, queries)
        # Only the coordinates keep to one class, since the confidence counts the others.
        supervised = replace(interpolator, classes=_read_codes(reference, entry, "class_key"))
        query.obsm[embedding_key] = supervised.interpolate(
            queries, np.asarray(embedding), entry["interpolation"].get("refinement_scales")
        )
        if not labels:
            return
        weights = _compute_vote_weights(interpolator, queries)
    for name, column in labels.items():
        codes, confidence = _vote(weights, column.codes.astype(np.int64))
        query.obs[name] = pd.Categorical.from_codes(codes, dtype=column.dtype)
        query.obs[f"{name}_confidence"] = confidence
