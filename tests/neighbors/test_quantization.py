"""Quantized samples reproduce the input to half a step, and their products are exact."""

import numpy as np
import pytest

from fastlle.data import create_dataset
from fastlle.neighbors.quantization import quantize_samples
from fastlle.runtime.threads import limit_threads


@pytest.mark.parametrize("dtype", [np.int8, np.int16])
@pytest.mark.parametrize("n_features", [1, 64, 65, 140_000])
def test_codes_round_the_samples_and_no_product_overflows(rng, dtype, n_features):
    X = rng.standard_normal((5, n_features))
    X[0] = 0
    X[1] = np.sign(X[1])  # every entry is the largest, which gives the largest product
    X[2, 0] = -1e6
    with limit_threads():
        samples = quantize_samples(create_dataset(X), np.zeros(n_features), 0, dtype)
    codes = samples.codes.astype(np.int64)
    steps, squared_norms = samples.factors.T
    assert not codes[:, n_features:].any()
    assert (abs(codes[:, :n_features] * steps[:, None] - X) <= 0.5001 * steps[:, None]).all()
    assert (abs(codes[1:]).max(axis=1) >= 100).all()
    np.testing.assert_allclose(squared_norms[1:], (steps**2 * (codes**2).sum(axis=1))[1:], 1e-12)
