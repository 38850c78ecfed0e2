"""The findings of `diagnose`: measured facts, and settings that a trial fit has shown to help."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fastlle.analysis.quality import QualityEvaluator
from fastlle.data import Dataset
from fastlle.errors import ConvergenceError, InputError
from fastlle.graph.components import GraphClasses
from fastlle.graph.neighbor_graph import NeighborGraph
from fastlle.kernels.selection import sample_evenly
from fastlle.kernels.types import Array
from fastlle.options import Options
from fastlle.pipeline.fit import run_stages
from fastlle.pipeline.model import Model

# The errors with which a fit rejects one setting, though another may work.
FIT_ERRORS = (InputError, MemoryError, ConvergenceError)

# About three standard errors of the difference between two scores on 2,000 queries.
_MIN_SCORE_GAIN = 0.02
# A trial of n_components uses at most this many landmarks: it may need far more neighbors and
# eigenvectors than the fit did, and its outcome depends little on the sampling density.
_MAX_TRIAL_LANDMARKS = 5000

_MIN_SHORT_CIRCUITS_PER_SAMPLE = 0.002  # noise alone marks fewer edges
_MIN_NOISE_FRACTION = 0.02  # of the local variance; curvature alone stays below it
_MAX_WEIGHT_NORM = 3  # the factor by which the weights amplify independent noise

# In a random sample order, at most a tenth of the edges join samples within k indices,
_MIN_TEMPORAL_EDGE_FRACTION = 0.4
# provided that there are this many times k samples.
_MIN_SAMPLES_PER_LAG = 20
# Fast motions have decorrelated once doubling the lag grows squared distances by less than this.
_MIN_DISTANCE_GROWTH = 1.1
_N_TEMPORAL_QUERIES = 500  # enough for a median or a fraction


@dataclass(frozen=True, kw_only=True)
class Measurements:
    """What `diagnose` measured on the neighbor graph before any repair."""

    classes: GraphClasses
    intrinsic_dimension: int
    n_short_circuits: int
    variance_ratios: Array
    weight_norms: Array


class TrialRunner:
    """Refits with changed parameters, and recommends the change only if the score confirms it."""

    def __init__(self, model: Model, options: Options, user_neighbors: Any) -> None:
        self._model = model
        self._options = options
        self._user_neighbors = user_neighbors

    @cached_property
    def _evaluator(self) -> QualityEvaluator:
        return QualityEvaluator(self._model.dataset)

    @cached_property
    def _baseline_score(self) -> float:
        return self._evaluator.compute_scores([self._model.embedding])[0].score

    def _fit_trial(self, name: str, value: Any) -> Model | None:
        changes = {name: value}
        if name == "n_components" and self._user_neighbors is None:
            changes["n_landmarks"] = _MAX_TRIAL_LANDMARKS
        try:
            options = replace(self._options, **changes)
            dataset = replace(self._model.dataset, min_separation=int(options.min_separation))
            return run_stages(dataset, options, self._user_neighbors)
        except FIT_ERRORS:
            return None

    def recommend_setting(self, name: str, value: Any) -> list[str]:
        """Return a recommendation of `name=value`, or nothing if it is in use or does not help."""
        current_value = getattr(self._options, name)
        trial = None if value == current_value else self._fit_trial(name, value)
        if trial is None:
            return []
        score = self._evaluator.compute_scores([trial.embedding])[0].score
        gain = score - self._baseline_score
        # At an equal score, a faithful trial is better if it has fewer axes, or if it removes a
        # bend, which a local score cannot see.
        wins_tie = trial.report.faithful and (
            value < current_value if name == "n_components" else not self._model.report.faithful
        )
        if gain < (-_MIN_SCORE_GAIN if wins_tie else _MIN_SCORE_GAIN):
            return []
        outcome = "was faithful and scored" if trial.report.faithful else "scored"
        return [
            f"Try {name}={value!r}: a trial fit {outcome} {score:.2f}, against "
            f"{self._baseline_score:.2f} now."
        ]

    def recommend_separation(self, min_separation: int) -> list[str]:
        """Return a recommendation if the trial keeps more separate visits to a state together."""
        trial = self._fit_trial("min_separation", min_separation)
        if trial is None:
            return []
        evaluator = QualityEvaluator(trial.dataset)  # its input neighbors obey min_separation
        scores = evaluator.compute_scores([self._model.embedding, trial.embedding])
        baseline_recall, recall = (each.neighbor_recall for each in scores)
        if recall - baseline_recall < _MIN_SCORE_GAIN:
            return []
        return [
            f"Try min_separation={min_separation}: a trial fit kept {recall:.0%} of the separate "
            f"visits to a state together, against {baseline_recall:.0%} now."
        ]


def build_findings(measurements: Measurements, model: Model, trials: TrialRunner) -> list[str]:
    """Return the defects of the graph and of the fit, followed by the settings that help."""
    options = model.options
    classes = measurements.classes
    dimension = measurements.intrinsic_dimension
    is_faithful = model.report.faithful
    n_samples = len(measurements.weight_norms)
    d = options.n_components
    k = model.search.k
    facts = []
    candidates: dict[str, Any] = {}

    if classes.n_components > 1:
        facts.append(
            f"The neighbor graph has {classes.n_components:,} separate components, whose relative "
            "positions it does not determine."
        )
    if classes.n_closed > classes.n_components:
        facts.append(
            f"{classes.n_closed:,} groups of samples have no neighbor outside the group, "
            "so the graph needs repair."
        )
    default_k = replace(options, n_neighbors="auto").get_neighbor_count(n_samples)
    if k < default_k and (classes.n_closed > 1 or not is_faithful):
        candidates["n_neighbors"] = default_k
    if measurements.n_short_circuits > _MIN_SHORT_CIRCUITS_PER_SAMPLE * n_samples:
        facts.append(
            f"{measurements.n_short_circuits:,} edges look like short circuits between folds of "
            "the data."
        )
        candidates.setdefault("n_neighbors", k // 2)

    noise_fraction = np.median(measurements.variance_ratios[:, d:].sum(axis=1))
    if is_faithful and noise_fraction > _MIN_NOISE_FRACTION:
        facts.append(
            f"The data is flat in {d} dimension(s), but {noise_fraction:.0%} of a neighborhood's "
            "variance is off the manifold. That is noise on the scale of the sample spacing."
        )
    weight_norm = np.quantile(measurements.weight_norms, 0.99)
    if weight_norm > _MAX_WEIGHT_NORM:
        facts.append(
            f"1% of the samples have weights of norm over {weight_norm:.1f}, which amplify noise."
        )
        candidates["reg"] = "auto"

    if not is_faithful:
        facts.append(f"The {d}-dimensional embedding is not faithful to the input's geometry.")
        # With a numeric reg, coordinates="auto" means the lowest eigenvectors.
        candidates["coordinates"] = "auto" if options.reg == "auto" else "independent"
        if options.coordinates == "auto":
            candidates["reg"] = "auto"
    if dimension < d or (dimension > d and not is_faithful):
        facts.append(f"Neighborhoods have about {dimension} dimension(s), and n_components is {d}.")
        candidates["n_components"] = dimension

    for name, value in candidates.items():
        facts += trials.recommend_setting(name, value)
    return facts


def _estimate_decorrelation_lag(dataset: Dataset, initial_lag: int) -> int | None:
    """Double the lag until the median distance between samples that far apart stops growing.

    Return None if it never does: the sequence then has no fast time scale to exclude.
    """
    lag = initial_lag
    previous_distance = 0.0
    while lag * _MIN_SAMPLES_PER_LAG < len(dataset):
        starts = sample_evenly(len(dataset) - lag, _N_TEMPORAL_QUERIES)
        distance = np.median(dataset.compute_squared_distances(starts, starts + lag))
        if distance < _MIN_DISTANCE_GROWTH * previous_distance:
            return lag
        previous_distance = distance
        lag *= 2
    return None


def detect_trajectory(
    dataset: Dataset, input_indices: Array, graph: NeighborGraph, trials: TrialRunner
) -> list[str]:
    """Return findings if `graph` mostly joins consecutive frames of a trajectory.

    `input_indices` maps the samples of `graph` to those of `dataset`.
    """
    k = graph.max_degree
    queries = sample_evenly(len(graph), _N_TEMPORAL_QUERIES)
    subgraph = graph.take(queries)
    lags = input_indices[subgraph.indices] - np.repeat(input_indices[queries], subgraph.degrees)
    window = dataset.min_separation + k
    temporal_fraction = (abs(lags) <= window).mean()
    if len(dataset) < _MIN_SAMPLES_PER_LAG * window:
        return []
    if temporal_fraction < _MIN_TEMPORAL_EDGE_FRACTION:
        return []
    lag = _estimate_decorrelation_lag(dataset, k)
    if lag is None:
        return []
    return [
        f"{temporal_fraction:.0%} of the neighbors are adjacent in the sample order, as in a "
        "trajectory.",
        *trials.recommend_separation(dataset.min_separation + lag),
    ]
