"""The supervised graph of fully labeled samples, from one search within each class."""

from typing import NamedTuple

import numpy as np

from fastlle.data import Dataset
from fastlle.graph.neighbor_graph import NeighborGraph
from fastlle.neighbors.search import NeighborSearch
from fastlle.options import Options
from fastlle.runtime import progress
from fastlle.supervision.search import SupervisedSearch, create_search
from fastlle.supervision.target import Target

# From this weight on, classes are at least the median distance apart, so few samples have a
# neighbor in another class, and a search of all samples would be wasted.
_MIN_TARGET_WEIGHT = 1 / 3


class ClassGraph(NamedTuple):
    dataset: Dataset  # in the graph's order
    graph: NeighborGraph  # with true distances
    algorithm: str
    recall: float


def build_class_graph(
    dataset: Dataset,
    search: NeighborSearch,
    target: Target,
    options: Options,
    is_fitted: bool,
    min_recall: float,
) -> ClassGraph | None:
    """Return None where the labels are too few or too weak to confine the search."""
    is_labeled = target.classes and (target.codes[dataset.indices] >= 0).all()
    if not is_labeled or search.radius or options.target_weight < _MIN_TARGET_WEIGHT:
        return None
    supervised = create_search(search, dataset, target, options.target_weight)
    assert isinstance(supervised, SupervisedSearch)
    orders = []
    graphs = []
    recalls: dict[str, float] = {}  # the lowest of each algorithm
    start = 0
    for members, _ in target.iterate_groups(dataset.indices, dataset.indices):
        if len(members) > search.k + 2 * dataset.min_separation:
            with progress.suppress_progress():
                index = search.build_index(dataset.take(members))
                graph = search.build_graph(index, is_fitted, min_recall)
            recalls[index.name] = min(index.recall, recalls.get(index.name, 1.0))
            orders.append(members[index.order])
            graphs.append(graph.relabel_targets(start + np.arange(len(members))))
        else:
            no_edges = np.full((len(members), search.k), np.inf)
            orders.append(members)
            graphs.append(NeighborGraph.from_dense(np.zeros(no_edges.shape, np.int32), no_edges))
        start += len(members)
        progress.report_progress(start / len(dataset))
    if not recalls:
        return None
    dataset = dataset.take(np.concatenate(orders))
    graph = NeighborGraph.concatenate(graphs)
    # A sample of another class is at least `label_distance` away.
    squared_k_distances = graph.squared_distances[graph.indptr[1:] - 1]
    if len(queries := np.flatnonzero(squared_k_distances > supervised.label_distance**2)):
        edges = supervised.query_subset(dataset, queries, np.arange(len(dataset)))
        edges = supervised.restore_distances(dataset, queries, edges)
        graph = graph.replace_neighborhoods(queries, edges)
    algorithm, recall = min(recalls.items(), key=lambda item: item[1])
    return ClassGraph(dataset=dataset, graph=graph, algorithm=algorithm, recall=recall)
