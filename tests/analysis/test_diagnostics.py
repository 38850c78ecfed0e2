"""`diagnose`: its per-sample fields, its findings, and that its recommendations help."""

import ast
import re

import numpy as np
import pytest
from scipy.signal import lfilter

import fastlle
from fastlle import LocallyLinearEmbedding
from fastlle.analysis.findings import TrialRunner
from fastlle.gallery import curved_box, recovery, swiss_roll
from helpers import references
from helpers.shapes import make_sheet, rotate_to_features


@pytest.fixture
def skip_trial_fits(monkeypatch):
    """Save time in tests that need no trial of `recommend_setting`."""
    monkeypatch.setattr(TrialRunner, "recommend_setting", lambda *_: [])


def parse_recommendations(diagnostics):
    matches = re.findall(r"Try (\w+)=(.+?):", diagnostics.summary())
    return {name: ast.literal_eval(value) for name, value in matches}


def evaluate_fit(X, **options):
    model = LocallyLinearEmbedding(**options).fit(X)
    return fastlle.quality(X, model).score, model.report_.faithful


def test_fields_match_numpy(rng):
    n_samples = 600
    k = 7
    X = rotate_to_features(make_sheet(n_samples)[0], 9) + 0.01 * rng.standard_normal((n_samples, 9))
    neighbors = references.find_nearest(X, k)
    W = references.compute_weights(X, neighbors)
    weights = np.take_along_axis(W, neighbors, 1)
    eigenvalues = np.linalg.svd(X[neighbors] - X[:, None], compute_uv=False) ** 2
    patches = X[np.c_[np.arange(n_samples), neighbors]]
    centered_patches = patches - patches.mean(axis=1, keepdims=True)
    variances = np.linalg.svd(centered_patches, compute_uv=False)[:, :k] ** 2
    expected_fields = {
        "reconstruction_error": ((X - W @ X) ** 2).sum(axis=1),
        "gram_eigenvalues": eigenvalues,
        "condition_number": eigenvalues[:, 0] / eigenvalues[:, -1],
        "negative_weights": (weights < 0).sum(axis=1),
        "min_weight": weights.min(axis=1),
        "max_weight": weights.max(axis=1),
        "weight_norm": np.linalg.norm(weights, axis=1),
        "local_pca": variances / variances.sum(axis=1, keepdims=True),
    }
    diagnostics = fastlle.diagnose(X, n_neighbors=k, reg=1e-3)
    for name, expected in expected_fields.items():
        np.testing.assert_allclose(getattr(diagnostics, name), expected, rtol=1e-6, err_msg=name)
    assert len(diagnostics.plot().axes) == 8


@pytest.mark.parametrize("dimension", range(1, 6))
@pytest.mark.usefixtures("skip_trial_fits")
def test_intrinsic_dimension(dimension, rng):
    sphere = rng.standard_normal((4000, dimension + 1))
    sphere /= np.linalg.norm(sphere, axis=1, keepdims=True)
    cube = rng.random((4000, dimension))
    for X in sphere, cube, curved_box(4000, dimension, 20, bend=1)[0]:
        assert fastlle.diagnose(X, n_components=1).intrinsic_dimension == dimension


def test_clean_manifold_has_no_findings():
    assert "Nothing looks wrong" in fastlle.diagnose(swiss_roll(4000)[0]).summary()


def test_short_circuits_join_distant_folds():
    X, truth = swiss_roll(500)
    diagnostics = fastlle.diagnose(X, n_neighbors=16)
    arc_lengths = abs(np.subtract(*truth[diagnostics.short_circuits.T, 0]))
    assert len(arc_lengths) > 5
    assert (arc_lengths > 20).mean() > 0.8
    assert "short circuits" in diagnostics.summary()


