"""Each kind of input and each tool, against the plain fit of the same samples."""

import argparse
from functools import partial

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

import fastlle
from bench.libraries import create_estimator
from bench.measure import measure_in_new_process, print_row
from fastlle.gallery import swiss_roll
from fastlle.pipeline import details

_N_WARM_UP_SAMPLES = 5000
_MAX_DENSE_DISTANCE_SAMPLES = 30_000  # a matrix of 7 GB


def _prepare_fit(X, **options):
    return partial(create_estimator("fastlle", **options).fit, X)


def _fit_model(X):
    return _prepare_fit(X)()


def _prepare_inverse_transform(X):
    model = _fit_model(X)
    return partial(model.inverse_transform, 0.999 * model.embedding_)


def _prepare_tl_lle(X):
    from anndata import AnnData

    return partial(fastlle.tl.lle, AnnData(X), reg=1e-3)


# Each maps a Swiss roll to the workload to time.
FEATURES = {
    "plain": _prepare_fit,
    "defaults": partial(_prepare_fit, reg="auto"),
    "precomputed": lambda X: _prepare_fit(cdist(X, X), metric="precomputed"),
    "distance graph": lambda X: _prepare_fit(fastlle.neighbor_graph(X, 15), metric="precomputed"),
    "sparse": lambda X: _prepare_fit(sparse.csr_array(X)),
    "cosine": lambda X: _prepare_fit(np.c_[X, np.full(len(X), 99)], metric="cosine"),
    **{
        metric: partial(_prepare_fit, metric=metric)
        for metric in ("manhattan", "mahalanobis", "nan_euclidean")
    },
    "minkowski": partial(_prepare_fit, metric="minkowski", metric_params={"p": 3}),
    "given graph": lambda X: partial(_prepare_fit(X), neighbors=fastlle.neighbor_graph(X, 12)),
    "radius": lambda X: _prepare_fit(X, radius=(7000 / len(X)) ** 0.5, n_neighbors="auto"),
    "symmetric": partial(_prepare_fit, symmetric=True),
    "min_separation": partial(_prepare_fit, min_separation=100),
    **{rule: partial(_prepare_fit, reg_rule=rule) for rule in ("mean", "fixed", "condition")},
    "landmarks": lambda X: _prepare_fit(X, n_landmarks=len(X) // 4),
    "independent": partial(_prepare_fit, coordinates="independent"),
    "linear": lambda X: partial(fastlle.NeighborhoodPreservingEmbedding(reg=1e-3).fit, X),
    "inverse_transform": _prepare_inverse_transform,
    "diagnose": lambda X: partial(fastlle.diagnose, X),
    "quality": lambda X: partial(fastlle.quality, X, _fit_model(X).embedding_),
    "rows_": lambda X: partial(details.describe_training_samples, _fit_model(X)._model),
    "training_distance": lambda X: partial(_fit_model(X).training_distance, X + 0.01),
    "explore": lambda X: partial(fastlle.explore, _fit_model(X), X[:, 0]),
    "tl.lle": _prepare_tl_lle,
}


def _prepare_feature(name, n_samples):
    FEATURES[name](swiss_roll(_N_WARM_UP_SAMPLES)[0])()
    workload = FEATURES[name](swiss_roll(n_samples)[0])

    def run_workload():
        workload()  # its result is not sent to the parent process

    return run_workload


def main():
    names = [name for name in FEATURES if name != "plain"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="*", default=[10_000, 100_000])
    parser.add_argument("--only", nargs="*", default=names, choices=names, metavar="FEATURE")
    parser.add_argument("--processes", type=int, default=3)
    arguments = parser.parse_args()
    measure = partial(measure_in_new_process, _prepare_feature, n_processes=arguments.processes)
    print_row("feature", *(f"{size:,} samples" for size in arguments.sizes), header=True)
    plain_seconds = {size: measure("plain", size).seconds for size in arguments.sizes}
    print_row("plain", *(f"{seconds:.3g} s" for seconds in plain_seconds.values()))

    def format_ratio(name, size):
        if name == "precomputed" and size > _MAX_DENSE_DISTANCE_SAMPLES:
            return "-"
        measurement = measure(name, size)
        return measurement.failure or f"{measurement.seconds / plain_seconds[size]:.1f}×"

    for name in arguments.only:
        print_row(name, *(format_ratio(name, size) for size in arguments.sizes))


if __name__ == "__main__":
    main()
