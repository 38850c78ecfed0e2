"""The kernel of `fastlle.data.validation` as bounds-checked Python (NUMBA_DISABLE_JIT=1)."""

import numpy as np

from fastlle.data import validation


def test_max_magnitude_ignores_signs(monkeypatch):
    monkeypatch.setattr(validation, "_MIN_PARALLEL_SIZE", 0)
    assert validation.compute_max_magnitude(np.array([[1, -0.0], [2, -3]], np.float32)) == 3
