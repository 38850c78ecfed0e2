"""The kernels of `fastlle.refinement` as bounds-checked Python (NUMBA_DISABLE_JIT=1)."""

import numpy as np
import pytest
from scipy import sparse

from fastlle.graph.neighbor_graph import NeighborGraph
from fastlle.refinement import continue_refinement, interpolate_refined, optimizer, refine_layout
from fastlle.refinement.repulsion import Grid
from fastlle.refinement.schedule import Schedule
from fastlle.runtime.threads import limit_threads
from helpers.references import find_nearest


@pytest.mark.parametrize("is_direct", [False, True])
@pytest.mark.parametrize("n_axes", [1, 2, 3])
def test_samples_on_the_boundary_stay_inside_the_grid(monkeypatch, rng, n_axes, is_direct):
    grid = Grid(shape=(5,) * n_axes, spacing=2.0)
    schedule = Schedule(
        grid=grid, is_direct=is_direct, repulsions=np.full(3, 1e4), squared_widths=np.full(3, 8.0)
    )
    monkeypatch.setattr(optimizer, "plan_schedule", lambda *_: schedule)
    X = rng.normal(size=(12, n_axes))
    X[0] = -1e6
    with limit_threads():
        graph = NeighborGraph.from_dense(find_nearest(X, 3), np.ones((12, 3)))
        layout = refine_layout(graph, X)
        continued = continue_refinement(graph, X, 8, is_settled=False)
    assert np.ptp(continued, axis=0).max() <= 2.001 * grid.max_radius
    assert np.linalg.norm(layout, axis=1).max() == pytest.approx(grid.max_radius, rel=1e-5)


def test_interpolation_ignores_negative_and_distant_weights():
    weights = sparse.csr_array([[0.6, -0.2, 0.6, 0], [0, 0.1, 0, 0.9]])
    layout = np.array([[0, 0, 0], [500, 0, 0], [0, 0, 0.1], [0, 7, 0]])
    with limit_threads():
        result = interpolate_refined(weights, layout)
    np.testing.assert_allclose(result, [[0, 0, 0.05], [0, 7, 0]], atol=1e-6)
