"""The command `fastlle warmup`, which compiles every kernel ahead of a job."""

import time
import warnings
from argparse import Namespace
from collections.abc import Generator, Iterator
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist, cosine

from fastlle.analysis.diagnostics import diagnose
from fastlle.analysis.importance import compute_feature_importance
from fastlle.analysis.quality import quality
from fastlle.data import create_dataset
from fastlle.data.ownership import copy_input
from fastlle.errors import InputError
from fastlle.estimator import LocallyLinearEmbedding
from fastlle.gallery import curved_box, swiss_roll
from fastlle.kernels import pool, precompile
from fastlle.kernels.cache import get_cache_directory
from fastlle.kernels.elementwise import allocate_resident
from fastlle.neighbors.rare_columns import plan_rare_column_search
from fastlle.options import METHODS, Options
from fastlle.pipeline.fit import fit_model
from fastlle.pipeline.model import Model
from fastlle.runtime.threads import limit_threads
from fastlle.stages import neighbor_graph

_DTYPES = "float64", "float32", "uint8"  # other integers up to 2 ** 24 are read as float32
_DEMO_SAMPLE_COUNT = 100_000
_LARGE_SAMPLE_COUNT = 250_000  # enough to split a tree's root in parallel


def _fit_and_transform(data_name: str, X: Any, **options: Any) -> Generator[str, None, Model]:
    name = " ".join(
        [
            data_name,
            *(f"{key}={getattr(value, '__name__', value)}" for key, value in options.items()),
        ]
    )
    model = fit_model(X, Options(**options))
    yield f"fit {name}"
    model.transform(X)
    if X.dtype != float:
        model.transform(X.astype(float))
    yield f"transform {name}"
    return model


def _run_methods() -> Iterator[str]:
    sheet = curved_box(3000, 2, 40)[0]
    messy_sheet = np.vstack([sheet, sheet[:5], sheet + 1000])  # duplicates and two components
    solid = curved_box(12_000, 8, 16)[0]  # too costly to factor, so the solver iterates
    roll = swiss_roll(_DEMO_SAMPLE_COUNT, noise=0.3)[0]
    # A fit is predicted by the first of the best matching workloads, so the most common are first.
    yield from _fit_and_transform("roll", roll)
    yield from _fit_and_transform("solid", solid)
    yield from _fit_and_transform("small roll", roll[:2000], reg=1e-3)  # a float64 factor
    yield from _fit_and_transform("roll", roll, reg=1e-3)
    yield from _fit_and_transform("solid", solid, neighbors_algorithm="nndescent")
    yield from _fit_and_transform("solid", solid, n_components=3)
    for method in METHODS:
        for coordinates in "lowest", "auto":
            options = {"method": method, "coordinates": coordinates}
            yield from _fit_and_transform("messy sheet", messy_sheet, symmetric=True, **options)
    for method in "standard", "ltsa":  # the two kinds of operator
        for coordinates in "lowest", "independent":
            yield from _fit_and_transform("solid", solid, method=method, coordinates=coordinates)
    model = yield from _fit_and_transform("sheet", sheet, reg=1e-3, reg_rule="tangent")
    model.inverse_transform(model.embedding)
    yield "inverse_transform"
    quality(sheet, model.embedding)
    yield "quality"
    compute_feature_importance(LocallyLinearEmbedding().fit(sheet))
    yield "compute_feature_importance"
    labels = np.arange(len(solid)) % 3
    estimator = LocallyLinearEmbedding(target_weight=0.5).fit(solid[::2], labels[::2])
    yield "supervised fit"
    estimator.update(solid[1::2], labels[1::2]).transform(solid[:9] + 0.1)
    yield "update"
    diagnose(sheet)
    yield "diagnose"


