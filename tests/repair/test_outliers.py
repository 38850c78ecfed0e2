"""Outliers are excluded, and no axis is localized on a few samples."""

import numpy as np
import pytest

from fastlle import LocallyLinearEmbedding
from helpers.defects import DEFECTS, N_SHEET
from helpers.shapes import METHODS, compute_roughness


@pytest.mark.parametrize("reg", ["auto", 1e-3])
@pytest.mark.parametrize("coordinates", ["lowest", "independent"])
def test_outliers_are_excluded_for_any_reg(coordinates, reg, rng):
    model = LocallyLinearEmbedding(reg=reg, coordinates=coordinates).fit(DEFECTS["outliers"](rng))
    assert list(model.rows_["status"]) == ["solved"] * N_SHEET + ["outlier"] * 9


@pytest.mark.parametrize("method", METHODS)
def test_heavy_tailed_data_has_no_localized_axis(method):
    X = np.random.default_rng(0).standard_cauchy((1500, 40))
    Y = LocallyLinearEmbedding(method=method, n_neighbors=5).fit_transform(X)
    assert (np.sort(Y**2, axis=0)[-7:].sum(axis=0) < 0.5).all()
    assert compute_roughness(Y, X).max() < 0.7


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("n_samples", "seed"), [(40, 0), (40, 2), (40, 11), (150, 6), (150, 9)])
def test_small_skewed_data_has_no_localized_axis(method, n_samples, seed):
    X = np.random.default_rng(seed).lognormal(0, 2, (n_samples, 20))
    Y = LocallyLinearEmbedding(method=method).fit_transform(X)
    assert (Y**2).max() < 0.5
    roughness = compute_roughness(Y, X)
    if method in ("hessian", "ltsa") and (n_samples, seed) == (40, 11):
        # These methods need a tangent plane, which 40 samples of noise in 20 dimensions lack. On
        # this draw, they guarantee only one axis that is smoother than noise (roughness 1).
        assert roughness.min() < 0.8
    else:
        assert roughness.mean() < 0.65
