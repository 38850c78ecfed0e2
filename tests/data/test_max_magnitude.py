"""The parallel scan for the largest magnitude, and for values that are not finite."""

import numpy as np
import pytest

from fastlle.data import validation
from fastlle.errors import InputError


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_parallel_scan_finds_the_extreme_value(monkeypatch, rng, dtype):
    monkeypatch.setattr(validation, "_MIN_PARALLEL_SIZE", 0)
    X = rng.normal(size=(5001, 7)).astype(dtype)
    assert validation.compute_max_magnitude(X) == abs(X).max()
    X[-1, -1] = -99
    assert validation.compute_max_magnitude(X) == 99
    for value in np.nan, -np.nan, np.inf, -np.inf:
        X[3000, 2] = value
        with pytest.raises(InputError, match="row 3000, column 2"):
            validation.compute_max_magnitude(X)
