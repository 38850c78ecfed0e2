"""`update` against a fresh fit, in fastlle and in UMAP."""

import numpy as np
from sklearn.model_selection import cross_val_predict

import fastlle
from bench.data import create_parser, load_shuffled, parse_case, select_available
from bench.libraries import DISPLAY_NAMES, create_estimator, get_warm_up_samples
from bench.measure import create_worker, print_row, time_call
from bench.scores import create_classifier, has_class_labels

_BATCHES_PER_FIT = 10  # an update adds a tenth of the initial samples
_N_UPDATES = 10


def _compute_displacement(Y, updated_Y):
    """The mean squared displacement of Y's samples, over Y's variance; nothing is realigned."""
    return ((updated_Y[: len(Y)] - Y) ** 2).mean(axis=0).sum() / Y.var(axis=0).sum()


def _compute_new_class_recall(model, X, y):
    """Fit without one class and add it; return the fraction of it that 10-NN then recognizes."""
    is_new = y == y.max()
    model.fit(X[~is_new]).update(X[is_new])
    labels = np.r_[y[~is_new], y[is_new]]
    predictions = cross_val_predict(create_classifier(), model.embedding_, labels)
    return (predictions[labels == y.max()] == y.max()).mean()


def _evaluate(library, case, arguments):
    name, options = parse_case(case)
    X, y = load_shuffled(name, arguments.data, 2 * arguments.train)
    batch_size = len(X) // (_BATCHES_PER_FIT + _N_UPDATES)
    n_initial = _BATCHES_PER_FIT * batch_size
    batches = np.split(X[n_initial : n_initial + _N_UPDATES * batch_size], _N_UPDATES)
    initial_X = X[:n_initial]
    extended_X = X[: n_initial + batch_size]

    def create_model():
        return create_estimator(library, **{"reg": "auto"} | options)

    create_model().fit(get_warm_up_samples(initial_X)).update(batches[-1])
    fresh_seconds, fresh_Y = time_call(create_model().fit_transform, extended_X)
    model = create_model().fit(initial_X)
    initial_Y = model.embedding_.copy()
    update_seconds = time_call(model.update, batches[0])[0]
    updated_Y = model.embedding_.copy()
    for batch in batches[1:]:
        model.update(batch)
    recall = np.nan
    if has_class_labels(y):
        recall = _compute_new_class_recall(create_model(), initial_X, y[:n_initial])
    return {
        "displacement": f"{_compute_displacement(initial_Y, updated_Y):.1%}",
        "after ten updates": f"{_compute_displacement(initial_Y, model.embedding_):.1%}",
        "visible neighbors": fastlle.quality(extended_X, updated_Y).visible_neighbors,
        "of a fresh fit": fastlle.quality(extended_X, fresh_Y).visible_neighbors,
        "update, s": update_seconds,
        "fresh fit, s": fresh_seconds,
        "recall of a new class": recall,
    }


def main():
    parser = create_parser(__doc__, ["fashion"])
    parser.add_argument("--peers", nargs="*", choices=["umap"], default=["umap"])
    parser.add_argument("--train", type=int, default=10_000, help="the maximum initial size")
    arguments = parser.parse_args()
    cases = list(select_available(arguments.cases, arguments.data))
    for library in "fastlle", *arguments.peers:
        with create_worker() as worker:
            for case in cases:
                results = worker.submit(_evaluate, library, case, arguments).result()
                if library == "fastlle" and case == cases[0]:
                    print_row("library", "data", *results, header=True)
                print_row(DISPLAY_NAMES[library], case, *results.values())


if __name__ == "__main__":
    main()
