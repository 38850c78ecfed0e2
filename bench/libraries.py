"""The same fit in each library, on all allowed cores and after the same warm-up."""

import numpy as np

from bench.data import load_dataset

DISPLAY_NAMES = {
    "fastlle": "fastlle",
    "scikit-learn": "scikit-learn",
    "pca": "PCA",
    "umap": "UMAP",
    "opentsne": "openTSNE",
    "pacmap": "PaCMAP",
}
PEERS = [library for library in DISPLAY_NAMES if library != "fastlle"]
_N_WARM_UP_SAMPLES = 5000  # from 4,096 on, UMAP compiles the code that it uses for large data
_TAPKEE_METHODS = {"standard": "lle", "ltsa": "ltsa", "hessian": "hlle"}


def create_estimator(library, **options):
    """An LLE has scikit-learn's answer unless `options` differ; other methods have their defaults.

    Of `options`, those take only `n_components`, `metric`, `n_jobs` and `target_weight`.
    """
    is_default_fit = library == "fastlle" and options.get("reg") == "auto"
    n_neighbors = "auto" if is_default_fit else 12
    options = {"n_neighbors": n_neighbors, "reg": 1e-3, "random_state": 0, "n_jobs": -1} | options
    names = "n_components", "metric", "n_jobs", "target_weight"
    common = {name: options[name] for name in names if name in options}
    n_components = options.get("n_components", 2)
    match library:
        case "fastlle":
            from fastlle import LocallyLinearEmbedding

            return LocallyLinearEmbedding(**options)
        case "scikit-learn":
            from sklearn.manifold import LocallyLinearEmbedding

            options.pop("coordinates", None)
            if options["reg"] == "auto":
                del options["reg"]
            return LocallyLinearEmbedding(**options)
        case "pca":
            from sklearn.decomposition import PCA

            return PCA(n_components, random_state=0)
        case "umap":
            from umap import UMAP

            return UMAP(**common)  # with a seed, it would use one core
        case "opentsne":
            from openTSNE.sklearn import TSNE

            return TSNE(**common, random_state=0)
        case "pacmap":
            from pacmap import PaCMAP

            metric = options.get("metric", "euclidean")
            return PaCMAP(n_components, distance="angular" if metric == "cosine" else metric)
    raise ValueError(f"library={library!r} is not one of {list(DISPLAY_NAMES)}.")


def get_warm_up_samples(X):
    """A strict subset, so that the timed fit finds no cached result."""
    return X[: min(_N_WARM_UP_SAMPLES, X.shape[0] * 3 // 4)]


def compute_embedding(library, X, options):
    """Return the embedding of X; fastlle's is in true proportions."""
    if library == "tapkee":
        import tapkee

        method = _TAPKEE_METHODS[options.get("method", "standard")]
        columns = np.asfortranarray(X.T, float)
        return tapkee.embed(columns, method=method, num_neighbors=12, check_connectivity=False)
    estimator = create_estimator(library, **options)
    Y = np.asarray(estimator.fit_transform(X))
    Y *= getattr(estimator, "scales_", 1)
    return Y


def prepare_fit(library, name, data_directories, options):
    """Load the data and warm up; return the workload to time."""
    options = dict(options)
    X = load_dataset(name, data_directories)[0]
    X = X.astype(options.pop("dtype", X.dtype), copy=False)
    compute_embedding(library, get_warm_up_samples(X), options)
    return lambda: compute_embedding(library, X, options)


def prepare_reported_fit(name, data_directories, options):
    """`prepare_fit` for fastlle, with a workload that returns the fit's report as a dict."""
    X = load_dataset(name, data_directories)[0]
    create_estimator("fastlle", **options).fit(get_warm_up_samples(X))
    return lambda: dict(create_estimator("fastlle", **options).fit(X).report_)


def prepare_transform(library, name, data_directories, options):
    """Fit on half of the data and warm up; return the workload that transforms the other half."""
    X, queries = np.split(load_dataset(name, data_directories)[0], 2)
    model = create_estimator(library, **options).fit(X)
    model.transform(get_warm_up_samples(queries))
    return lambda: model.transform(queries)
