"""The default coordinates of data that lies flat."""

import numpy as np
import pytest
from scipy.spatial import procrustes
from scipy.spatial.distance import cdist
from sklearn.neighbors import kneighbors_graph

from fastlle import LocallyLinearEmbedding
from fastlle.gallery import curved_box, recovery, swiss_roll
from helpers.shapes import METHODS, bend_to_cylinder, make_sparse, rotate_to_features

ROLL, SHEET = swiss_roll(8000, noise=0.25, seed=5)


def generate_noisy_shapes(rng):
    yield "roll", ROLL, SHEET
    clean = swiss_roll(8000, seed=5)[0]
    yield "40 features", rotate_to_features(clean, 40) + rng.normal(0, 0.15, (8000, 40)), SHEET
    yield "heavy-tailed noise", clean + 0.1 * rng.standard_t(4, clean.shape), SHEET
    yield "growing noise", clean + rng.normal(0, 0.005, clean.shape) * SHEET[:, :1], SHEET
    yield "rounded", np.round(clean * 3) / 3, SHEET
    flat = rng.random((8000, 2)) * [20, 1]
    yield "strip", 5 * bend_to_cylinder(flat / 5) + rng.normal(0, 0.02, (8000, 3)), flat
    flat = rng.random((12_000, 2)) * 4
    flat = flat[(flat < 1.3).any(axis=1)]
    yield "corner", bend_to_cylinder(flat) + rng.normal(0, 0.03, (len(flat), 3)), flat
    angle = rng.random(5000) * 2 * np.pi
    circle = np.c_[np.cos(angle), np.sin(angle)]
    knot = np.c_[circle + 2 * np.c_[-np.cos(2 * angle), np.sin(2 * angle)], np.sin(3 * angle)]
    yield "knot", knot + rng.normal(0, 0.08, knot.shape), circle


NOISY_SHAPES = {name: case for name, *case in generate_noisy_shapes(np.random.default_rng(5))}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", NOISY_SHAPES)
def test_noisy_shapes_are_recovered(name, method):
    X, truth = NOISY_SHAPES[name]
    model = LocallyLinearEmbedding(method=method).fit(X)
    assert recovery(model.embedding_, truth).min() > 0.95
    assert (model.report_.coordinates, model.report_.notes) == ("isometric", [])


def draw_flat_manifold(rng):
    """A box with round holes and a skewed density, wrapped along a curve of random curvature."""
    d = rng.integers(1, 4)
    sides = np.r_[rng.uniform(3, 16 / d), np.ones(d - 1)]
    flat = rng.random((rng.integers(700, 2500) * d, d)) ** rng.uniform(1, 1.4, d) * sides
    for center in rng.random((rng.integers(3) * (d > 1), d)) * sides:
        flat = flat[np.linalg.norm(flat - center, axis=1) > 0.25]
    arc = np.linspace(0, sides[0], 4000)
    heading = rng.uniform(0, 4) * arc / sides[0] + rng.uniform(0, 0.8) * np.sin(
        rng.uniform(0, 2) * arc
    )
    curve = np.cumsum(np.c_[np.cos(heading), np.sin(heading)], axis=0) * arc[1]
    X = np.c_[*(np.interp(flat[:, 0], arc, column) for column in curve.T), flat[:, 1:]]
    X = rotate_to_features(X, rng.choice([d + 1, 20]))
    noise = rng.choice([0, 0.005, 0.015]) * rng.standard_normal(X.shape)
    return (X + noise) * 10 ** rng.uniform(-3, 3), flat


@pytest.mark.parametrize("seed", range(40))
def test_random_flat_manifolds_are_recovered(seed):
    X, truth = draw_flat_manifold(np.random.default_rng(seed))
    model = LocallyLinearEmbedding(n_components=truth.shape[1], method=METHODS[seed % 4]).fit(X)
    assert recovery(model.embedding_, truth).min() > 0.95
    assert model.report_.faithful


