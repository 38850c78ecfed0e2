"""Test manifolds, fits with scikit-learn's parameters, and measures of an embedding."""

import subprocess
import sys

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from fastlle import LocallyLinearEmbedding
from fastlle.gallery import recovery

METHODS = ("standard", "modified", "hessian", "ltsa")
SOLVERS = ("dense", "shift-invert", "lobpcg")


def make_sparse(X):
    """A CSR array, with enough empty columns that a fit does not convert it to dense."""
    return sparse.csr_array(np.pad(X, ((0, 0), (0, 3 * X.shape[1]))))


def fit_lle(X, neighbors=None, **options):
    options = {"n_neighbors": 12, "reg": 1e-3, **options}
    return LocallyLinearEmbedding(**options).fit(X, neighbors=neighbors)


def embed_lle(X, **options):
    return fit_lle(X, **options).embedding_


def bend_to_cylinder(flat, lift=0.0):
    """Bend flat coordinates over a cylinder of radius one."""
    return np.c_[(1 + lift) * np.cos(flat[:, 0]), (1 + lift) * np.sin(flat[:, 0]), flat[:, 1]]


def make_sheet(n=700, seed=0):
    """Return n samples of a bent rectangle, and their flat coordinates."""
    flat = np.random.default_rng(seed).random((n, 2)) * [3.5, 2]
    return bend_to_cylinder(flat), flat


def rotate_to_features(X, n_features, seed=0):
    """Map X isometrically into a random subspace of R^n_features."""
    directions = np.random.default_rng(seed).standard_normal((n_features, X.shape[1]))
    return X @ np.linalg.qr(directions)[0].T


def assert_unrolled(Y, indices, flat):
    assert np.isfinite(Y).all()
    assert (Y[indices].std(axis=0) > 0.05 * Y.std(axis=0)).all()
    assert recovery(Y[indices], flat).min() > 0.9


def compute_roughness(Y, X, k=3):
    """Each column's mean squared difference between neighbors in X; about 1 for random values."""
    neighbors = KDTree(X).query(X, k + 1)[1][:, 1:]
    return ((Y[neighbors] - Y[:, None]) ** 2).mean(axis=(0, 1)) / (2 * Y.var(axis=0))


def compute_1nn_accuracy(Y, labels):
    return (labels[KDTree(Y).query(Y, 2)[1][:, 1]] == labels).mean()


def run_python(code, *arguments, **options):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert process.returncode == 0, process.stderr
    return process
