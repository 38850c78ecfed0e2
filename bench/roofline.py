"""The heaviest stages on one thread, as fractions of the core's arithmetic and memory limits."""

import numpy as np
from threadpoolctl import threadpool_limits

from bench.data import create_parser, load_dataset, select_available
from bench.libraries import create_estimator
from bench.measure import measure_best_time, measure_read_bandwidth, print_row
from fastlle.eigensolvers.operators import NormalOperator
from fastlle.eigensolvers.solver import Eigensolver
from fastlle.kernels.csr import get_csr_arrays

_MATRIX_SIZE = 2000  # large enough for BLAS to reach its peak rate
_BYTES_PER_FACTOR_ENTRY = 16  # a solver step reads two float32 triangular factors twice


def _measure_flop_rate():
    matrix = np.ones((_MATRIX_SIZE, _MATRIX_SIZE))
    with threadpool_limits(1):
        return 2 * _MATRIX_SIZE**3 / measure_best_time(lambda: matrix @ matrix, 1)


def _compute_efficiencies(X, flop_rate, bandwidth):
    """Each stage's time at the limit, over its measured time; NaN if the stage did not run."""
    model = create_estimator("fastlle", n_jobs=1)
    runs = [model.fit(X).report_.seconds for _ in range(3)]
    solved = model._model.solved
    operator = NormalOperator(get_csr_arrays(model.weights_[solved][:, solved]))
    plan = Eigensolver().plan_factorization(operator, 0)
    n_samples, n_features = X.shape
    k = model.n_neighbors_
    factor_bytes = _BYTES_PER_FACTOR_ENTRY * plan.entries
    ideal_seconds = {
        "neighbours": n_samples**2 * n_features / (2 * flop_rate),  # half of the pairs, in float32
        "weights": n_samples * (2 * k**2 * n_features + k**3 / 3) / flop_rate,
        "factor": plan.flops / (2 * flop_rate),
        "eigenvectors": factor_bytes * model.report_.solver_steps / bandwidth,
    }
    return [
        seconds / min(run.get(stage, np.nan) for run in runs)
        for stage, seconds in ideal_seconds.items()
    ]


def main():
    arguments = create_parser(__doc__, ["roll:200000", "fashion:20000"]).parse_args()
    names = list(select_available(arguments.cases, arguments.data))
    flop_rate = _measure_flop_rate()
    bandwidth = measure_read_bandwidth()
    print(f"One core: {flop_rate / 1e9:.0f} GFlop/s in float64, {bandwidth / 1e9:.0f} GB/s.\n")
    print_row("data", "search, of all pairs", "weights", "factor", "eigenvectors", header=True)
    for name in names:
        X = load_dataset(name, arguments.data)[0]
        print_row(name, *_compute_efficiencies(X, flop_rate, bandwidth))


if __name__ == "__main__":
    main()
