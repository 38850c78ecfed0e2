"""The kernels of feature importance as bounds-checked Python (NUMBA_DISABLE_JIT=1)."""

import numpy as np

from fastlle.analysis.importance import compute_feature_importance
from helpers.feature_shares import compute_feature_shares
from helpers.shapes import fit_lle, make_sheet


def test_shares_match_ridge_regression():
    X, _ = make_sheet(30)
    model = fit_lle(X, n_neighbors=6, repair=False)
    expected = compute_feature_shares(X, model.embedding_, model.neighbors_)
    shares = compute_feature_importance(model, per_sample=True).shares
    np.testing.assert_allclose(shares, expected, atol=1e-9)
