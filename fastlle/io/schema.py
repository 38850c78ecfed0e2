"""The keys of model files, so that no name in the code is part of the format by accident.

docs/model-files.md describes the format. A change to it raises `FORMAT_VERSION`, and needs an
entry in `migrations.MIGRATIONS`.
"""

from collections.abc import Callable
from typing import Any

from fastlle.errors import InputError

FORMAT_VERSION = 3

type Schema = dict[str, str]  # the attribute that each key of a header section stores


def _map_to_same_names(keys: str) -> Schema:
    return {key: key for key in keys.split()}


PARAMETERS = _map_to_same_names("""
    n_neighbors n_components reg method eigen_solver neighbors_algorithm tol max_iter hessian_tol
    modified_tol random_state n_jobs metric metric_params min_separation radius symmetric reg_rule
    coordinates output_scale target_weight target_metric repair n_landmarks
""")
REPORT = _map_to_same_names("""
    n_rows n_solved method n_neighbors reg reg_rule search recall component_sizes solver
    solver_steps solver_error eigenvalues kept_eigenvectors coordinates output_kind
    n_eigenvectors distortion
    faithful dependent_axes duplicates near_duplicates tight_groups outliers added_edges warnings
    notes seconds
""")
SEARCH = _map_to_same_names("k radius algorithm seed") | {"enough": "min_degree"}
RIDGE = _map_to_same_names("reg rule") | {"d": "tangent_dimension"}
SCALING = {"centre": "center", "spread": "scale"}


def encode_fields(value: Any, schema: Schema) -> dict[str, Any]:
    return {key: getattr(value, attribute) for key, attribute in schema.items()}


def decode_fields[Value](
    constructor: Callable[..., Value], stored: dict[str, Any], schema: Schema
) -> Value:
    """Build the object that `encode_fields` stored; a missing or unknown key is an error."""
    if mismatched_keys := sorted(stored.keys() ^ schema.keys()):
        raise InputError(f"The header keys {mismatched_keys} are missing or unknown.")
    return constructor(**{attribute: stored[key] for key, attribute in schema.items()})
