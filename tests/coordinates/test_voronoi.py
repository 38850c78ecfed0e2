import numpy as np
import pytest
from scipy.sparse.csgraph import dijkstra

from fastlle.coordinates.voronoi import coarsen_graph
from fastlle.data import create_dataset
from fastlle.neighbors.search import NeighborSearch


@pytest.mark.parametrize("seed", range(3))
def test_cells_and_their_costs_match_dijkstra(seed):
    rng = np.random.default_rng(seed)
    graph = NeighborSearch(8).build_index(create_dataset(rng.random((900, 2)))).build_graph(8)
    seeds = rng.choice(900, 40, replace=False)
    cells, coarse = coarsen_graph(graph, seeds)
    costs = dijkstra(graph.to_csr_array(graph.squared_distances).T, indices=seeds).T
    tolerance = 0.05 * np.median(graph.squared_distances)  # costs are rounded to integers
    own_costs = costs[np.arange(900), cells]
    np.testing.assert_allclose(own_costs, costs.min(axis=1), atol=tolerance)

    expected = np.full((40, 40), np.inf)
    sources = graph.get_sources()
    paths = own_costs[sources] + graph.squared_distances + own_costs[graph.indices]
    np.minimum.at(expected, (cells[sources], cells[graph.indices]), paths)
    np.fill_diagonal(expected, np.inf)
    actual = np.full((40, 40), np.inf)
    actual[coarse.get_sources(), coarse.indices] = coarse.squared_distances
    np.testing.assert_allclose(actual, np.minimum(expected, expected.T), atol=2 * tolerance)
