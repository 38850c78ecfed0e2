"""Manifolds with known coordinates, for the demo, the warm-up, tests and benchmarks."""

import numpy as np

from fastlle.kernels.types import Array


def swiss_roll(n: int, noise: float = 0.0, seed: int = 0) -> tuple[Array, Array]:
    """Generate samples on scikit-learn's Swiss roll.

    Parameters
    ----------
    n : int
        The number of samples.
    noise : float
        The standard deviation of Gaussian noise on each feature.
    seed : int

    Returns
    -------
    X : ndarray of shape (n, 3)
    true_coordinates : ndarray of shape (n, 2)
        Arc length and height.

    Examples
    --------
    >>> swiss_roll(100)[0].shape
    (100, 3)
    """
    rng = np.random.default_rng(seed)
    angle = 1.5 * np.pi * (1 + 2 * rng.random(n))
    height = 21 * rng.random(n)
    X = np.column_stack([angle * np.cos(angle), height, angle * np.sin(angle)])
    if noise:
        X += noise * rng.standard_normal(X.shape)
    arc_length = (angle * np.hypot(1, angle) + np.arcsinh(angle)) / 2
    return X, np.column_stack([arc_length, height])


def curved_box(
    n: int, dimension: int, features: int, bend: float = 2.0, seed: int = 0
) -> tuple[Array, Array]:
    """Generate samples in a box, and map them to features by random sinusoids.

    Parameters
    ----------
    n, dimension, features : int
        The number of samples, the intrinsic dimension and the number of features.
    bend : float
        The standard deviation of the sinusoids' frequencies, in radians per unit length.
    seed : int

    Returns
    -------
    X : ndarray of shape (n, features)
    true_coordinates : ndarray of shape (n, dimension)
        The coordinates in the box.

    Examples
    --------
    >>> curved_box(100, 4, 30)[0].shape
    (100, 30)
    """
    rng = np.random.default_rng(seed)
    frequencies = bend * rng.standard_normal((dimension, features))
    phases = 2 * np.pi * rng.random(features)
    side_lengths = np.linspace(1.3, 1, dimension)  # distinct, so that no eigenvalues tie
    true_coordinates = rng.random((n, dimension)) * side_lengths
    X = true_coordinates @ frequencies
    X += phases
    return np.sin(X, out=X), true_coordinates


def recovery(Y: Array, truth: Array) -> Array:
    """Measure how much of each true coordinate an affine map of an embedding explains.

    Parameters
    ----------
    Y : array of shape (n, n_components)
    truth : array of shape (n, dimension)

    Returns
    -------
    r_squared : ndarray of shape (dimension,)
        From 0 to 1.

    Examples
    --------
    >>> _, sheet = swiss_roll(100)
    >>> recovery(3 * sheet[:, ::-1], sheet).round(6)
    array([1., 1.])
    """
    basis = np.column_stack([np.ones(len(Y)), Y / Y.std(axis=0)])
    residuals = truth - basis @ np.linalg.lstsq(basis, truth)[0]
    return 1 - residuals.var(axis=0) / truth.var(axis=0)