@pytest.mark.parametrize(
    "kind", ["dense", "sparse", "distances", "graph", "landmarks", "tiny", "two components"]
)
def test_scales_give_the_input_units(kind):
    X = ROLL[:3000]
    truth = SHEET[:3000]
    unit = 1e-120 if kind == "tiny" else 1
    data = {
        "sparse": lambda: make_sparse(X),
        "distances": lambda: cdist(X, X),
        "graph": lambda: kneighbors_graph(X, 20, mode="distance"),
        "two components": lambda: np.r_[X, X[:2500] + 500],
    }.get(kind, lambda: X * unit)()
    model = LocallyLinearEmbedding(
        metric="precomputed" if kind in ("distances", "graph") else "euclidean",
        n_landmarks=2000 if kind == "landmarks" else None,
    ).fit(data)
    Y = model.embedding_
    np.testing.assert_allclose(Y.T @ Y, np.eye(2), atol=1e-12)
    np.testing.assert_allclose(Y.mean(axis=0), 0, atol=1e-12)
    scaled = (Y * model.scales_ / unit)[:3000]
    assert procrustes(truth, scaled)[2] < 0.005
    assert scaled.var(axis=0).sum() == pytest.approx(truth.var(axis=0).sum(), rel=0.1)


def test_a_clean_roll_is_exact_and_needs_no_eigenvectors():
    X, truth = swiss_roll(5000)
    model = LocallyLinearEmbedding().fit(X)
    assert (model.report_.output_kind, model.report_.n_eigenvectors) == ("smoothed", 0)
    assert procrustes(truth, model.embedding_ * model.scales_)[2] < 1e-4
    quotients = ((model.embedding_ - model.weights_ @ model.embedding_) ** 2).sum(axis=0)
    np.testing.assert_allclose(model.eigenvalues_, quotients, rtol=1e-4)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("n_outliers", [0, 100])
def test_an_s_curve_keeps_its_width(seed, n_outliers):
    rng = np.random.default_rng(seed)
    angle, height = (rng.random((2, 3000 if n_outliers else 1500)) - 0.5) * [[3 * np.pi], [2]]
    X = np.c_[np.sin(angle), height, np.sign(angle) * (np.cos(angle) - 1)]
    X += rng.normal(0, 0.0003 * n_outliers, X.shape)
    X = np.r_[X, rng.uniform(-1, 1, (n_outliers, 3)) * [1, 1, 2]]
    Y = LocallyLinearEmbedding().fit_transform(X)
    assert recovery(Y[: len(angle)], np.c_[angle, height]).min() > 0.95


def test_a_thin_curled_strip_is_not_taken_for_a_plane_curve(rng):
    flat = rng.random((9000, 2)) * [40, 1]
    Y = LocallyLinearEmbedding().fit_transform(10 * bend_to_cylinder(flat / 10))
    assert recovery(Y, flat).min() > 0.99


@pytest.mark.parametrize("is_curved", [False, True])
def test_a_long_tail_keeps_its_true_position(is_curved, rng):
    flat = rng.lognormal(0, 1, (2500, 2))
    X = 40 * bend_to_cylinder(flat / 40) if is_curved else rotate_to_features(flat, 4)
    model = LocallyLinearEmbedding().fit(X)
    assert model.report_.outliers
    assert recovery(model.embedding_, flat).min() > 0.98


def test_a_branching_plane_curve_keeps_its_shape(rng):
    flat = rng.random((1500, 1)) * np.array([[0, -3], [2, 2], [-2, 2]])[rng.integers(3, size=1500)]
    assert (
        recovery(LocallyLinearEmbedding().fit_transform(rotate_to_features(flat, 5)), flat).min()
        > 0.999
    )


def test_a_thin_cylinder_stays_a_ring(rng):
    flat = rng.random((3000, 2)) * [2 * np.pi, 0.15]
    X = bend_to_cylinder(flat)
    assert recovery(LocallyLinearEmbedding().fit_transform(X), X[:, :2]).min() > 0.98


@pytest.mark.parametrize(("dimension", "bend"), [(4, 2.0), (5, 0.5), (6, 1.0)])
def test_boxes_of_many_dimensions_are_recovered(dimension, bend):
    X, truth = curved_box(5000, dimension, 30, bend)
    model = LocallyLinearEmbedding(n_components=dimension).fit(X)
    assert recovery(model.embedding_, truth).min() > 0.95
