"""Query cells in the representation of a reference: its genes, or its principal components."""

from typing import Any

import numpy as np

from fastlle.errors import InputError
from fastlle.kernels.selection import sample_evenly
from fastlle.kernels.types import Array
from fastlle.tl.elements import get_entry, read_matrix
from fastlle.tl.representation import PCA_LOADINGS_KEYS, Representation

_N_VERIFIED_CELLS = 500  # each one determines the PCA's offset, so the others only verify it
_MAX_PROJECTION_ERROR = 0.02  # relative; a randomized SVD errs by less, and preprocessing by more
_MAX_LISTED_GENES = 5


def _match_genes(query: Any, reference: Any, gene_indices: Array) -> Array:
    """The query's column for each of these columns of the reference."""
    if query.var_names.equals(reference.var_names):
        return gene_indices
    genes = reference.var_names[gene_indices]
    candidates = np.flatnonzero(query.var_names.isin(genes))
    for name, names in ("query", query.var_names[candidates]), ("reference", genes):
        if names.has_duplicates:
            raise InputError(
                f"{name}.var_names repeats {names[names.duplicated()][0]!r}, so genes cannot be "
                "matched by name. Call var_names_make_unique() on both objects."
            )
    matches = query.var_names[candidates].get_indexer(genes)
    if len(missing := genes[matches < 0]):
        raise InputError(
            f"query lacks {len(missing):,} of the {len(genes):,} genes that the reference's "
            f"embedding uses, such as {list(missing[:_MAX_LISTED_GENES])}. Use the same gene "
            "identifiers, or subset the reference to the shared genes before its PCA and lle."
        )
    return candidates[matches]


def _get_loadings(adata: Any, obsm_key: str) -> Array | None:
    return adata.varm.get(PCA_LOADINGS_KEYS.get(obsm_key, obsm_key))


def _apply_pca(query: Any, reference: Any, representation: Representation, loadings: Array) -> Any:
    """Return X L - offset, with the loadings L and the offset that give the reference's PCA."""
    uns_key = "pca" if representation.key in PCA_LOADINGS_KEYS else representation.key
    layer = reference.uns.get(uns_key, {}).get("params", {}).get("layer")
    source = Representation("X" if layer is None else f"layers/{layer}")
    loadings = np.asarray(representation.select_columns(loadings), float)

    # scanpy does not store the mean, and the reference may have lost cells since its PCA.
    cells = sample_evenly(reference.n_obs, _N_VERIFIED_CELLS)
    scores = read_matrix(reference, representation, "reference")[cells]
    offsets = read_matrix(reference, source, "reference")[cells] @ loadings - scores
    if offsets.var(axis=0).sum() > _MAX_PROJECTION_ERROR**2 * scores.var(axis=0).sum():
        raise InputError(
            f"reference's {source.path} and loadings do not give its {representation.path}: one "
            "of them changed after the PCA, so it cannot be applied to query. Run scanpy.pp.pca "
            "and lle again; keep a batch-corrected matrix under a key of its own."
        )

    used_genes = np.flatnonzero(loadings.any(axis=1))
    query_loadings = np.zeros((query.n_vars, loadings.shape[1]))
    query_loadings[_match_genes(query, reference, used_genes)] = loadings[used_genes]
    return read_matrix(query, source, "query") @ query_loadings - offsets.mean(axis=0)


def project_query(query: Any, reference: Any, representation: Representation) -> Any:
    """Return a matrix of the query's cells whose columns mean what the reference's do."""
    if representation.attribute != "obsm":
        columns = _match_genes(query, reference, np.arange(reference.n_vars))
        return read_matrix(query, representation, "query")[:, columns]
    key = representation.key
    if (loadings := _get_loadings(reference, key)) is not None:
        return _apply_pca(query, reference, representation, loadings)
    if _get_loadings(query, key) is not None:
        raise InputError(
            f"query.obsm[{key!r}] is a PCA of its own, and reference.varm has no loadings to "
            "apply in its place. Run scanpy.pp.pca and lle on the reference."
        )
    hint = "Compute it for the query with the model that gave the reference's."
    return representation.select_columns(get_entry(query, "obsm", key, hint, "query"))
