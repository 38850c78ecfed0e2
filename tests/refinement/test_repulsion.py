"""Both ways to sum the repulsion, against its definition."""

import numpy as np
import pytest

from fastlle.refinement.convolution import OddConvolution
from fastlle.refinement.repulsion import (
    Grid,
    MeshRepulsion,
    _compute_force_law,
    compute_direct_repulsion,
)
from fastlle.runtime.communicator import SERIAL_COMM
from fastlle.runtime.threads import limit_threads


def compute_expected_repulsion(layout, strength):
    offsets = layout[:, None].astype(float) - layout
    return strength * np.mean(offsets / (1 + np.sum(offsets**2, axis=2, keepdims=True)) ** 2, 1)


@pytest.mark.parametrize("n_axes", [1, 2, 3])
def test_repulsion_matches_its_definition(rng, n_axes):
    layout = (rng.uniform(-1, 1, (300, n_axes)) * [4, 3, 2][:n_axes] + 1).astype(np.float32)
    expected = compute_expected_repulsion(layout, 5.0)
    with limit_threads():
        direct = compute_direct_repulsion(layout, 5.0, SERIAL_COMM)
        repulsion = MeshRepulsion(Grid((75,) * n_axes, 0.25), len(layout), SERIAL_COMM)
        repulsion.compute_forces(-layout, 1.0)  # must leave nothing behind
        mesh = repulsion.compute_forces(layout, 5.0)
    np.testing.assert_allclose(direct, expected, atol=1e-5)
    assert np.linalg.norm(mesh - expected) < 0.03 * np.linalg.norm(expected)


@pytest.mark.parametrize("size", [15, 16])
def test_mesh_exerts_no_force_on_a_single_sample(size):
    layout = np.array([[1.3, -2.6]], np.float32)
    with limit_threads():
        force = MeshRepulsion(Grid((size, size), 1.0), 1, SERIAL_COMM).compute_forces(layout, 1.0)
    np.testing.assert_allclose(force, 0, atol=1e-6)


@pytest.mark.parametrize("size", [15, 16])
@pytest.mark.parametrize("n_axes", [2, 3])
def test_convolution_matches_the_fft(rng, n_axes, size):
    filters = _compute_force_law(Grid((size,) * n_axes, 0.5))
    signal = rng.random(filters.shape[1:])
    spectra = [np.fft.fftn(signal) * 1j * np.fft.fftn(each).imag for each in filters]
    expected = np.column_stack([np.fft.ifftn(each).real.ravel() for each in spectra])
    with limit_threads():
        convolution = OddConvolution(filters)
        convolution.signal[:] = signal.ravel()
        np.testing.assert_allclose(convolution.compute_field(), expected, atol=1e-4)
