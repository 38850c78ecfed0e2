"""The largest jobs, on which no peer finishes in useful time."""

from bench.data import create_parser, parse_case, select_available
from bench.libraries import prepare_reported_fit
from bench.measure import measure_in_new_process, print_row

CASES = [
    *(f"vectors:1000000/{options}" for options in ("lowest", "lowest/metric=cosine", "defaults")),
    *(f"fashion/lowest/{method}" for method in ("standard", "modified", "hessian", "ltsa")),
    "fashion/lowest/n_components=24/n_neighbors=auto",
    *(f"words:{n_samples}/lowest/metric=cosine" for n_samples in (20_000, 200_000)),
    "clusters:100000:10000/lowest",
    *(f"roll:1000000/{options}" for options in ("standard", "defaults", "ltsa")),
]
_N_LISTED_STAGES = 4


def main():
    parser = create_parser(__doc__, CASES)
    parser.add_argument("--processes", type=int, default=3)
    arguments = parser.parse_args()
    cases = list(select_available(arguments.cases, arguments.data))
    print_row("case", "seconds", "GB", "search", "solver", "longest stages, s", header=True)
    for case in cases:
        name, options = parse_case(case)
        seconds, gigabytes, report, failure = measure_in_new_process(
            prepare_reported_fit, name, arguments.data, options, n_processes=arguments.processes
        )
        if failure:
            print_row(case, seconds, gigabytes, failure, "-", "-")
            continue
        stage_seconds = report["seconds"]
        longest = sorted(stage_seconds, key=stage_seconds.get, reverse=True)[:_N_LISTED_STAGES]
        stages = ", ".join(f"{stage} {stage_seconds[stage]:.1f}" for stage in longest)
        recall = f", recall {report['recall']:.3f}" if report["recall"] < 1 else ""
        print_row(case, seconds, gigabytes, report["search"] + recall, report["solver"], stages)


if __name__ == "__main__":
    main()
