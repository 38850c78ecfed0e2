"""`report_.faithful` is measured: each kind of defect must clear it."""

from dataclasses import replace

import numpy as np
import pytest

from fastlle import LocallyLinearEmbedding
from fastlle.alignment.methods import compute_local_alignment
from fastlle.coordinates import faithfulness, isometric
from fastlle.coordinates.isometric import find_isometric_candidates, measure_free_layout
from fastlle.data import create_dataset
from fastlle.options import Options
from fastlle.pipeline.components import join_components
from fastlle.pipeline.fit import prepare_graph
from fastlle.pipeline.neighborhoods import find_neighborhoods
from helpers.shapes import bend_to_cylinder, make_sheet

STRIP = np.random.default_rng(0).random((6000, 2)) * [16, 1]


@pytest.fixture(scope="module")
def strip_component():
    options = Options()
    neighbors = find_neighborhoods(create_dataset(5 * bend_to_cylinder(STRIP / 5)), options)
    components = prepare_graph(neighbors, options).components
    solved = neighbors.dataset.take(components.indices)
    matrix, _ = compute_local_alignment(solved, components.graph, options)
    return join_components(components, matrix, solved, options)


def bend_in_plane(x, y, radius=60):
    return np.c_[(radius + y) * np.sin(x / radius), (radius + y) * np.cos(x / radius)]


def test_a_bend_is_caught_although_every_neighbourhood_is_intact(strip_component):
    x, y = STRIP[strip_component.dataset.indices].T
    assert measure_free_layout(strip_component, np.c_[x, y])[1]
    bent = bend_in_plane(x, y)
    distortion, is_faithful = measure_free_layout(strip_component, bent)
    assert distortion < 0.01
    assert not faithfulness.has_fold(strip_component, bent)
    assert not is_faithful


def test_extra_columns_are_tested_on_an_atlas_of_the_local_dimension(monkeypatch, strip_component):
    component = replace(strip_component, n_components=3)
    x, y = STRIP[component.dataset.indices].T
    harmonic = 0.005 * np.cos(9 * x)
    assert not measure_free_layout(component, np.c_[bend_in_plane(x, y), harmonic])[1]
    monkeypatch.delattr(isometric, "find_isometric_candidates")
    assert measure_free_layout(component, np.c_[x, y, harmonic])[1]


def test_a_fold_is_caught_although_it_keeps_lengths(strip_component):
    x, y = STRIP[strip_component.dataset.indices].T
    distortion, is_faithful = measure_free_layout(strip_component, np.c_[abs(x - 3), y])
    assert distortion < 0.1
    assert not is_faithful


@pytest.mark.parametrize("crease", [0, 0.5, 3, 8])
def test_only_a_layout_without_a_fold_skips_the_search_for_one(crease, strip_component):
    x, y = STRIP[strip_component.dataset.indices].T
    assert faithfulness.can_be_folded(strip_component, np.c_[abs(x - crease), y]) == (crease > 0)


def test_a_tear_is_caught_although_it_is_local(strip_component):
    x, y = STRIP[strip_component.dataset.indices].T
    atlas = find_isometric_candidates(strip_component)[0].atlas
    assert atlas.measure_layout(strip_component, np.c_[x, y])[1]
    torn = np.c_[x, y + 3 * (y > 0.5)]
    assert not faithfulness.has_fold(strip_component, torn)
    assert not atlas.measure_layout(strip_component, torn)[1]


def make_sphere(n_samples, rng):
    X = rng.standard_normal((n_samples, 3))
    return X / np.linalg.norm(X, axis=1, keepdims=True)


@pytest.mark.parametrize("coordinates", ["auto", "isometric", "independent", "lowest"])
@pytest.mark.parametrize("shape", ["sphere", "cylinder", "slab", "ring"])
def test_shapes_that_do_not_lie_flat_are_reported(shape, coordinates, rng):
    flat = rng.random((1500, 2)) * [2 * np.pi, 3]
    X = {
        "sphere": make_sphere(1500, rng),
        "cylinder": bend_to_cylinder(flat),
        "slab": rng.standard_normal((1500, 3)) * [4, 2, 0.8],
        "ring": bend_to_cylinder(flat)[:, :2],
    }[shape]
    model = LocallyLinearEmbedding(n_components=X.shape[1] - 1, coordinates=coordinates).fit(X)
    assert not model.report_.faithful
    assert "not faithful" in model.report_.notes[0]


def test_every_sizeable_component_counts(rng):
    sheet = make_sheet(3000)[0]
    assert LocallyLinearEmbedding().fit(np.r_[sheet, sheet[:300] + 50]).report_.faithful
    report = LocallyLinearEmbedding().fit(np.r_[sheet, make_sphere(300, rng) + 50]).report_
    assert report.coordinates == "isometric"
    assert not report.faithful
