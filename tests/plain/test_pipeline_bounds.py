"""The kernels of `fastlle.pipeline` as bounds-checked Python (NUMBA_DISABLE_JIT=1)."""

import numpy as np

from helpers.references import compute_subspace_angle
from helpers.shapes import (
    fit_lle,
    make_sheet,
)

X, FLAT = make_sheet(70)


def test_many_small_components():
    data = (50 * np.arange(4)[:, None, None] + X[:24]).reshape(-1, 3)
    for method in "standard", "ltsa":
        Y = fit_lle(data, n_neighbors=7, method=method).embedding_
        assert (
            compute_subspace_angle(
                Y[-24:], fit_lle(X[:24], n_neighbors=7, method=method).embedding_
            )
            < 0.1
        )
