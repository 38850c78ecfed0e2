""" "auto" against every explicit search and solver, and against scikit-learn, over data shapes."""

import argparse
import warnings

import fastlle
from bench.data import load_dataset
from bench.libraries import get_warm_up_samples, prepare_fit
from bench.measure import measure_best_time, measure_in_new_process, print_row

CASES = [
    *((f"box:2000:2:{n_features}", {}) for n_features in (3, 8, 64, 512, 4096)),
    *((f"box:8000:{dimension}:64", {}) for dimension in (1, 3, 5, 8, 30)),
    ("box:8000:6:6", {}),
    ("box:2000:30:4096", {}),
    ("box:2000:8:4096", {"n_neighbors": 100}),
    *(("noise:2000:784", {"n_neighbors": k}) for k in (12, 30, 100)),
    ("noise:2000:784", {"n_neighbors": 100, "n_components": 32}),
    *(("noise:2000:50", {"method": method}) for method in ("modified", "ltsa")),
    *(("box:4000:3:64", {"dtype": "float32", "n_neighbors": k}) for k in (5, 30, 100)),
    *(("box:2000:8:128", {"n_neighbors": 50, "n_components": d}) for d in (1, 8, 32)),
    *(
        ("box:2000:3:128", {"n_neighbors": k, "method": method})
        for method in ("modified", "hessian", "ltsa")
        for k in (8, 100)
    ),
]
# Sizes at which an approximate search could win; the peer would take hours.
LARGE_DATASETS = ["vectors:100000", "vectors:300000", "box:300000:30:128"]
EXPLICIT_CHOICES = {
    "neighbors_algorithm": ("kd_tree", "brute"),
    "eigen_solver": ("shift-invert", "lobpcg"),
}


def _prepare_search(name, algorithm):
    X = load_dataset(name)[0]
    fastlle.neighbor_graph(get_warm_up_samples(X), neighbors_algorithm=algorithm)
    return lambda: fastlle.neighbor_graph(X, neighbors_algorithm=algorithm).nnz


def _compare_searches(names):
    algorithms = "auto", "brute", "nndescent"
    print_row("search, s", *algorithms, header=True)
    for name in names:
        measurements = (
            measure_in_new_process(_prepare_search, name, algorithm, n_processes=1)
            for algorithm in algorithms
        )
        print_row(name, *(measurement.seconds for measurement in measurements))


def _compare_choices(timeout):
    warnings.simplefilter("ignore")
    columns = "seconds", "against the best choice", "against scikit-learn"
    print_row("data", "options", *columns, header=True)
    choices = [{key: value} for key, values in EXPLICIT_CHOICES.items() for value in values]
    for name, options in CASES:
        times = [
            measure_best_time(prepare_fit("fastlle", name, (), options | choice), 0.3)
            for choice in [{}, *choices]
        ]
        peer = measure_in_new_process(
            prepare_fit, "scikit-learn", name, (), options, timeout=timeout
        )
        label = " ".join(f"{key}={value}" for key, value in options.items())
        slowdown = f"{times[0] / min(times):.2f}"
        print_row(name, label, times[0], slowdown, peer.format_ratio(times[0]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--limit", type=float, default=10, help="scikit-learn's timeout, in seconds"
    )
    parser.add_argument("--large", nargs="*", help="instead, time the searches on large data")
    arguments = parser.parse_args()
    if arguments.large is None:
        _compare_choices(arguments.limit)
    else:
        _compare_searches(arguments.large or LARGE_DATASETS)


if __name__ == "__main__":
    main()