def test_noise_is_not_reported_as_short_circuits():
    diagnostics = fastlle.diagnose(swiss_roll(20_000, noise=0.1)[0])
    assert "is noise" in diagnostics.summary()
    assert "short circuits" not in diagnostics.summary()
    assert parse_recommendations(diagnostics) == {}


@pytest.mark.parametrize(
    ("X", "options", "expected"),
    [
        (swiss_roll(4000, noise=0.3)[0], {"coordinates": "lowest"}, {"coordinates": "auto"}),
        (curved_box(3000, 3, 12, bend=1)[0], {}, {"n_components": 3}),
        (swiss_roll(800)[0], {"n_neighbors": 24, "reg": 1e-3}, {"n_neighbors": 12}),
        (swiss_roll(1500)[0], {"n_neighbors": 3, "reg": 1e-3}, {"n_neighbors": 12}),
    ],
    ids=["lowest", "too few components", "short circuits", "too few neighbors"],
)
def test_every_recommendation_helps(X, options, expected):
    recommendations = parse_recommendations(fastlle.diagnose(X, **options))
    assert expected.items() <= recommendations.items()
    score, is_faithful = evaluate_fit(X, **options)
    for name, value in recommendations.items():
        assert options.get(name) != value
        new_score, is_now_faithful = evaluate_fit(X, **options | {name: value})
        assert new_score >= score + (-0.02 if is_now_faithful > is_faithful else 0.02), name


def test_recommendation_straightens_a_bent_embedding():
    X, truth = swiss_roll(4000, noise=0.3)
    assert recovery(LocallyLinearEmbedding(reg=1e-3).fit_transform(X), truth).min() < 0.9
    recommendations = parse_recommendations(fastlle.diagnose(X, reg=1e-3))
    assert recommendations["reg"] == "auto"
    for name, value in recommendations.items():
        model = LocallyLinearEmbedding(**{"reg": 1e-3, name: value})
        assert recovery(model.fit_transform(X), truth).min() > 0.95, name


def test_fewer_components_are_recommended_for_a_sheet_but_not_for_a_sphere(rng):
    X, truth = swiss_roll(1500)
    assert parse_recommendations(fastlle.diagnose(X, n_components=3)) == {"n_components": 2}
    assert recovery(LocallyLinearEmbedding(n_components=2).fit_transform(X), truth).min() > 0.95
    sphere = rng.standard_normal((1500, 3))
    sphere /= np.linalg.norm(sphere, axis=1, keepdims=True)
    assert parse_recommendations(fastlle.diagnose(sphere, n_components=3)) == {}


def test_more_neighbors_are_not_recommended_for_distant_components():
    X, _ = make_sheet(500)
    diagnostics = fastlle.diagnose(np.r_[X, X + 50], n_neighbors=9)
    assert "2 separate components" in diagnostics.summary()
    assert parse_recommendations(diagnostics) == {}


@pytest.mark.usefixtures("skip_trial_fits")
def test_min_separation_is_recommended_only_for_a_recurrent_trajectory(rng):
    trajectory = lfilter([0.07], [1, -0.97], rng.standard_normal((5000, 20)), axis=0)
    min_separation = parse_recommendations(fastlle.diagnose(trajectory))["min_separation"]
    diagnostics = fastlle.diagnose(trajectory, min_separation=min_separation)
    assert "min_separation" not in diagnostics.summary()
    X, flat = make_sheet(500)
    sorted_strip = (X * [1, 1, 0.1])[np.argsort(flat[:, 0])]
    assert "min_separation" not in fastlle.diagnose(sorted_strip).summary()
    # As in frames of several rotating objects: consecutive samples, but nothing is revisited.
    angles = np.linspace(0, 2 * np.pi, 72, endpoint=False)
    basis = np.c_[np.ones(72), np.cos(angles), np.sin(angles)]
    loops = (basis @ rng.standard_normal((20, 3, 30))).reshape(-1, 30)
    assert "min_separation" not in fastlle.diagnose(loops, coordinates="lowest").summary()
