"""The command `fastlle info`, which describes a saved model or the runtime environment."""

import platform
from argparse import Namespace
from dataclasses import asdict
from importlib.metadata import version

from threadpoolctl import threadpool_info

from fastlle import __version__
from fastlle.cli.paths import check_paths
from fastlle.io.model_file import load_model
from fastlle.kernels.cache import get_cache_directory
from fastlle.pipeline.model import Model
from fastlle.runtime.memory import get_memory_limit
from fastlle.runtime.threads import get_allowed_threads

_LIBRARIES = "numpy", "scipy", "numba", "scikit-learn", "pynndescent"


def get_versions() -> dict[str, str]:
    library_versions = {name: version(name) for name in _LIBRARIES}
    return {"fastlle": __version__, "python": platform.python_version(), **library_versions}


def _describe_model(model: Model) -> dict[str, str]:
    X = model.dataset.source
    scaling_note = ", standardised" if model.scaling else ""
    parameters = [f"{name}={value!r}" for name, value in asdict(model.options).items()]
    return {
        "data": f"{X.shape[0]:,} x {X.shape[1]:,} {X.dtype}{scaling_note}",
        "features": ", ".join(model.feature_names or ["unnamed"]),
        "parameters": ", ".join(parameters),
    }


def _describe_environment() -> dict[str, str]:
    blas_libraries = [
        f"{library['internal_api']} {library['version']} {library.get('architecture', '')}"
        for library in threadpool_info()
        if library["user_api"] == "blas"
    ]
    return {
        "versions": ", ".join(f"{name} {number}" for name, number in get_versions().items()),
        "threads": str(get_allowed_threads()),
        "memory": f"{get_memory_limit() / 1e9:.1f} GB",
        "BLAS": "; ".join(blas_libraries),
        "cache": str(get_cache_directory() or "none is writable, so every run compiles"),
    }


def run(arguments: Namespace) -> None:
    check_paths(arguments)
    model = load_model(arguments.model) if arguments.model else None
    fields = _describe_model(model) if model else _describe_environment()
    for name, text in fields.items():
        print(f"{name:<12}{text}")
    if model:
        print(model.report)
