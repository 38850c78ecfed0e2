"""A slow, obvious version of feature importance."""

import numpy as np


def compute_feature_shares(X, Y, neighbors):
    """Solve each neighborhood's ridge regression in its primal form, for a CSR `neighbors`."""
    shares = []
    for sample, indices in enumerate(np.split(neighbors.indices, neighbors.indptr[1:-1])):
        A = X[indices] - X[sample]
        B = Y[indices] - Y[sample]
        ridge = 0.1 * (A**2).sum() / len(indices)
        jacobian = np.linalg.solve(A.T @ A + ridge * np.eye(X.shape[1]), A.T @ B).T
        shares.append(jacobian**2 / (jacobian**2).sum(axis=1, keepdims=True))
    return np.array(shares)
