"""The scikit-learn interface: parameters in, fitted attributes out."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import asdict, replace
from os import PathLike
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from fastlle.data.validation import check_shape, to_numeric_array
from fastlle.errors import InputError
from fastlle.kernels.types import Array
from fastlle.neighbors.metric_index import create_sklearn_index
from fastlle.options import Options
from fastlle.pipeline import details
from fastlle.pipeline.fit import fit_model
from fastlle.pipeline.model import Model
from fastlle.pipeline.update import update_model
from fastlle.runtime import progress
from fastlle.runtime.threads import limit_threads


class Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """What fastlle's estimators share."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        is_precomputed = getattr(self, "metric", None) == "precomputed"
        tags.target_tags.required = bool(getattr(self, "target_weight", 0))
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = getattr(self, "metric", None) == "nan_euclidean"
        tags.input_tags.pairwise = tags.input_tags.positive_only = is_precomputed
        return tags

    def _options(self) -> Options:
        parameters = self.get_params(deep=False)
        return Options(**parameters | {"metric_params": deepcopy(parameters["metric_params"])})

    def _note_features(self, X: Any, n_features: int) -> None:
        validate_data(self, X, skip_check_array=True)
        self.n_features_in_ = n_features

    def _check_features(self, X: Any) -> Any:
        check_is_fitted(self)
        X = X if hasattr(X, "shape") and not hasattr(X, "obsm") else to_numeric_array(X)
        check_shape(X.shape)
        try:
            return validate_data(self, X, reset=False, skip_check_array=True)
        except ValueError as error:
            raise InputError(
                f"{error} Pass the same columns as to fit, in the same order."
            ) from None


