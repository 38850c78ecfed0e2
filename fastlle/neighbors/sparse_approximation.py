"""Approximate search of sparse samples: through rare columns, or by pynndescent's NN-Descent."""

import logging
import sys
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from fastlle.graph.neighbor_graph import NeighborGraph
from fastlle.kernels import pool
from fastlle.kernels.types import Array
from fastlle.neighbors.base import GraphRequest, NeighborIndex
from fastlle.neighbors.rare_columns import ApproximateSearchPlan, plan_rare_column_search
from fastlle.neighbors.recall import ExactNeighborSample
from fastlle.runtime.threads import get_thread_count

logger = logging.getLogger(__name__)

_MAX_ATTEMPTS = 3
_MIN_RECALL_TO_RETRY = 0.7  # from a lower recall, more candidates cost more than the exact search
# Measured costs of pynndescent, in float32 multiply-adds.
_STARTUP_COST = 1e13  # it loads, and compiles its sparse code again, in every process
_COST_PER_EDGE = 4e4
_COST_PER_EDGE_AND_NONZERO = 5e4


def _find_candidates(X: Any, n_candidates: int, seed: int) -> Array:
    """Return each sample's candidates, which may include the sample itself, and -1."""
    if "pynndescent" not in sys.modules:
        logger.info("loading NN-Descent for sparse input, which compiles for a minute or two")
    from pynndescent import NNDescent

    with warnings.catch_warnings():
        # `rerank_candidates` searches those samples exactly.
        warnings.filterwarnings("ignore", "Failed to correctly find")
        model = NNDescent(X, n_neighbors=n_candidates, random_state=seed, n_jobs=get_thread_count())
        return model.neighbor_graph[0]


def _run_pynndescent(
    index: NeighborIndex, request: GraphRequest, n_candidates: int
) -> NeighborGraph:
    X = sparse.csr_matrix(index.dataset.data[index.dataset.indices], dtype=np.float32)
    candidates = pool.run_with_prange(_find_candidates, X, n_candidates, request.seed)
    return index.rerank_candidates(np.arange(len(candidates)), candidates, request.k)


def _plan_pynndescent(
    index: NeighborIndex, request: GraphRequest
) -> Iterator[ApproximateSearchPlan]:
    dataset = index.dataset
    if dataset.min_separation or not pool.is_prange_usable():
        return
    row_nnz = dataset.data.nnz / dataset.data.shape[0]
    edge_cost = _COST_PER_EDGE + _COST_PER_EDGE_AND_NONZERO * row_nnz
    n_candidates = request.k + 1 + max(8, request.k // 3)  # k, the sample itself, and a margin
    while n_candidates < len(dataset):
        yield ApproximateSearchPlan(
            name="nndescent",
            cost=_STARTUP_COST + len(dataset) * n_candidates * edge_cost,
            run=partial(_run_pynndescent, index, request, n_candidates),
        )
        n_candidates *= 2


def search_sparse_approximately(
    index: NeighborIndex, request: GraphRequest, exact_cost: float
) -> NeighborGraph | None:
    """Run the plans that cost less than the exact search, cheapest first, until one suffices."""
    plans = list(_plan_pynndescent(index, request))
    if not request.force_nndescent:
        if exact_cost <= request.negligible_cost:
            return None
        tuning = ExactNeighborSample(index, request)
        plans += plan_rare_column_search(index, tuning.samples, tuning.graph, request.min_recall)
        plans = [plan for plan in plans if plan.cost < exact_cost]
    plans.sort(key=lambda plan: plan.cost)
    for attempt in range(1, _MAX_ATTEMPTS + 1):
        if not plans:
            break
        plan = plans.pop(0)
        graph = plan.run()
        validation = ExactNeighborSample(index, request, attempt)
        recall = validation.estimate_recall(graph.take(validation.samples))
        if recall.lower_bound >= request.min_recall:
            recall.write_to(index, plan.name)
            return graph
        if recall.mean < _MIN_RECALL_TO_RETRY and not request.force_nndescent:
            plans = [other for other in plans if other.name != plan.name]
    return None
