"""Ranking features by their shares of an embedding's axes."""

from typing import Any

import numpy as np
from scipy import sparse

from fastlle.errors import InputError
from fastlle.kernels.types import Array


def find_top_features(shares: Any, count: int) -> tuple[Array, Array]:
    """Return up to `count` features with the largest nonzero mean share, and those means."""
    if not isinstance(count, int | np.integer) or count < 1:
        raise InputError(f"count={count!r} must be an integer of at least 1.")
    entries = sparse.coo_array(shares)
    features, positions = np.unique(entries.coords[-1], return_inverse=True)
    means = np.bincount(positions, entries.data) / np.prod(shares.shape[:-1])
    order = np.argsort(-means, kind="stable")[:count]
    return features[order], means[order]