class LocallyLinearEmbedding(Transformer):
    """Locally Linear Embedding, with the interface of scikit-learn's class of this name.

    Parameters
    ----------
    n_neighbors : int or "auto"
        "auto" is 12, more where the method or `n_components` need it, and at most N - 1.
    n_components : int
        Output columns.
    reg : float or "auto"
        A number adds `reg * trace(G)` to each Gram matrix; "auto" measures the data's noise.
    method : {"standard", "modified", "hessian", "ltsa"}
    eigen_solver : {"auto", "dense", "shift-invert", "arpack", "lobpcg"}
        "arpack" is another name for "shift-invert".
    neighbors_algorithm : {"auto", "kd_tree", "ball_tree", "brute", "nndescent"}
        All but "nndescent" are exact.
    tol : float
        The allowed error of the eigenvectors, as the sine of an angle.
    max_iter : int
        The maximum number of restarts of the eigensolver, each after 8 steps.
    hessian_tol, modified_tol : float
        Below these sizes, a local direction counts as absent.
    random_state : int, RandomState, Generator or None
        None is seed 0.
    n_jobs : int or None
        Threads. None takes all that the process is allowed.
    metric : str or callable
        "euclidean", "cosine", "precomputed" (dense, or a sparse graph of distances),
        "nan_euclidean" (imputes from neighbours), or any other metric of scikit-learn's.
    metric_params : dict or None
        Such as {"p": 3} for "minkowski", {"V": ...} for "seuclidean", or {"VI": ...} for
        "mahalanobis". Variances that are not given are those of X.
    min_separation : int
        Samples whose indices differ by at most this are not neighbours; for trajectories.
    radius : float or None
        Take every sample this close as a neighbour, and at least `n_neighbors` ("auto" is then 5).
    symmetric : bool
        Make every neighbour relation mutual.
    reg_rule : {"trace", "mean", "fixed", "condition", "tangent"}
        How a numeric `reg` becomes a ridge.
    coordinates : {"auto", "lowest", "isometric", "refined", "principal", "spread", "independent"}
        "lowest" is the textbook algorithm: M's lowest eigenvectors. "isometric" keeps lengths along
        the manifold. "refined" moves each sample to keep its neighbours near, in up to 3 columns.
        "principal" is principal coordinates, smoothed under M. "spread" and "independent" combine a
        few dozen eigenvectors. "auto" is "lowest" if `reg` is a number, which gives scikit-learn's
        answer; else "isometric" if that is faithful; else "refined", or "principal" past 3 columns.
    output_scale : {"unit_norm", "unit_variance", "input"}
        Each output column has norm 1, as in scikit-learn, or variance 1, or its true proportion in
        X's units. Norm 1 gives values near 1 / sqrt(n_samples), too small for most later steps.
    target_weight : float
        From 0 to 1: how much `y` counts in a fit. 0 ignores it, and 0.5 separates the classes.
    target_metric : {"categorical", "euclidean"}
        Whether `y` holds classes or a continuous target.
    repair : bool
        Merge duplicates, interpolate outliers and repair the graph. False embeds the graph as
        found, and raises an error if that would collapse.
    n_landmarks : int or None
        Solve for this many random samples, and place the rest.
    verbose : bool
        Show progress and the time of each stage.

    Attributes
    ----------
    embedding_ : ndarray of shape (n_samples, n_components)
        Centred, orthogonal columns, scaled as `output_scale` says.
    scales_ : ndarray of shape (n_components,)
        The columns' true proportions. For an isometric fit, `embedding_ * scales_` is in X's units.
    eigenvalues_ : ndarray of shape (n_components,)
        M's Rayleigh quotients on the columns, over the solved samples: those of the largest
        component, if each was laid out alone. They are eigenvalues only for the lowest coordinates.
    reconstruction_error_ : float
        Their sum.
    n_neighbors_, reg_ : int, float
        The values used.
    report_ : Report
        What was searched, repaired and solved; `print` it, or pass it to `dict`.
    weights_, neighbors_ : sparse arrays of shape (n_samples, n_samples)
        W, and the distance to each solved sample's neighbours. Computed on first use.
    rows_ : dict of ndarrays of shape (n_samples,)
        Each sample's `status`, `component` and `distortion`, for `pandas.DataFrame`.
        Computed on first use.
    nbrs_ : sklearn.neighbors.NearestNeighbors
        Computed on first use.

    References
    ----------
    standard : Roweis and Saul, "Nonlinear dimensionality reduction by locally linear embedding",
        Science 290, 2000.
    modified : Zhang and Wang, "MLLE: Modified locally linear embedding using multiple weights",
        NIPS 2006.
    hessian : Donoho and Grimes, "Hessian eigenmaps: Locally linear embedding techniques for
        high-dimensional data", PNAS 100, 2003.
    ltsa : Zhang and Zha, "Principal manifolds and nonlinear dimensionality reduction via tangent
        space alignment", SIAM Journal on Scientific Computing 26, 2004.

    Examples
    --------
    >>> from sklearn.datasets import make_swiss_roll
    >>> X, _ = make_swiss_roll(2000, random_state=0)
    >>> LocallyLinearEmbedding().fit_transform(X).shape
    (2000, 2)
    """

    def __init__(
        self,
        *,
        n_neighbors: int | str = Options.n_neighbors,
        n_components: int = Options.n_components,
        reg: float | str = Options.reg,
        method: str = Options.method,
        eigen_solver: str = Options.eigen_solver,
        neighbors_algorithm: str = Options.neighbors_algorithm,
        tol: float = Options.tol,
        max_iter: int = Options.max_iter,
        hessian_tol: float = Options.hessian_tol,
        modified_tol: float = Options.modified_tol,
        random_state: Any = None,
        n_jobs: int | None = None,
        metric: Any = Options.metric,
        metric_params: dict[str, Any] | None = None,
        min_separation: int = 0,
        radius: float | None = None,
        symmetric: bool = False,
        reg_rule: str = Options.reg_rule,
        coordinates: str = Options.coordinates,
        output_scale: str = Options.output_scale,
        target_weight: float = Options.target_weight,
        target_metric: str = Options.target_metric,
        repair: bool = True,
        n_landmarks: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.n_components = n_components
        self.reg = reg
        self.method = method
        self.eigen_solver = eigen_solver
        self.neighbors_algorithm = neighbors_algorithm
        self.tol = tol
        self.max_iter = max_iter
        self.hessian_tol = hessian_tol
        self.modified_tol = modified_tol
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.metric = metric
        self.metric_params = metric_params
        self.min_separation = min_separation
        self.radius = radius
        self.symmetric = symmetric
        self.reg_rule = reg_rule
        self.coordinates = coordinates
        self.output_scale = output_scale
        self.target_weight = target_weight
        self.target_metric = target_metric
        self.repair = repair
        self.n_landmarks = n_landmarks
        self.verbose = verbose

    @classmethod
    def _holding(cls, model: Model) -> Self:
        return cls(**asdict(model.options))._adopt(model)

    def _adopt(self, model: Model) -> Self:
        self._model = model
        self._cache: dict[str, Any] = {}
        self.embedding_ = model.embedding.copy()
        self.scales_ = model.scales.copy()
        self.eigenvalues_ = np.array(model.report.eigenvalues)
        self.reconstruction_error_ = float(self.eigenvalues_.sum())
        self.n_neighbors_ = model.search.k
        self.reg_ = model.ridge.reg
        self.report_ = deepcopy(model.report)
        self.n_features_in_ = model.dataset.n_features
        self._n_features_out = model.embedding.shape[1]
        if len(model.feature_names or ()) == self.n_features_in_:  # not so for a column of vectors
            self.feature_names_in_ = np.array(model.feature_names, object)
        return self

    def fit(self, X: Any, y: Any = None, *, neighbors: Any = None, init: Any = None) -> Self:
        """Embed the samples of X.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            For metric="precomputed", distances of shape (n_samples, n_samples), or condensed.
        y : array of shape (n_samples,), optional
            Labels of any type, used if `target_weight` is above 0. None and NaN are missing, and so
            is the class -1.
        neighbors : array of shape (n_samples, k), or sparse matrix, optional
            Your own graph, in place of the search: sample indices, where -1 is padding, or a square
            matrix whose stored entries are the edges. A sample may list itself.
            A pair of indices and distances also works.
        init : array of shape (n_samples, n_components), optional
            An earlier layout, with NaN for the samples that it lacks. The result aligns with it.

        Returns
        -------
        self

        Examples
        --------
        >>> from fastlle.gallery import swiss_roll
        >>> X, _ = swiss_roll(2000)
        >>> model = LocallyLinearEmbedding().fit(X)
        >>> model.embedding_.shape
        (2000, 2)
        """
        model = fit_model(X, self._options(), neighbors, y=y, init=init)
        model.detach_input()
        self._note_features(X, model.dataset.n_features)
        model.feature_names = list(getattr(self, "feature_names_in_", [])) or None
        return self._adopt(model)

    def fit_transform(
        self, X: Any, y: Any = None, *, neighbors: Any = None, init: Any = None
    ) -> Array:
        """Fit, and return a copy of `embedding_`.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            For metric="precomputed", distances of shape (n_samples, n_samples), or condensed.
        y : array of shape (n_samples,), optional
            Labels of any type, used if `target_weight` is above 0. None and NaN are missing, and so
            is the class -1.
        neighbors : array of shape (n_samples, k), or sparse matrix, optional
            Your own graph, in place of the search: sample indices, where -1 is padding, or a square
            matrix whose stored entries are the edges. A sample may list itself.
            A pair of indices and distances also works.
        init : array of shape (n_samples, n_components), optional
            An earlier layout, with NaN for the samples that it lacks. The result aligns with it.

        Returns
        -------
        Y : ndarray of shape (n_samples, n_components)

        Examples
        --------
        >>> from fastlle.gallery import swiss_roll
        >>> X, _ = swiss_roll(2000)
        >>> LocallyLinearEmbedding(method="ltsa").fit_transform(X).shape
        (2000, 2)
        """
        return self.fit(X, y, neighbors=neighbors, init=init).embedding_.copy()

    def update(self, X: Any, y: Any = None) -> Self:
        """Add samples to the fitted model; the old ones barely move.

        Unlike `transform`, this gives a new cluster a region of its own. The new samples follow the
        old ones in `embedding_`, which keeps its origin, axes and units. If this raises, the model
        is unchanged.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_new_samples, n_features)
        y : array of shape (n_new_samples,), optional
            Their labels, for a supervised model.

        Returns
        -------
        self

        Examples
        --------
        >>> from fastlle.gallery import swiss_roll
        >>> X, _ = swiss_roll(2200)
        >>> LocallyLinearEmbedding().fit(X[:2000]).update(X[2000:]).embedding_.shape
        (2200, 2)
        """
        X = self._check_features(X)
        options = replace(self._model.options, n_jobs=self.n_jobs, verbose=self.verbose)
        return self._adopt(update_model(replace(self._model, options=options), X, y))

    def transform(self, X: Any) -> Array:
        """Place new samples by their LLE weights; a training sample keeps its coordinates.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_queries, n_features)
            For metric="precomputed", distances to the training samples.

        Returns
        -------
        Y : ndarray of shape (n_queries, n_components)

        Examples
        --------
        >>> from fastlle.gallery import swiss_roll
        >>> X, _ = swiss_roll(2000)
        >>> model = LocallyLinearEmbedding().fit(X)
        >>> model.transform(X[:5] + 0.1).shape
        (5, 2)
        """
        X = self._check_features(X)
        with (
            limit_threads(self.n_jobs),
            progress.track_fit(self.verbose),
            progress.track_stage("placing"),
        ):
            return self._model.transform(X)

    def training_distance(self, X: Any, *, relative: bool = False) -> Array:
        """How far each sample lies from the training data, since `transform` places any sample.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_queries, n_features)
            For metric="precomputed", distances to the training samples.
        relative : bool
            Divide by the distance from that training sample to its own farthest neighbour. Samples
            like the training data then get values below 1.

        Returns
        -------
        distances : ndarray of shape (n_queries,)
            To the nearest solved sample.

        Examples
        --------
        >>> from fastlle.gallery import swiss_roll
        >>> X, _ = swiss_roll(2000)
        >>> model = LocallyLinearEmbedding().fit(X)
        >>> model.training_distance([X[0] + 0.01, [99, 99, 99]], relative=True) > 1
        array([False,  True])
        """
        X = self._check_features(X)
        with limit_threads(self.n_jobs):
            return details.describe_new_samples(self._model, X)["relative_" * relative + "distance"]

    def inverse_transform(self, Y: Any) -> Any:
        """Map coordinates back to the input space, as weighted means of the training samples.

        Parameters
        ----------
        Y : array of shape (n_queries, n_components)

        Returns
        -------
        X : ndarray or sparse array of shape (n_queries, n_features)

        Examples
        --------
        >>> from fastlle.gallery import swiss_roll
        >>> X, _ = swiss_roll(2000)
        >>> model = LocallyLinearEmbedding().fit(X)
        >>> model.inverse_transform([[0.0, 0.0]]).shape
        (1, 3)
        """
        check_is_fitted(self)
        with limit_threads(self.n_jobs):
            return self._model.inverse_transform(Y)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fitted model, with its training data, to a file that `fastlle.load` reads.

        Parameters
        ----------
        path : str or path
            The write is atomic. Only its owner can read the file; change its mode to share it.

        Examples
        --------
        >>> import tempfile
        >>> from fastlle.gallery import swiss_roll
        >>> X, _ = swiss_roll(2000)
        >>> model = LocallyLinearEmbedding().fit(X)
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     model.save(f"{directory}/roll.model")
        ...     load(f"{directory}/roll.model").n_neighbors_
        12
        """
        from fastlle.io.model_file import save_model

        check_is_fitted(self)
        save_model(self._model, path)

    def _get_cached(self, name: str, build: Callable[[Model], Any]) -> Any:
        check_is_fitted(self)
        if name not in self._cache:
            with limit_threads(self.n_jobs):
                self._cache[name] = build(self._model)
        return self._cache[name]

    def __dir__(self) -> list[str]:
        # scikit-learn reads every listed attribute to show an estimator in a notebook.
        uncached = {"weights_", "neighbors_", "rows_", "nbrs_"} - set(vars(self).get("_cache", ()))
        return [
            name for name in object.__dir__(self) if name not in uncached and hasattr(self, name)
        ]

    @property
    def weights_(self) -> sparse.csr_array:
        """W, of shape (n_samples, n_samples)."""
        return self._get_cached("weights_", Model.build_weight_matrix)

    @property
    def neighbors_(self) -> sparse.csr_array:
        """The distance to each solved sample's neighbours, of shape (n_samples, n_samples)."""
        return self._get_cached("neighbors_", Model.build_neighbor_matrix)

    @property
    def rows_(self) -> dict[str, Array]:
        """The `status`, `component` and `distortion` of each input sample."""
        return self._get_cached("rows_", details.describe_training_samples)

    @property
    def nbrs_(self) -> Any:
        """A `sklearn.neighbors.NearestNeighbors` on the training samples."""

        def build(model: Model) -> Any:
            model.check_input()
            index = create_sklearn_index(
                model.dataset, n_neighbors=model.search.k, n_jobs=self.n_jobs
            )
            return index.fit(model.dataset.source)

        return self._get_cached("nbrs_", build)


def load(path: str | PathLike[str]) -> LocallyLinearEmbedding:
    """Read a model that `LocallyLinearEmbedding.save` or `fastlle embed --save-model` wrote.

    Parameters
    ----------
    path : str or path
        A damaged file raises `ValueError`. Loading runs no code.

    Returns
    -------
    model : LocallyLinearEmbedding

    Examples
    --------
    >>> import tempfile
    >>> from fastlle.gallery import swiss_roll
    >>> X, _ = swiss_roll(2000)
    >>> model = LocallyLinearEmbedding().fit(X)
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     model.save(f"{directory}/roll.model")
    ...     load(f"{directory}/roll.model").n_neighbors_
    12
    """
    from fastlle.io.model_file import load_model

    return LocallyLinearEmbedding._holding(load_model(path))
