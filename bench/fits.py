"""Complete fits beside a peer, each in its own process."""

from collections import defaultdict

import numpy as np
from scipy.linalg import subspace_angles

from bench.data import create_parser, parse_case, select_available
from bench.libraries import PEERS, prepare_fit, prepare_transform
from bench.measure import measure_in_new_process, print_row

CASES = [
    *(f"roll:{n_samples}" for n_samples in (2000, 20_000, 100_000, 1_000_000)),
    *(f"roll:20000/{method}" for method in ("modified", "hessian", "ltsa")),
    "fashion:20000",
    "fashion",
    "indian_pines",
    "bunny",
    "roll:200000/transform",
    *(f"noisy-roll:{n_samples}/defaults" for n_samples in (100, 200, 500, 2000, 100_000)),
    "roll:100000/defaults",
]


def _format_angle(Y, peer_Y):
    if Y is None or peer_Y is None:
        return "-"
    angles = subspace_angles(Y - Y.mean(axis=0), peer_Y - peer_Y.mean(axis=0))
    return f"{np.degrees(angles.max()):.2g}°"


def _plot_times(curves, path):
    from matplotlib.figure import Figure

    ax = Figure((6, 4), layout="constrained").subplots()
    for library, points in curves.items():
        ax.loglog(*zip(*sorted(points), strict=True), "o-", label=library)
    ax.set(xlabel="samples", ylabel="seconds", title="Standard LLE of a Swiss roll, 12 neighbours")
    ax.grid(alpha=0.3)
    ax.legend()
    ax.figure.savefig(path, dpi=110)


def main():
    parser = create_parser(__doc__, CASES)
    parser.add_argument("--limit", type=float, default=900, help="each fit's timeout, in seconds")
    parser.add_argument("--peer", default="scikit-learn", choices=[*PEERS, "tapkee"])
    parser.add_argument("--plot", help="the path of a plot of time against sample count")
    parser.add_argument("--processes", type=int, default=3)
    arguments = parser.parse_args()
    cases = list(select_available(arguments.cases, arguments.data))
    curves = defaultdict(list)
    print_row("case", "fastlle", arguments.peer, "ratio", "angle", header=True)
    for case in cases:
        name, options = parse_case(case.removesuffix("/transform"))
        measurements = {
            library: measure_in_new_process(
                prepare_transform if case.endswith("/transform") else prepare_fit,
                library,
                name,
                arguments.data,
                options,
                timeout=arguments.limit,
                n_processes=arguments.processes,
            )
            for library in ("fastlle", arguments.peer)
        }
        ours, peer = measurements.values()
        angle = "-" if "defaults" in case else _format_angle(ours.result, peer.result)
        ratio = "-" if ours.failure else peer.format_ratio(ours.seconds)
        print_row(case, ours.format_cost(), peer.format_cost(), ratio, angle)
        for library, measurement in measurements.items():
            if name.startswith("roll") and case == name and not measurement.failure:
                curves[library].append((len(measurement.result), measurement.seconds))
    if arguments.plot:
        _plot_times(curves, arguments.plot)


if __name__ == "__main__":
    main()
