"""Fit each data set once in each library, then score, save and draw the layouts."""

from pathlib import Path

import numpy as np

from bench.data import create_parser, load_shuffled, parse_case, select_available
from bench.libraries import DISPLAY_NAMES, PEERS, compute_embedding, get_warm_up_samples
from bench.measure import create_worker, print_row, time_call
from bench.picture import DEFAULT_LAYOUT_DIRECTORY, draw_layouts, get_layout_path
from bench.scores import Scores, compute_scores

CASES = ["frey", "indian_pines", "pbmc3500", "bunny", "mammoth", "coil20", "diamonds", "fashion"]
_MIXED_UNIT_DATASETS = {"diamonds"}
_COLUMNS = "seconds", *Scores._fields


def _load_samples(name, data_directories, max_samples):
    """A subset has no duplicates, which would make its true neighbors ambiguous."""
    X, y = load_shuffled(name, data_directories, max_samples)
    if name in _MIXED_UNIT_DATASETS:
        X = (X - X.mean(axis=0, dtype=float)) / X.std(axis=0, dtype=float)
    if max_samples is None:
        return X, y
    indices = np.sort(np.unique(X, axis=0, return_index=True)[1])
    return X[indices].astype(float), None if y is None else y[indices]


def _fit_and_save(library, case, arguments):
    name, options = parse_case(case)
    options = {"reg": "auto"} | options
    X, y = _load_samples(name, arguments.data, arguments.max_samples)
    compute_embedding(library, get_warm_up_samples(X), options)
    seconds, Y = time_call(compute_embedding, library, X, options)
    scores = compute_scores(X, y, Y, options.get("metric", "euclidean"))
    labels = {} if y is None else {"y": y}
    path = get_layout_path(arguments.output, case, library)
    np.savez(path, Y=Y, seconds=seconds, **scores._asdict(), **labels)


def main():
    parser = create_parser(__doc__, CASES)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=["umap"])
    parser.add_argument("--max-samples", type=int, help="score a random subset of each data set")
    parser.add_argument("--output", type=Path, default=DEFAULT_LAYOUT_DIRECTORY)
    parser.add_argument(
        "--reuse", action="store_true", help="take a peer's saved result, if there is one"
    )
    arguments = parser.parse_args()
    cases = list(select_available(arguments.cases, arguments.data))
    if arguments.max_samples:
        arguments.output /= f"max-{arguments.max_samples}"
    arguments.output.mkdir(parents=True, exist_ok=True)
    libraries = ["fastlle", *arguments.peers]
    print_row("library", "data", *(name.replace("_", " ") for name in _COLUMNS), header=True)
    for library in libraries:
        rows = []
        with create_worker() as worker:
            for case in cases:
                path = get_layout_path(arguments.output, case, library)
                if library == "fastlle" or not (arguments.reuse and path.exists()):
                    worker.submit(_fit_and_save, library, case, arguments).result()
                with np.load(path) as saved:
                    rows.append([float(saved[column]) for column in _COLUMNS])
                print_row(DISPLAY_NAMES[library], case, *rows[-1])
        if len(rows) > 1:
            means = np.ma.masked_invalid(rows).mean(axis=0).filled(np.nan)
            print_row(DISPLAY_NAMES[library], "**mean**", *means)
    figure_path = arguments.output / "layouts.png"
    draw_layouts(arguments.output, cases, libraries).savefig(figure_path)
    print(f"\nWrote {figure_path}.")


if __name__ == "__main__":
    main()
