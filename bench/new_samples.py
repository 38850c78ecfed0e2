"""The 10-NN accuracy of new samples after `transform`, for unsupervised and supervised fits."""

import itertools

import numpy as np

from bench.data import create_parser, load_shuffled, parse_case, select_available
from bench.libraries import DISPLAY_NAMES, create_estimator, get_warm_up_samples
from bench.measure import create_worker, print_row, time_call
from bench.scores import create_classifier

_TEST_RATIO = 0.3  # new samples for each training sample
_TARGET_WEIGHT = 0.5  # UMAP's default
_PARTIAL_LABEL_FRACTION = 0.05
_TARGETS = {
    "none": lambda y, rng: None,
    "all": lambda y, rng: y,
    "partial": lambda y, rng: np.where(rng.random(len(y)) < _PARTIAL_LABEL_FRACTION, y, -1),
    "shuffled": lambda y, rng: rng.permutation(y),
}


def _evaluate(library, case, n_components, labels, arguments):
    """Return the fit's seconds, and the accuracy of a classifier on its output."""
    name, options = parse_case(case)
    X, y = load_shuffled(name, arguments.data, round(arguments.train * (1 + _TEST_RATIO)))
    n_train = round(len(X) / (1 + _TEST_RATIO))
    train_X, test_X = np.split(X, [n_train])
    train_y, test_y = np.split(y.astype(int), [n_train])
    target = _TARGETS[labels](train_y, np.random.default_rng(0))
    options = {"reg": "auto", "n_components": n_components} | options
    if target is not None:
        options["target_weight"] = _TARGET_WEIGHT
    warm_up_target = None if target is None else get_warm_up_samples(target)
    create_estimator(library, **options).fit(get_warm_up_samples(train_X), warm_up_target)
    model = create_estimator(library, **options)
    seconds, Y = time_call(model.fit_transform, train_X, target)
    # With shuffled labels throughout, anything above chance is a leak.
    classifier = create_classifier().fit(Y, target if labels == "shuffled" else train_y)
    return seconds, classifier.score(model.transform(test_X), test_y)


def main():
    parser = create_parser(__doc__, ["fashion", "indian_pines", "coil20"])
    parser.add_argument("--peers", nargs="*", choices=["pca", "umap"], default=["pca", "umap"])
    parser.add_argument("--dimensions", type=int, nargs="+", default=[2, 10])
    parser.add_argument(
        "--labels", nargs="+", choices=_TARGETS, default=["none"], help="what the fit is given"
    )
    parser.add_argument("--train", type=int, default=10_000, help="the maximum training size")
    arguments = parser.parse_args()
    cases = list(select_available(arguments.cases, arguments.data))
    print_row("library", "data", "d", "labels", "fit, s", "10-NN accuracy", header=True)
    for library in "fastlle", *arguments.peers:
        label_choices = ["none"] if library == "pca" else arguments.labels
        with create_worker() as worker:
            for setting in itertools.product(cases, arguments.dimensions, label_choices):
                result = worker.submit(_evaluate, library, *setting, arguments).result()
                print_row(DISPLAY_NAMES[library], *setting, *result)


if __name__ == "__main__":
    main()
