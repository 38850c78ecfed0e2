"""Inputs and assertions for comparing two fits."""

import numpy as np

from helpers.references import compute_subspace_angle


def assert_models_agree(model, expected_model, queries, expected_queries):
    """The embeddings span one subspace, and both models transform their queries alike."""
    assert compute_subspace_angle(model.embedding_, expected_model.embedding_) < 0.1
    np.testing.assert_allclose(
        model.transform(queries), expected_model.transform(expected_queries), atol=1e-4
    )


def add_defects(X):
    """Append duplicates, a separate component and an outlier, each of which needs a repair."""
    return np.r_[X, X[:20], X[:150] + 40, [[9, 9, 9]]]
