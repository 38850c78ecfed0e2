"""The options that an MPI fit implements. It refuses any other, unless left at its default."""

from dataclasses import fields
from typing import Any

from fastlle.errors import InputError
from fastlle.options import Options

ANY_VALUE = None
SUPPORTED_OPTIONS: dict[str, tuple[Any, ...] | None] = {
    "n_neighbors": ANY_VALUE,
    "n_components": ANY_VALUE,
    "reg": ANY_VALUE,
    "reg_rule": ("trace", "mean", "fixed", "condition", "tangent"),
    "method": ("standard", "modified", "hessian", "ltsa"),
    "eigen_solver": ("auto", "shift-invert", "arpack", "lobpcg"),
    "neighbors_algorithm": ("auto", "kd_tree", "ball_tree", "brute", "nndescent"),
    "tol": ANY_VALUE,
    "max_iter": ANY_VALUE,
    "hessian_tol": ANY_VALUE,
    "modified_tol": ANY_VALUE,
    "random_state": ANY_VALUE,
    "n_jobs": ANY_VALUE,
    "metric": ("euclidean", "cosine"),
    "coordinates": ("auto", "lowest", "isometric", "refined", "principal", "spread", "independent"),
    "output_scale": ANY_VALUE,
    "repair": ANY_VALUE,
    "verbose": ANY_VALUE,
}


def check_supported_options(options: Options) -> None:
    """Raise InputError for the first option whose value an MPI fit does not implement."""
    for option in fields(options):
        value = getattr(options, option.name)
        supported_values = SUPPORTED_OPTIONS.get(option.name, (option.default,))
        if supported_values is not ANY_VALUE and value not in supported_values:
            raise InputError(
                f"{option.name}={value!r} is not supported under MPI: it must be "
                f"{' or '.join(map(repr, supported_values))}."
            )
