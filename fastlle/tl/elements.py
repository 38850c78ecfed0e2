"""Reading the elements of an AnnData object, with errors that list the alternatives."""

from collections.abc import Collection
from typing import Any

from fastlle.errors import InputError
from fastlle.tl.representation import Representation


def get_entry(adata: Any, attribute: str, key: str, hint: str, name: str = "adata") -> Any:
    """Return `adata.<attribute>[key]`; `name` is the parameter that holds `adata`."""
    mapping = getattr(adata, attribute)
    if key not in mapping:
        keys = [each for each in mapping if each is not None]  # `layers[None]` is X
        raise InputError(f"{name}.{attribute} has no {key!r}, only {keys}. {hint}")
    return mapping[key]


def read_matrix(adata: Any, representation: Representation, name: str = "adata") -> Any:
    """Return the representation's matrix, of shape (n_obs, n_features)."""
    if representation.path == "X":
        if adata.X is None:
            raise InputError(f"{name}.X is None. Pass use='obsm.KEY' or use='layers.KEY' to lle.")
        X = adata.X
    else:
        hint = "Compute it, or pass another matrix to lle as use=."
        X = get_entry(adata, representation.attribute, representation.key, hint, name)
    return representation.select_columns(X.to_memory() if hasattr(X, "to_memory") else X)


def parse_accessor(accessor: Any, parameter: str, attributes: Collection[str]) -> tuple[str, Any]:
    """The attribute and key of an `anndata.acc` accessor or its string; X is ("layers", None)."""
    from anndata.acc import A

    try:
        resolved = A.resolve(accessor, vec=False) if isinstance(accessor, str) else accessor
        attribute, key = A.to_json(resolved)
    except TypeError, ValueError:
        attribute = None
    if attribute not in attributes:
        forms = " or ".join(f"'{each}.KEY'" for each in attributes)
        raise InputError(
            f"{parameter}={accessor!r} is not valid: it must be {forms}, or such an accessor of "
            "anndata.acc.A."
        )
    return str(attribute), key
