"""Scores of a layout: local, by labels, and global."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import pdist
from scipy.stats import spearmanr
from sklearn.model_selection import KFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier

import fastlle

_N_GLOBAL_SAMPLES = 1500  # a million pairs, for a standard error near 0.01


class Scores(NamedTuple):
    visible_neighbors: float
    trustworthiness: float
    label_accuracy: float
    distance_correlation: float


def create_classifier():
    return KNeighborsClassifier(10)


def has_class_labels(y):
    return y is not None and y.ndim == 1


def compute_scores(X, y, Y, metric="euclidean"):
    """The label accuracy is cross-validated, and NaN unless `y` holds classes."""
    quality = fastlle.quality(X, Y, metric=metric)
    accuracy = np.nan
    if has_class_labels(y):
        folds = KFold(shuffle=True, random_state=0)
        accuracy = cross_val_score(create_classifier(), Y, y, cv=folds).mean()
    indices = np.random.default_rng(0).permutation(len(Y))[:_N_GLOBAL_SAMPLES]
    return Scores(
        visible_neighbors=quality.visible_neighbors,
        trustworthiness=quality.trustworthiness,
        label_accuracy=accuracy,
        distance_correlation=spearmanr(pdist(X[indices], metric), pdist(Y[indices])).statistic,
    )
