"""The function form of the estimator. It does not import scikit-learn, so it starts sooner."""

from typing import Any, Unpack

from fastlle.kernels.types import Array
from fastlle.options import Options, Parameters, expand_options_signature
from fastlle.pipeline.fit import fit_model


@expand_options_signature
def locally_linear_embedding(
    X: Any,
    *,
    y: Any = None,
    neighbors: Any = None,
    init: Any = None,
    **options: Unpack[Parameters],
) -> tuple[Array, float]:
    """Embed X, like scikit-learn's function of this name.

    Parameters
    ----------
    X : array, sparse matrix or data frame of shape (n_samples, n_features)
        The samples, or a fitted `sklearn.neighbors.NearestNeighbors` that holds them.
    y : array of shape (n_samples,), optional
        Labels, used if `target_weight` is above 0.
    neighbors : array of shape (n_samples, k), or sparse matrix, optional
        Your own graph, in place of the search: sample indices, where -1 is padding, or a square
        matrix whose stored entries are the edges. A sample may list itself.
    init : array of shape (n_samples, n_components), optional
        An earlier layout, with NaN for the samples that it lacks. The result aligns with it.
    **options
        Parameters of `LocallyLinearEmbedding`; its docstring cites the methods.

    Returns
    -------
    Y : ndarray of shape (n_samples, n_components)
    squared_error : float
        The sum of the embedding's eigenvalues.

    Examples
    --------
    >>> from fastlle.gallery import swiss_roll
    >>> X, _ = swiss_roll(2000)
    >>> Y, error = locally_linear_embedding(X, n_neighbors=12, n_components=2)
    >>> Y.shape
    (2000, 2)
    """
    model = fit_model(getattr(X, "_fit_X", X), Options(**options), neighbors, y=y, init=init)
    return model.embedding, sum(model.report.eigenvalues)
