"""Slow reference implementations of the methods, written from their papers."""

import numpy as np
from scipy.linalg import null_space, subspace_angles
from scipy.spatial.distance import cdist


def compute_subspace_angle(A, B):
    """The largest angle in degrees between two centered column spaces."""
    return np.degrees(subspace_angles(A - A.mean(axis=0), B - B.mean(axis=0)).max())


def find_nearest(X, k, metric="euclidean"):
    distances = cdist(X, X, metric)
    np.fill_diagonal(distances, np.inf)
    return np.argsort(distances, axis=1, kind="stable")[:, :k]


def compute_weights(X, neighborhoods, ridge=lambda G: 1e-3 * np.trace(G)):
    W = np.zeros((len(X), len(X)))
    for sample, neighbors in enumerate(neighborhoods):
        G = (X[neighbors] - X[sample]) @ (X[neighbors] - X[sample]).T
        w = np.linalg.solve(G + ridge(G) * np.eye(len(neighbors)), np.ones(len(neighbors)))
        W[sample, neighbors] = w / w.sum()
    return W


def build_standard_matrix(X, neighborhoods, d=None):
    A = np.eye(len(X)) - compute_weights(X, neighborhoods)
    return A.T @ A


def _iterate_patches(X, neighborhoods, d):
    for sample, neighbors in enumerate(neighborhoods):
        patch = np.r_[sample, neighbors]
        yield patch, np.linalg.svd(X[patch] - X[patch].mean(axis=0))[0][:, :d]


def build_ltsa_matrix(X, neighborhoods, d):
    """Zhang and Zha 2004."""
    M = np.zeros((len(X), len(X)))
    for patch, U in _iterate_patches(X, neighborhoods, d):
        M[np.ix_(patch, patch)] += np.eye(len(patch)) - 1 / len(patch) - U @ U.T
    return M


def build_hessian_matrix(X, neighborhoods, d):
    """Donoho and Grimes 2003."""
    M = np.zeros((len(X), len(X)))
    for patch, U in _iterate_patches(X, neighborhoods, d):
        products = [U[:, a] * U[:, b] for a in range(d) for b in range(a, d)]
        H = np.linalg.qr(np.column_stack([np.ones(len(patch)), U, *products]))[0][:, d + 1 :]
        M[np.ix_(patch, patch)] += H @ H.T
    return M


def compute_lowest_eigenvectors(M, d):
    centered_basis = null_space(np.ones((1, len(M))))
    return centered_basis @ np.linalg.eigh(centered_basis.T @ M @ centered_basis)[1][:, :d]


MATRICES = {
    "standard": build_standard_matrix,
    "ltsa": build_ltsa_matrix,
    "hessian": build_hessian_matrix,
}
