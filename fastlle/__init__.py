"""Locally Linear Embedding for large data."""

from importlib import import_module
from typing import Any

__version__ = "0.3.0.dev0"

# Names load on first use, so that the command's help needs neither Numba nor scikit-learn.
_MODULES = {
    "LocallyLinearEmbedding": "estimator",
    "locally_linear_embedding": "functional",
    "load": "estimator",
    "NeighborhoodPreservingEmbedding": "npe",
    "neighbor_graph": "stages",
    "reconstruction_weights": "stages",
    "reconstruction_error": "stages",
    "embedding_matrix": "stages",
    "alignment_matrix": "stages",
    "embedding_operator": "stages",
    "embedding_from_weights": "stages",
    "diagnose": "analysis.diagnostics",
    "quality": "analysis.quality",
    "compute_feature_importance": "analysis.importance",
    "sweep": "analysis.tuning",
    "plot_embedding": "analysis.plots",
    "plot_images": "analysis.plots",
    "explore": "analysis.page",
    "InputError": "errors",
    "ConvergenceError": "errors",
    "EmbeddingWarning": "errors",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name == "tl":
        return import_module("fastlle.tl")
    if name not in _MODULES:
        raise AttributeError(f"module 'fastlle' has no attribute {name!r}")
    return getattr(import_module(f"fastlle.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "tl", "__version__"]