def _run_input_kinds() -> Iterator[str]:
    sheet = 127 * (1 + curved_box(600, 2, 300)[0])  # in the range of uint8
    solid = 127 * (1 + curved_box(600, 30, 300)[0])
    distances = cdist(sheet, sheet) / 20
    large_solid = 127 * (1 + curved_box(_LARGE_SAMPLE_COUNT, 3, 4)[0])
    for dtype in _DTYPES:
        neighbor_graph(large_solid.astype(dtype))
        yield f"neighbor_graph {dtype}"
        yield from _fit_and_transform(dtype, sheet.astype(dtype), neighbors_algorithm="kd_tree")
        yield from _fit_and_transform(f"narrow {dtype}", sheet[:, :9].astype(dtype))
        yield from _fit_and_transform(dtype, sheet.astype(dtype), metric="cosine")
        for metric in "euclidean", "cosine":
            options = {"metric": metric, "neighbors_algorithm": "nndescent"}
            yield from _fit_and_transform(dtype, solid.astype(dtype), **options)
            yield from _fit_and_transform(f"low-rank {dtype}", sheet.astype(dtype), **options)
        # This takes the all-pairs search, and Gram matrices from shared products.
        yield from _fit_and_transform(dtype, solid.astype(dtype), n_neighbors=60)
        yield from _fit_and_transform(dtype, distances.astype(dtype), metric="precomputed")
    large_line = create_dataset(np.arange(2.0 * _LARGE_SAMPLE_COUNT)[:, None])
    large_line.sort_by_hash().compute_sample_hashes()
    allocate_resident((_LARGE_SAMPLE_COUNT, 8))
    yield "sample hashes and layout of a large input"
    # NN-Descent needs 16-bit codes to resolve compact clusters that are far apart.
    clusters = solid + 50_000 * (np.arange(len(solid)) % 2)[:, None]
    for dtype in "float64", "float32":
        copy_input(create_dataset(np.zeros((_LARGE_SAMPLE_COUNT, 40), dtype)))
        yield f"large {dtype} input"
        neighbor_graph(clusters.astype(dtype), neighbors_algorithm="nndescent")
        yield f"neighbor_graph {dtype} clusters"
    for metric in "manhattan", "canberra", "mahalanobis":
        yield from _fit_and_transform("narrow", sheet[:, :9], metric=metric)
    yield from _fit_and_transform("wide", sheet[:, :30], metric="manhattan")  # too wide for a tree
    yield from _fit_and_transform("narrow", sheet[:60, :9], metric=cosine)  # a Python function
    incomplete_sheet = sheet[:, :9].copy()
    incomplete_sheet.flat[::23] = np.nan
    yield from _fit_and_transform("incomplete", incomplete_sheet, metric="nan_euclidean")
    graph = neighbor_graph(sheet)
    yield "neighbor_graph"
    yield from _fit_and_transform("graph", graph, metric="precomputed")
    sparse_sheet = sparse.csr_array(sheet * (sheet > np.quantile(sheet, 0.8)))
    model = yield from _fit_and_transform("sparse", sparse_sheet, metric="jaccard")
    quality(sparse_sheet, model.embedding, metric="jaccard")
    yield "quality sparse metric=jaccard"
    model = yield from _fit_and_transform("sparse", sparse_sheet)
    model.dataset.compute_squared_distances(np.arange(2), np.arange(2))
    yield "distances of sparse pairs"
    # A fit plans an approximate search only for large data.
    index = model.solved_index
    samples = np.arange(9)
    neighbors = index.query_nearest(index.dataset.take(samples), 12, skip_self=True)
    plan_rare_column_search(index, samples, neighbors, min_recall=0.9)
    yield "approximate sparse search"


def run_workloads() -> Iterator[str]:
    """Run small jobs that together use every kernel. Yield the name of each after it has run."""
    with warnings.catch_warnings(action="ignore"), limit_threads():
        yield from _run_methods()
        yield from _run_input_kinds()


def run(arguments: Namespace) -> None:
    directory = get_cache_directory()
    if directory is None:
        raise InputError("No cache directory is writable. Set NUMBA_CACHE_DIR to a writable one.")
    start_time = time.perf_counter()
    with limit_threads():
        precompile.request_all_entries()
        list(run_workloads())
    pool.compile_worker_loops()
    print(f"compiled into {directory} in {time.perf_counter() - start_time:.0f} s")
